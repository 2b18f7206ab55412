"""Times as users give them in requests and read them in replies.

A request accepts every time that a reply or `history --events` shows.
"""

import math
import re
from datetime import datetime, timedelta
from typing import NamedTuple

from edge_asc.history.times import parse_time_range, to_local_datetime
from edge_asc.utils.errors import EdgeAscError

_CLOCK_TIME_PATTERN = re.compile(
    r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d))?|(?=\s*[ap]m))"
    r"\s*(?P<meridiem>[ap]m)?",
    re.IGNORECASE,
)
_RANGE_SEPARATOR = " to "


class TimeRange(NamedTuple):
    """The part of the audio that a request names.

    Attributes:
        start_time: A Unix time.
        duration_seconds: The time up to the end, or 0 if the request names no end.
    """

    start_time: float
    duration_seconds: float


def resolve_time_range(text: str, now: float) -> TimeRange:
    """Parse a time, or two times joined by " to ".

    Args:
        text: Each time is a time of day ("14:10", "14:10:30", "2.10 pm"), which means its most
            recent occurrence, or includes a date ("2027-01-31T14:10:30+01:00", "yesterday 14:10").
        now: The current Unix time.

    Raises:
        EdgeAscError: If `text` has neither form, or the range ends before it starts.
    """
    start_text, separator, end_text = text.partition(_RANGE_SEPARATOR)
    try:
        start_time = _resolve_time(start_text, now)
        end_time = _resolve_time(end_text, now) if separator else start_time
    except (ValueError, EdgeAscError) as error:
        remedy = "write it as 14:10, or as edge-asc history --events shows it"
        raise EdgeAscError(f"{text!r} is not a time of day", remedy) from error
    if end_time < start_time:
        remedy = "give two times that have passed, the earlier one first"
        raise EdgeAscError(f"{text!r} ends before it starts", remedy)
    return TimeRange(start_time=start_time, duration_seconds=end_time - start_time)


def format_clock_time(unix_time: float, now: float | None = None) -> str:
    """Format a Unix time, rounded down to the second, so that `resolve_time_range` restores it.

    Args:
        unix_time: The time to format.
        now: The current Unix time. The default is `unix_time`.

    Returns:
        Local HH:MM:SS, or ISO 8601 if the clock has shown that time of day again since.
    """
    whole_seconds = math.floor(unix_time)
    moment = to_local_datetime(whole_seconds)
    text = f"{moment:%H:%M:%S}"
    is_unambiguous = now is None or _resolve_time(text, max(now, unix_time)) == whole_seconds
    return text if is_unambiguous else moment.isoformat()


def _resolve_time(text: str, latest_time: float) -> float:
    """Return the Unix time of `text`. A time of day is its last occurrence up to `latest_time`."""
    match = _CLOCK_TIME_PATTERN.fullmatch(text.strip())
    if not match:
        start_time, end_time = parse_time_range(text)
        if start_time != end_time:
            raise ValueError(f"{text!r} is a date without a time")
        return start_time
    hour = int(match["hour"])
    if match["meridiem"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"the hour {hour} is not on the 12-hour clock")
        hour = hour % 12 + (12 if match["meridiem"].lower() == "pm" else 0)
    today = datetime.fromtimestamp(latest_time).replace(
        hour=hour,
        minute=int(match["minute"] or 0),
        second=int(match["second"] or 0),
        microsecond=0,
    )
    # When daylight saving time ends, the clock shows one hour twice. `fold` selects which.
    occurrences = [
        (today - timedelta(days=days_ago)).replace(fold=fold).timestamp()
        for days_ago in (0, 1)
        for fold in (0, 1)
    ]
    return max(occurrence for occurrence in occurrences if occurrence <= latest_time)
