"""Test the claims of Nguyen and Pernkopf (2019) and Wang et al. (2020) on TUT 2016's fold 1.

docs/papers.md describes the method and DATA. Repeat the command to resume it, or to print the
table again.

Example: python benchmarks/papers.py DATA --seed 0 --seed 1 --full-epochs 40
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import click
import numpy as np

from benchmarks.reporting import (
    convert_to_click_errors,
    data_directory_argument,
    json_option,
    save_results,
)
from benchmarks.scoring.paper_devices import SCARCE_DEVICES, UNSEEN_DEVICES, DeviceSimulation
from edge_asc.datasets.clips import Dataset
from edge_asc.datasets.feature_cache import get_feature_cache_directory
from edge_asc.evaluation.scores import predict_clip_probabilities, score_predictions
from edge_asc.features.settings import FrontEndConfig
from edge_asc.training.networks.slim import SlimCliqueNetConfig
from edge_asc.training.plan import plan_run
from edge_asc.training.recipe import load_recipe
from edge_asc.training.run import train_network
from edge_asc.training.schema import (
    AugmentConfig,
    BalanceConfig,
    InputConfig,
    Recipe,
    TrainingConfig,
)
from edge_asc.training.weights import DeviceNetwork
from edge_asc.utils.atomic import atomic_write

BASELINE_VARIANT = "mixup-balancing"  # The configuration that Wang et al. chose.
FULL_SIZE_VARIANT = "nguyen2019"
_MIXUP_BALANCING = BalanceConfig(method="mixup", mixup_factor=5)
# Each variant differs from the baseline in one setting.
SLIM_VARIANTS = {
    BASELINE_VARIANT: (SlimCliqueNetConfig(), _MIXUP_BALANCING),
    "stage-1": (SlimCliqueNetConfig(stage_counts=1), _MIXUP_BALANCING),
    "0-experts": (SlimCliqueNetConfig(expert_count=0), _MIXUP_BALANCING),
    "no-balancing": (SlimCliqueNetConfig(), BalanceConfig(method="none")),
    "spectrum-correction": (
        SlimCliqueNetConfig(),
        BalanceConfig(method="spectrum", simulated_fraction=0.3),
    ),
}

_VARIANTS = (*SLIM_VARIANTS, FULL_SIZE_VARIANT)
_PROBABILITIES_FILE_NAME = "probabilities.npz"
_DEVICE_GROUPS = {"b+c": tuple(SCARCE_DEVICES), "unheard": tuple(UNSEEN_DEVICES)}

ProbabilitiesByDevice = dict[str, np.ndarray]  # Each has shape (test clips, classes).


class SystemResult(TypedDict):
    """One row of the report, as it is written to JSON.

    Attributes:
        system: The name of a variant or an ensemble.
        epochs: The number of training epochs.
        accuracy: The mean over the seeds, by device and by device group.
        seeds: The same accuracies for each seed.
    """

    system: str
    epochs: int
    accuracy: dict[str, float]
    seeds: dict[str, dict[str, float]]


def create_variant_recipe(variant: str, frontend: FrontEndConfig, epochs: int) -> Recipe:
    """Return the recipe of `FULL_SIZE_VARIANT` or of a key of `SLIM_VARIANTS`."""
    if variant == FULL_SIZE_VARIANT:
        return replace(load_recipe(variant, [f"training.epochs={epochs}"]), frontend=frontend)
    network, balance = SLIM_VARIANTS[variant]
    # Microphone augmentation and relative normalisation are off, because each would hide the
    # device mismatch that the papers address.
    return Recipe(
        name=variant,
        frontend=frontend,
        network=network,
        input=InputConfig(segment_frames=100, normalisation="standard"),
        augment=AugmentConfig(mixup_alpha=0.2),
        balance=balance,
        training=TrainingConfig(
            epochs=epochs,
            batch_size=256,
            learning_rate=0.006,
            schedule="cosine",
            weight_decay=0.05,
            validation_fraction=0,
            kept_epoch="last",
        ),
    )


@dataclass(frozen=True)
class Experiment:
    """The training runs of all the variants.

    Attributes:
        directory: The parent of the variants' directories.
        simulation: The training and test data.
        epochs_by_variant: How long each variant trains.
    """

    directory: Path
    simulation: DeviceSimulation
    epochs_by_variant: dict[str, int]

    def run_variant(self, variant: str, seed: int) -> None:
        """Train a variant and save its test probabilities, unless they are already saved."""
        run_path = self._get_variant_directory(variant) / str(seed)
        if (run_path / _PROBABILITIES_FILE_NAME).exists():
            return
        click.echo(f"Training {variant}, seed {seed}", err=True)
        data = self.simulation
        recipe = create_variant_recipe(variant, data.frontend, self.epochs_by_variant[variant])
        dataset = Dataset(data.directory, data.training_clips, data.labels, data.frontend)
        network = train_network(plan_run(dataset, recipe, seed=seed), run_path, export=False)
        scorer = DeviceNetwork(network)
        probabilities: dict[str, Any] = {
            device: predict_clip_probabilities(scorer, store, recipe.training.batch_size)
            for device, store in data.load_test_features().items()
        }
        with atomic_write(run_path / _PROBABILITIES_FILE_NAME) as temporary_path:
            np.savez(temporary_path, **probabilities)

    def load_probabilities(self, variant: str) -> dict[str, ProbabilitiesByDevice]:
        """Return the test probabilities of a variant's finished runs, by seed in numeric order."""
        paths = self._get_variant_directory(variant).glob(f"*/{_PROBABILITIES_FILE_NAME}")
        ordered_paths = sorted(paths, key=lambda path: int(path.parent.name))
        return {path.parent.name: dict(np.load(path)) for path in ordered_paths}

    def _get_variant_directory(self, variant: str) -> Path:
        return self.directory / f"{variant}-{self.epochs_by_variant[variant]}-epochs"


def average_probabilities(members: Sequence[ProbabilitiesByDevice]) -> ProbabilitiesByDevice:
    """Return the probabilities of an ensemble of runs."""
    return {
        device: np.mean([member[device] for member in members], axis=0) for device in members[0]
    }


def compute_accuracies(
    probabilities: ProbabilitiesByDevice, simulation: DeviceSimulation
) -> dict[str, float]:
    """Return the accuracy on each device, and the mean over each device group."""
    accuracies = {
        device: score_predictions(simulation.test_clips, rows, simulation.labels).accuracy
        for device, rows in probabilities.items()
    }
    for group_name, devices in _DEVICE_GROUPS.items():
        accuracies[group_name] = float(np.mean([accuracies[device] for device in devices]))
    return accuracies


def summarise_experiment(experiment: Experiment) -> list[SystemResult]:
    """Return a result for each variant and each ensemble that has a finished run."""
    epochs_by_variant = experiment.epochs_by_variant
    runs = {variant: experiment.load_probabilities(variant) for variant in epochs_by_variant}
    baseline_runs = runs[BASELINE_VARIANT]
    variant_ensembles = {}
    for seed in baseline_runs:
        if all(seed in runs[variant] for variant in SLIM_VARIANTS):
            members = [runs[variant][seed] for variant in SLIM_VARIANTS]
            variant_ensembles[seed] = average_probabilities(members)
    runs[f"ensemble of the {len(SLIM_VARIANTS)} slim variants"] = variant_ensembles
    if len(baseline_runs) > 1:
        runs[f"ensemble of {len(baseline_runs)} seeds of {BASELINE_VARIANT}"] = {
            "+".join(baseline_runs): average_probabilities(list(baseline_runs.values()))
        }
    results = []
    for system, runs_by_seed in runs.items():
        if runs_by_seed:
            epochs = epochs_by_variant.get(system, epochs_by_variant[BASELINE_VARIANT])
            results.append(_summarise_system(system, epochs, runs_by_seed, experiment.simulation))
    return results


def _summarise_system(
    system: str,
    epochs: int,
    runs_by_seed: Mapping[str, ProbabilitiesByDevice],
    simulation: DeviceSimulation,
) -> SystemResult:
    seeds = {seed: compute_accuracies(run, simulation) for seed, run in runs_by_seed.items()}
    runs = list(seeds.values())
    means = {column: float(np.mean([run[column] for run in runs])) for column in runs[0]}
    return SystemResult(system=system, epochs=epochs, accuracy=means, seeds=seeds)


def format_results(results: Sequence[SystemResult]) -> str:
    """Return a Markdown table of percentages: the mean over the seeds, and half their range."""
    columns = list(results[0]["accuracy"])
    headings = ["system", "epochs", "runs", *columns]
    lines = [headings, ["---"] * len(headings)]
    for result in results:
        cells = [result["system"], str(result["epochs"]), str(len(result["seeds"]))]
        for column in columns:
            percentages = [100 * run[column] for run in result["seeds"].values()]
            spread = f" ±{np.ptp(percentages) / 2:.1f}" if len(percentages) > 1 else ""
            cells.append(f"{np.mean(percentages):.1f}{spread}")
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


@click.command(help=__doc__, context_settings={"show_default": True})
@data_directory_argument
@click.option(
    "--work",
    "work_directory",
    type=click.Path(path_type=Path),
    help="Keep the runs in this directory instead of in edge-asc's cache.",
)
@click.option(
    "--only",
    "variants",
    multiple=True,
    type=click.Choice(_VARIANTS),
    help="Train only this variant. Repeat it to train several.",
)
@click.option(
    "--seed",
    "seeds",
    multiple=True,
    type=click.IntRange(0),
    default=[0],
    help=f"Train with this seed. Repeat it for several runs; {FULL_SIZE_VARIANT} uses the first.",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    default=25,
    help="Train each slim variant for this many epochs.",
)
@click.option(
    "--full-epochs",
    type=click.IntRange(1),
    default=25,
    help=f"Train {FULL_SIZE_VARIANT} for this many epochs.",
)
@click.option(
    "--clips-per-class",
    type=click.IntRange(1),
    help="Use only this many clips of each class, as a smoke test.",
)
@click.option("--no-training", is_flag=True, help="Only report the runs that have finished.")
@json_option
@convert_to_click_errors()
def main(
    data_directory: Path,
    work_directory: Path | None,
    variants: tuple[str, ...],
    seeds: tuple[int, ...],
    epochs: int,
    full_epochs: int,
    clips_per_class: int | None,
    no_training: bool,
    json_path: Path | None,
) -> None:
    """Train the variants that have not finished, and print the table."""
    work_directory = work_directory or get_feature_cache_directory().with_name("papers")
    directory = work_directory.resolve() / str(clips_per_class or "all")
    simulation = DeviceSimulation.create(data_directory, directory / "data", clips_per_class)
    epochs_by_variant = dict.fromkeys(SLIM_VARIANTS, epochs) | {FULL_SIZE_VARIANT: full_epochs}
    experiment = Experiment(directory, simulation, epochs_by_variant)
    if not no_training:
        for variant in variants or _VARIANTS:
            for seed in seeds[:1] if variant == FULL_SIZE_VARIANT else seeds:
                experiment.run_variant(variant, seed)

    results = summarise_experiment(experiment)
    if not results:
        raise click.ClickException(
            f"no run with --epochs {epochs} or --full-epochs {full_epochs} has finished in "
            f"{directory}"
        )
    training_count = len(simulation.training_clips)
    test_count = len(simulation.test_clips)
    click.echo(f"{training_count} training clips; {test_count} test clips a device\n")
    click.echo(format_results(results))
    report = {
        "clips": {"train": training_count, "test_per_device": test_count},
        "microphones": SCARCE_DEVICES | UNSEEN_DEVICES,
        "results": results,
    }
    save_results(report, json_path)


if __name__ == "__main__":
    main()
