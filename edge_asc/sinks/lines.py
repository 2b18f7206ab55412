"""Prints decisions as lines of text or JSON, for a pipe or a file."""

import json
import select
from dataclasses import dataclass
from datetime import datetime
from typing import TextIO

import msgspec

from edge_asc.inference.decision import Decision
from edge_asc.inference.detector_config import LOUD
from edge_asc.inference.events import EndReason, SoundEvent
from edge_asc.sinks.base import Sink
from edge_asc.sinks.formats import INTERRUPTION_TEXTS, build_decision_record, format_decision
from edge_asc.sinks.schema import DecisionRecord
from edge_asc.utils.text import escape_unprintable, format_duration


@dataclass
class LineSink(Sink):
    """Prints one line for each decision. Its methods raise BrokenPipeError if the pipe closes.

    Attributes:
        output: The stream to write to.
        as_json: Whether to print JSON instead of text.
        changes_only: Whether to print only changes of the scene, the group or a sound.
        is_live: Whether a text line starts with the date and time, or with the audio position.
        synthetic: Whether to mark each line as the demo's.
    """

    output: TextIO
    as_json: bool = False
    changes_only: bool = False
    is_live: bool = True
    synthetic: bool = False

    def __post_init__(self) -> None:
        self._previous_state: tuple[str, str | None] | None = None  # scene and group
        self._output_poll = select.poll()
        self._output_poll.register(self.output, 0)  # errors and hang-ups are always reported

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Print the decision, unless `changes_only` is set and nothing has changed."""
        state = (decision.scene, decision.group)
        should_print = not self.changes_only or state != self._previous_state
        self._previous_state = state
        if self.as_json and (should_print or any(event.change for event in decision.events)):
            record = build_decision_record(decision, timestamp, self.synthetic)
            self._write_line(json.dumps(record))
        elif should_print:
            self._write_text(format_decision(decision), decision, timestamp)
        else:
            self._raise_if_pipe_closed()

    def on_sound_event(self, event: SoundEvent, decision: Decision, timestamp: float) -> None:
        """Print the start or the end of the event, if only changes are printed as text."""
        if self.as_json or not self.changes_only:
            return
        if event.change == "off":
            start = self._format_time(decision.seconds - event.age, timestamp - event.age)
            start_without_date = start.split()[-1]
            details = f"{format_duration(event.seconds)} from {start_without_date}, "
        elif event.sound == LOUD:
            details = ""  # its score is not a probability
        else:
            details = f"{event.probability:.0%}, "
        text = f"{event.sound} {event.change} ({details}peak {event.peak_db:.0f} dBFS)"
        if event.end_reason in INTERRUPTION_TEXTS:
            text += f": {INTERRUPTION_TEXTS[event.end_reason]}"
        self._write_text(escape_unprintable(text), decision, timestamp)

    def on_interruption(self, decision: Decision, timestamp: float, reason: EndReason) -> None:
        """Print a line with no sensor on, if only changes are printed as JSON."""
        if self.as_json and self.changes_only:
            record = DecisionRecord.from_decision(decision, timestamp, self.synthetic)
            record.interrupted = reason
            self._write_line(json.dumps(msgspec.to_builtins(record)))

    def on_waiting(self, reason: str) -> None:
        """Forget the scene, so that the first decision after the gap is printed."""
        self._previous_state = None
        self._raise_if_pipe_closed()

    def _raise_if_pipe_closed(self) -> None:
        """Detect a closed pipe while there is nothing to write to it."""
        if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in self._output_poll.poll(0)):
            raise BrokenPipeError

    def _format_time(self, position_seconds: float, timestamp: float) -> str:
        """Format `timestamp` as local time for a live source, or else the position as H:MM:SS."""
        if self.is_live:
            return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"
        return format_duration(position_seconds)

    def _write_text(self, text: str, decision: Decision, timestamp: float) -> None:
        """Write `text` as a line, between the decision's time and any demo marker."""
        suffix = "  [synthetic]" if self.synthetic else ""
        self._write_line(f"{self._format_time(decision.seconds, timestamp)}  {text}{suffix}")

    def _write_line(self, line: str) -> None:
        self.output.write(line + "\n")
        self.output.flush()
