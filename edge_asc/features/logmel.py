"""The log-mel spectrogram that training, evaluation and listening share.

For mono samples x with full scale 1, frame t, FFT bin k and mel band b:

    spectrum[t, k] = FFT(window * x[t * hop_length - n_fft // 2 :][:n_fft])[k]
    mel[t, b]      = sum over k of |spectrum[t, k]|^2 * filters[k, b]
    log_mel[t, b]  = log(max(mel[t, b], log_floor)), in the unit that `FrontEndConfig.log` names

x is padded by reflection at both ends, so n samples give 1 + n // hop_length frames.
"""

from functools import lru_cache

import numpy as np

from edge_asc.features.mel import create_mel_filterbank
from edge_asc.features.settings import FrontEndConfig

_FRAMES_PER_BATCH = 128  # Bounds the memory that a long signal needs.
_BANDS_PER_BLOCK = 8


def create_analysis_window(config: FrontEndConfig) -> np.ndarray:
    """Return the periodic window of `win_length` samples, centred and zero-padded to (n_fft,)."""
    window_function = np.hanning if config.window == "hann" else np.hamming
    window = window_function(config.win_length + 1)[:-1]
    padding = config.n_fft - config.win_length
    return np.pad(window, (padding // 2, padding - padding // 2))


@lru_cache  # This takes about as long as the log-mel of a short file.
def _split_filterbank(config: FrontEndConfig) -> list[tuple[slice, np.ndarray]]:
    """Split the sparse filterbank into dense blocks of a few bands.

    The blocks take half the ARM instructions of one matrix product, and are too small to wake
    BLAS's threads, which would spin between segments.

    Returns:
        For each block, its non-zero rows and their weights, shape (rows, bands in the block).
        Each FFT bin has two rows, for its real and imaginary parts.
    """
    filterbank = create_mel_filterbank(config).repeat(2, axis=0)
    blocks = []
    for first_band in range(0, config.bands, _BANDS_PER_BLOCK):
        weights = filterbank[:, first_band : first_band + _BANDS_PER_BLOCK]
        used_rows = np.flatnonzero(weights.any(axis=1))
        rows = slice(used_rows[0], used_rows[-1] + 1) if len(used_rows) else slice(0, 1)
        blocks.append((rows, weights[rows]))
    return blocks


class LogMelStream:
    """A streaming log-mel transform, whose frames do not depend on the size of the input blocks.

    Args:
        config: The front end's parameters.
        bin_gains: Power gains, shape (n_fft // 2 + 1,), that correct or simulate a microphone.
    """

    def __init__(self, config: FrontEndConfig, bin_gains: np.ndarray | None = None) -> None:
        self._config = config
        self._window = create_analysis_window(config).astype(np.float32)
        gains = np.ones(config.n_fft // 2 + 1) if bin_gains is None else bin_gains
        gains = gains.repeat(2)[:, None] * config.n_fft  # Undoes the FFT's "ortho" scaling.
        self._filter_blocks = [
            (rows, (weights * gains[rows]).T.astype(np.float32, order="C"))
            for rows, weights in _split_filterbank(config)
        ]
        self._log_scale = np.float32(10 / np.log(10) / config.db_per_unit)  # From natural log.
        self._pending_samples = np.empty(0, np.float32)
        # An index into `_pending_samples`. None until the start of the stream has been padded.
        self._next_frame_start: int | None = None

    def feed(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        """Append samples to the stream and return the frames that they complete.

        Args:
            samples: Mono float32 at `config.sample_rate`, shape (samples,).
            last: Whether these samples end the stream, which completes the final frames.

        Returns:
            Float32 log-mel, shape (frames, bands).
        """
        frames = self._extract_frames(samples, last)
        log_mel = np.empty((len(frames), self._config.bands), np.float32)
        for start in range(0, len(frames), _FRAMES_PER_BATCH):
            batch = slice(start, start + _FRAMES_PER_BATCH)
            log_mel[batch] = self._compute_mel_power(frames[batch])
        np.log(log_mel.clip(self._config.log_floor, np.inf), out=log_mel)
        log_mel *= self._log_scale
        return log_mel

    def _compute_mel_power(self, frames: np.ndarray) -> np.ndarray:
        """Convert (frames, n_fft) samples to (frames, bands) mel power."""
        # Without "ortho", NumPy works in float64 and takes 1.8 times the instructions.
        spectrum = np.fft.rfft(frames * self._window, norm="ortho")  # (frames, bins)
        # A bin's power is real^2 + imag^2. The filters have a row for each, so they do the sum.
        squares = np.square(spectrum.view(spectrum.real.dtype))  # (frames, 2 * bins)
        mel_blocks = [weights @ squares.T[rows] for rows, weights in self._filter_blocks]
        return np.concatenate(mel_blocks).T

    def _extract_frames(self, samples: np.ndarray, last: bool) -> np.ndarray:
        """Return a (frames, n_fft) view of the overlapping frames that are now complete."""
        n_fft = self._config.n_fft
        hop_length = self._config.hop_length
        padding = n_fft // 2
        signal = np.concatenate((self._pending_samples, samples), dtype=np.float32)
        if self._next_frame_start is None:
            if len(signal) <= padding:
                self._pending_samples = signal
                return np.empty((0, n_fft), np.float32)
            signal = np.pad(signal, (padding, 0), "reflect")
            self._next_frame_start = 0
        if last:
            signal = np.pad(signal, (0, padding), "reflect")
        start = self._next_frame_start
        frame_count = max(0, (len(signal) - start - n_fft) // hop_length + 1)
        next_start = start + frame_count * hop_length
        # Reflecting the end of the stream can need samples from before the next frame.
        keep_from = min(next_start, len(signal) - padding - 1)
        self._pending_samples = signal[keep_from:].copy()
        self._next_frame_start = next_start - keep_from
        itemsize = signal.itemsize
        strides = (hop_length * itemsize, itemsize)
        return np.ndarray((frame_count, n_fft), np.float32, signal, start * itemsize, strides)


def compute_log_mel(samples: np.ndarray, config: FrontEndConfig) -> np.ndarray:
    """Return the (frames, bands) log-mel of a whole mono signal at `config.sample_rate`."""
    return LogMelStream(config).feed(samples, last=True)
