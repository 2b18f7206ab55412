"""The time and frequency grid of calibration spectrograms, which is the same at every rate."""

import numpy as np

HOP_SECONDS = 0.04  # A whole number of samples at every common rate. Frames are two hops long.

_BIN_SPACING_HZ = 1 / (2 * HOP_SECONDS)
_BANDS_PER_OCTAVE = 24
_MIN_HZ = 25.0
_MAX_HZ = 24_000.0


def _compute_band_start_bins() -> np.ndarray:
    """Return the distinct first FFT bins of the logarithmically spaced bands."""
    octaves = np.arange(np.log2(_MAX_HZ / _MIN_HZ) * _BANDS_PER_OCTAVE) / _BANDS_PER_OCTAVE
    return np.unique(np.rint(_MIN_HZ * 2**octaves / _BIN_SPACING_HZ)).astype(int)


# The first FFT bin of each band, then the end of the last band. Low bands are one bin wide.
BAND_START_BINS = _compute_band_start_bins()
BAND_CENTRES_HZ = (BAND_START_BINS[:-1] + BAND_START_BINS[1:] - 1) / 2 * _BIN_SPACING_HZ
