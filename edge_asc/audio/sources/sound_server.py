"""Tracking of the PulseAudio or PipeWire source that this process records from.

With no microphone, a sound server provides a monitor source: the speakers' output. When a
microphone is unplugged, it moves the stream to another source. ALSA and PortAudio report neither.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from typing import Any

_STREAM_TIMEOUT_SECONDS = 2.0  # PipeWire's ALSA plugin creates its stream shortly after opening.
_PID_PROPERTY = "application.process.id"


def is_monitor(name: str) -> bool:
    """Return whether the source called `name` carries the speakers' output."""
    return name.endswith(".monitor")


class ServerSourceTracker:
    """Follows this process's recording stream on a thread, until that stream closes.

    The constructor waits up to 2 s for the first result.

    Attributes:
        name: The name of the stream's current source, or None if there is no sound server.
    """

    def __init__(self) -> None:
        self.name: str | None = None
        self._first_result = threading.Event()
        self._has_pending_change = False
        with suppress(OSError):  # Without libpulse there is no sound server.
            ctypes.CDLL("libpulse.so.0")  # If it is missing, pulsectl runs gcc to search for it.
            import pulsectl

            self._pulsectl = pulsectl
            self._pulse_errors = (
                pulsectl.PulseError,
                pulsectl.PulseDisconnected,
                pulsectl._pulsectl.pa.CallError,
            )
            threading.Thread(target=self._track_source, daemon=True).start()
            self._first_result.wait(_STREAM_TIMEOUT_SECONDS)

    def _track_source(self) -> None:
        """Keep `name` current until this process's recording stream or the server disappears."""
        deadline = time.monotonic() + _STREAM_TIMEOUT_SECONDS
        with (
            suppress(*self._pulse_errors),
            self._pulsectl.Pulse("edge-asc", connect=False) as server,
        ):
            server.connect(autospawn=False)
            server.event_callback_set(self._handle_server_event)
            server.event_mask_set("source_output")
            while self._update_name(server) or (not self.name and time.monotonic() < deadline):
                if not self._has_pending_change:
                    server.event_listen(None if self.name else _STREAM_TIMEOUT_SECONDS)
                self._has_pending_change = False
        self._first_result.set()

    def _update_name(self, server: Any) -> bool:
        """Update `name`, and return whether this process has a recording stream on `server`."""
        has_stream = False
        for stream in server.source_output_list():
            # The queries fail if the stream has no client, or is moving between sources.
            with suppress(*self._pulse_errors):
                properties = stream.proplist
                if _PID_PROPERTY not in properties:
                    properties = server.client_info(stream.client).proplist
                if properties.get(_PID_PROPERTY) == str(os.getpid()):
                    has_stream = True
                    self.name = server.source_info(stream.source).name
                    self._first_result.set()
        return has_stream

    def _handle_server_event(self, _event: object) -> None:
        """Note a change, and make `event_listen` return by raising PulseLoopStop."""
        self._has_pending_change = True
        raise self._pulsectl.PulseLoopStop
