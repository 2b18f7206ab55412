"""Connects a model's unchanged int8 network to the float operators around it."""

from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from edge_asc.export import builder
from edge_asc.export.builder import Graph, Tensor
from edge_asc.features.normalisation import Normaliser
from edge_asc.model.metadata import Metadata
from edge_asc.model.whitening import Whitening

_REDUCTION_CODES = (schema.BuiltinOperator.MEAN, schema.BuiltinOperator.REDUCE_MAX)


class NetworkTensors(NamedTuple):
    """The network's outputs for one segment, in float.

    Attributes:
        scene_logits: Shape (1, network scenes).
        sounds: Probabilities of shape (1, network sounds), or None if the network has no sounds.
        embedding: Shape (1, embedding_size), whitened if the model has statistics for that. It is
            None unless the model has custom scenes or sounds.
    """

    scene_logits: Tensor
    sounds: Tensor | None
    embedding: Tensor | None


def apply_network(log_mel: Tensor, metadata: Metadata) -> NetworkTensors:
    """Normalise a (frames, bands) segment, and append the network's operators to its graph."""
    graph = log_mel.graph
    normaliser = Normaliser(metadata.normalisation, metadata.frontend.db_per_unit, builder)
    channels = normaliser(log_mel.reshape(1, *log_mel.shape))
    _quantize_input(channels, Tensor(graph, graph.subgraph.inputs[0]))
    graph.subgraph.operators += _schedule_network_operators(graph)

    (signature,) = graph.model.signatureDefs
    outputs = {entry.name.decode(): Tensor(graph, entry.tensorIndex) for entry in signature.outputs}
    scene_logits = outputs["logits"].apply_operator("DEQUANTIZE")
    sounds = None
    if "sounds" in outputs:
        sounds = outputs["sounds"].apply_operator("DEQUANTIZE").sigmoid()
    embedding = None
    if metadata.custom_scenes or metadata.has_sound_classifiers:
        embedding = outputs["embedding"].apply_operator("DEQUANTIZE")
        if metadata.embedding_statistics:
            embedding = whiten_vectors(embedding, Whitening.from_metadata(metadata))
    return NetworkTensors(scene_logits, sounds, embedding)


def whiten_vectors(vectors: Tensor, whitening: Whitening) -> Tensor:
    """Normalise, centre and decorrelate (rows, size) vectors, and return unit vectors."""
    return ((vectors.l2_normalize() - whitening.mean) @ whitening.matrix).l2_normalize()


def _schedule_network_operators(graph: Graph) -> list[schema.OperatorT]:
    """Return the network's operators, with each reduction directly after the producer of its input.

    The converter puts the pooling of every block last, which keeps all of their feature maps in
    the arena until then.
    """
    sort_keys: list[tuple[int, ...]] = []
    sort_key_by_output: dict[int, tuple[int, ...]] = {}
    for index, operator in enumerate(graph.network_operators):
        is_reduction = (
            graph.model.operatorCodes[operator.opcodeIndex].builtinCode in _REDUCTION_CODES
        )
        producer_key = sort_key_by_output.get(operator.inputs[0], ()) if is_reduction else ()
        sort_keys.append((*producer_key, index))
        sort_key_by_output |= dict.fromkeys(operator.outputs, sort_keys[-1])
    return [graph.network_operators[sort_key[-1]] for sort_key in sorted(sort_keys)]


def _quantize_input(channels: list[Tensor], network_input: Tensor) -> None:
    """Write (1, frames, bands) float channels to the (1, frames, bands, channels) int8 input.

    The channels are quantized before they are interleaved, which takes a quarter of the memory.
    """
    graph = network_input.graph
    quantization = graph.subgraph.tensors[network_input.index].quantization
    _, frame_count, band_count, channel_count = network_input.shape

    def apply_int8_operator(
        operator_name: str, inputs: list[Tensor], shape: tuple[int, ...], **options: int
    ) -> Tensor:
        output = graph.add_tensor(shape, "INT8", quantization=quantization)
        return graph.add_operator(operator_name, inputs, output, **options)

    quantized = [apply_int8_operator("QUANTIZE", [channel], channel.shape) for channel in channels]
    stacked_shape = (channel_count, frame_count, band_count)
    stacked = apply_int8_operator("CONCATENATION", quantized, stacked_shape, axis=0)
    batch_shape = (1, *stacked_shape)
    shape_tensor = graph.add_constant(batch_shape, "INT32")
    channels_first = apply_int8_operator("RESHAPE", [stacked, shape_tensor], batch_shape)
    order = graph.add_constant((0, 2, 3, 1), "INT32")
    graph.add_operator("TRANSPOSE", [channels_first, order], network_input)
