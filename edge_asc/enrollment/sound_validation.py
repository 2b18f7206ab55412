"""Cross-validates custom sounds on their recordings, and counts their false detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.examples import compute_recording_fingerprint
from edge_asc.enrollment.features import concatenate_rows
from edge_asc.enrollment.records import Enrollment, group_by_label, load_enrollments
from edge_asc.enrollment.sound_datasets import LabelledRecording
from edge_asc.enrollment.sound_scoring import (
    CUSTOM_SOUND_THRESHOLD,
    compute_row_similarities,
    find_event_intervals,
    predict_rows,
)
from edge_asc.enrollment.sounds import SoundFitter
from edge_asc.inference.detector_config import resolve_detector_configs
from edge_asc.model.custom_sounds import CustomSoundHead
from edge_asc.model.metadata import Metadata

_MAX_FOLDS = 5


class SoundValidation(NamedTuple):
    """How one custom sound's detector performs on a dataset.

    Attributes:
        label: The sound.
        tested_count: How many of its recordings were scored by a classifier fitted without them.
        missed_names: Those of them in which the sound was not detected.
        other_recording_count: The number of recordings of other sounds.
        confused_labels: The label of each of those in which this sound was detected.
        false_event_count: The number of its events in the background.
    """

    label: str
    tested_count: int
    missed_names: list[str]
    other_recording_count: int
    confused_labels: list[str]
    false_event_count: int


def validate_sounds(
    metadata: Metadata,
    labels: Sequence[str],
    recordings_by_label: Mapping[str, Sequence[LabelledRecording]],
    background: Sequence[np.ndarray],
    fitter: SoundFitter,
) -> list[SoundValidation]:
    """Validate some of a model's custom sounds.

    Args:
        metadata: The model after the enrollments.
        labels: The sounds to validate.
        recordings_by_label: The recordings that were enrolled.
        background: The enrollment rows of each stretch of background audio.
        fitter: The fitter of the sounds.
    """
    head = CustomSoundHead.from_metadata(metadata)
    names = list(metadata.custom_sounds)
    sound_columns = slice(len(names))
    is_stationary = np.array([sound.is_stationary for sound in metadata.custom_sounds.values()])
    recordings = [
        each for label_recordings in recordings_by_label.values() for each in label_recordings
    ]
    recording_labels = np.array([each.clip.label for each in recordings], str)
    is_detected = np.zeros((len(recordings), len(names)), bool)
    for index, (_, recording) in enumerate(recordings):
        probabilities = predict_rows(head, recording.rows[recording.is_scored], sound_columns)
        is_detected[index] = _is_detected_in_recording(probabilities, is_stationary)

    false_event_counts = _count_background_events(metadata, head, background)
    enrollments_by_label = group_by_label(load_enrollments(metadata))
    results = []
    for label in labels:
        index = names.index(label)
        own_recordings = recordings_by_label.get(label, [])
        outcomes = _cross_validate(own_recordings, enrollments_by_label[label], head, index, fitter)
        is_other = recording_labels != label
        results.append(
            SoundValidation(
                label=label,
                tested_count=len(outcomes),
                missed_names=[name for name, is_found in outcomes if not is_found],
                other_recording_count=int(is_other.sum()),
                confused_labels=recording_labels[is_other & is_detected[:, index]].tolist(),
                false_event_count=false_event_counts[index],
            )
        )
    return results


def _is_detected_in_recording(probabilities: np.ndarray, is_stationary: np.ndarray) -> np.ndarray:
    """Return whether each sound of (segments, sounds) probabilities is detected in the recording.

    A transient sound needs one segment, and a stationary sound the mean of all.
    """
    summaries = np.where(is_stationary, probabilities.mean(axis=0), probabilities.max(axis=0))
    return summaries >= CUSTOM_SOUND_THRESHOLD


def _cross_validate(
    recordings: Sequence[LabelledRecording],
    enrollments: Sequence[Enrollment],
    head: CustomSoundHead,
    index: int,
    fitter: SoundFitter,
) -> list[tuple[str, bool]]:
    """Return each testable recording's name, and whether a fit without it detects the sound there.

    The held-out classifier replaces column `index` of `head`, and competes with the others.
    """
    outcomes = []
    for fold_index in range(min(len(recordings), _MAX_FOLDS)):
        fold = recordings[fold_index::_MAX_FOLDS]
        fingerprints = {compute_recording_fingerprint(each.recording) for each in fold}
        remaining = [each for each in enrollments if each.fingerprint not in fingerprints]
        if not any(each.kind == "sound" for each in remaining):
            continue
        sound = fitter.fit_sound(remaining)
        biases = head.biases.copy()
        biases[index] = sound.bias
        fold_head = replace(head, biases=biases)
        weights = fitter.space.join_weights(sound)
        for clip, recording in fold:
            rows = recording.rows[recording.is_scored]
            similarities = compute_row_similarities(head, rows)
            similarities[:, index] = fitter.space.describe_rows(rows) @ weights
            probabilities = fold_head.compute_probabilities(similarities)[:, index]
            is_found = _is_detected_in_recording(probabilities, np.array(sound.is_stationary))
            outcomes.append((clip.display_name, bool(is_found)))
    return outcomes


def _count_background_events(
    metadata: Metadata, head: CustomSoundHead, background: Sequence[np.ndarray]
) -> list[int]:
    """Return each custom sound's number of events, with the stretches played back to back."""
    rows = concatenate_rows(background)
    if not len(rows):
        return [0] * len(metadata.custom_sounds)
    probabilities = predict_rows(head, rows, slice(len(metadata.custom_sounds)))
    segment_seconds = metadata.segment_seconds
    end_seconds = segment_seconds * np.arange(1, len(rows) + 1)
    configs = resolve_detector_configs(metadata)
    return [
        len(find_event_intervals(column, end_seconds, configs[name], segment_seconds))
        for name, column in zip(metadata.custom_sounds, probabilities.T, strict=True)
    ]
