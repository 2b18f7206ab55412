"""Exporting a network to ONNX."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from edge_asc.model.container import read_model
from edge_asc.model.scoring import NetworkScorer
from edge_asc.training.networks.published import PooledNetwork
from edge_asc.training.onnx_export import export_onnx
from edge_asc.utils.errors import EdgeAscError
from tests.support.untrained_runs import create_metadata, generate_segments, normalise_segments

METADATA = create_metadata()


def create_small_network(*extra_layers):
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5), *extra_layers]
    return PooledNetwork(layers, 8, 3)


@pytest.fixture(scope="module")
def exported_network(tmp_path_factory):
    network = create_small_network()
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export_onnx(network, METADATA, path)
    assert network.training
    return network.eval(), path


@pytest.mark.parametrize("batch_size", [1, 7])
def test_exported_model_matches_network_at_any_batch_size(exported_network, batch_size):
    network, path = exported_network
    segments = generate_segments(METADATA, batch_size)
    with torch.no_grad():
        expected_outputs = network(
            torch.from_numpy(np.stack(normalise_segments(segments, METADATA), 1))
        )
    actual_outputs = NetworkScorer.load(path).run_network(segments)[:2]
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_exported_model_is_valid_onnx_with_metadata_and_no_source_paths(exported_network):
    _, path = exported_network
    onnx.checker.check_model(path, full_check=True)
    assert read_model(path).metadata == METADATA
    assert b".py" not in path.read_bytes()
    assert [file.name for file in path.parent.iterdir()] == ["model.onnx"]


class _DiffersWhenExported(nn.Module):
    def forward(self, feature_maps):
        return feature_maps + 0.1 if torch.compiler.is_exporting() else feature_maps


def test_export_onnx_writes_nothing_if_outputs_differ(tmp_path, capfd):
    with pytest.raises(EdgeAscError, match="differ"):
        export_onnx(create_small_network(_DiffersWhenExported()), METADATA, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_export_onnx_writes_nothing_if_outputs_are_not_finite(tmp_path):
    network = create_small_network()
    network.classifier.weight.data[0, 0] = np.nan
    with pytest.raises(EdgeAscError, match="not finite"):
        export_onnx(network, METADATA, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
