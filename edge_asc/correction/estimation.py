"""Estimation of a correction curve from simultaneous recordings by two microphones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_asc.audio.preprocessing import power_to_dbfs, preprocess_audio
from edge_asc.correction.alignment import align_spectrograms
from edge_asc.correction.bands import BAND_CENTRES_HZ, BAND_START_BINS, HOP_SECONDS
from edge_asc.correction.curve import MAX_GAIN_DB, Correction, compute_power_ratio
from edge_asc.features.silence import SILENCE_DBFS
from edge_asc.utils.errors import EdgeAscError

MIN_SECONDS = 4.0
MAX_SECONDS = 600.0
# Limits relative to the mid-band gain.
MAX_BOOST_DB = 15.0
MAX_CUT_DB = 30.0

_MAX_NYQUIST_FRACTION = 0.9  # Higher frequencies are shaped by the anti-aliasing filter.
_MID_BAND_HZ = (200.0, 3200.0)
# The curve returns to the mid-band gain at this multiple of the highest measured frequency.
_FADE_OUT_RATIO = 2 ** (1 / 3)


class CorrectionEstimate(NamedTuple):
    """The result of `estimate_correction`.

    Attributes:
        correction: The gain curve.
        level_db: The median gain in the mid band, 200 to 3,200 Hz.
        passband_hz: The range around the mid band in which no boost had to be limited.
        seconds: The duration that both recordings cover.
    """

    correction: Correction
    level_db: float
    passband_hz: tuple[float, float]
    seconds: float


def compute_spectrogram(
    blocks: Iterable[np.ndarray], rate: int, channel: int | None = None
) -> np.ndarray:
    """Compute the band power of a recording's first `MAX_SECONDS`, preprocessed as in `listen`.

    Args:
        blocks: Consecutive arrays, shape (samples,) or (samples, channels).
        rate: The sample rate in Hz.
        channel: The index of the channel to use, or None to select automatically.

    Returns:
        Power of shape (frames, bands), on the grid of `correction.bands`. A lower rate gives fewer
        bands. The bands of a frame sum to its mean square.

    Raises:
        EdgeAscError: The recording is shorter than `MIN_SECONDS`, or is digital silence.
    """
    hop_length = round(rate * HOP_SECONDS)
    window = np.hanning(2 * hop_length + 1)[:-1]
    window /= np.sqrt(hop_length * window @ window)
    start_bins = BAND_START_BINS[_MAX_NYQUIST_FRACTION * hop_length >= BAND_START_BINS]
    pending_samples = np.empty(0, np.float32)
    power_chunks = []
    frame_count = 0
    for samples in preprocess_audio(blocks, rate, rate, channel):
        pending_samples = np.concatenate((pending_samples, samples))
        if len(pending_samples) >= len(window):
            frames = sliding_window_view(pending_samples, len(window))[::hop_length]
            bin_power = np.abs(np.fft.rfft(frames * window)) ** 2
            band_power = np.add.reduceat(bin_power, start_bins, axis=1)[:, :-1]
            power_chunks.append(band_power.astype(np.float32))
            pending_samples = pending_samples[len(frames) * hop_length :]
            frame_count += len(frames)
        if frame_count * HOP_SECONDS >= MAX_SECONDS:
            break
    if frame_count + 1 < round(MIN_SECONDS / HOP_SECONDS):
        raise EdgeAscError(f"under {MIN_SECONDS:g} s is too short", "record half a minute or more")
    power = np.concatenate(power_chunks)
    if power_to_dbfs(float(power.sum() / frame_count)) < SILENCE_DBFS:
        remedy = "unmute the microphone and try again"
        raise EdgeAscError("the recording is digital silence", remedy)
    return power


def estimate_correction(reference: np.ndarray, other: np.ndarray) -> CorrectionEstimate:
    """Estimate the gains that give the other microphone the reference microphone's response.

    Args:
        reference: The reference microphone's `compute_spectrogram`, shape (frames, bands).
        other: The same for the microphone to correct.

    Returns:
        The curve, with a summary for the user.

    Raises:
        EdgeAscError: The recordings do not appear to be simultaneous.
    """
    band_count = min(reference.shape[1], other.shape[1])
    centres_hz = BAND_CENTRES_HZ[:band_count]
    reference, other = align_spectrograms(reference, other)
    power_ratio = compute_power_ratio(reference[:, :band_count], other[:, :band_count])
    measured_db = 10 * np.log10(power_ratio)

    mid_start, mid_end = np.searchsorted(centres_hz, _MID_BAND_HZ)
    level_db = float(np.median(measured_db[mid_start:mid_end]))
    relative_db = measured_db - level_db
    limited_db = _limit_gains(relative_db, mid_start, mid_end)
    correction = Correction(
        frequencies_hz=np.append(centres_hz, centres_hz[-1] * _FADE_OUT_RATIO),
        gains_db=(level_db + np.append(limited_db, 0)).clip(-MAX_GAIN_DB, MAX_GAIN_DB),
    )

    centre_band = (mid_start + mid_end) // 2
    limited_bands = np.flatnonzero(relative_db > limited_db)
    first_band = limited_bands[limited_bands < centre_band].max(initial=-1) + 1
    last_band = limited_bands[limited_bands >= centre_band].min(initial=band_count) - 1
    return CorrectionEstimate(
        correction=correction,
        level_db=level_db,
        passband_hz=(centres_hz[first_band], centres_hz[last_band]),
        seconds=(len(other) + 1) * HOP_SECONDS,
    )


def _limit_gains(relative_db: np.ndarray, mid_start: int, mid_end: int) -> np.ndarray:
    """Limit gains relative to the mid band, because a large boost only amplifies self-noise.

    A boost that exceeds `MAX_BOOST_DB` by x dB becomes `MAX_BOOST_DB` - x. Further from the mid
    band (indices `mid_start` to `mid_end`) the limit never rises again, because a small measured
    boost there means only that the reference is insensitive too.
    """
    running_max_db = relative_db.copy()
    running_max_db[mid_end:] = np.maximum.accumulate(relative_db[mid_end:])
    running_max_db[:mid_start] = np.maximum.accumulate(relative_db[:mid_start][::-1])[::-1]
    max_boost_db = (2 * MAX_BOOST_DB - running_max_db).clip(0, MAX_BOOST_DB)
    return relative_db.clip(-MAX_CUT_DB, max_boost_db)
