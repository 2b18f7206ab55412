"""Conversions between Unix time and the local time that logs and reports show."""

import re
from datetime import date, datetime, timedelta

from edge_asc.utils.errors import translate_errors

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400

_DATE_LENGTH = len("2027-01-31")
_SINGLE_DIGIT_PATTERN = r"(?<![\d.])(\d)(?!\d)"  # The 8 of "8:00", which ISO 8601 writes as 08.


def to_local_datetime(unix_time: float) -> datetime:
    """Return `unix_time` in the local time zone, rounded to the second."""
    return datetime.fromtimestamp(round(unix_time)).astimezone()


def format_time_range(start: float, end: float) -> str:
    """Format two Unix times as local "YYYY-MM-DD HH:MM to YYYY-MM-DD HH:MM"."""
    return f"{to_local_datetime(start):%Y-%m-%d %H:%M} to {to_local_datetime(end):%Y-%m-%d %H:%M}"


def parse_time_range(text: str) -> tuple[float, float]:
    """Parse a date, or a date and a time, into the range of Unix time that it covers.

    Args:
        text: An ISO 8601 date with an optional time. Leading zeros may be omitted, and "today" or
            "yesterday" may replace the date.

    Returns:
        The start and end of the local day. If `text` includes a time, both are that instant.

    Raises:
        EdgeAscError: If `text` is not a date between the years 1901 and 9998.
    """
    iso_text = " ".join(text.lower().split())
    iso_text = re.sub(_SINGLE_DIGIT_PATTERN, r"0\1", iso_text)
    today = date.today()
    iso_text = iso_text.replace("today", str(today))
    iso_text = iso_text.replace("yesterday", str(today - timedelta(days=1)))
    with translate_errors(
        (ValueError, OverflowError),
        f"{text!r} is not a valid date",
        "write 2027-01-31, '2027-01-31 18:00', today or yesterday",
    ):
        start = datetime.fromisoformat(iso_text.upper())
        if not 1900 < start.year < 9999:
            raise ValueError(f"year {start.year} is out of range")
        includes_time = len(iso_text) > _DATE_LENGTH
        end = start if includes_time else start + timedelta(days=1)
        return start.timestamp(), end.timestamp()
