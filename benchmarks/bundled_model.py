"""Train the bundled model, set its sounds' thresholds, and score its sounds and scenes.

A tenth of every corpus is held out of training. The thresholds are set on the int8 model, from
its false events in that audio, and are written to model.tflite and weights.pt in the run.
docs/model-card.md describes the subdirectories of DATA. Repeat the command to resume it.

Example: python benchmarks/bundled_model.py data -o runs
"""

from dataclasses import replace
from pathlib import Path

import click

from benchmarks.accuracy import build_household_table, build_scene_tables, format_tables, score_fold
from benchmarks.reporting import (
    convert_to_click_errors,
    data_directory_argument,
    json_option,
    overrides_option,
    save_results,
)
from benchmarks.scoring.detection import SoundScorer
from benchmarks.scoring.fold_runs import FLOAT_MODEL_NAME, FoldRuns
from benchmarks.scoring.folds import BUNDLED_FOLD_NUMBER, FOLD_NUMBERS, create_fold
from benchmarks.scoring.held_out_sets import build_held_out_sets
from benchmarks.scoring.peer import YAMNET_RELATIVE_PATH, Peer
from benchmarks.scoring.thresholds import build_detection_table
from edge_asc.datasets.loading import load_dataset
from edge_asc.inference.detector_config import resolve_detector_configs
from edge_asc.model.container import read_model, write_model
from edge_asc.runs import RunDirectory
from edge_asc.training.recipe import load_recipe
from edge_asc.training.weights import Weights


def store_thresholds(run: RunDirectory, thresholds: dict[str, float]) -> None:
    """Write the sounds' thresholds into a run's int8 model and its weights."""
    model = read_model(run.int8_model)
    write_model(run.int8_model, replace(model, metadata=replace(model.metadata, sounds=thresholds)))
    network = Weights.read(run.weights).build_network()
    network.metadata = replace(network.metadata, sounds=thresholds)
    network.save_weights(run.weights)


@click.command(help=__doc__)
@data_directory_argument
@click.option(
    "-o",
    "runs_directory",
    type=click.Path(path_type=Path),
    required=True,
    help="Keep the training run in this directory, as fold0.",
)
@overrides_option
@click.option(
    "--from",
    "weights_path",
    type=click.Path(exists=True, path_type=Path),
    help="Start from these weights. Audio that they were trained on is then not truly held out.",
)
@click.option(
    "--fold",
    "fold_number",
    type=click.IntRange(BUNDLED_FOLD_NUMBER, len(FOLD_NUMBERS)),
    default=BUNDLED_FOLD_NUMBER,
    help="Use this fold of accuracy.py instead, which holds out a quarter of the data.",
)
@click.option("--no-training", is_flag=True, help="Only score the model that is already trained.")
@json_option
@convert_to_click_errors()
def main(
    data_directory: Path,
    runs_directory: Path,
    overrides: tuple[str, ...],
    weights_path: Path | None,
    fold_number: int,
    no_training: bool,
    json_path: Path | None,
) -> None:
    """Train, quantize, set the thresholds and print the tables."""
    recipe = load_recipe("edge-sounds", overrides)
    initial_weights = Weights.read(weights_path) if weights_path else None
    runs = FoldRuns(runs_directory, data_directory, recipe, initial_weights)
    tut_dataset = load_dataset(data_directory / "tut2016")
    fold = create_fold(data_directory, tut_dataset, fold_number)
    if not no_training:
        runs.train_fold(fold, tut_dataset)
    model = runs.load_model(fold)
    taxonomy = runs.load_taxonomy(model)
    peer = Peer(data_directory / YAMNET_RELATIVE_PATH)
    own_scores, peer_scores = (
        SoundScorer(system, taxonomy).score_fold(data_directory, fold) for system in (model, peer)
    )
    all_configs = resolve_detector_configs(model.metadata)
    configs = {name: all_configs[name] for name in model.metadata.sounds}
    table = build_detection_table(configs, own_scores, peer_scores)
    thresholds = {name: row["threshold"] for name, row in table.items()}
    store_thresholds(RunDirectory(runs.get_run_path(fold)), thresholds)

    model = runs.load_model(fold)
    sets = build_held_out_sets(data_directory, fold, recipe.frontend, None)
    trials = score_fold(fold.number, sets, model, runs.load_model(fold, FLOAT_MODEL_NAME))
    tables = {
        "sounds": table,
        "household": build_household_table(runs, [fold], [model], peer),
        **build_scene_tables(model, trials, peer_accuracy={}),
    }
    click.echo(format_tables(tables))
    save_results(tables, json_path)


if __name__ == "__main__":
    main()
