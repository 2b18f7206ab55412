"""The public Python API for making a model. The `train` command calls the same functions.

Imports are deferred, so that this module loads quickly, and without the `train` extra.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from more_itertools import always_iterable

from edge_asc.utils.errors import EdgeAscError, require_extra
from edge_asc.utils.text import escape_unprintable

if TYPE_CHECKING:
    import numpy as np

    from edge_asc.datasets.clips import Dataset
    from edge_asc.features.settings import FrontEndConfig
    from edge_asc.training.schema import Recipe
    from edge_asc.training.weights import SceneNetwork, Weights

BUNDLED_WEIGHTS = "bundled"  # In place of a run directory, this names the bundled network.


def compute_log_mel(
    samples: "np.ndarray", rate: float, frontend: "FrontEndConfig | None" = None
) -> "np.ndarray":
    """Compute the log-mel of a recording, exactly as `train` and `classify` do.

    Args:
        samples: Shape (samples,) or (samples, channels): floats with full scale 1, or PCM.
        rate: Their sample rate in Hz.
        frontend: A model's `metadata.frontend`, or None for the bundled model's.

    Returns:
        Float32 log-mel of shape (frames, bands).
    """
    from edge_asc.features.pipeline import compute_recording_log_mel
    from edge_asc.model.container import BUNDLED_MODEL, read_model

    frontend = frontend or read_model(BUNDLED_MODEL).metadata.frontend
    return compute_recording_log_mel([samples], rate, frontend)


def build_network(
    recipe: "str | Path | Recipe",
    labels: Sequence[str],
    *,
    overrides: str | Sequence[str] = (),
    sounds: Mapping[str, float] | None = None,
) -> "SceneNetwork":
    """Build an untrained network in evaluation mode. Its PyTorch module is `.module`.

    A normalisation that `train` would fit to the data has a mean of 0 and a deviation of 1.

    Args:
        recipe: The name of a built-in recipe, a TOML file, or another network's `.recipe`.
        labels: The scenes, in the order of the logits.
        overrides: Settings for a name or a file, as for `--set`, such as "network.experts=4".
        sounds: The detection threshold of each sound, for a network that also detects sounds.

    Raises:
        EdgeAscError: The recipe is invalid, or the `train` extra is not installed.
    """
    with require_extra("train"):
        from edge_asc.features.normalisation import Normalisation
        from edge_asc.training.recipe import load_recipe
        from edge_asc.training.weights import SceneNetwork

    if isinstance(recipe, str | Path):
        recipe = load_recipe(str(recipe), list(always_iterable(overrides)))
    elif overrides:
        raise EdgeAscError("overrides do not apply to a loaded recipe", "give its name or its file")
    band_count = recipe.frontend.bands
    identity = Normalisation(recipe.input.normalisation, (0.0,) * band_count, (1.0,) * band_count)
    return SceneNetwork.build(recipe, tuple(labels), identity, dict(sounds or {}))


def load_network(run: str | Path = BUNDLED_WEIGHTS) -> "SceneNetwork":
    """Load a trained network in evaluation mode. Its PyTorch module is `.module`.

    Args:
        run: A run directory, its `weights.pt`, or "bundled" for the bundled network.

    Raises:
        EdgeAscError: The weights are missing or damaged, or the `train` extra is not installed.
    """
    return _read_weights(run).build_network()


def train(
    dataset: str | Path,
    output: str | Path | None = None,
    *,
    recipe: str | Path | None = None,
    overrides: str | Sequence[str] = (),
    fold: int | None = None,
    split: str | Path | None = None,
    use_all_clips: bool = False,
    also: str | Path | Sequence[str | Path] = (),
    sounds: str | Path | Sequence[str | Path] = (),
    from_run: str | Path | None = None,
    terms: str | Sequence[str] = (),
    seed: int = 0,
    dry_run: bool = False,
    verbose: bool = False,
) -> "SceneNetwork | None":
    """Train a network, or resume its run, and print the plan and the progress.

    Args:
        dataset: The main dataset's directory or table. Its labels become the scenes.
        output: The run directory, which receives `model.onnx`. Only a dry run may omit it.
        recipe: A built-in recipe's name or a TOML file. The default is `edge`, or `edge-finetune`
            with `from_run`.
        overrides: Settings of the recipe, such as "training.epochs=50".
        fold: The official fold to train and test on.
        split: A table of the only clips to train on. It implies a dataset's only fold.
        use_all_clips: Whether to hold no clips out for validation.
        also: Other datasets, whose clips are trained on if `dataset` has their labels.
        sounds: Datasets of sounds to learn to detect.
        from_run: The run directory whose network is fine-tuned, or "bundled".
        terms: Notices to store as the model's terms of use, in addition to the datasets' licence
            files and the terms of `from_run`.
        seed: Seeds the validation split, the initial weights and the augmentation.
        dry_run: Whether to stop after checking and printing the plan.
        verbose: Whether to print each layer's size and computation.

    Returns:
        The trained network, on the CPU and in evaluation mode. A dry run returns None.

    Raises:
        EdgeAscError: An argument or the data is invalid, or the `train` extra is not installed.
    """
    if output is None and not dry_run:
        raise EdgeAscError("train has no output", "name a directory for the run")
    with require_extra("train"):
        from edge_asc.datasets.loading import load_dataset, load_metadata_only_dataset
        from edge_asc.runs import RunDirectory
        from edge_asc.training.identity import verify_run_identity
        from edge_asc.training.plan import list_run_clips, plan_run, split_dataset
        from edge_asc.training.plan_report import describe_plan
        from edge_asc.training.run import train_network

    initial_weights = _read_weights(from_run) if from_run else None
    settings = _load_training_recipe(recipe, overrides, use_all_clips, initial_weights)
    split_table = Path(split) if split else None
    run = RunDirectory(Path(output)) if output else None
    if run:
        run.require_empty_or_run()

    can_plan_without_audio = dry_run and not (also or sounds)
    table_dataset = load_metadata_only_dataset(Path(dataset)) if can_plan_without_audio else None
    if table_dataset:
        listed = list_run_clips(table_dataset, fold, split_table)
        usable_clips = {clip: clip for clip in table_dataset.clips}
        plan = split_dataset(table_dataset, listed, usable_clips, settings, seed)
        data_terms = _collect_terms(terms, [table_dataset])
        plan = replace(plan, initial_weights=initial_weights, data_terms=data_terms)
        click.echo(describe_plan(plan, verbose))
        click.echo("None of the audio is here, so this plan is from the tables alone.")
        return None

    main_dataset = load_dataset(dataset)
    extra_datasets = [load_dataset(path) for path in always_iterable(also)]
    sound_datasets = [load_dataset(path, sounds=True) for path in always_iterable(sounds)]
    data_terms = _collect_terms(terms, [main_dataset, *extra_datasets, *sound_datasets])
    plan = plan_run(
        main_dataset,
        settings,
        fold=fold,
        extra_clips=[clip for extra in extra_datasets for clip in extra.clips],
        seed=seed,
        sound_clips=[clip for sound_dataset in sound_datasets for clip in sound_dataset.clips],
        initial_weights=initial_weights,
        split_table=split_table,
    )
    plan = replace(plan, data_terms=data_terms)
    click.echo(describe_plan(plan, verbose))
    if run is None:
        return None
    if dry_run:
        verify_run_identity(plan, run)
        return None
    validation_accuracy = train_network(plan, run.path).metadata.validation_accuracy
    if validation_accuracy is not None:
        click.echo(f"Validation accuracy: {validation_accuracy:.1%}")
    click.echo(escape_unprintable(f"Wrote {run.float_model} and {run.curves}"))
    return load_network(run.path)


def _read_weights(run: str | Path) -> "Weights":
    with require_extra("train"):
        from edge_asc.training.weights import BUNDLED_WEIGHTS_PATH, Weights

    return Weights.read(BUNDLED_WEIGHTS_PATH if run == BUNDLED_WEIGHTS else Path(run))


def _load_training_recipe(
    name_or_file: str | Path | None,
    overrides: str | Sequence[str],
    use_all_clips: bool,
    initial_weights: "Weights | None",
) -> "Recipe":
    """Load the named or default recipe with its overrides, and any initial weights' network."""
    from edge_asc.training.recipe import load_recipe

    all_overrides = list(always_iterable(overrides))
    if use_all_clips:
        all_overrides.append("training.validation=0")
    return load_recipe(
        str(name_or_file or ("edge-finetune" if initial_weights else "edge")),
        overrides=all_overrides,
        pretrained_recipe=initial_weights.recipe if initial_weights else None,
    )


def _collect_terms(stated_terms: str | Sequence[str], datasets: Sequence["Dataset"]) -> list[str]:
    """Return the stated notices that are not blank, followed by those of each dataset."""
    with require_extra("train"):
        from edge_asc.datasets.terms import find_dataset_terms

    notices = [notice.strip() for notice in always_iterable(stated_terms) if notice.strip()]
    for dataset in datasets:
        notices += find_dataset_terms(dataset.root)
    return notices
