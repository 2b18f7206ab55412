"""Training targets for sounds, and the bank of labelled sources that batches are mixed from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

UNKNOWN_TARGET = -1.0
"""The target of a sound that may or may not be present. Losses ignore it."""

NO_CLIP = -1
"""The clip index of a source that is a resynthesised scene."""

_PRESENT_TARGET = 0.5  # a soft target from here up says that the sound is present


class SourceBank(NamedTuple):
    """Segments that each contain one sound clip or one scene, with their targets.

    Attributes:
        segments: (sources, frames, bands) float16 log-mel.
        sound_targets: (sources, sounds) values from 0 to 1, or `UNKNOWN_TARGET`.
        teacher_scores: (sources, classes) float16 probabilities; no columns without a teacher.
        teacher_embeddings: (sources, features) unit vectors; no columns without a teacher.
        clip_indices: (sources,) indices among the run's sound clips, or `NO_CLIP`.
        possible_scenes: (sources, scenes) whether it can be from each; all false if unknown.
        is_scene_independent: (sources,) whether it contains nothing that indicates a scene.
        is_masker: (sources,) whether it is a sound that the network should hear through.
    """

    segments: np.ndarray
    sound_targets: np.ndarray
    teacher_scores: np.ndarray
    teacher_embeddings: np.ndarray
    clip_indices: np.ndarray
    possible_scenes: np.ndarray
    is_scene_independent: np.ndarray
    is_masker: np.ndarray


def merge_sound_targets(first: Tensor, second: Tensor) -> Tensor:
    """Return the sound targets of the sum of two recordings.

    Each target is the greater of the two. If one is unknown, so is the result, unless the other
    says that the sound is present.
    """
    maximum = torch.maximum(first, second)
    has_unknown = torch.minimum(first, second) == UNKNOWN_TARGET
    return torch.where(has_unknown & (maximum < _PRESENT_TARGET), UNKNOWN_TARGET, maximum)
