"""The timeline plot of `history` and `classify`: a row for each scene, then for each sound."""

from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edge_asc.history.fonts import prepare_plot_text
from edge_asc.history.schema import LogEntry, SoundEntry
from edge_asc.history.times import SECONDS_PER_DAY, SECONDS_PER_HOUR, format_time_range
from edge_asc.utils.atomic import atomic_write
from edge_asc.utils.errors import EdgeAscError, require_extra
from edge_asc.utils.labels import GROUP_BY_SCENE, SILENCE, UNCERTAIN

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")

# A section is a block of rows. Its name is printed beside the plot.
_CUSTOM_SCENE_SECTION = "places"
_STATE_SECTION = ""  # Holds `silence` and `uncertain`, and has no heading.
_SOUND_SECTION = "sounds"
_COLOUR_BY_SECTION = {  # From top to bottom.
    "indoor": "#d9822b",
    "outdoor": "#3a9b5c",
    "vehicle": "#3274b5",
    _CUSTOM_SCENE_SECTION: "#c2477f",
    _STATE_SECTION: "#b0b0b0",
    _SOUND_SECTION: "#6f58a8",
}
_SECTION_BY_SCENE = GROUP_BY_SCENE | {SILENCE: _STATE_SECTION, UNCERTAIN: _STATE_SECTION}
_BAR_HEIGHT = 0.7  # In rows.
# Bars closer than this fraction of the axis, which is a third of a pixel, are merged.
_MIN_GAP_FRACTION = 1 / 4000

LabelledInterval = tuple[float, float, str]  # Start and end in seconds, and a scene or sound.


class _PlotRow(NamedTuple):
    section: str
    label: str
    bars: list[LabelledInterval]


class _BarCollector:
    """Groups intervals by label, and merges those whose gap would be invisible."""

    def __init__(self, axis_seconds: float = 0.0) -> None:
        self.bars_by_label: dict[str, list[LabelledInterval]] = {}
        self._axis_seconds = axis_seconds  # 0 if not yet known.

    def add_interval(self, start: float, end: float, label: str) -> None:
        """Add a bar, or extend the label's last one if the gap would be too narrow to see."""
        bars = self.bars_by_label.setdefault(label, [(start, end, label)])
        first_start, _, _ = bars[0]
        last_start, last_end, _ = bars[-1]
        min_gap = max(self._axis_seconds, start - first_start) * _MIN_GAP_FRACTION
        if last_start <= start <= last_end + min_gap:
            bars[-1] = (last_start, max(last_end, end), label)
        else:
            bars.append((start, end, label))

    def list_bars(self) -> list[LabelledInterval]:
        return sorted(chain.from_iterable(self.bars_by_label.values()))


class LogPlot:
    """Collects the bars of a log while another consumer reads it, since a pipe is read once."""

    def __init__(self) -> None:
        self._scenes = _BarCollector()
        self._sounds = _BarCollector()

    def collect_entries(self, entries: Iterable[LogEntry]) -> Iterator[LogEntry]:
        """Yield `entries` unchanged, adding each to the plot."""
        first_event_start = inf
        for entry in entries:
            if isinstance(entry, SoundEntry):
                first_event_start = min(first_event_start, entry.start)
                self._sounds.add_interval(entry.start, entry.end, entry.sound)
            else:
                self._scenes.add_interval(entry.start, entry.end, entry.scene)
                # Format 1 has no events. It records each sound's duration but not its onset.
                if entry.end <= first_event_start:
                    for sound, seconds in entry.sounds.items():
                        self._sounds.add_interval(entry.start, entry.start + seconds, sound)
            yield entry

    def save_plot(self, path: Path, log_name: str, since: float, until: float) -> None:
        """Draw the collected entries, of which there must be at least one.

        Args:
            path: The image file to write.
            log_name: The first part of the title.
            since: Unix time at which the axis starts, or -inf for the first entry's start.
            until: Unix time at which the axis ends, or inf for the last entry's end.
        """
        scenes = self._scenes.list_bars()
        sounds = self._sounds.list_bars()
        first_start = min(start for start, _, _ in scenes + sounds)
        last_end = max(end for _, end, _ in scenes + sounds)
        limits = (first_start if since == -inf else since, last_end if until == inf else until)
        title = f"{log_name}, {format_time_range(first_start, last_end)}"
        draw_timeline(path, title, scenes, sounds, limits, is_unix_time=True)


def validate_plot_path(path: Path) -> None:
    """Check that a plot can be drawn as `path`. Call this before any long computation.

    Raises:
        EdgeAscError: If the suffix is not an image format, or Matplotlib is not installed.
    """
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise EdgeAscError(f"cannot draw a plot as {path}", "end it in .png, .svg, .pdf or .jpg")
    with require_extra("plot"):
        import matplotlib  # noqa: F401


def draw_timeline(
    path: Path,
    title: str,
    scenes: Iterable[LabelledInterval],
    sounds: Iterable[LabelledInterval],
    limits: tuple[float, float],
    is_unix_time: bool = False,
) -> None:
    """Write a timeline plot atomically. Time that no interval covers stays blank.

    Args:
        path: The image file. Its suffix selects the format.
        title: The plot's title.
        scenes: The intervals of the scenes.
        sounds: The intervals of the sounds.
        limits: The start and end of the time axis, in seconds.
        is_unix_time: If True, times are Unix times, and the axis shows local time. Otherwise they
            are offsets in a recording.

    Raises:
        EdgeAscError: If `validate_plot_path` rejects `path`, or it cannot be written.
    """
    validate_plot_path(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    axis_start, axis_end = limits
    rows = _build_plot_rows(scenes, sounds, axis_seconds=axis_end - axis_start)
    settings, (title, *row_labels) = prepare_plot_text([title, *(row.label for row in rows)])
    with rc_context(settings):
        figure = Figure(figsize=(10, 1.2 + 0.35 * len(rows)), layout="constrained")
        axes = figure.subplots()
        if is_unix_time:
            seconds_per_unit = _configure_date_axis(axes)
        else:
            seconds_per_unit = _configure_offset_axis(axes, axis_end)
        _draw_rows(axes, rows, seconds_per_unit)
        axes.set_yticks(range(len(rows)), row_labels)
        axes.set(
            title=title,
            xlim=(axis_start / seconds_per_unit, axis_end / seconds_per_unit),
            ylim=(len(rows) - 0.5, -0.5),
        )
        axes.grid(axis="x", color="0.9")
        with atomic_write(path) as temporary_path:
            figure.savefig(temporary_path, dpi=120)


def _build_plot_rows(
    scenes: Iterable[LabelledInterval], sounds: Iterable[LabelledInterval], axis_seconds: float
) -> list[_PlotRow]:
    """Return a row for each label, ordered by section and then by label."""
    rows = []
    for label, bars in _merge_intervals(scenes, axis_seconds).items():
        section = _SECTION_BY_SCENE.get(label, _CUSTOM_SCENE_SECTION)
        rows.append(_PlotRow(section=section, label=label, bars=bars))
    for label, bars in _merge_intervals(sounds, axis_seconds).items():
        rows.append(_PlotRow(section=_SOUND_SECTION, label=label, bars=bars))
    sections = list(_COLOUR_BY_SECTION)
    return sorted(rows, key=lambda row: (sections.index(row.section), row.label))


def _merge_intervals(
    intervals: Iterable[LabelledInterval], axis_seconds: float
) -> dict[str, list[LabelledInterval]]:
    """Group intervals by label, and join those whose gap would be too narrow to see."""
    collector = _BarCollector(axis_seconds)
    for start, end, label in intervals:
        collector.add_interval(start, end, label)
    return collector.bars_by_label


def _draw_rows(axes: "Axes", rows: list[_PlotRow], seconds_per_unit: int) -> None:
    for index, row in enumerate(rows):
        colour = _COLOUR_BY_SECTION[row.section]
        x_ranges = [
            (start / seconds_per_unit, (end - start) / seconds_per_unit)
            for start, end, _ in row.bars
        ]
        y_range = (index - _BAR_HEIGHT / 2, _BAR_HEIGHT)
        # The outline keeps a bar visible when it is narrower than a pixel.
        axes.broken_barh(x_ranges, y_range, color=colour, linewidth=0.3, zorder=2)
        if index == 0 or rows[index - 1].section != row.section:
            axes.axhline(index - 0.5, color="0.75", linewidth=0.6)
            transform = axes.get_yaxis_transform()
            axes.text(1.01, index, row.section, color=colour, va="center", transform=transform)


def _configure_offset_axis(axes: "Axes", end_seconds: float) -> int:
    """Label the x axis in hours, minutes or seconds, and return the seconds in that unit."""
    if end_seconds > 2 * SECONDS_PER_HOUR:
        axes.set_xlabel("hours")
        return SECONDS_PER_HOUR
    if end_seconds > 180:
        axes.set_xlabel("minutes")
        return 60
    axes.set_xlabel("seconds")
    return 1


def _configure_date_axis(axes: "Axes") -> int:
    """Label the x axis in local time, and return the seconds in Matplotlib's date unit, a day."""
    from dateutil.tz import tzlocal
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    locator = AutoDateLocator(tzlocal())
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tzlocal(), show_offset=False))
    return SECONDS_PER_DAY
