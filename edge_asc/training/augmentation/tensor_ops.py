"""Random draws and power arithmetic for batches of (batch, frames, bands) segments.

Each draw takes a `batch` tensor, of which only the length and the device matter, and gives one
independent value for each segment.
"""

import math

import torch
from torch import Tensor

from edge_asc.features.settings import FrontEndConfig


def sample_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Return (batch, 1, 1) values, uniformly distributed from `low` to `high`."""
    return torch.empty(len(batch), 1, 1, device=batch.device).uniform_(low, high)


def sample_log_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Return (batch, 1, 1) values from `low` to `high`, whose logarithm is uniform."""
    return sample_uniform(batch, math.log(low), math.log(high)).exp()


def sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Return (batch, 1, 1) booleans, each of which is true with `probability`."""
    return sample_uniform(batch, 0, 1) < probability


def sample_row_indices(rows: Tensor, count: int) -> Tensor:
    """Return `count` indices into the first axis of `rows`, drawn with replacement."""
    return torch.randint(len(rows), (count,), device=rows.device)


def sample_rows(batch: Tensor, rows: Tensor) -> Tensor:
    """Return one of `rows` for each segment, drawn with replacement."""
    return rows[sample_row_indices(rows, len(batch))]


def db_to_power(db: Tensor) -> Tensor:
    """Convert decibels to power ratios."""
    return (db * (math.log(10) / 10)).exp()


def log_mel_to_power(log_mel: Tensor, frontend: FrontEndConfig) -> Tensor:
    """Convert log-mel, in the front end's unit, to mel power."""
    return db_to_power(log_mel * frontend.db_per_unit)


def power_to_log_mel(power: Tensor, frontend: FrontEndConfig) -> Tensor:
    """Convert mel power to log-mel, with the front end's unit and floor."""
    return power.clamp(min=frontend.log_floor).log10() * (10 / frontend.db_per_unit)


def compute_mean_power(power: Tensor) -> Tensor:
    """Return the (batch, 1, 1) mean of each segment of mel power."""
    return power.mean((1, 2), keepdim=True)
