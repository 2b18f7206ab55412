"""Splits features into windows like those that the listener averages, and picks diverse ones."""

import numpy as np

MIN_NOVEL_DISTANCE = 0.15  # Two windows within this cosine distance count as duplicates.


def split_into_windows(features: np.ndarray, window_length: int) -> list[np.ndarray]:
    """Split the first axis into one or more consecutive windows of about `window_length` rows."""
    window_count = max(1, round(len(features) / window_length))
    return np.array_split(features, window_count)


def compute_window_means(features: np.ndarray, window_length: int) -> np.ndarray:
    """Return the mean of each window of `split_into_windows`, stacked along the first axis."""
    windows = split_into_windows(features, window_length)
    return np.array([window.mean(axis=0) for window in windows])


def select_farthest_points(candidates: np.ndarray, known: np.ndarray, max_count: int) -> list[int]:
    """Select diverse directions by farthest-point sampling under the cosine distance.

    Selection stops early once every candidate is within `MIN_NOVEL_DISTANCE` of a known or a
    selected direction.

    Args:
        candidates: Unit vectors, with shape (candidates, width).
        known: Unit vectors that count as already selected, with shape (known, width). It may have
            no rows.
        max_count: The maximum number of candidates to select.

    Returns:
        Indices into `candidates`, in order of selection.
    """
    selected: list[int] = []
    distances = 1 - (candidates @ known.T).max(axis=1, initial=-1)
    while len(selected) < max_count and distances.max() >= MIN_NOVEL_DISTANCE:
        farthest = int(distances.argmax())
        selected.append(farthest)
        distances = np.minimum(distances, 1 - candidates @ candidates[farthest])
    return selected
