"""Time alignment of two simultaneous recordings, by cross-correlating their level changes."""

import numpy as np

from edge_asc.correction.bands import BAND_CENTRES_HZ, HOP_SECONDS
from edge_asc.utils.errors import EdgeAscError

_OCTAVE_EDGES_HZ = (100.0, 200.0, 400.0, 800.0, 1600.0, 3200.0)
_LEVEL_CHANGE_FRAMES = 2
_MAX_LEVEL_CHANGE_DB = 10.0
# 99% of pairs of unrelated 10 s clips score under 2.7. A real parallel pair scored 7.
_MIN_MATCH_SCORE = 3.5
# The standard deviation of one-second levels. Noise from a loudspeaker has about 0.3 dB.
_MAX_STATIONARY_DEVIATION_DB = 0.5


def align_spectrograms(reference: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop two spectrograms to the time span that both recorders captured.

    Stationary noise needs no alignment, so it may be recorded at different times.

    Args:
        reference: Power from `compute_spectrogram`, shape (frames, bands).
        other: The same for the other recorder.

    Returns:
        The cropped `reference` and `other`, with equal frame counts.

    Raises:
        EdgeAscError: The recordings neither correlate nor are both stationary.
    """
    reference_octaves = _sum_octave_bands(reference)
    other_octaves = _sum_octave_bands(other)
    lag_frames, match_score = _find_best_lag(
        _compute_level_changes(reference_octaves), _compute_level_changes(other_octaves)
    )
    if match_score >= _MIN_MATCH_SCORE:
        reference = reference[max(lag_frames, 0) :]
        other = other[max(-lag_frames, 0) :]
    elif not (_is_stationary(reference_octaves) and _is_stationary(other_octaves)):
        raise EdgeAscError(
            "the two recordings do not seem to be simultaneous",
            "record with both microphones at once, side by side, for half a minute or more",
        )
    frame_count = min(len(reference), len(other))
    return reference[:frame_count], other[:frame_count]


def _sum_octave_bands(power: np.ndarray) -> np.ndarray:
    """Sum (frames, bands) power into (frames, octaves), with a tiny positive floor."""
    start_indices = np.searchsorted(BAND_CENTRES_HZ, _OCTAVE_EDGES_HZ)
    return np.add.reduceat(power, start_indices, axis=1)[:, :-1] + 1e-20


def _compute_level_changes(octave_power: np.ndarray) -> np.ndarray:
    """Return standardised level changes, which do not depend on a microphone's response or gain."""
    ratios = octave_power[_LEVEL_CHANGE_FRAMES:] / octave_power[:-_LEVEL_CHANGE_FRAMES]
    changes_db = 10 * np.log10(ratios, dtype=np.float64)
    changes_db = changes_db.clip(-_MAX_LEVEL_CHANGE_DB, _MAX_LEVEL_CHANGE_DB)
    return (changes_db - changes_db.mean(axis=0)) / (changes_db.std(axis=0) + 1e-3)


def _find_best_lag(reference: np.ndarray, other: np.ndarray) -> tuple[int, float]:
    """Return how many frames earlier `reference` starts, and the match score at that lag.

    The score is the correlation times the square root of the overlap, so that unrelated signals
    score about the same at any length. At least half of the shorter signal must overlap.
    """
    fft_size = len(reference) + len(other)
    reference_spectrum = np.fft.rfft(reference, fft_size, axis=0)
    other_spectrum = np.fft.rfft(other, fft_size, axis=0)
    cross_spectrum = reference_spectrum * other_spectrum.conj()
    cross_correlation = np.fft.irfft(cross_spectrum.mean(axis=1), fft_size)
    min_overlap = min(len(reference), len(other)) // 2
    lags = np.arange(min_overlap - len(other), len(reference) - min_overlap + 1)
    overlaps = np.minimum(len(reference), lags + len(other)) - np.maximum(lags, 0)
    scores = cross_correlation[lags] / np.sqrt(overlaps)
    return int(lags[scores.argmax()]), float(scores.max())


def _is_stationary(octave_power: np.ndarray) -> bool:
    """Return whether the octave levels vary little from one second to the next."""
    frames_per_second = round(1 / HOP_SECONDS)
    frame_count = len(octave_power) // frames_per_second * frames_per_second
    by_second = octave_power[:frame_count].reshape(-1, frames_per_second, octave_power.shape[1])
    levels_db = 10 * np.log10(by_second.mean(axis=1))
    return bool(levels_db.std(axis=0).mean() < _MAX_STATIONARY_DEVIATION_DB)
