"""Enrollment from a dataset of labelled recordings, as `teach` requests it."""

from typing import NamedTuple

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_usable_features, require_segments
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import describe_merged_recordings
from edge_asc.enrollment.custom_model import (
    fit_custom_model,
    require_min_segments,
    validate_scene_count,
)
from edge_asc.enrollment.features import extract_enrollment_features
from edge_asc.enrollment.records import (
    Enrollment,
    attach_clip,
    count_segments,
    create_scene_enrollment,
    group_by_label,
)
from edge_asc.enrollment.requests import DatasetRequest
from edge_asc.enrollment.scene_reports import format_scene_report
from edge_asc.enrollment.sound_datasets import SoundDataset, extract_sound_dataset
from edge_asc.enrollment.sound_teaching import fit_sound_dataset
from edge_asc.inference.segments import score_clips
from edge_asc.model.container import ModelFile
from edge_asc.model.scoring import NetworkScorer
from edge_asc.utils.progress import create_progress_bar
from edge_asc.utils.text import format_truncated_list


class SceneDataset(NamedTuple):
    """The recordings of some scenes, after scoring.

    Attributes:
        enrollments: One for each usable recording.
        notes: Sentences about the dataset, which end the report.
    """

    enrollments: list[Enrollment]
    notes: list[str]


DatasetFeatures = SceneDataset | SoundDataset


def extract_dataset(scorer: NetworkScorer, request: DatasetRequest) -> DatasetFeatures:
    """Read a dataset, and score its clips with a network. This is the slow part of teaching.

    Raises:
        EdgeAscError: If the dataset is invalid, or a label has too little usable audio.
    """
    clips = load_dataset(request.dataset_path, sounds=request.as_sounds).clips
    if request.as_sounds:
        return extract_sound_dataset(scorer, clips)
    return _extract_scene_dataset(scorer, clips, request.keep_scenes)


def fit_dataset(
    base: ModelFile, features: DatasetFeatures, request: DatasetRequest
) -> tuple[ModelFile, str]:
    """Enroll a dataset into a model.

    Args:
        base: A model with the network that produced `features`.
        features: The result of `extract_dataset`.
        request: The options.

    Returns:
        The changed model, and the report for the user.

    Raises:
        EdgeAscError: If a label is invalid or in use, or a sound has no usable recording.
    """
    if isinstance(features, SoundDataset):
        return fit_sound_dataset(base, features, request.sound_kind)
    result = fit_custom_model(base, features.enrollments, request.keep_scenes)
    return result.model, format_scene_report(result, features.enrollments, features.notes)


def _extract_scene_dataset(
    scorer: NetworkScorer, clips: list[Clip], keep_scenes: bool
) -> SceneDataset:
    metadata = scorer.metadata
    labels = sorted({clip.label for clip in clips})
    validate_scene_count(len(labels), keep_scenes)
    clips, store = load_usable_features(clips, metadata.frontend, allow_many_empty=True)
    require_segments(store, labels, metadata.frontend, metadata.segment_frames)

    enrollments = []
    skipped_names = []
    scored_clips = score_clips(scorer, store.get_frame_views())
    with create_progress_bar("Listening", len(clips), scored_clips) as progress:
        for clip, segments in zip(clips, progress, strict=True):
            rows = extract_enrollment_features(segments, metadata)
            if len(rows):
                enrollments.append(attach_clip(create_scene_enrollment(clip.label, rows), clip))
            else:
                skipped_names.append(clip.display_name)
    enrollments_by_label = group_by_label(enrollments)
    for label in labels:
        require_min_segments(label, count_segments(enrollments_by_label.get(label, [])), metadata)

    notes = describe_merged_recordings(clips)
    if skipped_names:
        names = format_truncated_list(skipped_names)
        notes.append(f"Left out, being silent or shorter than a segment: {names}.")
    return SceneDataset(enrollments, notes)
