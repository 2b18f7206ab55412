"""Reports how well custom scenes were fitted, and what the user should record next."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.custom_model import CustomModel
from edge_asc.enrollment.records import Enrollment, count_segments, group_by_label
from edge_asc.enrollment.scenes import SceneFit, is_mostly_speech
from edge_asc.enrollment.windows import compute_window_means
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.feature_rows import apply_speech_weights, get_embeddings
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import l2_normalize
from edge_asc.model.whitening import create_whitener
from edge_asc.utils.text import escape_unprintable, format_table, format_truncated_list

_RECOMMENDED_SCENE_SECONDS = 120
_MIN_REPORTED_CONFUSION = 0.15  # Of a scene's held-out windows, predicted as one other scene.
# A recording seems mislabelled if another scene is within the maximum cosine distance, and is
# nearer than the rest of its own scene by the margin.
_MISLABELLED_MAX_DISTANCE = 0.5
_MISLABELLED_MARGIN = 0.2
_MAX_DETAILED_MISLABELLED = 10


class _MislabelledRecording(NamedTuple):
    enrollment: Enrollment
    nearest_label: str


def format_scene_report(
    result: CustomModel, new_enrollments: Sequence[Enrollment], dataset_notes: Sequence[str]
) -> str:
    """Return the report of `teach`: a table of the custom scenes, followed by advice.

    Args:
        result: A model with at least one custom scene.
        new_enrollments: The enrollments of the dataset, before thinning.
        dataset_notes: Sentences about the dataset, which end the report.
    """
    fit = result.scene_fit
    assert fit
    metadata = result.model.metadata
    seconds_by_label = _compute_seconds_by_label(fit, metadata)
    notes = [
        *_describe_mislabelled_recordings(fit, new_enrollments),
        *_describe_shadowed_scenes(fit, metadata, remedy="Merge them"),
        *_describe_weak_scenes(fit, fit.classifier.labels),
        *_describe_coverage(fit, seconds_by_label),
        *dataset_notes,
    ]
    table = _format_accuracy_table(fit, seconds_by_label)
    return "\n".join([table, "", *(escape_unprintable(note) for note in notes)])


def format_scene_reply(result: CustomModel, enrollment: Enrollment) -> str:
    """Return one line on what a live scene enrollment added, and on any problem that it causes.

    Args:
        result: The model after the enrollment.
        enrollment: The new enrollment, before thinning.
    """
    fit = result.scene_fit
    assert fit
    metadata = result.model.metadata
    label = enrollment.label
    added_seconds = len(enrollment.features) * metadata.segment_seconds
    total_seconds = _compute_seconds_by_label(fit, metadata)[label]
    sentences = [
        f"Learnt {added_seconds:.0f} s of {label}, which now has {total_seconds} s.",
        *_describe_shadowed_scenes(fit, metadata, remedy="Undo this lesson"),
        *_describe_weak_scenes(fit, [label]),
    ]
    return " ".join(sentences)


def _compute_seconds_by_label(fit: SceneFit, metadata: Metadata) -> dict[str, int]:
    return {
        label: round(count_segments(enrollments) * metadata.segment_seconds)
        for label, enrollments in group_by_label(fit.enrollments).items()
    }


def _format_accuracy_table(fit: SceneFit, seconds_by_label: dict[str, int]) -> str:
    labels = fit.classifier.labels

    def format_accuracy(accuracy: float) -> str:
        return f"{accuracy:.0%}" if len(labels) > 1 else "-"  # A lone scene cannot be confused.

    enrollments_by_label = group_by_label(fit.enrollments)
    recalls = fit.validation.compute_confusion_matrix().diagonal()
    rows: list[list[object]] = [["class", "recordings", "seconds", "held out", "accuracy"]]
    for label, recall in zip(labels, recalls, strict=True):
        recording_count = len({each.recording_id for each in enrollments_by_label[label]})
        held_out_unit = "stretches" if label in fit.validation.leaked_labels else "recordings"
        seconds = seconds_by_label[label]
        rows.append([label, recording_count, seconds, held_out_unit, format_accuracy(recall)])
    rows.append(["overall", "", "", "", format_accuracy(fit.validation.compute_accuracy())])
    return format_table(rows)


def _describe_coverage(fit: SceneFit, seconds_by_label: dict[str, int]) -> Iterator[str]:
    """Yield sentences on scenes that need more audio, on level, and on the kept scenes."""
    classifier = fit.classifier
    if fit.validation.leaked_labels:
        leaked = ", ".join(sorted(fit.validation.leaked_labels))
        yield (
            "Scored on stretches of a recording that it also learnt from, which inflates its "
            f"accuracy: {leaked}. Add a recording from another time of day."
        )
    short_labels = [
        label for label in classifier.labels if seconds_by_label[label] < _RECOMMENDED_SCENE_SECONDS
    ]
    if short_labels:
        yield f"Needs more, to {_RECOMMENDED_SCENE_SECONDS} s at least: {', '.join(short_labels)}."
    if classifier.level_model:
        yield "Level counts: listen with the microphone and the gain that made these recordings."
    else:
        yield "Level is ignored: it does not tell these recordings' places apart."
    if classifier.kept_labels:
        yield f"It also keeps its {len(classifier.kept_labels)} earlier scenes."


def _describe_shadowed_scenes(fit: SceneFit, metadata: Metadata, remedy: str) -> Iterator[str]:
    """Yield a warning if any scene mostly misses the threshold even on its own enrollments."""
    window_length = get_ring_buffer_length(metadata)
    whiten = create_whitener(metadata)
    enrollments_by_label = group_by_label(fit.enrollments)
    shadowed_labels = []
    for index, label in enumerate(fit.classifier.labels):
        probabilities = []
        for enrollment in enrollments_by_label[label]:
            weighted_features = apply_speech_weights(whiten(enrollment.features))
            for window_mean in compute_window_means(weighted_features, window_length):
                probabilities.append(fit.classifier.match_scene(window_mean).probabilities[index])
        if np.median(probabilities) < metadata.doubt.threshold:
            shadowed_labels.append(label)
    if shadowed_labels:
        yield (
            f"Now {', '.join(shadowed_labels)} cannot be named, being too like another place. "
            f"{remedy}, or teach what happens in a place as a sound."
        )


def _describe_weak_scenes(fit: SceneFit, labels: Sequence[str]) -> Iterator[str]:
    """Yield warnings for those of `labels` that are confused with others or are mostly speech."""
    all_labels = fit.classifier.labels
    confusion = fit.validation.compute_confusion_matrix()
    enrollments_by_label = group_by_label(fit.enrollments)
    for label in labels:
        fractions = confusion[all_labels.index(label)]
        confusions = [
            f"{other_label} ({fraction:.0%})"
            for other_label, fraction in zip(all_labels, fractions, strict=True)
            if other_label != label and fraction >= _MIN_REPORTED_CONFUSION
        ]
        if confusions:
            yield f"{label} is taken for {', '.join(confusions)}. Teach it more, or merge them."
        if is_mostly_speech(enrollments_by_label[label]):
            yield f"{label} is nearly all speech, which may hide it. Teach it without speech too."


def _describe_mislabelled_recordings(
    fit: SceneFit, new_enrollments: Sequence[Enrollment]
) -> Iterator[str]:
    # Enrollments from the model file have no display name. They only serve as references.
    stored = [enrollment for enrollment in fit.enrollments if not enrollment.display_name]
    candidates = _find_mislabelled_recordings([*stored, *new_enrollments])
    suspects = [each for each in candidates if each.enrollment.display_name]
    for enrollment, nearest_label in suspects[:_MAX_DETAILED_MISLABELLED]:
        yield (
            f"{enrollment.display_name} seems misfiled: "
            f"it sounds like {nearest_label}, not {enrollment.label}."
        )
    other_names = [each.enrollment.display_name for each in suspects[_MAX_DETAILED_MISLABELLED:]]
    if other_names:
        yield f"So do {format_truncated_list(other_names)}."


def _find_mislabelled_recordings(
    enrollments: Sequence[Enrollment],
) -> Iterator[_MislabelledRecording]:
    """Yield the enrollments that are much nearer another scene's centroid than their own."""
    directions = {}
    for enrollment in enrollments:
        weighted_mean = apply_speech_weights(enrollment.features).mean(axis=0)
        directions[enrollment] = l2_normalize(get_embeddings(weighted_mean))
    groups = group_by_label(enrollments)
    labels = list(groups)
    direction_sums = np.array([sum(directions[each] for each in groups[label]) for label in labels])
    centroids = l2_normalize(direction_sums)

    for enrollment, direction in directions.items():
        if len(groups[enrollment.label]) < 2:
            continue
        own_index = labels.index(enrollment.label)
        distances = 1 - centroids @ direction
        leave_one_out_centroid = l2_normalize(direction_sums[own_index] - direction)
        distances[own_index] = 1 - leave_one_out_centroid @ direction
        nearest_index = int(distances.argmin())
        margin = distances[own_index] - distances[nearest_index]
        if margin > _MISLABELLED_MARGIN and distances[nearest_index] <= _MISLABELLED_MAX_DISTANCE:
            yield _MislabelledRecording(enrollment=enrollment, nearest_label=labels[nearest_index])
