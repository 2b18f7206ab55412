"""Fits a scene classifier by linear discriminant analysis, which needs little data or time."""

from collections.abc import Sequence

import numpy as np
from more_itertools import map_reduce

from edge_asc.enrollment.records import Enrollment, group_by_label
from edge_asc.enrollment.windows import compute_window_means, select_farthest_points
from edge_asc.model.custom_scenes import CustomSceneClassifier
from edge_asc.model.feature_rows import get_embeddings, get_levels_db
from edge_asc.model.records import SceneLevelModel
from edge_asc.model.scoring import l2_normalize

# A few recordings give a poor covariance estimate, so it is shrunk towards the identity.
_COVARIANCE_SHRINKAGE = 0.6
_MIN_COVARIANCE_TRACE = 1e-2

# Limits of the standard deviation of level between the recordings of one scene. A lower value is
# raised to the minimum. From the maximum up, level is ignored.
_MIN_LEVEL_SPREAD_DB = 4.0
_MAX_LEVEL_SPREAD_DB = 8.0
# If the scenes' levels deviate by less than this, the recordings may have been normalised.
_MIN_LEVEL_SEPARATION_DB = 3.0
# A scene accepts levels this far beyond its quietest and loudest enrolled windows.
_LEVEL_MARGIN_DB = 12.0


def fit_discriminant(
    enrollments: Sequence[Enrollment], labels: tuple[str, ...], window_length: int
) -> CustomSceneClassifier:
    """Fit the weights, prototypes and level model of a classifier, with equal class priors.

    Args:
        enrollments: Scene enrollments, with at least one for each label.
        labels: The scenes, in the order of the classifier's outputs.
        window_length: Segments that the listener averages for one decision.

    Returns:
        An uncalibrated classifier, whose radii and temperature are not yet set.
    """
    enrollments_by_label = group_by_label(enrollments)
    class_means = []
    prototypes = []
    covariance = np.zeros(1)  # Broadcasts to (width, width), in float64.
    for label in labels:
        embeddings = [get_embeddings(each.features) for each in enrollments_by_label[label]]
        directions = l2_normalize(np.concatenate(embeddings))
        centroid = directions.mean(axis=0)
        deviations = directions - centroid
        covariance = covariance + deviations.T @ deviations / len(directions) / len(labels)
        class_mean = l2_normalize(centroid)
        class_means.append(class_mean)
        prototypes.append(_select_prototypes(class_mean, embeddings, window_length))

    # Scale to a mean variance of 1, so that a temperature fitted on folds suits the full fit.
    width = len(covariance)
    covariance = covariance * width / max(np.trace(covariance), _MIN_COVARIANCE_TRACE)
    covariance = (1 - _COVARIANCE_SHRINKAGE) * covariance + _COVARIANCE_SHRINKAGE * np.eye(width)
    means = np.array(class_means)
    weights = np.linalg.solve(covariance, means.T)
    return CustomSceneClassifier(
        labels=labels,
        weights=weights,
        biases=-(means * weights.T).sum(axis=1) / 2,
        prototypes=prototypes,
        level_model=_fit_level_model(enrollments, labels, window_length),
    )


def _select_prototypes(
    class_mean: np.ndarray, embeddings: list[np.ndarray], window_length: int
) -> np.ndarray:
    """Return the class mean followed by the directions of the scene's outlying windows.

    A scene can be multimodal, as a kitchen is when idle and busy, so the mean is not enough.
    """
    window_means = [compute_window_means(each, window_length) for each in embeddings]
    directions = l2_normalize(np.concatenate(window_means))
    outliers = select_farthest_points(directions, class_mean[None], max_count=len(directions))
    return np.vstack([class_mean, directions[outliers]])


def _fit_level_model(
    enrollments: Sequence[Enrollment], labels: Sequence[str], window_length: int
) -> SceneLevelModel | None:
    """Fit each scene's level, or return None if the audio may not be from one fixed microphone.

    Live enrollments always are. Recordings are assumed to be if each scene's level is consistent
    between recordings, and the scenes differ from each other by more than that.
    """
    enrollments_by_label = group_by_label(enrollments)
    means_db = []
    deviations_db: list[float] = []
    ranges_db = []
    for label in labels:
        levels_by_recording = map_reduce(
            enrollments_by_label[label],
            keyfunc=lambda enrollment: enrollment.recording_id,
            valuefunc=lambda enrollment: get_levels_db(enrollment.features),
            reducefunc=np.concatenate,
        )
        recordings = levels_by_recording.values()
        recording_means_db = np.array([levels.mean() for levels in recordings], np.float64)
        means_db.append(float(recording_means_db.mean()))
        deviations_db.extend(recording_means_db - recording_means_db.mean())
        window_means = [compute_window_means(levels, window_length) for levels in recordings]
        window_levels_db = np.concatenate(window_means).tolist()
        lowest_db = min(window_levels_db) - _LEVEL_MARGIN_DB
        highest_db = max(window_levels_db) + _LEVEL_MARGIN_DB
        ranges_db.append([lowest_db, highest_db])

    degrees_of_freedom = max(1, len(deviations_db) - len(labels))
    spread_db = float(np.sqrt(np.square(deviations_db).sum() / degrees_of_freedom))
    known_devices = {enrollment.device for enrollment in enrollments} - {""}
    min_separation_db = max(spread_db, _MIN_LEVEL_SEPARATION_DB)
    are_separated = len(labels) == 1 or np.std(means_db, ddof=1) > min_separation_db
    is_informative = len(known_devices) < 2 and are_separated and spread_db < _MAX_LEVEL_SPREAD_DB
    if not is_informative and not all(enrollment.is_live for enrollment in enrollments):
        return None
    return SceneLevelModel(
        means_db=means_db, spread_db=max(spread_db, _MIN_LEVEL_SPREAD_DB), ranges_db=ranges_db
    )
