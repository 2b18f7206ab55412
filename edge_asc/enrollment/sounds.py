"""Fits the classifier of a custom sound to its enrollments.

A custom sound is a direction among descriptors, and a threshold on the similarity to it. It is
transient, like a doorbell, or stationary, like a dishwasher. Teaching one has four steps:

1. `recording_windows` and `salience` find the event in each recording.
2. `descriptors` describes the event's windows.
3. `thresholds` sets the threshold from negatives.
4. `salience.infer_nature` decides, once, whether the sound is transient or stationary.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from edge_asc.enrollment.descriptors import DescriptorSpace, is_tonal
from edge_asc.enrollment.records import Enrollment
from edge_asc.enrollment.series import compute_moving_mean, dilate_mask, select_evenly
from edge_asc.enrollment.thresholds import INSTANCE_RATIO, RULES, choose_threshold
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import CustomSoundRecord, DetectorSettings, SoundNature, to_rounded_list
from edge_asc.model.scoring import l2_normalize

_BACKGROUND_SAMPLE_ROWS = 2000  # This bounds the cost of a fit, however long the background is.
_NEGATIVE_PENALTY = 2.0  # How strongly the direction turns away from the negatives' means.
_PHASE_RIDGE = 0.1  # A phase with about this share of the examples gets half of the full weight.
# A suppressor needs a closer match than a custom sound, because true instances of the network's
# sound resemble the false detection too.
_SUPPRESSOR_Z_SCORE = 7.0


class SoundFitter:
    """Fits custom sounds against one background.

    Args:
        metadata: The metadata of the model that produced the rows.
        background_rows: Enrollment rows of other audio at that location, one for each segment, in
            time order. They may be empty, and may contain unlabelled instances of any sound.

    Attributes:
        space: The model's descriptors.

    Raises:
        EdgeAscError: If the model has no statistics of its embedding.
    """

    def __init__(self, metadata: Metadata, background_rows: np.ndarray) -> None:
        self.space = DescriptorSpace(metadata)
        sample = select_evenly(background_rows, _BACKGROUND_SAMPLE_ROWS)
        self._background = self.space.describe_rows(sample)
        stride = len(background_rows) / len(sample) if len(sample) else 1
        self._background_hop_seconds = stride * metadata.segment_seconds

    def fit_sound(self, enrollments: Sequence[Enrollment]) -> CustomSoundRecord:
        """Fit one sound's direction and threshold.

        Args:
            enrollments: All of the sound's enrollments, oldest first, with its counterexamples.

        Returns:
            A logistic classifier whose probability is 0.5 at the threshold.
        """
        nature = _get_nature(enrollments)
        rule = RULES[nature]
        example_sets = self._describe_enrollments(enrollments, "sound")
        counterexample_sets = self._describe_enrollments(enrollments, "not")
        examples = np.concatenate(example_sets)
        centroid = compute_centroid(example_sets)
        if nature == "lasting":
            centroid = balance_phases(centroid, example_sets)

        # Exclude unlabelled instances from the negatives, and their fainter surroundings too.
        instance_similarity = INSTANCE_RATIO * np.median(examples @ centroid)
        mean_length = max(1, round(rule.instance_seconds / self._background_hop_seconds))
        similarities = compute_moving_mean(self._background @ centroid, mean_length)
        is_instance = similarities >= instance_similarity
        guard_length = round(rule.guard_seconds / self._background_hop_seconds)
        negatives = self._background[~dilate_mask(is_instance, guard_length)]

        direction = _turn_away(centroid, [negatives, *counterexample_sets])
        if nature == "brief" and is_tonal(enrollments):
            direction = self.space.emphasise_signature(direction)
        # A stationary sound's detector averages over segments, so one close segment is harmless.
        counterexample_similarities = [
            (each @ direction).mean() if nature == "lasting" else (each @ direction).max()
            for each in counterexample_sets
        ]
        threshold = choose_threshold(
            rule,
            general_deviation=self.space.estimate_general_deviation(direction),
            background_similarities=negatives @ direction,
            counterexample_similarity=max(counterexample_similarities, default=-1),
            example_similarity=float(np.median(examples @ direction)),
        )
        weights, signature_weights, bias = self._convert_to_logistic(direction, threshold, nature)
        return CustomSoundRecord(
            weights=weights,
            signature_weights=signature_weights,
            bias=bias,
            nature=nature,
            detector_settings=_merge_detector_settings(enrollments, nature),
            enrollment_count=len(enrollments),
            is_exclusive=True,
        )

    def fit_suppressor(self, counterexample: Enrollment) -> CustomSoundRecord:
        """Fit the classifier that recognises one false detection of a network's sound."""
        descriptors = self.space.describe_enrollment(counterexample)
        direction = compute_centroid([descriptors])
        threshold = min(
            _SUPPRESSOR_Z_SCORE * self.space.estimate_general_deviation(direction),
            INSTANCE_RATIO * float(np.median(descriptors @ direction)),
        )
        weights, signature_weights, bias = self._convert_to_logistic(direction, threshold, "brief")
        return CustomSoundRecord(weights=weights, signature_weights=signature_weights, bias=bias)

    def _describe_enrollments(
        self, enrollments: Sequence[Enrollment], kind: str
    ) -> list[np.ndarray]:
        """Return the (rows, descriptor size) descriptors of each enrollment of that `kind`."""
        return [self.space.describe_enrollment(each) for each in enrollments if each.kind == kind]

    def _convert_to_logistic(
        self, direction: np.ndarray, threshold: float, nature: SoundNature
    ) -> tuple[list[float], list[float], float]:
        """Return the stored weights of the embedding and of the signature, and the bias."""
        width = RULES[nature].sigmoid_width
        embedding_weights, signature_weights = self.space.split_direction(direction / width)
        return (
            to_rounded_list(embedding_weights),
            to_rounded_list(signature_weights) if signature_weights.any() else [],
            round(-threshold / width, 4),
        )


def compute_centroid(descriptor_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean direction of non-empty sets of descriptors, weighting each set equally."""
    set_directions = [l2_normalize(descriptors.mean(axis=0)) for descriptors in descriptor_sets]
    return l2_normalize(np.mean(set_directions, axis=0))


def balance_phases(centroid: np.ndarray, example_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Turn `centroid` towards the examples that it matches least, by ridge regression.

    A machine's cycle has phases that sound different, and their mean lies near the longest one.
    """
    second_moment = np.mean([each.T @ each / len(each) for each in example_sets], axis=0)
    ridge = _PHASE_RIDGE * np.eye(len(centroid))
    return l2_normalize(np.linalg.solve(second_moment + ridge, centroid))


def _get_nature(enrollments: Sequence[Enrollment]) -> SoundNature:
    """Return the nature that was decided most recently."""
    newest = next(
        each for each in reversed(enrollments) if each.fitted_sound or each.kind == "sound"
    )
    if newest.fitted_sound:
        return newest.fitted_sound.nature
    return _get_implied_nature(newest.detector_settings)


def _get_implied_nature(settings: DetectorSettings) -> SoundNature:
    return "lasting" if "mean_seconds" in settings else "brief"


def _merge_detector_settings(
    enrollments: Sequence[Enrollment], nature: SoundNature
) -> DetectorSettings:
    """Return the maximum of each setting over the enrollments of one nature."""
    merged: dict[str, float] = {}
    for enrollment in enrollments:
        if _get_implied_nature(enrollment.detector_settings) == nature:
            for key, value in cast(dict[str, float], enrollment.detector_settings).items():
                merged[key] = max(merged.get(key, value), value)
    return cast(DetectorSettings, merged)


def _turn_away(centroid: np.ndarray, negative_sets: list[np.ndarray]) -> np.ndarray:
    """Turn `centroid` away from the mean of each set of negatives. A set may be empty."""
    means = np.array([each.sum(axis=0) / max(1, len(each)) for each in negative_sets])
    means *= centroid != 0  # Examples without signatures must not gain weights for them.
    # By the Woodbury identity, this is (I + penalty * means.T @ means)^-1 @ centroid.
    gram = means @ means.T + np.eye(len(means)) / _NEGATIVE_PENALTY
    return l2_normalize(centroid - means.T @ np.linalg.solve(gram, means @ centroid))
