"""Predicting custom scenes from embedding and level. `edge_asc.enrollment` fits the classifier."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from edge_asc.model.feature_rows import (
    EXTRA_COLUMN_COUNT,
    SPEECH_SEGMENT_WEIGHT,
    apply_speech_weights,
    extract_segment_features,
    get_embeddings,
    get_levels_db,
    get_speech_weights,
)
from edge_asc.model.records import CustomSceneRecord, SceneLevelModel, to_rounded_list
from edge_asc.model.scoring import (
    ScenePrediction,
    Scorer,
    SegmentScores,
    l2_normalize,
    sigmoid,
    softmax,
)
from edge_asc.model.whitening import create_whitener

# The scale, as a cosine distance, of the sigmoid that blends custom scenes into the kept scenes.
BLEND_DISTANCE = 0.015
# The kept scenes retain some probability, because the scene group is computed from them.
MAX_CUSTOM_PROBABILITY = 1 - 1e-6


class SceneMatch(NamedTuple):
    """How well some audio matches the custom scenes.

    Attributes:
        probabilities: (scenes,), in the order of the classifier's labels.
        excess_distance: The cosine distance to the most probable scene, less that scene's radius.
            It is infinite if the level is out of range. Above 0, the audio is out of distribution.
    """

    probabilities: np.ndarray
    excess_distance: float


@dataclass(frozen=True)
class CustomSceneClassifier:
    """A linear classifier of L2-normalised mean embeddings, with prototypes to reject outliers.

    Attributes:
        labels: The custom scenes.
        weights: (embedding_size, scenes).
        biases: (scenes,).
        prototypes: For each scene, (prototypes, embedding_size) unit vectors of enrolled audio.
        level_model: None if the enrollments show that level does not separate the scenes.
        radii: For each scene, the maximum cosine distance to its nearest prototype.
        temperature: The divisor of the linear classifier's logits.
        speech_radius_growth: The fraction by which the radii grow if every segment has speech.
        kept_labels: The scenes of the underlying model, if it still predicts them.
    """

    labels: tuple[str, ...]
    weights: np.ndarray
    biases: np.ndarray
    prototypes: list[np.ndarray]
    level_model: SceneLevelModel | None
    radii: tuple[float, ...] = ()
    temperature: float = 1.0
    speech_radius_growth: float = 0.0
    kept_labels: tuple[str, ...] = ()

    def compute_distances(self, direction: np.ndarray) -> np.ndarray:
        """Return the cosine distance from a unit vector to each scene's nearest prototype."""
        similarities = [(prototypes @ direction).max() for prototypes in self.prototypes]
        return 1 - np.array(similarities)

    def match_scene(self, mean_row: np.ndarray) -> SceneMatch:
        """Classify some segments.

        Args:
            mean_row: The mean of their feature rows, after whitening and `apply_speech_weights`.
        """
        mean_weight = get_speech_weights(mean_row).item()
        direction = l2_normalize(get_embeddings(mean_row))
        level_db = get_levels_db(mean_row).item() / mean_weight
        speech_fraction = (1 - mean_weight) / (1 - SPEECH_SEGMENT_WEIGHT)

        logits = (direction @ self.weights + self.biases) / self.temperature
        if self.level_model is not None:
            logits = logits + self.level_model.compute_logits(level_db)
        distances = self.compute_distances(direction)
        radii = np.array(self.radii) * (1 + self.speech_radius_growth * speech_fraction)
        # The linear classifier misses a scene's rare sounds, which its prototypes cover. Close to
        # any prototype, only the scenes within their radius remain candidates.
        if (distances < radii / 2).any():
            logits = np.where(distances <= radii, logits, -np.inf)

        best_index = int(logits.argmax())
        excess_distance = float(distances[best_index] - radii[best_index])
        if self.level_model is not None:
            min_level_db, max_level_db = self.level_model.ranges_db[best_index]
            if not min_level_db <= level_db <= max_level_db:
                excess_distance = np.inf
        return SceneMatch(softmax(logits), excess_distance)

    def to_record(self) -> CustomSceneRecord:
        """Return the stored form, whose arrays are rounded to four decimals."""
        return CustomSceneRecord(
            labels=self.labels,
            weights=to_rounded_list(self.weights),
            biases=to_rounded_list(self.biases),
            prototypes=[to_rounded_list(prototypes) for prototypes in self.prototypes],
            level_model=self.level_model,
            radii=self.radii,
            temperature=self.temperature,
            speech_radius_growth=self.speech_radius_growth,
            kept_labels=self.kept_labels,
        )

    @classmethod
    def from_record(cls, record: CustomSceneRecord) -> Self:
        """Build the classifier from its stored form."""
        return cls(
            labels=record.labels,
            weights=np.array(record.weights),
            biases=np.array(record.biases),
            prototypes=[np.array(prototypes) for prototypes in record.prototypes],
            level_model=record.level_model,
            radii=record.radii,
            temperature=record.temperature,
            speech_radius_growth=record.speech_radius_growth,
            kept_labels=record.kept_labels,
        )


class CustomSceneScorer:
    """Predicts a custom scene if the audio matches one, and otherwise the kept scenes of `inner`.

    Its scene scores are the whitened, speech-weighted feature row, followed by those of `inner`.

    Args:
        inner: The scorer to wrap.
        record: The custom scene classifier.
    """

    def __init__(self, inner: Scorer, record: CustomSceneRecord) -> None:
        labels = tuple(dict.fromkeys(record.kept_labels + record.labels))
        custom_scenes = [*inner.metadata.custom_scenes, record]
        self.metadata = replace(inner.metadata, labels=labels, custom_scenes=custom_scenes)
        self._inner = inner
        self._classifier = CustomSceneClassifier.from_record(record)
        self._custom_label_indices = [labels.index(label) for label in record.labels]
        self._row_width = len(record.weights) + EXTRA_COLUMN_COUNT
        self._whiten = create_whitener(self.metadata)

    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score a batch of (segments, frames, bands) float32 log-mel."""
        scores = self._inner.compute_scores(log_mel)
        rows = extract_segment_features(log_mel, scores, self.metadata)
        weighted_rows = apply_speech_weights(self._whiten(rows))
        return scores._replace(scenes=np.hstack([weighted_rows, scores.scenes]))

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Predict the scene from the mean of `SegmentScores.scenes` over some segments."""
        match = self._classifier.match_scene(mean_scene_scores[: self._row_width])
        matches_custom_scene = match.excess_distance <= 0
        if not self._classifier.kept_labels:
            return ScenePrediction(match.probabilities, matches_custom_scene)

        kept = self._inner.predict_scene(mean_scene_scores[self._row_width :])
        blend = float(sigmoid(np.array(-match.excess_distance / BLEND_DISTANCE)))
        custom_probability = min(blend, MAX_CUSTOM_PROBABILITY)
        probabilities = np.zeros(len(self.metadata.labels))
        probabilities[: len(kept.probabilities)] = (1 - custom_probability) * kept.probabilities
        probabilities[self._custom_label_indices] += custom_probability * match.probabilities
        return ScenePrediction(probabilities, matches_custom_scene or kept.is_in_distribution)
