"""The CliqueNet and the mixture of experts, against the papers' equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d, max_pool2d

from edge_asc.training.networks.layers import (
    MixtureOfExperts,
    NetworkShape,
    list_clique_updates,
)
from edge_asc.training.networks.published import CliqueNetConfig, create_shared_kernel_block


def randomize_module(module, seed=0):
    """Return the module in float64, with random values for all parameters and statistics."""
    torch.manual_seed(seed)
    module = module.double().eval()
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.ndim > 1:
            tensor.detach().normal_(0, 0.3)
        elif tensor.is_floating_point():
            tensor.detach().uniform_(0.5, 1.5)
    return module


def apply_bn_relu(x, norm, first=0):
    """Apply the batch norm's channels from index `first` on, and then a ReLU."""
    gain, bias, mean, variance = (
        values[first : first + x.shape[1], None, None]
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    )
    return ((x - mean) / (variance + norm.eps).sqrt() * gain + bias).clamp(min=0)


def list_batch_norms(module):
    return [submodule for submodule in module.modules() if isinstance(submodule, nn.BatchNorm2d)]


def test_list_clique_updates_matches_paper_for_three_layers():
    stage_one = [(1, (0,)), (2, (0, 1)), (3, (0, 1, 2))]
    assert list_clique_updates(3, 1) == stage_one
    assert list_clique_updates(3, 2) == [*stage_one, (1, (2, 3)), (2, (1, 3)), (3, (1, 2))]


@pytest.mark.parametrize("stage_count", [1, 2])
def test_shared_kernel_block_matches_explicit_equations(stage_count):
    block = randomize_module(
        create_shared_kernel_block(5, growth_rate=4, layer_count=3, stage_count=stage_count)
    )
    kernels = [parameter for parameter in block.parameters() if parameter.ndim == 4]
    norms = iter(list_batch_norms(block))

    def compute_layer(*terms):
        norm = next(norms)
        total = 0
        first = 0
        for kernel, x in terms:
            total = total + conv2d(apply_bn_relu(x, norm, first), kernel, padding=1)
            first += x.shape[1]
        return total

    x0 = torch.randn(2, 5, 6, 7, dtype=torch.double)
    w01, w02, w12, w03, w13, w23, *backward = kernels
    x1 = compute_layer((w01, x0))
    x2 = compute_layer((w02, x0), (w12, x1))
    x3 = compute_layer((w03, x0), (w13, x1), (w23, x2))
    if stage_count == 2:
        w21, w31, w32 = backward
        x1 = compute_layer((w21, x2), (w31, x3))
        x2 = compute_layer((w12, x1), (w32, x3))
        x3 = compute_layer((w13, x1), (w23, x2))
    else:
        assert not backward
    torch.testing.assert_close(block(x0), torch.cat([x1, x2, x3], 1))


@given(inputs=st.integers(1, 9), growth_rate=st.integers(1, 6), layer_count=st.integers(2, 5))
def test_shared_kernel_block_shares_kernels_but_not_batch_norms(inputs, growth_rate, layer_count):
    block = create_shared_kernel_block(inputs, growth_rate, layer_count, stage_count=2)
    pair_count = layer_count * (layer_count - 1)
    kernels = 9 * growth_rate * (layer_count * inputs + pair_count * growth_rate)
    normalised_channels = (
        layer_count * inputs + pair_count // 2 * growth_rate + pair_count * growth_rate
    )
    assert (
        sum(parameter.numel() for parameter in block.parameters())
        == kernels + 2 * normalised_channels
    )


def test_kernels_stay_shared_after_loading_and_training():
    shape = NetworkShape(1, 12, 12, 3)
    network = CliqueNetConfig(stem_channels=4, growth_rate=2).build(shape)
    network.load_state_dict(
        CliqueNetConfig(stem_channels=4, growth_rate=2).build(shape).state_dict()
    )
    network.to(memory_format=torch.channels_last)
    updates = network.blocks[0].updates
    before = updates[1].kernels[1].detach().clone()
    network(torch.randn(4, 1, 12, 12))[0].square().sum().backward()
    torch.optim.SGD(network.parameters(), 0.1).step()
    # Both are the kernel from layer 1 to layer 2.
    stage_one_kernel = updates[1].kernels[1]
    stage_two_kernel = updates[4].kernels[0]
    assert torch.equal(stage_one_kernel, stage_two_kernel)
    assert not torch.equal(stage_one_kernel, before)


def test_embedding_pools_each_block_input_and_output():
    network = randomize_module(
        CliqueNetConfig(stem_channels=4, growth_rate=2, expert_width=5).build(
            NetworkShape(1, 12, 16, 3)
        )
    )
    inputs = torch.randn(2, 1, 12, 16, dtype=torch.double)
    stem = conv2d(inputs, network.stem.weight, stride=2, padding=1)
    first = network.blocks[0](stem)
    (transition,) = network.transitions
    transition_output = max_pool2d(
        conv2d(apply_bn_relu(first, *list_batch_norms(transition)), transition[1].weight), 2
    )
    maps = (stem, first, transition_output, network.blocks[1](transition_output))
    pooled = torch.cat([each.flatten(2).mean(2) for each in maps], 1)
    logits, embedding = network(inputs)
    torch.testing.assert_close(embedding, pooled)
    torch.testing.assert_close(logits, network.classifier(network.experts(pooled)))


def test_each_expert_has_own_glorot_initialisation():
    torch.manual_seed(0)
    experts = CliqueNetConfig().build(NetworkShape(1, 100, 128, 10)).experts.experts
    assert experts.weight.abs().max().item() == pytest.approx((6 / (388 + 172)) ** 0.5, rel=1e-3)
    assert not experts.bias.any()


@given(experts=st.integers(0, 15), width=st.integers(1, 7), seed=st.integers(0, 999))
def test_mixture_of_experts_matches_equation_two(experts, width, seed):
    layer = randomize_module(MixtureOfExperts(6, experts, width), seed)
    inputs = torch.randn(3, 6, dtype=torch.double) * 3
    w = layer.experts.weight.detach().numpy().reshape(-1, width, 6)
    c = layer.experts.bias.detach().numpy().reshape(-1, width)
    assert len(w) == max(experts, 1)
    for z, output in zip(inputs.numpy(), layer(inputs).detach().numpy(), strict=True):
        gate_weights = np.ones(1)
        if experts > 1:
            v, b = (parameter.detach().numpy() for parameter in layer.gate.parameters())
            gate_weights = np.exp(v @ z + b)
        terms = [
            gate_weights[k] / gate_weights.sum() * np.maximum(w[k] @ z + c[k], 0)
            for k in range(len(w))
        ]
        np.testing.assert_allclose(output, sum(terms), atol=1e-12)
