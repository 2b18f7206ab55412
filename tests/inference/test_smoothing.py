from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.inference.segments import ScoredSegment
from edge_asc.inference.smoothing import SceneSmoother
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.metadata import DecisionConfig
from edge_asc.model.scoring import ScenePrediction, SegmentScores

METADATA = replace(
    read_model(BUNDLED_MODEL).metadata, labels=("bus", "tram", "park"), sounds={"speech": 0.5}
)
BUS, _, PARK = np.eye(3)


def run_smoother(
    rows, patient=True, speech_indices=(), threshold=0.6, predict_scene=ScenePrediction
):
    """Return the decision for each row of scene probabilities. A row of None is digital silence."""
    metadata = replace(METADATA, doubt=DecisionConfig(threshold=threshold, group_threshold=0.8))
    smoother = SceneSmoother(
        SimpleNamespace(metadata=metadata, predict_scene=predict_scene), patient
    )
    decisions = []
    for index, row in enumerate(rows):
        sounds = np.array([float(index in speech_indices)])
        scores = None if row is None else SegmentScores(scenes=row, sounds=sounds, embeddings=row)
        decisions.append(smoother.update(ScoredSegment(end_seconds=0.0, scores=scores)))
    return decisions


def smooth_scenes(rows, **options):
    return [decision.scene for decision in run_smoother(rows, **options)]


def test_smoother_ignores_a_short_change_except_at_the_start():
    short_change = [BUS] * 5 + [0.7 * PARK + 0.1] * 5 + [BUS] * 5
    assert set(smooth_scenes(short_change)) == {"bus"}
    assert "park" in smooth_scenes(short_change, patient=False)
    assert set(smooth_scenes([BUS] * 5 + [PARK] * 2 + [BUS] * 2)) == {"bus"}
    assert smooth_scenes([BUS] * 5 + [PARK] * 5)[-1] == "park"
    assert smooth_scenes([BUS, PARK, PARK, PARK])[-1] == "park"
    assert smooth_scenes([None, PARK]) == ["silence", "park"]


def test_smoother_keeps_a_scene_through_an_ambiguous_minute_only_if_speech_is_detected():
    rows = [BUS] * 5 + [np.array([0.1, 0.4, 0.5])] * 30
    assert set(smooth_scenes(rows, speech_indices=range(5, 35))) == {"bus"}
    assert smooth_scenes(rows)[-1] == "uncertain"


def test_smoother_switches_to_a_scene_that_is_clear_despite_speech():
    assert smooth_scenes([BUS] * 5 + [PARK] * 6, speech_indices=range(11))[-1] == "park"


def test_smoother_releases_a_scene_for_out_of_distribution_audio():
    def predict_scene(mean):
        return ScenePrediction(BUS, is_in_distribution=mean[0] > 0.5)

    last = run_smoother([BUS] * 5 + [PARK] * 8, predict_scene=predict_scene)[-1]
    assert (last.scene, last.unfamiliar) == ("uncertain", True)


@given(st.integers(0, 10_000), st.sampled_from([0, 0.6, 0.9]))
def test_smoother_reports_the_ring_buffer_mean_and_is_uncertain_below_the_threshold(
    seed, threshold
):
    rng = np.random.default_rng(seed)
    rows = np.repeat(rng.dirichlet([0.3] * 3, 20), rng.integers(1, 8, 20), axis=0)
    speech_indices = np.flatnonzero(rng.random(len(rows)) < 0.4)
    for index, decision in enumerate(
        run_smoother(rows, speech_indices=speech_indices, threshold=threshold)
    ):
        mean = rows[max(0, index - 4) : index + 1].mean(axis=0)
        assert list(decision.probabilities.values()) == pytest.approx(mean)
        assert 0 <= decision.confidence <= 1
        expected = decision.nearest if decision.confidence >= threshold else "uncertain"
        assert decision.scene == expected


@pytest.mark.parametrize("threshold", [0, 0.6, 0.75])
def test_smoother_switches_to_a_scene_whose_mean_stays_above_the_threshold(threshold):
    rows = [BUS] * 50 + [0.22 * BUS + 0.78 * PARK] * 15
    assert smooth_scenes(rows, threshold=threshold)[-1] == "park"


def test_smoother_keeps_the_most_probable_scene_or_group_when_it_falls_below_the_threshold():
    rows = [BUS] * 5 + [np.array([0.45, 0.25, 0.3])] * 30
    last = run_smoother(rows)[-1]
    assert (last.scene, last.probabilities["bus"]) == ("bus", pytest.approx(0.45))
    assert last.confidence >= 0.6
    assert smooth_scenes(rows, patient=False)[-1] == "uncertain"
    rows = [np.array([0.5, 0.5, 0])] * 5 + [np.array([0.35, 0.35, 0.3])] * 30
    assert {(decision.scene, decision.group) for decision in run_smoother(rows)} == {
        ("uncertain", "vehicle")
    }


def test_smoother_ignores_a_short_digital_silence():
    assert set(smooth_scenes([BUS, None, BUS, None, None, None, BUS] * 9)) == {"bus"}
    assert smooth_scenes([BUS] * 6 + [None] * 5 + [PARK])[-3:] == ["bus", "silence", "park"]
    assert smooth_scenes([BUS] * 6 + [None, PARK], patient=False)[-2:] == ["silence", "park"]
