"""Operations on a series that has one value for each segment."""

import numpy as np


def compute_moving_mean(values: np.ndarray, window_length: int) -> np.ndarray:
    """Return the trailing mean at each value. The first windows are shorter."""
    sums = np.append(0, np.cumsum(values, dtype=np.float64))
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window_length, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return a mask that is True within `radius` elements of each True in `mask`."""
    centred_means = compute_moving_mean(np.pad(mask, (0, radius)), 2 * radius + 1)[radius:]
    return centred_means > 0


def count_longest_run(mask: np.ndarray) -> int:
    """Return the length of the longest run of True."""
    false_indices = np.flatnonzero(~np.pad(mask, 1))
    return int(np.diff(false_indices).max()) - 1


def select_evenly(indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced elements of `indices`."""
    return indices[:: max(1, -(-len(indices) // max_count))]
