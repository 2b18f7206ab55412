"""Cross-validation of custom scenes, grouped by recording, for calibration and for the report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_asc.enrollment.discriminant import fit_discriminant
from edge_asc.enrollment.records import Enrollment, group_by_label
from edge_asc.enrollment.windows import compute_window_means
from edge_asc.model.feature_rows import get_embeddings, get_levels_db
from edge_asc.model.scoring import l2_normalize, softmax

CUSTOM_SCENE_THRESHOLD = 0.6  # The decision threshold of a model with only custom scenes.

_FOLD_COUNT = 4
_LABEL_SMOOTHING = 0.02  # Keeps a perfect score on a few recordings from implying certainty.


@dataclass(frozen=True)
class CrossValidation:
    """The outputs for each window, from a classifier that was fitted without it.

    Attributes:
        leaked_labels: Scenes with too few recordings to fill two folds. They were scored on parts
            of recordings that were also fitted, which overstates their accuracy.
        targets: The index of the true scene, with shape (windows,).
        logits: Logits from the embedding, with shape (windows, scenes).
        level_logits: Logits from the level, with the same shape. Zero where level is ignored.
        distances: Cosine distance to the true scene's nearest prototype, with shape (windows,).
    """

    leaked_labels: set[str]
    targets: np.ndarray
    logits: np.ndarray
    level_logits: np.ndarray
    distances: np.ndarray

    def fit_temperature(self) -> float:
        """Return the temperature of `logits` with the lowest cross-entropy, by grid search."""
        class_count = self.logits.shape[1]
        one_hot = np.eye(class_count)[self.targets]
        smoothed_targets = one_hot * (1 - _LABEL_SMOOTHING) + _LABEL_SMOOTHING / class_count
        temperatures = np.geomspace(0.001, 10, 81)
        log_likelihoods = [
            (smoothed_targets * np.log(softmax(self.logits / temperature) + 1e-300)).sum()
            for temperature in temperatures
        ]
        return float(temperatures[np.argmax(log_likelihoods)])

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return the (true scene, predicted scene) matrix, whose rows each sum to 1.

        A window in which no scene reaches the threshold is divided by its probabilities.
        """
        probabilities = softmax(self.logits / self.fit_temperature() + self.level_logits)
        is_predicted = probabilities >= CUSTOM_SCENE_THRESHOLD
        votes = np.where(is_predicted.any(axis=1, keepdims=True), is_predicted, probabilities)
        class_count = votes.shape[1]
        return np.array([votes[self.targets == index].mean(axis=0) for index in range(class_count)])

    def compute_accuracy(self) -> float:
        """Return the accuracy over all windows, from 0 to 1."""
        recalls = self.compute_confusion_matrix().diagonal()
        return float(np.average(recalls, weights=np.bincount(self.targets)))


def cross_validate(
    enrollments: Sequence[Enrollment], labels: tuple[str, ...], window_length: int
) -> CrossValidation:
    """Score every window once, with a classifier that was fitted on the other folds.

    Args:
        enrollments: Scene enrollments, with at least two segments for each label.
        labels: The scenes, in the order of the classifier's outputs.
        window_length: Segments that the listener averages for one decision.
    """
    folds, leaked_labels = _split_into_folds(enrollments)
    targets = []
    logits = []
    level_logits = []
    distances = []
    for held_out in folds:
        training_set = [each for fold in folds if fold is not held_out for each in fold]
        classifier = fit_discriminant(training_set, labels, window_length)
        for enrollment in held_out:
            target = labels.index(enrollment.label)
            for window_mean in compute_window_means(enrollment.features, window_length):
                direction = l2_normalize(get_embeddings(window_mean))
                targets.append(target)
                logits.append(direction @ classifier.weights + classifier.biases)
                distances.append(classifier.compute_distances(direction)[target])
                if classifier.level_model:
                    level_db = float(get_levels_db(window_mean))
                    level_logits.append(classifier.level_model.compute_logits(level_db))
                else:
                    level_logits.append(np.zeros(len(labels)))
    return CrossValidation(
        leaked_labels=leaked_labels,
        targets=np.array(targets),
        logits=np.array(logits),
        level_logits=np.array(level_logits),
        distances=np.array(distances),
    )


def _split_into_folds(enrollments: Sequence[Enrollment]) -> tuple[list[list[Enrollment]], set[str]]:
    """Return the non-empty folds, and the labels whose recordings had to be split between folds.

    A recording belongs to one fold, even if its spans have different labels.
    """
    folds: list[list[Enrollment]] = [[] for _ in range(_FOLD_COUNT)]
    fold_by_recording: dict[str, int] = {}
    leaked_labels = set()
    for label, label_enrollments in group_by_label(enrollments).items():
        recording_ids = list(dict.fromkeys(each.recording_id for each in label_enrollments))
        _assign_folds(recording_ids, fold_by_recording)
        if len({fold_by_recording[recording_id] for recording_id in recording_ids}) > 1:
            for enrollment in label_enrollments:
                folds[fold_by_recording[enrollment.recording_id]].append(enrollment)
        else:
            leaked_labels.add(label)
            features = np.concatenate([each.features for each in label_enrollments])
            parts = np.array_split(features, min(_FOLD_COUNT, len(features)))
            for fold, part in zip(folds, parts, strict=False):
                fold.append(replace(label_enrollments[0], features=part))
    return [fold for fold in folds if fold], leaked_labels


def _assign_folds(recording_ids: list[str], fold_by_recording: dict[str, int]) -> None:
    """Add one label's unassigned recordings to `fold_by_recording`, each in its smallest fold."""
    fold_sizes = Counter(
        fold_by_recording[recording_id]
        for recording_id in recording_ids
        if recording_id in fold_by_recording
    )
    for recording_id in recording_ids:
        if recording_id not in fold_by_recording:
            smallest_fold = min(range(_FOLD_COUNT), key=lambda fold: fold_sizes[fold])
            fold_by_recording[recording_id] = smallest_fold
            fold_sizes[smallest_fold] += 1
