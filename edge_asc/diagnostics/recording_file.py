"""A WAV file that grows block by block and is valid after each one, so that a kill loses none."""

import os
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Self

import numpy as np

from edge_asc.audio.decoding.wav import PcmFormat, build_wav_header, encode_24_bit
from edge_asc.utils.errors import EdgeAscError, WriteError

_MAX_DATA_BYTES = 2**32 - 64  # A WAV header stores sizes as 32-bit integers.


class RecordingFile:
    """A new 24-bit WAV file, named after the current time. Use it as a context manager.

    On exit, a file that contains only digital silence is deleted, and so is its directory if this
    object created it.

    Args:
        directory: Where to create the file. It is created if it does not exist.
        rate: The sample rate in Hz.
        channel_count: The number of channels.
        max_seconds: The duration after which further samples are discarded.

    Attributes:
        path: The file.
        has_signal: Whether any appended block had samples that vary.

    Raises:
        EdgeAscError: `max_seconds` exceeds WAV's size limit, or the file cannot be created.
    """

    def __init__(self, directory: Path, rate: int, channel_count: int, max_seconds: float) -> None:
        self._format = PcmFormat(rate, channel_count, width=3)
        format_limit_seconds = _MAX_DATA_BYTES // (rate * self._format.frame_bytes)
        if max_seconds > format_limit_seconds:
            raise EdgeAscError(
                f"a WAV file is limited to {format_limit_seconds} s of this format",
                "lower --seconds",
            )
        self._frame_count = 0
        self._max_frame_count = round(max_seconds * rate)
        self._created_directory = not directory.exists()
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self.path, self._file = _create_unique_file(directory)
        except OSError as error:
            raise WriteError(directory, error, kept="nothing was recorded") from error
        self.has_signal = False

    @property
    def duration_seconds(self) -> float:
        """The duration of the audio written so far."""
        return self._frame_count / self._format.rate

    @property
    def is_full(self) -> bool:
        """Whether the duration has reached `max_seconds`."""
        return self._frame_count >= self._max_frame_count

    def append_samples(self, samples: np.ndarray) -> None:
        """Append a block and update the header.

        Args:
            samples: Float audio of shape (samples, channels). Values beyond -1 to 1 are clipped.

        Raises:
            WriteError: The write failed. The file is still valid, and contains the earlier blocks.
        """
        samples = samples[: self._max_frame_count - self._frame_count]
        data = encode_24_bit(samples)
        existing_data_bytes = self._frame_count * self._format.frame_bytes
        header = build_wav_header(self._format, existing_data_bytes + len(data))
        end_offset = len(header) + existing_data_bytes
        try:
            self._write_bytes(data, end_offset)
            self._write_bytes(header, 0)
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(end_offset)
            note = "nothing is kept"
            if self.has_signal:
                note = f"the first {self.duration_seconds:g} s are kept"
            raise WriteError(self.path, error, note) from error
        self._frame_count += len(samples)
        finite_samples = np.nan_to_num(samples)
        self.has_signal |= bool((finite_samples != finite_samples[:1]).any())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Sync and close the file. Without a signal, delete it and any directory created for it."""
        with self._file:
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                raise WriteError(self.path, error, kept="its end may be lost") from error
        if not self.has_signal:
            self.path.unlink()
            if self._created_directory and not any(self.path.parent.iterdir()):
                self.path.parent.rmdir()

    def _write_bytes(self, data: bytes, offset: int) -> None:
        # On a disk that fills up, the first write is partial and only the next one fails.
        written_bytes = 0
        while written_bytes < len(data):
            remaining_data = data[written_bytes:]
            written_bytes += os.pwrite(self._file.fileno(), remaining_data, offset + written_bytes)


def _create_unique_file(directory: Path) -> tuple[Path, FileIO]:
    """Create a WAV file named after the current time, and return its path and its open handle.

    Creation is exclusive, so that a clock change or a second recorder overwrites nothing.
    """
    stem = time.strftime("%Y%m%d-%H%M%S")
    path = directory / f"{stem}.wav"
    attempt = 1
    while True:
        with suppress(FileExistsError):
            return path, FileIO(path, "x")
        attempt += 1
        path = directory / f"{stem}-{attempt}.wav"
