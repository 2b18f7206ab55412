"""The correction curve and its file format."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.correction.curve import (
    Correction,
    compute_power_ratio,
    load_correction,
    write_correction,
)
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND, WIDEBAND_FRONTEND

FROZEN_SAMPLE = Path(__file__).parent / "samples/correction_v1.json"


@given(st.integers(0, 999), st.integers(1, 70))
def test_compute_power_ratio_divides_means_over_all_frames(seed, band_count):
    rng = np.random.default_rng(seed)
    target, source = rng.exponential(size=(2, 30, band_count))
    ratio = compute_power_ratio(target, source.reshape(3, 10, band_count))
    np.testing.assert_allclose(ratio, target.sum(axis=0) / source.sum(axis=0))


def test_compute_power_ratio_is_one_for_bands_without_power():
    assert compute_power_ratio(np.zeros((5, 1)), np.zeros((5, 1))) == [1]


@pytest.mark.parametrize(
    "frontend",
    [NARROWBAND_FRONTEND, WIDEBAND_FRONTEND, FrontEndConfig(48000, 960, 960, 480, 128, 24000)],
)
def test_load_correction_interpolates_gains_for_any_front_end(tmp_path, frontend):
    path = tmp_path / "mic.json"
    write_correction(path, Correction(np.array([1000.0, 3000.0]), np.array([-10.0, 10.0])))
    gains = load_correction(path, frontend)
    bins = np.array([0, 1000, 2000, 3000, 8000]) * frontend.n_fft // frontend.sample_rate
    assert gains.shape == (frontend.n_fft // 2 + 1,)
    np.testing.assert_allclose(gains[bins], [0.1, 0.1, 1, 10, 10])


def test_version_1_sample_is_read_and_written_unchanged(tmp_path):
    gains = load_correction(FROZEN_SAMPLE, NARROWBAND_FRONTEND)
    np.testing.assert_allclose(gains[[40, 80, 120]], [0.1, 1, 10])  # At 1, 2 and 3 kHz.
    path = tmp_path / "mic.json"
    write_correction(path, Correction(np.array([1000.0, 3000.0]), np.array([-10.0, 10.0])))
    assert path.read_bytes() == FROZEN_SAMPLE.read_bytes()


VALID_DOCUMENT = {
    "format": "edge-asc correction",
    "format_version": 1,
    "frequencies_hz": [100, 200],
    "gains_db": [0, 1],
}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        ("RIFF", "not a correction"),
        ([1, 2], "not a correction"),
        (VALID_DOCUMENT | {"format": "other"}, "not a correction"),
        (VALID_DOCUMENT | {"gains_db": [0]}, "not a correction"),
        (VALID_DOCUMENT | {"gains_db": [0, "loud"]}, r"gains_db\[1\]"),
        (VALID_DOCUMENT | {"format_version": 2}, "newer edge-asc"),
        (VALID_DOCUMENT | {"frequencies_hz": [200, 100]}, "rising"),
        (VALID_DOCUMENT | {"frequencies_hz": [], "gains_db": []}, "rising"),
        (VALID_DOCUMENT | {"gains_db": [0, float("nan")]}, "within 120 dB"),
    ],
)
def test_load_correction_rejects_an_invalid_file(tmp_path, content, message):
    path = tmp_path / "mic.json"
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(EdgeAscError, match=message):
        load_correction(path, NARROWBAND_FRONTEND)
