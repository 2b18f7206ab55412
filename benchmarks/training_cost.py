"""Measure training's overhead: memory as the dataset grows, and the time spent preparing batches.

Memory is the peak of anonymous pages over one epoch, on Linux. That excludes the memory-mapped
feature cache, which the kernel evicts when it needs the memory. Times are medians, on the CPU.

Example: python benchmarks/training_cost.py data/tut2016 --clips 100
"""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypedDict

import click
import numpy as np
import torch
from msgspec import structs

from benchmarks.reporting import (
    convert_to_click_errors,
    json_option,
    overrides_option,
    save_results,
)
from benchmarks.timing.measurement import read_anonymous_memory_mb
from edge_asc.datasets.clips import Clip, Dataset
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.training.augmentation.augmenter import AugmentationData, Augmenter
from edge_asc.training.augmentation.transforms import apply_mixup
from edge_asc.training.balancing import create_balancing_examples
from edge_asc.training.batches import Batch, BatchSampler, Examples
from edge_asc.training.initialization import initialize_network
from edge_asc.training.plan import TrainingPlan, plan_run
from edge_asc.training.recipe import load_recipe
from edge_asc.training.run import train_network
from edge_asc.training.step import TrainStep
from edge_asc.utils.errors import EdgeAscError

DATASET_GROWTH_FACTOR = 10
MAX_BATCH_TIME_FRACTION = 0.2

_WARM_UP_STEPS = 3
_POLL_SECONDS = 0.005


class StepTimes(TypedDict):
    """The median times of a training step, as they are written to JSON.

    Attributes:
        batch_size: Segments per batch.
        threads: PyTorch's thread count.
        loading_ms: The time to load a batch.
        augmenting_ms: The time to augment it.
        step_ms: The time of the whole step, including both of those.
        share: The fraction of the step that loading and augmenting take.
    """

    batch_size: int
    threads: int
    loading_ms: float
    augmenting_ms: float
    step_ms: float
    share: float


class MemoryUse(TypedDict):
    """The size of a dataset and the peak memory of training on it, as written to JSON."""

    clips: int
    features_mb: float
    peak_anonymous_mb: float


def _sample_dataset(dataset: Dataset, clip_count: int) -> Dataset:
    """Return a seeded random subset of at most `clip_count` clips, with only their labels."""
    indices = np.sort(np.random.default_rng(0).permutation(len(dataset.clips))[:clip_count])
    clips = [dataset.clips[index] for index in indices]
    return replace(dataset, clips=clips, labels=tuple(sorted({clip.label for clip in clips})))


def _repeat_epochs(sampler: BatchSampler, rng: np.random.Generator) -> Iterator[Batch]:
    while True:
        yield from sampler.iterate_epoch(rng)


def measure_step_times(plan: TrainingPlan, step_count: int) -> StepTimes:
    """Time `step_count` training steps, after a warm-up.

    `TrainStep` augments internally, so augmentation is timed by repeating it on the same batch.

    Raises:
        EdgeAscError: If the training clips do not fill one batch.
    """
    recipe = plan.recipe
    device = torch.device("cpu")
    rng = np.random.default_rng(0)
    store = plan.get_features(plan.train)
    examples = Examples.from_clips(np.arange(len(store)), recipe.frontend.bands)
    examples += create_balancing_examples(recipe, plan.train, store, rng)
    class_indices = [plan.labels.index(clip.label) for clip in plan.train]
    one_hot_targets = np.eye(len(plan.labels), dtype=np.float32)[class_indices]
    sampler = BatchSampler(recipe, store, one_hot_targets, examples)
    if not len(sampler):
        raise EdgeAscError(f"{len(plan.train)} clips do not fill one batch", "raise --clips")
    train_step = TrainStep(initialize_network(plan, store), AugmentationData(), device)
    augmenter = Augmenter(recipe, device, AugmentationData())
    train_step.network.module.train()

    durations = []
    start_time = time.perf_counter()
    for batch in islice(_repeat_epochs(sampler, rng), _WARM_UP_STEPS + step_count):
        loaded_time = time.perf_counter()
        train_step(batch, recipe.training.learning_rate)
        updated_time = time.perf_counter()
        segments, targets, mixup_weights = (torch.from_numpy(array) for array in batch)
        augmented = augmenter.augment_scenes(segments.float(), targets)
        apply_mixup(augmented.segments, mixup_weights)
        apply_mixup(augmented.scene_targets, mixup_weights)
        end_time = time.perf_counter()
        durations.append(np.diff([start_time, loaded_time, updated_time, end_time]))
        start_time = end_time
    loading_ms, updating_ms, augmenting_ms = 1000 * np.median(durations[_WARM_UP_STEPS:], axis=0)
    return StepTimes(
        batch_size=sampler.batch_size,
        threads=torch.get_num_threads(),
        loading_ms=loading_ms,
        augmenting_ms=augmenting_ms,
        step_ms=loading_ms + updating_ms,
        share=(loading_ms + augmenting_ms) / (loading_ms + updating_ms),
    )


def _load_and_train(plan: TrainingPlan, run_path: Path) -> None:
    """Load the plan's features, and train it into `run_path` without exporting.

    This runs in the child process, because pickling the features would copy them into memory.
    """
    store = load_features([*plan.train, *plan.validation], plan.recipe.frontend)
    train_network(replace(plan, store=store), run_path, export=False)


def measure_peak_anonymous_mb(plan: TrainingPlan) -> float:
    """Train the plan in a new process, and return its peak anonymous memory.

    Raises:
        EdgeAscError: If the process exits with a non-zero status.
    """
    peak_mb = 0.0
    with tempfile.TemporaryDirectory() as run_directory:
        process = multiprocessing.get_context("spawn").Process(
            target=_load_and_train, args=(replace(plan, store=None), Path(run_directory))
        )
        process.start()
        assert process.pid
        while process.is_alive():
            peak_mb = max(peak_mb, read_anonymous_memory_mb(process.pid))
            time.sleep(_POLL_SECONDS)
    if process.exitcode:
        raise EdgeAscError(f"training exited with status {process.exitcode}", "see above")
    return peak_mb


def measure_memory_use(plan: TrainingPlan, repeat_count: int) -> MemoryUse:
    """Train on `repeat_count` copies of the plan's clips.

    Each copy is stored separately, so the features really are `repeat_count` times as large.
    """
    fingerprints = dict(plan.fingerprints)

    def repeat_clips(clips: Sequence[Clip]) -> list[Clip]:
        copies = []
        for index in range(repeat_count):
            for clip in clips:
                copy = replace(clip, recording=f"{clip.recording}/{index}")
                fingerprints[copy] = fingerprints[clip]
                copies.append(copy)
        return copies

    enlarged_plan = replace(
        plan,
        train=repeat_clips(plan.train),
        validation=repeat_clips(plan.validation),
        fingerprints=fingerprints,
    )
    clips = [*enlarged_plan.train, *enlarged_plan.validation]
    return MemoryUse(
        clips=len(clips),
        features_mb=load_features(clips, plan.recipe.frontend).frames.nbytes / 1e6,
        peak_anonymous_mb=measure_peak_anonymous_mb(enlarged_plan),
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("dataset_directory", metavar="DATASET", type=click.Path(path_type=Path))
@click.option(
    "--recipe",
    "recipe_name",
    default="edge",
    metavar="NAME_OR_FILE",
    help="Train with this recipe.",
)
@overrides_option
@click.option(
    "--clips",
    "clip_count",
    type=click.IntRange(2),
    default=200,
    help=f"Use this many clips, and then {DATASET_GROWTH_FACTOR} times as many.",
)
@click.option(
    "--steps", "step_count", type=click.IntRange(1), default=30, help="Time this many steps."
)
@json_option
@convert_to_click_errors()
def main(
    dataset_directory: Path,
    recipe_name: str,
    overrides: tuple[str, ...],
    clip_count: int,
    step_count: int,
    json_path: Path | None,
) -> None:
    """Print the measurements, and fail if preparing batches takes too much of a step."""
    recipe = load_recipe(recipe_name, ("training.epochs=1", *overrides))
    plan = plan_run(_sample_dataset(load_dataset(dataset_directory), clip_count), recipe)
    step = measure_step_times(plan, step_count)
    # A small dataset gets a smaller batch. Fix the size, or it would look like memory growth.
    training = structs.replace(recipe.training, batch_size=int(step["batch_size"]))
    plan = replace(plan, recipe=replace(recipe, training=training))
    memory = [measure_memory_use(plan, factor) for factor in (1, DATASET_GROWTH_FACTOR)]

    click.echo("\n| clips | features, MB | peak anonymous memory, MB |\n| --- | --- | --- |")
    for row in memory:
        click.echo("| {clips} | {features_mb:.0f} | {peak_anonymous_mb:.0f} |".format(**row))
    click.echo(
        "\nA step of {batch_size} segments on {threads} threads takes {step_ms:.1f} ms: loading "
        "{loading_ms:.1f} ms and augmenting {augmenting_ms:.1f} ms, or {share:.1%}".format(**step)
    )
    save_results({"recipe": recipe.name, "step": step, "memory": memory}, json_path)
    if step["share"] >= MAX_BATCH_TIME_FRACTION:
        raise click.ClickException(
            f"preparing batches takes {step['share']:.0%} of a step; the limit is "
            f"{MAX_BATCH_TIME_FRACTION:.0%}"
        )


if __name__ == "__main__":
    main()
