from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.evaluation.confusion_plot import draw_confusion_matrix
from edge_asc.evaluation.scores import (
    NO_ANSWER,
    AccuracyCount,
    bootstrap_proportion,
    predict_clip_probabilities,
    score_predictions,
)
from edge_asc.model.scoring import NetworkScorer
from edge_asc.utils.errors import EdgeAscError
from tests.support.signals import generate_noise, write_wav
from tests.support.tilt_model import generate_hiss, generate_rumble, write_tilt_model

LABELS = ("bus", "park", "tram")


def create_clip(label, device="a", *other_labels):
    return Clip(Path("clip.wav"), label, "r", device, other_labels)


def build_probabilities(*predicted_labels):
    """Return a row for each label, with 0.4 in its column. None gives a row of zeros."""
    return np.array(
        [[0.4 * (label == predicted) for label in LABELS] for predicted in predicted_labels]
    )


@pytest.fixture
def report():
    cases = [
        (create_clip("bus"), "bus"),
        (create_clip("bus"), "tram"),
        (create_clip("bus", "b"), None),
        (create_clip("park", "b", "tram"), "tram"),
        (create_clip("forest", "b", "park"), "park"),
        (create_clip("airport", "c"), "bus"),
    ]
    clips, predicted_labels = zip(*cases, strict=True)
    return score_predictions(clips, build_probabilities(*predicted_labels), LABELS)


def test_score_predictions_matches_a_worked_example(report):
    assert (report.overall, report.accuracy) == (AccuracyCount(3, 5), 0.6)
    assert report.per_class == {"bus": AccuracyCount(1, 3), "park": AccuracyCount(2, 2)}
    assert report.per_device == {"a": AccuracyCount(1, 2), "b": AccuracyCount(2, 3)}
    assert report.class_mean_accuracy == pytest.approx(2 / 3)
    assert report.confusion == {"bus": {"bus": 1, "tram": 1, NO_ANSWER: 1}, "park": {"park": 2}}
    assert (report.unanswered, report.left_out) == (1, {"airport": 1})
    assert report.log_loss == pytest.approx(-np.log([0.4, 1e-15, 1 / 3, 0.4, 0.4]).mean())


def test_confusion_matrix_has_correct_predictions_on_the_diagonal(report, tmp_path):
    axes = draw_confusion_matrix(report, tmp_path / "matrix.png").axes[0]
    assert [text.get_text() for text in axes.get_xticklabels()] == [
        "bus",
        "park",
        NO_ANSWER,
        "tram",
    ]
    np.testing.assert_allclose(axes.images[0].get_array(), [[1 / 3, 0, 1 / 3, 1 / 3], [0, 1, 0, 0]])


@pytest.mark.filterwarnings("error::UserWarning")
def test_confusion_matrix_draws_any_label_as_literal_text(tmp_path):
    draw_confusion_matrix(
        score_predictions([create_clip("台所")], np.ones((1, 1)), ["台所"]),
        tmp_path / "kitchen.png",
    )
    label = "$x^{$"
    draw_confusion_matrix(
        score_predictions([create_clip(label)], np.ones((1, 1)), [label]), tmp_path / "matrix.svg"
    )
    assert label in (tmp_path / "matrix.svg").read_text()


@given(st.lists(st.tuples(*[st.sampled_from(LABELS)] * 2, st.sampled_from("ab")), min_size=1))
def test_score_predictions_breakdowns_sum_to_the_overall_count(cases):
    clips = [create_clip(true_label, device) for true_label, _, device in cases]
    report = score_predictions(
        clips, build_probabilities(*(predicted for _, predicted, _ in cases)), LABELS
    )
    expected = AccuracyCount(
        sum(true_label == predicted for true_label, predicted, _ in cases), len(cases)
    )
    assert report.overall == expected
    for counts in (report.per_class.values(), report.per_device.values()):
        assert sum(count.correct for count in counts) == expected.correct
        assert sum(count.clips for count in counts) == expected.clips
    assert (
        sum(row.get(true_label, 0) for true_label, row in report.confusion.items())
        == expected.correct
    )


def test_score_predictions_rejects_a_dataset_without_known_labels():
    with pytest.raises(EdgeAscError, match=r"has none .*\(kitchen\); it has bus, park, tram"):
        score_predictions([create_clip("kitchen")], build_probabilities("bus"), LABELS)


def test_predict_clip_probabilities_matches_classify(tmp_path):
    recordings = [
        np.concatenate([generate_hiss(41), np.zeros(80_000), generate_rumble(30)]),
        np.zeros(48_000),
        generate_noise(1),
    ]
    for number, samples in enumerate(recordings):
        write_wav(tmp_path / f"hiss/{number}.wav", samples)
    model = NetworkScorer.load(write_tilt_model(tmp_path / "tilt.onnx"))
    clips = load_dataset(tmp_path).clips
    store = load_features(clips, model.metadata.frontend)
    rows = predict_clip_probabilities(model, store)
    decision = Classifier(model).classify(*read_audio(clips[0].path))
    np.testing.assert_allclose(rows[0], list(decision.probabilities.values()), atol=1e-3)
    assert 0.2 < rows[0, 0] < 0.8 and not rows[1:].any()
    np.testing.assert_array_equal(predict_clip_probabilities(model, list(store)), rows)


def test_bootstrap_proportion_resamples_whole_clusters():
    is_correct = [True] * 200 + [False] * 200
    independent = bootstrap_proportion(is_correct, [str(index) for index in range(400)])
    assert (independent["low"], independent["high"]) == pytest.approx((0.451, 0.549), abs=0.006)
    clustered = bootstrap_proportion(is_correct, [str(index // 100) for index in range(400)])
    assert (clustered["low"], clustered["high"]) == (0, 1)
