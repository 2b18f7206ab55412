"""The plot of a run's loss and held-out accuracy."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edge_asc.runs import EpochRecord
from edge_asc.utils.atomic import atomic_write


def plot_training_curves(history: Sequence[EpochRecord], path: Path) -> None:
    """Write an image of the loss by epoch and, if the last epoch was scored, of the accuracy."""
    has_accuracy = history[-1].accuracy is not None
    panel_count = 2 if has_accuracy else 1
    figure = Figure(figsize=(5 * panel_count, 3.5), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]

    losses = {record.epoch: record.loss for record in history}
    _plot_curve(panels[0], "Training loss, on augmented segments", losses)
    if has_accuracy:
        accuracies = {
            record.epoch: record.accuracy for record in history if record.accuracy is not None
        }
        _plot_curve(panels[1], "Held-out accuracy", accuracies)
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)


def _plot_curve(axes: Axes, title: str, value_by_epoch: dict[int, float]) -> None:
    axes.plot(list(value_by_epoch), list(value_by_epoch.values()), marker=".")
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
