"""Augmenting a batch on the training device: the scene, then a foreground, then a microphone.

This code runs inside a captured CUDA graph, so no branch may depend on a tensor's values. Each
augmentation is computed for the whole batch, and `torch.where` selects the segments that get it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_asc.training.augmentation.crops import Crops
from edge_asc.training.augmentation.microphones import MicrophoneSimulator
from edge_asc.training.augmentation.mixer import Layer, MixtureTargets, SoundMixer
from edge_asc.training.augmentation.outliers import generate_outlier_segments
from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET, SourceBank
from edge_asc.training.augmentation.tensor_ops import (
    log_mel_to_power,
    power_to_log_mel,
    sample_bernoulli,
    sample_row_indices,
    sample_rows,
)
from edge_asc.training.augmentation.transforms import apply_mixstyle, mix_same_class, warp_frequency
from edge_asc.training.schema import Recipe

# This fraction of the degraded copies gets no added sound, which would mask the degradation.
_PROTECTED_COPY_PROBABILITY = 0.6
# Scales `augment.microphone` for mixtures, because the teacher labelled them without a microphone.
_MIXTURE_MICROPHONE_FACTOR = 0.6


class AugmentationData(NamedTuple):
    """The data that is generated once per run, and that batches draw from.

    Attributes:
        degraded_copies: Crops of the scenes after real filters and codecs.
        source_bank: Segments of everyday sounds, which batches mix.
        sound_targets_by_scene: (classes, sounds) values of 0 or `UNKNOWN_TARGET`.
    """

    degraded_copies: Crops | None = None
    source_bank: SourceBank | None = None
    sound_targets_by_scene: np.ndarray | None = None


class AugmentedBatch(NamedTuple):
    """Augmented scene segments with their targets.

    Attributes:
        segments: (batch, frames, bands) log-mel.
        scene_targets: (batch, classes) probabilities.
        sound_targets: (batch, sounds) values from 0 to 1, or `UNKNOWN_TARGET`.
    """

    segments: Tensor
    scene_targets: Tensor
    sound_targets: Tensor


class Augmenter:
    """Applies a recipe's augmentations, with PyTorch's global random number generator.

    Args:
        recipe: Gives the augmentations and their probabilities.
        device: Where the batches will be. `data` is copied there.
        data: The run's degraded copies and sources.
    """

    def __init__(self, recipe: Recipe, device: torch.device, data: AugmentationData) -> None:
        to_tensor = partial(torch.as_tensor, device=device)
        self._config = recipe.augment
        self._frontend = recipe.frontend
        self._foreground_probability = recipe.sounds.foreground_probability

        self._microphone = None
        if recipe.augment.microphone_probability:
            self._microphone = MicrophoneSimulator(recipe, device)

        if recipe.augment.outlier_probability:
            outliers = generate_outlier_segments(recipe.frontend, recipe.input.segment_frames)
            self._outliers = to_tensor(outliers)

        self._copy_log_mels = None
        if data.degraded_copies and len(data.degraded_copies.log_mels):
            self._copy_log_mels = to_tensor(data.degraded_copies.log_mels)
            self._copy_scene_targets = to_tensor(data.degraded_copies.scene_targets)

        self._mixer = None
        self._sound_targets_by_scene = None
        if data.source_bank:
            self._mixer = SoundMixer(data.source_bank, recipe.frontend, device)
            self._sound_targets_by_scene = to_tensor(data.sound_targets_by_scene)

    def augment_scenes(self, segments: Tensor, scene_targets: Tensor) -> AugmentedBatch:
        """Apply every augmentation except mixup.

        Args:
            segments: (batch, frames, bands) float32 log-mel.
            scene_targets: (batch, classes) probabilities.
        """
        config = self._config
        segments, scene_targets, is_copy = self._substitute_copies(segments, scene_targets)
        is_protected = is_copy & sample_bernoulli(segments, _PROTECTED_COPY_PROBABILITY)
        if config.frequency_warp_probability:
            segments = warp_frequency(segments, config.frequency_warp_probability)
        protected_power = log_mel_to_power(segments, self._frontend)

        power = protected_power
        if config.mixstyle_probability:
            restyled = apply_mixstyle(segments, config.mixstyle_probability)
            power = log_mel_to_power(restyled, self._frontend)
        if config.same_class_mix_probability:
            power = mix_same_class(power, scene_targets, config.same_class_mix_probability)

        sound_targets = self._get_sound_targets(scene_targets)
        if config.outlier_probability:
            is_outlier = sample_bernoulli(power, config.outlier_probability) & ~is_protected
            outlier_power = log_mel_to_power(sample_rows(power, self._outliers), self._frontend)
            power = torch.where(is_outlier, outlier_power, power)
            uniform_target = 1 / scene_targets.shape[1]
            scene_targets = torch.where(is_outlier[:, 0], uniform_target, scene_targets)
            sound_targets = torch.where(is_outlier[:, 0], 0, sound_targets)
        if self._mixer:
            # A scene keeps its label, so the network learns to be uncertain where it is masked.
            is_added = sample_bernoulli(power, self._foreground_probability) & ~is_protected
            power, sound_targets = self._mixer.add_foregrounds(
                Layer(power, sound_targets), is_added
            )

        if self._microphone:
            power = self._microphone(power, config.microphone_probability)
            response = self._microphone.sample_frequency_response(protected_power)
            protected_power = protected_power * response
        power = torch.where(is_protected, protected_power, power)
        return AugmentedBatch(
            segments=power_to_log_mel(power, self._frontend),
            scene_targets=scene_targets,
            sound_targets=sound_targets,
        )

    def sample_mixtures(
        self, count: int, segments: Tensor, scene_targets: Tensor
    ) -> tuple[Tensor, MixtureTargets]:
        """Mix sources from the bank, and pass them through simulated microphones.

        Args:
            count: The number of mixtures.
            segments: (batch, frames, bands) float32 log-mel of scenes, for the backgrounds.
            scene_targets: (batch, classes) probabilities of those scenes.

        Returns:
            The (count, frames, bands) log-mel, and its targets.
        """
        assert self._mixer
        scene_power = log_mel_to_power(segments, self._frontend)
        scenes = Layer(scene_power, self._get_sound_targets(scene_targets))
        power, targets = self._mixer.sample_mixtures(count, scenes, scene_targets)
        if self._microphone:
            probability = self._config.microphone_probability * _MIXTURE_MICROPHONE_FACTOR
            power = self._microphone(power, probability)
        return power_to_log_mel(power, self._frontend), targets

    def _substitute_copies(
        self, segments: Tensor, scene_targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Replace some segments and their targets by degraded copies, and also return the mask."""
        copies = self._copy_log_mels
        probability = 0 if copies is None else self._config.degraded_probability
        is_copy = sample_bernoulli(segments, probability)
        if copies is not None:
            indices = sample_row_indices(copies, len(segments))
            copy_segments = _crop_randomly(copies, indices, frame_count=segments.shape[1])
            copy_targets = self._copy_scene_targets[indices]
            segments = torch.where(is_copy, copy_segments, segments)
            scene_targets = torch.where(is_copy[:, 0], copy_targets, scene_targets)
        return segments, scene_targets, is_copy

    def _get_sound_targets(self, scene_targets: Tensor) -> Tensor:
        """Return (batch, sounds) targets: unknown where the scene may contain the sound, else 0."""
        if self._sound_targets_by_scene is None:
            return scene_targets[:, :0]
        may_contain_sound = scene_targets @ self._sound_targets_by_scene < 0
        return torch.where(may_contain_sound, UNKNOWN_TARGET, 0)


def _crop_randomly(log_mels: Tensor, indices: Tensor, frame_count: int) -> Tensor:
    """Return `frame_count` consecutive frames from each of `log_mels[indices]`."""
    start_count = log_mels.shape[1] - frame_count + 1
    starts = torch.randint(start_count, (len(indices), 1), device=log_mels.device)
    frame_indices = starts + torch.arange(frame_count, device=log_mels.device)
    return log_mels[indices[:, None], frame_indices]
