"""The schema of a recipe: its tables, and each key's type, range and default.

Where an attribute's name differs from its TOML key, `field(name=...)` gives the key. Recipes,
weights and run identities all store those keys. docs/recipes.md describes them for users.
"""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.metadata import DecisionConfig
from edge_asc.training.networks.published import CliqueNetConfig, DenseNetConfig, VggConfig
from edge_asc.training.networks.slim import SlimCliqueNetConfig

NetworkConfig = SlimCliqueNetConfig | CliqueNetConfig | DenseNetConfig | VggConfig

ARCHITECTURES: dict[str, type[NetworkConfig]] = {
    "slim_clique": SlimCliqueNetConfig,
    "clique": CliqueNetConfig,
    "dense": DenseNetConfig,
    "vgg": VggConfig,
}
"""The schema of the `[network]` table for each value of `network.kind`."""

NonNegativeFloat = Annotated[float, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(ge=1)]
Probability = Annotated[float, Meta(ge=0, le=1)]


class InputConfig(Struct, frozen=True):
    """The `[input]` table: how log-mel frames become the network's input.

    Attributes:
        segment_frames: Frames in one segment.
        normalisation: The kind of normalisation, which also sets the number of input channels.
    """

    segment_frames: PositiveInt = 100
    normalisation: Literal["relative", "standard", "deltas"] = "relative"


class AugmentConfig(Struct, frozen=True):
    """The `[augment]` table. Each probability applies to each segment independently.

    Attributes:
        random_crops: Whether segments start at random frames, instead of end to end.
        mixup_alpha: The parameter of mixup's beta distribution; 0 disables mixup.
        frequency_warp_probability: Of shifting the spectrum by up to three bands.
        same_class_mix_probability: Of adding another segment of the same scene.
        mixstyle_probability: Of Freq-MixStyle.
        microphone_probability: Of simulating a microphone.
        microphone_response_directory: Measured impulse responses, which are used in addition to
            the random frequency responses; empty for none.
        outlier_probability: Of replacing the segment with generated tones, hum or hiss.
        degraded_segment_count: Segments to pass through real filters and codecs, once per run.
        degraded_probability: Of replacing the segment with one of those degraded copies.
    """

    random_crops: bool = False
    mixup_alpha: NonNegativeFloat = field(default=0.0, name="mixup")
    frequency_warp_probability: Probability = field(default=0.0, name="frequency_warp")
    same_class_mix_probability: Probability = field(default=0.0, name="same_class_mix")
    mixstyle_probability: Probability = field(default=0.0, name="mixstyle")
    microphone_probability: Probability = field(default=0.0, name="microphone")
    microphone_response_directory: str = field(default="", name="responses")
    outlier_probability: Probability = field(default=0.0, name="outliers")
    degraded_segment_count: Annotated[int, Meta(ge=0, le=10**6)] = field(default=0, name="copies")
    degraded_probability: Probability = field(default=0.35, name="copied")


class SoundsConfig(Struct, frozen=True):
    """The `[sounds]` table, which applies to `train --sounds`.

    Attributes:
        taxonomy: A built-in taxonomy's name, or a TOML file. If empty, each label is a sound.
        teacher_path: YAMNet's .tflite file; empty for no teacher.
        room_response_directory: Room impulse responses for reverberation; empty for none.
        source_count: Segments of single sounds to prepare once per run, for batches to mix.
        mixtures_per_scene: Mixtures in a batch for each scene segment.
        foreground_probability: Of adding a sound to a scene segment.
        sound_loss_weight: Weight of the loss on the sound logits.
        scene_loss_weight: Weight of the loss on the mixtures' scene logits.
        distillation_loss_weight: Weight of the losses against the teacher's embedding and classes.
        clip_loss_weight: Weight of the loss that separates the clips in embedding space.
    """

    taxonomy: str = field(default="", name="guide")
    teacher_path: str = field(default="", name="teacher")
    room_response_directory: str = field(default="", name="rooms")
    source_count: Annotated[int, Meta(ge=100, le=10**6)] = field(default=20_000, name="mixtures")
    mixtures_per_scene: Annotated[float, Meta(ge=0.05, le=10)] = field(
        default=0.5, name="per_scene"
    )
    foreground_probability: Probability = field(default=0.6, name="foreground")
    sound_loss_weight: NonNegativeFloat = field(default=8.0, name="sound_weight")
    scene_loss_weight: NonNegativeFloat = field(default=0.7, name="place_weight")
    distillation_loss_weight: NonNegativeFloat = field(default=2.5, name="imitation_weight")
    clip_loss_weight: NonNegativeFloat = field(default=0.3, name="label_weight")


class BalanceConfig(Struct, frozen=True):
    """The `[balance]` table: extra examples for recording devices that have few clips.

    Attributes:
        method: `mixup` mixes clips of one device, and `spectrum` applies a device's frequency
            response to clips of the device that has the most.
        mixup_factor: With `mixup`, each device grows to at most this multiple of its clip count.
        simulated_fraction: With `spectrum`, the added examples as a fraction of the training set.
    """

    method: Literal["none", "mixup", "spectrum"] = "none"
    mixup_factor: PositiveInt = field(default=5, name="factor")
    simulated_fraction: Probability = field(default=0.3, name="share")


class TrainingConfig(Struct, frozen=True):
    """The `[training]` table: the optimiser, its schedule and validation.

    Attributes:
        epochs: Passes over the training examples.
        batch_size: Segments in a batch. A small dataset gets smaller batches.
        learning_rate: The peak learning rate.
        schedule: How the learning rate changes from step to step.
        decay_factor: With the `steps` schedule, the factor applied every `decay_steps`.
        decay_steps: With the `steps` schedule, the steps between two decays.
        weight_decay: Decoupled weight decay on kernels, as in AdamW.
        l2_weight: The sum of squared kernel weights, times this, is added to the loss.
        validation_fraction: The fraction of each class to hold out.
        kept_epoch: Whether to keep the last epoch's weights, or the best on validation.
        retrain_on_all: Whether to train again from the start, with the validation clips too.
        bfloat16: Whether to use bfloat16 on a CPU. A GPU always uses it.
        extra_repeats: Passes over the `--also` clips in each epoch.
    """

    epochs: PositiveInt = 100
    batch_size: Annotated[int, Meta(ge=2, le=65536)] = 128
    learning_rate: NonNegativeFloat = 0.001
    schedule: Literal["constant", "cosine", "steps"] = "constant"
    decay_factor: Probability = field(default=0.9, name="decay")
    decay_steps: PositiveInt = 2000
    weight_decay: NonNegativeFloat = 0.0
    l2_weight: NonNegativeFloat = field(default=0.0, name="l2")
    validation_fraction: Annotated[float, Meta(ge=0, le=0.9)] = field(
        default=0.2, name="validation"
    )
    kept_epoch: Literal["last", "best"] = field(default="last", name="keep")
    retrain_on_all: bool = False
    bfloat16: bool = False
    extra_repeats: PositiveInt = 1


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All settings of a training run.

    `name` is the recipe's file name without `.toml`. Every other attribute is the TOML table of
    the same name.
    """

    name: str
    frontend: FrontEndConfig
    network: NetworkConfig
    input: InputConfig = dataclasses.field(default_factory=InputConfig)
    augment: AugmentConfig = dataclasses.field(default_factory=AugmentConfig)
    balance: BalanceConfig = dataclasses.field(default_factory=BalanceConfig)
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    doubt: DecisionConfig = dataclasses.field(default_factory=DecisionConfig)
    sounds: SoundsConfig = dataclasses.field(default_factory=SoundsConfig)
