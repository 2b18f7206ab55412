"""The pipeline from raw samples to log-mel frames: preprocessing, resampling and log-mel."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np
import soxr

from edge_asc.audio.preprocessing import AudioChunk, AudioPreprocessor
from edge_asc.features.downsampling import OUTPUT_RATE_HZ, PASSBAND_HZ, Downsampler, can_downsample
from edge_asc.features.logmel import LogMelStream
from edge_asc.features.mel import compute_band_edges
from edge_asc.features.settings import FrontEndConfig


@cache
def _raise_malloc_thresholds() -> None:
    """Make glibc reuse freed arrays, by freeing one larger block first; see mallopt(3).

    Otherwise it returns each chunk's arrays to the kernel, and the next chunk takes 200 page
    faults. That makes a stream 1.7 times slower on x86, and 500 short files 1.9 times slower.
    """
    bytes(4 << 20)


@lru_cache
def _convert_to_downsampler_rate(config: FrontEndConfig) -> FrontEndConfig | None:
    """Return the config with the same frames, bins and bands at `OUTPUT_RATE_HZ`, if one exists."""
    rate_ratio = Fraction(OUTPUT_RATE_HZ, config.sample_rate)
    n_fft = rate_ratio * config.n_fft
    win_length = rate_ratio * config.win_length
    hop_length = rate_ratio * config.hop_length
    if compute_band_edges(config)[-1] > min(PASSBAND_HZ, config.sample_rate / 2):
        return None
    if any(length.denominator != 1 for length in (n_fft, win_length, hop_length)):
        return None
    return replace(
        config,
        sample_rate=OUTPUT_RATE_HZ,
        n_fft=int(n_fft),
        win_length=int(win_length),
        hop_length=int(hop_length),
    )


class FeaturePipeline:
    """Converts one gapless stream of samples to log-mel frames.

    Args:
        config: The front end's parameters.
        rate: The input sample rate in Hz.
        channel: The index of the channel to use, or None to select automatically.
        bin_gains: Power gains, shape (n_fft // 2 + 1,), that correct a microphone.
    """

    def __init__(
        self,
        config: FrontEndConfig,
        rate: float,
        channel: int | None = None,
        bin_gains: np.ndarray | None = None,
    ) -> None:
        _raise_malloc_thresholds()
        self._preprocessor = AudioPreprocessor(rate, channel)
        self._resampler: Downsampler | soxr.ResampleStream | None = None
        gains = np.ones(config.n_fft // 2 + 1) if bin_gains is None else bin_gains
        downsampler_config = _convert_to_downsampler_rate(config) if can_downsample(rate) else None
        if downsampler_config and rate != config.sample_rate:
            # The power in a bin grows with the square of the frame length.
            gains = gains * (config.n_fft / downsampler_config.n_fft) ** 2
            config = downsampler_config
            self._resampler = Downsampler(rate)
        elif rate != config.sample_rate:
            self._resampler = soxr.ResampleStream(rate, config.sample_rate, 1)
        self._log_mel_stream = LogMelStream(config, gains)

    def feed(
        self, blocks: Iterable[np.ndarray], last: bool
    ) -> Iterator[tuple[np.ndarray, AudioChunk]]:
        """Process the next blocks of the stream.

        Args:
            blocks: Consecutive float or PCM arrays, shape (samples,) or (samples, channels).
            last: Whether these blocks end the stream.

        Yields:
            For each completed chunk, its (frames, bands) log-mel and the chunk itself.
        """
        for chunk in self._preprocessor.run(blocks, last):
            samples = chunk.samples
            if self._resampler:
                samples = self._resampler.resample_chunk(samples, last=chunk.last)
            yield self._log_mel_stream.feed(samples, chunk.last), chunk

    def run(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the (frames, bands) log-mel of a whole recording in chunks, in constant memory."""
        return (log_mel for log_mel, _ in self.feed(blocks, last=True))


def compute_recording_log_mel(
    blocks: Iterable[np.ndarray], rate: float, config: FrontEndConfig
) -> np.ndarray:
    """Compute the log-mel of a whole recording, exactly as the listener would.

    Args:
        blocks: Consecutive float or PCM arrays, shape (samples,) or (samples, channels).
        rate: Their sample rate in Hz.
        config: The front end's parameters.

    Returns:
        Float32 log-mel, shape (frames, bands).
    """
    return np.concatenate(list(FeaturePipeline(config, rate).run(blocks)))
