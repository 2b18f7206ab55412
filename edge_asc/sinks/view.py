"""The live view: the scene, the top labels, the sounds, the input level and recent history."""

import logging
import textwrap
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple, TextIO

from click import style

from edge_asc.audio.levels import measure_level_dbfs
from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.audio.sources.events import AudioBlock, StreamStart
from edge_asc.inference.decision import Decision
from edge_asc.inference.events import SoundEvent
from edge_asc.model.metadata import Metadata
from edge_asc.sinks.base import ListenerEvent, Sink
from edge_asc.sinks.formats import (
    INTERRUPTION_TEXTS,
    format_bar,
    format_decision_details,
    format_level_meter,
)
from edge_asc.sinks.screen import Screen
from edge_asc.utils.labels import SILENCE, UNCERTAIN
from edge_asc.utils.text import escape_unprintable, format_duration

_TOP_LABEL_COUNT = 5
_HISTORY_ROW_COUNT = 5
_MIN_BAR_COLUMNS = 8
_MAX_BAR_COLUMNS = 40
_TEXT_COLUMNS = 38  # reserved for the text on both sides of a bar
_LABEL_COLUMNS = 24  # the part of those that advice may also use
_SOUNDS_ROW_RESERVED_COLUMNS = 20  # for the heading and "+24 more"
_BADGE_PADDING_COLUMNS = 3
_MESSAGE_LIFETIME_BLOCKS = 60  # a log message stays visible for this many blocks of audio
# Indices in the 256-colour palette, legible on both dark and light backgrounds.
_SCENE_COLOURS = (38, 208, 33, 135, 203, 35, 178, 168, 99, 67, 137, 112, 173, 205, 73)
_NO_SCENE_COLOUR = 244
_SOUND_COLOUR = 141


@dataclass
class _HistoryRow:
    """A period with one scene, or one sound event."""

    name: str
    marker: str
    start_time: float  # Unix time
    seconds: float = 0.0
    status: str = ""  # of a sound event


class _Panels(NamedTuple):
    """The lines above and below the level meter, which change less often than it does."""

    upper: list[str]
    lower: list[str]


class LiveView(Sink, logging.Handler):
    """Draws the live view. It is also a log handler, so that messages do not corrupt the screen."""

    def __init__(self, terminal: TextIO, metadata: Metadata) -> None:
        """Create the view.

        Args:
            terminal: The terminal to draw on.
            metadata: The model's metadata, for its labels and its segment duration.
        """
        super().__init__()
        self._screen = Screen(terminal)
        self._segment_seconds = metadata.segment_seconds
        self._colour_by_scene: dict[str, int] = {}
        for label in metadata.labels:
            self._get_colour(label)
        self._source_name = ""
        self._level_db = FLOOR_DBFS
        self._decision: Decision | None = None
        self._waiting_reason: str | None = None
        self._message = ""
        self._message_age_blocks = 0
        self._recent_scenes: deque[str] = deque(maxlen=_MAX_BAR_COLUMNS)
        self._history_rows: deque[_HistoryRow] = deque(maxlen=_HISTORY_ROW_COUNT)
        self._latest_rows: dict[str | None, _HistoryRow] = {}  # by sound; None is the scene's key
        self._cached_panels: _Panels | None = None

    def __exit__(self, *_: object) -> None:
        """Redraw, to show a recording's last decision and to erase an echoed ^C."""
        if self._screen.has_drawn:
            self._screen.invalidate()
            with suppress(OSError):  # the terminal may have been closed
                self._draw()

    def emit(self, record: logging.LogRecord) -> None:
        """Show a log message below the view, from the next redraw."""
        self._message = record.getMessage()
        self._message_age_blocks = 0

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Update the scene, the sounds and the history."""
        if self._decision is None or self._decision.scene != decision.scene:
            row = _HistoryRow(
                name=decision.scene,
                marker=style(_get_glyph(decision.scene) * 2, fg=self._get_colour(decision.scene)),
                start_time=timestamp - self._segment_seconds,
            )
            self._add_history_row(None, row)
        self._latest_rows[None].seconds += self._segment_seconds
        for event in decision.events:
            if event.change == "on":
                row = _HistoryRow(
                    name=event.sound,
                    marker=style("))", fg=_SOUND_COLOUR, bold=True),
                    start_time=timestamp - event.age,
                    status="  on",
                )
                self._add_history_row(event.sound, row)
            self._latest_rows[event.sound].seconds = event.seconds
        self._recent_scenes.append(decision.scene)
        self._decision = decision
        self._waiting_reason = None
        self._cached_panels = None

    def on_sound_event(self, event: SoundEvent, decision: Decision, timestamp: float) -> None:
        """Show the end time in the history row of an event that has ended."""
        if event.change == "off":
            end_time = datetime.fromtimestamp(timestamp - event.age + event.seconds)
            cause = INTERRUPTION_TEXTS.get(event.end_reason, "ended")
            self._latest_rows[event.sound].status = f"  {cause} {end_time:%H:%M:%S}"
            self._cached_panels = None

    def on_waiting(self, reason: str) -> None:
        """Show the reason instead of a scene."""
        self._decision = None
        self._waiting_reason = reason
        self._level_db = FLOOR_DBFS
        self._cached_panels = None

    def on_source_event(self, event: ListenerEvent) -> None:
        """Update the level meter or the source's name, and redraw."""
        if isinstance(event, AudioBlock):
            self._level_db = measure_level_dbfs(event.samples)
            self._message_age_blocks += 1
        elif isinstance(event, StreamStart):
            self._source_name = escape_unprintable(event)
            self._waiting_reason = None
            self._cached_panels = None
        self._draw()

    def _add_history_row(self, sound: str | None, row: _HistoryRow) -> None:
        """Add `row` at the top, as the latest of `sound`. None denotes a scene's row."""
        self._latest_rows[sound] = row
        self._history_rows.appendleft(row)

    def _draw(self) -> None:
        was_resized = self._screen.update_size()
        available_columns = self._screen.size.columns - _TEXT_COLUMNS
        bar_width = max(_MIN_BAR_COLUMNS, min(_MAX_BAR_COLUMNS, available_columns))
        if was_resized or self._cached_panels is None:
            self._cached_panels = _Panels(
                upper=self._render_scene_panel(bar_width),
                lower=self._render_history_panel(bar_width),
            )
        meter = _format_row("level", format_level_meter(self._level_db, bar_width))
        lines = [*self._cached_panels.upper, meter, *self._cached_panels.lower]
        if self._message_age_blocks < _MESSAGE_LIFETIME_BLOCKS:
            lines.append(f"  {style(self._message, fg='yellow')}")
        self._screen.draw_lines(lines)

    def _render_scene_panel(self, bar_width: int) -> list[str]:
        title = f"  {style('edge-asc', bold=True)}  {style(self._source_name, dim=True)}"
        scene_row = _format_row("scene", self._render_headline())
        detail_rows = [_format_row("", line) for line in self._render_details(bar_width)]
        # A constant height keeps the rows below from moving.
        panel_height = min(_TOP_LABEL_COUNT, len(self._colour_by_scene))
        detail_rows += [""] * (panel_height - len(detail_rows))
        sounds_row = _format_row("sounds", self._render_sounds())
        return ["", title, "", scene_row, "", *detail_rows, "", sounds_row]

    def _render_headline(self) -> str:
        if self._decision:
            scene = self._decision.scene
            name = escape_unprintable(scene).replace("_", " ").upper()
            badge = _format_badge(name, self._get_colour(scene))
            return f"{badge}  {format_decision_details(self._decision)}"
        if self._waiting_reason:
            return _format_badge("WAITING", "yellow")
        return style("listening…", dim=True)

    def _render_details(self, bar_width: int) -> list[str]:
        """Return a bar for each of the most probable labels, or advice if there is no scene."""
        text_width = bar_width + _LABEL_COLUMNS
        if self._decision is None:
            return textwrap.wrap(escape_unprintable(self._waiting_reason or ""), text_width)
        if self._decision.scene == SILENCE:
            return textwrap.wrap("Is the microphone muted? edge-asc doctor can tell.", text_width)
        ranked = sorted(self._decision.probabilities.items(), key=lambda item: -item[1])
        lines = []
        for label, probability in ranked[:_TOP_LABEL_COUNT]:
            bar = format_bar(probability, bar_width, self._get_colour(label))
            lines.append(f"{bar} {probability:4.0%} {escape_unprintable(label)}")
        return lines

    def _render_sounds(self) -> str:
        """Return a badge for each sensor that is on, newest first, and count any that overflow."""
        sounds = self._decision.sounds_on if self._decision else []
        sounds = sorted(sounds, key=self._get_event_start_time, reverse=True)
        free_columns = self._screen.size.columns - _SOUNDS_ROW_RESERVED_COLUMNS
        badges: list[str] = []
        for sound in sounds:
            name = escape_unprintable(sound)
            free_columns -= len(name) + _BADGE_PADDING_COLUMNS
            if badges and free_columns < 0:
                badges.append(f"+{len(sounds) - len(badges)} more")
                break
            badges.append(_format_badge(name, _SOUND_COLOUR))
        return " ".join(badges) or style("none", dim=True)

    def _get_event_start_time(self, sound: str) -> float:
        """Return the Unix time of the sound's latest onset, or 0 if it has none."""
        row = self._latest_rows.get(sound)
        return row.start_time if row else 0.0

    def _render_history_panel(self, bar_width: int) -> list[str]:
        recent_scenes = list(self._recent_scenes)[-bar_width:]
        strip = style("·" * (bar_width - len(recent_scenes)), dim=True)
        for scene, run in groupby(recent_scenes):
            strip += style(_get_glyph(scene) * len(list(run)), fg=self._get_colour(scene))
        caption = style(f"last {bar_width * self._segment_seconds:.0f} s", dim=True)
        rows = [_format_history_row(row) for row in self._history_rows]
        return ["", _format_row("history", f"{strip}  {caption}"), "", *rows, ""]

    def _get_colour(self, scene: str) -> int:
        """Return the scene's colour. A new scene, such as one just enrolled, gets the next one."""
        if scene in (SILENCE, UNCERTAIN):
            return _NO_SCENE_COLOUR
        next_colour = _SCENE_COLOURS[len(self._colour_by_scene) % len(_SCENE_COLOURS)]
        return self._colour_by_scene.setdefault(scene, next_colour)


def _get_glyph(scene: str) -> str:
    """Return the block character that represents `scene` in the history strip."""
    return {SILENCE: "▁", UNCERTAIN: "▃"}.get(scene, "▆")


def _format_badge(text: str, colour: str | int) -> str:
    return style(f" {text} ", fg=colour, bold=True, reverse=True)


def _format_row(heading: str, content: str) -> str:
    return f"  {style(f'{heading:<8}', dim=True)}  {content}"


def _format_history_row(row: _HistoryRow) -> str:
    start = f"{datetime.fromtimestamp(row.start_time):%H:%M:%S}"
    duration = style(format_duration(row.seconds), dim=True)
    status = style(row.status, fg=_SOUND_COLOUR)
    return _format_row(start, f"{row.marker} {duration}  {escape_unprintable(row.name)}{status}")
