"""Calibrate confidence on held-out trials, and measure the resulting coverage and precision."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.scoring.trials import Trial
from edge_asc.datasets.clips import Clip
from edge_asc.inference.decision import Decision, DecisionPolicy
from edge_asc.model.scoring import NetworkScorer, calibrate_probabilities
from edge_asc.utils.labels import GROUP_BY_SCENE, UNCERTAIN

TARGET_PRECISION = 0.88  # Of the scenes that are named from 10 s windows.

_TEMPERATURES = np.arange(0.2, 3, 0.05).round(2).tolist()


def fit_decision_config(model: NetworkScorer, trials: Sequence[Trial]) -> dict[str, float]:
    """Fit two fields of the model's `DecisionConfig`.

    Returns:
        "temperature", the maximum-likelihood temperature, and "threshold", the lowest confidence
        threshold that then reaches `TARGET_PRECISION`, or 1 if none does.
    """
    mean_scores = np.array([trial.mean_scene_scores for trial in trials])
    true_indices = np.array([model.metadata.labels.index(trial.clip.label) for trial in trials])

    def compute_probabilities(temperature: float) -> np.ndarray:
        config = replace(model.metadata.doubt, temperature=temperature)
        return calibrate_probabilities(mean_scores, config)

    def compute_log_likelihood(temperature: float) -> float:
        return np.log(compute_probabilities(temperature)[range(len(trials)), true_indices]).sum()

    temperature = max(_TEMPERATURES, key=compute_log_likelihood)
    confidences = compute_probabilities(temperature).max(axis=1)
    is_correct = mean_scores.argmax(axis=1) == true_indices
    for threshold in np.arange(0, confidences.max(), 0.01).round(2).tolist():
        if is_correct[confidences >= threshold].mean() >= TARGET_PRECISION:
            return {"temperature": temperature, "threshold": threshold}
    return {"temperature": temperature, "threshold": 1.0}


def summarise_decisions(clips: Sequence[Clip], decisions: Sequence[Decision]) -> dict[str, float]:
    """Return the coverage ("named") and precision ("right") of scenes and of scene groups.

    Args:
        clips: The clip that each decision is about.
        decisions: The decisions.
    """
    scene_hits = []
    group_hits = []
    for clip, decision in zip(clips, decisions, strict=True):
        if decision.scene != UNCERTAIN:
            scene_hits.append(decision.scene in clip.accepted_labels)
        if decision.group != UNCERTAIN:
            group_hits.append(decision.group == GROUP_BY_SCENE.get(clip.label))
    return {
        "scene named": len(scene_hits) / len(decisions),
        "scene right": sum(scene_hits) / max(1, len(scene_hits)),
        "wrong scene named": scene_hits.count(False) / len(decisions),
        "group named": len(group_hits) / len(decisions),
        "group right": sum(group_hits) / max(1, len(group_hits)),
    }


def measure_coverage(model: NetworkScorer, trials: Sequence[Trial]) -> dict[str, float]:
    """Make one decision for each whole trial, and return `summarise_decisions` of them."""
    policy = DecisionPolicy(model.metadata)
    decisions = [
        policy.make_decision(model.predict_scene(trial.mean_scene_scores)) for trial in trials
    ]
    return summarise_decisions([trial.clip for trial in trials], decisions)
