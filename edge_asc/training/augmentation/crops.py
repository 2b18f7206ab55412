"""Random excerpts of the training clips' log-mel."""

from typing import Any, NamedTuple

import numpy as np

from edge_asc.datasets.clips import FeatureStore


class Crops(NamedTuple):
    """Excerpts of scene clips, with their targets.

    Attributes:
        log_mels: A list or an array of (frames, bands) float16 log-mel, one for each crop.
        scene_targets: (crops, classes) one-hot targets.
    """

    log_mels: Any
    scene_targets: np.ndarray


def sample_crops(
    store: FeatureStore,
    scene_targets: np.ndarray,
    crop_count: int,
    frame_count: int,
    rng: np.random.Generator,
) -> Crops:
    """Draw crops from the clips, choosing each clip in proportion to its length.

    Args:
        store: The clips' log-mel.
        scene_targets: (clips, classes) targets of those clips.
        crop_count: Number of crops.
        frame_count: Frames in each crop. A shorter clip is taken whole.
        rng: Draws the clips and the offsets.
    """
    clip_lengths = store.lengths
    clip_indices = rng.choice(len(clip_lengths), crop_count, p=clip_lengths / clip_lengths.sum())
    crop_lengths = np.minimum(clip_lengths[clip_indices], frame_count)
    offsets = rng.integers(clip_lengths[clip_indices] - crop_lengths + 1)
    starts = store.starts[clip_indices] + offsets
    frames = np.asarray(store.frames)
    log_mels = [
        frames[start : start + length] for start, length in zip(starts, crop_lengths, strict=True)
    ]
    return Crops(log_mels=log_mels, scene_targets=scene_targets[clip_indices])
