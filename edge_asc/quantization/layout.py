"""Converts between ONNX's channels-first (NCHW) and TensorFlow's channels-last (NHWC) layout.

During translation, tensors of rank 4 (feature maps) are NHWC. Tensors of any other rank keep
ONNX's axis order. Constants stay NumPy arrays in ONNX's order until an operation consumes them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Value = Any  # a tf.Tensor, or an np.ndarray for a constant

NCHW_TO_NHWC = (0, 2, 3, 1)
_NHWC_TO_NCHW = (0, 3, 1, 2)


def is_feature_map(value: Value) -> bool:
    """Return True if `value` has rank 4."""
    return len(value.shape) == 4


def translate_axis(value: Value, onnx_axis: int) -> int:
    """Return the non-negative axis of `value` that corresponds to an axis in ONNX's order."""
    onnx_axis %= len(value.shape)
    return NCHW_TO_NHWC.index(onnx_axis) if is_feature_map(value) else onnx_axis


def permute_axes(value: Value, order: Sequence[int]) -> Value:
    """Transpose `value`, using a reshape, which costs nothing, if no element would move."""
    non_unit_axes = [axis for axis in order if value.shape[axis] > 1]
    if non_unit_axes == sorted(non_unit_axes):
        return tf.reshape(value, [value.shape[axis] for axis in order])
    return tf.transpose(value, order)


def to_onnx_layout(value: Value) -> Value:
    """Convert a feature map from NHWC to NCHW, and return any other tensor unchanged."""
    return permute_axes(value, _NHWC_TO_NCHW) if is_feature_map(value) else value


def from_onnx_layout(value: Value) -> Value:
    """Convert a feature map from NCHW to NHWC, and return any other tensor unchanged."""
    return permute_axes(value, NCHW_TO_NHWC) if is_feature_map(value) else value


def align_for_broadcast(operands: Sequence[Value]) -> list[Value]:
    """Reshape the operands so that they broadcast in NHWC as they did in ONNX's order."""
    if max(len(operand.shape) for operand in operands) != 4:
        return list(operands)
    return [_expand_to_feature_map(operand) for operand in operands]


def _expand_to_feature_map(value: Value) -> Value:
    """Return `value` as rank 4 in NHWC, padding a lower rank with leading axes as ONNX would."""
    nchw_shape = [1] * (4 - len(value.shape)) + list(value.shape)
    if isinstance(value, np.ndarray):
        return value.reshape(nchw_shape).transpose(NCHW_TO_NHWC)
    if is_feature_map(value):
        return value
    return from_onnx_layout(tf.reshape(value, nchw_shape))
