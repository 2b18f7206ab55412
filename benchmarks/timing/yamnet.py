"""The speed baseline: YAMNet from samples to a decision, with the least possible work.

Its windows do not overlap (Google's code overlaps them by half, at twice the cost), and it skips
edge-asc's DC removal, channel checks, silence detection and smoothing. It requires exactly 16 kHz,
and gets soxr's cheapest setting that preserves its mel bands, which end at 7.5 kHz.
"""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
import soxr
from ai_edge_litert.interpreter import Interpreter

from edge_asc.audio.preprocessing import get_full_scale
from edge_asc.utils.errors import EdgeAscError

PEER_NAME = "YAMNet"
SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 15_600


class Yamnet:
    """YAMNet's .tflite model in LiteRT, on one thread."""

    def __init__(self, path: Path) -> None:
        """Load the model.

        Raises:
            EdgeAscError: If `path` is not a .tflite file with YAMNet's input shape.
        """
        wrong_model_error = EdgeAscError(
            f"{path} is not YAMNet", f"give the .tflite with {WINDOW_SAMPLES:,} input samples"
        )
        try:
            self._interpreter = Interpreter(str(path), num_threads=1)
        except ValueError as error:
            raise wrong_model_error from error
        self._interpreter.allocate_tensors()
        input_details = self._interpreter.get_input_details()[0]
        if input_details["shape"].tolist() != [WINDOW_SAMPLES]:
            raise wrong_model_error
        self._input_index = input_details["index"]
        self._output_index = self._interpreter.get_output_details()[0]["index"]

    def score_window(self, window: np.ndarray) -> np.ndarray:
        """Return the 521 class scores for `WINDOW_SAMPLES` float samples at `SAMPLE_RATE`."""
        self._interpreter.set_tensor(self._input_index, window)
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._output_index)[0]

    def classify_blocks(self, blocks: Iterable[np.ndarray], sample_rate: int) -> float:
        """Find the top class of each complete window.

        Args:
            blocks: Consecutive samples, each with shape (frames, channels).
            sample_rate: Their sample rate in Hz.

        Returns:
            The seconds of audio that the windows covered.
        """
        resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality="MQ")
        buffer = np.empty(0, np.float32)
        top_classes = []
        for block in blocks:
            samples = _downmix_to_float(block)
            if sample_rate != SAMPLE_RATE:
                samples = resampler.resample_chunk(samples)
            buffer = np.concatenate((buffer, samples))
            while len(buffer) >= WINDOW_SAMPLES:
                top_classes.append(self.score_window(buffer[:WINDOW_SAMPLES]).argmax())
                buffer = buffer[WINDOW_SAMPLES:]
        return len(top_classes) * WINDOW_SAMPLES / SAMPLE_RATE


def _downmix_to_float(block: np.ndarray) -> np.ndarray:
    """Average (frames, channels) floats or PCM into float32 mono samples with full scale 1."""
    channel_count = block.shape[1]
    if channel_count == 1 and block.dtype == np.float32:
        return block[:, 0]
    mono = reduce(np.add, (channel.astype(np.float32, copy=False) for channel in block.T))
    mono /= channel_count * get_full_scale(block.dtype)
    return mono
