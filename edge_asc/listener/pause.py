"""Pausing a listener, which releases its microphone or connection until it is resumed."""

import os
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from edge_asc.audio.sources.events import AudioSource, SourceUnavailable, StreamStart
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, log_warning

_MAX_WAIT_SECONDS = 5.0  # the service's watchdog expires after 60 s


def get_pause_marker_path(listener_id: str) -> Path:
    """Return the file whose existence pauses a listener, in its service's or user's state."""
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    state_directory = os.environ.get("STATE_DIRECTORY") or Path(state_home) / "edge-asc"
    return Path(state_directory) / f"paused-{listener_id}"


class PauseState:
    """Whether listening is paused. A marker file keeps it across restarts.

    A retained MQTT message would not do: a listener that started while the broker was down would
    open the microphone.

    Args:
        marker_path: The file that exists while listening is paused.
        wake_event: Set on pausing, so that a sleeping schedule reports the pause at once.

    Attributes:
        is_paused: The current state. Change it with `set_paused`, from any thread.
        marker_path: The file that exists while listening is paused.
        paused_event: The source event that describes the pause, and how to end it.
    """

    def __init__(self, marker_path: Path, wake_event: threading.Event) -> None:
        self.is_paused = os.path.lexists(marker_path)
        self.marker_path = marker_path
        self.paused_event = SourceUnavailable(
            "listening is paused; turn on the Listening switch in Home Assistant, "
            f"or delete {marker_path} and restart"
        )
        self._wake_event = wake_event
        self._resumed = threading.Event()

    def set_paused(self, is_paused: bool) -> None:
        """Pause or resume. If the marker cannot be changed, that lasts only until a restart."""
        self.is_paused = is_paused
        try:
            if is_paused:
                self._wake_event.set()
                write_file_atomically(self.marker_path, "")
            else:
                self._resumed.set()
                self.marker_path.unlink(missing_ok=True)
        except (OSError, EdgeAscError) as error:
            log_warning(f"The Listening switch will not survive a restart: {error}")

    def wait_for_resume(self, timeout_seconds: float) -> None:
        """Block until listening may have been resumed, or until the timeout expires."""
        self._resumed.wait(timeout_seconds)
        self._resumed.clear()


def close_while_paused(
    source: AudioSource, reopen_source: Callable[[], AudioSource], state: PauseState
) -> AudioSource:
    """Read a microphone or a network stream, which is closed whenever listening is paused.

    Args:
        source: The first source. Like any generator, it opens nothing until it is iterated.
        reopen_source: Returns the source for after each pause.
        state: Whether listening is paused.

    Yields:
        The events of each source, and SourceUnavailable while paused.
    """
    while True:
        while state.is_paused:
            yield state.paused_event
            state.wait_for_resume(_MAX_WAIT_SECONDS)
        with closing(source):
            for event in source:
                if state.is_paused:
                    break
                yield event
            else:
                return
        source = reopen_source()


def discard_while_paused(source: AudioSource, state: PauseState) -> AudioSource:
    """Read a pipe, which cannot be reopened, and discard its audio whenever listening is paused.

    Yields:
        The events of `source`, or SourceUnavailable in place of each one while paused. The last
        StreamStart is repeated on resuming.
    """
    last_start: StreamStart | None = None
    was_paused = False
    for event in source:
        if isinstance(event, StreamStart):
            last_start = event
        if state.is_paused:
            was_paused = True
            yield state.paused_event
            continue
        if was_paused and last_start:
            yield last_start
        was_paused = False
        yield event
