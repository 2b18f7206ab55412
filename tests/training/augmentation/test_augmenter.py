"""Augmentation of batches of log-mel segments."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.mel import compute_band_gains
from edge_asc.features.normalisation import Normalisation, Normaliser
from edge_asc.training.augmentation.augmenter import AugmentationData, Augmenter
from edge_asc.training.augmentation.crops import Crops
from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET
from edge_asc.training.augmentation.transforms import mix_same_class
from edge_asc.training.recipe import load_recipe
from tests.support.scenes import RATE, generate_scene
from tests.support.signals import write_wav
from tests.support.source_bank import create_tone_bank

CPU = torch.device("cpu")
RECIPE = load_recipe("edge")
SEGMENTS = compute_log_mel(generate_scene("ticks", 16), RECIPE.frontend)[:800].reshape(8, 100, 42)
SCENE_TARGETS = torch.eye(2).repeat(4, 1)
NO_DATA = AugmentationData()
AUGMENTER = Augmenter(RECIPE, CPU, NO_DATA)
PROBABILITY_KEYS = ("frequency_warp", "mixstyle", "same_class_mix", "microphone", "outliers")


def augment_with_only(*overrides, data=NO_DATA):
    """Return the augmented batch, and each segment's change in dB apart from its level."""
    disabled = [f"{key}=0" for key in PROBABILITY_KEYS]
    recipe = load_recipe("edge", [*disabled, *overrides])
    torch.manual_seed(0)
    segments = torch.from_numpy(SEGMENTS) + 2 * torch.randn(8, 1, 42)
    batch = Augmenter(recipe, CPU, data).augment_scenes(segments, SCENE_TARGETS)
    changes_db = (batch.segments - segments).std((1, 2)) * RECIPE.frontend.db_per_unit
    return batch, changes_db


@given(seed=st.integers(0, 1000), gain=st.floats(-25, 15))
def test_augment_scenes_gives_finite_segments_and_normalised_targets(seed, gain):
    torch.manual_seed(seed)
    segments = torch.from_numpy(SEGMENTS) + gain
    segments[0] = np.log2(RECIPE.frontend.log_floor)
    batch = AUGMENTER.augment_scenes(segments, SCENE_TARGETS)
    assert batch.segments.isfinite().all()
    assert (batch.segments - segments).abs().mean() > 0.2
    torch.testing.assert_close(batch.scene_targets.sum(1), torch.ones(8))


def test_augment_scenes_changes_nothing_with_zero_probabilities():
    _, changes_db = augment_with_only()
    assert changes_db.max() < 0.01


@pytest.mark.parametrize("key", PROBABILITY_KEYS)
def test_each_augmentation_alone_changes_segments(key):
    _, changes_db = augment_with_only(f"{key}=1")
    assert changes_db.median() > 0.5


def test_degraded_copy_replaces_segment_and_target():
    copies = Crops(np.full((1, 100, 42), 2, np.float16), np.array([[0, 1]], np.float32))
    batch, _ = augment_with_only("copied=1", data=AugmentationData(copies))
    torch.testing.assert_close(batch.segments, torch.full((8, 100, 42), 2.0))
    assert batch.scene_targets.argmax(1).tolist() == [1] * 8


def test_degraded_copy_is_cropped_contiguously_at_random_offsets():
    ramp = np.arange(400, dtype=np.float16)[None, :, None].repeat(42, axis=2) / 16
    copies = Crops(ramp, np.array([[1, 0]], np.float32))
    batch, _ = augment_with_only("copied=1", data=AugmentationData(copies))
    frame_indices = (batch.segments[:, :, 0] * 16).round()
    assert (frame_indices.diff() == 1).all()
    assert len(set(frame_indices[:, 0].tolist())) > 4


def test_empty_degraded_copies_leave_segments_unchanged():
    copies = Crops(np.empty((0, 400, 42), np.float16), np.empty((0, 2), np.float32))
    _, changes_db = augment_with_only("copied=1", data=AugmentationData(copies))
    assert changes_db.max() < 0.01


def test_foreground_keeps_scene_target_and_adds_sound_targets():
    data = AugmentationData(
        source_bank=create_tone_bank(is_scene_independent=[True, False, False]),
        sound_targets_by_scene=np.float32([[0, UNKNOWN_TARGET, 0], [UNKNOWN_TARGET, 0, 0]]),
    )
    batch, changes_db = augment_with_only("foreground=1", data=data)
    assert changes_db.min() > 0.5
    assert torch.equal(batch.scene_targets, SCENE_TARGETS)
    assert batch.sound_targets.tolist() == [[1, UNKNOWN_TARGET, 0], [1, 0, 0]] * 4


def test_mix_same_class_never_mixes_different_classes():
    torch.manual_seed(0)
    classes = torch.tensor([0, 0, 1, 1, 2])
    power = torch.eye(5)[:, None] + 1e-9  # segment i has power only in band i
    mixed = mix_same_class(power, torch.eye(3)[classes], probability=1)
    contains_segment = mixed[:, 0] > 1e-3
    assert torch.equal(contains_segment, classes[:, None] == classes)


@pytest.mark.parametrize("kind", ["relative", "standard", "deltas"])
def test_normaliser_gives_same_channels_with_torch_and_numpy(kind):
    normalisation = Normalisation(kind, (-3.0,) * 42, (2.0,) * 42)
    numpy_channels = Normaliser(normalisation, 3.0, np)(SEGMENTS)
    torch_channels = Normaliser(normalisation, 3.0, torch)(torch.from_numpy(SEGMENTS))
    np.testing.assert_allclose(torch.stack(torch_channels), np.stack(numpy_channels), atol=1e-4)


def test_compute_band_gains_matches_convolution(tmp_path):
    def compute_mean_band_power(samples):
        return np.exp2(compute_log_mel(samples, RECIPE.frontend)).mean(axis=0)

    response = np.array([0.5, -0.3, 0.1, 0.0, 0.1])
    noise = np.random.default_rng(0).normal(size=30 * RATE)
    filtered = np.convolve(noise, response, "same")
    power_ratios = compute_mean_band_power(filtered) / compute_mean_band_power(noise)
    expected = power_ratios / np.median(power_ratios)
    gains = compute_band_gains(write_wav(tmp_path / "ir.wav", response), RECIPE.frontend)
    np.testing.assert_allclose(gains[1:], expected[1:], rtol=0.05)
