"""Score custom sounds: how often one take finds the others, and how a machine's cycle is detected.

Transient ("brief") sounds are the recordings in DATA/events. Their false events are counted in a
simulated home with speech, music and water, and in everyday clips played back to back. Stationary
("lasting") sounds are washroom activities and machines among the everyday clips, which are enrolled
from half of their recordings and tested on the other half.

Example, in the repository's root: python -m benchmarks.scoring.taught_sounds DATA --model FILE
"""

import json
from itertools import chain
from pathlib import Path

import click
import numpy as np
from more_itertools import map_reduce

from benchmarks.reporting import convert_to_click_errors, data_directory_argument
from benchmarks.scoring.home import HomeSimulator
from benchmarks.scoring.stationary_sounds import measure_stationary_sounds
from benchmarks.scoring.transient_sounds import measure_transient_sounds
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.scoring import NetworkScorer

_EVERYDAY_STRIDE = 3  # Every third clip makes about two hours.


def score_custom_sounds(data_directory: Path, model: NetworkScorer) -> dict[str, float]:
    """Return the mean of each measurement, by its label.

    Args:
        data_directory: The directory that docs/accuracy.md describes.
        model: The model to customise.
    """
    clips = load_dataset(data_directory / "everyday").clips
    played_clips = clips[::_EVERYDAY_STRIDE]
    home = HomeSimulator(data_directory, played_clips, seed=0)
    measurements = chain(
        measure_transient_sounds(model, data_directory / "events", home, played_clips),
        measure_stationary_sounds(model, home, clips),
    )
    values_by_label = map_reduce(measurements, lambda pair: pair[0], lambda pair: pair[1])
    return {label: round(float(np.mean(values)), 3) for label, values in values_by_label.items()}


@click.command(help=__doc__)
@data_directory_argument
@click.option("--model", "model_path", type=Path, help="Use this model instead of the bundled one.")
@convert_to_click_errors()
def main(data_directory: Path, model_path: Path | None) -> None:
    """Print the measurements as JSON."""
    means = score_custom_sounds(data_directory, NetworkScorer.load(model_path))
    click.echo(json.dumps(means, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
