"""Evaluating models on a dataset: selecting and loading the clips, and scoring each model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from edge_asc.config.settings import ModelSettings
from edge_asc.datasets.clips import Clip, Dataset
from edge_asc.datasets.features import filter_usable_clips, load_features
from edge_asc.datasets.recordings import compute_fingerprints, merge_duplicate_recordings
from edge_asc.enrollment.features import compute_fingerprint, extract_enrollment_features
from edge_asc.evaluation.detections import detect_sounds
from edge_asc.evaluation.scores import (
    EvaluationReport,
    has_known_label,
    predict_clip_probabilities,
    require_answers,
    require_known_labels,
    score_predictions,
)
from edge_asc.evaluation.sound_scores import (
    DetectionCount,
    build_segment_targets,
    find_clip_detections,
)
from edge_asc.inference.segments import score_clips
from edge_asc.model.container import ModelFile, read_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer
from edge_asc.runs import RunDirectory
from edge_asc.utils.errors import EdgeAscError


class EvaluationResult(NamedTuple):
    """The scores of one model.

    Attributes:
        scenes: The scene metrics, or None if the dataset labels only sounds.
        probabilities: The (labels,) probabilities of each clip whose scene was scored.
        sounds: The detection counts of each of the model's sounds that the dataset labels.
    """

    scenes: EvaluationReport | None
    probabilities: dict[Clip, np.ndarray]
    sounds: dict[str, DetectionCount]


class Evaluator:
    """Loads the features of some clips once, to score any number of compatible models.

    Sounds are detected in whole files, as `classify` detects them. If the recordings have sound
    annotations, the detections are scored on every segment. Otherwise they are scored on each
    clip, against its labels.

    Args:
        dataset: The dataset.
        clips: `dataset.clips` itself, or the subset to score.
        metadata: The metadata of a model. Every scored model must share its labels and front end.
        bin_gains: A spectrum correction for each FFT bin, or None.

    Raises:
        EdgeAscError: If nothing is labelled, or the model has none of the labels.
    """

    def __init__(
        self,
        dataset: Dataset,
        clips: Sequence[Clip],
        metadata: Metadata,
        bin_gains: np.ndarray | None,
    ) -> None:
        paths = {clip.path for clip in clips}
        is_whole_dataset = clips is dataset.clips
        annotations = [
            clip for clip in dataset.sound_clips if is_whole_dataset or clip.path in paths
        ]
        if not (clips or annotations):
            raise EdgeAscError(
                f"{dataset.root} has no labelled spans", "mark spans, and label each"
            )
        self._annotations_by_path = map_reduce(annotations, lambda clip: clip.path)
        self._sound_names = _find_labelled_sounds(clips, annotations, metadata)
        if not self._sound_names:
            require_known_labels(clips or annotations, metadata.labels)
            sound_clips = []
        elif annotations:
            all_paths = sorted({*self._annotations_by_path, *paths})
            sound_clips = [Clip(path, label="", recording="", device="") for path in all_paths]
        else:
            sound_clips = list(clips)
        scene_clips = [clip for clip in clips if has_known_label(clip, metadata.labels)]
        self._left_out_clips = [
            clip
            for clip in clips
            if not has_known_label(clip, [*metadata.labels, *self._sound_names])
        ]

        distinct_clips = list(dict.fromkeys([*scene_clips, *sound_clips]))
        usable_clips = filter_usable_clips(distinct_clips, metadata.frontend, bin_gains)
        usable_clip_set = set(usable_clips)
        self._scene_clips = [clip for clip in scene_clips if clip in usable_clip_set]
        self._sound_clips = [clip for clip in sound_clips if clip in usable_clip_set]
        self._store = load_features(usable_clips, metadata.frontend, bin_gains)
        self._fingerprints = compute_fingerprints(self._store)

    def score_model(self, settings: ModelSettings) -> EvaluationResult:
        """Score a model's scenes and sounds.

        Raises:
            EdgeAscError: If every scene clip is silent or shorter than a segment.
        """
        scorer = settings.load_classifier().scorer
        clips = self._scene_clips
        if not clips:
            sounds = self._score_sounds(settings, scorer.metadata)
            return EvaluationResult(scenes=None, probabilities={}, sounds=sounds)
        probabilities = predict_clip_probabilities(scorer, self._store.select_clips(clips))
        require_answers(probabilities, scorer.metadata.segment_seconds)
        # The left-out clips are only counted, so rows of zeros stand in for their predictions.
        report = score_predictions(
            [*merge_duplicate_recordings(clips, self._fingerprints), *self._left_out_clips],
            np.pad(probabilities, ((0, len(self._left_out_clips)), (0, 0))),
            scorer.metadata.labels,
            scorer.metadata.training_devices,
        )
        return EvaluationResult(
            scenes=report,
            probabilities=dict(zip(clips, probabilities, strict=True)),
            sounds=self._score_sounds(settings, scorer.metadata),
        )

    def count_training_clips(self, model_paths: Sequence[Path]) -> int | None:
        """Count the scored clips that any of the models was trained on or has enrolled.

        Returns:
            The count, or None if no model has enrollments or is in its run directory.
        """
        clips = self._scene_clips or self._sound_clips
        masks: list[list[bool]] = []
        for path in model_paths:
            model_file = read_model(path)
            if model_file.metadata.enrollments:
                masks.append(self._match_enrolled_clips(model_file, clips))
            run = RunDirectory(path.parent)
            if path in (run.float_model, run.int8_model) and run.split.exists():
                masks.append(run.read_split().match_training_clips(clips, self._fingerprints))
        return int(np.any(masks, axis=0).sum()) if masks else None

    def _score_sounds(
        self, settings: ModelSettings, metadata: Metadata
    ) -> dict[str, DetectionCount]:
        """Count each labelled sound's detections: by segment with annotations, else by clip."""
        names = [name for name in metadata.sounds if name in self._sound_names]
        counts = {name: DetectionCount() for name in names}
        paths = list(dict.fromkeys(clip.path for clip in self._sound_clips))
        detections_by_path = detect_sounds(settings, names, paths)
        for clip in self._sound_clips:
            detections = detections_by_path[clip.path]
            if self._annotations_by_path:
                is_detected = detections.is_detected
                annotations = self._annotations_by_path.get(clip.path, [])
                is_labelled = build_segment_targets(annotations, names, detections)
            else:
                is_detected = find_clip_detections(detections, clip.span)[None]
                is_labelled = np.isin(names, clip.accepted_labels)[None]
            for index, name in enumerate(names):
                counts[name].add_trials(is_detected[:, index], is_labelled[:, index])
        return counts

    def _match_enrolled_clips(self, model_file: ModelFile, clips: list[Clip]) -> list[bool]:
        """Return, for each clip, whether an enrollment of the model has its fingerprint."""
        metadata = model_file.metadata
        fingerprints = {enrollment.fingerprint for enrollment in metadata.enrollments}
        log_mels = self._store.select_clips(clips).get_frame_views()
        return [
            compute_fingerprint(extract_enrollment_features(segments, metadata)) in fingerprints
            for segments in score_clips(NetworkScorer(model_file), log_mels)
        ]


def _find_labelled_sounds(
    clips: Sequence[Clip], annotations: Sequence[Clip], metadata: Metadata
) -> set[str]:
    """Return the model's sounds that are labels of the annotations, or else of the clips.

    A clip label that is both a scene and a sound counts as the scene.
    """
    labels = {label for clip in annotations or clips for label in clip.accepted_labels}
    if not annotations:
        labels -= set(metadata.labels)
    return labels & metadata.sounds.keys()
