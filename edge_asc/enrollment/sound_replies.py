"""The reply to a live sound enrollment: what the new detector would have done in the buffer."""

import numpy as np

from edge_asc.enrollment.buffer import BufferSnapshot
from edge_asc.enrollment.features import get_detection_flags
from edge_asc.enrollment.records import Enrollment
from edge_asc.enrollment.sound_scoring import (
    find_event_intervals,
    find_suppressed_rows,
    predict_custom_sound,
)
from edge_asc.inference.detector_config import resolve_detector_configs
from edge_asc.model.metadata import Metadata
from edge_asc.utils.text import format_duration, format_truncated_list

_MAX_LISTED_EVENTS = 6


def format_sound_reply(
    before: Metadata,
    after: Metadata,
    enrollment: Enrollment,
    snapshot: BufferSnapshot,
    is_selected: np.ndarray,
) -> str:
    """Return one line on an enrollment of a custom sound, listing its events in the buffer.

    Args:
        before: The model before the enrollment.
        after: The model after it.
        enrollment: The new example or counterexample.
        snapshot: Everything that the listener has buffered.
        is_selected: A mask of the rows that the user labelled.
    """
    label = enrollment.label
    sound = after.custom_sounds[label]
    segment_seconds = after.segment_seconds
    config = resolve_detector_configs(after)[label]
    probabilities = predict_custom_sound(after, label, snapshot.rows)
    intervals = find_event_intervals(probabilities, snapshot.end_seconds, config, segment_seconds)
    selected_ends = snapshot.end_seconds[is_selected]
    selected_event_count = sum(
        start < selected_ends[-1] and end >= selected_ends[0] for start, end in intervals.items()
    )

    if enrollment.kind == "not":
        sentences = [_format_counterexample(enrollment, segment_seconds)]
    else:
        sentences = [
            f"Learnt {label} as a {sound.nature} sound, "
            f"which goes off {config.hold_seconds:.0f} s after it ends."
        ]
        if label in after.replaced_sounds and label not in before.custom_sounds:
            sentences.append(f"It replaces the built-in {label}, until you forget it.")
    events = _format_event_times(intervals, snapshot, include_ends=sound.is_stationary)
    buffered = _format_buffered_duration(snapshot, segment_seconds)
    sentences.append(f"In the last {buffered} it would have come on {events}.")
    if enrollment.kind == "not":
        if selected_event_count:
            sentences.append("It still comes on in that time. Teach the other sound by its name.")
    elif not selected_event_count:
        sentences.append("It misses even this lesson, so undo it, and try a longer or clearer one.")
    elif len(intervals) > selected_event_count:
        sentences.append("If one of those was something else, correct it with --not --at its time.")
    return " ".join(sentences)


def format_suppressor_reply(
    metadata: Metadata, enrollment: Enrollment, snapshot: BufferSnapshot, is_selected: np.ndarray
) -> str:
    """Return one line on a counterexample of a network's sound, and on what else it suppresses.

    Args:
        metadata: The model after the enrollment.
        enrollment: The counterexample.
        snapshot: Everything that the listener has buffered.
        is_selected: A mask of the rows that the user labelled.
    """
    label = enrollment.label
    segment_seconds = metadata.segment_seconds
    summary = _format_counterexample(enrollment, segment_seconds)
    was_detected = get_detection_flags(snapshot.rows, list(metadata.sounds).index(label))
    other_rows = snapshot.rows[was_detected & ~is_selected]
    if not len(other_rows):
        return summary
    suppressed_count = find_suppressed_rows(metadata, label, other_rows).sum()
    return (
        f"{summary} This also rules out {suppressed_count * segment_seconds:.0f} s of the other "
        f"{len(other_rows) * segment_seconds:.0f} s that sounded like {label} in the last "
        f"{_format_buffered_duration(snapshot, segment_seconds)}."
    )


def _format_counterexample(enrollment: Enrollment, segment_seconds: float) -> str:
    seconds = len(enrollment.features) * segment_seconds
    return f"Learnt that {seconds:.0f} s were not {enrollment.label}."


def _format_buffered_duration(snapshot: BufferSnapshot, segment_seconds: float) -> str:
    return format_duration(snapshot.end_seconds[-1] - snapshot.end_seconds[0] + segment_seconds)


def _format_event_times(
    end_by_start: dict[float, float], snapshot: BufferSnapshot, include_ends: bool
) -> str:
    """Return "never", or the number of events followed by their times, newest first."""
    if not end_by_start:
        return "never"
    times = []
    for start, end in reversed(end_by_start.items()):
        end_text = f" to {snapshot.format_time(end)}" if include_ends else ""
        times.append(snapshot.format_time(start) + end_text)
    count = "once" if len(times) == 1 else f"{len(times)} times"
    return f"{count}: {format_truncated_list(times, _MAX_LISTED_EVENTS)}"
