"""The published architectures, against the papers' tables and the manual."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

from edge_asc.features.normalisation import INPUT_CHANNEL_COUNTS, Normalisation
from edge_asc.training.networks.layers import NetworkShape
from edge_asc.training.recipe import load_recipe
from edge_asc.training.weights import SceneNetwork
from edge_asc.utils.errors import EdgeAscError

RECIPE_NAMES = ["nguyen2019", "nguyen2019-densenet40", "wang2020-small", "wang2020-large"]
MANUAL_PATH = Path(__file__).parents[3] / "docs" / "papers.md"


def build_module(name, overrides=(), classes=10):
    recipe = load_recipe(name, overrides)
    channel_count = INPUT_CHANNEL_COUNTS[recipe.input.normalisation]
    shape = NetworkShape(channel_count, recipe.input.segment_frames, recipe.frontend.bands, classes)
    return recipe.network.build(shape).eval()


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_manual_parameter_counts_match_networks():
    rows = re.findall(
        r"^\| .+ \| `([a-z]+20\d\d.*)` \| .+ \| ([\d,]+) \|$", MANUAL_PATH.read_text(), re.M
    )
    assert len(rows) == 12  # Nguyen's ten, and Wang's two
    for options, documented_count in rows:
        name, *overrides = options.split(" --set ")
        with torch.device("meta"):
            assert f"{count_parameters(build_module(name, overrides)):,}" == documented_count, (
                options
            )


def test_default_expert_width_is_largest_under_one_million_parameters():
    width = load_recipe("nguyen2019").network.expert_width
    wider = build_module("nguyen2019", [f"expert_width={width + 1}"])
    assert count_parameters(build_module("nguyen2019")) < 1_000_000 <= count_parameters(wider)


@pytest.mark.parametrize(("depth", "published"), [(40, 3_422_058), (121, 7_041_482)])
def test_densenet_parameter_count_matches_paper(depth, published):
    with torch.device("meta"):
        network = build_module(f"nguyen2019-densenet{depth}")
    statistics = sum(buffer.numel() for buffer in network.buffers() if buffer.is_floating_point())
    assert count_parameters(network) + statistics == published


@pytest.mark.parametrize(
    ("name", "layers", "last_map"),
    [
        ("wang2020-small", "16 pool 32/2 32 pool 64/2 64 64 pool", (64, 9, 4)),
        ("wang2020-large", "16 16 pool 32/2 32 pool 64/2 64 64 64 pool 128 128 10", (10, 9, 4)),
    ],
)
def test_vgg_layers_match_paper_tables(name, layers, last_map):
    network = build_module(name)
    actual_layers = []
    previous_types = []
    for module in network.layers.modules():
        if isinstance(module, nn.Conv2d):
            assert module.kernel_size == (3, 3)
            assert not actual_layers or previous_types[-2:] == [
                nn.BatchNorm2d,
                nn.ReLU,
            ]  # pre-activation
            actual_layers.append(f"{module.out_channels}" + "/2" * (module.stride == (2, 2)))
        elif isinstance(module, nn.MaxPool2d):
            actual_layers.append("pool")
        if not isinstance(module, nn.Sequential | nn.Dropout):
            previous_types.append(type(module))
    assert " ".join(actual_layers) == layers
    assert network.layers(torch.zeros(1, 3, 288, 128)).shape[1:] == last_map


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_only_classifier_shape_depends_on_class_count(name):
    with torch.device("meta"):
        small_state, large_state = (
            build_module(name, classes=classes).state_dict() for classes in (3, 7)
        )
    differing = [key for key in small_state if small_state[key].shape != large_state[key].shape]
    assert differing == ["classifier.weight", "classifier.bias"]


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_kernels_have_glorot_uniform_range(name):
    torch.manual_seed(0)
    network = build_module(name)
    kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4]
    for kernel in (*kernels, network.classifier.weight):
        fan_sum = (kernel.shape[0] + kernel.shape[1]) * kernel[0, 0].numel()
        assert 0.9 < kernel.abs().max() / (6 / fan_sum) ** 0.5 <= 1 + 1e-6
    assert not network.classifier.bias.any()


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("nguyen2019", "stages=3", "from 1 to 2"),
        ("nguyen2019", "blocks=9", "cannot take 100 frames"),
        ("wang2020-small", "strides=[1, 2]", "network.strides has 2 items"),
        ("wang2020-small", "groups=[16, 32]", "a list"),
    ],
)
def test_invalid_network_settings_raise_descriptive_error(name, override, message):
    with pytest.raises(EdgeAscError, match=message):
        SceneNetwork.build(load_recipe(name, [override]), ("x", "y"), Normalisation("standard"))
