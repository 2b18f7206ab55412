"""Parsing a file name for the device and the recording that it was cut from.

A chunk is a file that was cut from a longer recording, such as `walk_30_60` or `walk-part2`.
All patterns match lower-case names without the file suffix.
"""

import re

# scene-city-location-segment-device. From 2022 on, a chunk number precedes the device.
_TAU_NAME = re.compile(r"[a-z_]+-(?P<location>[a-z]+-\d+)-\d+(-\d+)?-(?P<device>[a-c]|s\d{1,2})")
# recording_start_end, in TUT 2016 and 2017.
_TUT_NAME = re.compile(r"(?P<location>[ab]\d{3})_\d+_\d+")
# ESC-50 and UrbanSound8K name each clip after the ID of its Freesound recording.
_ESC50_NAME = re.compile(r"[1-5]-(?P<location>\d{3,})-[a-z]-\d\d?")
_URBANSOUND_NAME = re.compile(r"(?P<location>(?!20[1-9]\d-)[1-9]\d{2,5})-\d-\d{1,2}-\d{1,3}")
_FREESOUND_ID = re.compile(r"fs\d{3,}")

# walk_30_60 and walk_30.0s_60.0s. BirdNET puts a confidence and a rank before the title.
_CHUNK_WITH_SPAN = re.compile(
    r"([01]\.\d+_\d+_)?(?P<title>.+?)(_|[ -](?=\d+[.sm]))"
    r"(?P<start>\d+(\.\d+)?)(m?s)?[_-](?P<end>\d+(\.\d+)?)(m?s)?"
)
# walk-part2 and out001.
_CHUNK_WITH_NUMBER = re.compile(
    r"(?P<title>.*?)(^|[\W_]+)(part|pt|chunk|seg|segment|piece|slice|split|out|output)[\W_]*\d+"
)
_COPY_MARKER = re.compile(r"^copy of |[\W_]+copy( ?\d+|\)| \(\d+\))?$")
_NUMBERED_NAME = re.compile(r"(?P<title>.*?)[\W_]*(?<!\d)(?P<number>\d+)\)?")
# A long number identifies a recording (pan-fs116219), unless it is zero-padded or round, as
# offsets are.
_CATALOGUE_NUMBER = re.compile(r"[1-9]\d{4,}(?<!00)")
_GENERIC_WORD = re.compile(
    r"[a-z]?|audio|clip|example|file|memo|mic|new|no|nr|rec|record|recording|sample|sound|take"
    r"|test|track|untitled|voice|zoom"
)

_TRAILING_DATE = re.compile(
    r"20[1-9]\d\W?_?(0\d|1[0-2])\W?_?[0-3]\d([\W_t]{0,4}[0-2]\d(\W?_?[0-5]\d){1,2})?$"
)


def parse_device(stem: str) -> str | None:
    """Return the device in a TAU file name, such as `a` for `park-lyon-1-43-a`, or None."""
    match = _TAU_NAME.fullmatch(stem.lower())
    return match["device"] if match else None


def parse_location_id(stem: str) -> str | None:
    """Return the recording's ID in a file name of TAU, TUT, ESC-50 or UrbanSound8K, or None.

    For example, `park-lyon-1-43-a` gives `lyon-1`, and `a001_0_30` gives `a001`.
    """
    for pattern in (_TAU_NAME, _TUT_NAME, _ESC50_NAME, _URBANSOUND_NAME):
        match = pattern.fullmatch(stem.lower())
        if match:
            return match["location"]
    return None


def get_public_id(stem: str, recording_id: str) -> str:
    """Return the recording's ID in a published corpus or on Freesound, or an empty string.

    Args:
        stem: The clip's file name without its suffix.
        recording_id: The clip's recording ID, which is public if it looks like `fs116219`.
    """
    location_id = parse_location_id(stem)
    if location_id:
        return location_id
    return recording_id if _FREESOUND_ID.fullmatch(recording_id) else ""


def is_chunk_name(name: str) -> bool:
    """Return whether a name marks a part of a longer recording, as `walk_30_60` does."""
    return _match_chunk(name) is not None


def normalise_stem(stem: str, device: str) -> str:
    """Return the lower-case name without a copy marker or a leading or trailing device name.

    Parallel recordings from several devices, and copies of a file, all give the same result.
    """
    name = _COPY_MARKER.sub("", stem.lower())
    device_pattern = re.escape(device)
    return re.sub(rf"[\W_]{device_pattern}$|^{device_pattern}[\W_]", "", name, count=1)


def strip_numbering(name: str) -> str:
    """Remove a chunk suffix or a serial number: `walk_30_60` and `walk_03` both give `walk`."""
    match = _match_chunk(name) or _match_serial_number(name)
    return match["title"] if match else name


def strip_chunk_suffix(name: str) -> str:
    """Remove only a chunk suffix: `walk-part2` gives `walk`, and `walk_03` is unchanged."""
    match = _match_chunk(name)
    return match["title"] if match else name


def is_generic_numbered_name(name: str, label: str) -> bool:
    """Return whether a name is a serial number with only generic words or the words of `label`.

    Names such as `take-3` and `park_3` do not imply that the files share a recording.
    """
    match = _match_serial_number(name)
    if not match or _match_chunk(name):
        return False
    words = set(re.split(r"[\W_]+", match["title"])) - set(re.split(r"[\W_]+", label))
    return all(_GENERIC_WORD.fullmatch(word) for word in words)


def _match_chunk(name: str) -> re.Match[str] | None:
    """Match a name that ends in a time range or a part number, but not in a date."""
    match = None if _TRAILING_DATE.search(name) else _CHUNK_WITH_SPAN.fullmatch(name)
    if match and float(match["start"]) < float(match["end"]):
        return match
    return _CHUNK_WITH_NUMBER.fullmatch(name)


def _match_serial_number(name: str) -> re.Match[str] | None:
    """Match a name that ends in a number, unless that is a date or a catalogue number."""
    match = None if _TRAILING_DATE.search(name) else _NUMBERED_NAME.fullmatch(name)
    if match and _CATALOGUE_NUMBER.fullmatch(match["number"]):
        return None
    return match
