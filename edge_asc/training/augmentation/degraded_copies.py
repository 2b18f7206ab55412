"""Degraded copies of the training scenes, generated once per run."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_asc.datasets.clips import FeatureStore
from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.settings import FrontEndConfig
from edge_asc.features.silence import extract_nonsilent_segments
from edge_asc.training.augmentation.crops import Crops, sample_crops
from edge_asc.training.augmentation.degradations import apply_microphone, degrade_audio
from edge_asc.training.augmentation.impulse_responses import (
    find_microphone_responses,
    read_impulse_responses,
)
from edge_asc.training.augmentation.waveforms import resynthesize_waveform, scale_to_level
from edge_asc.training.schema import Recipe
from edge_asc.utils.parallel import parallel_map

# A noise suppressor or a gate needs time to settle. Batches take one segment from each crop.
_SEGMENTS_PER_CROP = 4
_CROPS_PER_JOB = 100
_DEGRADATION_PROBABILITY = 0.65  # the other crops only pass through a microphone
_MICROPHONE_PROBABILITY_IF_DEGRADED = 0.4
_OUTPUT_LEVEL_DBFS = -30


class _Job(NamedTuple):
    crops: Crops
    rng: np.random.Generator


def create_degraded_copies(
    recipe: Recipe, store: FeatureStore, scene_targets: np.ndarray, rng: np.random.Generator
) -> Crops:
    """Resynthesize random crops, degrade the waveforms, and compute their log-mel again.

    Args:
        recipe: `augment.copies` gives the total number of segments.
        store: The training clips' log-mel.
        scene_targets: (clips, classes) targets of those clips.
        rng: Draws the crops, and seeds the worker processes.

    Returns:
        Crops of four segments each. Those that are silent or shorter than a segment are omitted.
    """
    crop_count = math.ceil(recipe.augment.degraded_segment_count / _SEGMENTS_PER_CROP)
    frame_count = _SEGMENTS_PER_CROP * recipe.input.segment_frames + 1
    jobs = []
    for first_crop in range(0, crop_count, _CROPS_PER_JOB):
        job_size = min(_CROPS_PER_JOB, crop_count - first_crop)
        crops = sample_crops(store, scene_targets, job_size, frame_count, rng)
        jobs.append(_Job(crops, rng.spawn(1)[0]))
    response_paths = find_microphone_responses(recipe)
    responses = read_impulse_responses(response_paths, recipe.frontend.sample_rate)
    results = list(parallel_map(partial(_degrade_crops, recipe, responses), jobs))
    return Crops(
        log_mels=np.concatenate([result.log_mels for result in results]),
        scene_targets=np.concatenate([result.scene_targets for result in results]),
    )


def _degrade_crops(recipe: Recipe, responses: list[np.ndarray], job: _Job) -> Crops:
    """Return the job's degraded crops, without those that are too short or become silent."""
    frontend = recipe.frontend
    segment_frames = recipe.input.segment_frames
    crop_shape = (_SEGMENTS_PER_CROP * segment_frames, frontend.bands)
    log_mels = np.empty((len(job.crops.log_mels), *crop_shape), np.float16)
    kept_indices = []
    for index, log_mel in enumerate(job.crops.log_mels):
        if len(log_mel) < segment_frames:
            continue
        degraded = _degrade_log_mel(log_mel, frontend, responses, job.rng)
        segments = extract_nonsilent_segments(degraded, frontend, segment_frames)
        if len(segments):
            log_mels[index] = np.resize(segments, crop_shape)  # repeats them if there are too few
            kept_indices.append(index)
    return Crops(log_mels[kept_indices], job.crops.scene_targets[kept_indices])


def _degrade_log_mel(
    log_mel: np.ndarray,
    frontend: FrontEndConfig,
    responses: list[np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the log-mel of a resynthesized waveform after a microphone and/or a degradation."""
    samples = resynthesize_waveform(log_mel, frontend, rng)
    is_degraded = rng.random() < _DEGRADATION_PROBABILITY
    if not is_degraded or rng.random() < _MICROPHONE_PROBABILITY_IF_DEGRADED:
        samples = apply_microphone(samples, frontend.sample_rate, responses, rng)
    if is_degraded:
        samples = degrade_audio(samples, frontend, rng)
    return compute_log_mel(scale_to_level(samples, _OUTPUT_LEVEL_DBFS), frontend)
