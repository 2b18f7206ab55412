"""Log messages for the user: where they go, their rate limit, and the listener's status."""

import logging
from time import monotonic

from edge_asc.audio.sources.events import SourceUnavailable, StreamStart
from edge_asc.inference.decision import Decision
from edge_asc.sinks.base import ListenerEvent, Sink
from edge_asc.utils.errors import LOGGER, log_info, log_warning

_BURST_MESSAGE_COUNT = 20
_SECONDS_PER_MESSAGE = 600.0


def attach_log_handler(handler: logging.Handler) -> None:
    """Send the package's log messages, from level INFO up, to `handler`."""
    LOGGER.setLevel(logging.INFO)
    LOGGER.addHandler(handler)


class StatusLogSink(Sink):
    """Logs each transition between listening and waiting for audio."""

    def __init__(self) -> None:
        self._stream_start: StreamStart | None = None
        self._logged_reasons: set[str] = set()

    def on_source_event(self, event: ListenerEvent) -> None:
        """Log the source's name and format when they are new, or when it becomes available."""
        if isinstance(event, SourceUnavailable):
            self._stream_start = None
        elif isinstance(event, StreamStart) and event != self._stream_start:
            self._stream_start = event
            self._logged_reasons.clear()
            log_info(f"Listening to {event}")

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Log the recovery, if the listener was waiting on a source that stayed open."""
        if self._logged_reasons:
            self._logged_reasons.clear()
            log_info("Listening again")

    def on_waiting(self, reason: str) -> None:
        """Log each distinct reason once per outage."""
        if reason not in self._logged_reasons:
            self._logged_reasons.add(reason)
            log_warning(f"Waiting for audio: {reason}")


class RateLimitFilter(logging.Filter):
    """A token bucket that keeps the journal small: 20 messages, then one every ten minutes."""

    def __init__(self) -> None:
        super().__init__()
        self._tokens = float(_BURST_MESSAGE_COUNT)
        self._updated_at = monotonic()
        self._dropped_count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        """Return True if `record` may be logged, and append to it how many were dropped."""
        now = monotonic()
        new_tokens = (now - self._updated_at) / _SECONDS_PER_MESSAGE
        self._tokens = min(self._tokens + new_tokens, _BURST_MESSAGE_COUNT)
        self._updated_at = now
        if self._tokens < 1:
            self._dropped_count += 1
            return False
        self._tokens -= 1
        if self._dropped_count:
            record.msg = f"{record.msg} [after {self._dropped_count} messages that were left out]"
            self._dropped_count = 0
        return True
