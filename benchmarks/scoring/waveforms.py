"""Load and mix the mono waveforms that the accuracy benchmarks use, all at `SAMPLE_RATE`."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import soxr

from edge_asc.audio.files import read_audio
from edge_asc.datasets.clips import Clip
from edge_asc.features.settings import FrontEndConfig
from edge_asc.training.augmentation.waveforms import choose_item, resynthesize_waveform

SAMPLE_RATE = 16_000
SEGMENT_SAMPLES = 2 * SAMPLE_RATE


def load_mono(path: Path) -> np.ndarray:
    """Read an audio file, average its channels, and resample it to `SAMPLE_RATE`."""
    samples, sample_rate = read_audio(path)
    return soxr.resample(samples.mean(axis=1), sample_rate, SAMPLE_RATE)


@cache
def load_mono_cached(path: Path) -> np.ndarray:
    """Return the memoised result of `load_mono`. The caller must not modify it."""
    return load_mono(path)


def resynthesize_mono(
    log_mel: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Return a waveform at `SAMPLE_RATE` whose features approximate (frames, bands) `log_mel`."""
    samples = resynthesize_waveform(log_mel, frontend, rng)
    return soxr.resample(samples, frontend.sample_rate, SAMPLE_RATE)


def db_to_amplitude(gain_db: float) -> float:
    """Convert a gain in dB to a factor for samples."""
    return 10 ** (gain_db / 20)


def scale_relative_to(samples: np.ndarray, reference: np.ndarray, ratio_db: float) -> np.ndarray:
    """Scale `samples` so that their standard deviation is `ratio_db` above that of `reference`."""
    return samples * (reference.std() / samples.std() * db_to_amplitude(ratio_db))


def concatenate_random_clips(
    clips: Sequence[Clip],
    sample_count: int,
    rng: np.random.Generator,
    load: Callable[[Path], np.ndarray] = load_mono_cached,
) -> np.ndarray:
    """Join clips, drawn with replacement, into exactly `sample_count` samples.

    Args:
        clips: The clips to draw from.
        sample_count: The length of the result.
        rng: Draws the clips.
        load: Returns the samples for a clip's path.
    """
    parts = [np.empty(0, np.float32)]
    total_length = 0
    while total_length < sample_count:
        parts.append(load(choose_item(clips, rng).path))
        total_length += len(parts[-1])
    return np.concatenate(parts)[:sample_count]
