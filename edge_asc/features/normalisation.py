"""Conversion of log-mel segments to the input channels of a network.

It runs in floating point, before the input is quantized. `xp` is the array module, NumPy or torch,
so that training can run this same code on its own device, after augmentation.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from edge_asc.utils.errors import EdgeAscError

INPUT_CHANNEL_COUNTS = {"relative": 2, "standard": 1, "deltas": 3}

_DYNAMIC_RANGE_DB = 70.0  # Anything further below the strongest band is codec or resampler noise.
_CONTRAST_DB_PER_UNIT = 6.0
_SHAPE_DB_PER_UNIT = 12.0
_CLIP_UNITS = 4.0  # Without clipping, rare peaks would coarsen the int8 quantization step.
_DELTA_HALF_WIDTH_FRAMES = 4
_DELTA_GAIN = 8.0  # The channels share one int8 scale, on which unscaled slopes would round to 0.


@dataclass(frozen=True)
class Normalisation:
    """How a model's input is normalised. The field names are keys of stored models.

    Attributes:
        kind: One of three methods. "relative" gives two gain-invariant channels: the log-mel minus
            each band's mean (contrast), and minus the segment's mean (shape). "standard" gives one,
            standardised by `mean` and `std`. "deltas" adds its first and second time derivatives.
        mean: The training set's mean log-mel in each band. Unused by "relative".
        std: The training set's standard deviation in each band. Unused by "relative".
    """

    kind: str = "relative"
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in INPUT_CHANNEL_COUNTS:
            remedy = f"use {', '.join(INPUT_CHANNEL_COUNTS)}"
            raise EdgeAscError(f"normalisation is {self.kind!r}", remedy)


class Normaliser:
    """A callable that applies a `Normalisation`.

    Args:
        normalisation: The method and its statistics.
        db_per_unit: Decibels per unit of log-mel, from `FrontEndConfig.db_per_unit`.
        xp: The array module, such as NumPy or torch.
        **array_options: Passed to `xp.asarray`, such as torch's `device`.
    """

    def __init__(
        self, normalisation: Normalisation, db_per_unit: float, xp: ModuleType, **array_options: Any
    ) -> None:
        self._kind = normalisation.kind
        self._db_per_unit = db_per_unit
        self._xp = xp
        self._mean = xp.asarray(normalisation.mean, dtype=xp.float32, **array_options)
        self._std = xp.asarray(normalisation.std, dtype=xp.float32, **array_options)

    def __call__(self, segments: Any) -> list[Any]:
        """Convert (batch, frames, bands) log-mel to a list of input channels of the same shape."""
        if self._kind == "relative":
            return self._normalise_relative(segments)
        standardised = (segments - self._mean) / self._std
        if self._kind == "standard":
            return [standardised]
        deltas = compute_deltas(standardised, self._xp) * _DELTA_GAIN
        delta_deltas = compute_deltas(deltas, self._xp) * _DELTA_GAIN
        return [standardised, deltas, delta_deltas]

    def _normalise_relative(self, segments: Any) -> list[Any]:
        """Return two clipped channels: log-mel minus its band means, and minus its mean."""
        db_per_unit = self._db_per_unit
        strongest_band = self._xp.amax(_compute_mean(segments, axis=1), axis=2, keepdims=True)
        floored = self._xp.maximum(segments, strongest_band - _DYNAMIC_RANGE_DB / db_per_unit)
        band_means = _compute_mean(floored, axis=1)
        contrast = (floored - band_means) * (db_per_unit / _CONTRAST_DB_PER_UNIT)
        shape = (floored - _compute_mean(band_means, axis=2)) * (db_per_unit / _SHAPE_DB_PER_UNIT)
        return [contrast.clip(-_CLIP_UNITS, _CLIP_UNITS), shape.clip(-_CLIP_UNITS, _CLIP_UNITS)]


def _compute_mean(values: Any, axis: int) -> Any:
    """Equal to `values.mean(axis, keepdims=True)`, which takes NumPy twice as long on a segment."""
    return values.sum(axis=axis, keepdims=True) / values.shape[axis]


def compute_deltas(features: Any, xp: ModuleType) -> Any:
    """Compute the least-squares slope over the nine frames around each frame.

    Args:
        features: Shape (batch, frames, bands). The first and last frames are repeated as padding.
        xp: The array module of `features`.

    Returns:
        Slopes per frame, with the shape of `features`.
    """
    half_width = _DELTA_HALF_WIDTH_FRAMES
    frame_count = features.shape[1]
    left_padding = [features[:, :1]] * half_width
    right_padding = [features[:, -1:]] * half_width
    padded = xp.concatenate([*left_padding, features, *right_padding], axis=1)
    lags = range(-half_width, half_width + 1)
    weighted_sum = sum(
        lag * padded[:, half_width + lag : half_width + lag + frame_count] for lag in lags
    )
    return weighted_sum / sum(lag**2 for lag in lags)
