"""Detection of digital silence in log-mel segments, and its replacement before inference."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from edge_asc.features.logmel import create_analysis_window
from edge_asc.features.mel import create_mel_filterbank
from edge_asc.features.settings import FrontEndConfig

# Far below the self-noise of a working microphone, so that a quiet one is still classified.
SILENCE_DBFS = -120.0

MIN_TRANSIENT_SECONDS = 0.06  # Anything shorter may be the tail of the previous segment.
TRANSIENT_RANGE_DB = 30.0  # Frames further below the loudest one are not part of the transient.

_NOISE_FLOOR_RIPPLE_DB = 8.0  # Peak to peak. The network detects less over a smooth floor.
_GOLDEN_RATIO_FRACTION = 0.618034


@lru_cache
def compute_silence_thresholds(config: FrontEndConfig) -> np.ndarray:
    """Return (bands,) log-mel thresholds. A frame that exceeds none of them is digital silence."""
    filterbank = create_mel_filterbank(config)
    power_gain = np.square(create_analysis_window(config)).sum() * filterbank.sum(axis=0).max()
    power = max(power_gain * 10 ** (SILENCE_DBFS / 10), 2 * config.log_floor)
    threshold = 10 * np.log10(power) / config.db_per_unit
    # DC removal turns the silent part of a chunk into a constant, which leaks into bins 0 and 1.
    responds_to_dc = filterbank[:2].any(axis=0)
    return np.where(responds_to_dc, np.inf, threshold).astype(np.float32)


def fill_silence(segment: np.ndarray, config: FrontEndConfig) -> np.ndarray | None:
    """Drop a segment's silent frames, and repeat the others to restore its length.

    A dropout would otherwise lower the means by which the segment is normalised.

    Args:
        segment: Log-mel, shape (frames, bands).
        config: The front end that computed it.

    Returns:
        Log-mel of the same shape, or None if more than half of the frames are silent.
    """
    thresholds = compute_silence_thresholds(config)
    if segment[:, -1].min() > thresholds[-1]:  # The usual case, at a quarter of the cost.
        return segment
    has_signal = (segment > thresholds).any(axis=1)
    if 2 * np.count_nonzero(has_signal) < len(segment):
        return None
    return np.resize(segment[has_signal], segment.shape)


def fill_silence_around_transient(segment: np.ndarray, config: FrontEndConfig) -> np.ndarray | None:
    """Fill silent frames by repetition or, in a mostly silent segment, with a noise floor.

    Args:
        segment: Log-mel, shape (frames, bands).
        config: The front end that computed it.

    Returns:
        Log-mel of the same shape, or None if the segment has under 0.06 s of sound.
    """
    filled = fill_silence(segment, config)
    if filled is not None:
        return filled
    thresholds = compute_silence_thresholds(config)
    frame_peaks = np.where(segment > thresholds, segment, -np.inf).max(axis=1)
    transient = segment[frame_peaks > frame_peaks.max() - TRANSIENT_RANGE_DB / config.db_per_unit]
    if len(transient) * config.frame_seconds < MIN_TRANSIENT_SECONDS:
        return None
    noise_floor = transient.mean() + create_noise_floor_ripple(len(segment), config)
    return np.maximum(segment, noise_floor, dtype=np.float32)


def create_noise_floor_ripple(frame_count: int, config: FrontEndConfig) -> np.ndarray:
    """Return the (frame_count, bands) log-mel deviations of the noise floor from its mean."""
    # A golden-ratio sequence replaces random noise, so that the result is deterministic.
    indices = np.arange(frame_count * config.bands).reshape(frame_count, config.bands)
    ripple = indices**2 * _GOLDEN_RATIO_FRACTION % 1 - 0.5
    return ripple * _NOISE_FLOOR_RIPPLE_DB / config.db_per_unit


def iterate_segments(
    log_mel: np.ndarray, config: FrontEndConfig, segment_frames: int
) -> Iterator[np.ndarray | None]:
    """Split a clip into whole segments, and apply `fill_silence` to each.

    Args:
        log_mel: Shape (frames, bands). It may be memory-mapped; one segment is read at a time.
        config: The front end that computed it.
        segment_frames: The length of a segment.

    Yields:
        Float32 of shape (segment_frames, bands), or None for a silent segment.
    """
    for end in range(segment_frames, len(log_mel) + 1, segment_frames):
        yield fill_silence(np.array(log_mel[end - segment_frames : end], np.float32), config)


def extract_nonsilent_segments(
    log_mel: np.ndarray, config: FrontEndConfig, segment_frames: int
) -> np.ndarray:
    """Stack the non-silent results of `iterate_segments`, as (segments, segment_frames, bands)."""
    segments = iterate_segments(log_mel, config, segment_frames)
    nonsilent_segments = [segment for segment in segments if segment is not None]
    return np.array(nonsilent_segments, np.float32).reshape(-1, segment_frames, config.bands)
