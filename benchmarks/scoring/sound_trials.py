"""Enroll a custom sound from waveforms as `teach` or `label` would, and detect it in others."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.scoring.waveforms import SAMPLE_RATE
from edge_asc import Classifier
from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip
from edge_asc.enrollment.buffer import BufferSnapshot
from edge_asc.enrollment.features import (
    concatenate_rows,
    extract_enrollment_features,
    quantize_rows,
)
from edge_asc.enrollment.recording_windows import extract_recording
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.enrollment.selections import fit_live_enrollment
from edge_asc.enrollment.sound_datasets import LabelledRecording, SoundDataset
from edge_asc.enrollment.sound_scoring import find_event_intervals, predict_custom_sound
from edge_asc.enrollment.sound_teaching import fit_sound_dataset
from edge_asc.features.logmel import compute_log_mel
from edge_asc.inference.detector_config import resolve_detector_configs
from edge_asc.inference.segments import ScoredSegment
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer

SOUND_LABEL = "taught"

Measurements = Iterator[tuple[str, float]]  # A row label, and one value for that row's mean.


class ScoredAudio(NamedTuple):
    """The enrollment rows of a stream.

    Attributes:
        buffered_rows: The (segments,) quantized rows that a listener would remember.
        window_rows: The rows of all windows that a listener scores, with its boundary windows.
        segment_indices: The segment to which each of `window_rows` belongs.
    """

    buffered_rows: np.ndarray
    window_rows: np.ndarray
    segment_indices: np.ndarray


def score_audio(model: NetworkScorer, samples: np.ndarray) -> ScoredAudio:
    """Stream mono samples, which must not contain digital silence, through a model."""
    buffered_rows = []
    window_rows = []
    segment_indices: list[int] = []
    for span, _ in Classifier(model).stream(SAMPLE_RATE).run([samples]):
        if not (isinstance(span, ScoredSegment) and span.scores):
            continue
        rows = extract_enrollment_features([span], model.metadata)
        buffered_rows.append(rows)
        if span.boundary_scores:
            windows = [
                ScoredSegment(end_seconds=0, log_mel=span.log_mel, scores=span.scores),
                ScoredSegment(
                    end_seconds=0, log_mel=span.boundary_log_mel, scores=span.boundary_scores
                ),
            ]
            rows = extract_enrollment_features(windows, model.metadata)
        window_rows.append(rows)
        segment_indices += [len(buffered_rows) - 1] * len(rows)
    return ScoredAudio(
        buffered_rows=quantize_rows(concatenate_rows(buffered_rows), model.metadata),
        window_rows=concatenate_rows(window_rows),
        segment_indices=np.array(segment_indices),
    )


def enroll_recordings(model: NetworkScorer, recordings: Sequence[np.ndarray]) -> Metadata:
    """Enroll SOUND_LABEL from mono recordings alone, as `teach --sounds` does."""
    clip = Clip(Path(SOUND_LABEL), SOUND_LABEL, recording="", device=UNKNOWN_DEVICE)
    labelled = [
        LabelledRecording(
            clip, extract_recording(model, compute_log_mel(samples, model.metadata.frontend))
        )
        for samples in recordings
    ]
    dataset = SoundDataset(recordings=labelled, counterexamples=[], unlabelled_rows=[], notes=[])
    return fit_sound_dataset(model.model_file, dataset)[0].metadata


def enroll_recent_audio(
    model: NetworkScorer, earlier_rows: np.ndarray, labelled_rows: np.ndarray
) -> Metadata:
    """Enroll SOUND_LABEL from the end of a listener's buffer, as `label --sound` does."""
    rows = np.concatenate([earlier_rows, labelled_rows])
    end_seconds = model.metadata.segment_seconds * np.arange(1, len(rows) + 1)
    snapshot = BufferSnapshot(end_seconds=end_seconds, end_times=end_seconds, rows=rows)
    is_selected = np.arange(len(rows)) >= len(earlier_rows)
    request = EnrollmentRequest("sound", SOUND_LABEL)
    fitted, _ = fit_live_enrollment(model.model_file, SOUND_LABEL, request, snapshot, is_selected)
    return fitted.metadata


def detect_events(metadata: Metadata, audio: ScoredAudio) -> dict[float, float]:
    """Return the end of each event of SOUND_LABEL by its start, in seconds."""
    probabilities = np.zeros(len(audio.buffered_rows))
    window_probabilities = predict_custom_sound(metadata, SOUND_LABEL, audio.window_rows)
    np.maximum.at(probabilities, audio.segment_indices, window_probabilities)
    end_seconds = metadata.segment_seconds * np.arange(1, len(probabilities) + 1)
    config = resolve_detector_configs(metadata)[SOUND_LABEL]
    return find_event_intervals(probabilities, end_seconds, config, metadata.segment_seconds)
