"""Microphone simulation on mel power, so that it also works on datasets without waveforms."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.mel import compute_band_edges, compute_band_gains
from edge_asc.training.augmentation.impulse_responses import find_microphone_responses
from edge_asc.training.augmentation.tensor_ops import (
    compute_mean_power,
    db_to_power,
    sample_bernoulli,
    sample_log_uniform,
    sample_rows,
    sample_uniform,
)
from edge_asc.training.schema import Recipe

_COSINE_COUNT = 12  # basis functions over the mel axis in a random frequency response
_MAX_CURVE_STD_DB = 10.0
_MAX_RIPPLE_STD_DB = 3.0
_SNR_RANGE_DB = (8.0, 55.0)
_NOISE_SEGMENT_COUNT = 64
_LEAKAGE_CUTOFF_HZ = 500

_MEASURED_RESPONSE_PROBABILITY = 0.5
_HIGH_PASS_PROBABILITY = 0.5
_COLOURED_NOISE_PROBABILITY = 0.6  # otherwise the noise is white
_LOW_PASS_PROBABILITY = 0.15
_BRICK_WALL_PROBABILITY = 0.4  # given a low-pass filter


def _generate_noise_power(recipe: Recipe, cutoff_hz: float) -> np.ndarray:
    """Return (segments, frames, bands) mel power of noise that is white up to `cutoff_hz`."""
    frontend = recipe.frontend
    frame_count = _NOISE_SEGMENT_COUNT * recipe.input.segment_frames
    sample_count = frame_count * frontend.hop_length
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=sample_count))
    spectrum[np.fft.rfftfreq(sample_count, 1 / frontend.sample_rate) > cutoff_hz] = 0
    log_mel = compute_log_mel(np.fft.irfft(spectrum, sample_count), frontend)
    db = log_mel[:frame_count] * frontend.db_per_unit
    return 10 ** (db.reshape(_NOISE_SEGMENT_COUNT, -1, frontend.bands) / 10)


class MicrophoneSimulator:
    """Applies a random frequency response, self-noise and band limit to each segment.

    Args:
        recipe: Gives the front end, the segment length and any measured impulse responses.
        device: Where the segments will be.
    """

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        to_tensor = partial(torch.tensor, dtype=torch.float32, device=device)
        self._band_centres_hz = to_tensor(compute_band_edges(recipe.frontend)[1:-1])
        band_count = len(self._band_centres_hz)

        response_paths = find_microphone_responses(recipe)
        measured_gains = [compute_band_gains(path, recipe.frontend) for path in response_paths]
        self._measured_gains = to_tensor(np.array(measured_gains or [np.ones(band_count)])[:, None])

        orders = np.arange(1, _COSINE_COUNT + 1)[:, None]
        band_positions = np.linspace(0, 1, band_count)
        self._cosine_basis = to_tensor(np.cos(np.pi * orders * band_positions) / orders)

        self._white_noise = to_tensor(_generate_noise_power(recipe, cutoff_hz=np.inf))
        # Signal and noise interfere more in a band with few FFT bins. The noise's own relative
        # variation has the same cause, so it gives the size of the effect.
        relative_std = self._white_noise.std((0, 1)) / self._white_noise.mean((0, 1))
        self._correlation_std = relative_std / 2**0.5

        low_frequency_noise = to_tensor(_generate_noise_power(recipe, _LEAKAGE_CUTOFF_HZ))
        self._spectral_leakage = low_frequency_noise / compute_mean_power(low_frequency_noise)

    def __call__(self, power: Tensor, probability: float) -> Tensor:
        """Apply a microphone to each segment of (batch, frames, bands) power with `probability`."""
        recorded = power * self.sample_frequency_response(power)
        recorded = self._add_self_noise(recorded)
        recorded = self._apply_low_pass(recorded)
        return torch.where(sample_bernoulli(power, probability), recorded, power)

    def sample_frequency_response(self, power: Tensor) -> Tensor:
        """Return (batch, 1, bands) random power gains, one row for each segment of `power`."""
        amplitudes = torch.randn(len(power), 1, _COSINE_COUNT, device=power.device)
        curve_db = amplitudes @ self._cosine_basis * sample_uniform(power, 0, _MAX_CURVE_STD_DB)
        # A housing or a nearby wall adds ripple from one band to the next.
        ripple_db = torch.randn_like(curve_db) * sample_uniform(power, 0, _MAX_RIPPLE_STD_DB)
        random_gains = db_to_power(curve_db + ripple_db)

        cutoff_hz = sample_log_uniform(power, 20, 400)
        exponent = sample_uniform(power, 2, 8)
        high_pass_gains = 1 / (1 + (cutoff_hz / self._band_centres_hz) ** exponent)

        has_measured = sample_bernoulli(power, _MEASURED_RESPONSE_PROBABILITY)
        measured_gains = torch.where(has_measured, sample_rows(power, self._measured_gains), 1)
        has_high_pass = sample_bernoulli(power, _HIGH_PASS_PROBABILITY)
        return random_gains * measured_gains * torch.where(has_high_pass, high_pass_gains, 1)

    def _add_self_noise(self, power: Tensor) -> Tensor:
        """Add white or coloured noise at a random SNR to (batch, frames, bands) mel power."""
        tilt = sample_uniform(power, -1.5, 0.2)
        tilt = tilt * sample_bernoulli(power, _COLOURED_NOISE_PROBABILITY)
        noise = sample_rows(power, self._white_noise) * self._band_centres_hz**tilt
        snr = db_to_power(sample_uniform(power, *_SNR_RANGE_DB))
        noise = noise * (compute_mean_power(power) / compute_mean_power(noise) / snr)
        correlation = (torch.randn_like(power) * self._correlation_std).clamp(-0.9, 0.9)
        return power + noise + 2 * correlation * power.sqrt() * noise.sqrt()

    def _apply_low_pass(self, power: Tensor) -> Tensor:
        """Simulate a capsule's roll-off, or the anti-aliasing filter of an 8 kHz recording."""
        is_brick_wall = sample_bernoulli(power, _BRICK_WALL_PROBABILITY)
        cutoff_hz = torch.where(
            is_brick_wall, sample_uniform(power, 3400, 3900), sample_log_uniform(power, 3200, 8000)
        )
        db_per_octave = torch.where(
            is_brick_wall, sample_uniform(power, 100, 500), sample_log_uniform(power, 10, 400)
        )
        octaves_above_cutoff = (self._band_centres_hz / cutoff_hz).log2().clamp(min=0)
        has_low_pass = sample_bernoulli(power, _LOW_PASS_PROBABILITY)
        gains = db_to_power(-octaves_above_cutoff * db_per_octave * has_low_pass)

        # A band in the stopband still contains the analysis window's leakage from loud bands,
        # and the recording's quantization noise.
        leakage = sample_rows(power, self._spectral_leakage) * power.mean(2, keepdim=True)
        unit_noise = sample_rows(power, self._white_noise) / self._white_noise.mean()
        quantization_snr = db_to_power(sample_uniform(power, 40, 100))
        quantization_noise = unit_noise * compute_mean_power(power) / quantization_snr
        return power.lerp(leakage + quantization_noise, 1 - gains)
