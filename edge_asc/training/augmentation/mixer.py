"""Mixing sources from the bank in mel power, anew for each batch, on the training device.

This code runs inside a captured CUDA graph, so no branch may depend on a tensor's values.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_asc.features.settings import FrontEndConfig
from edge_asc.training.augmentation.sound_targets import NO_CLIP, SourceBank, merge_sound_targets
from edge_asc.training.augmentation.tensor_ops import (
    compute_mean_power,
    db_to_power,
    log_mel_to_power,
    sample_bernoulli,
    sample_row_indices,
    sample_rows,
    sample_uniform,
)
from edge_asc.training.augmentation.transforms import warp_frequency

_WARP_PROBABILITY = 0.3
_MASKER_PROBABILITY = 0.35
_SECOND_SOURCE_PROBABILITY = 0.2
_BACKGROUND_PROBABILITY = 0.6
_MASKER_FOREGROUND_PROBABILITY = 0.8  # other foregrounds are any scene-independent source

# Levels relative to the first source, or for a foreground, to the scene.
_MASKER_RANGE_DB = (-8.0, 8.0)
_SECOND_SOURCE_RANGE_DB = (-9.0, 3.0)
_BACKGROUND_RANGE_DB = (-30.0, 0.0)
_FOREGROUND_RANGE_DB = (-8.0, 20.0)
_RECOGNISABLE_BACKGROUND_DB = -20.0


class Layer(NamedTuple):
    """A batch of audio in mel power, with the targets of the sounds in it.

    Attributes:
        power: (batch, frames, bands) mel power.
        sound_targets: (batch, sounds) values from 0 to 1, or `UNKNOWN_TARGET`.
    """

    power: Tensor
    sound_targets: Tensor

    def add_layer(self, other: "Layer", level_db: Tensor, is_added: Tensor) -> "Layer":
        """Add `other`, whose mean power is 1, at (batch, 1, 1) `level_db` where `is_added`."""
        merged_targets = merge_sound_targets(self.sound_targets, other.sound_targets)
        return Layer(
            power=self.power + other.power * db_to_power(level_db) * is_added,
            sound_targets=torch.where(is_added[:, 0], merged_targets, self.sound_targets),
        )


class MixtureTargets(NamedTuple):
    """What the network should output for a batch of mixtures.

    Attributes:
        sounds: (batch, sounds) values from 0 to 1, or `UNKNOWN_TARGET`.
        teacher_scores: (batch, classes) the greatest score of each class among the sources.
        embeddings: (batch, features) the teacher's embedding of the first source alone.
        has_embedding: (batch,) whether the first source is the one that should be described.
        clip_indices: (batch,) the first source's clip, or `NO_CLIP`.
        possible_scenes: (batch, scenes) whether it can be from each; all false if unknown.
        is_scene_independent: (batch,) whether it contains nothing that indicates a scene.
    """

    sounds: Tensor
    teacher_scores: Tensor
    embeddings: Tensor
    has_embedding: Tensor
    clip_indices: Tensor
    possible_scenes: Tensor
    is_scene_independent: Tensor


class SoundMixer:
    """Layers the bank's sources over each other and over scenes.

    Args:
        bank: The run's sources, which are copied to `device`.
        frontend: The front end that produced their log-mel.
        device: Where the batches will be.
    """

    def __init__(self, bank: SourceBank, frontend: FrontEndConfig, device: torch.device) -> None:
        to_tensor = partial(torch.as_tensor, device=device)
        self._frontend = frontend
        self._segments = to_tensor(bank.segments)
        self._sound_targets = to_tensor(bank.sound_targets)
        self._teacher_scores = to_tensor(bank.teacher_scores)
        self._teacher_embeddings = to_tensor(bank.teacher_embeddings)
        self._clip_indices = to_tensor(bank.clip_indices)
        self._possible_scenes = to_tensor(bank.possible_scenes)
        self._is_scene_independent = to_tensor(bank.is_scene_independent)
        self._is_masker = to_tensor(bank.is_masker)
        self._masker_indices = to_tensor(np.flatnonzero(bank.is_masker))
        self._foreground_indices = to_tensor(np.flatnonzero(bank.is_scene_independent))

    def add_foregrounds(self, scenes: Layer, is_added: Tensor) -> Layer:
        """Add a scene-independent source, usually a masker, where (batch, 1, 1) `is_added`."""
        if not len(self._foreground_indices):
            return scenes
        indices = sample_rows(scenes.power, self._foreground_indices)
        if len(self._masker_indices):
            uses_masker = sample_bernoulli(indices, _MASKER_FOREGROUND_PROBABILITY).flatten()
            indices = torch.where(uses_masker, sample_rows(indices, self._masker_indices), indices)
        scene_db = 10 * compute_mean_power(scenes.power).log10()
        level_db = scene_db + sample_uniform(indices, *_FOREGROUND_RANGE_DB)
        return scenes.add_layer(self._load_sources(indices), level_db, is_added)

    def sample_mixtures(
        self, count: int, scenes: Layer, scene_targets: Tensor
    ) -> tuple[Tensor, MixtureTargets]:
        """Mix sources, each perhaps with a second source, a masker and a background scene.

        Args:
            count: The number of mixtures.
            scenes: A batch of scene segments, from which the backgrounds are drawn.
            scene_targets: (batch, scenes) probabilities of those segments.

        Returns:
            The (count, frames, bands) mel power, and its targets.
        """
        first = sample_row_indices(self._segments, count)
        mixture = self._load_sources(first)
        teacher_scores = self._teacher_scores[first]

        second = sample_row_indices(self._segments, count)
        has_second = sample_bernoulli(first, _SECOND_SOURCE_PROBABILITY)
        additions = [(second, _SECOND_SOURCE_RANGE_DB, has_second)]
        if len(self._masker_indices):
            has_masker = sample_bernoulli(first, _MASKER_PROBABILITY)
            additions += [(sample_rows(first, self._masker_indices), _MASKER_RANGE_DB, has_masker)]
        for indices, range_db, is_added in additions:
            level_db = sample_uniform(first, *range_db)
            mixture = mixture.add_layer(self._load_sources(indices), level_db, is_added)
            teacher_scores = teacher_scores.maximum(self._teacher_scores[indices] * is_added[:, 0])

        is_sound_clip = self._clip_indices[first] != NO_CLIP
        has_background = sample_bernoulli(first, _BACKGROUND_PROBABILITY).flatten() & is_sound_clip
        background_db = sample_uniform(first, *_BACKGROUND_RANGE_DB)
        rows = sample_row_indices(scenes.power, count)
        background = Layer(_normalise_power(scenes.power[rows]), scenes.sound_targets[rows])
        mixture = mixture.add_layer(background, background_db, has_background[:, None, None])

        # A background names the scene only under sounds that could be anywhere. Under a masker,
        # it also competes with the masker for the embedding, so neither is asked for.
        is_alone = ~has_second.flatten()
        is_independent = self._is_scene_independent[first] & is_alone
        is_recognisable = has_background & (background_db.flatten() > _RECOGNISABLE_BACKGROUND_DB)
        background_scenes = (scene_targets[rows] > 0) & (is_independent & is_recognisable)[:, None]
        own_scenes = self._possible_scenes[first] & (is_alone & ~is_recognisable)[:, None]
        targets = MixtureTargets(
            sounds=mixture.sound_targets,
            teacher_scores=teacher_scores.float(),
            embeddings=self._teacher_embeddings[first],
            has_embedding=is_alone & ~(self._is_masker[first] & is_recognisable),
            clip_indices=self._clip_indices[first],
            possible_scenes=background_scenes | own_scenes,
            is_scene_independent=is_independent & ~has_background,
        )
        return mixture.power, targets

    def _load_sources(self, indices: Tensor) -> Layer:
        """Return the sources at `indices`, perhaps warped in frequency, with a mean power of 1."""
        segments = warp_frequency(self._segments[indices].float(), _WARP_PROBABILITY)
        power = _normalise_power(log_mel_to_power(segments, self._frontend))
        return Layer(power, self._sound_targets[indices])


def _normalise_power(power: Tensor) -> Tensor:
    """Scale each segment of (batch, frames, bands) mel power to a mean of 1."""
    return power / compute_mean_power(power)
