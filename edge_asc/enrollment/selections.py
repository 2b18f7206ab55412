"""Enrollment from a selection of the audio that a listener has buffered."""

from dataclasses import replace

import numpy as np

from edge_asc.enrollment.buffer import BufferSnapshot
from edge_asc.enrollment.custom_model import fit_custom_model, require_min_segments
from edge_asc.enrollment.descriptors import DescriptorSpace, add_signature_statistics
from edge_asc.enrollment.examples import (
    MIN_RESEMBLANCE,
    create_counterexample,
    create_stationary_enrollments,
    create_transient_enrollments,
)
from edge_asc.enrollment.features import get_detection_flags
from edge_asc.enrollment.recording_windows import Recording, create_buffered_recording
from edge_asc.enrollment.records import Enrollment, create_scene_enrollment, load_enrollments
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.enrollment.salience import (
    RecordingAnalysis,
    analyse_recording,
    infer_nature,
    measure_room,
)
from edge_asc.enrollment.scene_reports import format_scene_reply
from edge_asc.enrollment.series import select_evenly
from edge_asc.enrollment.sound_replies import format_sound_reply, format_suppressor_reply
from edge_asc.enrollment.sound_scoring import predict_custom_sound
from edge_asc.enrollment.sounds import compute_centroid
from edge_asc.inference.detector_config import LOUD
from edge_asc.model.container import ModelFile
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_truncated_list

_ROOM_SAMPLE_ROWS = 5000
_MIN_NEAR_MISS_PROBABILITY = 0.1  # A user may have lowered the sound's threshold this far.
_MIN_FLAGGED_PROBABILITY = 0.001
_MAX_EVENT_PAUSE_SECONDS = 10.0  # Detections that are further apart are separate events.
_MAX_LISTED_SOUNDS = 30


def fit_live_enrollment(
    base: ModelFile,
    label: str,
    request: EnrollmentRequest,
    snapshot: BufferSnapshot,
    is_selected: np.ndarray,
) -> tuple[ModelFile, str]:
    """Add a live enrollment to a model.

    Args:
        base: The model, whose network produced the rows of `snapshot`.
        label: The normalised name of the scene or sound.
        request: A request whose action is "teach", "sound" or "not".
        snapshot: Everything that the listener has buffered, which also serves as background.
        is_selected: A non-empty mask of the rows that the request labels, with shape (segments,).

    Returns:
        The changed model, and the reply for the user.

    Raises:
        EdgeAscError: If the label or the audio is rejected.
    """
    metadata = add_signature_statistics(base.metadata)
    recording = create_buffered_recording(snapshot.rows[is_selected], metadata.segment_seconds)
    if request.action == "not":
        enrollment = _create_counterexample(label, request, recording, metadata)
    elif request.action == "sound" or request.sound_kind or label in metadata.custom_sounds:
        enrollment = _create_sound_enrollment(label, request, recording, snapshot, metadata)
    else:
        require_min_segments(label, len(recording.rows), metadata)
        enrollment = create_scene_enrollment(label, recording.rows)
    enrollment = replace(enrollment, is_live=True, is_undoable=True)

    result = fit_custom_model(base, [enrollment], keep_scenes=True, background_rows=snapshot.rows)
    fitted = result.model.metadata
    if enrollment.is_scene:
        return result.model, format_scene_reply(result, enrollment)
    if label in fitted.custom_sounds:
        return result.model, format_sound_reply(metadata, fitted, enrollment, snapshot, is_selected)
    return result.model, format_suppressor_reply(fitted, enrollment, snapshot, is_selected)


def _create_sound_enrollment(
    label: str,
    request: EnrollmentRequest,
    recording: Recording,
    snapshot: BufferSnapshot,
    metadata: Metadata,
) -> Enrollment:
    space = DescriptorSpace(metadata)
    room = measure_room(select_evenly(snapshot.rows, _ROOM_SAMPLE_ROWS), space)
    analysis = analyse_recording(recording, space, room)
    known_sound = metadata.custom_sounds.get(label)
    known_nature = known_sound.nature if known_sound else None
    nature = request.sound_kind or known_nature or infer_nature([analysis], room)
    has_time_range = bool(request.start_time or request.duration_seconds)

    if nature == "lasting":
        # The listener may never have heard the room without the sound, which only the user knows.
        trusted_room = None if request.sound_kind else room
        enrollments = create_stationary_enrollments(label, [analysis], trusted_room)
    elif known_sound and not has_time_range:
        analysis = _restrict_to_known_sound(analysis, label, metadata, space)
        enrollments = create_transient_enrollments(label, [analysis], room)
    else:
        enrollments = create_transient_enrollments(label, [analysis], room)
    if not enrollments:
        raise EdgeAscError(
            f"nothing stood out in those {recording.seconds:.0f} s, and nothing was steady "
            "above the room's level",
            "label it within 30 s of the sound, or name its time with --at; for a sound that has "
            "gone on since the listener started, add --kind lasting",
        )
    return enrollments[recording]


def _restrict_to_known_sound(
    analysis: RecordingAnalysis, label: str, metadata: Metadata, space: DescriptorSpace
) -> RecordingAnalysis:
    """Keep only the salient windows that resemble a custom sound's earlier examples.

    Some noise stands out in almost any half minute, and would otherwise be learnt as the sound.

    Raises:
        EdgeAscError: If none does.
    """
    example_sets = [
        space.describe_enrollment(enrollment)
        for enrollment in load_enrollments(metadata)
        if enrollment.label == label and enrollment.kind == "sound"
    ]
    centroids = np.array([compute_centroid([examples]) for examples in example_sets])
    similarities = (analysis.descriptors @ centroids.T).max(axis=1)
    is_salient = analysis.is_salient & (similarities >= MIN_RESEMBLANCE)
    if not is_salient.any():
        raise EdgeAscError(
            f"nothing stood out in the last {analysis.recording.seconds:.0f} s "
            f"that resembles {label}",
            "label it within 30 s of the sound; if it sounded different from the earlier lessons, "
            "name its time with --at or --for",
        )
    return analysis._replace(is_salient=is_salient)


def _create_counterexample(
    label: str, request: EnrollmentRequest, recording: Recording, metadata: Metadata
) -> Enrollment:
    is_detected = _find_detections(label, recording.rows, metadata)
    if not is_detected.any():
        remedy = "name the time of the false event with --at, as edge-asc history --events shows it"
        if request.start_time:
            remedy = "check the time in edge-asc history --events, or widen it with --for"
        raise EdgeAscError(f"nothing at that time sounded like {label}", remedy)
    if request.start_time and not request.duration_seconds:
        # The default duration may include a later, true event.
        indices = np.flatnonzero(is_detected)
        is_after_pause = np.diff(indices) * recording.hop_seconds > _MAX_EVENT_PAUSE_SECONDS
        is_detected[indices[1:][np.cumsum(is_after_pause) > 0]] = False
    return create_counterexample(label, recording, is_detected)


def _find_detections(label: str, rows: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Return a mask of the rows in which a sound is detected or nearly detected."""
    if label in metadata.custom_sounds:
        probabilities = predict_custom_sound(metadata, label, rows)
        # The window that triggered the detector may be a boundary window, which the buffer lacks.
        # Its flag alone is not enough, because forgetting a sound shifts the indices of others.
        was_detected = get_detection_flags(rows, list(metadata.sounds).index(label))
        is_flagged = was_detected & (probabilities >= _MIN_FLAGGED_PROBABILITY)
        return is_flagged | (probabilities >= _MIN_NEAR_MISS_PROBABILITY)
    if label in metadata.sounds:
        return get_detection_flags(rows, list(metadata.sounds).index(label))
    if label == LOUD:
        remedy = f"raise threshold under [sounds.{LOUD}] in the config file"
        raise EdgeAscError(f"{LOUD} depends only on the level, and cannot be taught", remedy)
    names = format_truncated_list(list(metadata.sounds), _MAX_LISTED_SOUNDS)
    remedy = f"name one of {names}" if names else "teach a sound with --sound first"
    raise EdgeAscError(f"{label} is not a sound of this model", remedy)
