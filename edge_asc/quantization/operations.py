"""The TensorFlow translation of each supported ONNX operator.

A translation takes the node's inputs as positional arguments and its attributes, under their ONNX
names, as keyword arguments. `layout` describes the axis order of the values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from edge_asc.quantization.layout import (
    NCHW_TO_NHWC,
    Value,
    align_for_broadcast,
    from_onnx_layout,
    is_feature_map,
    permute_axes,
    to_onnx_layout,
    translate_axis,
)


class UnsupportedOperatorError(Exception):
    """A variant of an operator has no translation. The message describes the variant."""


def require_support(is_supported: bool, variant: str) -> None:
    """Reject an unsupported variant of an operator.

    Args:
        is_supported: Whether the node can be translated.
        variant: The words that follow "cannot quantize Conv" in the error, such as "with dilation".

    Raises:
        UnsupportedOperatorError: `is_supported` is false.
    """
    if not is_supported:
        raise UnsupportedOperatorError(variant)


@dataclass(frozen=True)
class _AxisWindow:
    """The sliding window of a convolution or pooling along one axis, in elements."""

    input_size: int
    kernel_size: int
    stride: int
    padding_before: int
    padding_after: int

    @property
    def output_size(self) -> int:
        padded_size = self.padding_before + self.input_size + self.padding_after
        return (padded_size - self.kernel_size) // self.stride + 1

    @property
    def padding_modes(self) -> set[str]:
        """The TensorFlow padding modes that produce the same windows; possibly none."""
        covered_size = (self.output_size - 1) * self.stride + self.kernel_size
        total_padding = max(covered_size - self.input_size, 0)
        same_output_size = math.ceil(self.input_size / self.stride)
        modes = set()
        if self.padding_before == 0 and total_padding == 0:
            modes.add("VALID")
        if self.padding_before == total_padding // 2 and self.output_size == same_output_size:
            modes.add("SAME")
        return modes


def _parse_windows(
    inputs: Value,
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    auto_pad: bytes = b"NOTSET",
    ceil_mode: int = 0,
    **_other_attributes: Any,
) -> tuple[_AxisWindow, _AxisWindow]:
    """Return the height and width windows that a node's attributes describe."""
    require_support(is_feature_map(inputs), "over other than two dimensions")
    require_support(set(dilations) == {1}, "with dilation")
    require_support(auto_pad == b"NOTSET", "with automatic padding")

    def parse_axis(axis: int) -> _AxisWindow:
        # Rounding the output size up is equivalent to padding the end by stride - 1.
        ceil_padding = strides[axis] - 1 if ceil_mode else 0
        return _AxisWindow(
            input_size=inputs.shape[1 + axis],
            kernel_size=kernel_shape[axis],
            stride=strides[axis],
            padding_before=pads[axis],
            padding_after=pads[2 + axis] + ceil_padding,
        )

    return parse_axis(0), parse_axis(1)


def _choose_padding_mode(modes: set[str]) -> str:
    """Return one of some equivalent padding modes, preferring VALID."""
    return "VALID" if "VALID" in modes else "SAME"


def _translate_conv(
    inputs: Value,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    group: int = 1,
    **window_attributes: Any,
) -> Value:
    window_attributes["kernel_shape"] = weight.shape[2:]
    height, width = _parse_windows(inputs, **window_attributes)
    kernel = weight.transpose(2, 3, 1, 0)  # (out, in, height, width) to (height, width, in, out)
    if bias is None:
        bias = np.zeros(len(weight), np.float32)

    if group == 1:
        convolve = tf.nn.conv2d
    else:
        require_support(group == inputs.shape[3], "in groups, unless it is depthwise")
        require_support(height.stride == width.stride, "that is depthwise with unequal strides")
        convolve = tf.nn.depthwise_conv2d
        kernel = kernel.reshape(*kernel.shape[:2], group, -1)

    common_modes = height.padding_modes & width.padding_modes
    if common_modes:
        padding_mode = _choose_padding_mode(common_modes)
    else:
        height_padding = [height.padding_before, height.padding_after]
        width_padding = [width.padding_before, width.padding_after]
        inputs = tf.pad(inputs, [[0, 0], height_padding, width_padding, [0, 0]])
        padding_mode = "VALID"
    strides = [1, height.stride, width.stride, 1]
    return tf.nn.bias_add(convolve(inputs, kernel, strides, padding_mode), bias)


def _translate_pool(
    pool: Callable[..., Value],
    inputs: Value,
    *,
    count_include_pad: int = 0,
    **window_attributes: Any,
) -> Value:
    height, width = _parse_windows(inputs, **window_attributes)
    require_support(bool(height.padding_modes and width.padding_modes), "with this padding")
    has_padding = any(window_attributes.get("pads", ()))
    require_support(not (count_include_pad and has_padding), "that counts its padding")

    common_modes = height.padding_modes & width.padding_modes
    if common_modes:
        kernel_shape = [height.kernel_size, width.kernel_size]
        strides = [height.stride, width.stride]
        return pool(inputs, kernel_shape, strides, _choose_padding_mode(common_modes))

    # TensorFlow takes one padding mode for both axes. Pooling is separable, so pool each in turn.
    height_mode = _choose_padding_mode(height.padding_modes)
    width_mode = _choose_padding_mode(width.padding_modes)
    pooled_height = pool(inputs, [height.kernel_size, 1], [height.stride, 1], height_mode)
    return pool(pooled_height, [1, width.kernel_size], [1, width.stride], width_mode)


def _apply_pointwise_conv(
    inputs: Value, weight: np.ndarray, bias: np.ndarray | None, group: int = 1
) -> Value:
    """Apply an (out, in / group) `weight` as a 1x1 convolution to feature maps or to vectors."""
    require_support(len(inputs.shape) in (2, 4), "of other than feature maps and vectors")
    conv_weight = weight[:, :, np.newaxis, np.newaxis]
    if is_feature_map(inputs):
        return _translate_conv(inputs, conv_weight, bias, group=group)
    batch_size, feature_count = inputs.shape
    feature_maps = tf.reshape(inputs, [1, 1, batch_size, feature_count])
    outputs = _translate_conv(feature_maps, conv_weight, bias, group=group)
    return tf.reshape(outputs, [batch_size, -1])


def _translate_batch_norm(
    inputs: Value,
    scale: np.ndarray,
    bias: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    *,
    epsilon: float = 1e-5,
    **_other_attributes: Any,
) -> Value:
    """Translate a batch norm that no convolution absorbed to a depthwise 1x1 convolution.

    That is one pass with a quantization scale per channel, and a following ReLU fuses into it. A
    multiply and an add would be two passes, with one scale for all channels' gains and biases.
    """
    gain = scale / np.sqrt(variance + epsilon)
    return _apply_pointwise_conv(inputs, gain[:, np.newaxis], bias - mean * gain, group=len(gain))


def _translate_gemm(
    inputs: Value, weight: Value, bias: np.ndarray | None = None, **attributes: float
) -> Value:
    """Translate a dense layer to a 1x1 convolution, which every runtime quantizes per channel.

    With FULLY_CONNECTED, the converter would also move the bias out of a preceding batch norm, and
    the embedding would be rounded twice.
    """
    require_support(isinstance(weight, np.ndarray), "with weights that are not constant")
    require_support(not attributes.get("transA"), "of a transposed input")
    if not attributes.get("transB"):
        weight = weight.T
    if bias is not None:
        bias = attributes.get("beta", 1) * bias
    return _apply_pointwise_conv(inputs, attributes.get("alpha", 1) * weight, bias)


def _translate_reduction(
    reduce: Callable[..., Value],
    inputs: Value,
    axes: np.ndarray,
    *,
    keepdims: int = 1,
    **_other_attributes: Any,
) -> Value:
    reduced_axes = sorted(translate_axis(inputs, axis) for axis in axes)
    outputs = reduce(inputs, reduced_axes, keepdims=bool(keepdims))
    if keepdims or not is_feature_map(inputs):
        return outputs
    # The result is no longer a feature map, so its axes must return to ONNX's order.
    remaining_onnx_axes = [
        onnx_axis for axis, onnx_axis in enumerate(NCHW_TO_NHWC) if axis not in reduced_axes
    ]
    return permute_axes(outputs, np.argsort(remaining_onnx_axes).tolist())


def _translate_reshape(inputs: Value, shape: np.ndarray, **_other_attributes: Any) -> Value:
    inputs = to_onnx_layout(inputs)
    # In ONNX, a size of 0 copies the input's size on that axis.
    sizes = [size or inputs.shape[axis] for axis, size in enumerate(shape.tolist())]
    return from_onnx_layout(tf.reshape(inputs, sizes))


def _translate_rank_change(
    numpy_function: Callable[..., np.ndarray], inputs: Value, axes: np.ndarray
) -> Value:
    """Translate Squeeze or Unsqueeze to a reshape, taking the shape from its NumPy equivalent."""
    placeholder = np.empty(to_onnx_layout(inputs).shape)
    output_shape = numpy_function(placeholder, tuple(axes)).shape
    return _translate_reshape(inputs, np.array(output_shape))


def _translate_elementwise(operation: Callable[..., Value], *operands: Value) -> Value:
    return operation(*align_for_broadcast(operands))


def _translate_concat(*operands: Value, axis: int) -> Value:
    return tf.concat(align_for_broadcast(operands), translate_axis(operands[0], axis))


def _translate_softmax(inputs: Value, *, axis: int = -1) -> Value:
    return tf.nn.softmax(inputs, translate_axis(inputs, axis))


# The translation of each ONNX operator type. docs/quantizing.md lists the same operators.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "Add": partial(_translate_elementwise, tf.add),
    "AveragePool": partial(_translate_pool, tf.nn.avg_pool2d),
    "BatchNormalization": _translate_batch_norm,
    "Concat": _translate_concat,
    "Conv": _translate_conv,
    "Gemm": _translate_gemm,
    "MaxPool": partial(_translate_pool, tf.nn.max_pool2d),
    "Mul": partial(_translate_elementwise, tf.multiply),
    "ReduceMax": partial(_translate_reduction, tf.reduce_max),
    "ReduceMean": partial(_translate_reduction, tf.reduce_mean),
    "ReduceSum": partial(_translate_reduction, tf.reduce_sum),
    "Relu": tf.nn.relu,
    "Reshape": _translate_reshape,
    "Softmax": _translate_softmax,
    "Squeeze": partial(_translate_rank_change, np.squeeze),
    "Sub": partial(_translate_elementwise, tf.subtract),
    "Unsqueeze": partial(_translate_rank_change, np.expand_dims),
}
