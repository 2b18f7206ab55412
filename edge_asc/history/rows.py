"""Builds and formats the rows of `history --by` and `history --events`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from itertools import chain
from math import inf
from typing import Any, Literal

from edge_asc.history.schema import LogEntry, SoundEntry
from edge_asc.history.times import SECONDS_PER_HOUR, to_local_datetime
from edge_asc.history.totals import GAP_TOLERANCE_SECONDS, Totals
from edge_asc.utils.csv_format import format_csv
from edge_asc.utils.text import format_duration, format_table

Row = dict[str, Any]  # Values by column name. The columns depend on the labels in the log.
PeriodUnit = Literal["hour", "day"]

# The wall clock and the sample count may drift apart by this much between an event's fragments.
_MAX_FRAGMENT_GAP_SECONDS = 60
_DURATION_COLUMN_PREFIXES = ("seconds", "scene: ", "sound: ")


def build_period_rows(
    entries: Iterable[LogEntry], unit: PeriodUnit, sound: str | None = None
) -> list[Row]:
    """Total the entries for each local hour or day.

    Args:
        entries: Log entries in any order. One that crosses a period boundary is split.
        unit: The length of a period.
        sound: If given, only this sound has columns, and scenes have none.

    Returns:
        A row for each period that has entries, in time order. All rows have the same columns:
        `start`, `seconds`, then `scene: NAME`, `sound: NAME` and `events: NAME` for each label.
    """
    totals_by_period = _total_by_period(entries, unit)
    values_by_start = {
        period.isoformat(): _build_period_values(totals_by_period[period], sound)
        for period in sorted(totals_by_period)
    }
    columns = set[str]().union(*values_by_start.values())
    zeros = dict.fromkeys(sorted(columns, key=_get_column_sort_key), 0)
    return [{"start": start} | zeros | values for start, values in values_by_start.items()]


def build_event_rows(logs: Iterable[Iterable[LogEntry]], sound: str | None = None) -> list[Row]:
    """List the sound events, joining the fragments of each.

    Args:
        logs: The entries of each log, in any order. The first fragment of each event is modified
            in place.
        sound: If given, only this sound's events are listed.

    Returns:
        A row for each event, in time order, with the columns `start`, `seconds`, `sound`,
        `probability` and `peak_db`. `probability` is None if the onset is not in `logs`.
    """
    events_by_log = [
        _join_fragments(
            entry for entry in log if isinstance(entry, SoundEntry) and sound in (None, entry.sound)
        )
        for log in logs
    ]
    return [
        {
            "start": to_local_datetime(event.start).isoformat(),
            "seconds": round(event.seconds, 1),
            "sound": event.sound,
            "probability": event.probability,
            "peak_db": round(event.peak_db),
        }
        for event in _join_rotated_events(events_by_log)
    ]


def format_rows_as_table(rows: list[Row]) -> str:
    """Format one or more rows for a terminal, with seconds as H:MM:SS and zeros as blanks."""
    # An event's duration includes its pauses, unlike the detected `time` in the totals.
    seconds_heading = "duration" if "sound" in rows[0] else "time"
    header = [
        seconds_heading if column == "seconds" else column.removeprefix("scene: ")
        for column in rows[0]
    ]
    table: list[list[Any]] = [header]
    for row in rows:
        table.append([_format_table_cell(column, value) for column, value in row.items()])
    return format_table(table)


def format_rows_as_csv(rows: list[Row]) -> str:
    """Format one or more rows as CSV with a header. No text can act as a spreadsheet formula."""
    return format_csv([list(rows[0]), *(list(row.values()) for row in rows)])


def _total_by_period(entries: Iterable[LogEntry], unit: PeriodUnit) -> dict[date, Totals]:
    """Return the totals of each local hour or day, splitting entries that cross a boundary."""
    totals_by_period: dict[date, Totals] = defaultdict(Totals)
    # Consecutive entries usually share a period, so the last lookup is cached for this range.
    cached_since = inf
    period_end = inf
    for entry in entries:
        start = entry.start
        while start < entry.end:
            if not cached_since <= start < period_end:
                period, period_end = _find_period(start, unit)
                cached_since = start
            is_within_period = start == entry.start and entry.end <= period_end
            part = entry if is_within_period else entry.crop(start, min(entry.end, period_end))
            totals_by_period[period].add_entry(part)
            start = period_end
    return totals_by_period


def _find_period(unix_time: float, unit: PeriodUnit) -> tuple[date, float]:
    """Return the local hour or day that contains `unix_time`, and the Unix time of its end.

    An hour includes its UTC offset, so the hour that repeats when daylight saving time ends is
    two periods.
    """
    local_time = to_local_datetime(unix_time // 1)
    if unit == "hour":
        hour = local_time.replace(minute=0, second=0)
        return hour, hour.timestamp() + SECONDS_PER_HOUR
    day = local_time.date()
    next_midnight = datetime.combine(day + timedelta(days=1), time())
    return day, next_midnight.timestamp()


def _build_period_values(totals: Totals, sound: str | None) -> Row:
    """Return one period's columns except `start`. `sound` excludes all other labels."""
    amounts_by_prefix: dict[str, Mapping[str, float]] = {
        "scene": {} if sound else totals.seconds_by_scene,
        "sound": totals.seconds_by_sound,
        "events": totals.event_counts,
    }
    values: Row = {"seconds": round(sum(totals.seconds_by_scene.values()), 1)}
    for prefix, amounts in amounts_by_prefix.items():
        for label, amount in amounts.items():
            if sound in (None, label):
                values[f"{prefix}: {label}"] = round(amount, 1)
    return values


def _get_column_sort_key(column: str) -> tuple[bool, bool, str]:
    """Order `seconds` first, the event counts last, and otherwise alphabetically."""
    return column != "seconds", column.startswith("events"), column


def _join_fragments(fragments: Iterable[SoundEntry]) -> list[SoundEntry]:
    """Return the events of one log, in time order."""
    events: list[SoundEntry] = []
    latest_event_by_sound: dict[str, SoundEntry] = {}
    for fragment in sorted(fragments, key=lambda fragment: fragment.start):
        event = latest_event_by_sound.get(fragment.sound)
        if event and _is_continuation(event, fragment):
            _extend_event(event, fragment)
        else:
            events.append(fragment)
            latest_event_by_sound[fragment.sound] = fragment
    return events


def _join_rotated_events(events_by_log: list[list[SoundEntry]]) -> list[SoundEntry]:
    """Return the events of all logs in time order, joining those that a rotation has split.

    Only a log's first event of a sound can continue another log's last event of that sound, and
    only if the two do not overlap. Simultaneous events of two rooms therefore stay separate.
    """
    first_ids = set()
    last_ids = set()
    for log_events in events_by_log:
        first_ids |= set({event.sound: id(event) for event in reversed(log_events)}.values())
        last_ids |= set({event.sound: id(event) for event in log_events}.values())
    events: list[SoundEntry] = []
    open_events: list[SoundEntry] = []  # Those that a later log may continue.
    for part in sorted(chain.from_iterable(events_by_log), key=lambda event: event.start):
        candidates = [
            event
            for event in (open_events if id(part) in first_ids else [])
            if _is_continuation(event, part) and part.start > event.end - GAP_TOLERANCE_SECONDS
        ]
        if candidates:
            event = min(candidates, key=lambda event: abs(part.start - event.end))
            open_events.remove(event)
            _extend_event(event, part)
        else:
            event = part
            events.append(event)
        if id(part) in last_ids:
            open_events.append(event)
    return events


def _is_continuation(event: SoundEntry, fragment: SoundEntry) -> bool:
    """Return whether `fragment` is of the same sound, has no onset, and closely follows `event`."""
    return (
        fragment.probability is None
        and fragment.sound == event.sound
        and fragment.start - event.end < _MAX_FRAGMENT_GAP_SECONDS
    )


def _extend_event(event: SoundEntry, fragment: SoundEntry) -> None:
    """Add the fragment's duration to `event`, and keep the higher peak, in place."""
    event.seconds += fragment.seconds
    event.peak_db = max(event.peak_db, fragment.peak_db)


def _format_table_cell(column: str, value: Any) -> object:
    """Return "" for zero or None, H:MM:SS in a duration column, and otherwise `value`."""
    if not value:
        return ""
    return format_duration(value) if column.startswith(_DURATION_COLUMN_PREFIXES) else value
