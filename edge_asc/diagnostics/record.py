"""Recording an audio source to a WAV file, with a level meter on the terminal."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from edge_asc.audio.decoding.blocks import convert_to_float32
from edge_asc.audio.levels import measure_clipped_fraction, measure_level_dbfs
from edge_asc.audio.preprocessing import validate_channel
from edge_asc.audio.sources.events import AudioBlock, AudioSource, SourceUnavailable, StreamStart
from edge_asc.diagnostics.recording_file import RecordingFile
from edge_asc.sinks.formats import format_level_meter
from edge_asc.utils.errors import EdgeAscError, log_info, log_warning
from edge_asc.utils.text import format_duration

_METER_WIDTH_COLUMNS = 30
_ERASE_TO_END_OF_LINE = "\x1b[K"


class Recorder:
    """Makes one recording.

    Args:
        directory: Where to create the WAV file.
        max_seconds: The duration to record.
        channel: The index of the only channel to record, or None to record all.
        meter_output: The stream for the level meter, which is drawn only if this is a terminal.
    """

    def __init__(
        self, directory: Path, max_seconds: float, channel: int | None, meter_output: TextIO
    ) -> None:
        self._directory = directory
        self._max_seconds = max_seconds
        self._channel = channel
        self._meter_output = meter_output
        self._file: RecordingFile | None = None
        self._has_clipped = False

    def record_source(self, source: AudioSource) -> RecordingFile:
        """Record until `max_seconds` is reached, the source ends, or the user presses Ctrl-C.

        Returns:
            The finished, closed file.

        Raises:
            EdgeAscError: There was no signal, the source stopped or changed, or the disk is full.
                If any audio was saved, the message names its file.
        """
        source_failure = None
        with ExitStack() as stack, suppress(KeyboardInterrupt):
            source_failure = self._consume_events(source, stack)
        file = self._file
        if file is None or not file.has_signal:
            cause = "only digital silence was heard" if file else "the recording had not begun"
            reason = source_failure or f"{cause}; try edge-asc doctor"
            raise EdgeAscError(f"nothing was saved: {reason}")
        if source_failure:
            raise EdgeAscError(
                source_failure, f"the first {file.duration_seconds:g} s are kept in {file.path}"
            )
        if self._has_clipped:
            log_warning("The recording clips; lower the capture gain in alsamixer")
        return file

    def _consume_events(self, source: AudioSource, stack: ExitStack) -> str | None:
        """Write the source's audio, and return the reason if the source failed before the end."""
        stream = None
        for event in source:
            if isinstance(event, AudioBlock):
                assert self._file, "a source begins with a StreamStart"
                self._append_block(self._file, event)
                if self._file.is_full:
                    break
            elif isinstance(event, SourceUnavailable):
                return event.reason
            elif stream is None:
                stream = event
                self._open_file(stream, stack)
            elif event != stream:
                return f"the source changed to {event.name}"
        return None

    def _open_file(self, stream: StreamStart, stack: ExitStack) -> None:
        """Create the WAV file, register it in `stack`, and log that recording has begun."""
        validate_channel(self._channel, stream.channels)
        channel_count = stream.channels if self._channel is None else 1
        self._file = stack.enter_context(
            RecordingFile(self._directory, stream.rate, channel_count, self._max_seconds)
        )
        log_info(f"Recording {self._max_seconds:g} s from {stream}; Ctrl-C ends it early")
        if self._meter_output.isatty():
            stack.callback(self._meter_output.write, "\n")  # End the meter's line.

    def _append_block(self, file: RecordingFile, block: AudioBlock) -> None:
        """Write the selected channels, note any clipping, and redraw the meter on a terminal."""
        columns = slice(None) if self._channel is None else [self._channel]
        samples = convert_to_float32(block.samples[:, columns])
        file.append_samples(samples)
        self._has_clipped |= measure_clipped_fraction(samples) > 0
        if self._meter_output.isatty():
            self._draw_meter(samples, file.duration_seconds)

    def _draw_meter(self, samples: np.ndarray, elapsed_seconds: float) -> None:
        progress = f"{format_duration(elapsed_seconds)} of {format_duration(self._max_seconds)}"
        meter = format_level_meter(measure_level_dbfs(samples), _METER_WIDTH_COLUMNS)
        clipping = "  clipped" if self._has_clipped else ""
        line = f"\r{progress}  {meter}{clipping}{_ERASE_TO_END_OF_LINE}"
        print(line, end="", file=self._meter_output, flush=True)
