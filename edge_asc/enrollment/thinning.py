"""Subsamples new enrollments, to bound the size of a model file."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edge_asc.enrollment.records import Enrollment, count_segments, group_by_label
from edge_asc.enrollment.windows import (
    compute_window_means,
    select_farthest_points,
    split_into_windows,
)
from edge_asc.model.feature_rows import get_embeddings
from edge_asc.model.scoring import l2_normalize

MAX_SEGMENTS_PER_LABEL = 450

_MAX_TOTAL_FEATURE_BYTES = 8 << 20  # Shared equally between the labels.


def thin_enrollments(
    new: Sequence[Enrollment], stored: Sequence[Enrollment], window_length: int
) -> list[Enrollment]:
    """Reduce new enrollments to the windows that the model file has capacity for.

    A label that would exceed its capacity keeps the new windows that are unlike all its others,
    and evenly spaced ones of the rest up to the capacity. It always gains at least one window.
    Stored enrollments are never thinned again, which makes an undo exact.

    Args:
        new: The enrollments to add. There must be at least one.
        stored: The enrollments that the model already has.
        window_length: Segments in one window.

    Returns:
        The new enrollments in order, with only their selected windows. Any with none is omitted.
    """
    first_record = new[0].to_record()
    row_bytes = len(first_record.features + first_record.signatures) // first_record.segment_count
    label_count = len(group_by_label([*stored, *new]))
    capacity = min(MAX_SEGMENTS_PER_LABEL, _MAX_TOTAL_FEATURE_BYTES // row_bytes // label_count)
    stored_by_label = group_by_label(stored)

    kept_indices: dict[Enrollment, list[np.ndarray]] = defaultdict(list)
    for label, enrollments in group_by_label(new).items():
        sources = [
            (enrollment, indices)
            for enrollment in enrollments
            for indices in split_into_windows(np.arange(len(enrollment.features)), window_length)
        ]
        windows = [enrollment.features[indices] for enrollment, indices in sources]
        stored_for_label = stored_by_label.get(label, [])
        for index in _select_windows(windows, stored_for_label, capacity, window_length):
            enrollment, indices = sources[index]
            kept_indices[enrollment].append(indices)
    return [
        enrollment.select_segments(np.concatenate(kept_indices[enrollment]))
        for enrollment in new
        if enrollment in kept_indices
    ]


def _select_windows(
    windows: list[np.ndarray], stored: Sequence[Enrollment], capacity: int, window_length: int
) -> list[int]:
    """Return the sorted indices of one label's new windows to keep. `capacity` is in segments."""
    means = np.array([window.mean(axis=0) for window in windows])
    stored_means = [compute_window_means(each.features, window_length) for each in stored]
    known_means = np.concatenate([means[:0], *stored_means])  # The empty slice sets the width.
    mean_length = np.mean([len(window) for window in windows])
    novel = select_farthest_points(
        candidates=l2_normalize(get_embeddings(means)),
        known=l2_normalize(get_embeddings(known_means)),
        max_count=int(capacity / mean_length),
    )

    free_window_count = int((capacity - count_segments(stored)) / mean_length)
    others = np.setdiff1d(range(len(windows)), novel)
    filler_count = np.clip(max(free_window_count, 1) - len(novel), 0, len(others))
    positions = np.linspace(0, len(others) - 1, filler_count).round().astype(int)
    return sorted([*novel, *others[positions]])
