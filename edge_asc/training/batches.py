"""The examples of an epoch, and shuffled batches of their segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edge_asc.datasets.clips import FeatureStore
from edge_asc.training.schema import Recipe

_MIN_STEPS_PER_EPOCH = 8  # a small dataset gets smaller batches instead of too few updates
_MIN_BATCH_SIZE = 2


@dataclass(frozen=True)
class Examples:
    """Training examples, each of which is a clip or a combination of two.

    An example's log-mel is `weight * first_clip + (1 - weight) * second_clip + band_offsets`. Its
    target mixes the two clips' targets with the same weight. `+` concatenates two sets.

    Attributes:
        first_clips: (examples,) clip indices.
        second_clips: (examples,) clip indices.
        weights: (examples,) weights of the first clips.
        band_offsets: (examples, bands) log-mel offsets, which simulate a frequency response.
    """

    first_clips: np.ndarray
    second_clips: np.ndarray
    weights: np.ndarray
    band_offsets: np.ndarray

    @classmethod
    def from_clips(cls, clip_indices: np.ndarray, band_count: int) -> Self:
        """Return one example for each of `clip_indices`, which is that clip unchanged."""
        return cls(
            first_clips=clip_indices,
            second_clips=clip_indices,
            weights=np.ones(len(clip_indices), np.float32),
            band_offsets=np.zeros((len(clip_indices), band_count), np.float32),
        )

    def __len__(self) -> int:
        return len(self.first_clips)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            first_clips=np.concatenate([self.first_clips, other.first_clips]),
            second_clips=np.concatenate([self.second_clips, other.second_clips]),
            weights=np.concatenate([self.weights, other.weights]),
            band_offsets=np.concatenate([self.band_offsets, other.band_offsets]),
        )


class Batch(NamedTuple):
    """The input of one training step, before augmentation.

    Attributes:
        segments: (batch, frames, bands) float16 log-mel.
        scene_targets: (batch, classes) probabilities.
        mixup_weights: (batch,) the weight of each segment against its mixup partner.
    """

    segments: np.ndarray
    scene_targets: np.ndarray
    mixup_weights: np.ndarray


class BatchSampler:
    """Draws shuffled batches. Its length is the number of batches in an epoch.

    An epoch takes as many segments from each example as fit in it without overlap. An incomplete
    last batch is dropped.

    Args:
        recipe: Gives the segment length, the batch size, and the cropping and mixup settings.
        store: The clips' log-mel.
        scene_targets: (clips, classes) targets of those clips.
        examples: What each epoch covers, as indices into `store`.

    Attributes:
        batch_size: The recipe's batch size, or less if the dataset is small.
    """

    def __init__(
        self, recipe: Recipe, store: FeatureStore, scene_targets: np.ndarray, examples: Examples
    ) -> None:
        self._store = store
        self._scene_targets = scene_targets
        self._examples = examples
        self._augment_config = recipe.augment
        self._segment_frames = recipe.input.segment_frames
        self._clip_lengths = store.lengths

        # For each segment of an epoch: its example, and its position within that example.
        segment_counts = self._clip_lengths[examples.first_clips] // self._segment_frames
        self._example_indices = np.repeat(np.arange(len(examples)), segment_counts)
        first_segments = segment_counts.cumsum() - segment_counts
        segment_count = len(self._example_indices)
        self._positions = np.arange(segment_count) - np.repeat(first_segments, segment_counts)

        max_batch_size = max(_MIN_BATCH_SIZE, segment_count // _MIN_STEPS_PER_EPOCH)
        self.batch_size = min(recipe.training.batch_size, max_batch_size)

    def __len__(self) -> int:
        """Return the number of whole batches in an epoch."""
        return len(self._example_indices) // self.batch_size

    def iterate_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield the batches of one epoch, with the order, crops and mixup weights from `rng`."""
        order = rng.permutation(len(self._example_indices))
        for rows in order[: len(self) * self.batch_size].reshape(-1, self.batch_size):
            yield self._build_batch(self._example_indices[rows], self._positions[rows], rng)

    def _build_batch(
        self, example_indices: np.ndarray, positions: np.ndarray, rng: np.random.Generator
    ) -> Batch:
        """Read one segment of each example, mixing its two clips and adding its band offsets."""
        first_clips = self._examples.first_clips[example_indices]
        second_clips = self._examples.second_clips[example_indices]
        weights = self._examples.weights[example_indices, None].astype(np.float32)
        band_offsets = self._examples.band_offsets[example_indices, None]

        segments = self._read_segments(first_clips, positions, rng)
        is_synthetic = (first_clips != second_clips) | band_offsets.any(axis=(1, 2))
        rows = np.flatnonzero(is_synthetic)
        if len(rows):
            second_segments = self._read_segments(second_clips[rows], positions[rows], rng)
            row_weights = weights[rows, None]
            mixed = row_weights * segments[rows] + (1 - row_weights) * second_segments
            segments[rows] = mixed + band_offsets[rows]

        first_targets = self._scene_targets[first_clips]
        second_targets = self._scene_targets[second_clips]
        return Batch(
            segments=segments,
            scene_targets=weights * first_targets + (1 - weights) * second_targets,
            mixup_weights=self._sample_mixup_weights(rng),
        )

    def _sample_mixup_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Return (batch,) weights from Beta(alpha, alpha), or all ones if mixup is disabled."""
        alpha = self._augment_config.mixup_alpha
        if not alpha:
            return np.ones(self.batch_size, np.float32)
        return rng.beta(alpha, alpha, self.batch_size).astype(np.float32)

    def _read_segments(
        self, clip_indices: np.ndarray, positions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return one segment of each clip: a random crop, or else the one at its position."""
        last_starts = np.maximum(self._clip_lengths[clip_indices] - self._segment_frames, 0)
        if self._augment_config.random_crops:
            starts = rng.integers(last_starts + 1)
        else:
            starts = np.minimum(positions * self._segment_frames, last_starts)
        # An example's second clip may be shorter than a segment, and is then repeated.
        offsets = np.arange(self._segment_frames) % self._clip_lengths[clip_indices, None]
        frame_indices = (self._store.starts[clip_indices] + starts)[:, None] + offsets
        return np.asarray(self._store.frames).take(frame_indices, axis=0)
