"""Device listing and capture with PortAudio. Its calls can hang, so they run on other threads."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from signal import SIG_BLOCK, SIGALRM, SIGHUP, SIGINT, SIGTERM, pthread_sigmask
from types import ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from edge_asc.audio.preprocessing import MAX_CHANNELS
from edge_asc.audio.sources.capture_queue import CaptureQueue
from edge_asc.audio.sources.devices import Device, MicrophoneUnavailableError
from edge_asc.audio.sources.events import BLOCK_SECONDS, CLOSE_TIMEOUT_SECONDS, StreamStart
from edge_asc.utils.errors import EdgeAscError, translate_errors

OPEN_TIMEOUT_SECONDS = 15.0  # A scan opens every device, and a small board is slow at boot.

_MAX_FIRST_READ_DELAY_SECONDS = 2.25  # The first block must still arrive before the stall timeout.
# In order of preference.
_FALLBACK_RATES_HZ = (
    48_000, 44_100, 32_000, 16_000, 24_000, 22_050, 96_000, 88_200, 192_000, 384_000, 8_000,
)  # fmt: skip
# Error codes from portaudio.h.
_INVALID_CHANNEL_COUNT = -9998
_INVALID_SAMPLE_RATE = -9997
_SAMPLE_FORMAT_NOT_SUPPORTED = -9994

_Result = TypeVar("_Result")


class PortAudioHungError(EdgeAscError):
    """A PortAudio call did not return, so this process cannot use the library again."""


class BackgroundCall(Generic[_Result]):
    """A future that runs `function` on a daemon thread, which can be abandoned if it hangs."""

    def __init__(self, function: Callable[[], _Result]) -> None:
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=[function], daemon=True)
        self._thread.start()

    def _run(self, function: Callable[[], _Result]) -> None:
        """Call `function` with stop signals blocked, and store its result or its exception."""
        # A signal delivered to this thread would not interrupt a blocking call on the main thread.
        pthread_sigmask(SIG_BLOCK, {SIGINT, SIGTERM, SIGHUP, SIGALRM})
        try:
            self._result = function()
        except Exception as error:
            self._error = error

    def done(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether the call has finished."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def result(self, timeout: float = OPEN_TIMEOUT_SECONDS) -> _Result:
        """Return the function's result, or raise its exception.

        Raises:
            PortAudioHungError: The call did not finish within `timeout` seconds.
        """
        if not self.done(timeout):
            remedy = "replug the microphone, or reboot"
            raise PortAudioHungError("the audio system does not answer", remedy)
        if self._error:
            raise self._error
        return self._result


def _import_sounddevice() -> ModuleType:
    remedy = "install it with: sudo apt install libportaudio2"
    with translate_errors(OSError, "PortAudio is missing", remedy):
        import sounddevice
    return sounddevice


def scan_input_devices() -> list[Device]:
    """List the input devices that can be opened now. No `CaptureStream` may be open.

    Raises:
        MicrophoneUnavailableError: PortAudio failed to initialize.
        EdgeAscError: The PortAudio library is not installed.
    """
    was_imported = "sounddevice" in sys.modules
    try:
        sounddevice = _import_sounddevice()
        if was_imported:  # It lists devices only when it initializes, and has no public rescan.
            with suppress(sounddevice.PortAudioError):  # Raised if the last initialization failed.
                sounddevice._terminate()
            sounddevice._initialize()
    except Exception as error:
        # Compared by name, because a failed import leaves no module to take the class from.
        if type(error).__name__ != "PortAudioError":
            raise
        cause = f"PortAudio cannot start ({error})"
        raise MicrophoneUnavailableError(cause, "check the sound server") from error
    default_number = sounddevice.default.device[0]
    return [
        Device(
            number=number,
            name=entry["name"],
            max_channels=entry["max_input_channels"],
            default_rate=round(entry["default_samplerate"]),
            is_default=number == default_number,
        )
        for number, entry in enumerate(sounddevice.query_devices())
        if entry["max_input_channels"]
    ]


def find_capture_format(
    device: Device,
    channels: int | None = None,
    min_channels: int = 1,
    preferred_rate: int | None = None,
) -> StreamStart:
    """Find a format in which a device can capture. Its listed rate may be for playback only.

    Args:
        device: The device to probe.
        channels: The channel count to use, or None for the device's native count.
        min_channels: A lower bound on the native count, applied as far as the device allows.
        preferred_rate: A rate in Hz to try first on a USB card, which accepts only the rates that
            its hardware has. An I2S interface also accepts rates that its microphone cannot use.

    Returns:
        The device's name, the first rate that it does not reject, and the channel count.
    """
    sounddevice = _import_sounddevice()
    native_rate, native_channels = device.native_format
    if not channels:
        channels = min(max(native_channels, min_channels), device.max_channels, MAX_CHANNELS)
    rates = [native_rate, *_FALLBACK_RATES_HZ]
    if preferred_rate and device.is_usb:
        rates.insert(0, preferred_rate)
    for rate in rates:
        try:
            sounddevice.check_input_settings(device.number, channels, "float32", samplerate=rate)
        except sounddevice.PortAudioError as error:
            # Any other error is reported, with a remedy, when the stream is opened.
            if _INVALID_SAMPLE_RATE in error.args:
                continue
        return StreamStart(device.name, rate, channels)
    return StreamStart(device.name, native_rate, channels)


class CaptureStream:
    """A running input stream. It uses float32, so that a quiet 24-bit microphone loses no bits.

    Args:
        device: The device to open.
        start: The sample rate and channel count.
        batched: Whether to read long blocks; see `CaptureQueue`.

    Attributes:
        queue: Receives the captured blocks.

    Raises:
        MicrophoneUnavailableError: The device cannot be opened in this format.
    """

    def __init__(self, device: Device, start: StreamStart, batched: bool) -> None:
        sounddevice = _import_sounddevice()
        self.device = device
        self.start = start
        self.queue = CaptureQueue(batched)
        self._should_stop = False
        try:
            stream = self._open_stream_or_plughw()
        except sounddevice.PortAudioError as error:
            detail = str(error.args[0]).rpartition(": ")[2].lower()
            remedy = _get_open_remedy(device, error)
            raise MicrophoneUnavailableError(f"cannot open {start}: {detail}", remedy) from error
        self._reader = BackgroundCall(lambda: self._read_blocks(stream))

    def close(self) -> None:
        """Stop capturing, and release the device.

        Raises:
            PortAudioHungError: The current read did not return.
        """
        self._should_stop = True
        self._reader.result(self.queue.max_block_seconds + CLOSE_TIMEOUT_SECONDS)

    def _open_stream_or_plughw(self) -> Any:
        """Open the device, through ALSA's converter if PortAudio cannot read its sample format."""
        try:
            return self._open_stream()
        except _import_sounddevice().PortAudioError as error:
            if _SAMPLE_FORMAT_NOT_SUPPORTED not in error.args:
                raise
            plughw_device = _find_plughw_device(self.device)
            if not plughw_device:
                raise
            self.device = self.device._replace(number=plughw_device.number)
            return self._open_stream()

    def _open_stream(self) -> Any:
        return _import_sounddevice().RawInputStream(
            samplerate=self.start.rate,
            blocksize=round(self.start.rate * BLOCK_SECONDS),
            device=self.device.number,
            channels=self.start.channels,
            dtype="float32",
            latency=BLOCK_SECONDS,
        )

    def _read_blocks(self, stream: Any) -> None:
        """Fill the queue until closed. After an error it stays empty, which counts as a stall."""
        with suppress(_import_sounddevice().PortAudioError), closing(stream):
            stream.start()
            # `read` would busy-wait until a sound server's first audio arrives, so poll instead.
            deadline = time.monotonic() + _MAX_FIRST_READ_DELAY_SECONDS
            while not stream.read_available and time.monotonic() < deadline:
                time.sleep(min(stream.latency, BLOCK_SECONDS) / 2)  # Too short to overflow.
            while not self._should_stop:
                frame_count = round(self.start.rate * self.queue.next_block_seconds)
                data, overflowed = stream.read(frame_count)
                samples = np.frombuffer(data, np.float32).reshape(-1, self.start.channels)
                self.queue.put(samples, overflowed)


def _find_plughw_device(card: Device) -> Device | None:
    """Return the same card behind ALSA's converter, which reads S24_LE where PortAudio cannot."""
    if not card.is_hardware:
        return None
    os.environ["PA_ALSA_PLUGHW"] = "1"
    try:
        devices = scan_input_devices()
    finally:
        del os.environ["PA_ALSA_PLUGHW"]
    plughw_name = card.name.replace("(hw:", "(plughw:")
    return next((device for device in devices if device.name == plughw_name), None)


def _get_open_remedy(device: Device, error: Exception) -> str:
    if _SAMPLE_FORMAT_NOT_SUPPORTED in error.args:
        alsa_name = device.name.rpartition("(")[2].rstrip(")")  # Such as hw:1,0 for a card.
        return (
            "let ALSA convert it: add the line pcm.converted { type plug; slave.pcm "
            f'"{alsa_name}" }} to /etc/asound.conf, and give --device converted'
        )
    if _INVALID_SAMPLE_RATE in error.args or _INVALID_CHANNEL_COUNT in error.args:
        return "leave out --rate and --channels, or give values that it supports"
    return "close programs that use it, or choose another --device"
