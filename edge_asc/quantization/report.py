"""The result of quantizing a run, and its text form."""

from dataclasses import dataclass
from pathlib import Path

from edge_asc.evaluation.scores import AccuracyCount
from edge_asc.quantization.comparison import AccuracyComparison, SceneAgreement
from edge_asc.utils.text import escape_unprintable, format_table

_TOTAL_ROW_LABEL = "all classes"  # cannot collide with a label, since labels have no spaces


@dataclass(frozen=True)
class QuantizationReport:
    """The sizes and the measured quantization loss of an int8 model that was written.

    Attributes:
        output_path: The int8 model file.
        float_size_bytes: The size of the float model file.
        int8_size_bytes: The size of the int8 model file.
        max_loss_points: The limit that every loss met.
        agreement: The scene agreement on the calibration segments.
        output_losses: The loss in points of the embedding and of each sound, on the same segments.
        validation: The accuracies on the validation clips, or None if none were scored.
        test: The accuracies on an official fold's test clips, or None. No limit applies to them.
    """

    output_path: Path
    float_size_bytes: int
    int8_size_bytes: int
    max_loss_points: float
    agreement: SceneAgreement
    output_losses: dict[str, float]
    validation: AccuracyComparison | None
    test: AccuracyComparison | None


def format_report(report: QuantizationReport) -> str:
    """Return the text that `edge-asc quantize` prints: per-class tables, then a summary."""
    agreement = report.agreement
    lines = []
    if report.validation:
        lines += _format_accuracy_section("validation", report.validation)
    if report.test:
        lines += _format_accuracy_section("test", report.test)
    if not lines:
        lines += _format_agreement_section(agreement)

    worst_output, worst_loss = max(report.output_losses.items(), key=lambda item: item[1])
    lines += [
        f"Int8 agrees with float on {agreement.overall.accuracy:.1%} of {agreement.overall.clips} "
        f"calibration segments: an expected loss of {agreement.expected_loss_points:.2f} points.",
        f"Of the other outputs, {escape_unprintable(worst_output)} loses most: "
        f"{worst_loss:.2f} points.",
        f"The limit is {report.max_loss_points:g} points. No float operation remains.",
        f"Wrote {escape_unprintable(report.output_path)}: {report.int8_size_bytes / 1000:.0f} KB, "
        f"from {report.float_size_bytes / 1000:.0f} KB in float.",
    ]
    return "\n".join(lines)


def _format_accuracy_section(set_name: str, comparison: AccuracyComparison) -> list[str]:
    float_report = comparison.float_report
    int8_report = comparison.int8_report
    rows = [
        _format_accuracy_row(label, float_count, int8_report.per_class[label])
        for label, float_count in float_report.per_class.items()
    ]
    rows.append(_format_accuracy_row(_TOTAL_ROW_LABEL, float_report.overall, int8_report.overall))
    change_points = 0 - comparison.loss_points  # negating 0.0 would print as -0.0
    return [
        format_table([(set_name, "clips", "float", "int8"), *rows, ()]),
        f"Int8 changes {set_name} accuracy by {change_points:+.1f} points "
        f"({-comparison.lost_clip_count:+d} of {float_report.overall.clips} clips).",
    ]


def _format_accuracy_row(
    label: str, float_count: AccuracyCount, int8_count: AccuracyCount
) -> tuple[str, ...]:
    return (
        label,
        str(float_count.clips),
        f"{float_count.accuracy:.1%}",
        f"{int8_count.accuracy:.1%}",
    )


def _format_agreement_section(agreement: SceneAgreement) -> list[str]:
    count_by_label = agreement.per_class | {_TOTAL_ROW_LABEL: agreement.overall}
    rows = [
        (label, count.clips, f"{count.accuracy:.1%}") for label, count in count_by_label.items()
    ]
    return [
        format_table([("float's answer", "segments", "agreement"), *rows, ()]),
        "No validation clips were scored, so this is agreement, not accuracy.",
    ]
