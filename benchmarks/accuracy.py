"""Score a recipe's int8 model on held-out locations, microphones, speakers and sounds.

One model is trained for each fold of TUT 2016. docs/accuracy.md describes the method and the
subdirectories of DATA. Repeat the command to resume it.

Example: python benchmarks/accuracy.py data -o runs/folds --fold 1
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import numpy as np
from more_itertools import flatten, map_reduce

from benchmarks.reporting import (
    convert_to_click_errors,
    data_directory_argument,
    json_option,
    overrides_option,
    save_results,
)
from benchmarks.scoring.calibration import fit_decision_config, measure_coverage
from benchmarks.scoring.custom_scenes import score_custom_scenes
from benchmarks.scoring.fold_runs import FLOAT_MODEL_NAME, FoldRuns
from benchmarks.scoring.folds import FOLD_NUMBERS, Fold, create_folds
from benchmarks.scoring.held_out_sets import HeldOutSets, build_held_out_sets
from benchmarks.scoring.household import predict_household, score_household
from benchmarks.scoring.peer import YAMNET_RELATIVE_PATH, Peer
from benchmarks.scoring.scenes import (
    NON_SCENE_SETS,
    PeerTrialsByFold,
    get_pooled_name,
    measure_accuracy,
    measure_peer_accuracy,
)
from benchmarks.scoring.sounds import score_esc50
from benchmarks.scoring.stability import (
    measure_change_delays,
    measure_speech_robustness,
    measure_stability,
)
from benchmarks.scoring.trials import (
    Table,
    Trial,
    score_trials,
    split_into_windows,
)
from benchmarks.scoring.waveforms import resynthesize_mono
from edge_asc import Classifier
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.scoring import NetworkScorer
from edge_asc.training.recipe import load_recipe
from edge_asc.utils.text import format_table

_GAINS_DB = (-20, 20)
_STREAMING_SETS = ("recordings", "talk")
_OWN_MICROPHONE_SET = "own microphone"
_HELD_OUT_MICROPHONES_SET = "unheard microphones"
_EVALUATION_FOLD_NUMBER = 0  # No real fold has this number, so the peer trains on all of them.


def score_fold(
    fold_number: int, sets: HeldOutSets, model: NetworkScorer, float_model: NetworkScorer
) -> dict[str, list[Trial]]:
    """Return the trials of each of a fold's test sets.

    The undisturbed clips are also scored by `float_model`, and at each of `_GAINS_DB`.
    """
    trials: dict[str, list[Trial]] = defaultdict(list)
    for set_name, clips in sets.clips.items():
        trials[set_name] = score_trials(model, clips, sets.log_mels[set_name])
        pooled_name = get_pooled_name(set_name)
        if pooled_name != set_name:
            trials[pooled_name] += trials[set_name]
    clips = sets.clips[_OWN_MICROPHONE_SET]
    log_mels = sets.log_mels[_OWN_MICROPHONE_SET]
    trials[f"{_OWN_MICROPHONE_SET}: fold {fold_number}"] = trials[_OWN_MICROPHONE_SET]
    trials[f"{_OWN_MICROPHONE_SET}: float"] = score_trials(float_model, clips, log_mels)
    for gain_db in _GAINS_DB:
        offset = gain_db / model.metadata.frontend.db_per_unit
        amplified = (log_mel + offset for log_mel in log_mels)
        trials[f"{_OWN_MICROPHONE_SET}: {gain_db:+} dB"] = score_trials(model, clips, amplified)
    return trials


def build_scene_tables(
    model: NetworkScorer, trials: Mapping[str, list[Trial]], peer_accuracy: Table
) -> dict[str, Table]:
    """Return the tables about scenes, by title.

    Args:
        model: Any fold's model, for the settings that all of them share.
        trials: The trials of all the scored folds, by test set.
        peer_accuracy: The result of `measure_peer_accuracy`, or an empty table.
    """
    clip_table: Table = {}
    window_table: Table = {}
    for name in sorted(trials.keys() - {*NON_SCENE_SETS, *_STREAMING_SETS}):
        clip_table[name] = {
            **measure_accuracy(model, trials[name]),
            "YAMNet": peer_accuracy.get(name, {}).get("accuracy"),
            **measure_coverage(model, trials[name]),
        }
        windows = split_into_windows(model, trials[name])
        if windows:
            window_table[name] = measure_accuracy(model, windows) | measure_coverage(model, windows)
    by_label = map_reduce(trials[_HELD_OUT_MICROPHONES_SET], lambda trial: trial.clip.label)
    class_table = {label: measure_accuracy(model, by_label[label]) for label in sorted(by_label)}
    return {
        "whole clips": clip_table,
        "ten seconds": window_table,
        _HELD_OUT_MICROPHONES_SET: class_table,
        "doubt, and live": _build_streaming_table(model, trials),
    }


def _build_streaming_table(model: NetworkScorer, trials: Mapping[str, list[Trial]]) -> Table:
    windows = split_into_windows(model, trials[_HELD_OUT_MICROPHONES_SET])
    fitted = fit_decision_config(model, windows)
    figures = {f"fitted {key}": value for key, value in fitted.items()}
    figures |= measure_stability(model, trials["recordings"])
    figures |= measure_change_delays(model, trials["recordings"])
    if "talk" in trials:
        figures |= measure_speech_robustness(model, trials["talk"])
        speech_coverage = measure_coverage(model, trials["voices"])
        figures["voices alone get a place"] = speech_coverage["scene named"]
    return {name: {"": value} for name, value in figures.items()}


def build_household_table(
    runs: FoldRuns, folds: Sequence[Fold], models: Sequence[NetworkScorer], peer: Peer
) -> Table:
    """Return the table about sounds in a household, given each fold's model."""
    taxonomy = runs.load_taxonomy(models[0])
    predictions_by_fold = [
        predict_household(fold, taxonomy, Classifier(model), peer)
        for fold, model in zip(folds, models, strict=True)
    ]
    return score_household(taxonomy, predictions_by_fold)


def score_evaluation_set(directory: Path, peer: Peer, peer_trials: PeerTrialsByFold) -> Table:
    """Score the bundled model and the peer on the official evaluation set in `directory`.

    The peer's classifier is trained on `peer_trials`, the test sets of every fold.
    """
    model = NetworkScorer.load()
    frontend = model.metadata.frontend
    clips = load_dataset(directory).clips
    log_mels = load_features(clips, frontend)
    rng = np.random.default_rng(0)
    evaluation_trials = [
        peer.score_clip(clip, resynthesize_mono(log_mel, frontend, rng))
        for clip, log_mel in zip(clips, log_mels, strict=True)
    ]
    all_peer_trials = {**peer_trials, _EVALUATION_FOLD_NUMBER: {"all": evaluation_trials}}
    trials = score_trials(model, clips, log_mels)
    return {
        "edge-asc": measure_accuracy(model, trials) | measure_coverage(model, trials),
        "YAMNet": measure_peer_accuracy([_EVALUATION_FOLD_NUMBER], all_peer_trials)["all"],
    }


def build_tables(
    runs: FoldRuns,
    all_folds: Sequence[Fold],
    fold_numbers: Sequence[int],
    evaluation_directory: Path | None,
) -> dict[str, Table]:
    """Score the trained models, and return every table that the available data allows, by title.

    Args:
        runs: The trained models.
        all_folds: Every fold, because the peer trains on the test sets of the other folds.
        fold_numbers: The folds to score.
        evaluation_directory: The official evaluation set, or None to skip it.
    """
    data_directory = runs.data_directory
    yamnet_path = data_directory / YAMNET_RELATIVE_PATH
    peer = Peer(yamnet_path) if yamnet_path.exists() else None
    folds = [fold for fold in all_folds if fold.number in fold_numbers]
    models = [runs.load_model(fold) for fold in folds]
    sets_by_fold = {
        fold.number: build_held_out_sets(data_directory, fold, runs.recipe.frontend, peer)
        for fold in all_folds
    }
    trials: dict[str, list[Trial]] = defaultdict(list)
    for fold, model in zip(folds, models, strict=True):
        float_model = runs.load_model(fold, FLOAT_MODEL_NAME)
        fold_trials = score_fold(fold.number, sets_by_fold[fold.number], model, float_model)
        for set_name, set_trials in fold_trials.items():
            trials[set_name] += set_trials

    peer_trials = {number: sets.peer_trials for number, sets in sets_by_fold.items()}
    peer_accuracy = measure_peer_accuracy(fold_numbers, peer_trials) if peer else {}
    tables = build_scene_tables(models[0], trials, peer_accuracy)
    if evaluation_directory and peer:
        tables["official evaluation set"] = score_evaluation_set(
            evaluation_directory, peer, peer_trials
        )
    if runs.recipe.sounds.taxonomy:
        assert peer, f"{yamnet_path}, the teacher of the recipe's sounds, is missing"
        tables["household"] = build_household_table(runs, folds, models, peer)
    if peer and "sounds" in trials:
        tables["embedding"] = {"ESC-50": score_esc50(folds, models, sets_by_fold)}
        if (data_directory / "washrooms").exists() and folds[0].test_rooms:
            test_sounds = [fold.test_sounds for fold in folds]
            tables["teaching"] = score_custom_scenes(data_directory, models, test_sounds)
    return tables


def format_tables(tables: Mapping[str, Table]) -> str:
    """Return the tables as aligned text, each with its title in the top left cell."""
    texts = []
    for title, table in tables.items():
        columns = list(dict.fromkeys(flatten(table.values())))
        lines: list[list[object]] = [[title, *columns]]
        for row_label, row in table.items():
            lines.append([row_label, *(_format_figure(row.get(column)) for column in columns)])
        texts.append(format_table(lines))
    return "\n\n".join(texts)


def _format_figure(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else value


@click.command(help=__doc__)
@data_directory_argument
@click.option(
    "-o",
    "runs_directory",
    type=click.Path(path_type=Path),
    required=True,
    help="Keep the folds' training runs in this directory.",
)
@click.option(
    "--recipe",
    "recipe_name",
    default="edge-sounds",
    show_default=True,
    help="Train with this recipe name or file.",
)
@overrides_option
@click.option(
    "--fold",
    "fold_numbers",
    multiple=True,
    type=click.IntRange(1, len(FOLD_NUMBERS)),
    default=FOLD_NUMBERS,
    help="Train and score only this fold instead of all four. It may be repeated.",
)
@click.option("--no-training", is_flag=True, help="Only score the models that are already trained.")
@click.option(
    "--evaluation",
    "evaluation_directory",
    type=click.Path(path_type=Path),
    help="Also score the bundled model on this official evaluation set. Do this only once.",
)
@json_option
@convert_to_click_errors()
def main(
    data_directory: Path,
    runs_directory: Path,
    recipe_name: str,
    overrides: tuple[str, ...],
    fold_numbers: tuple[int, ...],
    no_training: bool,
    evaluation_directory: Path | None,
    json_path: Path | None,
) -> None:
    """Train the selected folds, score them, and print the tables."""
    runs = FoldRuns(runs_directory, data_directory, load_recipe(recipe_name, overrides))
    tut_dataset = load_dataset(data_directory / "tut2016")
    folds = create_folds(data_directory, tut_dataset)
    for fold in folds:
        if fold.number in fold_numbers and not no_training:
            runs.train_fold(fold, tut_dataset)
    tables = build_tables(runs, folds, fold_numbers, evaluation_directory)
    click.echo(format_tables(tables))
    save_results(tables, json_path)


if __name__ == "__main__":
    main()
