"""Sound detection metrics: precision, recall and F1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_asc.datasets.clips import Clip, Span
from edge_asc.evaluation.detections import Detections

_MIN_OVERLAP_SECONDS = 1e-3  # Anything shorter is rounding error.


@dataclass
class DetectionCount:
    """The counts of one sound, in segments or in clips. A ratio of zero to zero is 0.

    Attributes:
        true_positives: How many are both detected and labelled.
        detected: How many the sound is detected in.
        labelled: How many are labelled with the sound.
    """

    true_positives: int = 0
    detected: int = 0
    labelled: int = 0

    def add_trials(self, is_detected: np.ndarray, is_labelled: np.ndarray) -> None:
        """Count more segments or clips, given as two boolean vectors of equal length."""
        self.true_positives += int((is_detected & is_labelled).sum())
        self.detected += int(is_detected.sum())
        self.labelled += int(is_labelled.sum())

    @property
    def precision(self) -> float:
        """The fraction of the detections that are labelled."""
        return self.true_positives / max(1, self.detected)

    @property
    def recall(self) -> float:
        """The fraction of the labelled segments or clips that are detected."""
        return self.true_positives / max(1, self.labelled)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.true_positives / max(1, self.detected + self.labelled)


def build_segment_targets(
    annotations: Iterable[Clip], names: Sequence[str], detections: Detections
) -> np.ndarray:
    """Convert one recording's sound annotations to labels for each segment.

    Args:
        annotations: The labelled spans of the recording.
        names: The sounds to report.
        detections: Gives the recording's segments.

    Returns:
        A boolean (segments, names) matrix of whether a span of the sound overlaps the segment.
    """
    targets = np.zeros_like(detections.is_detected)
    for annotation in annotations:
        if annotation.span and annotation.label in names:
            has_overlap = _measure_overlaps(detections, annotation.span) > _MIN_OVERLAP_SECONDS
            targets[:, names.index(annotation.label)] |= has_overlap
    return targets


def find_clip_detections(detections: Detections, span: Span | None) -> np.ndarray:
    """Return a boolean (names,) vector of whether each sound is detected in a clip.

    A segment belongs to a span if they share at least half of the shorter one.

    Args:
        detections: The detections in the clip's whole file.
        span: The clip's interval of the file, or None for all of it.
    """
    is_detected = detections.is_detected
    if span:
        segment_seconds = detections.end_seconds - detections.start_seconds
        min_overlaps = np.minimum(segment_seconds, span.end - span.start) / 2
        overlaps = _measure_overlaps(detections, span)
        is_detected = is_detected[overlaps > min_overlaps - _MIN_OVERLAP_SECONDS]
    return is_detected.any(axis=0)


def _measure_overlaps(detections: Detections, span: Span) -> np.ndarray:
    """Return the seconds that each segment shares with `span`; negative if they are apart."""
    overlap_starts = np.maximum(detections.start_seconds, span.start)
    return np.minimum(detections.end_seconds, span.end) - overlap_starts
