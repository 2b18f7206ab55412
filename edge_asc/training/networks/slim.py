"""The slim CliqueNet-MoE, designed for int8 inference on small processors.

Batch norm and ReLU follow each convolution, so that they fold into it on export.
"""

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

_SOUND_FEATURE_WIDTH = 96
_HIDDEN_DROPOUT_RATE = 0.1
# Later blocks have too few time steps for their maximum to differ from their mean.
_MAX_POOLED_BLOCK_COUNT = 2


class SlimCliqueNetConfig(Struct, frozen=True):
    """The `[network]` table of a recipe with `kind = "slim_clique"`.

    Attributes:
        stem_channels: Output channels of the stem's two convolutions.
        growth_rates: For each clique block, the output channels of each of its layers.
        transition_channels: Output channels of the 1x1 convolution between blocks.
        layer_count: Layers in each block.
        stage_counts: 1 for stage I alone, or 2 for both stages: one number for all blocks, or one
            for each.
        expert_count: Number of experts; 0 or 1 gives one dense layer.
        expert_width: Outputs of each expert.
        dropout: The dropout rate before the experts and before the sound features.
        lean: Whether to save computation: the stem's last convolution has no padding, and
            transitions pool before they convolve.
        embedding_width: Outputs of the projection that gives the embedding; 0 for no projection.
        hidden_width: Outputs of a layer before the projection and the sound classifier; 0 for
            no such layer.
    """

    stem_channels: Sizes = field(default=(16, 32), name="stem")
    growth_rates: Sizes = field(default=(16, 32), name="growth")
    transition_channels: Size = field(default=64, name="transition")
    layer_count: CliqueLayerCount = field(default=3, name="layers")
    stage_counts: CliqueStageCount | tuple[CliqueStageCount, ...] = field(default=2, name="stages")
    expert_count: OptionalSize = field(default=10, name="experts")
    expert_width: Size = 32
    dropout: DropoutRate = 0.0
    lean: bool = False
    embedding_width: Annotated[int, Meta(ge=0, le=1024)] = field(default=0, name="embedding")
    hidden_width: OptionalSize = field(default=0, name="hidden")

    def build(self, shape: NetworkShape) -> nn.Module:
        """Return a newly initialised network.

        Raises:
            ValueError: `stem_channels` does not have two items, or `stage_counts` does not have one
                for each block.
        """
        if len(self.stem_channels) != 2:
            raise ValueError(f"network.stem needs 2 items, but has {len(self.stem_channels)}")
        if len(self.list_stage_counts()) != len(self.growth_rates):
            raise ValueError(
                f"network.stages needs one item for each of {len(self.growth_rates)} blocks, "
                f"but has {len(self.list_stage_counts())}"
            )
        return SlimCliqueNet(self, shape)

    def list_stage_counts(self) -> tuple[int, ...]:
        """Return each block's number of stages."""
        if isinstance(self.stage_counts, int):
            return (self.stage_counts,) * len(self.growth_rates)
        return self.stage_counts


def _create_conv_bn_relu(
    input_channels: int,
    output_channels: int,
    kernel_size: int,
    stride: tuple[int, int] = (1, 1),
    groups: int = 1,
) -> list[nn.Module]:
    padding = kernel_size // 2
    convolution = nn.Conv2d(
        input_channels, output_channels, kernel_size, stride, padding, groups=groups, bias=False
    )
    return [convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True)]


def _create_separable_block(
    input_channels: int, growth_rate: int, layer_count: int, stage_count: int
) -> CliqueBlock:
    """Return a clique block whose layers are a 1x1 and a depthwise 3x3 convolution."""

    def create_layer(update: CliqueUpdate) -> nn.Module:
        source_channels = sum(
            input_channels if source == INPUT_NODE else growth_rate for source in update.sources
        )
        pointwise = _create_conv_bn_relu(source_channels, growth_rate, 1)
        depthwise = _create_conv_bn_relu(growth_rate, growth_rate, 3, groups=growth_rate)
        return nn.Sequential(*pointwise, *depthwise)

    return CliqueBlock(layer_count, stage_count, create_layer)


def _create_transition(input_channels: int, config: SlimCliqueNetConfig) -> nn.Module:
    """Return a 1x1 convolution and a 2x2 max pooling. With `config.lean`, pooling comes first."""
    convolution = _create_conv_bn_relu(input_channels, config.transition_channels, 1)
    if config.lean:
        return nn.Sequential(nn.MaxPool2d(2), *convolution)
    return nn.Sequential(*convolution, nn.MaxPool2d(2))


def _average_over_time(feature_maps: Tensor) -> Tensor:
    """Return `feature_maps.mean(2, keepdim=True)`, with a gradient in channels-last order.

    The plain mean's gradient has the wrong memory order. Averaging the channels-last view makes
    a training step on a CPU a fifth shorter.
    """
    if torch.compiler.is_exporting():
        return feature_maps.mean(2, keepdim=True)
    channels_last = feature_maps.permute(0, 2, 3, 1)
    return channels_last.mean(1, keepdim=True).permute(0, 3, 1, 2)


def _maximize_over_time(feature_maps: Tensor) -> Tensor:
    """Return `feature_maps.amax(2, keepdim=True)`, with a gradient in channels-last order."""
    if torch.compiler.is_exporting():
        return feature_maps.amax(2, keepdim=True)
    return nn.functional.max_pool2d(feature_maps, (feature_maps.shape[2], 1))


def _average_over_bands(time_means: Tensor, band_weights: Tensor) -> Tensor:
    """Return the (batch, channels) weighted mean of (batch, channels, 1, bands) values.

    It is a depthwise convolution, so that int8 inference does not round the single products.
    """
    kernels = band_weights.transpose(0, 1) / band_weights.shape[3]
    return nn.functional.conv2d(time_means, kernels, groups=len(kernels)).flatten(1)


class SlimCliqueNet(nn.Module):
    """The network that `SlimCliqueNetConfig` describes."""

    def __init__(self, config: SlimCliqueNetConfig, shape: NetworkShape) -> None:
        super().__init__()
        first_channels, stem_channels = config.stem_channels
        padding = 0 if config.lean else 1
        self.stem = nn.Sequential(
            *_create_conv_bn_relu(shape.input_channel_count, first_channels, 3, stride=(2, 1)),
            nn.Conv2d(first_channels, stem_channels, 3, stride=2, padding=padding, bias=False),
            nn.BatchNorm2d(stem_channels),
        )
        band_count = (shape.band_count + 2 * padding - 1) // 2
        # A learned positional encoding, without which convolutions cannot tell the bands apart.
        self.band_position = nn.Parameter(
            torch.linspace(-1, 1, band_count) * torch.randn(1, stem_channels, 1, 1) * 0.5
        )
        self._add_blocks(config, stem_channels, band_count)
        self._add_heads(config, shape)

    def _add_blocks(
        self, config: SlimCliqueNetConfig, input_channels: int, band_count: int
    ) -> None:
        """Create the clique blocks, the transitions between them, and their band weights."""
        self.blocks = nn.ModuleList()
        self.transitions = nn.ModuleList()
        self.band_weights = nn.ParameterList()
        output_channels = 0
        block_sizes = zip(config.growth_rates, config.list_stage_counts(), strict=True)
        for index, (growth_rate, stage_count) in enumerate(block_sizes):
            if index > 0:
                self.transitions.append(_create_transition(output_channels, config))
                input_channels = config.transition_channels
                band_count //= 2
            self.blocks.append(
                _create_separable_block(
                    input_channels, growth_rate, config.layer_count, stage_count
                )
            )
            output_channels = config.layer_count * growth_rate
            noise = torch.randn(1, input_channels + output_channels, 1, band_count)
            self.band_weights.append(nn.Parameter(1 + noise / 10))

    def _add_heads(self, config: SlimCliqueNetConfig, shape: NetworkShape) -> None:
        """Create the scene classifier, the embedding projection and any sound classifier."""
        pooled_widths = [weights.shape[1] for weights in self.band_weights]
        mean_width = sum(pooled_widths)
        self.norm = nn.BatchNorm1d(mean_width)
        self.dropout = nn.Dropout(config.dropout)
        self.experts = MixtureOfExperts(mean_width, config.expert_count, config.expert_width)
        self.classifier = nn.Linear(config.expert_width, shape.class_count)

        self.hidden = None
        if config.hidden_width:
            peak_width = sum(pooled_widths[:_MAX_POOLED_BLOCK_COUNT])
            self.hidden = _HiddenLayer(mean_width, peak_width, config.hidden_width)
        feature_width = config.hidden_width or mean_width

        self.projection: nn.Module = nn.Identity()
        if config.embedding_width:
            self.projection = nn.Linear(feature_width, config.embedding_width)

        self.sound_classifier = None
        if shape.sound_count:
            sound_feature_width = config.hidden_width or _SOUND_FEATURE_WIDTH
            if not config.hidden_width:
                embedding_width = config.embedding_width or feature_width
                self.sound_features = nn.Linear(embedding_width, sound_feature_width)
            self.sound_classifier = nn.Linear(sound_feature_width, shape.sound_count)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the scene logits, the embedding and, if there are sounds, the sound logits.

        Args:
            inputs: (batch, channels, frames, bands) normalised features.
        """
        means, peaks = self.pool_features(inputs, with_peaks=self.hidden is not None)
        scene_logits = self.classifier(self.experts(self.dropout(means)))
        return scene_logits, *self.apply_heads(means, peaks)

    def pool_features(self, inputs: Tensor, with_peaks: bool) -> tuple[Tensor, Tensor]:
        """Run the convolutional backbone, and pool each block's input and output over time.

        Args:
            inputs: (batch, channels, frames, bands) normalised features.
            with_peaks: Whether to compute the maxima too.

        Returns:
            The (batch, features) means of all blocks, and the (batch, features) maxima of the
            first two blocks. The maxima are an empty tensor unless `with_peaks` is true.
        """
        stem_output = self.stem(inputs)
        block_input = (stem_output + self.band_position.to(stem_output.dtype)).relu()
        means = []
        peaks = []
        for index, block in enumerate(self.blocks):
            block_output = block(block_input)
            feature_maps = (block_input, block_output)
            time_means = torch.cat([_average_over_time(maps) for maps in feature_maps], 1)
            means.append(_average_over_bands(time_means, self.band_weights[index]))
            if with_peaks and index < _MAX_POOLED_BLOCK_COUNT:
                # Concatenate first: if they are averaged first, TensorFlow's converter leaves
                # these operators in float.
                time_maxima = torch.cat([_maximize_over_time(maps) for maps in feature_maps], 1)
                peaks.append(time_maxima.mean((2, 3)))
            if index < len(self.transitions):
                block_input = self.transitions[index](block_output)
        normalised_means = self.norm(torch.cat(means, 1))
        return normalised_means, torch.cat(peaks, 1) if peaks else torch.empty(0)

    def apply_heads(self, means: Tensor, peaks: Tensor) -> tuple[Tensor, ...]:
        """Map the results of `pool_features` to the embedding and any sound logits."""
        features = means if self.hidden is None else self.hidden(means, peaks)
        embedding = self.projection(features)
        if self.sound_classifier is None:
            return (embedding,)
        if self.hidden is None:
            features = self.sound_features(self.dropout(embedding)).relu()
        return embedding, self.sound_classifier(features)


class _HiddenLayer(nn.Module):
    """One dense layer on the means and the peaks.

    The two inputs are not concatenated, because they would then share one int8 scale.
    """

    def __init__(self, mean_width: int, peak_width: int, output_width: int) -> None:
        super().__init__()
        self.from_means = nn.Linear(mean_width, output_width)
        self.from_peaks = nn.Sequential(
            nn.BatchNorm1d(peak_width), nn.Linear(peak_width, output_width, bias=False)
        )
        self.dropout = nn.Dropout(_HIDDEN_DROPOUT_RATE)

    def forward(self, means: Tensor, peaks: Tensor) -> Tensor:
        return self.dropout((self.from_means(means) + self.from_peaks(peaks)).relu())
