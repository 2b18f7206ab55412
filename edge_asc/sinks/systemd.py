"""Reports the listener's status to systemd, with the protocol of sd_notify(3)."""

import socket
from contextlib import suppress

from edge_asc.inference.decision import Decision
from edge_asc.sinks.base import ListenerEvent, Sink
from edge_asc.utils.text import escape_unprintable


class SystemdSink(Sink):
    """Resets the watchdog at each iteration of the listening loop, and reports the scene.

    It sends READY at the first decision or wait, so that a late microphone does not delay booting.
    """

    def __init__(self, address: str) -> None:
        """Create the sink.

        Args:
            address: The value of NOTIFY_SOCKET: a path, or an abstract name with a leading @.
        """
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._sent_status: str | None = None

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Show the scene in the service's status."""
        self._update_status(f"Listening: {decision.scene}")

    def on_waiting(self, reason: str) -> None:
        """Show the reason in the service's status."""
        self._update_status(f"Waiting for audio: {reason}")

    def on_source_event(self, event: ListenerEvent) -> None:
        """Reset the watchdog."""
        self._send_message("WATCHDOG=1")

    def _update_status(self, status: str) -> None:
        """Send `status` if it has changed. The first one also reports that the service is ready."""
        if status == self._sent_status:
            return
        ready = "READY=1\n" if self._sent_status is None else ""
        if self._send_message(f"{ready}STATUS={escape_unprintable(status)}"):
            self._sent_status = status

    def _send_message(self, message: str) -> bool:
        """Return True if the datagram was sent."""
        with suppress(OSError):  # systemd is busy or restarting; the next iteration retries
            return bool(self._socket.sendto(message.encode(), self._address))
        return False
