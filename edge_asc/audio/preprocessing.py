"""Conversion of float or PCM samples to mono float32 without DC offset, in chunks of 2 s.

In this package a frame is one sample of each channel.
"""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import soxr

from edge_asc.audio.channels import ChannelSelector, SignalWarning
from edge_asc.audio.offsets import remove_dc_offset, remove_startup_transient
from edge_asc.audio.repeats import find_repeat_period
from edge_asc.utils.errors import EdgeAscError, NonFiniteAudioError

MIN_RATE_HZ = 8_000
MAX_RATE_HZ = 384_000
MAX_CHANNELS = 64
FLOOR_DBFS = -140.0
LEVEL_BLOCK_SECONDS = 0.1  # A whole number of cycles of both 50 Hz and 60 Hz hum.

# Chunks have a fixed length, so that results do not depend on the size of the input blocks.
CHUNK_SECONDS = 2.0
# The first chunk is longer by the look-ahead of the resampler and of the last log-mel frame, so
# that every chunk completes a 2 s segment.
_LOOK_AHEAD_SECONDS = 0.25
# Searching each channel for faults costs more than all other preprocessing. While there is no
# fault, it is done only at the start and then periodically. In the other chunks, the downmix is
# searched for short repeats, which are the usual sign of a stuck driver.
_INITIAL_INSPECTION_COUNT = 5
_INSPECTION_INTERVAL_CHUNKS = 4
_SHORT_PERIOD_SECONDS = 0.5
_MAX_POWER = 1e24  # Above this, the spectrum overflows float32.
_PCM_TYPES = (np.uint8, np.int8, np.int16, np.int32)
_STUCK_BUFFER_WARNING = SignalWarning(
    kind="stuck",
    cause="the samples repeat exactly, as from a stuck buffer, which counts as silence",
    remedy="reconnect the microphone or restart its driver",
)


class AudioChunk(NamedTuple):
    """About 2 s of preprocessed audio, with its measurements.

    Attributes:
        samples: Mono float32 with full scale 1. The buffer is reused for the next chunk.
        end_seconds: The time of the chunk's end, from the start of the stream.
        block_powers: The mean square of each block of `LEVEL_BLOCK_SECONDS`.
        channel: The index of the channel in use, or None for the mean of the channels.
        warning: Any microphone fault that was detected in this chunk.
        last: Whether this chunk ends the stream. It may then be short or empty.
    """

    samples: np.ndarray
    end_seconds: float
    block_powers: list[float]
    channel: int | None = None
    warning: SignalWarning | None = None
    last: bool = False


def power_to_dbfs(power: float) -> float:
    """Convert a mean square with full scale 1 to dBFS, no lower than `FLOOR_DBFS`."""
    return max(10 * math.log10(power), FLOOR_DBFS) if power > 0 else FLOOR_DBFS


def validate_channel(channel: int | None, channel_count: int) -> None:
    """Raise EdgeAscError unless `channel` is None or a valid zero-based channel index."""
    if channel is not None and not 0 <= channel < channel_count:
        raise EdgeAscError(
            f"there is no channel {channel}: the audio has {channel_count}, "
            "and --channel counts from 0"
        )


def get_full_scale(dtype: np.dtype) -> float:
    """Return the amplitude of 0 dBFS for a dtype, such as 1 for floats or 32768 for int16."""
    return 1.0 if dtype.kind == "f" else 2.0 ** (8 * dtype.itemsize - 1)


def split_into_level_blocks(signals: np.ndarray, rate: float) -> np.ndarray:
    """Reshape signals into blocks of `LEVEL_BLOCK_SECONDS`, dropping any remainder.

    Args:
        signals: Shape (..., frames). A signal shorter than one block becomes one short block.
        rate: The sample rate in Hz.

    Returns:
        Shape (..., blocks, frames per block).
    """
    block_length = min(round(rate * LEVEL_BLOCK_SECONDS), signals.shape[-1])
    block_count = signals.shape[-1] // block_length
    whole_blocks = signals[..., : block_count * block_length]
    return whole_blocks.reshape(*signals.shape[:-1], block_count, block_length)


def _validate_frames(samples: np.ndarray) -> np.ndarray:
    """Check the type and shape of `samples`, and return a (frames, channels) view."""
    samples = np.asarray(samples)
    if samples.dtype.kind != "f" and samples.dtype.type not in _PCM_TYPES:
        raise EdgeAscError(f"samples are {samples.dtype}", "pass floats, or 8, 16 or 32-bit PCM")
    frames = samples[:, None] if samples.ndim == 1 else samples
    if frames.ndim != 2 or not 0 < frames.shape[1] <= MAX_CHANNELS:
        raise EdgeAscError(
            f"samples have shape {samples.shape}",
            f"pass (frames,) or (frames, channels), with at most {MAX_CHANNELS} channels",
        )
    return frames


def _deinterleave(frames: np.ndarray, output: np.ndarray) -> None:
    """Copy (frames, channels) samples into float32 `output`, shape (channels, frames), unscaled."""
    if frames.dtype == "<i2" and frames.shape[1] == 2:
        # The usual microphone format. Truncating 32-bit words takes half the instructions.
        interleaved = frames.ravel()
        output[0] = interleaved.view("<i4").astype("<i2")
        output[1, :-1] = interleaved[1:-1].view("<i4").astype("<i2")
        output[1, -1] = interleaved[-1]
    elif frames.dtype == output.dtype:
        output[:] = frames.T
    else:
        # Casting and transposing in one step would take over twice the instructions.
        output[:] = np.ascontiguousarray(frames.T)


def _sum_channels(chunk: np.ndarray) -> np.ndarray:
    """Return the sum of (channels, frames), which for one channel is a view of it."""
    return reduce(np.add, chunk)  # A third of the instructions of `sum(axis=0)`.


def _compute_finite_mean_square(signals: np.ndarray, full_scale: float = 1.0) -> list[float]:
    """Return the mean square of each row, for a full scale of 1, or raise NonFiniteAudioError."""
    sums = np.einsum("rt,rt->r", signals, signals).tolist()  # `@` leaves BLAS threads spinning.
    if not sum(sums) < _MAX_POWER * signals.shape[-1]:  # Also true for NaN.
        raise NonFiniteAudioError(
            "the audio has NaN, infinite or extremely large samples", "record or export it again"
        )
    divisor = signals.shape[-1] * full_scale**2
    return [each / divisor for each in sums]


class AudioPreprocessor:
    """Preprocesses one gapless stream: mutes stuck channels, removes DC offsets, and downmixes.

    Args:
        rate: The sample rate in Hz.
        channel: The zero-based index of the channel to use. With None, the channels are averaged
            unless `ChannelSelector` detects a fault.

    Raises:
        EdgeAscError: `rate` is outside `MIN_RATE_HZ` to `MAX_RATE_HZ`.
    """

    def __init__(self, rate: float, channel: int | None = None) -> None:
        if not MIN_RATE_HZ <= rate <= MAX_RATE_HZ:
            raise EdgeAscError(
                f"a sample rate of {rate} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
            )
        self._rate = rate
        self._channel = channel
        self._chunk_length = round(rate * CHUNK_SECONDS)
        # Shape (channels, frames): any saved previous chunk, then the chunk being filled.
        # It is allocated by the first `feed`, when the channel count is known.
        self._buffer = np.empty((0, 0), np.float32)
        self._write_index = self._chunk_length
        self._end_index = 2 * self._chunk_length + round(rate * _LOOK_AHEAD_SECONDS)
        self._processed_frames = 0
        self._chunk_index = 0
        self._is_inspection_due = True
        self._has_history = False  # Whether the buffer starts with the previous chunk.

    def feed(self, samples: np.ndarray) -> Iterator[AudioChunk]:
        """Append samples to the stream.

        Args:
            samples: Floats or PCM, shape (frames,) or (frames, channels).

        Yields:
            Each chunk that `samples` completes.

        Raises:
            NonFiniteAudioError: A completed chunk contains NaN or infinity.
            EdgeAscError: The type or shape is invalid, or the channel count has changed.
        """
        frames = _validate_frames(samples)
        validate_channel(self._channel, frames.shape[1])
        if self._channel is not None:
            frames = frames[:, self._channel, None]
        full_scale = get_full_scale(frames.dtype)
        if not self._buffer.size:
            self._buffer = np.empty((frames.shape[1], self._end_index), np.float32)
            # The buffer keeps the first block's scale, so that only the mono result is rescaled.
            self._buffer_scale = full_scale
            self._channel_selector = ChannelSelector(frames.shape[1])
        elif frames.shape[1] != len(self._buffer):
            raise EdgeAscError(
                f"the audio changed from {len(self._buffer)} to {frames.shape[1]} channels"
            )
        while len(frames):
            count = min(len(frames), self._end_index - self._write_index)
            destination = self._buffer[:, self._write_index : self._write_index + count]
            _deinterleave(frames[:count], destination)
            if full_scale != self._buffer_scale:
                destination *= self._buffer_scale / full_scale
            frames = frames[count:]
            self._write_index += count
            if self._write_index == self._end_index:
                yield self._process_chunk()

    def run(self, blocks: Iterable[np.ndarray], last: bool = True) -> Iterator[AudioChunk]:
        """Preprocess consecutive blocks, and optionally end the stream.

        Args:
            blocks: Consecutive arrays, as for `feed`.
            last: Whether these blocks end the stream.

        Yields:
            The completed chunks, and if `last`, a final chunk with the remainder, even if empty.
        """
        for block in blocks:
            yield from self.feed(block)
        if not last:
            return
        if self._write_index > self._chunk_length:
            yield self._process_chunk(last=True)
        else:
            yield AudioChunk(
                samples=np.empty(0, np.float32),
                end_seconds=self._processed_frames / self._rate,
                block_powers=[],
                last=True,
            )

    def _process_chunk(self, last: bool = False) -> AudioChunk:
        """Consume the buffered chunk, and return it as mono without DC offset."""
        chunk = self._buffer[:, self._chunk_length : self._write_index]
        is_first = self._processed_frames == 0
        is_inspected = self._is_inspection_due or last
        self._processed_frames += chunk.shape[1]
        self._chunk_index += 1
        self._is_inspection_due = (
            self._chunk_index < _INITIAL_INSPECTION_COUNT
            or self._chunk_index % _INSPECTION_INTERVAL_CHUNKS == 0
        )
        with np.errstate(invalid="ignore", over="ignore"):
            if is_first or chunk.shape[1] % round(self._rate * LEVEL_BLOCK_SECONDS):
                # The block powers cover neither a replaced start-up transient nor a partial block.
                _compute_finite_mean_square(chunk)
            result = None if is_inspected else self._downmix_without_inspection(chunk)
            result = result or self._inspect_and_downmix(chunk, is_first, last)
        self._write_index = self._chunk_length
        self._end_index = 2 * self._chunk_length
        return result

    def _downmix_without_inspection(self, chunk: np.ndarray) -> AudioChunk | None:
        """Average (channels, frames), or return None if the mean has a short repeat."""
        mono = _sum_channels(chunk)
        if find_repeat_period(mono, self._rate, _SHORT_PERIOD_SECONDS):
            return None
        self._has_history = False
        if self._is_inspection_due:
            self._save_history(chunk)
        remove_dc_offset(mono, split_into_level_blocks(mono, self._rate))
        scale = self._buffer_scale * len(chunk)
        return self._build_chunk(mono, scale, self._compute_block_powers(mono, scale))

    def _inspect_and_downmix(self, chunk: np.ndarray, is_first: bool, last: bool) -> AudioChunk:
        """Correct the faults of each of (channels, frames), and reduce them to mono.

        A channel that repeats exactly, as from a stuck driver, is replaced by zeros. After any
        fault, the next chunk is inspected too.
        """
        recent_audio = self._buffer[:, : self._write_index] if self._has_history else chunk
        periods = [find_repeat_period(samples, self._rate) for samples in recent_audio]
        self._save_history(chunk)
        for samples, period in zip(chunk, periods, strict=True):
            if period:
                samples[:] = 0
        if is_first:
            remove_startup_transient(chunk)
        for samples in chunk:
            remove_dc_offset(samples, split_into_level_blocks(samples, self._rate))
        result = self._select_signal(chunk)._replace(last=last)
        if max(periods) > 1 and not any(result.block_powers):
            result = result._replace(warning=_STUCK_BUFFER_WARNING)
        if any(periods) or result.warning:
            self._is_inspection_due = True
        return result

    def _save_history(self, chunk: np.ndarray) -> None:
        """Keep unprocessed (channels, frames), so that the next inspection finds long repeats."""
        for history, samples in zip(self._buffer, chunk, strict=True):
            history[: min(self._chunk_length, len(samples))] = samples[-self._chunk_length :]
        self._has_history = True

    def _select_signal(self, chunk: np.ndarray) -> AudioChunk:
        """Reduce (channels, frames) to their mean, or to one channel if another is faulty."""
        powers_by_channel = [self._compute_block_powers(each, self._buffer_scale) for each in chunk]
        if len(chunk) == 1:
            return self._build_chunk(chunk[0], self._buffer_scale, powers_by_channel[0])
        mono = _sum_channels(chunk)
        scale = self._buffer_scale * len(chunk)
        block_powers = self._compute_block_powers(mono, scale)
        mean_power = sum(block_powers) / len(block_powers)
        channel, warning = self._channel_selector.select_channel(
            chunk, powers_by_channel, mean_power
        )
        if channel is not None:
            mono = chunk[channel]
            scale = self._buffer_scale
            block_powers = powers_by_channel[channel]
        result = self._build_chunk(mono, scale, block_powers)
        return result._replace(channel=channel, warning=warning)

    def _build_chunk(
        self, mono: np.ndarray, full_scale: float, block_powers: list[float]
    ) -> AudioChunk:
        """Rescale `mono` in place from `full_scale` to 1, and return it with its measurements."""
        if full_scale != 1:
            mono *= 1 / full_scale
        return AudioChunk(mono, self._processed_frames / self._rate, block_powers, self._channel)

    def _compute_block_powers(self, samples: np.ndarray, full_scale: float) -> list[float]:
        """Return the mean square of each level block of one signal, for a full scale of 1."""
        return _compute_finite_mean_square(split_into_level_blocks(samples, self._rate), full_scale)


def preprocess_audio(
    blocks: Iterable[np.ndarray], rate: float, target_rate: int, channel: int | None = None
) -> Iterator[np.ndarray]:
    """Preprocess and resample a whole recording.

    Args:
        blocks: Consecutive float or PCM arrays, shape (frames,) or (frames, channels).
        rate: Their sample rate in Hz.
        target_rate: The output sample rate in Hz.
        channel: The index of the channel to use, or None to select automatically.

    Yields:
        Mono float32 chunks of about 2 s.
    """
    resampler = soxr.ResampleStream(rate, target_rate, 1)
    for chunk in AudioPreprocessor(rate, channel).run(blocks):
        yield resampler.resample_chunk(chunk.samples, last=chunk.last)
