"""Signal measurements for diagnostics: level, DC offset, clipping and bandwidth."""

from typing import NamedTuple

import numpy as np

from edge_asc.audio.channels import MAX_STATIONARY_VARIATION, SignalWarning, compute_power_variation
from edge_asc.audio.preprocessing import (
    AudioPreprocessor,
    get_full_scale,
    power_to_dbfs,
    split_into_level_blocks,
)

_CLIPPING_AMPLITUDE = 0.99  # Relative to full scale.
_METER_STRIDE = 7  # A meter needs few samples. An even stride would miss common test tones.
_BAND_WIDTH_HZ = 250
_BINS_PER_BAND = 8
# Every microphone passes the speech range, so it is the reference for the bandwidth.
_SPEECH_MIN_HZ = 250
_SPEECH_MAX_HZ = 3000
_STOP_BAND_ATTENUATION_DB = 40.0


class SignalStats(NamedTuple):
    """Measurements of one channel.

    Attributes:
        level_db: The RMS level in dBFS, without the DC offset.
        dc_offset: The mean sample value, relative to full scale.
        clipped_fraction: The fraction of samples at or near full scale.
        bandwidth_hz: The top of the highest band within 40 dB of the speech range.
        is_stationary: Whether the level varies as little as that of pure hum or hiss.
    """

    level_db: float
    dc_offset: float
    clipped_fraction: float
    bandwidth_hz: float
    is_stationary: bool


def measure_level_dbfs(samples: np.ndarray) -> float:
    """Estimate the RMS level of the strongest channel of (frames, channels) floats or PCM."""
    with np.errstate(invalid="ignore", over="ignore"):
        power = max(float(channel.var()) for channel in samples[::_METER_STRIDE].T)
    return min(power_to_dbfs(power / get_full_scale(samples.dtype) ** 2), 0.0)


def measure_clipped_fraction(samples: np.ndarray) -> float:
    """Return the fraction of float `samples` whose magnitude is at least 99% of full scale."""
    return float(np.mean(np.abs(samples) >= _CLIPPING_AMPLITUDE))


def measure_signal_stats(samples: np.ndarray, rate: int) -> SignalStats:
    """Measure one channel's level, DC offset, clipping, bandwidth and stationarity.

    Args:
        samples: At least one second of finite floats with full scale 1, shape (frames,).
        rate: The sample rate in Hz.
    """
    dc_offset = float(samples.mean(dtype=np.float64))
    signal = samples.astype(np.float64) - dc_offset
    block_powers = split_into_level_blocks(signal, rate).var(axis=1).tolist()
    return SignalStats(
        level_db=power_to_dbfs(signal.var()),
        dc_offset=dc_offset,
        clipped_fraction=measure_clipped_fraction(samples),
        bandwidth_hz=_measure_bandwidth_hz(signal, rate),
        is_stationary=compute_power_variation(block_powers) < MAX_STATIONARY_VARIATION,
    )


def detect_signal_warnings(
    samples: np.ndarray, rate: int, channel: int | None = None
) -> tuple[list[SignalWarning], int | None]:
    """Preprocess a recording as the listener would, and return its warnings and channel.

    Args:
        samples: Float or PCM samples, shape (frames, channels).
        rate: The sample rate in Hz.
        channel: The index of the channel to use, or None to select automatically.

    Returns:
        The distinct warnings in order, and the channel in use at the end (None for the mean).
    """
    preprocessor = AudioPreprocessor(rate, channel)
    chunks = [chunk for chunk in preprocessor.run([samples]) if chunk.block_powers]
    distinct_warnings = dict.fromkeys(chunk.warning for chunk in chunks if chunk.warning)
    final_channel = chunks[-1].channel if chunks else channel
    return list(distinct_warnings), final_channel


def _measure_bandwidth_hz(signal: np.ndarray, rate: int) -> float:
    """Return the upper edge of the highest band that has signal, or 0 if none has.

    A band has signal if it is less than `_STOP_BAND_ATTENUATION_DB` below the speech bands.
    """
    frame_length = rate // _BAND_WIDTH_HZ * _BINS_PER_BAND
    frames = _split_into_rows(signal, frame_length) * np.blackman(frame_length)
    bin_power = np.mean(np.abs(np.fft.rfft(frames)) ** 2, axis=0)
    # The median of a band's bins ignores a single tone above the cut-off frequency.
    band_power = np.median(_split_into_rows(bin_power, _BINS_PER_BAND), axis=1)
    speech_bands = slice(_SPEECH_MIN_HZ // _BAND_WIDTH_HZ, _SPEECH_MAX_HZ // _BAND_WIDTH_HZ)
    threshold = np.median(band_power[speech_bands]) * 10 ** (-_STOP_BAND_ATTENUATION_DB / 10)
    passed_bands = np.flatnonzero(band_power > threshold)
    return float((passed_bands[-1] + 1) * _BAND_WIDTH_HZ) if len(passed_bands) else 0.0


def _split_into_rows(values: np.ndarray, row_length: int) -> np.ndarray:
    """Reshape a vector to (rows, row_length), dropping any remainder."""
    return values[: len(values) // row_length * row_length].reshape(-1, row_length)
