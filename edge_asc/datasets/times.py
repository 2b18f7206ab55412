"""Parsing the time columns of a table, with the decimal and thousands separators of any locale."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from edge_asc.datasets.clips import Span
from edge_asc.utils.errors import EdgeAscError

_START_WORDS = ("start", "onset", "begin")
_END_WORDS = ("end", "stop", "offset")
_SECOND_UNITS = ("", "s", "sec", "secs", "seconds", "inseconds")
_MAX_SECONDS = 1e9  # A larger value is a Unix timestamp, not an offset into a recording.

_UNIT_SUFFIX = re.compile(r"\s*(s|secs?|seconds?)$", re.IGNORECASE)
# A space or an apostrophe that separates thousands.
_DIGIT_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(\D|$))")
_TIME = re.compile(r"\+?(\d+:){0,2}[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
# 1,500 means 1.5 in Germany and 1500 in Britain.
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _generate_headings(words: tuple[str, ...], units: tuple[str, ...]) -> tuple[str, ...]:
    """Return each word with and without `time`, followed by each unit, such as `starttimems`."""
    headings: list[str] = []
    for word in words:
        for stem in (word, f"{word}time"):
            headings.extend(stem + unit for unit in units)
    return tuple(headings)


# The accepted headings of each time column, in the form that `find_columns` takes.
TIME_COLUMNS = {
    "start": _generate_headings(_START_WORDS, _SECOND_UNITS),
    "end": _generate_headings(_END_WORDS, _SECOND_UNITS),
    "start_ms": _generate_headings(_START_WORDS, ("ms",)),
    "end_ms": _generate_headings(_END_WORDS, ("ms",)),
    "duration": _generate_headings(("duration", "length"), _SECOND_UNITS),
}


def is_time(cell: str) -> bool:
    """Return whether a cell looks like a non-negative number of seconds, M:SS or H:MM:SS."""
    return bool(_TIME.fullmatch(_strip_unit_and_grouping(cell)))


class SpanParser:
    """Parses the spans of one table, and infers the decimal separator from all of its times.

    Args:
        records: Every row of the table, as cells by the column names of `TIME_COLUMNS`.
    """

    def __init__(self, records: Iterable[Mapping[str, str]]) -> None:
        self._decimal_separators: set[str] = set()
        for record in records:
            for column in TIME_COLUMNS.keys() & record.keys():
                time = _strip_unit_and_grouping(record[column])
                separator = _detect_decimal_separator(time) if is_time(time) else None
                if separator:
                    self._decimal_separators.add(separator)

    def parse_span(self, record: Mapping[str, str]) -> Span | None:
        """Return the span of one row, or None if the row has neither a start nor an end.

        The start defaults to 0. The end defaults to the start plus the duration, or to infinity.

        Raises:
            EdgeAscError: A time is invalid or ambiguous, or the end precedes the start.
        """
        start = self._parse_column(record, "start")
        end = self._parse_column(record, "end")
        if start is None and end is None:
            return None
        start = start or 0.0
        if end is None:
            duration = record.get("duration")
            end = start + self._parse_time(duration) if duration else math.inf
        if end < start:
            raise EdgeAscError(f"the span {Span(start, end)} ends before it starts", "correct it")
        return Span(start, end)

    def _parse_column(self, record: Mapping[str, str], column: str) -> float | None:
        """Return the seconds in `column` or in its millisecond variant, if either is filled."""
        if record.get(column):
            return self._parse_time(record[column])
        milliseconds = record.get(f"{column}_ms")
        return self._parse_time(milliseconds) / 1000 if milliseconds else None

    def _parse_time(self, cell: str) -> float:
        """Convert a number, M:SS or H:MM:SS to seconds, or raise EdgeAscError.

        An ambiguous comma is resolved by the decimal separator of the table's other times.
        """
        time = _strip_unit_and_grouping(cell)
        decimal_separator = _detect_decimal_separator(time)
        if decimal_separator is None:
            if "," in time and len(self._decimal_separators) != 1:
                raise EdgeAscError(
                    f"the comma in {cell} may mark decimals or thousands", "write seconds as 1234.5"
                )
            decimal_separator = "," if self._decimal_separators == {","} else "."
        thousands_separator = "." if decimal_separator == "," else ","
        ungrouped = re.sub(rf"[{thousands_separator}](?=\d{{3}}(\D|$))", "", time)
        fields = ungrouped.replace(decimal_separator, ".").split(":", 2)
        with suppress(ValueError):
            seconds = sum(float(field) * 60**power for power, field in enumerate(reversed(fields)))
            if is_time(time) and seconds < _MAX_SECONDS:
                return seconds
        raise EdgeAscError(f"{cell!r} is not a time in the recording", "write seconds, or H:MM:SS")


def _strip_unit_and_grouping(cell: str) -> str:
    """Remove a unit suffix and digit-group separators other than commas and points."""
    return _DIGIT_GROUPING.sub("", _UNIT_SUFFIX.sub("", cell))


def _detect_decimal_separator(time: str) -> str | None:
    """Return the decimal separator if this time alone determines it, and otherwise None."""
    separators = re.findall("[.,]", time)
    if not separators or _AMBIGUOUS_NUMBER.fullmatch(time):
        return None
    last_separator = separators[-1]
    if separators.count(last_separator) > 1:  # Only a thousands separator can repeat.
        return "." if last_separator == "," else ","
    return last_separator
