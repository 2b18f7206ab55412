"""Fits the sounds of a dataset, as `teach --sounds` requests it."""

from collections.abc import Sequence

import numpy as np
from more_itertools import map_reduce, unique_everseen

from edge_asc.enrollment.custom_model import fit_custom_model
from edge_asc.enrollment.descriptors import DescriptorSpace, add_signature_statistics
from edge_asc.enrollment.examples import (
    compute_recording_fingerprint,
    create_counterexample,
    create_stationary_enrollments,
    create_transient_enrollments,
)
from edge_asc.enrollment.features import concatenate_rows
from edge_asc.enrollment.records import Enrollment, attach_clip, group_by_label, load_enrollments
from edge_asc.enrollment.salience import Room, analyse_recording, infer_nature, measure_room
from edge_asc.enrollment.series import compute_moving_mean
from edge_asc.enrollment.sound_datasets import LabelledRecording, SoundDataset
from edge_asc.enrollment.sound_reports import format_sound_report
from edge_asc.enrollment.sound_validation import validate_sounds
from edge_asc.enrollment.sounds import SoundFitter
from edge_asc.model.container import ModelFile
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import CustomSoundRecord, SoundNature
from edge_asc.model.scoring import sigmoid
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_truncated_list

# Hard negative mining: a sound stores only the counterexamples that come closest to triggering it.
_MAX_HARD_NEGATIVES = 5
_MIN_HARD_NEGATIVE_PROBABILITY = 0.25


def fit_sound_dataset(
    base: ModelFile, dataset: SoundDataset, nature: SoundNature | None = None
) -> tuple[ModelFile, str]:
    """Enroll every sound of a dataset.

    Args:
        base: A model with the network that scored the dataset.
        dataset: The recordings. If it has only counterexamples, they apply to the sounds of `base`.
        nature: The nature of every sound, or None to keep or infer each one's.

    Returns:
        The changed model, and the report for the user.

    Raises:
        EdgeAscError: If a label is invalid or in use, or there is nothing to learn for one.
    """
    metadata = add_signature_statistics(base.metadata)
    space = DescriptorSpace(metadata)
    background = [each.recording.rows[each.recording.is_scored] for each in dataset.counterexamples]
    background += dataset.unlabelled_rows
    room = measure_room(concatenate_rows(background), space)

    enrollments = []
    notes = list(dataset.notes)
    recordings_by_label = _group_distinct_recordings(dataset.recordings)
    for label, recordings in recordings_by_label.items():
        known_sound = metadata.custom_sounds.get(label)
        known_nature = known_sound.nature if known_sound else None
        examples, pauses = _enroll_recordings(
            label, recordings, nature or known_nature, room, space
        )
        enrollments += [example for example in examples if example]
        background += pauses
        unused_names = [
            each.clip.display_name
            for each, example in zip(recordings, examples, strict=True)
            if example is None
        ]
        if unused_names:
            notes.append(f"Left out, as nothing stood out: {format_truncated_list(unused_names)}.")

    background_rows = concatenate_rows(background)
    fitter = SoundFitter(metadata, background_rows)
    enrollments += _mine_hard_negatives(metadata, enrollments, dataset.counterexamples, fitter)
    if not enrollments:
        raise EdgeAscError(
            "there are only counterexamples, and no taught sound of the model resembles them",
            "add a directory of recordings for each sound",
        )
    model = fit_custom_model(base, enrollments, True, background_rows).model
    labels = sorted(group_by_label(enrollments))
    results = validate_sounds(model.metadata, labels, recordings_by_label, background, fitter)
    background_seconds = len(background_rows) * metadata.segment_seconds
    return model, format_sound_report(model.metadata, results, background_seconds, notes)


def _group_distinct_recordings(
    recordings: Sequence[LabelledRecording],
) -> dict[str, list[LabelledRecording]]:
    """Group recordings by label. Duplicates are dropped, as they would inflate held-out scores."""
    distinct_recordings = unique_everseen(
        recordings, lambda each: (each.clip.label, compute_recording_fingerprint(each.recording))
    )
    return map_reduce(distinct_recordings, lambda each: each.clip.label)


def _enroll_recordings(
    label: str,
    recordings: Sequence[LabelledRecording],
    nature: SoundNature | None,
    room: Room | None,
    space: DescriptorSpace,
) -> tuple[list[Enrollment | None], list[np.ndarray]]:
    """Return each recording's enrollment or None, and the recordings' own background rows."""
    analyses = [analyse_recording(each.recording, space, room) for each in recordings]
    pauses = []
    if (nature or infer_nature(analyses, room)) == "lasting":
        by_recording = create_stationary_enrollments(label, analyses, room)
    else:
        by_recording = create_transient_enrollments(label, analyses, room)
        pauses = [
            each.recording.rows[each.recording.is_segment & each.is_quiet]
            for each in analyses
            if each.is_salient.any()
        ]
    if not by_recording:
        raise EdgeAscError(
            f"nothing stands out in the recordings of {label}, or is steady above the room",
            "record it again, nearer to the microphone",
        )
    examples = [
        attach_clip(by_recording[recording], clip) if recording in by_recording else None
        for clip, recording in recordings
    ]
    return examples, pauses


def _mine_hard_negatives(
    metadata: Metadata,
    new_enrollments: Sequence[Enrollment],
    counterexamples: Sequence[LabelledRecording],
    fitter: SoundFitter,
) -> list[Enrollment]:
    """Return negative enrollments for the new sounds or, if there are none, for the model's."""
    if not counterexamples:
        return []
    stored_by_label = group_by_label(load_enrollments(metadata))
    sounds = {
        label: fitter.fit_sound([*stored_by_label.get(label, []), *enrollments])
        for label, enrollments in group_by_label(new_enrollments).items()
    }
    descriptor_sets = [fitter.space.describe_rows(each.recording.rows) for each in counterexamples]
    negatives = []
    for label, sound in (sounds or metadata.custom_sounds).items():
        probability_sets = [
            _predict_smoothed(sound, descriptors, each.recording.hop_seconds, fitter.space)
            for each, descriptors in zip(counterexamples, descriptor_sets, strict=True)
        ]
        hardest_first = np.argsort([-probabilities.max() for probabilities in probability_sets])
        for index in hardest_first[:_MAX_HARD_NEGATIVES]:
            clip, recording = counterexamples[index]
            is_hard = probability_sets[index] >= _MIN_HARD_NEGATIVE_PROBABILITY
            if is_hard.any():
                negatives.append(
                    attach_clip(create_counterexample(label, recording, is_hard), clip)
                )
    return negatives


def _predict_smoothed(
    sound: CustomSoundRecord, descriptors: np.ndarray, hop_seconds: float, space: DescriptorSpace
) -> np.ndarray:
    """Return a sound's (windows,) probabilities, averaged as its detector averages them."""
    probabilities = sigmoid(descriptors @ space.join_weights(sound) + sound.bias)
    window_length = round(sound.detector_settings.get("mean_seconds", 0) / hop_seconds)
    return compute_moving_mean(probabilities, max(1, window_length))
