"""Tests of the measures of quantization loss, and of the limit on them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.evaluation.scores import AccuracyCount, EvaluationReport
from edge_asc.model.runners import NetworkOutputs
from edge_asc.quantization.comparison import (
    AccuracyComparison,
    SceneAgreement,
    enforce_max_loss,
    measure_output_losses,
    measure_scene_agreement,
)
from edge_asc.utils.errors import EdgeAscError

FULL_AGREEMENT = SceneAgreement(AccuracyCount(10, 10), per_class={}, expected_loss_points=0.0)
SOUND_NAMES = ["speech", "baby"]


def create_comparison(clip_count, lost_clip_count):
    """Return accuracies in which int8 gets `lost_clip_count` fewer clips right than float."""

    def create_report(correct_count):
        return EvaluationReport(
            overall=AccuracyCount(correct_count, clip_count),
            per_class={},
            per_device={},
            device_classes={},
            device_groups={},
            confusion={},
            unanswered=0,
            left_out={},
            log_loss=0,
        )

    float_correct_count = clip_count * 3 // 4
    return AccuracyComparison(
        float_report=create_report(float_correct_count),
        int8_report=create_report(float_correct_count - lost_clip_count),
    )


def generate_outputs():
    """Return an embedding far from the origin, a common sound, and a sound in 1% of segments."""
    rng = np.random.default_rng(0)
    common_logits = rng.normal(0, 4, 500)
    rare_logits = np.where(np.arange(500) < 5, 6.0, -9.0)
    return NetworkOutputs(
        logits=np.zeros((500, 3)),
        embeddings=rng.normal(50, 1, (500, 16)),
        sounds=np.stack([common_logits, rare_logits], axis=1),
    )


def test_scene_agreement_groups_counts_by_float_prediction():
    float_probabilities = np.array([[0.9, 0.1, 0], [0.51, 0.49, 0], [0.2, 0.8, 0], [0.1, 0.7, 0.2]])
    int8_probabilities = np.eye(3)[[0, 1, 1, 2]]
    labels = ("bus", "home", "park")

    agreement = measure_scene_agreement(float_probabilities, int8_probabilities, labels)

    assert agreement.overall == AccuracyCount(2, 4)
    assert agreement.per_class == {"bus": AccuracyCount(1, 2), "home": AccuracyCount(1, 2)}
    assert agreement.expected_loss_points == pytest.approx(100 * (0.02 + 0.5) / 4)


@given(st.integers(0, 1000))
def test_expected_loss_equals_accuracy_loss_if_labels_follow_float_probabilities(seed):
    rng = np.random.default_rng(seed)
    float_probabilities = rng.dirichlet([0.5] * 4, 40_000)
    int8_probabilities = float_probabilities + rng.normal(0, 0.3, float_probabilities.shape)
    true_classes = rng.multinomial(1, float_probabilities).argmax(axis=1)
    float_accuracy = np.mean(float_probabilities.argmax(axis=1) == true_classes)
    int8_accuracy = np.mean(int8_probabilities.argmax(axis=1) == true_classes)

    agreement = measure_scene_agreement(float_probabilities, int8_probabilities, tuple("abcd"))

    loss_points = 100 * (float_accuracy - int8_accuracy)
    assert agreement.expected_loss_points == pytest.approx(loss_points, abs=1)


@pytest.mark.parametrize(
    ("clip_count", "lost_clip_count", "max_loss_points", "expected_limit"),
    [
        (4, 2, None, 2),
        (300, 6, None, 2),
        (300, -20, None, 2),
        (300, 0, 0.0, 0),
        (300, 30, 10.0, 10),
    ],
)
def test_enforce_max_loss_accepts_validation_loss_within_limit(
    clip_count, lost_clip_count, max_loss_points, expected_limit
):
    validation = create_comparison(clip_count, lost_clip_count)
    assert enforce_max_loss(FULL_AGREEMENT, {}, validation, max_loss_points) == expected_limit


@pytest.mark.parametrize(
    ("clip_count", "lost_clip_count", "max_loss_points"),
    [(4, 3, None), (300, 7, None), (4, 1, 2.0), (300, 1, 0.0)],
)
def test_enforce_max_loss_rejects_validation_loss_over_limit(
    clip_count, lost_clip_count, max_loss_points
):
    validation = create_comparison(clip_count, lost_clip_count)
    with pytest.raises(EdgeAscError, match="on the validation clips"):
        enforce_max_loss(FULL_AGREEMENT, {}, validation, max_loss_points)


@pytest.mark.parametrize(
    "validation", [None, create_comparison(2, 1)], ids=["no split", "tiny split"]
)
@pytest.mark.parametrize("loss_points", [2.1, np.nan])
def test_enforce_max_loss_rejects_high_expected_loss_without_usable_split(validation, loss_points):
    agreement = SceneAgreement(AccuracyCount(5, 10), {}, expected_loss_points=loss_points)
    with pytest.raises(EdgeAscError, match="expected loss"):
        enforce_max_loss(agreement, {}, validation, None)


@pytest.mark.parametrize(
    ("field", "degrade", "expected_output"),
    [
        ("embeddings", lambda values: np.round(values / 3) * 3, "the embedding"),
        ("embeddings", lambda values: np.full_like(values, 50), "the embedding"),
        ("sounds", lambda logits: logits.clip(max=[99, -1]), "the sound baby"),
        ("sounds", lambda logits: logits.clip(min=[1, -99]), "the sound speech"),
    ],
    ids=["coarse embedding", "constant embedding", "rare sound missed", "false positives"],
)
def test_enforce_max_loss_names_degraded_output_when_scenes_agree(field, degrade, expected_output):
    float_outputs = generate_outputs()
    int8_outputs = float_outputs._replace(**{field: degrade(getattr(float_outputs, field))})
    losses = measure_output_losses(float_outputs, int8_outputs, SOUND_NAMES)

    with pytest.raises(EdgeAscError, match=f"points on {expected_output}, over the limit of 2"):
        enforce_max_loss(FULL_AGREEMENT, losses, None, None)
    assert enforce_max_loss(FULL_AGREEMENT, losses, None, 100) == 100


def test_output_losses_are_small_for_ordinary_rounding():
    float_outputs = generate_outputs()
    rounded_outputs = NetworkOutputs(*(np.round(values * 5) / 5 for values in float_outputs))
    losses = measure_output_losses(float_outputs, rounded_outputs, SOUND_NAMES)
    assert len(losses) == 3
    assert 0 < max(losses.values()) < 0.5
