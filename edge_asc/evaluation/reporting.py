"""Evaluation results as JSON, as text, and as a table of predictions.

docs/evaluating.md describes the JSON keys and the table's columns.
"""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from edge_asc.datasets.cells import open_table_writer
from edge_asc.datasets.clips import Clip
from edge_asc.evaluation.evaluator import EvaluationResult
from edge_asc.evaluation.scores import (
    AccuracyCount,
    DeviceGroup,
    EvaluationReport,
    get_predicted_label,
)
from edge_asc.evaluation.sound_scores import DetectionCount
from edge_asc.utils.text import escape_unprintable, format_table

_PREDICTION_COLUMNS = ("filename", "start", "end", "label", "device", "answer", "correct")
_MAX_DEVICE_COLUMNS = 12  # With more, the table would not fit a terminal.


def build_json_record(result: EvaluationResult) -> dict[str, object]:
    """Convert one model's result to the keys of `evaluate --json`."""
    sounds = {name: _build_sound_record(count) for name, count in result.sounds.items()}
    report = result.scenes
    if report is None:
        return {"sounds": sounds}
    return {
        "sounds": sounds,
        "per_class": _build_count_records(report.per_class),
        "per_device": _build_count_records(report.per_device),
        "per_device_and_class": _build_group_records(report.device_classes),
        "device_groups": _build_group_records(report.device_groups),
        "confusion": report.confusion,
        "unanswered": report.unanswered,
        "left_out": report.left_out,
        "log_loss": report.log_loss,
        "interval": report.interval,
        "class_mean_accuracy": report.class_mean_accuracy,
        **_build_count_record(report.overall),
    }


def _build_count_record(count: AccuracyCount) -> dict[str, float]:
    return {"correct": count.correct, "clips": count.clips, "accuracy": count.accuracy}


def _build_count_records(counts: Mapping[str, AccuracyCount]) -> dict[str, object]:
    return {name: _build_count_record(count) for name, count in counts.items()}


def _build_group_records(groups: Mapping[str, DeviceGroup]) -> dict[str, object]:
    return {
        name: {
            "devices": list(group.devices),
            "per_class": _build_count_records(group.per_class),
            "class_mean_accuracy": group.class_mean_accuracy,
            **_build_count_record(group.overall),
        }
        for name, group in groups.items()
    }


def _build_sound_record(count: DetectionCount) -> dict[str, float]:
    return {
        "precision": count.precision,
        "recall": count.recall,
        "f1": count.f1,
        "labelled": count.labelled,
    }


def format_result(result: EvaluationResult) -> str:
    """Format one model's scene and sound metrics as text tables."""
    paragraphs = _format_scene_paragraphs(result.scenes) if result.scenes else []
    if result.sounds:
        rows: list[list[object]] = [["sound", "precision", "recall", "F1", "labelled"]]
        for name, count in result.sounds.items():
            ratios = [f"{ratio:.1%}" for ratio in (count.precision, count.recall, count.f1)]
            rows.append([name, *ratios, count.labelled])
        paragraphs.append(format_table(rows))
    return "\n\n".join(paragraphs)


def _format_scene_paragraphs(report: EvaluationReport) -> list[str]:
    rows: list[list[object]] = []
    for heading, counts in (("class", report.per_class), ("device", report.per_device)):
        rows.append([heading, "accuracy", "correct", "clips"])
        rows.extend(_build_accuracy_row(name, count) for name, count in counts.items())
        rows.append([])
    for name, group in report.device_groups.items():
        rows.append(_build_accuracy_row(f"{name} devices", group.overall))
    rows.append(_build_accuracy_row("overall", report.overall))
    rows.extend([name, text, "", ""] for name, text in _format_summary_metrics(report).items())

    paragraphs = [format_table(rows)]
    if len(report.per_device) > 1:
        paragraphs.append(_format_class_by_device_table(report))
    if report.device_groups:
        sentences = [
            f"{name.capitalize()} in training: {', '.join(group.devices)}."
            for name, group in report.device_groups.items()
        ]
        paragraphs.append(escape_unprintable(" ".join(sentences)))
    if report.unanswered:
        paragraphs.append(
            f"Counted as wrong, being silent or shorter than a segment: {report.unanswered}"
        )
    if report.left_out:
        left_out = ", ".join(f"{label} ({count})" for label, count in report.left_out.items())
        paragraphs.append(f"Left out, as the model does not have their class: {left_out}")
    return paragraphs


def _format_class_by_device_table(report: EvaluationReport) -> str:
    """Format each class's accuracy on each device and group of devices, and the classes' mean."""
    has_device_columns = len(report.device_classes) <= _MAX_DEVICE_COLUMNS
    columns = list(report.device_classes.items()) if has_device_columns else []
    columns += report.device_groups.items()
    columns.append(("all", DeviceGroup(tuple(report.per_device), report.per_class)))
    rows = [["class by device", *(name for name, _ in columns)]]
    for label in report.per_class:
        counts = [group.per_class.get(label) for _, group in columns]
        rows.append([label, *(f"{count.accuracy:.1%}" if count else "-" for count in counts)])
    rows.append(["mean of classes", *(f"{group.class_mean_accuracy:.1%}" for _, group in columns)])
    return format_table(rows)


def _build_accuracy_row(name: str, count: AccuracyCount) -> list[object]:
    return [name, f"{count.accuracy:.1%}", count.correct, count.clips]


def _format_summary_metrics(report: EvaluationReport) -> dict[str, str]:
    """Return the text of the interval, the class mean and the log loss, by row heading."""
    return {
        "95% interval": "{:.0%} to {:.0%}".format(*report.interval) if report.interval else "none",
        "mean of classes": f"{report.class_mean_accuracy:.1%}",
        "log loss": f"{report.log_loss:.3f}",
    }


def format_comparison(named_results: Sequence[tuple[str, EvaluationResult]]) -> str:
    """Format a text table with one summary row for each (model name, result)."""
    has_sounds = any(result.sounds for _, result in named_results)
    rows = []
    for name, result in named_results:
        row = {"model": name}
        if result.scenes:
            row["accuracy"] = f"{result.scenes.accuracy:.1%}"
            row |= _format_summary_metrics(result.scenes)
        if has_sounds:
            f1_scores = [count.f1 for count in result.sounds.values()]
            row["sounds' mean F1"] = f"{fmean(f1_scores):.1%}" if f1_scores else ""
        rows.append(row)
    header = list(rows[0])
    return format_table([header, *(list(row.values()) for row in rows)])


def write_predictions(
    path: Path,
    dataset_root: Path,
    clips: Sequence[Clip],
    result: EvaluationResult,
    labels: Sequence[str],
) -> None:
    """Write a table with one row for each clip.

    Args:
        path: The `.csv` or `.tsv` file.
        dataset_root: The directory that the file names are relative to.
        clips: The clips. One that was not scored has empty cells from `answer` onwards.
        result: The model's result.
        labels: The model's scenes, each of which gets a probability column.
    """
    columns = [*_PREDICTION_COLUMNS, *(f"p_{label}" for label in labels)]
    with open_table_writer(path, columns) as write_row:
        for clip in clips:
            start_seconds, end_seconds = clip.span or (math.inf, math.inf)
            row: list[object] = [
                os.path.relpath(clip.path, dataset_root),
                _format_span_bound(start_seconds),
                _format_span_bound(end_seconds),
                "|".join(clip.accepted_labels),
                clip.device,
            ]
            probabilities = result.probabilities.get(clip)
            if probabilities is not None:
                predicted_label = get_predicted_label(probabilities, labels)
                row.append(predicted_label)
                row.append(int(predicted_label in clip.accepted_labels))
                row.extend(f"{probability:.6g}" for probability in probabilities)
            write_row(row)


def _format_span_bound(seconds: float) -> str:
    """Format seconds, or return "" for infinity, which denotes no bound."""
    return f"{seconds:.10g}" if seconds < math.inf else ""
