"""The types that all decoders share: decoded blocks, error totals, and the audio reader."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import soxr

from edge_asc.audio.preprocessing import get_full_scale


class UndecodableError(Exception):
    """The format is unknown, or its header is damaged."""


class DecodedBlock(NamedTuple):
    """Consecutive samples from a decoder.

    Attributes:
        samples: Floats or signed PCM, shape (frames, channels).
        rate: The sample rate in Hz.
    """

    samples: np.ndarray
    rate: int


@dataclass
class DecodeErrors:
    """Running totals of undecodable audio. `str()` describes them, and is empty if all are zero.

    Attributes:
        replaced_seconds: Audio replaced by silence, so that later audio keeps its position.
        missing_seconds: Audio that a header declares but the end of the file lacks.
        unread_bytes: Undecodable data of unknown duration.
    """

    replaced_seconds: float = 0.0
    missing_seconds: float = 0.0
    unread_bytes: int = 0

    def __str__(self) -> str:
        clauses = []
        if self.replaced_seconds:
            clauses.append(f"{self.replaced_seconds:,.1f} s are unreadable, and count as silence")
        if self.missing_seconds:
            clauses.append(f"the last {self.missing_seconds:,.1f} s are missing or unreadable")
        if self.unread_bytes:
            clauses.append(f"{self.unread_bytes:,} bytes are unreadable")
        return "; ".join(clauses)


def convert_to_float32(samples: np.ndarray) -> np.ndarray:
    """Convert floats or signed PCM to float32 with full scale 1."""
    return np.divide(samples, get_full_scale(samples.dtype), dtype=np.float32)


class AudioReader:
    """A single-use reader that gives all blocks the rate and channel count of the first.

    Both can change in the middle of a file that was made by concatenating recordings.

    Attributes:
        rate: The sample rate in Hz.
        channels: The channel count.
    """

    def __init__(self, first_block: DecodedBlock, later_blocks: Iterable[DecodedBlock]) -> None:
        self.rate: int = first_block.rate
        self.channels: int = first_block.samples.shape[1]
        self._blocks = chain([first_block], later_blocks)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield (frames, channels) arrays of floats or signed PCM. The dtype may vary."""
        for rate, blocks in groupby(self._blocks, key=lambda block: block.rate):
            arrays = (self._convert_channels(block.samples) for block in blocks)
            if rate == self.rate:
                yield from arrays
            else:
                yield from self._resample_arrays(arrays, rate)

    def _convert_channels(self, samples: np.ndarray) -> np.ndarray:
        """Return (frames, `self.channels`) samples. Another count is downmixed and duplicated."""
        if samples.shape[1] == self.channels:
            return samples
        mono = convert_to_float32(samples).mean(axis=1, keepdims=True)
        return mono.repeat(self.channels, axis=1)

    def _resample_arrays(self, arrays: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
        """Resample consecutive arrays from `rate` to `self.rate`, as float32."""
        resampler = soxr.ResampleStream(rate, self.rate, self.channels)
        for samples in arrays:
            resampled = resampler.resample_chunk(np.ascontiguousarray(convert_to_float32(samples)))
            if len(resampled):
                yield resampled
        yield resampler.resample_chunk(np.empty((0, self.channels), np.float32), last=True)
