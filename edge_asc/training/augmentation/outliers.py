"""Generated tones, hum and hiss, which belong to no scene."""

import numpy as np

from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.settings import FrontEndConfig

_OUTLIER_COUNT = 384
_EDGE_FRAMES = 2  # dropped at each end, where the front end pads the signal


def generate_outlier_segments(frontend: FrontEndConfig, frame_count: int) -> np.ndarray:
    """Return (outliers, frame_count, bands) log-mel of tones, hum and hiss over noise floors.

    The result is the same on every call.
    """
    rng = np.random.default_rng(0)
    sample_count = (frame_count + 2 * _EDGE_FRAMES) * frontend.hop_length
    times = np.arange(sample_count) / frontend.sample_rate
    generators = (_generate_tones, _generate_hum, _generate_hiss)
    segments = []
    for index in range(_OUTLIER_COUNT):
        signal = generators[index % len(generators)](times, rng)
        noise_floor = rng.normal(size=sample_count) * 10 ** rng.uniform(-5, -0.7)
        log_mel = compute_log_mel(signal / signal.std() + noise_floor, frontend)
        segments.append(log_mel[_EDGE_FRAMES : _EDGE_FRAMES + frame_count])
    return np.array(segments)


def _generate_tones(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the sum of one to three random sinusoids, which sometimes sweep in frequency."""
    tone_count = rng.choice([1, 1, 1, 2, 3])
    frequencies_hz = np.exp(rng.uniform(np.log(40), np.log(7000), tone_count))
    sweep_rate = rng.choice([0, 0, 0, rng.uniform(-0.15, 0.15)])
    phases = 2 * np.pi * frequencies_hz[:, None] * (times + sweep_rate * times**2)
    return np.sin(phases).sum(axis=0)


def _generate_hum(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    fundamental_hz = rng.choice([50, 60, 50, 60, 100, 120, rng.uniform(40, 1000)])
    harmonic_limit = rng.choice([2, 4, 6, 10, 20, 40])
    harmonic_step = rng.integers(1, 3)
    harmonics = np.arange(1, harmonic_limit, harmonic_step)[:, None]
    amplitudes = harmonics ** -rng.uniform(0, 2) * rng.uniform(0.4, 1, harmonics.shape)
    phase_offsets = rng.uniform(0, 2 * np.pi, harmonics.shape) * rng.integers(2)
    phases = 2 * np.pi * fundamental_hz * harmonics * times + phase_offsets
    return (amplitudes * np.sin(phases)).sum(axis=0)


def _generate_hiss(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # The slope is no steeper than pink noise's: brown noise resembles a car or a quiet office.
    spectrum = np.fft.rfft(rng.normal(size=len(times)))
    tilt = np.arange(1, len(spectrum) + 1) ** rng.uniform(-0.5, 0.2)
    return np.fft.irfft(spectrum * tilt, len(times))
