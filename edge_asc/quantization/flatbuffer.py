"""Parses, serializes, validates and strips TFLite flatbuffers."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from edge_asc.utils.errors import EdgeAscError

UNSUPPORTED_OPERATOR_REMEDY = "build the network from the operators in docs/quantizing.md"

_OPERATOR_NAME_BY_CODE = {code: name for name, code in vars(schema.BuiltinOperator).items()}
_INTEGER_TENSOR_TYPES = (schema.TensorType.INT8, schema.TensorType.INT32)
# The TensorFlow Lite libraries of other languages lag behind LiteRT.
_OLDEST_SUPPORTED_RUNTIME = (2, 14)


def unpack_model(flatbuffer: bytes) -> schema.ModelT:
    """Parse a TFLite flatbuffer into a mutable object tree."""
    return schema.ModelT.InitFromPackedBuf(flatbuffer)


def pack_model(model: schema.ModelT, builder: flatbuffers.Builder | None = None) -> bytes:
    """Serialize a model, optionally with an empty `builder`; the inverse of `unpack_model`."""
    builder = builder or flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def list_operator_names(flatbuffer: bytes) -> list[str]:
    """Return the name of each operator, such as "CONV_2D", in execution order."""
    model = unpack_model(flatbuffer)
    opcode_names = [_OPERATOR_NAME_BY_CODE[opcode.builtinCode] for opcode in model.operatorCodes]
    return [opcode_names[operator.opcodeIndex] for operator in model.subgraphs[0].operators]


def validate_integer_only(flatbuffer: bytes) -> None:
    """Check that every operator's tensors are int8, or int32 as biases and shapes are.

    Raises:
        EdgeAscError: An operator has an input or output of another type.
    """
    (subgraph,) = unpack_model(flatbuffer).subgraphs
    for name, operator in zip(list_operator_names(flatbuffer), subgraph.operators, strict=True):
        for tensor_index in (*operator.inputs, *operator.outputs):
            if tensor_index < 0:  # an omitted optional input
                continue
            if subgraph.tensors[tensor_index].type not in _INTEGER_TENSOR_TYPES:
                raise EdgeAscError(
                    f"the converter left {name} in float", UNSUPPORTED_OPERATOR_REMEDY
                )


def validate_runtime_version(flatbuffer: bytes) -> None:
    """Check that TensorFlow Lite 2.14 can run a model that the converter has produced.

    Raises:
        EdgeAscError: The model's `min_runtime_version` is newer.
    """
    model = unpack_model(flatbuffer)
    # Take the first entry: some versions of TensorFlow add a second, empty one of the same name.
    entry = next(entry for entry in model.metadata if entry.name == b"min_runtime_version")
    required_version = bytes(model.buffers[entry.buffer].data).rstrip(b"\0").decode()
    major_and_minor = tuple(int(part) for part in required_version.split(".")[:2])
    if major_and_minor > _OLDEST_SUPPORTED_RUNTIME:
        raise EdgeAscError(
            f"this TensorFlow made a model that needs runtime {required_version}, "
            "which is newer than 2.14",
            "run: pip install 'tensorflow<2.23'",
        )


def strip_debug_info(flatbuffer: bytes) -> bytes:
    """Remove the names of intermediate tensors and the float ranges, which no runtime reads.

    Returns:
        A smaller flatbuffer, whose input and output tensors have their signature names.
    """
    model = unpack_model(flatbuffer)
    (subgraph,) = model.subgraphs
    (signature,) = model.signatureDefs
    name_by_tensor_index = {
        entry.tensorIndex: entry.name for entry in (*signature.inputs, *signature.outputs)
    }
    for index, tensor in enumerate(subgraph.tensors):
        tensor.name = name_by_tensor_index.get(index, b"")
        if tensor.quantization is not None:
            tensor.quantization.min = None
            tensor.quantization.max = None
    return pack_model(model)
