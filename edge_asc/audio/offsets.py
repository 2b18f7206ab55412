"""In-place removal of constant and time-varying DC offsets.

An offset that changes, as an I2S microphone's does at start-up, would be classified as a scene.
"""

import numpy as np

_STARTUP_BLOCK_COUNT = 9  # Divides the first chunk into blocks of 0.25 s.
_STARTUP_OFFSET_RATIO = 0.2  # Of the first block's RMS. Sound has almost no mean over 0.25 s.
_MAX_UNSETTLED_BLOCKS = 3  # An offset that settles later is treated as drift.
_MAX_REPLACED_BLOCKS = 2  # What remains of the transient after these is treated as drift.

_MIN_SECOND_DIFFERENCES = 4  # Six blocks.
# The power of the block means' second difference over their variance. White noise gives 6.
_MAX_DRIFT_ROUGHNESS = 0.1
_MIN_DRIFT_RATIO = 0.03  # Of the RMS. The block means of a tone are smooth too, but smaller.
_DRIFT_POLYNOMIAL_DEGREE = 10
_DRIFT_FIT_POINTS = 200
_FRAMES_PER_BATCH = 8192  # Keeps the float64 temporaries small.


def remove_startup_transient(chunk: np.ndarray) -> None:
    """Replace a start that has a large decaying offset with a reflection of the following audio.

    Args:
        chunk: The first chunk of a stream, shape (channels, frames). Modified in place.
    """
    block_length = chunk.shape[1] // _STARTUP_BLOCK_COUNT
    if block_length < _DRIFT_FIT_POINTS:
        return
    shape = (len(chunk), _STARTUP_BLOCK_COUNT, block_length)
    blocks = chunk[:, : block_length * _STARTUP_BLOCK_COUNT].reshape(shape)
    block_means = np.einsum("cbt->cb", blocks) / block_length
    offsets = np.abs(block_means - block_means[:, -1:])  # Relative to the last block.
    first_block_rms = np.hypot(blocks[:, 0].std(axis=1), offsets[:, 0])
    has_transient = offsets[:, 0] > _STARTUP_OFFSET_RATIO * first_block_rms  # (channels,)
    last_block_std = blocks[:, -1].std(axis=1, keepdims=True)
    is_unsettled = (offsets > last_block_std)[has_transient].any(axis=0)  # (blocks,)
    first_settled_block = int(is_unsettled.argmin())
    if 0 < first_settled_block <= _MAX_UNSETTLED_BLOCKS:
        replaced_length = min(first_settled_block, _MAX_REPLACED_BLOCKS) * block_length
        for samples in chunk:
            _remove_drift(samples[replaced_length:])
            samples[:replaced_length] = samples[2 * replaced_length : replaced_length : -1]


def remove_dc_offset(samples: np.ndarray, blocks: np.ndarray) -> None:
    """Subtract a channel's mean, or a fitted polynomial if its offset drifts.

    Args:
        samples: One channel, shape (frames,). Modified in place.
        blocks: A view of `samples` in blocks of 0.1 s, shape (blocks, frames per block).
    """
    block_sums = np.einsum("bt->b", blocks)
    mean = (block_sums.sum() + samples[blocks.size :].sum()) / len(samples)
    deviations = block_sums / blocks.shape[1] - mean
    first_differences = deviations[1:] - deviations[:-1]
    second_differences = first_differences[1:] - first_differences[:-1]
    # The block means of sound vary randomly, while those of a drift lie on a smooth curve.
    is_smooth = len(second_differences) >= _MIN_SECOND_DIFFERENCES and (
        second_differences @ second_differences < _MAX_DRIFT_ROUGHNESS * (deviations @ deviations)
    )
    if is_smooth and deviations.std() > _MIN_DRIFT_RATIO * samples.std():
        _remove_drift(samples)
    else:
        samples -= mean


def _remove_drift(samples: np.ndarray) -> None:
    """Subtract a polynomial fitted to short-term means, with time scaled to the range -1 to 1."""
    half_length = len(samples) / 2
    span_length = len(samples) // _DRIFT_FIT_POINTS
    span_count = len(samples) // span_length
    spans = samples[: span_count * span_length].reshape(span_count, span_length)
    span_means = spans.mean(axis=1, dtype=np.float64)
    span_centres = np.arange(span_count) * span_length + (span_length - 1) / 2
    coefficients = np.polyfit(span_centres / half_length - 1, span_means, _DRIFT_POLYNOMIAL_DEGREE)
    for start in range(0, len(samples), _FRAMES_PER_BATCH):
        batch = samples[start : start + _FRAMES_PER_BATCH]
        batch -= np.polyval(coefficients, (start + np.arange(len(batch))) / half_length - 1)
