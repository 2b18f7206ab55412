"""Waveform operations and degradations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.features.logmel import compute_log_mel
from edge_asc.training.augmentation.degradations import (
    DEGRADATION_PROBABILITIES,
    add_dropouts,
    apply_microphone,
    reduce_bit_depth,
)
from edge_asc.training.augmentation.waveforms import (
    apply_impulse_response,
    compute_rms,
    compute_stft,
    invert_stft,
    resynthesize_waveform,
    scale_to_level,
)
from edge_asc.training.recipe import load_recipe
from tests.support.scenes import RATE, generate_scene

FRONTEND = load_recipe("edge").frontend
SCENE = scale_to_level(generate_scene("ticks", 4).astype(np.float32), -30)
NOISE = scale_to_level(np.random.default_rng(0).standard_normal(4 * RATE, np.float32), -30)


def compute_mel_db(samples):
    return compute_log_mel(scale_to_level(samples, -30), FRONTEND) * FRONTEND.db_per_unit


def degrade_with_seeds(degradation, samples=NOISE, seed_count=6):
    rngs = [np.random.default_rng(seed) for seed in range(seed_count)]
    return [degradation(samples, FRONTEND, rng) for rng in rngs]


@pytest.mark.parametrize("recipe_name", ["edge", "nguyen2019"])
def test_invert_stft_restores_samples(recipe_name):
    frontend = load_recipe(recipe_name).frontend
    restored = invert_stft(compute_stft(NOISE, frontend), frontend)
    assert len(restored) > len(NOISE) - frontend.hop_length
    np.testing.assert_allclose(restored, NOISE[: len(restored)], atol=1e-5)


def test_resynthesize_waveform_matches_real_log_mel(shared_data):
    rng = np.random.default_rng(0)
    errors = []
    for path in sorted((shared_data / "tut2016" / "features").iterdir())[::120]:
        log_mel = np.load(path)["log_mel"][:42, :501].T.astype(np.float32)
        samples = resynthesize_waveform(log_mel, FRONTEND, rng)
        errors.append(np.abs(compute_log_mel(samples, FRONTEND) - log_mel))
    assert np.mean(errors) * FRONTEND.db_per_unit < 0.4


@given(sample_count=st.integers(1, 9000), tap_count=st.integers(1, 300))
def test_apply_impulse_response_equals_truncated_convolution(sample_count, tap_count):
    samples = NOISE[:sample_count]
    response = NOISE[-tap_count:]
    expected = np.convolve(samples, response)[:sample_count]
    np.testing.assert_allclose(apply_impulse_response(samples, response), expected, atol=1e-5)


@pytest.mark.parametrize("degradation", list(DEGRADATION_PROBABILITIES))
def test_degradation_keeps_length_and_changes_log_mel(degradation):
    changes_db = []
    for degraded in degrade_with_seeds(degradation, SCENE):
        assert degraded.shape == SCENE.shape
        assert np.isfinite(degraded).all()
        changes_db.append(np.abs(compute_mel_db(degraded) - compute_mel_db(SCENE)).max())
    assert np.median(changes_db) > 3


def test_add_dropouts_zeroes_some_samples():
    for degraded in degrade_with_seeds(add_dropouts, seed_count=3):
        assert 0 < np.mean(degraded == 0) < 0.6


def test_reduce_bit_depth_leaves_few_distinct_values():
    for degraded in degrade_with_seeds(reduce_bit_depth):
        assert len(np.unique(degraded)) < 200


def test_apply_microphone_removes_sub_bass():
    sub_bass = np.sin(2 * np.pi * 8 * np.arange(len(NOISE)) / RATE).astype(np.float32) * 0.1
    for seed in range(6):
        recorded = apply_microphone(sub_bass + NOISE, RATE, [], np.random.default_rng(seed))
        covariance = recorded @ sub_bass / len(sub_bass)
        correlation = covariance / compute_rms(recorded) / compute_rms(sub_bass)
        assert abs(correlation) < 0.5
