"""Scene prediction as TFLite operators. It mirrors `NetworkScorer` and `CustomSceneScorer`.

As in the runtime there are two steps, so that firmware can average over segments between them:
`compute_scene_features` describes one segment, and `predict_scenes` classifies a mean of those.
"""

from typing import NamedTuple

import numpy as np

from edge_asc.export.builder import LARGE_VALUE, Tensor, concatenate
from edge_asc.export.network import NetworkTensors
from edge_asc.model.custom_scenes import (
    BLEND_DISTANCE,
    MAX_CUSTOM_PROBABILITY,
    CustomSceneClassifier,
)
from edge_asc.model.feature_rows import EXTRA_COLUMN_COUNT, SPEECH_SEGMENT_WEIGHT
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import SceneLevelModel

_LEVEL_OUTLIER_DISTANCE = 1e3  # Stands in for an infinite cosine distance.
_MIN_DIVISOR = 1e-12


class SceneTensors(NamedTuple):
    """The prediction for each row of features.

    Attributes:
        probabilities: Shape (rows, scenes).
        is_unfamiliar: A (rows, 1) mask that is 1 for audio unlike all of the custom scenes. It is
            None if the model keeps the network's scenes, because all audio is then in distribution.
    """

    probabilities: Tensor
    is_unfamiliar: Tensor | None


def compute_level_db(log_mel: Tensor, metadata: Metadata) -> Tensor:
    """Return the (1, 1) level of a (frames, bands) segment, as `extract_segment_features` does."""
    frame_count, band_count = log_mel.shape
    totals = log_mel.sum(0, keepdims=True)
    ranks = (totals.reshape(band_count, 1) - totals).mask_positive().sum(1)
    is_above_median = (ranks - band_count // 2).clip(0, 1)
    median_total = (totals - is_above_median * LARGE_VALUE).amax(1, keepdims=True)
    return median_total * (metadata.frontend.db_per_unit / frame_count)


def compute_scene_features(
    network: NetworkTensors, level_db: Tensor | None, metadata: Metadata
) -> Tensor:
    """Return the (1, features) values of one segment that are averaged for `predict_scenes`.

    Args:
        network: The network's outputs.
        level_db: The result of `compute_level_db`, or None if the model has no custom scenes.
        metadata: The metadata of the whole model.

    Returns:
        The speech-weighted feature row if there are custom scenes, then the network's scene scores.
    """
    scores = network.scene_logits
    if metadata.doubt.average == "probabilities":
        scores = scores.softmax()
    if level_db is None or network.embedding is None:
        return scores

    graph = scores.graph
    row = concatenate([network.embedding, level_db, graph.add_constant([[1]])], axis=1)
    thresholds = metadata.strip_customisation().sounds
    if network.sounds and thresholds.get("speech"):
        speech = network.sounds.take([list(thresholds).index("speech")], axis=1)
        row *= (thresholds["speech"] - speech).mask_positive().maximum(SPEECH_SEGMENT_WEIGHT)
    return concatenate([row, scores], axis=1)


def predict_scenes(mean_features: Tensor, metadata: Metadata) -> SceneTensors:
    """Classify each row of (rows, features) means of `compute_scene_features`."""
    if not metadata.custom_scenes:
        return SceneTensors(_calibrate_probabilities(mean_features, metadata), None)

    row_width = len(metadata.custom_scenes[0].weights) + EXTRA_COLUMN_COUNT
    prediction = None
    if metadata.network_labels:
        network_probabilities = _calibrate_probabilities(mean_features[:, row_width:], metadata)
        prediction = SceneTensors(network_probabilities, None)
    for record in metadata.custom_scenes:
        classifier = CustomSceneClassifier.from_record(record)
        kept = prediction if classifier.kept_labels else None
        prediction = _predict_custom_scenes(mean_features, classifier, kept)
    assert prediction is not None
    return prediction


def _calibrate_probabilities(mean_scores: Tensor, metadata: Metadata) -> Tensor:
    """Convert (rows, scenes) mean scene scores to temperature-scaled probabilities."""
    if metadata.doubt.average == "probabilities":
        mean_scores = (mean_scores + _MIN_DIVISOR).apply_operator("LOG")
    return mean_scores.softmax(metadata.doubt.temperature)


def _predict_custom_scenes(
    mean_features: Tensor, classifier: CustomSceneClassifier, kept: SceneTensors | None
) -> SceneTensors:
    """Return the custom scenes' prediction, blended with `kept`, the inner scorer's, if given.

    This mirrors `CustomSceneScorer.predict_scene`.
    """
    probabilities, excess_distance = _match_scene(mean_features, classifier)
    if kept is None:
        return SceneTensors(probabilities, excess_distance.mask_positive())

    labels = list(dict.fromkeys(classifier.kept_labels + classifier.labels))
    blend = (excess_distance * (-1 / BLEND_DISTANCE)).sigmoid().minimum(MAX_CUSTOM_PROBABILITY)
    weighted = concatenate([(1 - blend) * kept.probabilities, blend * probabilities], axis=1)
    blended = weighted @ np.equal.outer(classifier.kept_labels + classifier.labels, labels)
    if kept.is_unfamiliar is None:
        return SceneTensors(blended, None)
    return SceneTensors(blended, kept.is_unfamiliar * excess_distance.mask_positive())


def _match_scene(mean_features: Tensor, classifier: CustomSceneClassifier) -> tuple[Tensor, Tensor]:
    """Mirror `match_scene`; return (rows, scenes) probabilities and (rows, 1) excess distances."""
    embedding_size = len(classifier.weights)
    direction = mean_features[:, :embedding_size].l2_normalize()
    mean_weight = mean_features.take([embedding_size + 1], axis=1).maximum(_MIN_DIVISOR)
    level_db = mean_features.take([embedding_size], axis=1) / mean_weight
    speech_fraction = (1 - mean_weight) / (1 - SPEECH_SEGMENT_WEIGHT)

    logits = (direction @ classifier.weights + classifier.biases) / classifier.temperature
    radii = (speech_fraction * classifier.speech_radius_growth + 1) * classifier.radii
    excess_distances = _compute_distances(direction, classifier) - radii
    if classifier.level_model is not None:
        logits += _compute_level_logits(level_db, classifier.level_model)
    is_near_any = (radii * -0.5 - excess_distances).amax(1, keepdims=True).mask_positive()
    logits -= excess_distances.mask_positive() * (is_near_any * LARGE_VALUE)

    if classifier.level_model is not None:
        min_levels_db, max_levels_db = np.transpose(classifier.level_model.ranges_db)
        is_outlier = (min_levels_db - level_db).maximum(level_db - max_levels_db).mask_positive()
        excess_distances += is_outlier * _LEVEL_OUTLIER_DISTANCE
    is_not_best = (logits.amax(1, keepdims=True) - logits).mask_positive()
    best_excess_distance = (excess_distances - is_not_best * LARGE_VALUE).amax(1, keepdims=True)
    return logits.softmax(), best_excess_distance


def _compute_distances(direction: Tensor, classifier: CustomSceneClassifier) -> Tensor:
    """Return the (rows, scenes) cosine distances to each scene's nearest prototype."""
    counts = np.array([len(prototypes) for prototypes in classifier.prototypes])
    first_indices = np.cumsum(counts) - counts
    # A scene with fewer prototypes than another repeats its own, which keeps their maximum.
    indices = first_indices[:, np.newaxis] + np.arange(counts.max()) % counts[:, np.newaxis]
    similarities = direction @ np.concatenate(classifier.prototypes).T
    return 1 - similarities.take(indices, axis=1).amax(2)


def _compute_level_logits(level_db: Tensor, level_model: SceneLevelModel) -> Tensor:
    """Return the (rows, scenes) log-likelihoods of (rows, 1) levels, up to a constant.

    This mirrors `SceneLevelModel.compute_logits`.
    """
    z_scores = (level_db - level_model.means_db) / level_model.spread_db
    return (z_scores * z_scores * 0.5 + 1).apply_operator("LOG") * -1.5
