"""The training loop: epochs, validation, checkpoints, and the choice of the weights to keep."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from edge_asc.evaluation.scores import predict_clip_probabilities, score_predictions
from edge_asc.runs import EpochRecord
from edge_asc.training.batches import BatchSampler
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.step import TrainStep, compute_learning_rate
from edge_asc.training.tensor_files import Checkpoint, read_checkpoint, write_checkpoint
from edge_asc.training.weights import DeviceNetwork
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.progress import create_progress_bar, print_above_progress_bar

_CHECKPOINT_INTERVAL_SECONDS = 10
_VALIDATION_COUNT = 15  # in a run that keeps the last epoch, and validates only for the plot


def find_best_epoch(history: Sequence[EpochRecord]) -> EpochRecord:
    """Return the epoch with the highest accuracy. The latest wins a tie."""

    def get_sort_key(record: EpochRecord) -> tuple[float, int]:
        accuracy = -1 if record.accuracy is None else record.accuracy
        return accuracy, record.epoch

    return max(history, key=get_sort_key)


def measure_held_out_accuracy(
    plan: TrainingPlan, network: DeviceNetwork, batch_size: int
) -> float | None:
    """Return the accuracy from 0 to 1 on the validation clips, or None if nothing can be scored.

    Without validation clips, a fold's test clips are scored, unless the score selects the epoch.
    """
    clips = plan.validation
    if not clips and plan.recipe.training.kept_epoch == "last":
        clips = plan.test
    if not clips:
        return None
    probabilities = predict_clip_probabilities(network, plan.get_features(clips), batch_size)
    return score_predictions(clips, probabilities, plan.labels).accuracy


def run_training_loop(
    plan: TrainingPlan, train_step: TrainStep, sampler: BatchSampler, checkpoint_path: Path
) -> list[EpochRecord]:
    """Train for the recipe's epochs, and leave the network in evaluation mode.

    Args:
        plan: Gives the recipe, the seed and the held-out clips.
        train_step: Holds the network, which ends with the weights that `training.keep` selects.
        sampler: Provides the batches.
        checkpoint_path: Where checkpoints are written. If the file exists, training resumes.

    Returns:
        One record for each epoch, including those from before the checkpoint.

    Raises:
        EdgeAscError: Training diverged, or a checkpoint cannot be read or written.
    """
    module = train_step.network.module
    config = plan.recipe.training
    history: list[EpochRecord] = []
    best_state = None
    if checkpoint_path.exists():
        checkpoint = read_checkpoint(checkpoint_path)
        train_step.restore_state(checkpoint)
        history = checkpoint.history
        best_state = checkpoint.best_network_state

    keeps_best = config.kept_epoch == "best"
    validation_interval = 1 if keeps_best else math.ceil(config.epochs / _VALIDATION_COUNT)
    last_checkpoint_time = -math.inf
    remaining_steps = (config.epochs - len(history)) * len(sampler)
    with create_progress_bar("Training", remaining_steps) as progress_bar:
        for epoch in range(len(history) + 1, config.epochs + 1):
            loss = _train_epoch(plan, train_step, sampler, epoch, progress_bar.update)
            record = EpochRecord(epoch=epoch, loss=loss)
            is_last_epoch = epoch == config.epochs
            if is_last_epoch or epoch % validation_interval == 0:
                network = train_step.network
                record.accuracy = measure_held_out_accuracy(plan, network, sampler.batch_size)
            history.append(record)
            if keeps_best and find_best_epoch(history) is record:
                best_state = copy.deepcopy(module.state_dict())

            seconds_since_checkpoint = time.monotonic() - last_checkpoint_time
            if is_last_epoch or seconds_since_checkpoint > _CHECKPOINT_INTERVAL_SECONDS:
                checkpoint = Checkpoint(
                    network_state=module.state_dict(),
                    optimizer_state=train_step.optimizer.state_dict()["state"],
                    history=history,
                    best_network_state=best_state,
                    loss_state=train_step.get_loss_state(),
                )
                write_checkpoint(checkpoint_path, checkpoint)
                last_checkpoint_time = time.monotonic()
                print_above_progress_bar(_format_epoch(plan, record))
    if best_state:
        module.load_state_dict(best_state)
    module.eval()
    return history


def _train_epoch(
    plan: TrainingPlan,
    train_step: TrainStep,
    sampler: BatchSampler,
    epoch: int,
    report_steps: Callable[[int], None],
) -> float:
    """Run epoch number `epoch`, counted from 1, and return its mean loss."""
    # Each epoch has its own seed, so that a resumed run equals an uninterrupted one.
    rng = np.random.default_rng([plan.seed, epoch])
    torch.manual_seed(rng.integers(2**62))

    config = plan.recipe.training
    steps_per_epoch = len(sampler)
    total_steps = config.epochs * steps_per_epoch
    module = train_step.network.module
    module.train()
    train_step.loss_sum.zero_()
    train_step.skipped_step_count.zero_()
    for step, batch in enumerate(sampler.iterate_epoch(rng), start=(epoch - 1) * steps_per_epoch):
        train_step(batch, compute_learning_rate(config, step, total_steps))
        report_steps(1)
    module.eval()

    completed_steps = steps_per_epoch - train_step.skipped_step_count.item()
    has_finite_buffers = all(buffer.isfinite().all() for buffer in module.buffers())
    if completed_steps < steps_per_epoch / 2 or not has_finite_buffers:
        raise EdgeAscError(f"training diverged in epoch {epoch}", "lower the learning_rate")
    return train_step.loss_sum.item() / completed_steps


def _format_epoch(plan: TrainingPlan, record: EpochRecord) -> str:
    line = f"epoch {record.epoch}/{plan.recipe.training.epochs}: loss {record.loss:.3f}"
    if record.accuracy is None:
        return line
    split_name = "validation" if plan.validation else "test"
    return f"{line}, {split_name} {record.accuracy:.1%}"
