"""Extra training examples for the recording devices that have few clips."""

from collections.abc import Sequence

import numpy as np
from more_itertools import map_reduce
from numpy.random import Generator

from edge_asc.correction.curve import compute_power_ratio
from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.recordings import find_parallel_pairs
from edge_asc.features.silence import extract_nonsilent_segments
from edge_asc.training.batches import Examples
from edge_asc.training.schema import Recipe
from edge_asc.utils.errors import log_warning

_MIXUP_ALPHA = 0.2
_MAX_PAIRS_PER_DEVICE = 300  # to estimate a frequency response from, as in Wang et al. (2020)


def create_balancing_examples(
    recipe: Recipe, clips: Sequence[Clip], store: FeatureStore, rng: Generator
) -> Examples:
    """Return the examples that the recipe's `[balance]` table adds to the training set.

    The device with the most clips is the reference. Clips shorter than a segment are not used.

    Args:
        recipe: Gives the method and its amount.
        clips: The training clips.
        store: Log-mel whose first `len(clips)` entries belong to `clips`.
        rng: Draws the clips and the mixing weights.
    """
    if recipe.balance.method == "none":
        return _create_empty_examples(recipe)
    has_segment = store.lengths[: len(clips)] >= recipe.input.segment_frames
    usable_indices = np.flatnonzero(has_segment).tolist()
    indices_by_device = map_reduce(usable_indices, lambda index: clips[index].device)
    if len(indices_by_device) < 2:
        log_warning("The training clips come from one device, so there is nothing to balance.")
        return _create_empty_examples(recipe)
    if recipe.balance.method == "mixup":
        return _create_mixup_examples(recipe, indices_by_device, rng)
    return _create_simulated_examples(recipe, clips, store, indices_by_device, rng)


def _create_empty_examples(recipe: Recipe) -> Examples:
    return Examples.from_clips(np.empty(0, np.int64), recipe.frontend.bands)


def _create_mixup_examples(
    recipe: Recipe, indices_by_device: dict[str, list[int]], rng: Generator
) -> Examples:
    """Mix pairs of each device's clips, up to `balance.factor` times its size or the largest's."""
    largest_size = max(len(indices) for indices in indices_by_device.values())
    examples = _create_empty_examples(recipe)
    for indices in indices_by_device.values():
        target_size = min(recipe.balance.mixup_factor * len(indices), largest_size)
        count = target_size - len(indices)
        examples += Examples(
            first_clips=_sample_evenly(indices, count, rng),
            second_clips=_sample_evenly(indices, count, rng),
            weights=rng.beta(_MIXUP_ALPHA, _MIXUP_ALPHA, count).astype(np.float32),
            band_offsets=np.zeros((count, recipe.frontend.bands), np.float32),
        )
    return examples


def _create_simulated_examples(
    recipe: Recipe,
    clips: Sequence[Clip],
    store: FeatureStore,
    indices_by_device: dict[str, list[int]],
    rng: Generator,
) -> Examples:
    """Apply the other devices' frequency responses, in turn, to the reference device's clips."""
    reference = max(sorted(indices_by_device), key=lambda device: len(indices_by_device[device]))
    responses = _estimate_device_responses(recipe, clips, store, reference, rng)
    unpaired_devices = sorted(set(indices_by_device) - {reference, *responses})
    if unpaired_devices:
        log_warning(
            f"Not simulating device {', '.join(unpaired_devices)}: "
            f"no audible training clip has a parallel recording on {reference}."
        )
    if not responses:
        return _create_empty_examples(recipe)
    count = round(recipe.balance.simulated_fraction * len(clips))
    source_clips = _sample_evenly(indices_by_device[reference], count, rng)
    response_rows = np.array(list(responses.values()), np.float32)
    return Examples(
        first_clips=source_clips,
        second_clips=source_clips,
        weights=np.ones(count, np.float32),
        band_offsets=np.resize(response_rows, (count, recipe.frontend.bands)),
    )


def _sample_evenly(indices: list[int], count: int, rng: Generator) -> np.ndarray:
    """Draw `count` of `indices` at random, repeating none before all have been drawn."""
    repetitions = np.tile(indices, (count // len(indices) + 1, 1))
    return rng.permuted(repetitions, axis=1).ravel()[:count]


def _estimate_device_responses(
    recipe: Recipe, clips: Sequence[Clip], store: FeatureStore, reference: str, rng: Generator
) -> dict[str, np.ndarray]:
    """Return the (bands,) log-mel offset from `reference` of each device with parallel clips."""
    frontend = recipe.frontend
    index_by_clip = {clip: index for index, clip in enumerate(clips)}

    def read_power(clip: Clip) -> np.ndarray:
        log_mel = store[index_by_clip[clip]]
        segments = extract_nonsilent_segments(log_mel, frontend, recipe.input.segment_frames)
        return np.exp(segments * (frontend.db_per_unit * np.log(10) / 10), dtype=np.float64)

    responses = {}
    pairs_by_device = map_reduce(find_parallel_pairs(clips, reference), lambda pair: pair[1].device)
    for device, pairs in sorted(pairs_by_device.items()):
        power_ratios = []
        for pair_index in rng.permutation(len(pairs))[:_MAX_PAIRS_PER_DEVICE]:
            reference_clip, device_clip = pairs[pair_index]
            reference_power = read_power(reference_clip)
            device_power = read_power(device_clip)
            if len(reference_power) and len(device_power):
                power_ratios.append(compute_power_ratio(device_power, reference_power))
        if power_ratios:
            # The median ignores a knock on one microphone, which would dominate the mean.
            response_db = np.median(10 * np.log10(power_ratios), axis=0)
            responses[device] = response_db / frontend.db_per_unit
    return responses
