from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier
from edge_asc.features.normalisation import Normalisation
from edge_asc.model.ensemble import Ensemble
from edge_asc.model.loading import load_scorer
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer, ScenePrediction, SegmentScores
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND, WIDEBAND_FRONTEND
from tests.support.signals import generate_noise
from tests.support.tilt_model import write_tilt_model


class ConstantScorer:
    """Returns constant probabilities, followed by extra scene scores as a custom model has."""

    def __init__(
        self, probabilities, accuracy=0.5, extra_column_count=0, is_in_distribution=True, **changes
    ):
        base = Metadata(
            labels=("x", "y", "z"),
            frontend=NARROWBAND_FRONTEND,
            segment_frames=100,
            normalisation=Normalisation(),
            parameters=10,
            macs=20,
        )
        self.metadata = replace(base, validation_accuracy=accuracy, **changes)
        self._row = [*probabilities, *[9.0] * extra_column_count]
        self._is_in_distribution = is_in_distribution

    def compute_scores(self, log_mel):
        scenes = np.tile(self._row, (len(log_mel), 1))
        return SegmentScores(scenes, scenes[:, : len(self.metadata.sounds)], scenes)

    def predict_scene(self, mean_scene_scores):
        assert len(mean_scene_scores) == len(self._row)
        return ScenePrediction(mean_scene_scores[:3], self._is_in_distribution)


def classify_with_ensemble(members, vote="mean"):
    return Classifier(Ensemble(members, vote)).classify(generate_noise(2.5), 16000)


def test_ensemble_mean_aligns_labels_by_name_and_sums_costs():
    members = [
        ConstantScorer([0.8, 0.2, 0], extra_column_count=4),
        ConstantScorer([0.1, 0.3, 0.6], labels=("y", "z", "x")),
    ]
    assert classify_with_ensemble(members).probabilities == pytest.approx(
        {"x": 0.7, "y": 0.15, "z": 0.15}
    )
    assert (Ensemble(members).metadata.parameters, Ensemble(members).metadata.macs) == (20, 40)


def test_ensemble_averages_each_sound_over_the_members_that_have_it():
    members = [
        ConstantScorer([0.8, 0.2, 0], sounds={"dog": 0.9, "speech": 0.1}),
        ConstantScorer([0.6, 0.4, 0], sounds={"dog": 0.7}),
        ConstantScorer([1, 0, 0]),
    ]
    assert Ensemble(members).metadata.sounds == pytest.approx({"dog": 0.8, "speech": 0.1})
    assert classify_with_ensemble(members).sound_probabilities == pytest.approx(
        {"dog": 0.7, "speech": 0.2}
    )
    assert classify_with_ensemble(members).sounds == ["speech"]


def test_weighted_vote_uses_validation_accuracy_and_not_confidence():
    members = [
        ConstantScorer([1, 0, 0], 0.8),
        ConstantScorer([0.4, 0.6, 0], 0.7),
        ConstantScorer([0.4, 0.6, 0], 0.5),
    ]
    vote_fractions = classify_with_ensemble(members, "weighted").probabilities
    assert vote_fractions == pytest.approx({"x": 0.4, "y": 0.6, "z": 0}, abs=1e-5)
    assert classify_with_ensemble(members, "mean").scene == "x"


def test_weighted_vote_breaks_a_tie_by_mean_probability():
    assert (
        classify_with_ensemble(
            [ConstantScorer([0.6, 0.4, 0]), ConstantScorer([0.1, 0.9, 0])], "weighted"
        ).scene
        == "y"
    )


def test_ensemble_is_uncertain_if_unconfident_or_mostly_out_of_distribution():
    assert (
        classify_with_ensemble([ConstantScorer([0.4, 0.3, 0.3])] * 3, "weighted").scene
        == "uncertain"
    )
    inlier = ConstantScorer([1, 0, 0])
    outlier = ConstantScorer([1, 0, 0], is_in_distribution=False)
    assert classify_with_ensemble([inlier, outlier, outlier]).scene == "uncertain"
    assert classify_with_ensemble([inlier, inlier, outlier]).scene == "x"


@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from(["mean", "weighted"]))
def test_ensemble_probabilities_sum_to_one_and_ignore_member_order(seed, count, vote):
    rng = np.random.default_rng(seed)
    members = [ConstantScorer(rng.dirichlet([1, 1, 1]), rng.random()) for _ in range(count)]
    probabilities = classify_with_ensemble(members, vote).probabilities
    assert sum(probabilities.values()) == pytest.approx(1) and min(probabilities.values()) >= 0
    assert classify_with_ensemble(members[::-1], vote).probabilities == pytest.approx(probabilities)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ("x", "y", "w")}, r"different labels \(only one has w\)"),
        ({"frontend": WIDEBAND_FRONTEND}, "different front-end"),
        ({"segment_frames": 50}, "different segment"),
        ({"accuracy": None}, "model 2 has no validation accuracy"),
    ],
)
def test_ensemble_rejects_incompatible_members(change, message):
    with pytest.raises(EdgeAscError, match=message):
        Ensemble([ConstantScorer([1, 0, 0]), ConstantScorer([1, 0, 0], **change)], "weighted")


def test_load_scorer_returns_a_single_model_and_names_incompatible_files(tmp_path):
    one = write_tilt_model(tmp_path / "one.onnx")
    other = write_tilt_model(tmp_path / "other.onnx", ("a", "b"))
    assert isinstance(load_scorer([one], "weighted"), NetworkScorer)
    with pytest.raises(EdgeAscError, match=r"other\.onnx and .*one\.onnx"):
        load_scorer([one, other])
