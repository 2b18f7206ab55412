"""Layers and types that several architectures share."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

# The ranges that a recipe's [network] table accepts.
Size = Annotated[int, Meta(ge=1, le=4096)]
Sizes = Annotated[tuple[Size, ...], Meta(min_length=1)]
OptionalSize = Annotated[int, Meta(ge=0, le=4096)]
CliqueLayerCount = Annotated[int, Meta(ge=2, le=100)]
CliqueStageCount = Annotated[int, Meta(ge=1, le=2)]
DropoutRate = Annotated[float, Meta(ge=0, le=0.9)]

INPUT_NODE = 0
"""The node number of a clique block's input. Its layers are the nodes from 1 up."""


class NetworkShape(NamedTuple):
    """The sizes of a network's input and outputs.

    Attributes:
        input_channel_count: Channels that the normalisation produces.
        frame_count: Frames in one segment.
        band_count: Mel bands in one frame.
        class_count: Scene logits.
        sound_count: Sound logits, or 0 for a network without that output.
    """

    input_channel_count: int
    frame_count: int
    band_count: int
    class_count: int
    sound_count: int = 0


class CliqueUpdate(NamedTuple):
    """One computation of a layer in a clique block.

    Attributes:
        layer: The node that is computed.
        sources: The nodes whose latest values are concatenated as its input.
    """

    layer: int
    sources: tuple[int, ...]


def list_clique_updates(layer_count: int, stage_count: int) -> list[CliqueUpdate]:
    """Return the updates of a clique block in execution order.

    In stage I, each layer reads the block's input and all earlier layers. In stage II, each layer
    reads all other layers.

    Args:
        layer_count: Layers in the block.
        stage_count: 1 for stage I alone, or 2 for both stages.
    """
    layers = range(1, layer_count + 1)
    first_stage = []
    second_stage = []
    for layer in layers:
        other_layers = tuple(other for other in layers if other != layer)
        first_stage.append(CliqueUpdate(layer, sources=tuple(range(layer))))
        second_stage.append(CliqueUpdate(layer, sources=other_layers))
    return first_stage + second_stage * (stage_count - 1)


class CliqueBlock(nn.Module):
    """The clique block of Yang et al. (2018).

    Args:
        layer_count: Layers in the block.
        stage_count: 1 for stage I alone, or 2 for both stages.
        create_layer: Builds the module that computes one update.
    """

    def __init__(
        self, layer_count: int, stage_count: int, create_layer: Callable[[CliqueUpdate], nn.Module]
    ) -> None:
        super().__init__()
        self.wiring = list_clique_updates(layer_count, stage_count)
        self.updates = nn.ModuleList(create_layer(update) for update in self.wiring)

    def forward(self, block_input: Tensor) -> Tensor:
        """Return the final values of all layers, concatenated along the channel axis."""
        latest_values = {INPUT_NODE: block_input}
        for (layer, sources), module in zip(self.wiring, self.updates, strict=True):
            inputs = [latest_values[source] for source in sources]
            layer_input = torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]
            latest_values[layer] = module(layer_input)
        outputs = [value for node, value in latest_values.items() if node != INPUT_NODE]
        return torch.cat(outputs, 1)


class MixtureOfExperts(nn.Module):
    """Equation 2 of Nguyen and Pernkopf (2019): sum_k softmax(V z + b)[k] * relu(W[k] z + c[k]).

    Args:
        input_width: Features in the input z.
        expert_count: Number of experts. With 0 or 1, this is one dense layer without a gate.
        expert_width: Features in each expert's output, and in the result.
    """

    def __init__(self, input_width: int, expert_count: int, expert_width: int) -> None:
        super().__init__()
        self.expert_count = max(expert_count, 1)
        self.expert_width = expert_width
        self.experts = nn.Linear(input_width, self.expert_count * expert_width)
        self.gate = nn.Linear(input_width, expert_count) if expert_count > 1 else None

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, input_width) features to (batch, expert_width)."""
        expert_outputs = self.experts(features).relu()
        if self.gate is None:
            return expert_outputs
        gate_weights = self.gate(features).softmax(1).reshape(-1, self.expert_count, 1)
        expert_outputs = expert_outputs.reshape(-1, self.expert_count, self.expert_width)
        return (gate_weights * expert_outputs).sum(1)
