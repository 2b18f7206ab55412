"""The replacement of digital silence as TFLite operators. It mirrors `features.silence`.

MediaPipe pads a short buffer with zeros, so its result is only correct with this step. Conditions
are masks of 0.0 and 1.0.
"""

import math
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_asc.export.builder import LARGE_VALUE, Tensor
from edge_asc.features.settings import FrontEndConfig
from edge_asc.features.silence import (
    MIN_TRANSIENT_SECONDS,
    TRANSIENT_RANGE_DB,
    compute_silence_thresholds,
    create_noise_floor_ripple,
)


class FilledSegment(NamedTuple):
    """A segment without digital silence.

    Attributes:
        log_mel: Shape (frames, bands).
        scene_mask: Shape (1, 1). It is 1 if at least half of the frames were not silent.
        sound_mask: Shape (1, 1). It is 1 if the segment may be scored for sounds.
    """

    log_mel: Tensor
    scene_mask: Tensor
    sound_mask: Tensor


def fill_silence(log_mel: Tensor, config: FrontEndConfig, keeps_transient: bool) -> FilledSegment:
    """Replace the silent frames of a segment.

    Args:
        log_mel: One segment, shape (frames, bands).
        config: The front end that produced it.
        keeps_transient: Whether a mostly silent segment gets a noise floor and is scored for
            sounds, as in `fill_silence_around_transient`.
    """
    frame_count = log_mel.shape[0]
    thresholds = compute_silence_thresholds(config).clip(max=LARGE_VALUE)
    excess = log_mel - thresholds
    is_active = excess.amax(axis=1).mask_positive().reshape(1, frame_count)
    active_count = is_active.sum(1, keepdims=True)
    scene_mask = (active_count - (math.ceil(frame_count / 2) - 1)).clip(0, 1)
    if not keeps_transient:
        return FilledSegment(_repeat_frames(log_mel, is_active), scene_mask, scene_mask)

    frame_peaks = log_mel.minimum(excess * LARGE_VALUE).amax(axis=1).reshape(1, frame_count)
    min_peak = frame_peaks.amax(1, keepdims=True) - TRANSIENT_RANGE_DB / config.db_per_unit
    is_transient = (frame_peaks - min_peak).mask_positive() * is_active
    transient_count = is_transient.sum(1, keepdims=True)
    transient_total = (log_mel.sum(1) * is_transient).sum(1, keepdims=True)
    transient_mean = transient_total / (transient_count.maximum(1) * config.bands)
    min_transient_count = math.ceil(MIN_TRANSIENT_SECONDS / config.frame_seconds)
    has_transient = (transient_count - (min_transient_count - 1)).clip(0, 1)

    # Exactly one of these two steps has an effect, depending on `scene_mask`.
    repeated = _repeat_frames(log_mel, is_active.maximum(1 - scene_mask))
    floor_mean = transient_mean - scene_mask * LARGE_VALUE
    filled = repeated.maximum(floor_mean + create_noise_floor_ripple(frame_count, config))
    return FilledSegment(filled, scene_mask, scene_mask.maximum(has_transient))


def _repeat_frames(log_mel: Tensor, is_kept: Tensor) -> Tensor:
    """Refill (frames, bands) log-mel by cycling through the frames of a (1, frames) mask."""
    graph = log_mel.graph
    frame_count = log_mel.shape[0]
    # Output frame p is the kept frame of rank r = p % kept_count. Its index in the input is the
    # number of frames whose cumulative count is at most r.
    positions = graph.add_constant(np.arange(frame_count)[:, np.newaxis])
    ranks = positions % is_kept.sum(1, keepdims=True).maximum(1)
    # The fused activation makes each element 1 if the count is at most r, and otherwise -1. With
    # separate operators, the arena would hold two of these (frames, frames) matrices.
    signs = (ranks * 2 + 1).apply_operator(
        "SUB",
        is_kept.cumsum(1) * 2,
        shape=(frame_count, frame_count),
        fusedActivationFunction=schema.ActivationFunctionType.RELU_N1_TO_1,
    )
    float_indices = ((signs.sum(1) + frame_count) * 0.5).clip(0, frame_count - 1)
    indices = graph.add_operator("CAST", [float_indices], graph.add_tensor([frame_count], "INT32"))
    return log_mel.take(indices, axis=0)
