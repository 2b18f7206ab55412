"""Fits custom scenes: a linear classifier, calibrated by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.cross_validation import CrossValidation, cross_validate
from edge_asc.enrollment.discriminant import fit_discriminant
from edge_asc.enrollment.records import Enrollment, group_by_label
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.custom_scenes import CustomSceneClassifier
from edge_asc.model.feature_rows import get_speech_flags
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import to_rounded_list
from edge_asc.model.whitening import create_whitener

MIN_SCENE_SEGMENTS = 2  # Cross-validation needs one to fit and one to hold out.

_MAX_SPEECH_FRACTION = 0.75  # Above this, a scene is fitted with its speech segments.

# Audio beyond a scene's radius, a cosine distance from its prototypes, is out of distribution.
# These values were tuned with benchmarks/scoring/custom_scenes.py.
_BASE_RADIUS = 0.06
_WITHIN_SCENE_WEIGHT = 0.6  # Of the median distance of the scene's held-out windows.
_BETWEEN_SCENE_WEIGHT = 0.25  # Of the distance to the nearest other scene.
_MAX_BETWEEN_SCENE_DISTANCE = 0.9  # Also the value for a model's only scene.
_LEAKED_SCENE_EXTRA_RADIUS = 0.05  # A single recording understates how much a scene varies.
_MAX_RADIUS = 0.75
_SPEECH_RADIUS_GROWTH = 0.35  # The fraction added to a radius when every segment has speech.
# Without embedding statistics, the embeddings lie closer together and speech dominates them. The
# radii are then scaled by this factor, and do not grow with speech.
_UNWHITENED_RADIUS_SCALE = 0.78


class SceneFit(NamedTuple):
    """The result of fitting a model's custom scenes.

    Attributes:
        enrollments: The scene enrollments that were fitted.
        classifier: The calibrated classifier.
        validation: Its held-out outputs.
    """

    enrollments: Sequence[Enrollment]
    classifier: CustomSceneClassifier
    validation: CrossValidation


def fit_custom_scenes(enrollments: Sequence[Enrollment], metadata: Metadata) -> SceneFit:
    """Fit and calibrate a classifier for the enrolled scenes.

    Args:
        enrollments: Scene enrollments, with at least `MIN_SCENE_SEGMENTS` for each label.
        metadata: The underlying model. Its labels remain as the fallback for unfamiliar audio.
    """
    labels = tuple(sorted(group_by_label(enrollments)))
    window_length = get_ring_buffer_length(metadata)
    training_set = _prepare_training_set(enrollments, metadata)
    classifier = fit_discriminant(training_set, labels, window_length)
    validation = cross_validate(training_set, labels, window_length)

    is_whitened = metadata.embedding_statistics is not None
    radius_scale = 1.0 if is_whitened else _UNWHITENED_RADIUS_SCALE
    calibrated = replace(
        classifier,
        radii=tuple(to_rounded_list(radius_scale * _compute_radii(classifier, validation))),
        temperature=validation.fit_temperature(),
        speech_radius_growth=_SPEECH_RADIUS_GROWTH if is_whitened else 0.0,
        kept_labels=metadata.labels,
    )
    return SceneFit(enrollments=enrollments, classifier=calibrated, validation=validation)


def is_mostly_speech(enrollments: Sequence[Enrollment]) -> bool:
    """Return True if one scene has too few segments without speech to be fitted on those alone."""
    speech_flags = np.concatenate([get_speech_flags(each.features) for each in enrollments])
    speech_free_count = len(speech_flags) - speech_flags.sum()
    return speech_flags.mean() > _MAX_SPEECH_FRACTION or speech_free_count < MIN_SCENE_SEGMENTS


def _prepare_training_set(
    enrollments: Sequence[Enrollment], metadata: Metadata
) -> list[Enrollment]:
    """Whiten the embeddings, and drop the speech segments of scenes that have enough others."""
    speech_labels = {
        label for label, group in group_by_label(enrollments).items() if is_mostly_speech(group)
    }
    whiten = create_whitener(metadata)
    training_set = []
    for enrollment in enrollments:
        features = enrollment.features
        if enrollment.label not in speech_labels:
            features = features[get_speech_flags(features) == 0]
        if len(features):
            training_set.append(replace(enrollment, features=whiten(features)))
    return training_set


def _compute_radii(classifier: CustomSceneClassifier, validation: CrossValidation) -> np.ndarray:
    """Return each scene's maximum cosine distance, from its spread and its nearest neighbour."""
    class_means = np.array([prototypes[0] for prototypes in classifier.prototypes])
    class_count = len(class_means)
    # Adding the identity excludes each scene's distance to itself.
    pairwise_distances = 1 - class_means @ class_means.T + np.eye(class_count)
    between_scenes = pairwise_distances.min(axis=1, initial=_MAX_BETWEEN_SCENE_DISTANCE)
    within_scene = np.array(
        [
            np.median(validation.distances[validation.targets == index])
            for index in range(class_count)
        ]
    )
    radii = (
        _BASE_RADIUS + _WITHIN_SCENE_WEIGHT * within_scene + _BETWEEN_SCENE_WEIGHT * between_scenes
    )
    radii += _LEAKED_SCENE_EXTRA_RADIUS * np.isin(classifier.labels, list(validation.leaked_labels))
    return np.minimum(radii, _MAX_RADIUS)
