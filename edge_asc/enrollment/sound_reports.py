"""The report of `teach --sounds`: held-out results, false detections, and what to do about them."""

from collections.abc import Iterator, Sequence

from edge_asc.enrollment.sound_validation import SoundValidation
from edge_asc.model.metadata import Metadata
from edge_asc.utils.text import (
    escape_unprintable,
    format_duration,
    format_table,
    format_truncated_list,
)

_MIN_BACKGROUND_SECONDS = 60.0  # Less says too little about false events.
_MAX_LISTED_LABELS = 10


def format_sound_report(
    metadata: Metadata,
    results: Sequence[SoundValidation],
    background_seconds: float,
    dataset_notes: Sequence[str],
) -> str:
    """Return a table with a row for each sound, followed by advice.

    Args:
        metadata: The model after the enrollments.
        results: The validation of each sound that was enrolled.
        background_seconds: The duration of the audio in which false events were counted.
        dataset_notes: Sentences about the dataset, which end the report.
    """
    table: list[list[object]] = [
        ["sound", "kind", "found in its own", "on in others", "background events"]
    ]
    for result in results:
        found_count = result.tested_count - len(result.missed_names)
        table.append(
            [
                result.label,
                metadata.custom_sounds[result.label].nature,
                _format_fraction(found_count, result.tested_count),
                _format_fraction(len(result.confused_labels), result.other_recording_count),
                result.false_event_count if background_seconds else "untested",
            ]
        )
    sentences = list(_describe_tests(results, background_seconds))
    for result in results:
        sentences += _describe_problems(result, metadata)
    lines = [escape_unprintable(sentence) for sentence in (*sentences, *dataset_notes)]
    return "\n".join([format_table(table), "", *lines])


def _format_fraction(count: int, total_count: int) -> str:
    """Return "N of M", or "untested" if `total_count` is 0."""
    return f"{count} of {total_count}" if total_count else "untested"


def _describe_tests(results: Sequence[SoundValidation], background_seconds: float) -> Iterator[str]:
    if any(result.tested_count for result in results):
        yield "Each recording was scored by a detector that was fitted without it."
    untested_labels = [result.label for result in results if not result.tested_count]
    if untested_labels:
        names = format_truncated_list(untested_labels, _MAX_LISTED_LABELS)
        yield f"A test needs a second recording, so record another of {names}."
    duration = format_duration(background_seconds)
    if background_seconds >= _MIN_BACKGROUND_SECONDS:
        yield f"The {duration} of background also set the thresholds, so new audio may give more."
    else:
        yield (
            f"There is only {duration} of background, which says little about false events. Add "
            "a directory named background, with some minutes of the room without these sounds."
        )


def _describe_problems(result: SoundValidation, metadata: Metadata) -> Iterator[str]:
    label = result.label
    if label in metadata.replaced_sounds:
        yield f"{label} replaces the built-in sound of that name, until you forget it."
    if result.missed_names:
        yield (
            f"{label} was missed in {format_truncated_list(result.missed_names)}. Check that they "
            "contain that sound and the background does not, and record more like them."
        )
    if result.confused_labels:
        names = format_truncated_list(sorted(set(result.confused_labels)))
        yield (
            f"{label} comes on in recordings of {names}. Check that those do not contain it, and "
            "record more of each, or give them one name."
        )
    if result.false_event_count:
        yield (
            f"{label} comes on in the background. Find when with edge-asc classify --timeline. If "
            "it is another sound, put a recording of that in a directory named background."
        )
