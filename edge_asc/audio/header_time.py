"""Reading the start time in a recording's metadata: an AudioMoth comment, GUANO or `bext`."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import BinaryIO

from edge_asc.audio.decoding.blocks import UndecodableError
from edge_asc.audio.decoding.wav import MAX_METADATA_CHUNKS, has_wav_signature

_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNK_BYTES = 1 << 20  # Only this much of a metadata chunk is read.
_FLAC_SIGNATURE = b"fLaC"
# The earliest firmware states no zone, and always used UTC.
_AUDIOMOTH_COMMENT = re.compile(
    r"Recorded at (?P<time>\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) "
    r"(\(UTC((?P<sign>[+-])(?P<hours>\d\d?)(:(?P<minutes>\d\d))?)?\)|by AudioMoth)"
)
# OriginationDate and OriginationTime in EBU Tech 3285, which allows any separator.
_BEXT_TIME_FIELDS = slice(320, 338)
_BEXT_TIME = re.compile(rb"(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)")


def read_header_times(path: Path) -> list[datetime]:
    """Return the start times in a WAV or FLAC file's metadata, the most reliable first.

    A time is naive unless the metadata states a UTC offset. The list is empty for a pipe, and for
    a file that is unreadable, which `open_audio` reports.
    """
    times: list[datetime | None] = []
    with suppress(OSError, UndecodableError):
        if not path.is_file():
            return []
        with path.open("rb") as file:
            signature = file.read(_RIFF_HEADER_BYTES)
            if has_wav_signature(signature):
                times = _read_wav_times(file)
            elif signature.startswith(_FLAC_SIGNATURE):
                times = [_parse_audiomoth_comment(_read_flac_comment(path))]
    return [time for time in times if time]


def _read_wav_times(file: BinaryIO) -> list[datetime | None]:
    """Return the AudioMoth, GUANO and `bext` start times, with None for each that is absent."""
    guano_time = None
    audiomoth_time = None
    bext_time = None
    for chunk_id, body in _iterate_metadata_chunks(file):
        if chunk_id == b"guan":
            guano_time = _parse_guano(body)
        elif chunk_id == b"LIST" and body.startswith(b"INFO"):
            audiomoth_time = audiomoth_time or _parse_audiomoth_comment(body.decode("latin-1"))
        elif chunk_id == b"bext":
            bext_time = _parse_bext(body)
    return [audiomoth_time, guano_time, bext_time]


def _iterate_metadata_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the ID and body of each RIFF chunk, before and after the samples, which are skipped."""
    rf64_data_bytes = None
    for _ in range(MAX_METADATA_CHUNKS):
        header = file.read(_CHUNK_HEADER.size)
        if len(header) < _CHUNK_HEADER.size:
            return
        chunk_id, size = _CHUNK_HEADER.unpack(header)
        body_offset = file.tell()
        if chunk_id == b"data":
            size = rf64_data_bytes or size
        elif chunk_id == b"ds64":
            rf64_data_bytes = int.from_bytes(file.read(16)[8:], "little")
        elif chunk_id in (b"guan", b"LIST", b"bext"):
            yield chunk_id, file.read(min(size, _MAX_CHUNK_BYTES))
        file.seek(min(body_offset + size + size % 2, file.seek(0, os.SEEK_END)))


def _read_flac_comment(path: Path) -> str:
    """Return all tag values joined by spaces. FFmpeg copies a WAV file's comment into them."""
    from edge_asc.audio.decoding.ffmpeg import read_container_tags

    return " ".join(read_container_tags(path).values())


def _parse_guano(body: bytes) -> datetime | None:
    """Return the `Timestamp` of a GUANO chunk, or None if it is absent or invalid."""
    import guano

    # The library rejects a whole chunk for one malformed line, and logs each malformed value.
    lines = body.decode(errors="replace").splitlines()
    timestamp_lines = [line for line in lines if line.lstrip().startswith("Timestamp")]
    with suppress(ValueError):
        time = guano.GuanoFile.from_string("\n".join(timestamp_lines), strict=True).get("Timestamp")
        offset = time and time.utcoffset()
        # The library's own tzinfo classes cannot be unpickled.
        return time if offset is None else time.replace(tzinfo=timezone(offset))
    return None


def _parse_audiomoth_comment(text: str) -> datetime | None:
    """Return the timezone-aware start time in `text`, or None if it is absent or invalid."""
    match = _AUDIOMOTH_COMMENT.search(text)
    if not match:
        return None
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    with suppress(ValueError):
        zone = timezone(-offset if match["sign"] == "-" else offset)
        return datetime.strptime(match["time"], "%H:%M:%S %d/%m/%Y").replace(tzinfo=zone)
    return None


def _parse_bext(body: bytes) -> datetime | None:
    """Return the naive origination time of a Broadcast WAV chunk, or None if it is invalid."""
    match = _BEXT_TIME.fullmatch(body[_BEXT_TIME_FIELDS])
    if not match:
        return None
    with suppress(ValueError):
        return datetime.strptime(b"".join(match.groups()).decode(), "%Y%m%d%H%M%S")
    return None
