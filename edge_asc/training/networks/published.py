"""The architectures of Wang et al. (2020), and of Nguyen and Pernkopf (2019)."""

from collections.abc import Sequence
from typing import Annotated

import torch
from msgspec import Meta, Struct, field
from torch import Tensor, nn

from edge_asc.training.networks.layers import (
    INPUT_NODE,
    CliqueBlock,
    CliqueLayerCount,
    CliqueStageCount,
    CliqueUpdate,
    DropoutRate,
    MixtureOfExperts,
    NetworkShape,
    OptionalSize,
    Size,
    Sizes,
)

_BOTTLENECK_FACTOR = 4  # a DenseNet bottleneck's channels, as a multiple of the growth rate


def _create_pre_activation(channel_count: int) -> nn.Module:
    """Return batch normalisation followed by ReLU."""
    return nn.Sequential(nn.BatchNorm2d(channel_count), nn.ReLU(inplace=True))


def _initialize_glorot(network: nn.Module) -> None:
    """Apply Glorot uniform initialisation to every kernel and matrix, and zero the biases."""
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)


class PooledNetwork(nn.Module):
    """A sequence of layers, followed by global average pooling and one dense layer.

    Args:
        layers: The convolutional layers, in order.
        channel_count: Output channels of the last layer, and the width of the embedding.
        class_count: Number of scene logits.
    """

    def __init__(self, layers: list[nn.Module], channel_count: int, class_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.classifier = nn.Linear(channel_count, class_count)
        _initialize_glorot(self)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, channels, frames, bands) inputs to the scene logits and the embedding."""
        embedding = self.layers(inputs).mean((2, 3))
        return self.classifier(embedding), embedding


class VggConfig(Struct, frozen=True):
    """Wang et al. (2020), tables 1 and 2: groups of 3x3 convolutions, each ending in a max-pool.

    Attributes:
        group_channels: For each group, the output channels of each of its convolutions.
        strides: For each group, the stride of its first convolution.
        head_channels: The output channels of any convolutions after the last pool.
        dropout: The dropout rate after each group.
    """

    group_channels: Annotated[tuple[Sizes, ...], Meta(min_length=1)] = field(
        default=((16,), (32, 32), (64, 64, 64)), name="groups"
    )
    strides: Sizes = (1, 2, 2)
    head_channels: Sizes | None = field(default=None, name="head")
    dropout: DropoutRate = 0.2

    def build(self, shape: NetworkShape) -> nn.Module:
        """Return a newly initialised network.

        Raises:
            ValueError: The numbers of strides and of groups differ.
        """
        if len(self.strides) != len(self.group_channels):
            raise ValueError(
                f"network.strides has {len(self.strides)} items, "
                f"but network.groups has {len(self.group_channels)}"
            )
        layers: list[nn.Module] = []
        channel_count = shape.input_channel_count
        for group, stride in zip(self.group_channels, self.strides, strict=True):
            # Pre-activation order: the pool comes between the last convolution and its activation.
            layers += _create_convolutions(channel_count, group, stride)[:-1]
            channel_count = group[-1]
            layers.append(nn.MaxPool2d(2))
            layers.append(_create_pre_activation(channel_count))
            layers.append(nn.Dropout(self.dropout))
        if self.head_channels:
            layers += _create_convolutions(channel_count, self.head_channels, first_stride=1)
            channel_count = self.head_channels[-1]
        return PooledNetwork(layers, channel_count, shape.class_count)


def _create_convolutions(
    input_channels: int, channel_counts: tuple[int, ...], first_stride: int
) -> list[nn.Module]:
    """Return a 3x3 convolution and its activation for each of `channel_counts`."""
    layers: list[nn.Module] = []
    stride = first_stride
    for output_channels in channel_counts:
        layers.append(nn.Conv2d(input_channels, output_channels, 3, stride, padding=1, bias=False))
        layers.append(_create_pre_activation(output_channels))
        input_channels = output_channels
        stride = 1
    return layers


class DenseNetConfig(Struct, frozen=True):
    """DenseNet-BC (Huang et al., 2017), the baseline of Nguyen and Pernkopf (2019).

    Attributes:
        stem_channels: Output channels of the first convolution.
        layer_counts: The number of layers in each dense block.
        growth_rate: Channels that each layer adds.
    """

    stem_channels: Size = field(default=64, name="stem")
    layer_counts: Sizes = field(default=(12, 12, 12), name="layers")
    growth_rate: Size = field(default=32, name="growth")

    def build(self, shape: NetworkShape) -> nn.Module:
        """Return a newly initialised network."""
        channel_count = self.stem_channels
        layers = [
            nn.Conv2d(shape.input_channel_count, channel_count, 7, stride=2, padding=3, bias=False),
            _create_pre_activation(channel_count),
            nn.MaxPool2d(3, stride=2, ceil_mode=True),
        ]
        for block_index, layer_count in enumerate(self.layer_counts):
            if block_index > 0:
                layers.append(nn.Conv2d(channel_count, channel_count // 2, 1, bias=False))
                layers.append(nn.AvgPool2d(2))
                channel_count //= 2
            layers.append(_DenseBlock(channel_count, self.growth_rate, layer_count))
            channel_count += layer_count * self.growth_rate
            layers.append(_create_pre_activation(channel_count))
        return PooledNetwork(layers, channel_count, shape.class_count)


class _DenseBlock(nn.Module):
    """Stage I of a clique block, with the block's input concatenated to the output."""

    def __init__(self, input_channels: int, growth_rate: int, layer_count: int) -> None:
        super().__init__()
        bottleneck_channels = _BOTTLENECK_FACTOR * growth_rate

        def create_layer(update: CliqueUpdate) -> nn.Module:
            source_channels = input_channels + (update.layer - 1) * growth_rate
            return nn.Sequential(
                _create_pre_activation(source_channels),
                nn.Conv2d(source_channels, bottleneck_channels, 1, bias=False),
                _create_pre_activation(bottleneck_channels),
                nn.Conv2d(bottleneck_channels, growth_rate, 3, padding=1, bias=False),
            )

        self.grow = CliqueBlock(layer_count, stage_count=1, create_layer=create_layer)

    def forward(self, feature_maps: Tensor) -> Tensor:
        return torch.cat([feature_maps, self.grow(feature_maps)], 1)


class CliqueNetConfig(Struct, frozen=True):
    """The CliqueNet-MoE of Nguyen and Pernkopf (2019), figure 3.

    Attributes:
        stem_channels: Output channels of the first convolution.
        block_count: Number of clique blocks.
        layer_count: Layers in each block.
        growth_rate: Output channels of each layer.
        stage_count: 1 for stage I alone, or 2 for both stages.
        expert_count: Number of experts; 0 or 1 gives one dense layer.
        expert_width: Outputs of each expert. The default is the largest that keeps a network
            with ten experts under a million parameters.
    """

    stem_channels: Size = field(default=64, name="stem")
    block_count: Size = field(default=2, name="blocks")
    layer_count: CliqueLayerCount = field(default=3, name="layers")
    growth_rate: Size = field(default=36, name="growth")
    stage_count: CliqueStageCount = field(default=2, name="stages")
    expert_count: OptionalSize = field(default=10, name="experts")
    expert_width: Size = 172

    def build(self, shape: NetworkShape) -> nn.Module:
        """Return a newly initialised network."""
        return CliqueNet(self, shape)


class _SharedKernelLayer(nn.Module):
    """BN-ReLU-Conv, with its own batch norm and one shared kernel for each source node."""

    def __init__(self, kernels: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.activation = _create_pre_activation(sum(kernel.shape[1] for kernel in kernels))
        self.kernels = nn.ParameterList(kernels)

    def forward(self, sources: Tensor) -> Tensor:
        kernel = torch.cat(list(self.kernels), 1)
        return nn.functional.conv2d(self.activation(sources), kernel, padding=1)


def create_shared_kernel_block(
    input_channels: int, growth_rate: int, layer_count: int, stage_count: int
) -> CliqueBlock:
    """Return a clique block whose stages share one kernel for each ordered pair of nodes.

    This is the weight sharing of Yang et al. (2018). The kernels start as zeros.

    Args:
        input_channels: Channels of the block's input.
        growth_rate: Output channels of each layer.
        layer_count: Layers in the block.
        stage_count: 1 for stage I alone, or 2 for both stages.
    """
    kernel_by_edge: dict[tuple[int, int], nn.Parameter] = {}

    def create_layer(update: CliqueUpdate) -> nn.Module:
        kernels = []
        for source in update.sources:
            source_channels = input_channels if source == INPUT_NODE else growth_rate
            new_kernel = nn.Parameter(torch.zeros(growth_rate, source_channels, 3, 3))
            kernels.append(kernel_by_edge.setdefault((source, update.layer), new_kernel))
        return _SharedKernelLayer(kernels)

    return CliqueBlock(layer_count, stage_count, create_layer)


class CliqueNet(nn.Module):
    """The network that `CliqueNetConfig` describes."""

    def __init__(self, config: CliqueNetConfig, shape: NetworkShape) -> None:
        super().__init__()
        output_channels = config.layer_count * config.growth_rate
        block_input_channels = [config.stem_channels] + [output_channels] * (config.block_count - 1)
        self.stem = nn.Conv2d(
            shape.input_channel_count, config.stem_channels, 3, stride=2, padding=1, bias=False
        )
        self.blocks = nn.ModuleList(
            create_shared_kernel_block(
                input_channels, config.growth_rate, config.layer_count, config.stage_count
            )
            for input_channels in block_input_channels
        )
        self.transitions = nn.ModuleList(
            nn.Sequential(
                _create_pre_activation(output_channels),
                nn.Conv2d(output_channels, input_channels, 1, bias=False),
                nn.MaxPool2d(2),
            )
            for input_channels in block_input_channels[1:]
        )
        embedding_width = sum(block_input_channels) + config.block_count * output_channels
        self.experts = MixtureOfExperts(embedding_width, config.expert_count, config.expert_width)
        self.classifier = nn.Linear(config.expert_width, shape.class_count)
        _initialize_glorot(self)
        # The experts are stored in one matrix, but each is a layer with its own fan-out.
        for expert_weight in self.experts.experts.weight.detach().split(config.expert_width):
            nn.init.xavier_uniform_(expert_weight)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, channels, frames, bands) inputs to the scene logits and the embedding."""
        block_input = self.stem(inputs)
        pooled_features = []
        for index, block in enumerate(self.blocks):
            block_output = block(block_input)
            pooled_features.append(block_input.mean((2, 3)))
            pooled_features.append(block_output.mean((2, 3)))
            if index < len(self.transitions):
                block_input = self.transitions[index](block_output)
        embedding = torch.cat(pooled_features, 1)
        return self.classifier(self.experts(embedding)), embedding
