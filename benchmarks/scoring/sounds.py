"""Measure how well the embedding separates sounds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.scoring.folds import Fold
from benchmarks.scoring.held_out_sets import HeldOutSets
from benchmarks.scoring.peer import fit_linear_classifiers
from benchmarks.scoring.trials import score_trials
from edge_asc.model.scoring import NetworkScorer


def score_esc50(
    folds: Sequence[Fold], models: Sequence[NetworkScorer], sets_by_fold: Mapping[int, HeldOutSets]
) -> dict[str, float]:
    """Return each system's ESC-50 accuracy with a linear probe on the clips' mean embeddings.

    The probe is trained on the clips that the fold trained on, and tested on the others. The
    result is for the best regularisation strength.

    Args:
        folds: The folds to test on.
        models: The model of each of those folds.
        sets_by_fold: The test sets of every fold, which together hold all the ESC-50 clips.
    """
    clips = []
    log_mels = []
    peer_embeddings = {}
    for sets in sets_by_fold.values():
        for peer_trial, log_mel in zip(
            sets.peer_trials["sounds"], sets.log_mels["sounds"], strict=True
        ):
            if peer_trial.clip.path.parent.name == "esc50":
                clips.append(peer_trial.clip)
                log_mels.append(log_mel)
                peer_embeddings[peer_trial.clip] = peer_trial.embedding

    hits: dict[str, list[np.ndarray]] = defaultdict(list)  # (strengths, clips) for each fold.
    for fold, model in zip(folds, models, strict=True):
        trials = score_trials(model, clips, log_mels)
        labels = np.array([trial.clip.label for trial in trials])
        test_recordings = {clip.recording for clip in fold.test_sounds}
        is_test = np.array([trial.clip.recording in test_recordings for trial in trials])
        embeddings_by_system = {
            "edge-asc": np.array([trial.scores.embeddings.mean(axis=0) for trial in trials]),
            "YAMNet": np.array([peer_embeddings[trial.clip] for trial in trials]),
        }
        for system, embeddings in embeddings_by_system.items():
            probes = fit_linear_classifiers(embeddings[~is_test], labels[~is_test].tolist())
            predicted = np.array([probe.predict(embeddings[is_test]) for probe in probes])
            hits[system].append(predicted == labels[is_test])
    return {
        system: float(np.hstack(fold_hits).mean(axis=1).max()) for system, fold_hits in hits.items()
    }
