"""The bounded queue between the capture thread and the listener."""

import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from edge_asc.audio.preprocessing import CHUNK_SECONDS
from edge_asc.audio.sources.events import BLOCK_SECONDS, AudioBlock

CAPACITY_SECONDS = 12.0  # Enough for the longest segments, of 10 s.


class CapturedBlock(NamedTuple):
    """A block from the microphone, with any loss just before it.

    Attributes:
        block: The samples and their capture time.
        dropped_seconds: The audio that was discarded because the queue was full.
        overflowed: Whether the device's own buffer lost an unknown amount.
    """

    block: AudioBlock
    dropped_seconds: float
    overflowed: bool

    @property
    def follows_gap(self) -> bool:
        """Whether any audio was lost just before this block."""
        return bool(self.dropped_seconds or self.overflowed)


class CaptureQueue:
    """A bounded queue of blocks that counts what it drops, and sets the length of each read.

    Args:
        batched: If true, a gapless run has one block of `BLOCK_SECONDS` and then blocks of
            `CHUNK_SECONDS`, so that each completes exactly one chunk of the preprocessor.

    Attributes:
        max_block_seconds: The duration of the longest block.
        next_block_seconds: The duration that the capture thread must read next.
    """

    def __init__(self, batched: bool) -> None:
        self.max_block_seconds = CHUNK_SECONDS if batched else BLOCK_SECONDS
        self.next_block_seconds = BLOCK_SECONDS
        self._queue: SimpleQueue[CapturedBlock] = SimpleQueue()
        self._dropped_seconds = 0.0
        self._gapless_seconds = 0.0

    def put(self, samples: np.ndarray, overflowed: bool) -> None:
        """Queue a block of (frames, channels) samples, and update `next_block_seconds`.

        If the queue is full, the block is dropped, and the next queued block reports its duration.
        """
        # A full queue must empty before it accepts more, or every block would follow a gap.
        max_blocks = 1 if self._dropped_seconds else CAPACITY_SECONDS / self.max_block_seconds
        if self._queue.qsize() >= max_blocks:
            self._dropped_seconds += self.next_block_seconds
            return
        block = AudioBlock(samples, time.time())
        captured = CapturedBlock(block, self._dropped_seconds, overflowed)
        self._queue.put(captured)
        self._dropped_seconds = 0.0
        if captured.follows_gap:
            self._gapless_seconds = 0.0
        self._gapless_seconds += self.next_block_seconds
        # The preprocessor's chunks end slightly after each multiple of `CHUNK_SECONDS`.
        covers_look_ahead = self._gapless_seconds % CHUNK_SECONDS != 0
        self.next_block_seconds = self.max_block_seconds if covers_look_ahead else BLOCK_SECONDS

    def get(self, grace_seconds: float) -> CapturedBlock | None:
        """Return the next block, or None after waiting `max_block_seconds + grace_seconds`."""
        with suppress(Empty):
            return self._queue.get(timeout=self.max_block_seconds + grace_seconds)
        return None
