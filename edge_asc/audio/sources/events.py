"""The events that a live audio source yields, and helpers for implementing a source.

A source yields a `StreamStart`, then `AudioBlock`s. After any gap it yields another `StreamStart`.
While it has no audio, it yields `SourceUnavailable`.
"""

import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from typing import NamedTuple

import numpy as np

BLOCK_SECONDS = 0.5  # Blocks are long, because a thread wake-up costs more than the arithmetic.
CLOSE_TIMEOUT_SECONDS = 2.0
UNAVAILABLE_INTERVAL_SECONDS = 1.0  # Between repeated `SourceUnavailable` events.


class StreamStart(NamedTuple):
    """Starts a gapless run of blocks, which ends at the next `StreamStart` or `SourceUnavailable`.

    Attributes:
        name: The source's name in messages.
        rate: The sample rate in Hz.
        channels: The channel count.
    """

    name: str
    rate: int
    channels: int

    def __str__(self) -> str:
        layout = "mono" if self.channels == 1 else f"{self.channels} channels"
        return f"{self.name} ({self.rate / 1000:g} kHz, {layout})"


class AudioBlock(NamedTuple):
    """Consecutive samples from a source.

    Attributes:
        samples: Floats or signed PCM, shape (frames, channels).
        time: The Unix time at which the last sample was captured.
    """

    samples: np.ndarray
    time: float


class SourceUnavailable(NamedTuple):
    """The source has no audio. This repeats regularly, so the consumer never blocks for long.

    Attributes:
        reason: A message for the user.
    """

    reason: str


SourceEvent = StreamStart | AudioBlock | SourceUnavailable
# Closing the generator releases the device or connection.
AudioSource = Generator[SourceEvent, None, None]


class _ReaderThread(threading.Thread):
    """Copies a source's events to `queue`, followed by None at its end, or by its exception."""

    def __init__(self, source: AudioSource) -> None:
        super().__init__(daemon=True)
        self.queue: Queue[SourceEvent | Exception | None] = Queue(maxsize=2)
        self._source = source
        self._should_stop = False

    def run(self) -> None:
        """Queue each event of the source, followed by None at its end or by its exception."""
        try:
            with closing(self._source):
                for event in self._source:
                    self.queue.put(event)
                    if self._should_stop:
                        return
            self.queue.put(None)
        except Exception as error:
            self.queue.put(error)

    def stop(self) -> None:
        """Ask the thread to close the source, and wait up to `CLOSE_TIMEOUT_SECONDS` for it."""
        self._should_stop = True
        with suppress(Empty):
            self.queue.get_nowait()  # Unblocks a `put` that is waiting for a free slot.
        self.join(CLOSE_TIMEOUT_SECONDS)


def read_in_background(source: AudioSource, stall_seconds: float, stall_reason: str) -> AudioSource:
    """Read a source that may block on a thread, and report when it stalls.

    Args:
        source: The source to read.
        stall_seconds: How long to wait for an event before yielding `SourceUnavailable`.
        stall_reason: That event's reason, unless `source` has just given one.

    Yields:
        The events of `source`. The last `StreamStart` is repeated when audio resumes.
    """
    reader = _ReaderThread(source)
    reader.start()
    last_start: StreamStart | None = None
    unavailable: SourceUnavailable | None = None
    try:
        while True:
            timeout = UNAVAILABLE_INTERVAL_SECONDS if unavailable else stall_seconds
            try:
                event = reader.queue.get(timeout=timeout)
            except Empty:
                event = unavailable or SourceUnavailable(stall_reason)
            if event is None:
                return
            if isinstance(event, Exception):
                raise event
            if isinstance(event, StreamStart):
                last_start = event
            elif isinstance(event, AudioBlock) and unavailable and last_start:
                yield last_start
            unavailable = event if isinstance(event, SourceUnavailable) else None
            yield event
    except GeneratorExit:
        reader.stop()
        raise


def timestamp_blocks(
    arrays: Iterable[np.ndarray], rate: int, start_time: float
) -> Iterator[AudioBlock]:
    """Estimate the capture time of blocks from a pipe or a network stream.

    A block that had to be awaited comes from a live writer, and gets its arrival time. Otherwise
    the time advances by the block's duration.

    Args:
        arrays: Consecutive samples, shape (frames, channels).
        rate: The sample rate in Hz.
        start_time: The `time.monotonic()` of the first sample.

    Yields:
        The arrays, with Unix times.
    """
    capture_time = start_time
    request_time = time.monotonic()
    for samples in arrays:
        now = time.monotonic()
        block_seconds = len(samples) / rate
        is_live = now - request_time > block_seconds / 4
        if is_live:
            # After a burst the timestamps are ahead, and advance at half speed until they are not.
            capture_time = max(now, capture_time + block_seconds / 2)
        else:
            capture_time += block_seconds
        yield AudioBlock(samples, time.time() + capture_time - now)
        request_time = time.monotonic()
