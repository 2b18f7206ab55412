"""Exporting a trained network to ONNX, and verifying the export against PyTorch."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from edge_asc.features.normalisation import INPUT_CHANNEL_COUNTS
from edge_asc.model.container import ModelFile, write_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.runners import OUTPUT_NAMES, OnnxRunner
from edge_asc.utils.errors import EdgeAscError

_OPSET_VERSION = 18
# Relative to an output's largest magnitude. The rounding error of float32 is far smaller.
_RELATIVE_TOLERANCE = 1e-3
# Tracing and verifying at different batch sizes proves that the batch axis is dynamic.
_TRACE_BATCH_SIZE = 2
_VERIFICATION_BATCH_SIZE = 3


def export_onnx(network: torch.nn.Module, metadata: Metadata, path: Path) -> None:
    """Write a model file for `network` in evaluation mode.

    Args:
        network: The module to export, which is not modified.
        metadata: Describes the network's input, and is stored in the file.
        path: The `.onnx` file to write.

    Raises:
        EdgeAscError: The outputs are not finite, or ONNX Runtime's differ from PyTorch's.
            Nothing is written then.
    """
    network = copy.deepcopy(network).cpu().float().eval()
    input_shape = (
        _VERIFICATION_BATCH_SIZE,
        INPUT_CHANNEL_COUNTS[metadata.normalisation.kind],
        metadata.segment_frames,
        metadata.frontend.bands,
    )
    inputs = np.random.default_rng(0).standard_normal(input_shape, np.float32)
    output_count = 3 if metadata.sounds else 2
    example = torch.from_numpy(inputs[:_TRACE_BATCH_SIZE])
    graph = _trace_graph(network, example, OUTPUT_NAMES[:output_count])
    _verify_graph(graph, network, inputs)
    write_model(path, ModelFile(graph, metadata))


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence Python warnings, and log records up to WARNING, inside the block."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _trace_graph(
    network: torch.nn.Module, example: torch.Tensor, output_names: tuple[str, ...]
) -> bytes:
    """Return the serialised ONNX graph, with a dynamic batch size and no debugging metadata."""
    # The exporter warns about its own internals, and about optional packages that are not needed.
    with _suppress_warnings():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["planes"],
            output_names=output_names,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model_proto = program.model_proto
    graph = model_proto.graph
    del graph.value_info[:]
    # The exporter's metadata contains stack traces, with paths on the training machine.
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del element.metadata_props[:]
    return model_proto.SerializeToString()


def _verify_graph(graph: bytes, network: torch.nn.Module, inputs: np.ndarray) -> None:
    """Raise EdgeAscError unless PyTorch's outputs are finite and ONNX Runtime's match them."""
    with torch.no_grad():
        expected_outputs = [output.numpy() for output in network(torch.from_numpy(inputs))]
    if not all(np.isfinite(output).all() for output in expected_outputs):
        raise EdgeAscError(
            "the network's outputs are not finite", "train again with a lower learning rate"
        )
    input_channels = list(inputs.swapaxes(0, 1))
    actual_outputs = OnnxRunner(graph, threads=1)(input_channels)
    for name, expected, actual in zip(OUTPUT_NAMES, expected_outputs, actual_outputs, strict=False):
        max_error = np.abs(actual - expected).max()
        if not max_error <= _RELATIVE_TOLERANCE * np.abs(expected).max():  # also true for NaN
            raise EdgeAscError(
                f"ONNX Runtime and PyTorch differ by {max_error:.2g} on the {name}",
                "upgrade torch, onnxscript and onnxruntime, then export again",
            )
