"""Builds float TFLite graphs from NumPy-style expressions.

Each operation on a `Tensor` appends one TFLite operator to its `Graph`. This module also has the
few array functions that `Normaliser` calls, so it can be passed to it in place of NumPy or torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from edge_asc.quantization.flatbuffer import pack_model

# Stands in for infinity, so that comparisons and selections can be written as arithmetic.
LARGE_VALUE = 1e9

_SCHEMA_VERSION = 3
_OMITTED_INPUT_INDEX = -1
_MAX_CONCATENATION_INPUTS = 10  # TFLite Micro's limit.
# The options table of any other operator is named after it: GATHER has GatherOptions.
_OPTIONS_PREFIX_BY_OPERATOR = {"SUM": "Reducer", "REDUCE_MAX": "Reducer"}


def to_pascal_case(operator_name: str) -> str:
    """Convert an operator name such as "FULLY_CONNECTED" to "FullyConnected"."""
    return operator_name.title().replace("_", "")


class _VectorSharingBuilder(flatbuffers.Builder):
    """A flatbuffer builder that stores equal shapes and quantization parameters only once.

    An int8 network has 16 bytes of zero points, all 0, for each channel. They would otherwise take
    a sixth of a small model's flash.
    """

    def __init__(self) -> None:
        super().__init__()
        self._offset_by_vector: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, array: np.ndarray) -> int:
        """Write a vector, or return the offset of an equal one. Byte vectors are never shared."""
        key = (array.dtype.str, array.tobytes())
        # Byte vectors hold the tensors' data, which runtimes may identify by its address.
        if key not in self._offset_by_vector or array.dtype == np.uint8:
            self._offset_by_vector[key] = super().CreateNumpyVector(array)
        return self._offset_by_vector[key]


class Graph:
    """A TFLite model under construction.

    Attributes:
        model: The model, which `serialize` converts to a flatbuffer.
        subgraph: Its only subgraph.
        network_operators: The operators of the model that was passed in. They are detached from
            `subgraph`, so that the caller can put other operators before them.
    """

    def __init__(self, model: schema.ModelT | None = None) -> None:
        """Start an empty model, or take over `model` and modify it in place."""
        if model is None:
            model = schema.ModelT(
                version=_SCHEMA_VERSION,
                buffers=[schema.BufferT()],  # by convention, buffer 0 is empty
                subgraphs=[schema.SubGraphT(tensors=[], operators=[])],
                operatorCodes=[],
            )
        self.model = model
        (self.subgraph,) = model.subgraphs
        self.network_operators = self.subgraph.operators
        self.subgraph.operators = []
        self._constant_by_content: dict[tuple[str, tuple[int, ...], bytes], Tensor] = {}

    def serialize(self) -> bytes:
        """Return the model as a TFLite flatbuffer."""
        return pack_model(self.model, _VectorSharingBuilder())

    def add_buffer(self, content: bytes) -> int:
        """Store constant data in the model, and return its buffer index."""
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def add_tensor(
        self,
        shape: Sequence[int],
        dtype: str = "FLOAT32",
        buffer_index: int = 0,
        quantization: schema.QuantizationParametersT | None = None,
    ) -> "Tensor":
        """Declare a tensor.

        Args:
            shape: Its static shape.
            dtype: The name of a `schema.TensorType`.
            buffer_index: The buffer with its data, or 0 if it is computed at run time.
            quantization: The scale and zero point of an int8 tensor.

        Returns:
            The new tensor.
        """
        tensor_type = getattr(schema.TensorType, dtype)
        tensor = schema.TensorT(
            shape=np.array(shape, np.int32),
            type=tensor_type,
            buffer=buffer_index,
            quantization=quantization,
        )
        self.subgraph.tensors.append(tensor)
        return Tensor(self, len(self.subgraph.tensors) - 1)

    def add_constant(self, value: ArrayLike, dtype: str = "FLOAT32") -> "Tensor":
        """Declare a constant tensor, or reuse an equal one. A scalar gets the shape (1,)."""
        array = np.array(value, dtype.lower(), ndmin=1)
        content = array.tobytes()
        key = (dtype, array.shape, content)
        if key not in self._constant_by_content:
            buffer_index = self.add_buffer(content)
            self._constant_by_content[key] = self.add_tensor(array.shape, dtype, buffer_index)
        return self._constant_by_content[key]

    def add_operator(
        self, operator_name: str, inputs: list["Tensor"], output: "Tensor", **options: Any
    ) -> "Tensor":
        """Append an operator.

        Args:
            operator_name: The name of a `schema.BuiltinOperator`, such as "ADD".
            inputs: The tensors that it reads.
            output: The tensor that it writes.
            **options: The fields of its options table, under their names in the schema.

        Returns:
            `output`.
        """
        operator = schema.OperatorT(
            opcodeIndex=self._register_opcode(operator_name),
            inputs=[tensor.index for tensor in inputs],
            outputs=[output.index],
        )
        if options:
            prefix = _OPTIONS_PREFIX_BY_OPERATOR.get(operator_name, to_pascal_case(operator_name))
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{prefix}Options")
            operator.builtinOptions = getattr(schema, f"{prefix}OptionsT")(**options)
        self.subgraph.operators.append(operator)
        return output

    def _register_opcode(self, operator_name: str) -> int:
        """Return the operator's index in the model's opcode table, adding it if necessary."""
        code = getattr(schema.BuiltinOperator, operator_name)
        registered_codes = [opcode.builtinCode for opcode in self.model.operatorCodes]
        if code in registered_codes:
            return registered_codes.index(code)
        one_byte_code = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        opcode = schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=one_byte_code)
        self.model.operatorCodes.append(opcode)
        return len(registered_codes)


@dataclass(frozen=True)
class Tensor:
    """A symbolic tensor, whose operators and methods follow those of `np.ndarray`.

    Attributes:
        graph: The graph that its operations are appended to.
        index: Its index in the subgraph's tensor table.
    """

    graph: Graph
    index: int

    # Makes NumPy defer to the reflected operators below, as in `array - tensor`.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The static shape."""
        return tuple(int(size) for size in self.graph.subgraph.tensors[self.index].shape)

    def apply_operator(
        self,
        operator_name: str,
        *other_inputs: "Tensor",
        shape: Sequence[int] | None = None,
        **options: Any,
    ) -> "Tensor":
        """Append an operator whose first input is this tensor.

        Args:
            operator_name: The name of a `schema.BuiltinOperator`.
            *other_inputs: Its remaining inputs.
            shape: The output's shape, if it differs from this tensor's.
            **options: The fields of the operator's options table.

        Returns:
            The float32 output.
        """
        output = self.graph.add_tensor(shape or self.shape)
        return self.graph.add_operator(operator_name, [self, *other_inputs], output, **options)

    def _apply_elementwise(self, operator_name: str, other: "Tensor | ArrayLike") -> "Tensor":
        operand = other if isinstance(other, Tensor) else self.graph.add_constant(other)
        shape = np.broadcast_shapes(self.shape, operand.shape)
        return self.apply_operator(operator_name, operand, shape=shape)

    def _apply_reduction(self, operator_name: str, axis: int, keepdims: bool) -> "Tensor":
        kept_size = (1,) if keepdims else ()
        shape = self.shape[:axis] + kept_size + self.shape[axis + 1 :]
        axis_tensor = self.graph.add_constant(axis, "INT32")
        return self.apply_operator(operator_name, axis_tensor, shape=shape, keepDims=keepdims)

    def __add__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self._apply_elementwise("ADD", other)

    def __sub__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self._apply_elementwise("SUB", other)

    def __mul__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self._apply_elementwise("MUL", other)

    def __truediv__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self._apply_elementwise("DIV", other)

    def __mod__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self._apply_elementwise("FLOOR_MOD", other)

    def __rsub__(self, other: ArrayLike) -> "Tensor":
        return self.graph.add_constant(other) - self

    __radd__ = __add__
    __rmul__ = __mul__

    def __matmul__(self, matrix: np.ndarray) -> "Tensor":
        weights = self.graph.add_constant(matrix.T)
        no_bias = Tensor(self.graph, _OMITTED_INPUT_INDEX)
        shape = (*self.shape[:-1], matrix.shape[1])
        return self.apply_operator(
            "FULLY_CONNECTED", weights, no_bias, shape=shape, keepNumDims=True
        )

    def __getitem__(self, slices: tuple[slice, ...]) -> "Tensor":
        """Apply the last of `slices` to its axis. All the slices before it must be `:`."""
        axis = len(slices) - 1
        return self.take(np.arange(self.shape[axis])[slices[axis]], axis)

    def take(self, indices: "Tensor | ArrayLike", axis: int) -> "Tensor":
        """Gather along `axis`, at constant indices or at those of an int32 tensor."""
        if not isinstance(indices, Tensor):
            indices = self.graph.add_constant(indices, "INT32")
        shape = self.shape[:axis] + indices.shape + self.shape[axis + 1 :]
        return self.apply_operator("GATHER", indices, shape=shape, axis=axis)

    def reshape(self, *sizes: int) -> "Tensor":
        """Change the shape. One of `sizes` may be -1, and is then inferred."""
        shape = np.empty(self.shape).reshape(sizes).shape
        return self.apply_operator("RESHAPE", self.graph.add_constant(shape, "INT32"), shape=shape)

    def transpose(self, *order: int) -> "Tensor":
        """Permute the axes."""
        shape = [self.shape[axis] for axis in order]
        order_tensor = self.graph.add_constant(order, "INT32")
        return self.apply_operator("TRANSPOSE", order_tensor, shape=shape)

    def maximum(self, other: "Tensor | ArrayLike") -> "Tensor":
        """Take the elementwise maximum with `other`."""
        return self._apply_elementwise("MAXIMUM", other)

    def minimum(self, other: "Tensor | ArrayLike") -> "Tensor":
        """Take the elementwise minimum with `other`."""
        return self._apply_elementwise("MINIMUM", other)

    def clip(self, low: float, high: float) -> "Tensor":
        """Limit each element to the range from `low` to `high`."""
        return self.maximum(low).minimum(high)

    def mask_positive(self) -> "Tensor":
        """Return 1.0 where an element is above 0, and 0.0 elsewhere."""
        return (self * LARGE_VALUE).clip(0, 1)

    def l2_normalize(self) -> "Tensor":
        """Scale to unit length along the last axis."""
        return self.apply_operator("L2_NORMALIZATION")

    def softmax(self, temperature: float = 1.0) -> "Tensor":
        """Convert logits, divided by `temperature`, to probabilities along the last axis."""
        return self.apply_operator("SOFTMAX", beta=1 / temperature)

    def sigmoid(self) -> "Tensor":
        """Convert each logit to a probability."""
        return self.apply_operator("LOGISTIC")

    def cumsum(self, axis: int) -> "Tensor":
        """Take the running sum along a non-negative `axis`."""
        return self.apply_operator(
            "CUMSUM", self.graph.add_constant(axis, "INT32"), exclusive=False
        )

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        """Sum along a non-negative `axis`."""
        return self._apply_reduction("SUM", axis, keepdims)

    def amax(self, axis: int, keepdims: bool = False) -> "Tensor":
        """Take the maximum along a non-negative `axis`."""
        return self._apply_reduction("REDUCE_MAX", axis, keepdims)


def concatenate(tensors: list[Tensor], axis: int) -> Tensor:
    """Join tensors along an existing axis."""
    if len(tensors) == 1:
        return tensors[0]
    if len(tensors) > _MAX_CONCATENATION_INPUTS:
        head = concatenate(tensors[:_MAX_CONCATENATION_INPUTS], axis)
        return concatenate([head, *tensors[_MAX_CONCATENATION_INPUTS:]], axis)
    shape = np.concatenate([np.empty(tensor.shape) for tensor in tensors], axis).shape
    return tensors[0].apply_operator("CONCATENATION", *tensors[1:], shape=shape, axis=axis)


# The remaining array functions that `Normaliser` calls. Its constants stay NumPy arrays.
asarray = np.asarray
float32 = np.float32
amax = Tensor.amax
maximum = Tensor.maximum
