"""Tests that convert every architecture from PyTorch to an int8 file."""

import msgspec
import numpy as np
import pytest
import tensorflow as tf
import torch
from ai_edge_litert.interpreter import Interpreter
from torch import nn

from edge_asc import Classifier
from edge_asc.export.mediapipe import build_mediapipe_model
from edge_asc.export.micro import build_micro_export
from edge_asc.model.container import ModelFile, read_model, write_model
from edge_asc.model.scoring import NetworkScorer
from edge_asc.quantization import flatbuffer
from edge_asc.quantization.convert import convert_onnx_to_int8
from edge_asc.training.onnx_export import export_onnx
from edge_asc.training.schema import ARCHITECTURES
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError
from tests.support.exports import SAMPLE_RATE, score_clips_in_mediapipe, score_clips_in_micro
from tests.support.untrained_runs import (
    build_untrained_network,
    create_input_batch,
    create_metadata,
    generate_segments,
    normalise_segments,
)

# Each architecture's recipe table and metadata. The networks are narrow and shallow, but have every
# kind of layer, and feature maps of both odd and even sizes.
TEST_NETWORKS = {
    "slim_clique": ({"layers": 2}, create_metadata(20, 18)),
    "clique": ({"stem": 8, "growth": 6, "layers": 2}, create_metadata(20, 16, "standard")),
    "dense": ({"stem": 8, "growth": 4, "layers": (2, 1)}, create_metadata(22, 24, "standard")),
    "vgg": ({"groups": ((8,), (8, 8)), "strides": (1, 2)}, create_metadata(24, 18, "deltas")),
}


def build_test_network(architecture):
    """Return a small untrained network and its metadata."""
    recipe_table, metadata = TEST_NETWORKS[architecture]
    network_config = msgspec.convert(recipe_table, ARCHITECTURES[architecture])
    return build_untrained_network(network_config, metadata), metadata


def write_float_and_int8_models(network, metadata, directory):
    export_onnx(network, metadata, directory / "model.onnx")
    calibration_inputs = np.stack(normalise_segments(generate_segments(metadata), metadata), -1)
    graph = convert_onnx_to_int8(read_model(directory / "model.onnx").graph, calibration_inputs)
    write_model(directory / "model.tflite", ModelFile(graph, metadata))


def assert_int8_outputs_match_float(directory):
    """Limit the error relative to the outputs' spread between inputs, so that a constant fails."""
    float_scorer = NetworkScorer.load(directory / "model.onnx")
    int8_scorer = NetworkScorer.load(directory / "model.tflite")
    segments = generate_segments(float_scorer.metadata)
    float_outputs = float_scorer.run_network(segments)
    int8_outputs = int8_scorer.run_network(segments)
    for actual, expected in zip(int8_outputs, float_outputs, strict=True):
        assert actual.shape == expected.shape
        if expected.size:  # a network without sounds has an empty third output
            rms_error = np.sqrt(np.mean((actual - expected) ** 2))
            assert rms_error < 0.25 * np.sqrt(expected.var(axis=0).mean())


def assert_exports_match_classifier(directory):
    model = read_model(directory / "model.tflite")
    write_file_atomically(directory / "mediapipe.tflite", build_mediapipe_model(model))
    for name, content in build_micro_export(model).files.items():
        write_file_atomically(directory / name, content)
    sample_count = model.metadata.segment_frames * model.metadata.frontend.hop_length
    clip = np.float32(np.random.default_rng(0).normal(0, 0.01, sample_count))
    decision = Classifier(directory / "model.tflite").classify(clip, SAMPLE_RATE)

    _, (mediapipe_scores,) = score_clips_in_mediapipe(directory / "mediapipe.tflite", [clip])
    (micro_scores,) = score_clips_in_micro(directory, [clip])

    for scores in (mediapipe_scores, micro_scores):
        np.testing.assert_allclose(scores, [list(decision.probabilities.values())], atol=0.02)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model_directory(request, tmp_path_factory):
    """A directory with model.onnx and model.tflite, for each architecture."""
    directory = tmp_path_factory.mktemp(request.param)
    network, metadata = build_test_network(request.param)
    write_float_and_int8_models(network, metadata, directory)
    return directory


def test_int8_outputs_match_float(model_directory):
    assert_int8_outputs_match_float(model_directory)


def test_int8_file_is_standard_integer_only_tflite_model(model_directory):
    interpreter = Interpreter(model_path=str(model_directory / "model.tflite"))
    assert {tensor["dtype"] for tensor in interpreter.get_tensor_details()} == {np.int8, np.int32}
    (signature,) = interpreter.get_signature_list().values()
    assert signature["inputs"] == ["planes"]
    assert sorted(signature["outputs"]) == ["embedding", "logits"]
    interpreter.allocate_tensors()
    interpreter.invoke()


def test_int8_graph_has_no_redundant_operators_or_tensor_names(model_directory):
    graph = read_model(model_directory / "model.tflite").graph
    assert not {"TRANSPOSE", "RELU", "DEQUANTIZE"} & set(flatbuffer.list_operator_names(graph))
    tensor_names = {tensor.name for tensor in flatbuffer.unpack_model(graph).subgraphs[0].tensors}
    assert tensor_names == {b"", b"planes", b"logits", b"embedding"}


def test_every_architecture_exports_to_mediapipe_and_micro(model_directory):
    assert_exports_match_classifier(model_directory)


def test_validate_runtime_version_rejects_newer_runtime(model_directory):
    model = flatbuffer.unpack_model(read_model(model_directory / "model.tflite").graph)
    entry = next(entry for entry in model.metadata if entry.name == b"min_runtime_version")
    model.buffers[entry.buffer].data = np.frombuffer(b"2.17.0".ljust(16, b"\0"), np.uint8)
    with pytest.raises(EdgeAscError, match=r"needs runtime 2\.17\.0"):
        flatbuffer.validate_runtime_version(flatbuffer.pack_model(model))


def test_validate_integer_only_names_float_operator():
    function = tf.function(tf.tanh, autograph=False).get_concrete_function(tf.TensorSpec((1, 4)))
    float_graph = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    with pytest.raises(EdgeAscError, match="left TANH in float"):
        flatbuffer.validate_integer_only(float_graph)


def test_convert_handles_dead_channels_and_dead_layer(tmp_path):
    network, metadata = build_test_network("clique")
    with torch.no_grad():
        network.stem.weight[:2] = 0
        network.blocks[1].updates[1].activation[0].bias[:] = -100
    write_float_and_int8_models(network, metadata, tmp_path)
    assert_int8_outputs_match_float(tmp_path)


def test_convert_handles_dead_last_block(tmp_path):
    network, metadata = build_test_network("slim_clique")
    with torch.no_grad():
        for module in network.blocks[-1].modules():
            if isinstance(module, nn.BatchNorm2d):
                module.bias[:] = -100
        network.train()  # the next batch updates the batch norms' running statistics
        network(create_input_batch(generate_segments(metadata), metadata))
    write_float_and_int8_models(network, metadata, tmp_path)
    assert_int8_outputs_match_float(tmp_path)


class TimeMaxPoolNetwork(nn.Module):
    """Takes each feature map's maximum over time, then applies a linear layer and an MLP."""

    def __init__(self, pool_over_time):
        super().__init__()
        self.pool_over_time = pool_over_time
        self.convolution = nn.Sequential(nn.Conv2d(2, 8, 3), nn.ReLU())
        self.linear = nn.Linear(8, 8)
        self.classifier = nn.Linear(8, 3)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))

    def forward(self, planes):
        features = self.pool_over_time(self.convolution(planes)).mean((2, 3))
        return self.classifier(features), self.linear(features) + self.mlp(features)


@pytest.mark.parametrize(
    "pool_over_time",
    [nn.MaxPool2d((18, 1)), lambda feature_maps: feature_maps.amax(2, keepdim=True)],
    ids=["MaxPool2d", "amax"],
)
def test_max_over_time_is_fully_delegated_to_xnnpack_and_exports(pool_over_time, tmp_path):
    torch.manual_seed(0)
    network = TimeMaxPoolNetwork(pool_over_time)
    write_float_and_int8_models(network, create_metadata(20, 16), tmp_path)
    assert_int8_outputs_match_float(tmp_path)

    interpreter = Interpreter(model_path=str(tmp_path / "model.tflite"))
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    (delegate,) = [operator for operator in operators if operator["op_name"] == "DELEGATE"]
    assert interpreter.get_input_details()[0]["index"] in delegate["inputs"]
    output_indices = {output["index"] for output in interpreter.get_output_details()}
    assert set(delegate["outputs"]) == output_indices
    assert_exports_match_classifier(tmp_path)
