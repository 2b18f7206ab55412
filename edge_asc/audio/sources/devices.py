"""Selection of an input device by name, and diagnosis of an unavailable one."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge_asc.audio.sources.sound_server import is_monitor
from edge_asc.utils.errors import EdgeAscError

_SOUND_SERVER_NAMES = ("pulse", "pipewire")
_CARD_NUMBER = re.compile(r"(?<=\(hw:)\d+")
_MIN_CONVERTER_CHANNELS = 32  # ALSA plugins that convert formats report at least this many.


class MicrophoneUnavailableError(EdgeAscError):
    """The microphone is missing or busy, or delivers no audio. A later retry may succeed."""


class Device(NamedTuple):
    """An input device, as PortAudio lists it.

    Attributes:
        number: PortAudio's device index, which can change with each scan.
        name: For hardware, it ends in the ALSA address, such as "(hw:1,0)".
        max_channels: The maximum number of input channels.
        default_rate: The listed sample rate in Hz, which may apply to playback only.
        is_default: Whether this is PortAudio's default input.
    """

    number: int
    name: str
    max_channels: int
    default_rate: int
    is_default: bool = False

    @property
    def is_hardware(self) -> bool:
        """Whether this is a sound card, instead of an ALSA plugin or a sound server."""
        return bool(_CARD_NUMBER.search(self.name))

    @property
    def is_usb(self) -> bool:
        """Whether this is a USB sound card. ALSA gives each one a device called "USB Audio"."""
        return self.is_hardware and "USB" in self.name

    @property
    def native_format(self) -> tuple[int, int]:
        """The rate in Hz and channel count. A converting plugin has none, so gets 48000, 2."""
        if not self.is_hardware and self.max_channels >= _MIN_CONVERTER_CHANNELS:
            return 48_000, 2
        return self.default_rate, self.max_channels


def choose_device(devices: Sequence[Device], query: str | None) -> Device:
    """Choose one of the available input devices.

    Args:
        devices: The result of a scan.
        query: All or part of a device name, in any letter case, or None for the default device.

    Returns:
        The single matching device.

    Raises:
        MicrophoneUnavailableError: No device matches.
        EdgeAscError: `query` is a number, or matches several devices.
    """
    if query and query.strip().isdecimal():
        raise EdgeAscError(
            "device numbers change at reboot", "give --device part of a name from edge-asc devices"
        )
    if not devices:
        raise MicrophoneUnavailableError(
            "no microphone is available", "plug one in, or try: edge-asc listen --demo"
        )
    if not query:
        return _choose_default_device(devices)
    if is_monitor(query):  # `Microphone` asks the sound server to route the monitor to this device.
        return max(devices, key=lambda device: (device.name == "pulse", device.is_default))
    folded_query = query.strip().casefold()
    matches = (
        [device for device in devices if device.name.casefold() == folded_query]
        or _find_same_model(devices, folded_query)
        or [device for device in devices if folded_query in device.name.casefold()]
    )
    names = ", ".join(repr(device.name) for device in matches or devices)
    if not matches:
        raise MicrophoneUnavailableError(
            f"no microphone matches {query!r}", f"plug it in, or choose from {names}"
        )
    if len(matches) > 1:
        raise EdgeAscError(f"{query!r} matches {names}", "give more of the name")
    return matches[0]


def _choose_default_device(devices: Sequence[Device]) -> Device:
    """Return the only sound card if there is no sound server, and otherwise PortAudio's default."""
    # Without a sound server, ALSA's "default" is whichever card is first, and that can change.
    cards = [device for device in devices if device.is_hardware]
    has_sound_server = any(device.name in _SOUND_SERVER_NAMES for device in devices)
    if len(cards) == 1 and not has_sound_server:
        return cards[0]
    return max(devices, key=lambda device: device.is_default)


def _find_same_model(devices: Sequence[Device], name: str) -> list[Device]:
    """Return the devices called `name`, ignoring letter case and the card number.

    The card number depends on the order in which devices were detected.
    """
    model_name = _strip_card_number(name)
    return [device for device in devices if _strip_card_number(device.name) == model_name]


def _strip_card_number(name: str) -> str:
    """Return `name` case-folded and without its ALSA card number."""
    return _CARD_NUMBER.sub("", name).casefold()


class DeviceTracker:
    """Chooses a device from the first scan, and finds only that device in later scans.

    Attributes:
        name: The chosen device's latest name, or None before the choice.
    """

    def __init__(self, query: str | None) -> None:
        self._query = query
        self._has_duplicate_model = False
        self.name: str | None = None

    def find_device(self, devices: Sequence[Device]) -> Device:
        """Return the tracked device from `devices`, even if its card number has changed.

        Raises:
            MicrophoneUnavailableError: It is not among them.
            EdgeAscError: The query is invalid or ambiguous; see `choose_device`.
        """
        if self.name is None:
            device = choose_device(devices, self._query)
            self.name = device.name
            self._has_duplicate_model = len(_find_same_model(devices, device.name)) > 1
            return device
        matches = [device for device in devices if device.name == self.name]
        # Only the card number distinguishes two microphones of the same model.
        if not matches and not self._has_duplicate_model:
            matches = _find_same_model(devices, self.name)
        if not matches:
            raise MicrophoneUnavailableError(f"{self.name!r} is gone", "plug it in again")
        self.name = matches[0].name
        return matches[0]


def get_service_hint() -> str | None:
    """Return how to stop the edge-asc service, if it is running. PortAudio omits a busy device."""
    if not shutil.which("systemctl"):
        return None
    for scope_options, systemctl in (([], "sudo systemctl"), (["--user"], "systemctl --user")):
        command = ["systemctl", *scope_options, "is-active", "--quiet", "edge-asc.service"]
        if subprocess.run(command, capture_output=True).returncode == 0:
            return (
                "the edge-asc service is running and is using its microphone; free it with: "
                f"{systemctl} stop edge-asc (afterwards: {systemctl} start edge-asc)"
            )
    return None


def add_likely_remedy(error: MicrophoneUnavailableError) -> EdgeAscError:
    """Return `error` with a better remedy if the service is running or permissions are missing."""
    hint = get_service_hint()
    if hint:
        return EdgeAscError(error.cause, hint)
    capture_nodes = list(Path("/dev/snd").glob("pcm*c"))
    if capture_nodes and not any(os.access(node, os.R_OK | os.W_OK) for node in capture_nodes):
        return EdgeAscError(error.cause, "run: sudo usermod -aG audio $USER, then log in again")
    return error
