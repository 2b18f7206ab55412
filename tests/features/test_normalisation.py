"""Normalisation of log-mel segments into input channels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.features.normalisation import Normalisation, Normaliser, compute_deltas


def fit_slopes(segment):
    """Return the slope of a line fitted to the nine frames around each frame."""
    lags = np.arange(-4, 5)
    last_index = len(segment) - 1
    windows = (segment[(frame + lags).clip(0, last_index)] for frame in range(len(segment)))
    return np.array([np.polyfit(lags, window, 1)[0] for window in windows])


@given(frames=st.integers(1, 30), seed=st.integers(0, 999))
def test_compute_deltas_returns_least_squares_slopes(frames, seed):
    segments = np.random.default_rng(seed).normal(size=(2, frames, 3))
    expected = [fit_slopes(segment) for segment in segments]
    np.testing.assert_allclose(compute_deltas(segments, np), expected, atol=1e-9)


@pytest.mark.parametrize("module", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_deltas_normalisation_returns_standardised_log_mel_and_two_derivatives(module):
    xp = pytest.importorskip(module)
    segment = np.random.default_rng(0).normal(-40, 9, (40, 3)).astype(np.float32)
    mean = (-42.0, -40.0, -35.0)
    std = (8.0, 9.0, 12.0)
    channels = Normaliser(Normalisation("deltas", mean, std), 1.0, xp)(xp.asarray(segment[None]))
    standardised = (segment - mean) / std
    np.testing.assert_allclose(channels[0][0], standardised, atol=1e-5)
    expected = standardised
    for channel in channels[1:]:
        expected = fit_slopes(expected)
        actual = np.asarray(channel[0])
        # The scale of a derivative is arbitrary, because the first convolution absorbs it.
        np.testing.assert_allclose(actual / actual.std(), expected / expected.std(), atol=1e-4)
    assert len(channels) == 3
