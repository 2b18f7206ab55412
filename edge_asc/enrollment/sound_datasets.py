"""Reads a dataset of sounds as recordings, counterexamples and background audio."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from edge_asc.datasets.clips import Clip, Span
from edge_asc.datasets.features import load_features, load_usable_features
from edge_asc.enrollment.examples import compute_recording_fingerprint
from edge_asc.enrollment.features import extract_enrollment_features, get_detection_flags
from edge_asc.enrollment.recording_windows import Recording, extract_recording
from edge_asc.enrollment.sound_scoring import CUSTOM_SOUND_THRESHOLD, predict_custom_sound
from edge_asc.inference.detector_config import LOUD
from edge_asc.inference.segments import score_clips
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer
from edge_asc.model.whitening import Whitening
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.progress import create_progress_bar
from edge_asc.utils.text import format_truncated_list

COUNTEREXAMPLE_LABELS = ("background", "noise", "other")
MAX_DATASET_SOUNDS = 200

_BOUNDARY_TOLERANCE_SECONDS = 0.02
_MAX_LISTED_LABELS = 10


class LabelledRecording(NamedTuple):
    """A recording with at least one window, and the clip that it was read from."""

    clip: Clip
    recording: Recording


class SoundDataset(NamedTuple):
    """The recordings of some sounds, after scoring.

    Attributes:
        recordings: The recordings of the sounds.
        counterexamples: The recordings that have one of `COUNTEREXAMPLE_LABELS`.
        unlabelled_rows: The enrollment rows of each stretch of a recording between its spans.
        notes: Sentences about the dataset, which end the report.
    """

    recordings: list[LabelledRecording]
    counterexamples: list[LabelledRecording]
    unlabelled_rows: list[np.ndarray]
    notes: list[str]


def extract_sound_dataset(scorer: NetworkScorer, clips: Sequence[Clip]) -> SoundDataset:
    """Score the clips of a dataset of sounds, and the audio around their spans.

    Raises:
        EdgeAscError: If the model cannot learn sounds, there are too many, a label has only
            digital silence, or every span repeats one of the model's own detections.
    """
    metadata = scorer.model_file.metadata
    Whitening.from_metadata(metadata)  # This rejects the model before any audio is decoded.
    labels = {clip.label for clip in clips}
    counterexample_labels = set(COUNTEREXAMPLE_LABELS) - set(metadata.custom_sounds)
    sound_count = len(labels - counterexample_labels)
    if sound_count > MAX_DATASET_SOUNDS:
        cause = f"teaching accepts up to {MAX_DATASET_SOUNDS} sounds at once, not {sound_count}"
        raise EdgeAscError(cause, "merge or drop some")

    clips, store = load_usable_features(clips, metadata.frontend, allow_many_empty=True)
    frames_by_path = _load_annotated_recordings(clips, metadata)
    recordings = []
    silent_names = []
    with create_progress_bar("Listening", len(clips), store.get_frame_views()) as progress:
        for clip, frames in zip(clips, progress, strict=True):
            if clip.span:
                frames = frames_by_path[clip.path][_get_context_slice(clip.span, metadata)]
            recording = extract_recording(scorer, frames)
            if len(recording.rows):
                recordings.append(LabelledRecording(clip, recording))
            else:
                silent_names.append(clip.display_name)
    silent_labels = labels - {each.clip.label for each in recordings}
    if silent_labels:
        cause = f"{format_truncated_list(sorted(silent_labels))} has only digital silence"
        raise EdgeAscError(cause, "check the microphone, and record again")

    recordings, notes = _drop_own_detections(recordings, metadata)
    if silent_names:
        notes.append(f"Left out, being silent: {format_truncated_list(silent_names)}.")
    used_labels = {each.clip.label for each in recordings}
    used_clips = [clip for clip in clips if clip.label in used_labels]
    stretches = _iterate_unlabelled_frames(frames_by_path, used_clips, metadata)
    unlabelled_rows = [
        extract_enrollment_features(segments, scorer.metadata)
        for segments in score_clips(scorer, stretches)
    ]
    return SoundDataset(
        recordings=[each for each in recordings if each.clip.label not in counterexample_labels],
        counterexamples=[each for each in recordings if each.clip.label in counterexample_labels],
        unlabelled_rows=[rows for rows in unlabelled_rows if len(rows)],
        notes=notes,
    )


def _load_annotated_recordings(clips: Sequence[Clip], metadata: Metadata) -> dict[Path, np.ndarray]:
    """Return the whole (frames, bands) log-mel of each file that has a span."""
    whole_clips = {clip.path: replace(clip, span=None) for clip in clips if clip.span}
    if not whole_clips:
        return {}
    store = load_features(list(whole_clips.values()), metadata.frontend)
    return dict(zip(whole_clips, store.get_frame_views(), strict=True))


def _get_context_slice(span: Span, metadata: Metadata) -> slice:
    """Return the frames of all windows that are centred within a span."""
    frame_seconds = metadata.frontend.frame_seconds
    margin = metadata.segment_frames // 2
    start = max(0, round(span.start / frame_seconds) - margin)
    return slice(start, None if span.end == np.inf else round(span.end / frame_seconds) + margin)


def _iterate_unlabelled_frames(
    frames_by_path: dict[Path, np.ndarray], clips: Sequence[Clip], metadata: Metadata
) -> Iterator[np.ndarray]:
    """Yield the log-mel of each stretch of an annotated recording that no clip covers."""
    clips_by_path = map_reduce(clips, lambda clip: clip.path)
    for path, frames in frames_by_path.items():
        is_unlabelled = np.ones(len(frames), bool)
        for clip in clips_by_path.get(path, []):
            is_unlabelled[_get_context_slice(clip.span or Span(0, np.inf), metadata)] = False
        edges = np.flatnonzero(np.diff(np.pad(is_unlabelled, 1)))
        for start, end in edges.reshape(-1, 2):
            yield frames[start:end]


def _drop_own_detections(
    recordings: list[LabelledRecording], metadata: Metadata
) -> tuple[list[LabelledRecording], list[str]]:
    """Return the recordings that `classify --timeline` did not mark, and a note on the rest."""
    enrolled = {(record.label, record.fingerprint) for record in metadata.enrollments}
    kept_recordings = []
    dropped_labels = []
    for clip, recording in recordings:
        is_enrolled = (clip.label, compute_recording_fingerprint(recording)) in enrolled
        if not is_enrolled and _is_own_detection(clip, recording, metadata):
            dropped_labels.append(clip.label)
        else:
            kept_recordings.append(LabelledRecording(clip, recording))
    if not dropped_labels:
        return kept_recordings, []
    names = format_truncated_list(sorted(set(dropped_labels)), _MAX_LISTED_LABELS)
    if not kept_recordings:
        raise EdgeAscError(
            f"every span repeats the model's own detections ({names}), which teach it nothing",
            "mark a sound that it missed, as sound: NAME",
        )
    count = len(dropped_labels)
    note = f"Spans that only repeat the model's own detections teach nothing: {count} of {names}."
    return kept_recordings, [note]


def _is_own_detection(clip: Clip, recording: Recording, metadata: Metadata) -> bool:
    """Return whether a span starts on a segment boundary, and the model detects its sound in it."""
    if clip.span is None:
        return False
    segment_seconds = metadata.segment_seconds
    nearest_boundary = round(clip.span.start / segment_seconds) * segment_seconds
    if abs(clip.span.start - nearest_boundary) > _BOUNDARY_TOLERANCE_SECONDS:
        return False
    if clip.label in metadata.custom_sounds:
        probabilities = predict_custom_sound(metadata, clip.label, recording.rows)
        return bool(probabilities.max() >= CUSTOM_SOUND_THRESHOLD)
    if clip.label in metadata.sounds:
        return bool(
            get_detection_flags(recording.rows, list(metadata.sounds).index(clip.label)).any()
        )
    return clip.label == LOUD
