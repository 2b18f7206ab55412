"""Builds a custom model from a base model and enrollments, without touching any file.

The custom scenes and sounds are a function of the stored enrollments alone, so removing the newest
enrollment restores the previous model exactly.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.cross_validation import CUSTOM_SCENE_THRESHOLD
from edge_asc.enrollment.descriptors import add_signature_statistics
from edge_asc.enrollment.features import NO_ROWS
from edge_asc.enrollment.records import Enrollment, count_segments, group_by_label, load_enrollments
from edge_asc.enrollment.scenes import MIN_SCENE_SEGMENTS, SceneFit, fit_custom_scenes
from edge_asc.enrollment.sound_scoring import CUSTOM_SOUND_THRESHOLD
from edge_asc.enrollment.sounds import SoundFitter
from edge_asc.enrollment.thinning import thin_enrollments
from edge_asc.inference.detector_config import LOUD
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.container import ModelFile
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import ReplacedSoundRecord
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import validate_custom_label

MAX_CUSTOM_SCENES = 200


class CustomModel(NamedTuple):
    """A fitted model, with what its report needs.

    Attributes:
        model: The model to write.
        scene_fit: The fit of its custom scenes, or None if it has no scene enrollments.
    """

    model: ModelFile
    scene_fit: SceneFit | None


def fit_custom_model(
    base: ModelFile,
    enrollments: Sequence[Enrollment],
    keep_scenes: bool = False,
    background_rows: np.ndarray = NO_ROWS,
) -> CustomModel:
    """Add enrollments to a model.

    Args:
        base: The model whose network and sounds the result has.
        enrollments: One or more new enrollments. A recording that `base` already stores is kept
            once for each sound, and once among the scenes, under its new label.
        keep_scenes: Whether the result also has the scenes of `base`.
        background_rows: Enrollment rows of everything captured at that location, in time order.
            Sounds use them as negatives.

    Raises:
        EdgeAscError: If a label is invalid or in use, there are too many scenes, or a scene has
            too little audio.
    """
    if not all(each.is_scene for each in enrollments):
        base = replace(base, metadata=add_signature_statistics(base.metadata))
    metadata = base.metadata
    repeated = {_get_identity(each) for each in enrollments if not each.is_live}
    retained = [each for each in load_enrollments(metadata) if _get_identity(each) not in repeated]
    if not keep_scenes:
        doubt = replace(metadata.doubt, threshold=CUSTOM_SCENE_THRESHOLD)
        base = replace(base, metadata=replace(metadata, labels=(), custom_scenes=[], doubt=doubt))
        retained = [each for each in retained if not each.is_scene]
    _validate_new_labels(enrollments, retained, metadata)
    thinned = thin_enrollments(enrollments, retained, get_ring_buffer_length(metadata))
    return refit_model(base, [*retained, *thinned], background_rows)


def refit_model(
    base: ModelFile, enrollments: Sequence[Enrollment], background_rows: np.ndarray = NO_ROWS
) -> CustomModel:
    """Replace all of a model's enrollments, keeping the scenes that did not come from them.

    Args:
        base: The model to refit.
        enrollments: Every enrollment that the result stores, oldest first.
        background_rows: Negatives for each sound whose enrollments have changed.

    Raises:
        EdgeAscError: If the result would have no scene or too many, or a scene has too little
            audio.
    """
    metadata = _remove_enrolled_scenes(base.metadata)
    scene_enrollments = [each for each in enrollments if each.is_scene]
    scene_fit = None
    if scene_enrollments:
        _validate_scene_enrollments(scene_enrollments, metadata)
        scene_fit = fit_custom_scenes(scene_enrollments, metadata)
        metadata = _add_custom_scenes(metadata, scene_fit)
    elif not metadata.labels:
        raise EdgeAscError("that would leave the model with no place", "teach it another first")
    metadata = _refit_sounds_and_store(metadata, enrollments, background_rows)
    return CustomModel(model=replace(base, metadata=metadata), scene_fit=scene_fit)


def require_min_segments(
    label: str, segment_count: int, metadata: Metadata, min_count: int = MIN_SCENE_SEGMENTS
) -> None:
    """Raise EdgeAscError if `label` has fewer than `min_count` segments of non-silent audio."""
    if segment_count < min_count:
        min_seconds = min_count * metadata.segment_seconds
        cause = f"{label} has under {min_seconds:.3g} s of sound that is not digital silence"
        raise EdgeAscError(cause, "check the microphone, and record for longer")


def validate_scene_count(scene_count: int, keep_scenes: bool) -> None:
    """Raise EdgeAscError for too many custom scenes, or for under two without `keep_scenes`."""
    cause = f"teaching needs 2 to {MAX_CUSTOM_SCENES} places, not {scene_count}"
    if scene_count > MAX_CUSTOM_SCENES:
        raise EdgeAscError(cause, "merge or drop some")
    if scene_count < 2 and not keep_scenes:
        remedy = "give each a directory, as edge-asc record LABEL DIR does, or add one with --keep"
        raise EdgeAscError(cause, remedy)


def _get_identity(enrollment: Enrollment) -> tuple[str, str, str]:
    """Return a key that repeats of an enrollment share. Audio has one scene, but many sounds."""
    return (
        "" if enrollment.is_scene else enrollment.label,
        enrollment.kind,
        enrollment.fingerprint,
    )


def _validate_new_labels(
    new: Sequence[Enrollment], retained: Sequence[Enrollment], metadata: Metadata
) -> None:
    """Reject a scene named like a custom sound, and a sound named like a custom scene or LOUD."""
    custom_scene_labels = [each.label for each in retained if each.is_scene]
    reserved_for_scenes = {*metadata.custom_sounds, *metadata.suppressors}
    reserved_for_sounds = {LOUD, *custom_scene_labels}
    for label, enrollments in group_by_label(new).items():
        validate_custom_label(label)
        reserved = reserved_for_scenes if enrollments[0].is_scene else reserved_for_sounds
        if label in reserved:
            raise EdgeAscError(f"{label} is a name that this model has", f"try my_{label}")


def _validate_scene_enrollments(enrollments: Sequence[Enrollment], metadata: Metadata) -> None:
    enrollments_by_label = group_by_label(enrollments)
    validate_scene_count(len(enrollments_by_label), keep_scenes=True)
    for label, label_enrollments in enrollments_by_label.items():
        require_min_segments(label, count_segments(label_enrollments), metadata)


def _remove_enrolled_scenes(metadata: Metadata) -> Metadata:
    """Drop the last layer of custom scenes if it was fitted from the stored enrollments.

    Earlier layers come from format 1 files, which store no enrollments to refit them from.
    """
    has_scene_enrollments = any(record.kind == "place" for record in metadata.enrollments)
    if not metadata.custom_scenes or not has_scene_enrollments:
        return metadata
    *earlier_layers, enrolled_layer = metadata.custom_scenes
    return replace(metadata, labels=tuple(enrolled_layer.kept_labels), custom_scenes=earlier_layers)


def _add_custom_scenes(metadata: Metadata, scene_fit: SceneFit) -> Metadata:
    """Return `metadata` with the fitted scenes, and their accuracy if there are no other scenes."""
    accuracy = metadata.validation_accuracy
    if not metadata.labels:
        accuracy = scene_fit.validation.compute_accuracy()
    return replace(
        metadata,
        labels=tuple(dict.fromkeys(metadata.labels + scene_fit.classifier.labels)),
        custom_scenes=[*metadata.custom_scenes, scene_fit.classifier.to_record()],
        validation_accuracy=accuracy,
    )


def _refit_sounds_and_store(
    metadata: Metadata, enrollments: Sequence[Enrollment], background_rows: np.ndarray
) -> Metadata:
    """Return `metadata` with these enrollments and the sound classifiers that follow from them.

    A sound is refitted only if its newest enrollment does not hold a fit of all its enrollments.
    """
    get_fitter = cache(lambda: SoundFitter(metadata, background_rows))
    network = metadata.strip_customisation()
    refitted = {}
    custom_sounds = {}
    suppressors = {}
    for label, label_enrollments in group_by_label(
        each for each in enrollments if not each.is_scene
    ).items():
        if all(each.kind == "not" for each in label_enrollments):
            if label in network.sounds:
                fitter = get_fitter()
                suppressors[label] = [fitter.fit_suppressor(each) for each in label_enrollments]
            continue
        newest = label_enrollments[-1]
        sound = newest.fitted_sound
        if sound is None or sound.enrollment_count != len(label_enrollments):
            sound = get_fitter().fit_sound(label_enrollments)
            refitted[newest] = replace(newest, fitted_sound=sound)
        custom_sounds[label] = sound

    custom_settings = {label: sound.detector_settings for label, sound in custom_sounds.items()}
    replaced_sounds = {
        name: ReplacedSoundRecord(threshold, network.detector_settings.get(name))
        for name, threshold in network.sounds.items()
        if name in custom_sounds
    }
    return replace(
        metadata,
        sounds=network.sounds | dict.fromkeys(custom_sounds, CUSTOM_SOUND_THRESHOLD),
        detector_settings=network.detector_settings | custom_settings,
        custom_sounds=custom_sounds,
        replaced_sounds=replaced_sounds,
        suppressors=suppressors,
        enrollments=[refitted.get(each, each).to_record() for each in enrollments],
    )
