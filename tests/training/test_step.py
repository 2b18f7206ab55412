"""Batches, mixup, the optimisation step and the learning rate schedules."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets.clips import FeatureStore
from edge_asc.features.normalisation import Normalisation
from edge_asc.training.augmentation.augmenter import AugmentationData
from edge_asc.training.augmentation.transforms import apply_mixup
from edge_asc.training.batches import Batch, BatchSampler, Examples
from edge_asc.training.recipe import load_recipe
from edge_asc.training.step import TrainStep, compute_learning_rate
from edge_asc.training.weights import SceneNetwork

FRAME_COUNT = 8
BAND_COUNT = 8


def load_small_recipe(*overrides):
    small_network = [
        f"segment_frames={FRAME_COUNT}",
        f"keep_bands={BAND_COUNT}",
        "stem=4",
        "growth=2",
    ]
    return load_recipe("nguyen2019", [*small_network, *overrides])


def create_store(clips):
    lengths = np.full(len(clips), clips.shape[1])
    return FeatureStore(clips.reshape(-1, BAND_COUNT), lengths.cumsum() - lengths, lengths)


@given(row_count=st.integers(2, 9), seed=st.integers(0, 999))
def test_apply_mixup_mixes_each_row_with_previous_row(row_count, seed):
    rng = np.random.default_rng(seed)
    weights = rng.random(row_count)
    for values in (rng.normal(size=(row_count, 3, 5)), rng.random((row_count, 4))):
        expected = [w * values[i] + (1 - w) * values[i - 1] for i, w in enumerate(weights)]
        np.testing.assert_allclose(
            apply_mixup(torch.tensor(values), torch.tensor(weights)), expected
        )


@pytest.mark.parametrize("alpha", [0.2, 2])
def test_batch_sampler_draws_beta_distributed_mixup_weights(alpha):
    store = create_store(np.zeros((1, 4096 * FRAME_COUNT, BAND_COUNT), np.float16))
    examples = Examples.from_clips(np.arange(1), BAND_COUNT)
    sampler = BatchSampler(load_small_recipe(f"mixup={alpha}"), store, np.eye(1), examples)
    weights = np.concatenate(
        [batch.mixup_weights for batch in sampler.iterate_epoch(np.random.default_rng(0))]
    )
    assert weights.mean() == pytest.approx(0.5, abs=0.02)
    assert weights.var() == pytest.approx(1 / (4 * (2 * alpha + 1)), rel=0.05)


def test_epoch_contains_each_segment_of_each_example_once():
    rng = np.random.default_rng(0)
    clips = rng.normal(size=(2, 2 * FRAME_COUNT, BAND_COUNT)).astype(np.float16)
    response = np.linspace(-3, 3, BAND_COUNT)
    synthetic_examples = Examples(
        first_clips=np.array([0, 1]),
        second_clips=np.array([1, 1]),
        weights=np.array([0.25, 1]),
        band_offsets=np.array([0 * response, response]),
    )
    examples = Examples.from_clips(np.arange(2), BAND_COUNT) + synthetic_examples
    sampler = BatchSampler(load_small_recipe(), create_store(clips), np.eye(2), examples)
    epoch = list(sampler.iterate_epoch(rng))
    segments = np.concatenate([batch.segments for batch in epoch])
    targets = np.concatenate([batch.scene_targets for batch in epoch])
    assert len(segments) == 8
    for log_mel, target in [
        (clips[0], [1, 0]),
        (clips[1], [0, 1]),
        (0.25 * clips[0] + 0.75 * clips[1], [0.25, 0.75]),
        (clips[1] + response, [0, 1]),
    ]:
        for half in np.split(log_mel, 2):
            (row,) = np.flatnonzero(np.abs(segments - half).max(axis=(1, 2)) < 0.01)
            np.testing.assert_allclose(targets[row], target)


def test_train_step_equals_adam_on_mixup_cross_entropy_plus_l2():
    torch.manual_seed(0)
    normalisation = Normalisation("standard", (2.0,) * BAND_COUNT, (3.0,) * BAND_COUNT)
    network = SceneNetwork.build(load_small_recipe("l2=0.01"), ("x", "y", "z"), normalisation)
    reference = copy.deepcopy(network.module.train())
    train_step = TrainStep(network, AugmentationData(), torch.device("cpu"))
    adam = torch.optim.Adam(reference.parameters(), 0.001)
    indices = torch.arange(6)
    partner_indices = indices - 1
    for _ in range(3):
        segments = torch.randn(6, FRAME_COUNT, BAND_COUNT)
        labels = indices % 3
        weights = torch.rand(6)
        train_step(Batch(segments.numpy(), torch.eye(3)[labels].numpy(), weights.numpy()), 0.001)
        segment_weights = weights[:, None, None]
        mixed = segment_weights * segments + (1 - segment_weights) * segments[partner_indices]
        negative_log_likelihood = -reference((mixed[:, None] - 2) / 3)[0].log_softmax(1)
        loss = (
            weights * negative_log_likelihood[indices, labels]
            + (1 - weights) * negative_log_likelihood[indices, labels[partner_indices]]
        )
        squared_norm = sum(
            (parameter**2).sum() for parameter in reference.parameters() if parameter.ndim > 1
        )
        adam.zero_grad()
        (loss.mean() + 0.01 * squared_norm).backward()
        adam.step()
    for actual, expected in zip(network.module.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("invalid_field", ["segments", "scene_targets"])
def test_train_step_recovers_from_non_finite_batch(invalid_field):
    torch.manual_seed(0)
    network = SceneNetwork.build(
        load_small_recipe(), ("x", "y"), Normalisation("standard", (0.0,), (1.0,))
    )
    train_step = TrainStep(network, AugmentationData(), torch.device("cpu"))
    network.module.train()
    segments = torch.randn(4, FRAME_COUNT, BAND_COUNT).numpy()
    valid_batch = Batch(segments, np.eye(2, dtype="f4")[[0, 1, 0, 1]], np.ones(4, "f4"))
    train_step(
        valid_batch._replace(**{invalid_field: getattr(valid_batch, invalid_field) * np.nan}), 0.01
    )
    previous_state = copy.deepcopy(network.module.classifier.state_dict())
    train_step(valid_batch, 0.01)
    state = network.module.state_dict().values()
    assert all(value.isfinite().all() for value in (*state, train_step.loss_sum))
    assert not torch.equal(previous_state["weight"], network.module.classifier.weight)


def test_learning_rate_follows_published_schedules():
    nguyen = load_recipe("nguyen2019").training
    wang = load_recipe("wang2020-small").training
    steps = (0, 1999, 2000, 6000)
    assert [compute_learning_rate(nguyen, step, 9000) for step in steps] == [0.001] * 4
    expected = [0.001, 0.001, 0.0009, 0.000729]
    assert [compute_learning_rate(wang, step, 9000) for step in steps] == pytest.approx(expected)
