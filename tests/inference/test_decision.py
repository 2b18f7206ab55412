from dataclasses import replace

import numpy as np
import pytest

from edge_asc.inference.decision import DecisionPolicy
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.metadata import DecisionConfig
from edge_asc.model.records import CustomSceneRecord
from edge_asc.model.scoring import ScenePrediction
from edge_asc.utils.errors import EdgeAscError

METADATA = replace(
    read_model(BUNDLED_MODEL).metadata,
    labels=("bus", "tram", "park"),
    doubt=DecisionConfig(threshold=0.6, group_threshold=0.8),
)


def make_decision(probabilities, is_in_distribution=True, metadata=METADATA):
    prediction = ScenePrediction(np.array(probabilities), is_in_distribution)
    return DecisionPolicy(metadata).make_decision(prediction)


def test_policy_keeps_probabilities_and_a_confident_group_for_an_uncertain_scene():
    decision = make_decision([0.5, 0.4, 0.1])
    assert (decision.scene, decision.group, decision.confidence) == ("uncertain", "vehicle", 0.5)
    assert decision.probabilities == {"bus": 0.5, "tram": 0.4, "park": 0.1}
    assert make_decision([0.3, 0.3, 0.4]).group == "uncertain"


def test_policy_gives_a_custom_scene_the_group_of_the_kept_scenes():
    custom_scenes = CustomSceneRecord(
        labels=("cooking",),
        kept_labels=("bus", "park"),
        weights=[],
        biases=[],
        prototypes=[],
        level_model=None,
        radii=(),
    )
    metadata = replace(METADATA, labels=("bus", "park", "cooking"), custom_scenes=[custom_scenes])
    decision = make_decision([0.001, 0.009, 0.99], metadata=metadata)
    assert (decision.scene, decision.group) == ("cooking", "outdoor")


def test_policy_is_uncertain_for_out_of_distribution_audio():
    decision = make_decision([1.0, 0.0, 0.0], is_in_distribution=False)
    assert (decision.scene, decision.group) == ("uncertain", "uncertain")
    assert decision.unfamiliar and not make_decision([0.4, 0.3, 0.3]).unfamiliar


def test_policy_gives_no_group_if_a_label_has_none():
    assert (
        make_decision([1.0, 0, 0], metadata=replace(METADATA, labels=("bus", "b", "c"))).group
        is None
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", 0),
        ("threshold", 66),
        ("threshold", float("nan")),
        ("group_threshold", -0.1),
        ("patience", float("inf")),
        ("average", "votes"),
    ],
)
def test_decision_config_rejects_an_invalid_value_by_key(name, value):
    with pytest.raises(EdgeAscError, match=f"doubt.{name} is"):
        DecisionConfig(**{name: value})


def test_decision_config_accepts_integers_and_numpy_scalars():
    config = DecisionConfig(threshold=np.float32(0.5), temperature=np.float64(2), patience=6)
    assert (config.threshold, config.temperature, config.patience) == (0.5, 2, 6)
