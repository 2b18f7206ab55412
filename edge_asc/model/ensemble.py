"""A scorer that combines several models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from edge_asc.model.metadata import DecisionConfig, Metadata
from edge_asc.model.records import DetectorSettings
from edge_asc.model.scoring import ScenePrediction, Scorer, SegmentScores, score_blank_segment
from edge_asc.utils.errors import EdgeAscError

Vote = Literal["mean", "weighted"]

# The weight of the mean probabilities in a weighted vote, which is just enough to break a tie.
# It is also added to each member's weight, so that the weights cannot all be zero.
_TIE_BREAK_WEIGHT = 1e-6


class Ensemble:
    """Combines scorers that have the same labels, front end and segment length.

    A sound's probability and threshold are the means over the members that detect it.

    Args:
        members: The scorers. The ensemble's labels are in the order of the first.
        vote: "mean" averages the members' probabilities. With "weighted", each member votes for
            its most probable scene with the weight of its validation accuracy, and the
            probabilities are the fractions of the vote.
        names: What error messages call the members. The default is "model 1", "model 2" and so on.

    Raises:
        EdgeAscError: If the members are incompatible, or if a weighted vote has a member without
            a validation accuracy.
    """

    def __init__(
        self, members: Sequence[Scorer], vote: Vote = "mean", names: Sequence[object] = ()
    ) -> None:
        names = names or [f"model {index + 1}" for index in range(len(members))]
        member_metadata = [member.metadata for member in members]
        _validate_compatibility(member_metadata, names)
        self.metadata = _merge_metadata(member_metadata)
        self._members = members
        self._vote = vote
        self._weights = _compute_member_weights(member_metadata, vote, names)
        self._label_orders = [
            [metadata.labels.index(label) for label in self.metadata.labels]
            for metadata in member_metadata
        ]
        # A model with custom scenes has more scene scores than labels.
        score_widths = [score_blank_segment(member).scenes.shape[1] for member in members]
        self._split_indices = np.cumsum(score_widths)[:-1]
        self._sound_averaging = _build_sound_averaging_matrix(member_metadata, self.metadata)

    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score a batch of (segments, frames, bands) float32 log-mel.

        The members' scene scores and embeddings are concatenated, and their sounds averaged.
        """
        member_scores = [member.compute_scores(log_mel) for member in self._members]
        return SegmentScores(
            scenes=np.hstack([scores.scenes for scores in member_scores]),
            sounds=np.hstack([scores.sounds for scores in member_scores]) @ self._sound_averaging,
            embeddings=np.hstack([scores.embeddings for scores in member_scores]),
        )

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Combine the members' predictions from the mean of `SegmentScores.scenes`."""
        member_scores = np.split(mean_scene_scores, self._split_indices)
        probability_rows = []
        in_distribution_flags = []
        for member, scores, order in zip(
            self._members, member_scores, self._label_orders, strict=True
        ):
            prediction = member.predict_scene(scores)
            probability_rows.append(prediction.probabilities[order])
            in_distribution_flags.append(prediction.is_in_distribution)
        probabilities = np.array(probability_rows)
        mean_probabilities = self._weights @ probabilities
        is_in_distribution = bool(self._weights @ in_distribution_flags > 0.5)
        if self._vote == "mean":
            return ScenePrediction(mean_probabilities, is_in_distribution)

        votes = np.bincount(probabilities.argmax(axis=1), self._weights, len(mean_probabilities))
        votes += _TIE_BREAK_WEIGHT * (mean_probabilities - votes)
        # Members can be unanimous with low confidence, so the threshold applies to their mean
        # probability of the winner as well.
        is_confident = bool(mean_probabilities[votes.argmax()] >= self.metadata.doubt.threshold)
        return ScenePrediction(votes, is_in_distribution and is_confident)


def _validate_compatibility(member_metadata: list[Metadata], names: Sequence[object]) -> None:
    for name, metadata in zip(names, member_metadata, strict=True):
        difference = _describe_difference(metadata, member_metadata[0])
        if difference:
            raise EdgeAscError(
                f"{name} and {names[0]} have different {difference}",
                "combine models that share them",
            )


def _describe_difference(first: Metadata, second: Metadata) -> str | None:
    """Name the first property that prevents an ensemble, or return None if there is none."""
    unshared_labels = set(first.labels) ^ set(second.labels)
    if unshared_labels:
        return f"labels (only one has {min(unshared_labels)})"
    if first.frontend != second.frontend:
        return "front-end settings"
    if first.segment_frames != second.segment_frames:
        return "segment lengths"
    return None


def _compute_member_weights(
    member_metadata: list[Metadata], vote: Vote, names: Sequence[object]
) -> np.ndarray:
    """Return weights that sum to 1: equal, or by validation accuracy for the "weighted" vote."""
    weights = np.ones(len(member_metadata))
    if vote == "weighted":
        for index, metadata in enumerate(member_metadata):
            if metadata.validation_accuracy is None:
                cause = f"{names[index]} has no validation accuracy to weigh its vote by"
                raise EdgeAscError(cause, "use --vote mean")
            weights[index] = metadata.validation_accuracy + _TIE_BREAK_WEIGHT
    return weights / weights.sum()


def _build_sound_averaging_matrix(member_metadata: list[Metadata], merged: Metadata) -> np.ndarray:
    """Return the matrix that maps the members' concatenated sound scores to each sound's mean."""
    member_sounds = [name for metadata in member_metadata for name in metadata.sounds]
    is_same_sound = np.array(member_sounds, str)[:, None] == np.array(list(merged.sounds), str)
    return is_same_sound / is_same_sound.sum(axis=0)


def _merge_metadata(member_metadata: list[Metadata]) -> Metadata:
    """Sum the costs, average the thresholds, join the terms, and take the rest from the first."""
    configs = [metadata.doubt for metadata in member_metadata]
    decision_config = DecisionConfig(
        threshold=sum(config.threshold for config in configs) / len(configs),
        group_threshold=sum(config.group_threshold for config in configs) / len(configs),
        patience=max(config.patience for config in configs),
    )
    detector_settings: dict[str, DetectorSettings] = {}
    for metadata in reversed(member_metadata):
        detector_settings |= metadata.detector_settings
    thresholds_by_sound: dict[str, list[float]] = {}
    for metadata in member_metadata:
        for name, threshold in metadata.sounds.items():
            thresholds_by_sound.setdefault(name, []).append(threshold)
    notices = [notice for metadata in member_metadata for notice in metadata.terms]
    devices = {device for metadata in member_metadata for device in metadata.training_devices}
    return replace(
        member_metadata[0],
        parameters=sum(metadata.parameters for metadata in member_metadata),
        macs=sum(metadata.macs for metadata in member_metadata),
        recipe=" + ".join(metadata.recipe for metadata in member_metadata),
        doubt=decision_config,
        validation_accuracy=None,
        terms=tuple(dict.fromkeys(notices)),
        training_devices=tuple(sorted(devices)),
        detector_settings=detector_settings,
        sounds={name: float(np.mean(values)) for name, values in thresholds_by_sound.items()},
    )
