"""Turns recordings into the enrollments of a sound: its examples, and its counterexamples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_asc.enrollment.features import SIGNATURE_STEP_DB, compute_fingerprint
from edge_asc.enrollment.recording_windows import Recording
from edge_asc.enrollment.records import Enrollment, create_scene_enrollment
from edge_asc.enrollment.salience import (
    RecordingAnalysis,
    Room,
    differs_from_room,
    drop_background_recordings,
    select_stationary_examples,
    select_transient_examples,
)
from edge_asc.enrollment.series import compute_moving_mean, count_longest_run, select_evenly
from edge_asc.enrollment.sounds import compute_centroid
from edge_asc.model.records import DetectorSettings, EnrollmentKind

# A window with this similarity to a sound resembles it, though perhaps too little to be detected.
MIN_RESEMBLANCE = 0.35

_MAX_EXAMPLES = 150  # For each enrollment.

_TRANSIENT_HOLD_SECONDS = 10.0
_STATIONARY_BASE_HOLD_SECONDS = 60
_HOLD_PER_PAUSE_SECOND = 1.5
_MEAN_SECONDS_RANGE = (4.0, 20.0)
_STATIONARY_RELEASE = 0.7


def create_transient_enrollments(
    label: str, analyses: Sequence[RecordingAnalysis], room: Room | None
) -> dict[Recording, Enrollment]:
    """Return an enrollment of the event in each recording that has one.

    A recording in which nothing stands out may be trimmed to the event. It is used if it differs
    from the room, and resembles the events of the other recordings.
    """
    analyses = drop_background_recordings(analyses)
    masks = {
        analysis.recording: select_transient_examples(analysis, analysis.is_salient)
        for analysis in analyses
        if analysis.is_salient.any()
    }
    events = [
        each.descriptors[masks[each.recording]] for each in analyses if each.recording in masks
    ]
    centroid = compute_centroid(events) if events else None
    enrollments = {}
    for analysis in analyses:
        recording = analysis.recording
        if recording not in masks and differs_from_room(analysis, room):
            is_candidate = np.ones(len(recording.rows), bool)
            if centroid is not None:
                is_candidate = analysis.descriptors @ centroid >= MIN_RESEMBLANCE
            if is_candidate.any():
                masks[recording] = select_transient_examples(analysis, is_candidate)
        if recording in masks:
            settings = DetectorSettings(hold_seconds=_TRANSIENT_HOLD_SECONDS)
            enrollments[recording] = _create_enrollment(
                label, "sound", recording, masks[recording], settings
            )
    return enrollments


def create_stationary_enrollments(
    label: str, analyses: Sequence[RecordingAnalysis], room: Room | None
) -> dict[Recording, Enrollment]:
    """Return an enrollment of each recording that has more than the room's own sound."""
    usable = [each for each in analyses if each.is_salient.any() or differs_from_room(each, room)]
    total_seconds = sum(analysis.recording.seconds for analysis in usable)
    mean_seconds = float(np.clip(round(total_seconds / 3), *_MEAN_SECONDS_RANGE))
    enrollments = {}
    for analysis in usable:
        recording = analysis.recording
        is_example = select_stationary_examples(analysis, room)
        pause_seconds = _measure_longest_pause(analysis, is_example, mean_seconds)
        settings = DetectorSettings(
            mean_seconds=mean_seconds,
            min_seconds=mean_seconds / 2,
            release=_STATIONARY_RELEASE,
            hold_seconds=_STATIONARY_BASE_HOLD_SECONDS + _HOLD_PER_PAUSE_SECOND * pause_seconds,
        )
        enrollments[recording] = _create_enrollment(label, "sound", recording, is_example, settings)
    return enrollments


def create_counterexample(
    label: str, recording: Recording, is_false_detection: np.ndarray
) -> Enrollment:
    """Return a negative enrollment of the windows in a non-empty (windows,) mask."""
    return _create_enrollment(label, "not", recording, is_false_detection, DetectorSettings())


def compute_recording_fingerprint(recording: Recording) -> str:
    """Return the digest that identifies a recording's audio, which is the same as for a scene."""
    return compute_fingerprint(
        recording.rows[recording.is_segment] if recording.is_segment.any() else recording.rows
    )


def _create_enrollment(
    label: str,
    kind: EnrollmentKind,
    recording: Recording,
    mask: np.ndarray,
    settings: DetectorSettings,
) -> Enrollment:
    """Return an enrollment of at most `_MAX_EXAMPLES` evenly spaced windows from `mask`."""
    rows = recording.rows[select_evenly(np.flatnonzero(mask), _MAX_EXAMPLES)]
    fingerprint = compute_recording_fingerprint(recording)
    return replace(
        create_scene_enrollment(label, rows),
        signatures=rows["signature"].astype(np.float32) * SIGNATURE_STEP_DB,
        kind=kind,
        detector_settings=settings,
        fingerprint=fingerprint,
        recording_id=fingerprint,
    )


def _measure_longest_pause(
    analysis: RecordingAnalysis, is_example: np.ndarray, mean_seconds: float
) -> float:
    """Return the longest time, in seconds, for which a stationary sound is absent mid-recording."""
    hop_seconds = analysis.recording.hop_seconds
    similarities = analysis.descriptors @ compute_centroid([analysis.descriptors[is_example]])
    mean_similarities = compute_moving_mean(similarities, max(1, round(mean_seconds / hop_seconds)))
    is_active = mean_similarities >= np.median(similarities[is_example]) / 2
    return round(count_longest_run(~np.trim_zeros(is_active)) * hop_seconds)
