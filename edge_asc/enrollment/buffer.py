"""A ring buffer of a listener's last day of enrollment rows.

It holds no audio, and is never written to disk.
"""

import threading
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.clock import format_clock_time

RETENTION_SECONDS = 86_400

_MAX_BUFFER_BYTES = 11_500_000  # A model with a wider embedding retains less than a day.
_TIMESTAMP_BYTES = 16  # Each row's `end_seconds` and `end_times`.


class BufferSnapshot(NamedTuple):
    """A copy of the buffer's contents, oldest first.

    Attributes:
        end_seconds: Each segment's end on the audio clock (see `AudioClock`), with shape
            (segments,). It is strictly increasing, so all durations are computed from it.
        end_times: The same instants in Unix time, as the wall clock showed them. They step when
            that clock is set, and serve only to read and write the times that users see.
        rows: An enrollment row for each segment.
    """

    end_seconds: np.ndarray
    end_times: np.ndarray
    rows: np.ndarray

    def format_time(self, seconds: float) -> str:
        """Format a position on the audio clock as a time that `label --at` accepts."""
        index = np.searchsorted(self.end_seconds[:-1], seconds)
        unix_time = self.end_times[index] + (seconds - self.end_seconds[index])
        return format_clock_time(unix_time, now=self.end_times[-1])

    def find_position(self, unix_time: float) -> float:
        """Convert a Unix time to the audio clock.

        If the wall clock was set back and showed `unix_time` twice, the later position is returned.
        """
        is_later = self.end_times > unix_time
        crossings = np.flatnonzero(is_later & ~np.append(False, is_later[:-1]))
        index = crossings[-1] if len(crossings) else -1
        return float(self.end_seconds[index] + (unix_time - self.end_times[index]))


class EmbeddingBuffer:
    """A thread-safe ring buffer of quantized enrollment rows, of at most 11.5 MB.

    Args:
        template_row: A row with the shape and the dtype of all others.
        segment_seconds: Duration of the audio that one row describes.

    Attributes:
        added_count: The number of rows ever added, including those since overwritten.
    """

    def __init__(self, template_row: np.ndarray, segment_seconds: float) -> None:
        max_row_count = _MAX_BUFFER_BYTES // (template_row.nbytes + _TIMESTAMP_BYTES)
        capacity = min(round(RETENTION_SECONDS / segment_seconds), max_row_count)
        self._end_seconds = np.full(capacity, -np.inf)
        self._end_times = np.full(capacity, -np.inf)
        # Ones, unlike zeros, commit the pages now, so that memory use does not grow during the day.
        self._rows = np.ones((capacity, *template_row.shape), template_row.dtype)
        self._lock = threading.Lock()
        self.added_count = 0

    def add_row(self, row: np.ndarray, end_seconds: float, end_time: float) -> None:
        """Append a row, with its segment's end on the audio clock and in Unix time."""
        with self._lock:
            index = self.added_count % len(self._end_times)
            self._end_seconds[index] = end_seconds
            self._end_times[index] = end_time
            self._rows[index] = row
            self.added_count += 1

    def take_snapshot(self) -> BufferSnapshot:
        """Return a copy of the rows within `RETENTION_SECONDS` of the newest."""
        with self._lock:
            indices = np.roll(np.arange(len(self._rows)), -self.added_count)
            end_seconds = self._end_seconds[indices]
            indices = indices[end_seconds > end_seconds[-1] - RETENTION_SECONDS]
            return BufferSnapshot(
                end_seconds=self._end_seconds[indices],
                end_times=self._end_times[indices],
                rows=self._rows[indices],
            )
