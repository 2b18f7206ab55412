"""Tests of each operator's TensorFlow translation against ONNX Runtime, in float."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from edge_asc.quantization.convert import simplify_onnx_graph, translate_graph
from edge_asc.quantization.layout import NCHW_TO_NHWC, to_onnx_layout
from edge_asc.utils.errors import EdgeAscError

DEFAULT_INPUT_SHAPE = (1, 3, 6, 5)
POOL_TO_VECTOR = "vector = ReduceMean<keepdims = 0>(planes, spatial_axes)\n"
BATCH_NORM_SHAPES = {"scale": (3,), "bias": (3,), "mean": (3,), "variance": (3,)}


def assert_translation_matches_onnxruntime(body, input_shape=DEFAULT_INPUT_SHAPE, **constants):
    """Run a graph on random input in both TensorFlow and ONNX Runtime, and compare the outputs.

    Args:
        body: Statements in ONNX's text syntax that compute `logits` from `planes`.
        input_shape: The NCHW shape of `planes`.
        **constants: The graph's initializers. A tuple is the shape of a random float array, and a
            list is the value itself.
    """
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g (float{list(input_shape)} planes) => '
        f"(float[] logits, float[] embedding) {{ {body}\n embedding = Relu(planes) }}"
    )
    for name, value in constants.items():
        array = np.float32(rng.uniform(0.1, 2, value)) if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    serialized_model = model.SerializeToString()
    inputs = rng.standard_normal(input_shape, np.float32)

    graph = simplify_onnx_graph(serialized_model)
    values = translate_graph(graph, tf.constant(inputs.transpose(NCHW_TO_NHWC)))

    actual = to_onnx_layout(values["logits"]).numpy()
    (expected,) = onnxruntime.InferenceSession(serialized_model).run(["logits"], {"planes": inputs})
    np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def integer_pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=150)
@given(
    channel_count=st.sampled_from([1, 2, 3, 9]),
    input_size=integer_pairs(7, 18),
    kernel_size=integer_pairs(1, 7),
    strides=integer_pairs(1, 3),
    pads_before=integer_pairs(0, 3),
    pads_after=integer_pairs(0, 3),
    has_bias=st.booleans(),
)
def test_conv_matches_onnxruntime(
    channel_count, input_size, kernel_size, strides, pads_before, pads_after, has_bias
):
    inputs = "planes, weight, bias" if has_bias else "planes, weight"
    assert_translation_matches_onnxruntime(
        f"logits = Conv<strides = {strides}, pads = {pads_before + pads_after}>({inputs})",
        input_shape=(1, channel_count, *input_size),
        weight=(4, channel_count, *kernel_size),
        bias=(4,),
    )


@given(
    input_size=integer_pairs(5, 10),
    kernel_size=integer_pairs(1, 5),
    stride=st.integers(1, 2),
    pads=integer_pairs(0, 2),
    depth_multiplier=st.integers(1, 2),
)
def test_depthwise_conv_matches_onnxruntime(
    input_size, kernel_size, stride, pads, depth_multiplier
):
    attributes = f"group = 3, strides = {[stride] * 2}, pads = {pads * 2}"
    filter_count = 3 * depth_multiplier
    assert_translation_matches_onnxruntime(
        f"logits = Conv<{attributes}>(planes, weight, bias)",
        input_shape=(1, 3, *input_size),
        weight=(filter_count, 1, *kernel_size),
        bias=(filter_count,),
    )


@settings(max_examples=100)
@given(
    operator=st.sampled_from(["MaxPool", "AveragePool"]),
    input_size=integer_pairs(4, 9),
    kernel_size=integer_pairs(2, 3),
    strides=integer_pairs(1, 2),
    ceil_mode=st.integers(0, 1),
)
def test_pooling_matches_onnxruntime(operator, input_size, kernel_size, strides, ceil_mode):
    attributes = f"kernel_shape = {kernel_size}, strides = {strides}, ceil_mode = {ceil_mode}"
    assert_translation_matches_onnxruntime(
        f"logits = {operator}<{attributes}>(planes)", input_shape=(1, 2, *input_size)
    )


@settings(max_examples=100)
@given(
    operator=st.sampled_from(["ReduceMean", "ReduceSum", "ReduceMax"]),
    axes=st.sets(st.integers(1, 3), min_size=1),
    keepdims=st.integers(0, 1),
    use_negative_axes=st.booleans(),
)
def test_reduction_matches_onnxruntime(operator, axes, keepdims, use_negative_axes):
    assert_translation_matches_onnxruntime(
        f"logits = {operator}<keepdims = {keepdims}>(planes, axes)",
        axes=[axis - 4 if use_negative_axes else axis for axis in axes],
    )


@given(
    operator=st.sampled_from(["Add", "Sub", "Mul"]),
    axis_sizes=st.tuples(*[st.sampled_from([1, size]) for size in DEFAULT_INPUT_SHAPE]),
    dropped_axis_count=st.integers(0, 4),
)
def test_elementwise_operator_broadcasts_constant_on_either_side(
    operator, axis_sizes, dropped_axis_count
):
    shape = axis_sizes[dropped_axis_count:]
    assume(shape)
    assert_translation_matches_onnxruntime(f"logits = {operator}(planes, other)", other=shape)
    assert_translation_matches_onnxruntime(f"logits = {operator}(other, planes)", other=shape)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        (
            "logits = BatchNormalization<epsilon = 0.1>(planes, scale, bias, mean, variance)",
            BATCH_NORM_SHAPES,
        ),
        (
            POOL_TO_VECTOR + "logits = BatchNormalization(vector, scale, bias, mean, variance)",
            BATCH_NORM_SHAPES,
        ),
        (
            POOL_TO_VECTOR + "logits = Gemm<transB = 1>(vector, weight, bias)",
            {"weight": (4, 3), "bias": (4,)},
        ),
        (
            POOL_TO_VECTOR + "logits = Gemm<alpha = 2.0, beta = 3.0>(vector, weight, bias)",
            {"weight": (3, 4), "bias": (4,)},
        ),
        (POOL_TO_VECTOR + "logits = Gemm(vector, weight)", {"weight": (3, 4)}),
        (POOL_TO_VECTOR + "logits = Softmax(vector)", {}),
        (
            POOL_TO_VECTOR + "gate = Unsqueeze(vector, spatial_axes)\n logits = Mul(planes, gate)",
            {},
        ),
        ("mean = ReduceMean(planes, spatial_axes)\n logits = Squeeze(mean, spatial_axes)", {}),
        (
            "mean = ReduceMean<keepdims = 0>(planes, axes)\n logits = Sub(planes, mean)",
            {"axes": [1]},
        ),
        ("logits = Softmax<axis = 1>(planes)", {}),
        ("logits = Softmax(planes)", {}),
        ("logits = Reshape(planes, shape)", {"shape": [0, 0, -1]}),
        ("logits = Reshape(planes, shape)", {"shape": [1, 9, 2, 5]}),
        (
            "relu = Relu(planes)\n logits = Concat<axis = 1>(planes, relu, other)",
            {"other": (1, 2, 6, 5)},
        ),
        ("relu = Relu(planes)\n logits = Concat<axis = -1>(relu, planes)", {}),
    ],
)
def test_remaining_operators_match_onnxruntime(body, constants):
    assert_translation_matches_onnxruntime(body, spatial_axes=[2, 3], **constants)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("logits = Tanh(planes)", "Tanh in any form"),
        ("logits = Conv<dilations = [2, 2]>(planes, weight)", "Conv with dilation"),
        ('logits = Conv<auto_pad = "SAME_UPPER">(planes, weight)', "automatic padding"),
        ("logits = Conv<group = 2>(planes, grouped_weight)", "in groups"),
        (
            "logits = MaxPool<kernel_shape = [3, 3], strides = [2, 2], "
            "pads = [1, 1, 1, 1]>(planes)",
            "this padding",
        ),
        (
            "logits = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], "
            "count_include_pad = 1>(planes)",
            "counts its padding",
        ),
    ],
)
def test_translate_graph_names_unsupported_operator_variant(body, expected_message):
    with pytest.raises(EdgeAscError, match=expected_message):
        assert_translation_matches_onnxruntime(
            body, input_shape=(1, 4, 6, 6), weight=(4, 4, 3, 3), grouped_weight=(4, 2, 3, 3)
        )
