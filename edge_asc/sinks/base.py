"""The interface between the listener and its outputs."""

from typing import Any, NamedTuple, Self

from edge_asc.audio.sources.events import SourceEvent
from edge_asc.inference.decision import Decision
from edge_asc.inference.events import EndReason, SoundEvent


class Pause(NamedTuple):
    """Marks the end of a listening window of `--once` or `--every`.

    It is repeated during a long sleep, which keeps systemd's watchdog from expiring.

    Attributes:
        skipped_seconds: The audio that was discarded from a file or a pipe, whose position
            advances between windows.
        slept_seconds: The time for which a microphone or a connection was closed. Only the last
            Pause of a sleep has it.
    """

    skipped_seconds: float = 0.0
    slept_seconds: float = 0.0


ListenerEvent = SourceEvent | Pause


class Sink:
    """An output of the listener, used as a context manager. By default every method is a no-op."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        """Flush and release resources, because the listener has ended."""

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Handle a decision.

        Args:
            decision: The scene and the sounds.
            timestamp: The Unix time at which the end of its last segment was captured.
        """

    def on_sound_event(self, event: SoundEvent, decision: Decision, timestamp: float) -> None:
        """Handle the start or the end of a sound event.

        Args:
            event: The event, whose `change` is "on" or "off".
            decision: The decision at which it changed, already passed to `on_decision` or to
                `on_interruption`.
            timestamp: The Unix time of that decision.
        """

    def on_interruption(self, decision: Decision, timestamp: float, reason: EndReason) -> None:
        """Handle a gap or a stop while sensors are on. `on_sound_event` follows for each of them.

        Args:
            decision: The latest decision, but with every sensor that was on now unknown.
            timestamp: The Unix time of that decision.
            reason: "gap" or "stopped".
        """

    def on_waiting(self, reason: str) -> None:
        """Handle the absence of usable audio. It is called repeatedly while that lasts.

        Args:
            reason: The cause, as a message for the user.
        """

    def on_source_event(self, event: ListenerEvent) -> None:
        """Handle any event of the source or the schedule, after the listener has processed it."""
