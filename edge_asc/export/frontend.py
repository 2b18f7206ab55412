"""Feature extraction as TFLite operators: DC removal, framing and log-mel."""

import math

import numpy as np

from edge_asc.export.builder import Tensor, concatenate
from edge_asc.features.logmel import create_analysis_window
from edge_asc.features.mel import create_mel_filterbank
from edge_asc.features.settings import FrontEndConfig

# Smaller blocks store fewer zeros, but each block adds two operators to the arena.
_BANDS_PER_BLOCK = 11


def remove_dc_offset(samples: Tensor) -> Tensor:
    """Subtract the mean from (1, samples) audio."""
    # After one pass, float32 rounding leaves enough of a large offset to mask a quiet background.
    for _ in range(2):
        samples -= samples.sum(1, keepdims=True) / samples.shape[1]
    return samples


def split_into_frames(samples: Tensor, config: FrontEndConfig) -> Tensor:
    """Split audio into overlapping, centred frames, with reflection padding at both ends.

    Args:
        samples: Audio of shape (1, samples).
        config: The frame length and hop.

    Returns:
        Frames of shape (frames, n_fft).
    """
    n_fft = config.n_fft
    sample_count = samples.shape[1]
    left_size = n_fft // 2
    right_size = n_fft - left_size
    padded_indices = np.pad(np.arange(sample_count), (left_size, right_size), "reflect")
    left_padding = samples.take(padded_indices[:left_size], axis=1)
    right_padding = samples.take(padded_indices[-right_size:], axis=1)
    padded = concatenate([left_padding, samples, right_padding], axis=1)

    # Gathering blocks of samples is faster than gathering single ones, and stores fewer indices.
    block_size = math.gcd(n_fft, config.hop_length)
    frame_starts = range(0, sample_count, config.hop_length)
    block_offsets = range(0, n_fft, block_size)
    block_indices = np.add.outer(frame_starts, block_offsets) // block_size
    blocks = padded.reshape(-1, block_size)
    return blocks.take(block_indices.ravel(), axis=0).reshape(-1, n_fft)


def compute_log_mel(frames: Tensor, config: FrontEndConfig, is_sparse: bool = False) -> Tensor:
    """Compute the log-mel spectrum of each frame.

    Args:
        frames: Unwindowed audio of shape (frames, n_fft).
        config: The window, the mel filterbank and the log scale.
        is_sparse: Whether to omit most of the filterbank's zeros. That saves flash, but is slower
            for many frames in a runtime with optimized matrix products.

    Returns:
        Log-mel of shape (frames, bands).
    """
    power, bin_indices = _compute_power_spectrum(frames * create_analysis_window(config))
    # Some bins appear twice in `power`, so each copy gets half of the filterbank's weight.
    copy_counts = np.bincount(bin_indices)[bin_indices, np.newaxis]
    filterbank = create_mel_filterbank(config)[bin_indices] / copy_counts
    mel_power = _multiply_in_blocks(power, filterbank) if is_sparse else power @ filterbank
    natural_log = mel_power.maximum(config.log_floor).apply_operator("LOG")
    return natural_log * (10 / np.log(10) / config.db_per_unit)


def _multiply_in_blocks(power: Tensor, filterbank: np.ndarray) -> Tensor:
    """Compute `power @ filterbank` a few bands at a time, from only the rows that they use."""
    blocks = []
    for first_band in range(0, filterbank.shape[1], _BANDS_PER_BLOCK):
        weights = filterbank[:, first_band : first_band + _BANDS_PER_BLOCK]
        used_rows = np.flatnonzero(weights.any(axis=1)).tolist() or [0]
        blocks.append(power.take(used_rows, axis=1) @ weights[used_rows])
    return concatenate(blocks, axis=1)


def _compute_power_spectrum(frames: Tensor) -> tuple[Tensor, np.ndarray]:
    """Compute the squared DFT magnitude of (frames, n_fft) audio with matrix products.

    TFLite's FFT takes only powers of two, and TFLite Micro has none. This is one Cooley-Tukey step
    instead. Each frame is reshaped to a grid, which gets a DFT down each column, a multiplication
    by twiddle factors, and a DFT along each row.

    Returns:
        The power, shape (frames, values), and the real-FFT bin of each value. The bins are not in
        order, and some appear twice.
    """
    frame_count, n_fft = frames.shape
    row_count = next(size for size in range(1, n_fft + 1) if n_fft % size == 0 and size**2 >= n_fft)
    column_count = n_fft // row_count
    # The input is real, so the other rows are complex conjugates of these.
    kept_row_count = row_count // 2 + 1

    column_dft = _create_dft_matrix(row_count, kept_row_count, period=row_count)
    twiddles = np.tile(_create_dft_matrix(column_count, kept_row_count, period=n_fft), 2)
    row_dft = _create_dft_matrix(column_count, column_count, period=column_count)

    # A complex vector z is stored as its real parts followed by its imaginary parts. Multiplying
    # it by c + is then takes only real arithmetic: z * c + (iz) * s.
    columns = frames.reshape(frame_count, row_count, column_count).transpose(0, 2, 1)
    column_spectra = columns @ _stack_real_and_imaginary(column_dft)
    column_spectra_times_i = columns @ _stack_real_and_imaginary(1j * column_dft)
    twiddled = column_spectra * twiddles.real + column_spectra_times_i * twiddles.imag

    # Real and imaginary parts now alternate along each row, so the matrix's rows alternate too.
    rows = twiddled.reshape(frame_count, 2 * column_count, kept_row_count).transpose(0, 2, 1)
    interleaved_dft = np.stack([row_dft, 1j * row_dft], axis=1).reshape(-1, column_count)
    real = rows @ interleaved_dft.real
    imaginary = rows @ interleaved_dft.imag
    power = (real * real + imaginary * imaginary).reshape(frame_count, -1)

    bin_indices = np.add.outer(range(kept_row_count), range(0, n_fft, row_count)).ravel()
    return power, np.minimum(bin_indices, n_fft - bin_indices)


def _create_dft_matrix(input_count: int, output_count: int, period: int) -> np.ndarray:
    """Return the (input_count, output_count) matrix of exp(-2j * pi * n * k / period)."""
    return np.exp(-2j * np.pi * np.outer(range(input_count), range(output_count)) / period)


def _stack_real_and_imaginary(matrix: np.ndarray) -> np.ndarray:
    return np.hstack([matrix.real, matrix.imag])
