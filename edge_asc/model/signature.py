"""The spectral signature of a segment: its peaks and notches, which give a sound's pitch.

The embedding barely encodes pitch, so a custom sound is described by both.
"""

import math
from functools import cache

import numpy as np

_NEIGHBOURHOOD_BAND_COUNT = 5
_LOUD_FRAME_DIVISOR = 10  # A band's level is its 90th percentile over the frames.


def get_percentile_rank(frame_count: int) -> int:
    """Return k, such that a band's level is its k-th largest value among `frame_count` frames."""
    return math.ceil(frame_count / _LOUD_FRAME_DIVISOR)


@cache
def build_contrast_matrix(band_count: int) -> np.ndarray:
    """Return the (bands, bands) matrix that subtracts from each band the mean of its neighbourhood.

    The neighbourhood is the five bands centred on it, or fewer at either end of the spectrum.
    """
    bands = np.arange(band_count)
    is_neighbour = np.abs(bands[:, None] - bands) <= _NEIGHBOURHOOD_BAND_COUNT // 2
    return (np.eye(band_count) - is_neighbour / is_neighbour.sum(axis=0)).astype(np.float32)


def compute_signatures(log_mel: np.ndarray) -> np.ndarray:
    """Map (segments, frames, bands) log-mel to (segments, bands) gain-invariant signatures."""
    _, frame_count, band_count = log_mel.shape
    index = frame_count - get_percentile_rank(frame_count)
    band_levels = np.partition(log_mel, index, axis=1)[:, index]
    return band_levels @ build_contrast_matrix(band_count)
