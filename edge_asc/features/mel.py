"""Mel scales, the triangular mel filterbank, and a microphone's gain in each mel band."""

from pathlib import Path

import numpy as np

from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError

MAX_IMPULSE_RESPONSE_SECONDS = 10

# Slaney's scale is linear up to 1 kHz (mel 15), then logarithmic, with 27 mels to 6.4 kHz.
_SLANEY_KNEE_HZ = 1000.0
_SLANEY_KNEE_MEL = 15.0
_SLANEY_LOG_STEP = np.log(6.4) / 27


def _hz_to_mel(hz: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 2595 * np.log10(1 + hz / 700)
    ratio = hz / _SLANEY_KNEE_HZ
    return _SLANEY_KNEE_MEL * np.minimum(ratio, 1) + np.log(np.maximum(ratio, 1)) / _SLANEY_LOG_STEP


def _mel_to_hz(mel: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 700 * (10 ** (mel / 2595) - 1)
    linear_hz = _SLANEY_KNEE_HZ * np.minimum(mel / _SLANEY_KNEE_MEL, 1)
    mels_above_knee = np.maximum(mel - _SLANEY_KNEE_MEL, 0)
    return linear_hz * np.exp(mels_above_knee * _SLANEY_LOG_STEP)


def compute_band_edges(config: FrontEndConfig) -> np.ndarray:
    """Return (bands + 2,) edges in Hz. Band b starts at edge b, peaks at b + 1, ends at b + 2."""
    min_mel, max_mel = _hz_to_mel(np.array([config.f_min, config.f_max]), config.mel_scale)
    edges_hz = _mel_to_hz(np.linspace(min_mel, max_mel, config.n_mels + 2), config.mel_scale)
    return edges_hz[: config.bands + 2]


def compute_bin_frequencies(config: FrontEndConfig) -> np.ndarray:
    """Return the centre frequency of each FFT bin in Hz, shape (n_fft // 2 + 1,)."""
    return np.arange(config.n_fft // 2 + 1) * config.sample_rate / config.n_fft


def create_mel_filterbank(config: FrontEndConfig) -> np.ndarray:
    """Return the (bins, bands) weights that map a power spectrum to mel bands.

    Raises:
        EdgeAscError: The highest band extends above the Nyquist frequency.
    """
    edges_hz = compute_band_edges(config)
    if edges_hz[-1] > config.sample_rate / 2 + 1e-3:
        raise EdgeAscError(
            f"front end: the top band ends at {edges_hz[-1]:.0f} Hz, above half the sample rate",
            "lower f_max or keep_bands",
        )
    start_hz = edges_hz[:-2]
    peak_hz = edges_hz[1:-1]
    end_hz = edges_hz[2:]
    bin_hz = compute_bin_frequencies(config)[:, None]
    rising_slopes = (bin_hz - start_hz) / (peak_hz - start_hz)
    falling_slopes = (end_hz - bin_hz) / (end_hz - peak_hz)
    filterbank = np.minimum(rising_slopes, falling_slopes).clip(min=0)
    if config.mel_norm == "slaney":
        return filterbank * 2 / (end_hz - start_hz)
    return filterbank


def compute_band_gains(path: Path, config: FrontEndConfig) -> np.ndarray:
    """Compute a microphone's power gain in each mel band, for an input with a flat spectrum.

    Args:
        path: An audio file whose first channel is the microphone's impulse response.
        config: The front end that defines the bands.

    Returns:
        Linear power gains, shape (bands,), scaled to a median of 1.

    Raises:
        EdgeAscError: The file is unreadable, silent, or longer than `MAX_IMPULSE_RESPONSE_SECONDS`.
    """
    from edge_asc.audio.files import read_audio  # Lazy: the listener does not need the decoders.

    samples, rate = read_audio(path)
    impulse_response = samples[:, 0]
    if len(impulse_response) > MAX_IMPULSE_RESPONSE_SECONDS * rate or not impulse_response.any():
        raise EdgeAscError(
            f"{path} is silent or over {MAX_IMPULSE_RESPONSE_SECONDS} s, "
            "so it is not an impulse response"
        )
    fft_size = max(len(impulse_response), rate)
    fine_power = np.abs(np.fft.rfft(impulse_response.astype(np.float64), fft_size)) ** 2
    fine_hz = np.fft.rfftfreq(fft_size, 1 / rate)
    # Each FFT bin of the front end sums the power of the finer bins between its edges.
    spacing_hz = config.sample_rate / config.n_fft
    bin_hz = np.append(compute_bin_frequencies(config), config.sample_rate / 2 + spacing_hz)
    bin_power = np.diff(np.interp(bin_hz - spacing_hz / 2, fine_hz, fine_power.cumsum()))
    filterbank = create_mel_filterbank(config)
    gains = bin_power @ filterbank / np.maximum(filterbank.sum(axis=0), 1e-12)
    return np.maximum(gains / np.median(gains), 1e-8)
