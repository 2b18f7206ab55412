"""A listener's monotonic timeline, which counts samples and ignores steps of the wall clock."""

import time
from math import inf


class AudioClock:
    """The seconds of audio that a listener has received, plus the gaps between its streams.

    A gap has no samples to count, so it alone is measured by timestamps.

    Args:
        segment_seconds: The duration of one segment.

    Attributes:
        seconds: The position of the newest segment's end.
    """

    def __init__(self, segment_seconds: float) -> None:
        self.seconds = 0.0
        self._segment_seconds = segment_seconds
        self._stream_seconds = 0.0
        self._end_time = inf
        self._monotonic_time = -inf
        self._wall_clock_offset = _get_wall_clock_offset()

    @property
    def idle_seconds(self) -> float:
        """The real time since the newest segment arrived. It is infinite before the first."""
        return time.monotonic() - self._monotonic_time

    @property
    def unix_time(self) -> float:
        """The current Unix time by the source's timestamps, which may run ahead of real time."""
        return self._end_time + self.idle_seconds

    def add_segment(self, stream_seconds: float, end_time: float) -> None:
        """Advance the clock to the end of the next segment.

        Args:
            stream_seconds: The segment's end, from the start of its stream. If it does not exceed
                the previous value, a new stream has begun after a gap.
            end_time: The same instant in Unix time.
        """
        wall_clock_offset = _get_wall_clock_offset()
        elapsed_seconds = stream_seconds - self._stream_seconds
        if elapsed_seconds <= 0:
            # A forward step is not removed, because a suspend, which is a real gap, looks the same.
            backward_step = max(0.0, self._wall_clock_offset - wall_clock_offset)
            elapsed_seconds = max(self._segment_seconds, end_time - self._end_time + backward_step)
        self.seconds += elapsed_seconds
        self._stream_seconds = stream_seconds
        self._end_time = end_time
        self._monotonic_time = time.monotonic()
        self._wall_clock_offset = wall_clock_offset


def _get_wall_clock_offset() -> float:
    """Return Unix time minus monotonic time, which changes only when the clock is adjusted."""
    return time.time() - time.monotonic()
