"""A fake `sounddevice` module, with sound cards that no ALSA plugin can simulate.

Like PortAudio, it lists a card's playback rate, and can read S24_LE only through plughw.
"""

import os
import time
from types import SimpleNamespace

import numpy as np

default = SimpleNamespace(device=[0, 0])

# The other cards accept any rate.
_RATES_BY_CARD = {"Speakerphone": [16_000], "Webcam": [16_000, 48_000], "Dongle": [44_100, 48_000]}


class PortAudioError(Exception):
    pass


def _initialize():
    global _device_names
    interface = "plughw" if os.environ.get("PA_ALSA_PLUGHW") == "1" else "hw"
    _device_names = [
        f"Speakerphone: USB ({interface}:1,0)",
        f"S24 HAT: I2S ({interface}:2,0)",
        "s24_shared",
        f"Webcam: USB Audio ({interface}:3,0)",
        f"Dongle: USB Audio ({interface}:4,0)",
    ]


def _terminate():
    pass


def query_devices():
    return [
        {"index": index, "name": name, "max_input_channels": 1, "default_samplerate": 48_000.0}
        for index, name in enumerate(_device_names)
    ]


def check_input_settings(device, channels, dtype, samplerate):
    name = _device_names[device]
    if samplerate not in _RATES_BY_CARD.get(name.partition(":")[0], [samplerate]):
        raise PortAudioError("Error opening RawInputStream: Invalid sample rate", -9997)
    if "s24" in name.lower() and "plughw" not in name:
        raise PortAudioError("Error opening RawInputStream: Sample format not supported", -9994)


class RawInputStream:
    read_available = 1

    def __init__(self, samplerate, blocksize, device, channels, dtype, latency):
        check_input_settings(device, channels, dtype, samplerate)
        self._rng = np.random.default_rng(0)

    def start(self):
        pass

    def read(self, frame_count):
        time.sleep(0.05)
        return self._rng.random(frame_count, np.float32).data, False

    def close(self):
        pass


_initialize()
