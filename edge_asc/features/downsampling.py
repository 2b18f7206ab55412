"""A short polyphase filter that downsamples to 19.2 kHz and preserves the band below 7.5 kHz.

Resampling to the bundled model's 16 kHz with soxr needs a steep filter. At 19.2 kHz, aliases may
fall in the unused band from 7.5 to 9.6 kHz, so 31 taps suffice, and the FFT is only 20% longer.
On a Cortex-A76 this saves 1.6 million instructions per 2 s of 48 kHz audio.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

OUTPUT_RATE_HZ = 19_200
PASSBAND_HZ = 7_500

_MIN_INPUT_RATE_HZ = 32_000
_MAX_INPUT_RATE_HZ = 96_000  # At higher rates the matrix products would wake BLAS's threads.
# The filter's phases repeat each period of 10 ms, a whole number of samples at both rates.
_PERIODS_PER_SECOND = 100
_OUTPUTS_PER_PERIOD = OUTPUT_RATE_HZ // _PERIODS_PER_SECOND
_OUTPUTS_PER_GROUP = 8  # A group is one matrix product. 8 took the fewest instructions on ARM.
# A Kaiser-windowed sinc with at least 50 dB of alias rejection and 0.3 dB of passband ripple.
_CUTOFF_HZ = 9_300
_HALF_WIDTH_SECONDS = 16 / 48_000
_KAISER_BETA = 4.8


class _PolyphaseFilter(NamedTuple):
    """The weights for one period of output.

    Group g reads its inputs from sample `g * group_stride - history_length` of the period.
    """

    weights: np.ndarray  # Shape (groups, outputs, inputs).
    history_length: int
    group_stride: int


def can_downsample(rate: float) -> bool:
    """Return whether `Downsampler` supports the input sample rate `rate`, in Hz."""
    return _MIN_INPUT_RATE_HZ <= rate <= _MAX_INPUT_RATE_HZ and rate % _PERIODS_PER_SECOND == 0


@lru_cache
def _design_filter(rate: int) -> _PolyphaseFilter:
    """Return a polyphase Kaiser-windowed sinc filter from `rate` Hz to `OUTPUT_RATE_HZ`."""
    # All positions are in input samples, relative to the start of their group.
    half_width = _HALF_WIDTH_SECONDS * rate
    group_stride = round(_OUTPUTS_PER_GROUP * rate / OUTPUT_RATE_HZ)
    output_positions = np.arange(_OUTPUTS_PER_PERIOD) * rate / OUTPUT_RATE_HZ
    output_positions = output_positions.reshape(-1, _OUTPUTS_PER_GROUP, 1)
    output_positions -= group_stride * np.arange(len(output_positions)).reshape(-1, 1, 1)
    input_positions = np.arange(
        np.floor(output_positions.min() - half_width) + 1,
        np.ceil(output_positions.max() + half_width),
    )
    distances = input_positions - output_positions
    window = np.i0(_KAISER_BETA * np.sqrt((1 - (distances / half_width) ** 2).clip(min=0)))
    weights = np.sinc(distances * 2 * _CUTOFF_HZ / rate) * window * (np.abs(distances) < half_width)
    weights /= weights.sum(axis=2, keepdims=True)
    return _PolyphaseFilter(
        weights=weights.astype(np.float32),
        history_length=-int(input_positions[0]),
        group_stride=group_stride,
    )


class Downsampler:
    """A streaming resampler to `OUTPUT_RATE_HZ`, with the interface of `soxr.ResampleStream`.

    Args:
        rate: The input sample rate in Hz, which must satisfy `can_downsample`.
    """

    def __init__(self, rate: float) -> None:
        self._filter = _design_filter(int(rate))
        self._period_length = int(rate) // _PERIODS_PER_SECOND
        self._pending_samples = np.zeros(self._filter.history_length, np.float32)

    def resample_chunk(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        """Resample the next chunk of the stream.

        Args:
            samples: Mono float32, shape (samples,).
            last: Whether this chunk ends the stream.

        Returns:
            Mono float32: the whole 10 ms periods that are now complete, or if `last`, all the rest.
        """
        weights, history_length, group_stride = self._filter
        period_length = self._period_length
        group_count, _, inputs_per_group = weights.shape
        inputs_per_period = (group_count - 1) * group_stride + inputs_per_group
        signal = np.concatenate((self._pending_samples, samples))
        max_outputs = round((len(signal) - history_length) * _OUTPUTS_PER_PERIOD / period_length)
        if last:
            signal = np.pad(signal, (0, inputs_per_period))
        period_count = max(0, (len(signal) - inputs_per_period) // period_length + 1)
        self._pending_samples = signal[period_count * period_length :].copy()
        # A strided view of `signal`, so that the overlapping inputs are not copied.
        shape = (group_count, inputs_per_group, period_count)
        strides = [step * signal.itemsize for step in (group_stride, 1, period_length)]
        inputs = np.ndarray(shape, np.float32, signal, 0, strides)
        outputs = (weights @ inputs).reshape(_OUTPUTS_PER_PERIOD, period_count)
        return outputs.T.ravel()[:max_outputs]
