"""A whole training run, from a plan to a run directory that contains `model.onnx`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
import msgspec
import numpy as np
import torch

from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.model.whitening import compute_statistics
from edge_asc.runs import DataSplit, EpochRecord, HeldOutClip, RunDirectory
from edge_asc.training.api import load_network
from edge_asc.training.augmentation.augmenter import AugmentationData, Augmenter
from edge_asc.training.augmentation.degraded_copies import create_degraded_copies
from edge_asc.training.balancing import create_balancing_examples
from edge_asc.training.batches import BatchSampler, Examples
from edge_asc.training.curves import plot_training_curves
from edge_asc.training.identity import verify_run_identity
from edge_asc.training.initialization import initialize_network
from edge_asc.training.loop import find_best_epoch, run_training_loop
from edge_asc.training.networks.slim import SlimCliqueNetConfig
from edge_asc.training.onnx_export import export_onnx
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.sound_events.source_bank import create_source_bank
from edge_asc.training.step import TrainStep
from edge_asc.training.weights import DeviceNetwork, SceneNetwork
from edge_asc.utils.atomic import atomic_write
from edge_asc.utils.text import escape_unprintable

_CALIBRATION_FRAME_COUNT = 50_000  # 500 segments of 2 s
_MAX_STATISTICS_SEGMENT_COUNT = 20_000
_CPU = torch.device("cpu")


def train_network(plan: TrainingPlan, run_path: Path, export: bool = True) -> SceneNetwork:
    """Train a plan, or resume it from the run directory's checkpoint.

    If the run has already finished, only the decision settings (the recipe's `[doubt]` table), the
    sounds' thresholds and the terms of use are updated. Terms are never removed.

    Args:
        plan: The result of `plan_run`.
        run_path: The run directory, which is created if necessary.
        export: Whether to write `model.onnx` too.

    Returns:
        The trained network.

    Raises:
        EdgeAscError: The directory contains other files or another run, another process is
            writing to it, or training diverged.
    """
    run = RunDirectory(run_path)
    with run.acquire_lock():
        run.write_run_identity(verify_run_identity(plan, run))
        network = _update_finished_run(plan, run) if run.is_trained else _train_and_save(plan, run)
        if export:
            export_onnx(network.module, network.metadata, run.float_model)
    return network


def _train_and_save(plan: TrainingPlan, run: RunDirectory) -> SceneNetwork:
    """Train, retrain on all clips if the recipe says so, and write all results except the ONNX."""
    config = plan.recipe.training
    network, history = _fit_network(plan, run, run.checkpoint)
    kept_record = find_best_epoch(history) if config.kept_epoch == "best" else history[-1]
    # An ensemble weights its members by this value, so it must not come from a fold's test clips.
    validation_accuracy = kept_record.accuracy if plan.validation else None
    if config.retrain_on_all and plan.validation:
        plan = _plan_retraining(plan, kept_record.epoch)
        network, _ = _fit_network(plan, run, run.retraining_checkpoint)
    network.metadata = replace(
        network.metadata,
        validation_accuracy=validation_accuracy,
        terms=plan.terms,
        training_devices=plan.training_devices,
    )
    run.write_split(_build_data_split(plan))
    run.write_history(history)
    plot_training_curves(history, run.curves)
    network.save_weights(run.weights)
    return network


def _plan_retraining(plan: TrainingPlan, epoch_count: int) -> TrainingPlan:
    """Return a plan that trains on the validation clips too, for exactly `epoch_count` epochs."""
    config = msgspec.structs.replace(plan.recipe.training, epochs=epoch_count, kept_epoch="last")
    recipe = replace(plan.recipe, training=config)
    return replace(plan, recipe=recipe, train=[*plan.train, *plan.validation], validation=[])


def _update_finished_run(plan: TrainingPlan, run: RunDirectory) -> SceneNetwork:
    """Store the settings that may change after training, and return the trained network."""
    click.echo(escape_unprintable(f"{run.path} has already finished this training."))
    network = load_network(run.weights)
    if plan.recipe.training.retrain_on_all:
        plan = _plan_retraining(plan, plan.recipe.training.epochs)
    metadata = replace(
        network.metadata,
        doubt=plan.recipe.doubt,
        sounds=plan.sound_thresholds,
        terms=tuple(dict.fromkeys([*network.metadata.terms, *plan.terms])),
        training_devices=plan.training_devices,
    )
    if metadata != network.metadata:
        network.metadata = metadata
        network.save_weights(run.weights)
    run.write_split(replace(run.read_split(), dataset=plan.root.resolve()))
    return network


def _build_data_split(plan: TrainingPlan) -> DataSplit:
    """Record the held-out clips and the training fingerprints, including the initial weights'."""

    def to_held_out_clips(clips: Sequence[Clip]) -> list[HeldOutClip]:
        return [
            HeldOutClip.from_clip(clip, plan.root, plan.fingerprints[clip].file_digest)
            for clip in clips
        ]

    training_clips = [*plan.training_scene_clips, *plan.sound_clips]
    fingerprints = {plan.fingerprints[clip] for clip in training_clips}
    if plan.initial_weights and plan.initial_weights.split:
        fingerprints.update(plan.initial_weights.split.fingerprints)
    return DataSplit(
        dataset=plan.root.resolve(),
        validation=to_held_out_clips(plan.validation),
        test=to_held_out_clips(plan.test),
        training_recordings=sorted({clip.recording for clip in training_clips}),
        fingerprints=sorted(fingerprints),
    )


def _fit_network(
    plan: TrainingPlan, run: RunDirectory, checkpoint_path: Path
) -> tuple[SceneNetwork, list[EpochRecord]]:
    """Train a network, write its calibration segments, and return it with its epoch records."""
    recipe = plan.recipe
    rng = np.random.default_rng(plan.seed)
    store = plan.get_features(plan.training_scene_clips)
    scene_targets = _encode_one_hot(plan.training_scene_clips, plan.labels)
    sampler = BatchSampler(recipe, store, scene_targets, _list_examples(plan, store, rng))
    torch.manual_seed(plan.seed)
    network = initialize_network(plan, store)
    augmentation_data = _create_augmentation_data(plan, store, scene_targets)
    train_step = TrainStep(network, augmentation_data)
    history = run_training_loop(plan, train_step, sampler, checkpoint_path)

    torch.manual_seed(plan.seed)
    calibration = _sample_calibration_segments(network, sampler, augmentation_data, rng)
    _add_embedding_statistics(network, train_step.network, calibration, augmentation_data)
    with atomic_write(run.calibration) as temporary_path:
        np.save(temporary_path, calibration)
    return network, history


def _encode_one_hot(clips: Sequence[Clip], labels: tuple[str, ...]) -> np.ndarray:
    label_indices = [labels.index(clip.label) for clip in clips]
    return np.eye(len(labels), dtype=np.float32)[label_indices]


def _list_examples(plan: TrainingPlan, store: FeatureStore, rng: np.random.Generator) -> Examples:
    """Return an epoch's examples: the training clips, repeated extra clips, and any balancing."""
    recipe = plan.recipe
    repeat_counts = [1] * len(plan.train) + [recipe.training.extra_repeats] * len(plan.extra)
    clip_indices = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    examples = Examples.from_clips(clip_indices, recipe.frontend.bands)
    return examples + create_balancing_examples(recipe, plan.train, store, rng)


def _create_augmentation_data(
    plan: TrainingPlan, store: FeatureStore, scene_targets: np.ndarray
) -> AugmentationData:
    """Precompute the degraded copies and the sound source bank, if the plan uses them."""
    rng = np.random.default_rng(plan.seed)
    degraded_copies = None
    if plan.recipe.augment.degraded_segment_count:
        degraded_copies = create_degraded_copies(plan.recipe, store, scene_targets, rng)
    if plan.taxonomy is None:
        return AugmentationData(degraded_copies=degraded_copies)
    return AugmentationData(
        degraded_copies=degraded_copies,
        source_bank=create_source_bank(plan, store, scene_targets, rng),
        sound_targets_by_scene=plan.taxonomy.get_scene_targets(plan.labels),
    )


def _sample_calibration_segments(
    network: SceneNetwork,
    sampler: BatchSampler,
    augmentation_data: AugmentationData,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (segments, frames, bands) training log-mel, from which int8 takes its ranges.

    Every second segment is augmented, so that the ranges suit other microphones too. If the run
    learns sounds, every third segment is a mixture of them.
    """
    segment_count = _CALIBRATION_FRAME_COUNT // network.metadata.segment_frames
    batch_count = math.ceil(segment_count / sampler.batch_size)
    augmenter = Augmenter(network.recipe, _CPU, augmentation_data)
    batches = []
    for batch in islice(sampler.iterate_epoch(rng), batch_count):
        segments = batch.segments.astype(np.float32)
        scene_targets = torch.from_numpy(batch.scene_targets)
        scenes = torch.tensor(segments)
        segments[1::2] = augmenter.augment_scenes(scenes, scene_targets).segments[1::2].numpy()
        if augmentation_data.source_bank:
            mixtures, _ = augmenter.sample_mixtures(len(segments[::3]), scenes, scene_targets)
            segments[::3] = mixtures.numpy()
        batches.append(segments)
    return np.concatenate(batches)[:segment_count]


def _add_embedding_statistics(
    network: SceneNetwork,
    device_network: DeviceNetwork,
    segments: np.ndarray,
    augmentation_data: AugmentationData,
) -> None:
    """Store the statistics that custom sounds need, if the network has a projection.

    They describe general audio: the calibration `segments`, and a sample of any sources.
    """
    config = network.recipe.network
    if not (isinstance(config, SlimCliqueNetConfig) and config.embedding_width):
        return
    if augmentation_data.source_bank:
        sources = augmentation_data.source_bank.segments
        stride = len(sources) // _MAX_STATISTICS_SEGMENT_COUNT + 1
        segments = np.concatenate([segments, sources[::stride]])
    with torch.no_grad():
        batches = torch.from_numpy(segments).split(network.recipe.training.batch_size)
        embeddings = torch.cat([device_network.compute_outputs(batch)[1] for batch in batches])
    statistics = compute_statistics(embeddings.cpu().numpy(), segments.astype(np.float32))
    network.metadata = replace(network.metadata, embedding_statistics=statistics)
