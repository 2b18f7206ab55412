"""Scoring custom sounds from the embedding and the spectral signature.

`edge_asc.enrollment` fits their classifiers, and `edge_asc.export` rebuilds `CustomSoundHead` as
TFLite operators.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import ScenePrediction, Scorer, SegmentScores, sigmoid
from edge_asc.model.signature import compute_signatures
from edge_asc.model.whitening import Whitening


@dataclass(frozen=True)
class CustomSoundHead:
    """A model's logistic classifiers as arrays: its custom sounds, and then its suppressors.

    Attributes:
        embedding_whitening: The whitening of the embedding.
        embedding_weights: (embedding_size, classifiers).
        signature_whitening: The whitening of the signature, or None if no classifier uses it.
        signature_weights: (bands, classifiers). A classifier that does not use it has zeros.
        biases: (classifiers,).
        exclusive_groups: A (classifiers,) mask of 0 and 1 for each group of two or more sounds of
            which only the best match may be detected in a segment.
        output_indices: For each of `Metadata.sounds`, its index among the network's sounds
            followed by the classifiers.
        suppression: (classifiers, sounds), with 1 where a classifier suppresses a sound. It is
            None if the model has no suppressors.
    """

    embedding_whitening: Whitening
    embedding_weights: np.ndarray
    signature_whitening: Whitening | None
    signature_weights: np.ndarray
    biases: np.ndarray
    exclusive_groups: list[np.ndarray]
    output_indices: np.ndarray
    suppression: np.ndarray | None

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> Self:
        """Build the head of a model for which `Metadata.has_sound_classifiers` is true."""
        records = list(metadata.custom_sounds.values())
        suppressed_names = [""] * len(records)
        for name, suppressors in metadata.suppressors.items():
            records += suppressors
            suppressed_names += [name] * len(suppressors)
        suppression = np.equal.outer(suppressed_names, list(metadata.sounds)).astype(np.float32)

        statistics = metadata.embedding_statistics
        signature_whitening = None
        if statistics and any(record.signature_weights for record in records):
            signature_whitening = Whitening.from_bytes(statistics.signature_whitening)
        zeros = [0.0] * metadata.frontend.bands
        signature_weights = [record.signature_weights or zeros for record in records]

        # A transient sound can occur during a stationary one, so the two kinds do not compete.
        groups = [
            [record.is_exclusive and record.nature == nature for record in records]
            for nature in ("brief", "lasting")
        ]
        # A custom sound that has the name of a network's sound comes later, and so replaces it.
        source_names = [*metadata.strip_customisation().sounds, *metadata.custom_sounds]
        index_by_name = {name: index for index, name in enumerate(source_names)}
        return cls(
            embedding_whitening=Whitening.from_metadata(metadata),
            embedding_weights=np.array([record.weights for record in records], np.float32).T,
            signature_whitening=signature_whitening,
            signature_weights=np.array(signature_weights, np.float32).T,
            biases=np.array([record.bias for record in records], np.float32),
            exclusive_groups=[np.array(group, np.float32) for group in groups if sum(group) > 1],
            output_indices=np.array([index_by_name[name] for name in metadata.sounds]),
            suppression=suppression if metadata.suppressors else None,
        )

    def compute_similarities(
        self, embeddings: np.ndarray, signatures: np.ndarray | None
    ) -> np.ndarray:
        """Return the (segments, classifiers) logits before the bias.

        Args:
            embeddings: (segments, embedding_size).
            signatures: (segments, bands). It may be None if `signature_whitening` is.
        """
        similarities = self.embedding_whitening.transform(embeddings) @ self.embedding_weights
        if self.signature_whitening is not None and signatures is not None:
            similarities += self.signature_whitening.transform(signatures) @ self.signature_weights
        return similarities

    def compute_probabilities(self, similarities: np.ndarray) -> np.ndarray:
        """Map (segments, classifiers) similarities to probabilities, which are 0 if outmatched."""
        logits = similarities + self.biases
        probabilities = sigmoid(logits)
        for group in self.exclusive_groups:
            best_match = (similarities * (logits >= 0) * group).max(axis=1, keepdims=True)
            probabilities *= 1 - group * (similarities < best_match)
        return probabilities

    def merge_sounds(self, network_sounds: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the (segments, sounds) probabilities, in the order of `Metadata.sounds`.

        Args:
            network_sounds: The (segments, network sounds) probabilities of the network.
            probabilities: The result of `compute_probabilities`.
        """
        sounds = np.hstack([network_sounds, probabilities])[:, self.output_indices]
        if self.suppression is None:
            return sounds
        return sounds * np.maximum(1 - probabilities @ self.suppression, 0)


class CustomSoundScorer:
    """Applies a model's `CustomSoundHead` to the sound scores of `inner`.

    Args:
        inner: The scorer to wrap.
        metadata: The metadata of the whole model, with at least one custom sound or suppressor.
    """

    def __init__(self, inner: Scorer, metadata: Metadata) -> None:
        self.metadata = replace(metadata, enrollments=[])  # Scoring needs none, and they are large.
        self._inner = inner
        self._head = CustomSoundHead.from_metadata(metadata)

    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score a batch of (segments, frames, bands) float32 log-mel."""
        head = self._head
        scores = self._inner.compute_scores(log_mel)
        signatures = compute_signatures(log_mel) if head.signature_whitening else None
        similarities = head.compute_similarities(scores.embeddings, signatures)
        probabilities = head.compute_probabilities(similarities)
        return scores._replace(sounds=head.merge_sounds(scores.sounds, probabilities))

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Return the prediction of the wrapped scorer."""
        return self._inner.predict_scene(mean_scene_scores)
