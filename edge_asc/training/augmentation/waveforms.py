"""Operations on mono waveforms, and resynthesis of a waveform from log-mel.

Resynthesis lets real filters and codecs act on datasets that are stored as features. It spends
its time in the STFT and its inverse, which are several times faster here than in `scipy.signal`.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import fftconvolve

from edge_asc.features.logmel import create_analysis_window
from edge_asc.features.mel import compute_band_edges, compute_bin_frequencies, create_mel_filterbank
from edge_asc.features.settings import FrontEndConfig

Item = TypeVar("Item")

# The fraction of the log-mel error that each iteration of resynthesis corrects. Overlapping
# frames undo part of a correction, so the middle iterations overshoot. That leaves an error of
# 0.34 dB, against 0.46 dB without overshoot.
_RESYNTHESIS_STEP_SIZES = (1.0, 1.7, 1.7, 1.7, 1.7, 1.0)
_SUB_BASS_CUTOFF_HZ = 22.0
_SUB_BASS_GAIN_RANGE_DB = (-10.0, 30.0)


def compute_rms(samples: np.ndarray) -> float:
    """Return the root mean square, plus a tiny constant so that it is safe to divide by."""
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-12


def scale_to_level(samples: np.ndarray, level_dbfs: float) -> np.ndarray:
    """Return `samples` scaled to an RMS of `level_dbfs`, where 0 dBFS is an RMS of 1."""
    return samples * np.float32(10 ** (level_dbfs / 20) / compute_rms(samples))


def apply_impulse_response(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve `samples` with `response`, and truncate the result to the input's length."""
    return fftconvolve(samples, response)[: len(samples)]


def choose_item(items: Sequence[Item], rng: np.random.Generator) -> Item:
    """Return a random item. Unlike `rng.choice`, this does not convert `items` to an array."""
    return items[int(rng.integers(len(items)))]


def compute_stft(samples: np.ndarray, frontend: FrontEndConfig) -> np.ndarray:
    """Return the (frames, bins) STFT with the front end's framing, divided by sqrt(n_fft)."""
    padded = np.pad(samples.astype(np.float32), frontend.n_fft // 2, "reflect")
    frames = sliding_window_view(padded, frontend.n_fft)[:: frontend.hop_length]
    window = create_analysis_window(frontend).astype(np.float32)
    return np.fft.rfft(frames * window, norm="ortho")


def invert_stft(spectrum: np.ndarray, frontend: FrontEndConfig) -> np.ndarray:
    """Return the least-squares inverse of `compute_stft`.

    The samples reach from the centre of the first frame to the centre of the last.
    """
    window = create_analysis_window(frontend).astype(np.float32)
    frames = np.fft.irfft(spectrum, frontend.n_fft, norm="ortho") * window
    frame_sum = _overlap_add(frames, frontend.hop_length)
    window_sum = _overlap_add(np.broadcast_to(window**2, frames.shape), frontend.hop_length)
    padded = frame_sum / np.maximum(window_sum, 1e-3)
    start = frontend.n_fft // 2
    sample_count = (len(frames) - 1) * frontend.hop_length
    return padded[start : start + sample_count]


def _overlap_add(frames: np.ndarray, hop_length: int) -> np.ndarray:
    """Sum (frames, length) frames at `hop_length` spacing, one hop-sized column block at a time."""
    block_starts = range(0, frames.shape[1], hop_length)
    total = np.zeros((len(frames) + len(block_starts), hop_length), np.float32)
    for lag, start in enumerate(block_starts):
        block = frames[:, start : start + hop_length]
        total[lag : lag + len(frames), : block.shape[1]] += block
    return total.ravel()


def resynthesize_waveform(
    log_mel: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Shape noise until its log-mel is within about 0.4 dB of `log_mel`. Pitch is lost.

    Args:
        log_mel: (frames, bands) target features.
        frontend: The front end that produced them.
        rng: Draws the noise and its sub-bass level, which the lowest band does not determine.

    Returns:
        (frames - 1) * hop_length float32 samples.
    """
    natural_log_per_unit = np.float32(frontend.db_per_unit * np.log(10) / 10)
    target_log_power = log_mel.astype(np.float32) * natural_log_per_unit
    filterbank = (create_mel_filterbank(frontend) * frontend.n_fft).astype(np.float32)
    bands_to_bins = _create_band_interpolation_matrix(frontend)
    sample_count = (len(log_mel) - 1) * frontend.hop_length
    samples = _generate_initial_noise(sample_count, frontend.sample_rate, rng)
    for step_size in _RESYNTHESIS_STEP_SIZES:
        spectrum = compute_stft(samples, frontend)
        log_power = np.log((spectrum.real**2 + spectrum.imag**2) @ filterbank + 1e-30)
        gains = np.exp((target_log_power - log_power) @ bands_to_bins * (step_size / 2))
        samples = invert_stft(spectrum * gains, frontend)
    return samples


def _create_band_interpolation_matrix(frontend: FrontEndConfig) -> np.ndarray:
    """Return the (bands, bins) matrix that interpolates band values linearly to FFT bins."""
    band_centres_hz = compute_band_edges(frontend)[1:-1]
    bin_frequencies_hz = compute_bin_frequencies(frontend)
    one_hot_bands = np.eye(len(band_centres_hz))
    rows = [np.interp(bin_frequencies_hz, band_centres_hz, band) for band in one_hot_bands]
    return np.array(rows, np.float32)


def _generate_initial_noise(
    sample_count: int, sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Return white noise with a random gain below `_SUB_BASS_CUTOFF_HZ`."""
    spectrum = np.fft.rfft(rng.standard_normal(sample_count, np.float32), norm="ortho")
    is_sub_bass = np.fft.rfftfreq(sample_count, 1 / sample_rate) < _SUB_BASS_CUTOFF_HZ
    spectrum[is_sub_bass] *= 10 ** (rng.uniform(*_SUB_BASS_GAIN_RANGE_DB) / 20)
    return np.fft.irfft(spectrum, sample_count, norm="ortho")
