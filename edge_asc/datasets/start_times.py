"""The start time of a recording: from its header, or else from its file name."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from edge_asc.audio.header_time import read_header_times
from edge_asc.datasets.names import is_chunk_name
from edge_asc.utils.errors import EdgeAscError, log_warning, translate_errors

# Matches a lower-case name without its suffix. A year has two digits only in SoundTrap's
# SERIAL.YYMMDDhhmmss and in YYMMDD_hhmmss. `(?(iso)X|(?!))` matches X only after the T of ISO 8601.
_TIMESTAMP = re.compile(
    r"""
    (?<!\d)
    (?:
        (?P<date>20\d\d[-_.]?\d\d[-_.]?\d\d)
        (?: (?P<iso>t) | -birdnet-(?:rtsp_\d+-)? | \sat\s | (?P<hyphen>-) | [_$\s] )?
      | (?<=\d\.) (?P<soundtrap_date>[1-3]\d{5}) (?=\d{6})
      | (?P<short_date>[1-3]\d{5}) [-_] (?=\d{6})
    )
    (?P<hour>\d\d|\d(?=[.:])) [-_.:h]? (?P<minute>\d\d) [-_.:m]? (?P<second>\d\d) (?:s(?![a-z]))?
    (?:
        [.,] (?P<decimals>\d{1,6})
      | (?: _(?!\d{3}[-_]\d) | -(?=\d{3}z) | (?(iso)|(?!)) ) (?P<milliseconds>\d{3})
    )?
    (?!\d)
    (?: [\s_]? (?P<meridiem>[ap]m) (?![a-z]) )?
    (?P<zone>
        z (?![a-z])
      | [-\s_(]{0,2} (?:utc|gmt) (?: [+-]\d\d? (?:[:_]?(?:00|30|45))? (?!\d) )? (?![a-z])
        # A hyphen is a minus sign only in a name that does not use it as the separator.
      | (?: [\s_(]{0,2}\+ | \s?\(- | (?(hyphen)(?!)|-) ) (?:0\d|1[0-4]) [:_]? (?:00|30|45) (?!\d)
      | (?: \+ | (?(iso)-|(?!)) ) (?:0\d|1[0-4]) (?!\.?\d)
    )?
    """,
    re.VERBOSE,
)
_UTC_OFFSET = re.compile(
    r"(?:utc|gmt|z|(?=[+-]))(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>[0-5]\d)?)?",
    re.IGNORECASE,
)
_VALID_YEARS = range(2001, 2100)  # A recorder's clock that was never set starts in 1970 or 2000.
_MAX_UTC_OFFSET = timedelta(hours=14)
_OFFSET_STEP_SECONDS = 900  # Every UTC offset is a multiple of this.
# A recorder may create the file and write its header a moment apart.
_AGREEMENT_TOLERANCE_SECONDS = 2


def resolve_start_time(file: Path, zone: tzinfo | None) -> datetime | None:
    """Return the time at which a recording starts.

    The time is the header's, or else the name's. Its UTC offset is the first that exists of: the
    name's, `zone`, the header's, and local time. A header and a name that both state an offset
    give the header's. A warning is logged if the header disagrees with `zone` or with the name,
    and if daylight saving time repeats or skips the hour.

    Args:
        file: The recording.
        zone: The time zone of the recorder's clock, or None if the user gave none.

    Returns:
        A timezone-aware time, or None if the file states no valid time. It is also None for a
        chunk such as `walk_30_60.wav`, whose header and name describe the longer recording.
    """
    name = file.stem.lower()
    if is_chunk_name(_TIMESTAMP.sub("timestamp", name)):
        return None
    name_time = _parse_name_time(name)
    header_times = [time for time in read_header_times(file) if time.year in _VALID_YEARS]
    start = header_times[0] if header_times else name_time
    if start is None:
        return None
    if name_time and not _is_consistent(start, name_time):
        log_warning(
            f"{file}: its header states {start:%Y-%m-%d %H:%M:%S} and its name "
            f"{name_time:%Y-%m-%d %H:%M:%S}; the header's time is used"
        )
    elif name_time and not start.tzinfo and name_time.tzinfo:
        start = name_time
    if name_time and name_time.tzinfo:
        return start if start.tzinfo else start.replace(tzinfo=name_time.tzinfo)
    if start.tzinfo and not zone:
        return start
    return _apply_time_zone(start, zone, file)


def parse_time_zone(name: str) -> tzinfo:
    """Parse `UTC`, an offset such as `UTC+2` or `-03:30`, or a name such as `Europe/Oslo`.

    Raises:
        EdgeAscError: `name` is none of these.
    """
    remedy = "use UTC, UTC+2 or Europe/Oslo"
    with translate_errors((KeyError, OSError, ValueError), f"{name} is not a time zone", remedy):
        match = _UTC_OFFSET.fullmatch(name)
        if not match:
            return ZoneInfo(name)
        offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
        return timezone(-offset if match["sign"] == "-" else offset)


def _apply_time_zone(stated_time: datetime, zone: tzinfo | None, file: Path) -> datetime:
    """Read the clock time of `stated_time` in `zone`, or in local time if `zone` is None."""
    candidates = [stated_time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    before_change, after_change = (candidate.timestamp() for candidate in candidates)
    if stated_time.tzinfo:
        if stated_time.timestamp() in (before_change, after_change):
            return stated_time
        log_warning(f"{file}: its header states {stated_time.tzname()}, which --zone overrides")
    if before_change != after_change:
        log_warning(
            f"{file}: the clocks changed in that hour, so it is read as the time before the change"
        )
    return datetime.fromtimestamp(before_change, UTC).astimezone(zone)


def _is_consistent(header_time: datetime, name_time: datetime) -> bool:
    """Return whether two clock times are equal, allowing for a UTC offset if the name has one."""
    difference = abs(header_time.replace(tzinfo=None) - name_time.replace(tzinfo=None))
    seconds = difference.total_seconds()
    if name_time.tzinfo and difference <= _MAX_UTC_OFFSET:
        seconds = abs(math.remainder(seconds, _OFFSET_STEP_SECONDS))
    return seconds <= _AGREEMENT_TOLERANCE_SECONDS


def _parse_name_time(name: str) -> datetime | None:
    """Return the first valid time in a name. It is naive unless the name states a UTC offset."""
    for match in _TIMESTAMP.finditer(name):
        with suppress(ValueError):
            time = _convert_timestamp(match)
            if time.year in _VALID_YEARS:
                return time
    return None


def _convert_timestamp(match: re.Match[str]) -> datetime:
    """Convert a match of `_TIMESTAMP`, and raise ValueError if a field is out of range."""
    date = match["date"] or "20" + (match["soundtrap_date"] or match["short_date"])
    hour = int(match["hour"])
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + (12 if match["meridiem"] == "pm" else 0)
    fraction = match["decimals"] or match["milliseconds"] or ""
    zone = None
    if match["zone"]:
        zone_name = re.sub(r"[\s_(]|^-(?=[ug])", "", match["zone"])
        with suppress(EdgeAscError):  # An offset of 24 hours or more is not one.
            zone = parse_time_zone(zone_name)
    return datetime.fromisoformat(re.sub(r"\D", "", date)).replace(
        hour=hour,
        minute=int(match["minute"]),
        second=int(match["second"]),
        microsecond=int(fraction.ljust(6, "0")),
        tzinfo=zone,
    )
