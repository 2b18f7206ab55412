"""A PyTorch network with its metadata: building it, storing it, and running it on a device."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from edge_asc.features.normalisation import INPUT_CHANNEL_COUNTS, Normalisation, Normaliser
from edge_asc.features.silence import extract_nonsilent_segments
from edge_asc.model.container import BUNDLED_MODEL
from edge_asc.model.metadata import Metadata
from edge_asc.model.runners import NetworkOutputs
from edge_asc.model.schema import decode_metadata, encode_metadata
from edge_asc.model.scoring import (
    ScenePrediction,
    SegmentScores,
    calibrate_probabilities,
    convert_outputs_to_scores,
)
from edge_asc.runs import DataSplit, RunDirectory
from edge_asc.training.networks.layers import NetworkShape
from edge_asc.training.recipe_tables import NETWORK_TABLES, decode_recipe, encode_recipe
from edge_asc.training.schema import Recipe
from edge_asc.training.tensor_files import WeightsRecord, read_weights_record, write_weights_record
from edge_asc.utils.errors import translate_errors

BUNDLED_WEIGHTS_PATH = RunDirectory(BUNDLED_MODEL.parent).weights


@dataclass
class SceneNetwork:
    """A network that can be trained and exported.

    Attributes:
        module: The PyTorch module.
        metadata: What the exported model file will carry.
        recipe: The recipe that the module was built from.
    """

    module: nn.Module
    metadata: Metadata
    recipe: Recipe

    @classmethod
    def build(
        cls,
        recipe: Recipe,
        labels: tuple[str, ...],
        normalisation: Normalisation,
        sound_thresholds: dict[str, float] | None = None,
    ) -> Self:
        """Initialise a network in evaluation mode, and count its parameters and operations.

        Args:
            recipe: Gives the architecture and the size of the input.
            labels: The scenes, in the order of the logits.
            normalisation: How log-mel becomes the input channels.
            sound_thresholds: The detection threshold of each sound, in the order of the logits.

        Raises:
            EdgeAscError: The architecture's settings are inconsistent or do not fit the input.
        """
        sound_thresholds = sound_thresholds or {}
        shape = NetworkShape(
            input_channel_count=INPUT_CHANNEL_COUNTS[normalisation.kind],
            frame_count=recipe.input.segment_frames,
            band_count=recipe.frontend.bands,
            class_count=len(labels),
            sound_count=len(sound_thresholds),
        )
        with translate_errors(
            (RuntimeError, ValueError),
            f"recipe: [network] cannot take {shape.frame_count} frames "
            f"of {shape.band_count} bands:",
            "change its settings, or input.segment_frames",
        ):
            module = recipe.network.build(shape).eval()
            example = torch.zeros(1, shape.input_channel_count, shape.frame_count, shape.band_count)
            with FlopCounterMode(display=False) as flop_counter:
                module(example)
        metadata = Metadata(
            labels=labels,
            frontend=recipe.frontend,
            segment_frames=shape.frame_count,
            normalisation=normalisation,
            parameters=sum(parameter.numel() for parameter in module.parameters()),
            macs=flop_counter.get_total_flops() // 2,
            recipe=recipe.name,
            doubt=recipe.doubt,
            sounds=sound_thresholds,
        )
        return cls(module=module, metadata=metadata, recipe=recipe)

    def prepare_inputs(self, log_mel: np.ndarray) -> Tensor:
        """Cut (frames, bands) log-mel into whole segments, and normalise them for `module`.

        Returns:
            A float32 tensor of shape (segments, channels, frames, bands). Segments that are mostly
            digital silence are left out, as they are in `classify`.
        """
        metadata = self.metadata
        frontend = metadata.frontend
        segments = extract_nonsilent_segments(log_mel, frontend, metadata.segment_frames)
        normaliser = Normaliser(metadata.normalisation, frontend.db_per_unit, np)
        return torch.from_numpy(np.stack(normaliser(segments), axis=1))

    def save_weights(self, path: Path) -> None:
        """Write a weights file, which `Weights.read` opens."""
        tables = encode_recipe(self.recipe)
        record = WeightsRecord(
            network_state={key: value.cpu() for key, value in self.module.state_dict().items()},
            metadata=encode_metadata(self.metadata),
            # The other tables are omitted, because they can contain private paths.
            recipe_tables={name: tables[name] for name in NETWORK_TABLES},
        )
        write_weights_record(path, record)


@dataclass(frozen=True)
class Weights:
    """The decoded contents of a weights file.

    Attributes:
        path: The file.
        state: The module's `state_dict`.
        metadata: The model's metadata, migrated to the current format.
        recipe: The stored `NETWORK_TABLES`, with defaults for all other tables.
    """

    path: Path
    state: dict[str, Tensor]
    metadata: Metadata
    recipe: Recipe

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the weights from a run directory or from a weights file.

        Raises:
            EdgeAscError: The file is missing, damaged, a checkpoint, or from a newer release.
        """
        if path.is_dir():
            path = RunDirectory(path).weights
        record = read_weights_record(path)
        metadata = decode_metadata(record.metadata, record.format_version)
        recipe = decode_recipe(metadata.recipe, record.recipe_tables)
        return cls(path=path, state=record.network_state, metadata=metadata, recipe=recipe)

    @cached_property
    def split(self) -> DataSplit | None:
        """The data split of their run, or None if the file is not in a run directory."""
        run = RunDirectory(self.path.parent)
        return run.read_split() if run.split.exists() else None

    def build_network(self) -> SceneNetwork:
        """Return a new network with these weights, in evaluation mode."""
        metadata = self.metadata
        network = SceneNetwork.build(
            self.recipe, metadata.labels, metadata.normalisation, metadata.sounds
        )
        network.module.load_state_dict(self.state)
        network.metadata = metadata
        return network


class DeviceNetwork:
    """Runs a network on log-mel, on a CPU or a GPU.

    With its module in evaluation mode it is also a `Scorer`, for scenes only.

    Args:
        network: Its module is moved to the device in place.
        device: The default is CUDA if that is available, and otherwise the CPU.

    Attributes:
        device: Where the module is.
        module: The network's module, in channels-last memory format.
        metadata: The network's metadata.
        autocast: The context in which the module runs, which may use bfloat16.
    """

    def __init__(self, network: SceneNetwork, device: torch.device | None = None) -> None:
        self.device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.module = network.module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.metadata = network.metadata
        db_per_unit = self.metadata.frontend.db_per_unit
        self._normaliser = Normaliser(
            self.metadata.normalisation, db_per_unit, torch, device=self.device
        )
        use_bfloat16 = self.device.type == "cuda" or network.recipe.training.bfloat16
        self.autocast = torch.autocast(
            self.device.type, torch.bfloat16, enabled=use_bfloat16, cache_enabled=False
        )

    def __call__(self, segments: Tensor) -> Tensor:
        """Map (batch, frames, bands) log-mel to (batch, classes) scene logits."""
        return self.compute_outputs(segments)[0]

    def compute_outputs(self, segments: Tensor) -> list[Tensor]:
        """Return the float32 scene logits, embedding and any sound logits for log-mel segments."""
        inputs = self.normalise_segments(segments)
        with self.autocast:
            return [output.float() for output in self.module(inputs)]

    def normalise_segments(self, segments: Tensor) -> Tensor:
        """Map (batch, frames, bands) log-mel to (batch, channels, frames, bands) on the device."""
        channels_last = torch.stack(self._normaliser(segments.to(self.device)), 3)
        # One NaN would permanently corrupt the running statistics of the batch norms.
        return channels_last.nan_to_num(0, 0, 0).permute(0, 3, 1, 2)

    @torch.no_grad()
    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score (segments, frames, bands) log-mel. The sounds and embeddings have no columns."""
        logits = self(torch.from_numpy(log_mel)).cpu().numpy()
        outputs = NetworkOutputs.from_outputs(logits, embeddings=logits[:, :0])
        return convert_outputs_to_scores(outputs, self.metadata.doubt)

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Convert the (classes,) mean of some segments' scene scores to probabilities."""
        return ScenePrediction(calibrate_probabilities(mean_scene_scores, self.metadata.doubt))
