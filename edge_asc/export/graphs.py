"""The exported graphs: the unchanged int8 network between float pre- and post-processing.

The order of their inputs and outputs is documented in docs/exporting.md.
"""

from typing import NamedTuple

from edge_asc.export.builder import Graph, Tensor, concatenate
from edge_asc.export.frontend import compute_log_mel, remove_dc_offset, split_into_frames
from edge_asc.export.network import apply_network
from edge_asc.export.scenes import (
    SceneTensors,
    compute_level_db,
    compute_scene_features,
    predict_scenes,
)
from edge_asc.export.silence import fill_silence
from edge_asc.export.sounds import apply_sound_head, compute_signature
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.container import ModelFile
from edge_asc.model.custom_sounds import CustomSoundHead
from edge_asc.model.metadata import Metadata
from edge_asc.quantization.flatbuffer import unpack_model


class _SegmentTensors(NamedTuple):
    """The results for one segment.

    Attributes:
        scene_features: Shape (1, features); the input of `predict_scenes`.
        scene_mask: Shape (1, 1). It is 0 if the segment is mostly digital silence, and otherwise 1.
        sounds: Probabilities of shape (1, sounds), or None if the model has no sounds.
    """

    scene_features: Tensor
    scene_mask: Tensor
    sounds: Tensor | None


def build_frame_graph(config: FrontEndConfig) -> Graph:
    """Build a graph from one frame's samples, shape (1, n_fft), to its log-mel, (1, bands)."""
    samples = Graph().add_tensor((1, config.n_fft))
    log_mel = compute_log_mel(remove_dc_offset(samples), config, is_sparse=True)
    return _set_inputs_and_outputs({"samples": samples}, {"log_mel": log_mel})


def build_segment_graph(model: ModelFile) -> Graph:
    """Build a graph that scores one segment of log-mel, and averages the scene over several.

    Its inputs are:

    - `log_mel`, shape (frames, bands).
    - `previous_features`: the sum of `features` over the earlier segments of the average. Only the
      output `scene` depends on it.

    Its outputs are:

    - `scores`, shape (1, labels): the probabilities of this segment alone.
    - `features`, shape (1, features). The last is a count of 1. All are 0 for digital silence.
    - `scene`: the averaged scene probabilities, followed by `uncertain` if that is a label.
    """
    metadata = model.metadata
    graph = Graph(unpack_model(model.graph))
    log_mel = graph.add_tensor((metadata.segment_frames, metadata.frontend.bands))
    segment = _score_segment(log_mel, metadata)

    features = concatenate([segment.scene_features, graph.add_constant([[1]])], axis=1)
    features *= segment.scene_mask
    previous_features = graph.add_tensor(features.shape)
    totals = previous_features + features
    segment_count = totals[:, -1:]
    mean_features = totals[:, :-1] / segment_count.maximum(1)

    # One batch of two rows classifies this segment and the mean, with one set of operators.
    both = predict_scenes(concatenate([segment.scene_features, mean_features], axis=0), metadata)
    scores = _join_scores(_select_row(both, 0), segment)
    averaged = [tensor for tensor in _select_row(both, 1) if tensor is not None]
    scene = concatenate(averaged, axis=1) * segment_count.minimum(1)
    return _set_inputs_and_outputs(
        {"log_mel": log_mel, "previous_features": previous_features},
        {"scores": scores, "features": features, "scene": scene},
    )


def build_end_to_end_graph(model: ModelFile) -> Graph:
    """Build a graph from audio, shape (1, samples), to probabilities, (1, labels)."""
    metadata = model.metadata
    config = metadata.frontend
    graph = Graph(unpack_model(model.graph))
    samples = graph.add_tensor((1, metadata.segment_frames * config.hop_length))
    frames = split_into_frames(remove_dc_offset(samples), config)
    segment = _score_segment(compute_log_mel(frames, config), metadata)
    scores = _join_scores(predict_scenes(segment.scene_features, metadata), segment)
    return _set_inputs_and_outputs({"samples": samples}, {"scores": scores})


def _set_inputs_and_outputs(inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Graph:
    """Declare the named inputs and outputs, and return their graph without signatures."""
    graph = next(iter(inputs.values())).graph
    for name, tensor in (inputs | outputs).items():
        graph.subgraph.tensors[tensor.index].name = name
    graph.subgraph.inputs = [tensor.index for tensor in inputs.values()]
    graph.subgraph.outputs = [tensor.index for tensor in outputs.values()]
    # These describe the network alone.
    graph.model.signatureDefs = None
    graph.model.metadata = None
    return graph


def _score_segment(log_mel: Tensor, metadata: Metadata) -> _SegmentTensors:
    """Append the operators that score a (frames, bands) segment."""
    filled = fill_silence(log_mel, metadata.frontend, keeps_transient=bool(metadata.sounds))
    head = CustomSoundHead.from_metadata(metadata) if metadata.has_sound_classifiers else None
    # Operators run in the order of their creation. These come before the network, so that its
    # activations can reuse the memory of the log-mel.
    level_db = compute_level_db(filled.log_mel, metadata) if metadata.custom_scenes else None
    signature = None
    if head and head.signature_whitening:
        signature = compute_signature(filled.log_mel, metadata.frontend)

    network = apply_network(filled.log_mel, metadata)
    sounds = apply_sound_head(head, network, signature) if head else network.sounds
    return _SegmentTensors(
        scene_features=compute_scene_features(network, level_db, metadata),
        scene_mask=filled.scene_mask,
        sounds=None if sounds is None else sounds * filled.sound_mask,
    )


def _select_row(prediction: SceneTensors, index: int) -> SceneTensors:
    probabilities = prediction.probabilities.take([index], axis=0)
    if prediction.is_unfamiliar is None:
        return SceneTensors(probabilities, None)
    return SceneTensors(probabilities, prediction.is_unfamiliar.take([index], axis=0))


def _join_scores(prediction: SceneTensors, segment: _SegmentTensors) -> Tensor:
    """Return one segment's (1, labels) probabilities, in the order of `list_output_labels`."""
    parts = [prediction.probabilities * segment.scene_mask]
    if segment.sounds is not None:
        parts.append(segment.sounds)
    if prediction.is_unfamiliar is not None:
        parts.append(prediction.is_unfamiliar * segment.scene_mask)
    return concatenate(parts, axis=1)
