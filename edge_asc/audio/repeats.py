"""Detection of a stuck capture buffer. A working microphone never repeats sample for sample."""

import numpy as np

MAX_PERIOD_SECONDS = 3.0  # Longer than a driver's buffer, shorter than a clip played in a loop.
_MATCH_SECONDS = 1.0  # Long enough that a brief driver glitch does not match.
_MIN_MATCH_SECONDS = 0.2  # Applies at the start of a stream, when little audio is available.
_PEAK_SEARCH_FRAMES = 256
_MAX_COMPARISONS = 8
_MAX_TONE_HARMONICS = 32
_MIN_HARMONIC_RATIO = 1e-3  # Of the strongest harmonic's amplitude.


def find_repeat_period(
    samples: np.ndarray, rate: float, max_period_seconds: float = MAX_PERIOD_SECONDS
) -> int:
    """Find the lag at which the last second of a channel repeats exactly.

    A constant run that follows other audio is ignored, because it is a dropout or a noise gate.

    Args:
        samples: The most recent audio of one channel, shape (frames,).
        rate: The sample rate in Hz.
        max_period_seconds: The longest lag to try. The cost is proportional to it.

    Returns:
        The lag in frames; 1 if all samples are equal; 0 if there is no repetition, or if the
        repeating signal is a generated tone or hum.
    """
    recent_samples = samples[-_PEAK_SEARCH_FRAMES:]
    if recent_samples[0] == samples[-1] and (recent_samples == samples[-1]).all():
        constant_frames = int((samples[::-1] != samples[-1]).argmax())
        if not constant_frames:
            return 1
        samples = samples[:-constant_frames]
    max_lag = min(round(max_period_seconds * rate), len(samples) - round(_MIN_MATCH_SECONDS * rate))
    if max_lag <= 0:
        return 0
    lags = _find_candidate_lags(samples, max_lag)
    for _ in range(_MAX_COMPARISONS):
        if not len(lags):
            break
        lag = int(lags[0])
        start = max(len(samples) - round(_MATCH_SECONDS * rate), lag)
        matches = samples[start:] == samples[start - lag : -lag]
        if matches.all():
            return 0 if _is_tone(samples[-lag:]) else lag
        # The sample that rules out this lag also rules out most of the others.
        mismatch_index = len(samples) - 1 - int(matches[::-1].argmin())
        matches_at_lag = samples[mismatch_index - lags] == samples[mismatch_index]
        lags = lags[(lags > mismatch_index) | matches_at_lag]
    return 0


def _find_candidate_lags(samples: np.ndarray, max_lag: int) -> np.ndarray:
    """Return the ascending lags at which a recent peak and the three samples before it recur.

    The period must be one of them, and live audio has few.
    """
    peak_index = len(samples) - _PEAK_SEARCH_FRAMES + int(samples[-_PEAK_SEARCH_FRAMES:].argmax())
    equals_peak = samples[peak_index - max_lag : peak_index] == samples[peak_index]
    lags = max_lag - equals_peak.nonzero()[0][::-1]
    for index in range(peak_index - 3, peak_index):
        if len(lags):
            lags = lags[samples[index - lags] == samples[index]]
    return lags


def _is_tone(cycle: np.ndarray) -> bool:
    """Return whether one period has few harmonics. A looped buffer of other sound has them all."""
    amplitudes = np.abs(np.fft.rfft(cycle))[1:]
    is_present = amplitudes > _MIN_HARMONIC_RATIO * amplitudes.max(initial=0)
    return bool(np.count_nonzero(is_present) <= _MAX_TONE_HARMONICS)
