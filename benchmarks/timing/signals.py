"""Synthetic audio for timing. It says nothing about accuracy."""

import numpy as np

CAPTURE_SAMPLE_RATE = 48_000


def generate_noise(
    seconds: float, sample_rate: int = CAPTURE_SAMPLE_RATE, channel_count: int = 1
) -> np.ndarray:
    """Return seeded float32 white noise with shape (frames, channels).

    Every stationary signal takes the same work to classify, so noise is representative.
    """
    shape = (round(seconds * sample_rate), channel_count)
    return np.random.default_rng(0).standard_normal(shape, np.float32) * 0.05


def convert_to_int16(samples: np.ndarray) -> np.ndarray:
    """Convert float samples in [-1, 1] to little-endian 16-bit PCM."""
    return (samples * 32767).astype("<i2")


def split_into_blocks(
    samples: np.ndarray, block_seconds: float, sample_rate: int = CAPTURE_SAMPLE_RATE
) -> list[np.ndarray]:
    """Split samples along their first axis. The last block may be shorter than the others."""
    block_frames = round(block_seconds * sample_rate)
    return np.split(samples, range(block_frames, len(samples), block_frames))
