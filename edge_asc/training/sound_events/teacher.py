"""YAMNet as a teacher, whose embedding and class scores the network learns to imitate."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge_asc.model.scoring import l2_normalize, sigmoid
from edge_asc.utils.errors import translate_errors

TEACHER_SAMPLE_RATE = 16_000
TEACHER_WINDOW_SAMPLES = 15_600
TEACHER_CLASS_COUNT = 521
TEACHER_EMBEDDING_WIDTH = 1024

_EMBEDDING_TENSOR_SUFFIX = "layer28/reduce_mean"
# The int8 output has steps of 1/256 in probability, which is too coarse for faint sounds.
_LOGIT_TENSOR_SUFFIX = "layer29/fc/BiasAdd"
_MAX_PCA_SAMPLE_COUNT = 20_000  # enough for a few hundred components


class TeacherOutputs(NamedTuple):
    """YAMNet's outputs for consecutive windows of a recording.

    Attributes:
        logits: (windows, 521) AudioSet class logits.
        embeddings: (windows, 1024) non-negative features.
    """

    logits: np.ndarray
    embeddings: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """(windows, 521) class probabilities."""
        return sigmoid(self.logits)


class Teacher:
    """Runs Google's int8 YAMNet.

    Args:
        path: The `.tflite` file.

    Raises:
        EdgeAscError: The file is not that model.
    """

    def __init__(self, path: str | Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        path = Path(path).expanduser()
        remedy = f"give the .tflite with {TEACHER_WINDOW_SAMPLES:,} input samples"
        with translate_errors(ValueError, f"{path} is not YAMNet", remedy):
            # Both outputs are intermediate tensors. LiteRT warns that keeping those uses memory.
            with warnings.catch_warnings(action="ignore"):
                self._interpreter = Interpreter(
                    str(path), num_threads=1, experimental_preserve_all_tensors=True
                )
            self._interpreter.allocate_tensors()
            self._embedding_tensor = self._find_tensor(_EMBEDDING_TENSOR_SUFFIX)
            self._logit_tensor = self._find_tensor(_LOGIT_TENSOR_SUFFIX)
        self._input_index = self._interpreter.get_input_details()[0]["index"]

    def predict(self, samples: np.ndarray) -> TeacherOutputs:
        """Run YAMNet on each whole window of mono samples at `TEACHER_SAMPLE_RATE`.

        Audio that is shorter than one window is repeated to fill it.
        """
        window_count = max(1, len(samples) // TEACHER_WINDOW_SAMPLES)
        windows = np.resize(samples.astype(np.float32), (window_count, TEACHER_WINDOW_SAMPLES))
        logits = np.empty((window_count, TEACHER_CLASS_COUNT), np.float32)
        embeddings = np.empty((window_count, TEACHER_EMBEDDING_WIDTH), np.float32)
        for index, window in enumerate(windows):
            self._interpreter.set_tensor(self._input_index, window)
            self._interpreter.invoke()
            logits[index] = self._read_tensor(self._logit_tensor)
            embeddings[index] = self._read_tensor(self._embedding_tensor)
        return TeacherOutputs(logits=logits, embeddings=embeddings)

    def _find_tensor(self, name_suffix: str) -> dict[str, Any]:
        """Return the details of one tensor. Raises ValueError unless exactly one matches."""
        tensors = self._interpreter.get_tensor_details()
        (tensor,) = (tensor for tensor in tensors if tensor["name"].endswith(name_suffix))
        return tensor

    def _read_tensor(self, tensor: dict[str, Any]) -> np.ndarray:
        """Return a tensor's current values, flattened and dequantized to float32."""
        scale, zero_point = tensor["quantization"]
        quantized = self._interpreter.get_tensor(tensor["index"]).ravel()
        return (quantized.astype(np.float32) - zero_point) * scale


def reduce_teacher_embeddings(embeddings: np.ndarray, width: int) -> np.ndarray:
    """Project embeddings onto the half-whitened principal components of their square roots.

    The square root and the whitening stop a few large features from dominating every cosine.

    Args:
        embeddings: (count, 1024) teacher embeddings.
        width: The number of components to keep.

    Returns:
        (count, width) unit vectors.
    """
    stride = len(embeddings) // _MAX_PCA_SAMPLE_COUNT + 1
    sample = np.sqrt(embeddings[::stride], dtype=np.float64)
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    scales = (variances[-width:].clip(min=0) + 1e-6) ** 0.25
    basis = (axes[:, -width:] / scales).astype(np.float32)
    components = np.sqrt(embeddings, dtype=np.float32) @ basis
    return l2_normalize(components - components.mean(axis=0))
