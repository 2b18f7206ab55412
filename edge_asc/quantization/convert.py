"""Converts an ONNX graph to a full-integer TFLite flatbuffer, by rebuilding it in TensorFlow."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

from edge_asc.model.runners import OUTPUT_NAMES
from edge_asc.quantization.flatbuffer import (
    UNSUPPORTED_OPERATOR_REMEDY,
    strip_debug_info,
    validate_integer_only,
    validate_runtime_version,
)
from edge_asc.quantization.layout import Value
from edge_asc.quantization.operations import OPERATIONS, UnsupportedOperatorError, require_support
from edge_asc.utils.errors import EdgeAscError

_INPUT_NAME = "planes"  # part of the model format


def convert_onnx_to_int8(onnx_graph: bytes, calibration_inputs: np.ndarray) -> bytes:
    """Convert a float ONNX model to a TFLite model with int8 weights, activations and I/O.

    Args:
        onnx_graph: The serialized ONNX model.
        calibration_inputs: Normalised network inputs, shape (segments, frames, bands, channels).
            They determine each tensor's int8 range.

    Returns:
        The TFLite flatbuffer, with a batch size of 1.

    Raises:
        EdgeAscError: An operator is unsupported, remains in float, or needs too new a runtime.
    """
    graph = simplify_onnx_graph(onnx_graph)
    zero_value_names = _find_always_zero_values(graph, calibration_inputs)

    # TensorFlow names the signature's input after this parameter, so it must equal _INPUT_NAME.
    @tf.function(autograph=False)
    def run_network(planes: tf.Tensor) -> dict[str, tf.Tensor]:
        values = translate_graph(graph, planes, zero_value_names)
        return {name: values[name] for name in OUTPUT_NAMES if name in values}

    def generate_calibration_batches() -> Iterator[list[np.ndarray]]:
        for segment in calibration_inputs:
            yield [segment[np.newaxis]]

    input_spec = tf.TensorSpec((1, *calibration_inputs.shape[1:]))
    concrete_function = run_network.get_concrete_function(input_spec)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete_function], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = generate_calibration_batches
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = tf.int8
    converter.inference_output_type = tf.int8

    flatbuffer = strip_debug_info(converter.convert())
    validate_integer_only(flatbuffer)
    validate_runtime_version(flatbuffer)
    return flatbuffer


def simplify_onnx_graph(onnx_graph: bytes) -> onnx.GraphProto:
    """Fix the batch size at 1, fold constants and shapes, and fuse operators into convolutions.

    ONNX Runtime's basic optimization level does this, and emits only standard operators.

    Args:
        onnx_graph: The serialized ONNX model.

    Returns:
        The optimized graph.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_free_dimension_override_by_name("batch", 1)
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "simplified.onnx"))
        # Creating the session writes the optimized model.
        onnxruntime.InferenceSession(onnx_graph, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath).graph


def translate_graph(
    graph: onnx.GraphProto, inputs: tf.Tensor, zero_value_names: Collection[str] = ()
) -> dict[str, Value]:
    """Evaluate an ONNX graph with TensorFlow operations, eagerly or inside a `tf.function`.

    Args:
        graph: The result of `simplify_onnx_graph`.
        inputs: The network input, shape (1, frames, bands, channels).
        zero_value_names: Node outputs to replace with constant zeros.

    Returns:
        Every constant and node output of the graph, by its ONNX name.

    Raises:
        EdgeAscError: An operator, or its combination of attributes, has no translation.
    """
    values = {constant.name: onnx.numpy_helper.to_array(constant) for constant in graph.initializer}
    values[_INPUT_NAME] = inputs
    for node in graph.node:
        value = _translate_node(node, values)
        output_name = node.output[0]
        values[output_name] = tf.zeros(value.shape) if output_name in zero_value_names else value
    return values


def _translate_node(node: onnx.NodeProto, values: dict[str, Value]) -> Value:
    """Return a node's TensorFlow output, given the earlier `values` by ONNX name."""
    # ONNX marks an omitted optional input with an empty name.
    operands = [values[name] if name else None for name in node.input]
    attributes = {
        attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    try:
        require_support(node.op_type in OPERATIONS, "in any form")
        return OPERATIONS[node.op_type](*operands, **attributes)
    except UnsupportedOperatorError as error:
        raise EdgeAscError(
            f"cannot quantize {node.op_type} {error}", UNSUPPORTED_OPERATOR_REMEDY
        ) from error


def _find_always_zero_values(graph: onnx.GraphProto, calibration_inputs: np.ndarray) -> set[str]:
    """Return the names of the node outputs that are zero for every segment, as after a dead ReLU.

    Calibration would clamp them to zero anyway, with a scale so small that XNNPACK rejects the
    model.
    """
    zero_value_names = {node.output[0] for node in graph.node}
    for segment in calibration_inputs:
        values = translate_graph(graph, tf.constant(segment[np.newaxis]))
        zero_value_names = {name for name in zero_value_names if not values[name].numpy().any()}
        if not zero_value_names:
            break
    return zero_value_names
