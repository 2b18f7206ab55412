"""`--log`: aggregates decisions into the entries that `edge-asc history` reads."""

import math
from collections.abc import Callable

from edge_asc.history.schema import MAX_ENTRY_SECONDS, SceneEntry, SoundEntry, format_entry
from edge_asc.inference.decision import Decision
from edge_asc.inference.events import EndReason, SoundEvent
from edge_asc.sinks.base import ListenerEvent, Pause, Sink

FLUSH_SECONDS = 60.0  # the longest scene entry, and so the most that a power cut loses

_CLOCK_TOLERANCE_SECONDS = 1.0  # a larger step is a gap in the audio or a jump of the clock
# This rate and reserve limit the log to under 1 MB a day. Only a scene that changes every few
# seconds for an hour exhausts the reserve. Short changes then count as the preceding scene.
_BUDGET_BYTES_PER_SECOND = 11
_BUDGET_RESERVE_BYTES = 40_000


class LogSink(Sink):
    """Writes a scene entry when the scene or the group changes, at a gap, and after a minute.

    Each scene entry is preceded by sound entries, for the parts of sound events that are new since
    the previous scene entry.
    """

    def __init__(self, write: Callable[[bytes], object], decision_seconds: float) -> None:
        """Create the sink.

        Args:
            write: Receives each batch of encoded, newline-terminated entries.
            decision_seconds: The duration of the audio that one decision represents.
        """
        self._write = write
        self._decision_seconds = decision_seconds
        self._scene_entry: SceneEntry | None = None
        self._sound_entries: list[SoundEntry] = []
        self._logged_seconds_by_sound: dict[str, float] = {}  # of each sound's latest event
        self._position_seconds = 0.0
        self._energy = 0.0  # of the scene entry: mean square times seconds
        self._budget_bytes = float(_BUDGET_RESERVE_BYTES)

    def __exit__(self, *_: object) -> None:
        self._flush_entries()

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Add the decision to the current entries, or start new ones."""
        duration = self._advance_position(decision.seconds)
        start_time = timestamp - duration
        self._budget_bytes = min(
            self._budget_bytes + _BUDGET_BYTES_PER_SECOND * duration, _BUDGET_RESERVE_BYTES
        )
        if self._needs_new_entry(decision, start_time):
            self._flush_entries()
        if self._scene_entry is None:
            self._scene_entry = SceneEntry(
                start=start_time, seconds=0.0, scene=decision.scene, group=decision.group
            )
        entry = self._scene_entry
        entry.seconds += duration
        for sound in decision.sounds:
            entry.sounds[sound] = entry.sounds.get(sound, 0.0) + duration
        self._energy += duration * 10 ** (decision.level_db / 10)
        for event in decision.events:
            self._add_sound_event(event, start_time=timestamp - event.age)
        if entry.seconds >= FLUSH_SECONDS:
            self._flush_entries()

    def on_interruption(self, decision: Decision, timestamp: float, reason: EndReason) -> None:
        """Write the current entries, before a later sink can block on its output."""
        self._flush_entries()

    def on_waiting(self, reason: str) -> None:
        """Write the current entries."""
        self._flush_entries()

    def on_source_event(self, event: ListenerEvent) -> None:
        """Write the current entries at a Pause, because the next decision may be hours away."""
        if isinstance(event, Pause):
            self._flush_entries()

    def _advance_position(self, position_seconds: float) -> float:
        """Store the new position, and return the seconds that its decision represents."""
        elapsed_seconds = round(position_seconds - self._position_seconds, 3)
        self._position_seconds = position_seconds
        if 0 < elapsed_seconds < self._decision_seconds:  # a recording's last may be shorter
            return elapsed_seconds
        return self._decision_seconds

    def _needs_new_entry(self, decision: Decision, start_time: float) -> bool:
        """Return True after a gap, or after a scene or group change within the byte budget."""
        entry = self._scene_entry
        if entry is None:
            return False
        has_gap = abs(start_time - entry.end) > _CLOCK_TOLERANCE_SECONDS
        has_changed = (entry.scene, entry.group) != (decision.scene, decision.group)
        return has_gap or (has_changed and self._budget_bytes > 0)

    def _add_sound_event(self, event: SoundEvent, start_time: float) -> None:
        """Start or extend a sound entry with the part of `event` that is not logged yet."""
        is_onset = event.change == "on"
        logged_seconds = 0.0 if is_onset else self._logged_seconds_by_sound.get(event.sound, 0.0)
        self._logged_seconds_by_sound[event.sound] = event.seconds
        new_seconds = min(event.seconds - logged_seconds, MAX_ENTRY_SECONDS)
        if new_seconds <= 0:
            return
        earlier_entries = [entry for entry in self._sound_entries if entry.sound == event.sound]
        if earlier_entries and not is_onset:
            entry = earlier_entries[-1]
        else:
            entry = SoundEntry(
                start=start_time + logged_seconds,
                seconds=0.0,
                sound=event.sound,
                probability=event.probability if is_onset else None,
                peak_db=event.peak_db,
            )
            self._sound_entries.append(entry)
        entry.seconds += new_seconds
        entry.peak_db = event.peak_db

    def _flush_entries(self) -> None:
        """Write and clear the current entries, and subtract their size from the byte budget."""
        scene_entry = self._scene_entry
        if scene_entry is None:
            return
        scene_entry.level_db = 10 * math.log10(self._energy / scene_entry.seconds)
        lines = b"".join(format_entry(entry) for entry in self._sound_entries)
        lines += format_entry(scene_entry)
        self._scene_entry = None
        self._sound_entries = []
        self._energy = 0.0
        self._budget_bytes -= len(lines)
        self._write(lines)
