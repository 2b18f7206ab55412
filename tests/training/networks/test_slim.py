"""The settings of the slim CliqueNet."""

import pytest
import torch

from edge_asc.training.networks.layers import NetworkShape
from edge_asc.training.networks.slim import SlimCliqueNetConfig
from edge_asc.training.recipe import load_recipe
from edge_asc.utils.errors import EdgeAscError

SHAPE = NetworkShape(input_channel_count=2, frame_count=100, band_count=42, class_count=3)


@pytest.mark.parametrize(
    ("stages", "expected_update_counts"), [("1", [3, 3]), ("2", [6, 6]), ("[1, 2]", [3, 6])]
)
def test_stages_apply_to_all_blocks_or_to_each(stages, expected_update_counts):
    network = load_recipe("edge", [f"stages={stages}"]).network.build(SHAPE)
    assert [len(block.updates) for block in network.blocks] == expected_update_counts


@pytest.mark.parametrize("stages", ["3", "[1, 3]", "none"])
def test_load_recipe_rejects_invalid_stages(stages):
    with pytest.raises(EdgeAscError, match="from 1 to 2, or a list in square brackets"):
        load_recipe("edge", [f"stages={stages}"])


def test_build_rejects_a_stage_list_of_the_wrong_length():
    with pytest.raises(ValueError, match="one item for each of 2 blocks, but has 3"):
        SlimCliqueNetConfig(stage_counts=(1, 1, 2)).build(SHAPE)


def test_exported_pooling_equals_the_pooling_in_training(monkeypatch):
    torch.manual_seed(0)
    network = SlimCliqueNetConfig(hidden_width=8).build(SHAPE).eval()
    inputs = torch.randn(2, 2, 100, 42)
    expected = network.pool_features(inputs, with_peaks=True)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    torch.testing.assert_close(network.pool_features(inputs, with_peaks=True), expected)
