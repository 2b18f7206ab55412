"""The ID of a listener, and the MQTT topics that are derived from it."""

import hmac
import socket
from contextlib import suppress
from pathlib import Path

from edge_asc.utils.text import escape_unprintable

# The board's serial number is preferred: it survives a new SD card, and cloned cards differ in it.
_MACHINE_ID_PATHS = (Path("/sys/firmware/devicetree/base/serial-number"), Path("/etc/machine-id"))


def _read_machine_id() -> bytes:
    """Return the system's machine ID, or the host name if that is missing or all zeros."""
    for path in _MACHINE_ID_PATHS:
        with suppress(OSError):
            machine_id = path.read_bytes().strip(b"0\0\n")
            if machine_id:
                return machine_id
    return socket.gethostname().encode()


class Identity:
    """Identifies a listener. On one machine, each name, and the demo, has a different ID.

    Attributes:
        id: Twelve hexadecimal digits that stay the same across restarts.
        name: The device's name in Home Assistant.
        node_id: The node ID in Home Assistant's discovery topics.
    """

    def __init__(self, name: str | None = None, demo: bool = False) -> None:
        """Derive the identity.

        Args:
            name: The value of `--mqtt-name`. Without one, the device has the host's name.
            demo: Whether the listener plays the demo.
        """
        name = escape_unprintable((name or "").strip())
        purpose = f"edge-asc-demo {name}" if demo else f"edge-asc {name}"
        # Hashed, because machine-id(5) forbids exposing the ID itself on a network.
        self.id = hmac.digest(_read_machine_id(), purpose.encode(), "sha256")[:6].hex()
        self.name = (name or socket.gethostname()) + (" (demo)" if demo else "")
        self.node_id = f"edge_asc_{self.id}"

    def get_topic(self, suffix: str) -> str:
        """Return the listener's own topic that ends in `suffix`, such as "state"."""
        return f"edge-asc/{self.id}/{suffix}"

    def get_discovery_topic(self, platform: str, key: str) -> str:
        """Return the topic on which Home Assistant expects the configuration of an entity."""
        return f"homeassistant/{platform}/{self.node_id}/{key}/config"
