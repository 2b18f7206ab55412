"""Reading the size and the computation of each layer from a model file's graph, without PyTorch.

A layer is an operator with constant operands. Only convolutions and matrix products count as
multiply-accumulates, as they do in `Metadata.macs`.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from edge_asc.evaluation.complexity import FLOAT32_BYTES, LayerCost
from edge_asc.model.container import ModelFile
from edge_asc.utils.errors import require_extra

# The axis of the weight tensor that indexes output channels. A product's operator has one.
_OUTPUT_AXIS_BY_TFLITE_OPERATOR = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
_OUTPUT_AXIS_BY_ONNX_OPERATOR = {"Conv": 0, "Gemm": 0, "MatMul": 1}


class _Constant(NamedTuple):
    key: Hashable  # Equal for the operands that share one stored tensor.
    shape: tuple[int, ...]
    size_bytes: int


class _Operator(NamedTuple):
    name: str
    constants: list[_Constant]
    macs: int


def list_graph_layers(model_file: ModelFile) -> list[LayerCost]:
    """Return the layers of a model's graph, in execution order.

    A tensor that several layers share counts for the first of them.

    Raises:
        EdgeAscError: The model is ONNX, and the `train` extra is not installed.
    """
    iterate = _iterate_tflite_operators if model_file.is_tflite else _iterate_onnx_operators
    return list(_summarise_operators(iterate(model_file.graph)))


def _summarise_operators(operators: Iterable[_Operator]) -> Iterator[LayerCost]:
    """Yield the cost of each operator that has MACs or constants that are not yet counted."""
    counted_keys: set[Hashable] = set()
    for operator in operators:
        new_constants = [item for item in operator.constants if item.key not in counted_keys]
        counted_keys.update(item.key for item in new_constants)
        if new_constants or operator.macs:
            shapes = [item.shape for item in operator.constants]
            yield LayerCost(
                name=operator.name,
                weight_shape=max(shapes, key=math.prod, default=()),
                parameters=sum(math.prod(item.shape) for item in new_constants),
                parameter_bytes=sum(item.size_bytes for item in new_constants),
                macs=operator.macs,
            )


def _count_macs(
    weight_shape: tuple[int, ...], output_axis: int, output_shape: tuple[int, ...]
) -> int:
    """Return the output's size times the number of weights that contribute to one value of it."""
    return math.prod(output_shape) * math.prod(weight_shape) // weight_shape[output_axis]


def _iterate_tflite_operators(graph: bytes) -> Iterator[_Operator]:
    from ai_edge_litert import schema_py_generated as schema

    name_by_code = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    model = schema.ModelT.InitFromPackedBuf(graph)
    subgraph = model.subgraphs[0]
    for index, operator in enumerate(subgraph.operators):
        kind = name_by_code[model.operatorCodes[operator.opcodeIndex].builtinCode]
        inputs = [subgraph.tensors[number] for number in operator.inputs if number >= 0]
        constants = []
        for tensor in inputs:
            data = model.buffers[tensor.buffer].data
            # Shapes, axes and paddings are constants too, but have no quantization scale.
            if data is not None and tensor.quantization and tensor.quantization.scale is not None:
                constants.append(_Constant(tensor.buffer, _to_shape(tensor.shape), len(data)))
        macs = 0
        if kind in _OUTPUT_AXIS_BY_TFLITE_OPERATOR:
            macs = _count_macs(
                _to_shape(inputs[1].shape),
                _OUTPUT_AXIS_BY_TFLITE_OPERATOR[kind],
                _to_shape(subgraph.tensors[operator.outputs[0]].shape),
            )
        yield _Operator(f"{index} {kind}", constants, macs)


def _to_shape(sizes: Iterable[int] | None) -> tuple[int, ...]:
    """Convert sizes to built-in integers. None, which denotes a scalar, gives ()."""
    return () if sizes is None else tuple(int(size) for size in sizes)


def _iterate_onnx_operators(graph: bytes) -> Iterator[_Operator]:
    with require_extra("train"):
        import onnx

    model = onnx.load_from_string(graph)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1  # The batch size.
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: _to_shape(tensor.dims) for tensor in inferred.initializer}
    for value in (*inferred.value_info, *inferred.output):
        shapes[value.name] = _to_shape(dim.dim_value for dim in value.type.tensor_type.shape.dim)
    float_names = {
        tensor.name for tensor in inferred.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    }
    for index, node in enumerate(inferred.node):
        constants = [
            _Constant(name, shapes[name], FLOAT32_BYTES * math.prod(shapes[name]))
            for name in node.input
            if name in float_names
        ]
        macs = 0
        if node.op_type in _OUTPUT_AXIS_BY_ONNX_OPERATOR:
            output_axis = _OUTPUT_AXIS_BY_ONNX_OPERATOR[node.op_type]
            macs = _count_macs(shapes[node.input[1]], output_axis, shapes[node.output[0]])
        yield _Operator(f"{index} {node.op_type}", constants, macs)
