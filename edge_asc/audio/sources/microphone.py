"""A microphone source that recovers from unplugging and stalls."""

import os
import time
from contextlib import suppress
from pathlib import Path

from edge_asc.audio.sources import portaudio
from edge_asc.audio.sources.capture_queue import CapturedBlock
from edge_asc.audio.sources.devices import (
    DeviceTracker,
    MicrophoneUnavailableError,
    add_likely_remedy,
)
from edge_asc.audio.sources.events import AudioSource, SourceUnavailable, StreamStart
from edge_asc.audio.sources.portaudio import OPEN_TIMEOUT_SECONDS, BackgroundCall, CaptureStream
from edge_asc.audio.sources.sound_server import ServerSourceTracker, is_monitor
from edge_asc.utils.errors import log_warning

# PortAudio reports neither an unplug nor a stall, so a block that is this late counts as one.
STALL_TIMEOUT_SECONDS = 2.5
RETRY_INTERVAL_SECONDS = 2.0

_RESTART_VARIABLE = "EDGE_ASC_RESTARTED_WITH"  # Passes the device name to a restarted process.


class Microphone:
    """An iterable audio source. Each iteration opens the same device, and closing it releases it.

    A microphone that is lost after it was opened is always awaited. Iteration raises
    `PortAudioHungError` if only a new process can capture again.

    Args:
        query: Part of the device's name, or the full name of a sound server's monitor source.
            None selects the default device.
        rate: The sample rate in Hz. The default is the device's native rate.
        channels: The channel count. The default is the device's native count.
        channel: The index of a channel that must be among those opened.
        wait: Whether to wait for a microphone that is missing at the start, instead of failing.

    Attributes:
        should_wait: Whether a missing microphone is awaited. True once it has been opened.
        batched: Set this before iterating to wake only once per decision, which saves CPU time
            but is too seldom for a level meter.
        preferred_rate: Set this before iterating to the rate in Hz that needs no resampling. It
            replaces the native rate of a USB card that supports it.
        server_input: The name of the first source that a sound server provided, if any.
    """

    def __init__(
        self,
        query: str | None = None,
        rate: int | None = None,
        channels: int | None = None,
        channel: int | None = None,
        wait: bool = False,
    ) -> None:
        self._monitor_name = query if query and is_monitor(query) else None
        if self._monitor_name:
            os.environ["PULSE_SOURCE"] = self._monitor_name  # Read by ALSA's `pulse` device.
        self.should_wait = wait or _RESTART_VARIABLE in os.environ
        self.batched = False
        self.preferred_rate: int | None = None
        self.server_input: str | None = None
        self._device_tracker = DeviceTracker(os.environ.pop(_RESTART_VARIABLE, None) or query)
        self._rate = rate
        self._channels = channels
        self._min_channels = (channel or 0) + 1
        self._total_dropped_seconds = 0.0
        self._was_opened = False
        # A scan costs more than opening a device, so it is skipped while the cards are unchanged.
        self._previous_capture: CaptureStream | None = None
        self._previous_card_list: bytes | None = None

    def get_restart_environment(self) -> dict[str, str]:
        """Return the environment variables that make a new process wait for this microphone."""
        return {_RESTART_VARIABLE: self._device_tracker.name or ""}

    def __iter__(self) -> AudioSource:
        """Yield the captured events forever, and reopen the device whenever it is lost.

        An unavailable device raises EdgeAscError instead, unless `should_wait` is set.
        """
        while True:
            try:
                yield from self._capture_until_lost()
            except MicrophoneUnavailableError as error:
                self._previous_capture = None
                if not self.should_wait:
                    raise add_likely_remedy(error) from error
                yield SourceUnavailable(str(error))
                time.sleep(RETRY_INTERVAL_SECONDS)

    def _capture_until_lost(self) -> AudioSource:
        """Open the device and yield its events, until MicrophoneUnavailableError is raised."""
        open_call = BackgroundCall(self._open_capture)
        for _ in range(round(OPEN_TIMEOUT_SECONDS / STALL_TIMEOUT_SECONDS)):
            if not open_call.done(STALL_TIMEOUT_SECONDS) and self.should_wait:
                yield SourceUnavailable("the audio system is slow to answer")
        capture, server_source = open_call.result(0)
        self._previous_capture = capture
        self._previous_card_list = _read_card_list()
        try:
            yield from self._read_events(capture, server_source)
        # KeyboardInterrupt is left out, so that Ctrl-C does not wait for PortAudio.
        except (MicrophoneUnavailableError, GeneratorExit):
            capture.close()
            raise

    def _read_events(
        self, capture: CaptureStream, server_source: ServerSourceTracker | None
    ) -> AudioSource:
        """Yield the blocks, with a `StreamStart` at first, after a gap and at a change of source.

        A successful start sets `should_wait`. A stall yields `SourceUnavailable`, and then raises
        MicrophoneUnavailableError.
        """
        start = self._check_server_source(capture.start, server_source)
        reported_start = None
        if not self._was_opened:  # After a reopening, the start is reported with the first block.
            self._was_opened = True
            self.should_wait = True
            reported_start = start
            yield start
        while captured := capture.queue.get(STALL_TIMEOUT_SECONDS):
            start = self._check_server_source(capture.start, server_source)
            self._log_lost_audio(captured)
            if captured.follows_gap or start != reported_start:
                reported_start = start
                yield start
            yield captured.block
        reason = f"no audio is arriving from {start.name!r}; check its cable"
        yield SourceUnavailable(reason)  # Reported before the stream is closed, which may hang.
        raise MicrophoneUnavailableError(reason)

    def _open_capture(self) -> tuple[CaptureStream, ServerSourceTracker | None]:
        """Return an open stream, and a tracker of its server source or None for a sound card.

        The previous device and format are reused without a scan if the sound cards are unchanged.
        """
        capture = None
        previous = self._previous_capture
        if previous and self._previous_card_list == _read_card_list():
            with suppress(MicrophoneUnavailableError):
                capture = CaptureStream(previous.device, previous.start, self.batched)
        if not capture:
            device = self._device_tracker.find_device(portaudio.scan_input_devices())
            start = portaudio.find_capture_format(
                device, self._channels, self._min_channels, self.preferred_rate
            )
            start = start._replace(rate=self._rate or start.rate)
            capture = CaptureStream(device, start, self.batched)
        server_source = None if capture.device.is_hardware else ServerSourceTracker()
        return capture, server_source

    def _check_server_source(
        self, start: StreamStart, server_source: ServerSourceTracker | None
    ) -> StreamStart:
        """Return `start`, with the sound server's source in its name if that source has changed.

        Raises:
            MicrophoneUnavailableError: The source is a monitor that was not requested, or is not
                the monitor that was.
        """
        source_name = server_source.name if server_source else None
        if self._monitor_name and source_name != self._monitor_name:
            raise MicrophoneUnavailableError(
                f"no sound server gives {self._monitor_name!r}", "see: pactl list short sources"
            )
        if source_name and is_monitor(source_name) and source_name != os.getenv("PULSE_SOURCE"):
            if self.server_input:
                problem = f"has replaced {self.server_input!r} with {source_name!r}"
            else:
                problem = f"has no default microphone, only {source_name!r}"
            raise MicrophoneUnavailableError(
                f"the sound server {problem}, which is what the speakers play",
                f"plug one in and make it the default, or give --device {source_name} to hear them",
            )
        self.server_input = self.server_input or source_name
        if source_name in (None, self.server_input):
            return start
        return start._replace(name=f"{start.name}, which is now {source_name}")

    def _log_lost_audio(self, captured: CapturedBlock) -> None:
        if captured.dropped_seconds:
            self._total_dropped_seconds += captured.dropped_seconds
            log_warning(
                f"Dropped {captured.dropped_seconds:g} s of audio "
                f"({self._total_dropped_seconds:g} s in all) "
                "because the output or the processor was too slow"
            )
        if captured.overflowed:
            log_warning("The microphone overflowed and lost some audio")


def _read_card_list() -> bytes | None:
    """Return the kernel's list of sound cards, or None if it is unreadable.

    It changes when a card is added or removed.
    """
    with suppress(OSError):
        return Path("/proc/asound/cards").read_bytes()
    return None
