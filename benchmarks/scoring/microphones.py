"""Simulate held-out microphones directly on log-mel features.

This shares no code with the training augmentation, whose effect it measures.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.mel import compute_band_edges, compute_band_gains
from edge_asc.features.settings import FrontEndConfig

SNR_RANGE_DB = (20.0, 40.0)
MAX_GAIN_DB = 20.0

_NOISE_SECONDS = 120
_MAX_CORRELATION = 0.9


class MicrophoneSimulator:
    """Applies a measured frequency response, a white or pink noise floor and a gain."""

    def __init__(self, response_paths: Sequence[Path], frontend: FrontEndConfig, seed: int) -> None:
        """Load the responses and generate the noise.

        Args:
            response_paths: Impulse responses. If there are none, only noise and gain are applied.
            frontend: The front end of the features.
            seed: Seeds every random draw.
        """
        self._rng = np.random.default_rng(seed)
        self._db_per_unit = frontend.db_per_unit
        band_gains = [compute_band_gains(path, frontend) for path in response_paths]
        self._band_gains = np.array(band_gains or [np.ones(frontend.bands)], np.float32)
        self._band_centres_hz = compute_band_edges(frontend)[1:-1].astype(np.float32)
        white_noise = self._rng.normal(size=_NOISE_SECONDS * frontend.sample_rate)
        self._noise_power = self._convert_to_power(compute_log_mel(white_noise, frontend))
        # How far two independent signals correlate by chance, in one frame of each band.
        self._correlation_std = (
            self._noise_power.std(axis=0) / self._noise_power.mean(axis=0) / 2**0.5
        )

    def apply(self, log_mel: np.ndarray) -> np.ndarray:
        """Return (frames, bands) `log_mel` as a randomly drawn microphone would record it."""
        rng = self._rng
        signal_power = self._convert_to_power(log_mel) * rng.choice(self._band_gains)

        frame_indices = rng.integers(len(self._noise_power)) + np.arange(len(log_mel))
        noise_power = self._noise_power.take(frame_indices, axis=0, mode="wrap")
        spectral_exponent = int(rng.integers(2))  # 0 is white noise, and 1 is pink noise.
        noise_power = noise_power / self._band_centres_hz**spectral_exponent
        snr_db = rng.uniform(*SNR_RANGE_DB)
        noise_power *= signal_power.mean() / noise_power.mean() / 10 ** (snr_db / 10)

        correlation = rng.standard_normal(signal_power.shape, np.float32) * self._correlation_std
        correlation = correlation.clip(-_MAX_CORRELATION, _MAX_CORRELATION)
        cross_term = 2 * correlation * np.sqrt(signal_power) * np.sqrt(noise_power)
        total_db = 10 * np.log10(signal_power + noise_power + cross_term)
        return (total_db + rng.uniform(-MAX_GAIN_DB, MAX_GAIN_DB)) / self._db_per_unit

    def _convert_to_power(self, log_mel: np.ndarray) -> np.ndarray:
        return 10 ** (log_mel * self._db_per_unit / 10)
