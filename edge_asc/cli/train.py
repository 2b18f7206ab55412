"""The `train` command."""

from pathlib import Path

import click

from edge_asc.cli.shared_options import PATH
from edge_asc.training.api import BUNDLED_WEIGHTS, train


@click.command("train")
@click.argument("dataset_path", metavar="DATASET", type=PATH)
@click.option(
    "-o",
    "--output",
    "run_path",
    type=PATH,
    metavar="RUN",
    help="Write the model, its weights and the checkpoints to this directory. This is required, "
    "except with --dry-run.",
)
@click.option(
    "--recipe",
    "recipe_name",
    metavar="NAME_OR_FILE",
    help="Take the network and the training settings from this built-in recipe or TOML file. "
    "The built-in recipes are edge, edge-finetune, edge-sounds, edge-tiny, nguyen2019, "
    "nguyen2019-densenet40, nguyen2019-densenet121, wang2020-small and wang2020-large. The default "
    "is edge, or edge-finetune with --from.",
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="TABLE.KEY=VALUE",
    help="Override one setting of the recipe, as in --set training.epochs=50. TABLE can be "
    "left out if only one table has KEY. docs/recipes.md lists the keys, and so does the error for "
    "an unknown one. Repeat the option for more settings.",
)
@click.option(
    "--fold",
    type=int,
    metavar="N",
    help="Use the dataset's official cross-validation fold N: train on its training clips, and "
    "report the accuracy on its test clips.",
)
@click.option(
    "--split",
    "split_path",
    type=PATH,
    metavar="FILE",
    help="Train only on the clips that this table lists, such as DCASE's split5.csv. If the "
    "dataset has one official fold, its test clips give the accuracy. If it has several, add "
    "--fold.",
)
@click.option(
    "--all",
    "use_all_clips",
    is_flag=True,
    help="Train on all clips. Otherwise some (a fifth, with the edge recipe) are held out to "
    "measure the accuracy.",
)
@click.option(
    "--also",
    "extra_dataset_paths",
    multiple=True,
    type=PATH,
    metavar="DATASET",
    help="Train on this dataset's clips too, if the main dataset has their labels. They are never "
    "used for validation. The option can be repeated.",
)
@click.option(
    "--sounds",
    "sound_dataset_paths",
    multiple=True,
    type=PATH,
    metavar="DATASET",
    help="Learn to detect the labelled sounds in this dataset, such as barks or speech, and to "
    "recognise scenes while they play. It has the same layout as the main dataset, and each "
    "label becomes a sound. The option can be repeated.",
)
@click.option(
    "--from",
    "initial_run",
    is_flag=False,
    flag_value=BUNDLED_WEIGHTS,
    metavar="[RUN]",
    help="Fine-tune the network of this finished run, instead of training a new one. Without a "
    "value, fine-tune the bundled network.",
)
@click.option(
    "--terms",
    multiple=True,
    metavar="TEXT",
    help="Store this notice in the model as terms of use of its training data. A dataset's licence "
    "file and the terms of the --from weights are always stored. The option can be repeated.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Seed the random validation split, the initial weights and the augmentation.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check the settings and the data, print the split and the network's size, and exit "
    "without training.",
)
@click.option(
    "-v",
    "--verbose",
    is_flag=True,
    help="Also print the parameters and the multiply-accumulates of each layer.",
)
def command(
    dataset_path: Path,
    run_path: Path | None,
    recipe_name: str | None,
    overrides: tuple[str, ...],
    fold: int | None,
    split_path: Path | None,
    use_all_clips: bool,
    extra_dataset_paths: tuple[Path, ...],
    sound_dataset_paths: tuple[Path, ...],
    initial_run: str | None,
    terms: tuple[str, ...],
    seed: int,
    dry_run: bool,
    verbose: bool,
) -> None:
    """Train a network on labelled recordings.

    DATASET is a directory with one subdirectory of audio files for each scene, or with a table of
    file names and labels. The trained model is RUN/model.onnx. If training is interrupted, repeat
    the command to resume it.

    Example: edge-asc train recordings -o runs/mine
    """
    if run_path is None and not dry_run:
        raise click.UsageError("name a directory for the run with -o")
    train(
        dataset_path,
        run_path,
        recipe=recipe_name,
        overrides=overrides,
        fold=fold,
        split=split_path,
        use_all_clips=use_all_clips,
        also=extra_dataset_paths,
        sounds=sound_dataset_paths,
        from_run=initial_run,
        terms=terms,
        seed=seed,
        dry_run=dry_run,
        verbose=verbose,
    )
