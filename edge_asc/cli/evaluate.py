"""The `edge-asc evaluate` command. Imports are deferred, so that `--help` stays fast."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_asc.cli.shared_options import PATH, file_option, force_option, model_options

if TYPE_CHECKING:
    from edge_asc.model.ensemble import Vote

_EXAMPLE = """\b
Examples:
  edge-asc evaluate recordings --model mine.tflite --confusion matrix.png
  edge-asc evaluate unlabelled.csv --model mine.tflite --predictions output.csv
"""


@click.command("evaluate", epilog=_EXAMPLE)
@click.argument("dataset_path", metavar="DATASET", type=PATH)
@model_options
@click.option(
    "--fold",
    type=int,
    metavar="N",
    help="Score only the test clips of fold N, for a dataset that defines cross-validation folds "
    "in its evaluation_setup directory. By default, every clip is scored.",
)
@click.option(
    "--held-out",
    "run_path",
    type=PATH,
    metavar="RUN",
    help="Score only the clips that were kept out of training, where RUN is an output directory "
    "of edge-asc train. RUN/model.onnx is scored, unless --model is given.",
)
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="NAME",
    help="Score only the clips that this recording device made, as named in the dataset's table "
    "or file names, such as a or s1. Repeat the option for more devices.",
)
@file_option(
    "--confusion",
    "confusion_path",
    help="Draw the confusion matrix of the scenes in this .png, .svg or .pdf file.",
)
@file_option(
    "--predictions",
    "predictions_path",
    help="Save each clip's predicted scene and probabilities in this .csv or .tsv file. For a "
    "table without labels, the file has DCASE's submission format: tab-separated, with the columns "
    "filename, scene_label and one for each scene.",
)
@force_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print the scores as one JSON object, not as tables."
)
def command(
    dataset_path: Path,
    model: tuple[Path, ...],
    vote: "Vote",
    correction: Path | None,
    threads: int,
    fold: int | None,
    run_path: Path | None,
    devices: tuple[str, ...],
    confusion_path: Path | None,
    predictions_path: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Score a model on labelled recordings.

    DATASET is a directory with one subdirectory of audio for each class, with a meta.csv table of
    clips, or with recordings and their label tracks. Scenes get an accuracy, and sounds get
    precision, recall and F1. With several models, each is scored as well as their ensemble.

    If DATASET is a table that lists files without labels, nothing is scored, and --predictions
    writes a submission file for the DCASE challenge.
    """
    from edge_asc.cli.process import mute_native_messages
    from edge_asc.evaluation.api import evaluate

    mute_native_messages()
    evaluation = evaluate(
        dataset_path,
        model,
        fold=fold,
        held_out=run_path,
        devices=devices,
        vote=vote,
        correction=correction,
        threads=threads,
        predictions=predictions_path,
        confusion=confusion_path,
        force=force,
    )
    click.echo(json.dumps(evaluation.to_dict()) if as_json else evaluation)
