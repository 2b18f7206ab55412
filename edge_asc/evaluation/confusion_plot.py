"""Plotting a confusion matrix. This needs the `plot` extra."""

from pathlib import Path
from typing import Any

import numpy as np

from edge_asc.evaluation.scores import EvaluationReport
from edge_asc.history.fonts import prepare_plot_text
from edge_asc.utils.atomic import atomic_write

_CELL_INCHES = 0.4
_MAX_MATRIX_INCHES = 30.0


def draw_confusion_matrix(report: EvaluationReport, path: Path) -> Any:
    """Plot one row for each true class, shaded by the fraction that gets each prediction.

    Args:
        report: The scene metrics.
        path: The file to write. Its suffix selects the format.

    Returns:
        The Matplotlib figure.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    true_labels = list(report.confusion)
    predicted_labels = {label for row in report.confusion.values() for label in row}
    # Labels that are only predicted go last, so that the diagonal holds the correct predictions.
    column_labels = true_labels + sorted(predicted_labels - set(true_labels))
    counts = np.array(
        [[row.get(label, 0) for label in column_labels] for row in report.confusion.values()]
    )
    fractions = counts / counts.sum(axis=1, keepdims=True)
    row_count, column_count = counts.shape
    cell_inches = min(_CELL_INCHES, _MAX_MATRIX_INCHES / column_count)
    figure_inches = (4 + cell_inches * column_count, 2.5 + cell_inches * row_count)
    title = f"{report.accuracy:.1%} of {report.overall.clips:,} clips"

    rc_params, tick_labels = prepare_plot_text(column_labels)
    with rc_context(rc_params):
        figure = Figure(figure_inches, layout="compressed")
        axes = figure.subplots()
        image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, format=PercentFormatter(1), label="share of the true class")
        axes.set_xticks(
            range(column_count), tick_labels, rotation=45, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(range(row_count), tick_labels[:row_count])
        for y, x in np.argwhere(counts):
            colour = "white" if fractions[y, x] > 0.5 else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", color=colour, size=8)
        axes.set(xlabel="answer", ylabel="true class", title=title)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120, bbox_inches="tight")
    return figure
