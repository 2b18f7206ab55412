"""Stateless random transforms of a batch of segments."""

import torch
from torch import Tensor

from edge_asc.training.augmentation.tensor_ops import db_to_power, sample_bernoulli, sample_uniform

_MAX_WARP_BANDS = 3.0
_SAME_CLASS_GAIN_RANGE_DB = (-10, 0)


def apply_mixup(values: Tensor, weights: Tensor) -> Tensor:
    """Mix each row with the previous one, which in a shuffled batch is a random partner.

    Args:
        values: (batch, ...) segments or targets.
        weights: (batch,) the weight of each row. Its partner has one minus that.
    """
    trailing_axes = [1] * (values.ndim - 1)
    return values.roll(1, 0).lerp(values, weights.reshape(-1, *trailing_axes))


def warp_frequency(segments: Tensor, probability: float) -> Tensor:
    """Shift the spectrum up or down, as a smaller or larger source would.

    Args:
        segments: (batch, frames, bands) log-mel.
        probability: Of warping each segment.
    """
    bands = torch.arange(segments.shape[2], device=segments.device)
    shift = sample_uniform(segments, -_MAX_WARP_BANDS, _MAX_WARP_BANDS)
    shift = shift * sample_bernoulli(segments, probability)
    # The mel scale is linear near 0 Hz, so a change of pitch moves low bands less.
    source_bands = (bands + shift * bands / (bands + 10)).clamp(0, len(bands) - 1)

    envelope = segments.mean(1, keepdim=True)
    lower_envelope = envelope.gather(2, source_bands.floor().long())
    upper_envelope = envelope.gather(2, source_bands.ceil().long())
    # The residual comes from the nearest band, because interpolation would smooth it.
    nearest_bands = source_bands.round().long().expand_as(segments)
    residual = (segments - envelope).gather(2, nearest_bands)
    return lower_envelope.lerp(upper_envelope, source_bands.frac()) + residual


def mix_same_class(power: Tensor, scene_targets: Tensor, probability: float) -> Tensor:
    """Add another segment of the same scene from the batch, 0 to 10 dB lower.

    Args:
        power: (batch, frames, bands) mel power.
        scene_targets: (batch, classes) targets.
        probability: Of mixing each segment. One without a partner in the batch is unchanged.
    """
    class_overlap = (scene_targets @ scene_targets.T).fill_diagonal_(0)
    partner_scores, partner_indices = (class_overlap * torch.rand_like(class_overlap)).max(1)
    has_partner = (partner_scores > 0)[:, None, None]
    geometric_mean = power.log().mean((1, 2), keepdim=True).exp()
    gain = db_to_power(sample_uniform(power, *_SAME_CLASS_GAIN_RANGE_DB))
    gain = gain * sample_bernoulli(power, probability) * has_partner
    return power + (power / geometric_mean)[partner_indices] * geometric_mean * gain


def apply_mixstyle(segments: Tensor, probability: float) -> Tensor:
    """Freq-MixStyle: move each band's mean and standard deviation towards another segment's.

    Args:
        segments: (batch, frames, bands) log-mel.
        probability: Of changing each segment.
    """
    std, mean = torch.std_mean(segments, 1, keepdim=True)
    partner_weight = sample_uniform(segments, 0, 1) ** 2 * sample_bernoulli(segments, probability)
    standardised = (segments - mean) / (std + 1e-3)
    mixed_std = std.lerp(std.roll(2, 0), partner_weight)
    mixed_mean = mean.lerp(mean.roll(2, 0), partner_weight)
    return standardised * mixed_std + mixed_mean
