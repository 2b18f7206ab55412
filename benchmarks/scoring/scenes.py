"""Scene accuracy on each test set, for a model and for the peer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.scoring.peer import PeerTrial, fit_linear_classifiers
from benchmarks.scoring.trials import Table, Trial
from edge_asc.datasets.clips import Clip
from edge_asc.evaluation.scores import bootstrap_proportion
from edge_asc.model.scoring import NetworkScorer

NON_SCENE_SETS = ("sounds", "voices")  # The test sets whose labels are not scenes.

PeerTrialsByFold = Mapping[int, Mapping[str, Sequence[PeerTrial]]]  # Then by test set.


def measure_accuracy(model: NetworkScorer, trials: Sequence[Trial]) -> dict[str, float]:
    """Return the top-1 accuracy on whole trials, with a 95% interval over recordings."""
    predictions = [model.metadata.labels[trial.mean_scene_scores.argmax()] for trial in trials]
    return _bootstrap_accuracy([trial.clip for trial in trials], predictions)


def get_pooled_name(set_name: str) -> str:
    """Return the name of the set that a subset belongs to: "mistreated" for "mistreated: gate"."""
    return set_name.partition(":")[0]


def measure_peer_accuracy(fold_numbers: Sequence[int], peer_trials: PeerTrialsByFold) -> Table:
    """Return the peer's accuracy on each pooled test set, at its best regularisation for that set.

    Each fold's classifier is trained on the test sets of all the other folds. So it gets as many
    hours of scenes as the network, including speech, music, microphones and degradations.

    Args:
        fold_numbers: The folds to test on.
        peer_trials: The trials of every fold.
    """
    # Predicted labels by test set, and then by the index of the classifier.
    predictions: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    clips: dict[str, list[Clip]] = defaultdict(list)
    for fold_number in fold_numbers:
        classifiers = _fit_on_other_folds(fold_number, peer_trials)
        for set_name, trials in peer_trials[fold_number].items():
            if set_name in NON_SCENE_SETS:
                continue
            pooled_name = get_pooled_name(set_name)
            clips[pooled_name] += [trial.clip for trial in trials]
            embeddings = np.array([trial.embedding for trial in trials])
            for index, classifier in enumerate(classifiers):
                predictions[pooled_name][index] += classifier.predict(embeddings).tolist()
    table = {}
    for name, candidates in predictions.items():
        results = [_bootstrap_accuracy(clips[name], labels) for labels in candidates.values()]
        table[name] = max(results, key=lambda result: result["accuracy"])
    return table


def _fit_on_other_folds(
    test_fold_number: int, peer_trials: PeerTrialsByFold
) -> list[LogisticRegression]:
    training_trials: list[PeerTrial] = []
    for number, trials_by_set in peer_trials.items():
        if number == test_fold_number:
            continue
        for set_name, trials in trials_by_set.items():
            if set_name not in NON_SCENE_SETS and "excerpts" not in set_name:
                training_trials += trials
    embeddings = np.array([trial.embedding for trial in training_trials])
    return fit_linear_classifiers(embeddings, [trial.clip.label for trial in training_trials])


def _bootstrap_accuracy(clips: Sequence[Clip], predictions: Sequence[str]) -> dict[str, Any]:
    hits = [label in clip.accepted_labels for clip, label in zip(clips, predictions, strict=True)]
    return dict(bootstrap_proportion(hits, [clip.recording for clip in clips]))
