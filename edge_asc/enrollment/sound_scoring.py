"""Scores enrollment rows with a model's custom sounds, as its scorer and detectors would."""

import numpy as np

from edge_asc.inference.detector_config import DetectorConfig
from edge_asc.inference.events import EventDetector
from edge_asc.model.custom_sounds import CustomSoundHead
from edge_asc.model.metadata import Metadata

CUSTOM_SOUND_THRESHOLD = 0.5  # The detection threshold of every custom sound's probability.

_BATCH_ROWS = 256  # Whitening a day of rows at once would need too much memory.
_UNUSED_PEAK_DB = 0.0  # The detector only reports the peak level, which is not needed here.


def compute_row_similarities(head: CustomSoundHead, rows: np.ndarray) -> np.ndarray:
    """Return the (segments, classifiers) logits of enrollment rows, before the bias."""
    return head.compute_similarities(rows["features"], rows["signature"])


def predict_rows(head: CustomSoundHead, rows: np.ndarray, columns: slice) -> np.ndarray:
    """Return the (segments, columns) probabilities of some classifiers for non-empty rows."""
    batches = np.array_split(rows, 1 + len(rows) // _BATCH_ROWS)
    return np.concatenate(
        [
            head.compute_probabilities(compute_row_similarities(head, batch))[:, columns].copy()
            for batch in batches
        ]
    )


def predict_custom_sound(metadata: Metadata, label: str, rows: np.ndarray) -> np.ndarray:
    """Return the (segments,) probabilities of one custom sound for non-empty enrollment rows."""
    index = list(metadata.custom_sounds).index(label)
    head = CustomSoundHead.from_metadata(metadata)
    return predict_rows(head, rows, slice(index, index + 1))[:, 0]


def find_suppressed_rows(metadata: Metadata, label: str, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which a network's sound is suppressed by half or more."""
    head = CustomSoundHead.from_metadata(metadata)
    assert head.suppression is not None
    is_suppressor = head.suppression[:, list(metadata.sounds).index(label)]
    return predict_rows(head, rows, slice(None)) @ is_suppressor >= CUSTOM_SOUND_THRESHOLD


def find_event_intervals(
    probabilities: np.ndarray,
    end_seconds: np.ndarray,
    config: DetectorConfig,
    segment_seconds: float,
) -> dict[float, float]:
    """Run an event detector over one sound's probabilities.

    Args:
        probabilities: (segments,).
        end_seconds: The increasing time of each segment's end, with shape (segments,).
        config: The settings of the detector.
        segment_seconds: The duration of one segment.

    Returns:
        The end of each event by its start, in time order and on the clock of `end_seconds`.
    """
    if probabilities.max(initial=0) < config.threshold:
        return {}
    # A gap that outlasts the hold time ends an event, though no segment within it says so.
    max_step_seconds = config.hold_seconds + segment_seconds
    gap_indices = np.flatnonzero(np.diff(end_seconds) > max_step_seconds) + 1
    end_by_start = {}
    for indices in np.split(np.arange(len(probabilities)), gap_indices):
        detector = EventDetector("", config, segment_seconds)
        for probability, now in zip(
            probabilities[indices].tolist(), end_seconds[indices].tolist(), strict=True
        ):
            event = detector.update(probability, _UNUSED_PEAK_DB, now)
            if event:
                start = round(now - event.age, 3)
                end_by_start[start] = start + event.seconds
    return end_by_start
