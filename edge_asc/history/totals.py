"""Accumulates log entries into the total time of each scene and sound."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

from edge_asc.history.schema import LogEntry, SoundEntry
from edge_asc.history.times import format_time_range, to_local_datetime
from edge_asc.utils.text import format_duration, format_table

# Start times are logged to the second, so a gap up to this long is a rounding error.
GAP_TOLERANCE_SECONDS = 1.5


@dataclass(slots=True, order=True)
class _LoggedInterval:
    """A range of Unix time that consecutive scene entries cover without a gap."""

    start: float
    end: float


class _Coverage(NamedTuple):
    """The first and last logged Unix times, and the unlogged seconds between them."""

    start: float
    end: float
    gap_seconds: float


class Totals:
    """Running totals of log entries.

    Attributes:
        seconds_by_scene: Logged seconds of each scene.
        seconds_by_sound: Seconds for which each sound was detected.
        event_counts: Number of events of each sound. Continuation fragments do not count.
    """

    def __init__(self, entries: Iterable[LogEntry] = ()) -> None:
        self.seconds_by_scene: dict[str, float] = defaultdict(float)
        self.seconds_by_sound: dict[str, float] = defaultdict(float)
        self.event_counts: Counter[str] = Counter()
        self._intervals: list[_LoggedInterval] = []
        for entry in entries:
            self.add_entry(entry)

    def add_entry(self, entry: LogEntry) -> None:
        """Add a scene entry's durations, or count a sound entry if it is an onset."""
        if isinstance(entry, SoundEntry):
            is_onset = entry.probability is not None
            self.event_counts[entry.sound] += is_onset
            return
        self.seconds_by_scene[entry.scene] += entry.seconds
        for sound, seconds in entry.sounds.items():
            self.seconds_by_sound[sound] += seconds
        intervals = self._intervals
        if intervals and abs(entry.start - intervals[-1].end) <= GAP_TOLERANCE_SECONDS:
            intervals[-1].end = entry.end
        else:
            intervals.append(_LoggedInterval(start=entry.start, end=entry.end))

    def to_json_record(self) -> dict[str, Any]:
        """Return the object that `history --json` prints. docs/history.md lists its keys."""
        scenes = _sort_by_duration(self.seconds_by_scene)
        sounds = _sort_by_duration(self.seconds_by_sound)
        sounds_without_scene = {name: sounds[name] for name in sounds if name not in scenes}
        coverage = self._compute_coverage()
        return {
            "from": to_local_datetime(coverage.start).isoformat() if scenes else None,
            "to": to_local_datetime(coverage.end).isoformat() if scenes else None,
            "seconds": scenes | sounds_without_scene,
            "scenes": scenes,
            "sounds": sounds,
            "events": self.event_counts,
            "gap_seconds": round(coverage.gap_seconds, 1),
        }

    def format_table(self) -> str:
        """Return the totals as a text table. Percentages are of the logged time, without gaps."""
        coverage = self._compute_coverage()
        logged_seconds = sum(self.seconds_by_scene.values())
        blank_row = ()

        rows: list[tuple[object, ...]] = [blank_row, ("scene", "time", "share", "")]
        for scene, seconds in _sort_by_duration(self.seconds_by_scene).items():
            rows.append((scene, format_duration(seconds), f"{seconds / logged_seconds:.0%}", ""))

        # A sound such as `loud` has events but no detected time.
        sounds = _sort_by_duration(dict.fromkeys(self.event_counts, 0.0) | self.seconds_by_sound)
        if sounds:
            rows += [blank_row, ("sound", "time", "share", "events" if self.event_counts else "")]
        for sound, seconds in sounds.items():
            duration = format_duration(seconds) if seconds else ""
            percentage = f"{seconds / logged_seconds:.0%}" if seconds else ""
            rows.append((sound, duration, percentage, self.event_counts.get(sound, "")))

        if coverage.gap_seconds:
            gap_duration = format_duration(coverage.gap_seconds)
            rows += [blank_row, ("gaps (not listening)", gap_duration, "", "")]
        return f"{format_time_range(coverage.start, coverage.end)}\n{format_table(rows)}"

    def list_covered_intervals(self) -> list[tuple[float, float]]:
        """Return the start and end, in Unix time, of each range without a gap, in time order."""
        merged: list[_LoggedInterval] = []
        for interval in sorted(self._intervals):  # The clock may have been set back.
            if merged and interval.start - merged[-1].end <= GAP_TOLERANCE_SECONDS:
                merged[-1].end = max(merged[-1].end, interval.end)
            else:
                merged.append(_LoggedInterval(start=interval.start, end=interval.end))
        return [(interval.start, interval.end) for interval in merged]

    def _compute_coverage(self) -> _Coverage:
        """Return the first start, the last end and the total gap. No entries give inf times."""
        intervals = self.list_covered_intervals()
        if not intervals:
            return _Coverage(start=inf, end=inf, gap_seconds=0.0)
        gap_seconds = sum((start - end for (_, end), (start, _) in pairwise(intervals)), 0.0)
        return _Coverage(start=intervals[0][0], end=intervals[-1][1], gap_seconds=gap_seconds)


def _sort_by_duration(seconds_by_label: dict[str, float]) -> dict[str, float]:
    """Return the durations in descending order, rounded to 0.1 s."""
    labels = sorted(seconds_by_label, key=lambda label: -seconds_by_label[label])
    return {label: round(seconds_by_label[label], 1) for label in labels}
