"""Plot accuracy against instruction count, for edge-asc and YAMNet.

ACCURACY is the JSON file of accuracy.py, and INSTRUCTIONS is that of instructions.py --peer.

Example: python benchmarks/chart.py accuracy.json instructions.json -o chart.svg
"""

import json
from pathlib import Path
from typing import Any

import click
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.timing.yamnet import PEER_NAME
from edge_asc.utils.atomic import atomic_write

_CORE = "cortex-a76"
_TITLE_BY_TEST_SET = {
    "unheard microphones": "TUT 2016, unheard microphones",
    "others": "Other people's recordings",
}
_OWN_STYLE = {"label": "edge-asc, with its 95% interval", "color": "#0072b2", "fmt": "o"}
_PEER_STYLE = {"label": "YAMNet with a linear head", "color": "#d55e00", "fmt": "D"}
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _draw_point(
    axes: Axes,
    cost: float,
    accuracy: float,
    style: dict[str, Any],
    error_bar: list[list[float]] | None = None,
) -> None:
    axes.errorbar(cost, accuracy, error_bar, **style)
    axes.annotate(
        f"{accuracy:.0%}",
        (cost, accuracy),
        xytext=(-8, -3),
        textcoords="offset points",
        ha="right",
        color=style["color"],
    )


def _draw_panel(axes: Axes, scores: dict[str, float], own_cost: float, peer_cost: float) -> None:
    """Plot this model's accuracy, with its interval, and YAMNet's against their costs."""
    accuracy = scores["accuracy"]
    error_bar = [[accuracy - scores["low"]], [scores["high"] - accuracy]]
    _draw_point(axes, own_cost, accuracy, _OWN_STYLE, error_bar)
    _draw_point(axes, peer_cost, scores[PEER_NAME], _PEER_STYLE)
    axes.set(xlim=(0, 1.15 * max(own_cost, peer_cost)), ylim=(0, 1))
    axes.set_xlabel("Millions of Cortex-A76 instructions for 2 s")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def draw_chart(accuracy_results: dict[str, Any], instruction_results: dict[str, Any]) -> Figure:
    """Draw one panel for each test set, from the parsed JSON of the two benchmarks.

    Raises:
        click.ClickException: Unless the instruction counts are for one model and YAMNet.
    """
    counts = instruction_results["millions"][_CORE]
    costs = {name: stages["total"] for name, stages in counts.items()}
    if len(costs) != 2 or PEER_NAME not in costs:
        raise click.ClickException(
            f"INSTRUCTIONS has counts for {list(costs)}; run instructions.py with one model "
            "and --peer"
        )
    peer_cost = costs.pop(PEER_NAME)
    (own_cost,) = costs.values()
    figure = Figure((8, 3.6), layout="constrained")
    panels = figure.subplots(1, len(_TITLE_BY_TEST_SET), sharey=True)
    for axes, (set_name, title) in zip(panels, _TITLE_BY_TEST_SET.items(), strict=True):
        _draw_panel(axes, accuracy_results["whole clips"][set_name], own_cost, peer_cost)
        axes.set_title(title, fontsize="medium")
    panels[0].set_ylabel("Accuracy")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


@click.command(help=__doc__)
@click.argument("accuracy_path", metavar="ACCURACY", type=_EXISTING_FILE)
@click.argument("instructions_path", metavar="INSTRUCTIONS", type=_EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(path_type=Path),
    required=True,
    help="Write the chart to this .svg file.",
)
def main(accuracy_path: Path, instructions_path: Path, output_path: Path) -> None:
    """Draw the chart and save it."""
    figure = draw_chart(
        json.loads(accuracy_path.read_text()), json.loads(instructions_path.read_text())
    )
    # Keep text as SVG text, and make the file reproducible.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "edge-asc"}),
        atomic_write(output_path) as temporary_path,
    ):
        figure.savefig(temporary_path, metadata={"Date": None})


if __name__ == "__main__":
    main()
