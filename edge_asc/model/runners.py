"""Running a model's graph with LiteRT or ONNX Runtime."""

from typing import NamedTuple, Self

import numpy as np

from edge_asc.utils.errors import require_extra

OUTPUT_NAMES = ("logits", "embedding", "sounds")  # A graph may lack the last.


class NetworkOutputs(NamedTuple):
    """The raw outputs of a network for a batch of segments.

    Attributes:
        logits: (segments, scenes) scene logits.
        embeddings: (segments, embedding_size).
        sounds: (segments, sounds) logits in the order of `Metadata.sounds`. It has no columns if
            the network detects no sounds.
    """

    logits: np.ndarray
    embeddings: np.ndarray
    sounds: np.ndarray

    @classmethod
    def from_outputs(
        cls, logits: np.ndarray, embeddings: np.ndarray, sounds: np.ndarray | None = None
    ) -> Self:
        """Build the record from a network's two or three outputs."""
        return cls(logits, embeddings, logits[:, :0] if sounds is None else sounds)


def _build_dequantization_table(scale: float, zero_point: int) -> np.ndarray:
    """Return the real value of each int8, indexed by it. Negative values index from the end."""
    quantized = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.float32)
    return (quantized - zero_point) * scale


class TfliteRunner:
    """Runs an int8 graph with one (1, frames, bands, channels) input and a signature.

    Args:
        graph: The TFLite flatbuffer. Its signature names the outputs as in OUTPUT_NAMES.
        threads: The number of threads for one inference.
    """

    def __init__(self, graph: bytes, threads: int) -> None:
        # Imported here, because training uses this module without LiteRT.
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=graph, num_threads=threads)
        self._interpreter.allocate_tensors()
        (input_details,) = self._interpreter.get_input_details()
        self._input_index = input_details["index"]
        self._input_scale, self._input_zero_point = input_details["quantization"]
        details_by_name = self._interpreter.get_signature_runner().get_output_details()
        output_details = [details_by_name[name] for name in OUTPUT_NAMES if name in details_by_name]
        self._output_tables = [
            (details["index"], _build_dequantization_table(*details["quantization"]))
            for details in output_details
        ]

    def __call__(self, channels: list[np.ndarray]) -> NetworkOutputs:
        """Run the graph on a list of (segments, frames, bands) float32 input channels."""
        scaled = np.array(channels)
        scaled /= self._input_scale
        scaled += self._input_zero_point
        rounded = np.rint(scaled).clip(-128, 127).astype(np.int8)
        quantized = np.empty((*channels[0].shape, len(channels)), np.int8)
        for index, channel in enumerate(rounded):
            quantized[..., index] = channel
        if len(quantized) == 1:
            return NetworkOutputs.from_outputs(*self._run_segment(quantized))
        rows = [self._run_segment(quantized[row : row + 1]) for row in range(len(quantized))]
        outputs = [np.concatenate(output_rows) for output_rows in zip(*rows, strict=True)]
        return NetworkOutputs.from_outputs(*outputs)

    def _run_segment(self, segment: np.ndarray) -> list[np.ndarray]:
        """Run one int8 (1, frames, bands, channels) input, and return the dequantized outputs."""
        interpreter = self._interpreter
        interpreter.set_tensor(self._input_index, segment)
        interpreter.invoke()
        return [table.take(interpreter.get_tensor(index)) for index, table in self._output_tables]


class OnnxRunner:
    """Runs a float graph with one (batch, channels, frames, bands) input.

    Args:
        graph: The ONNX protobuf. Its outputs are named as in OUTPUT_NAMES.
        threads: The number of threads for one inference.

    Raises:
        EdgeAscError: If ONNX Runtime is not installed.
    """

    def __init__(self, graph: bytes, threads: int) -> None:
        with require_extra("train"):
            import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        available_names = {output.name for output in self._session.get_outputs()}
        self._output_names = [name for name in OUTPUT_NAMES if name in available_names]

    def __call__(self, channels: list[np.ndarray]) -> NetworkOutputs:
        """Run the graph on a list of (segments, frames, bands) float32 input channels."""
        outputs = self._session.run(self._output_names, {"planes": np.stack(channels, axis=1)})
        return NetworkOutputs.from_outputs(*outputs)
