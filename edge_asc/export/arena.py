"""Computes the tensor arena that TensorFlow Lite Micro needs for a graph, without running it.

An arena has a head for the activations, which graphs that run in turn can share, and a tail for
each graph's persistent records. The sizes are those of the reference kernels with 64-bit pointers,
so they are an upper bound for a 32-bit microcontroller.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from edge_asc.quantization.flatbuffer import list_operator_names, unpack_model

_ALIGNMENT_BYTES = 16
_ARENA_GRANULARITY_BYTES = 256
_INT32_BYTES = 4

_GRAPH_BYTES = 1024  # The allocator, the planner, and the descriptors of the inputs and outputs.
_TENSOR_BYTES = 24  # TfLiteEvalTensor
_NODE_BYTES = 64  # NodeAndRegistration
_SCRATCH_HANDLE_BYTES = 8
# Temporary records occupy the head before the activations do: first each kernel's, while it is
# prepared, and then the planner's.
_PREPARATION_BYTES_PER_TENSOR = 128
_PLANNING_BYTES_PER_BUFFER = 72

# The parsed options and the kernel state of one operator. No operator that is unlisted has more.
_DEFAULT_OPERATOR_BYTES = 112
_OPERATOR_BYTES = {
    "ADD": 72,
    "CAST": 8,
    "DEQUANTIZE": 32,
    "DIV": 72,
    "FULLY_CONNECTED": 80,
    "GATHER": 40,
    "MAXIMUM": 0,
    "MEAN": 52,
    "MINIMUM": 0,
    "MUL": 52,
    "QUANTIZE": 32,
    "REDUCE_MAX": 52,
    "RESHAPE": 36,
    "SUB": 72,
    "SUM": 52,
    "TRANSPOSE": 0,
}
_PER_CHANNEL_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_REDUCTION_OPERATORS = ("MEAN", "REDUCE_MAX", "SUM")


class ArenaUsage(NamedTuple):
    """The two parts of one graph's arena.

    Attributes:
        head_bytes: The activations and the kernels' scratch buffers.
        tail_bytes: The records that persist between invocations.
    """

    head_bytes: int
    tail_bytes: int


class _Buffer(NamedTuple):
    """A buffer in the head. Step 0 is before the first operator, and step n is operator n - 1."""

    size: int
    first_step: int
    last_step: int


def compute_arena_bytes(usages: Iterable[ArenaUsage]) -> int:
    """Return the size of one arena for graphs whose interpreters share a `MicroAllocator`."""
    head_sizes, tail_sizes = zip(*usages, strict=True)
    return _align(max(head_sizes) + sum(tail_sizes), _ARENA_GRANULARITY_BYTES)


def estimate_arena_usage(flatbuffer: bytes) -> ArenaUsage:
    """Return upper bounds on the head and the tail of a graph's arena."""
    model = unpack_model(flatbuffer)
    (subgraph,) = model.subgraphs
    tail_bytes = _GRAPH_BYTES + _TENSOR_BYTES * len(subgraph.tensors)
    scratch_buffers = []
    for index, name in enumerate(list_operator_names(flatbuffer)):
        output = subgraph.tensors[subgraph.operators[index].outputs[0]]
        tail_bytes += _NODE_BYTES + _OPERATOR_BYTES.get(name, _DEFAULT_OPERATOR_BYTES)
        if name in _PER_CHANNEL_OPERATORS:
            tail_bytes += 2 * _align(
                _INT32_BYTES * int(output.shape[-1])
            )  # Multipliers and shifts.
        if name in _REDUCTION_OPERATORS:
            sizes = _list_reduction_scratch_sizes(name, output)
            scratch_buffers += [_Buffer(size, index + 1, index + 1) for size in sizes]
    tail_bytes += _SCRATCH_HANDLE_BYTES * len(scratch_buffers)

    planned_bytes = _plan_buffers(_list_activation_buffers(model) + scratch_buffers)
    planning_bytes = _PLANNING_BYTES_PER_BUFFER * (len(subgraph.tensors) + len(scratch_buffers))
    preparation_bytes = max(
        _estimate_preparation_bytes(subgraph, operator) for operator in subgraph.operators
    )
    return ArenaUsage(max(planned_bytes, planning_bytes, preparation_bytes), tail_bytes)


def _estimate_preparation_bytes(subgraph: schema.SubGraphT, operator: schema.OperatorT) -> int:
    """Return the size of the tensor descriptors that a kernel allocates while it is prepared.

    A descriptor has a zero point for each channel, and a convolution holds two of each descriptor.
    """
    descriptor_bytes = 0
    for index in (*operator.inputs, *operator.outputs):
        quantization = subgraph.tensors[index].quantization if index >= 0 else None
        scales = () if quantization is None or quantization.scale is None else quantization.scale
        descriptor_bytes += _PREPARATION_BYTES_PER_TENSOR + _INT32_BYTES * len(scales)
    return 2 * descriptor_bytes


def _align(size: int, alignment: int = _ALIGNMENT_BYTES) -> int:
    """Round `size` up to a multiple of `alignment`."""
    return math.ceil(size / alignment) * alignment


def _count_elements(tensor: schema.TensorT) -> int:
    return math.prod(int(size) for size in tensor.shape)


def _list_reduction_scratch_sizes(operator_name: str, output: schema.TensorT) -> list[int]:
    """Return the sizes of a reduction's int32 accumulators, if it has any, and two index arrays."""
    index_sizes = [_ALIGNMENT_BYTES, _ALIGNMENT_BYTES]
    if output.type == schema.TensorType.INT8 and operator_name != "REDUCE_MAX":
        return [_align(_INT32_BYTES * _count_elements(output)), *index_sizes]
    return index_sizes


def _list_activation_buffers(model: schema.ModelT) -> list[_Buffer]:
    """Return the size and the lifetime of each non-constant tensor, in the order of the tensors."""
    (subgraph,) = model.subgraphs
    first_steps = dict.fromkeys(subgraph.inputs, 0)
    last_steps = dict(first_steps)
    for step, operator in enumerate(subgraph.operators, start=1):
        first_steps |= dict.fromkeys(operator.outputs, step)
        last_steps |= dict.fromkeys([*operator.inputs, *operator.outputs], step)
    last_steps |= dict.fromkeys(subgraph.outputs, len(subgraph.operators))

    buffers = []
    for index in sorted(first_steps):
        tensor = subgraph.tensors[index]
        element_bytes = 1 if tensor.type == schema.TensorType.INT8 else _INT32_BYTES
        size = _align(element_bytes * _count_elements(tensor))
        buffers.append(_Buffer(size, first_steps[index], last_steps[index]))
    return buffers


def _plan_buffers(buffers: list[_Buffer]) -> int:
    """Return the bytes that Micro's `GreedyMemoryPlanner` needs for `buffers`.

    It takes them from the largest down, later ones first among equals, and gives each the lowest
    offset that is free throughout its lifetime.
    """
    placements: list[tuple[int, _Buffer]] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.size)[::-1]:
        offset = 0
        for other_offset, other in sorted(placements):
            if other.first_step > buffer.last_step or other.last_step < buffer.first_step:
                continue
            if other_offset - offset >= buffer.size:
                break
            offset = max(offset, other_offset + other.size)
        placements.append((offset, buffer))
    return max(offset + buffer.size for offset, buffer in placements)
