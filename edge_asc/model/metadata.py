"""The metadata of a model: everything in a model file other than the graph."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from msgspec import Meta

from edge_asc.features.normalisation import Normalisation
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.records import (
    CustomSceneRecord,
    CustomSoundRecord,
    DetectorSettings,
    EmbeddingStatistics,
    EnrollmentRecord,
    ReplacedSoundRecord,
)
from edge_asc.model.validation import MAX_FINITE, Probability, validate_setting
from edge_asc.utils.labels import GROUP_BY_SCENE

AveragingMode = Literal["probabilities", "logits"]

# These are not field annotations, because msgspec would then reject a stored value before
# `__post_init__` runs, with an error that omits the value.
_DECISION_CONSTRAINTS = {
    "average": Annotated[AveragingMode, Meta(extra={"expected": "probabilities or logits"})],
    "temperature": Annotated[
        float, Meta(gt=0, le=MAX_FINITE, extra={"expected": "a number above 0"})
    ],
    "threshold": Probability,
    "group_threshold": Probability,
    "patience": Annotated[
        float, Meta(ge=0, le=MAX_FINITE, extra={"expected": "a number of seconds from 0 up"})
    ],
}


@dataclass(frozen=True)
class DecisionConfig:
    """How the segments' scores become a decision.

    The field names are the keys of a recipe's `[doubt]` table and of the stored metadata.

    Attributes:
        average: Whether the segments' probabilities or their logits are averaged.
        temperature: The divisor of the mean log-probabilities. A value below 1 sharpens them.
        threshold: The minimum probability of a scene. Below it, the scene is `uncertain`.
        group_threshold: The same for a scene group.
        patience: The smoothing time of a live stream, in seconds. The larger it is, the longer
            a change of scene must last before it is reported.

    Raises:
        EdgeAscError: If a value is out of range. It names the first such key and its value.
    """

    average: AveragingMode = "probabilities"
    temperature: float = 1.0
    threshold: float = 0.5
    group_threshold: float = 0.6
    patience: float = 4.0

    def __post_init__(self) -> None:
        for key, constraint in _DECISION_CONSTRAINTS.items():
            validate_setting(f"doubt.{key}", getattr(self, key), constraint)


@dataclass(frozen=True)
class Metadata:
    """What is needed to prepare a network's input and to interpret its outputs.

    Attributes:
        labels: The scenes, in the order of the probabilities.
        frontend: The log-mel settings.
        segment_frames: The number of log-mel frames in one segment.
        normalisation: How log-mel becomes the network's input channels.
        parameters: The number of trainable parameters.
        macs: The number of multiply-accumulates for one segment.
        recipe: The name of the recipe that trained the network.
        doubt: How scores become a decision.
        validation_accuracy: The scene accuracy on held-out audio, from 0 to 1, if it was measured.
        sounds: Each sound's detection threshold, as a probability. The network's sounds come
            first, in the order of its `sounds` output, followed by the other custom sounds.
        detector_settings: The event detector settings of the sounds that have their own.
        embedding_statistics: What is needed to whiten the embedding; None before format 3.
        custom_scenes: The custom scene classifiers. Each one wraps the one before it, and the
            last is the one that was fitted to the scene enrollments.
        custom_sounds: The classifier of each custom sound, by name.
        enrollments: The examples of the custom scenes and sounds, oldest first.
        replaced_sounds: The network's sounds that a custom sound of the same name replaces. That
            custom sound takes the position of the network's in `sounds`.
        suppressors: For a network's sound, a classifier of each counterexample. The sound's
            probability is reduced in a segment that one of them matches.
        terms: The model's terms of use: a notice for each source of its training data.
        training_devices: The recording devices of the training clips; empty if they are unknown.
    """

    labels: tuple[str, ...]
    frontend: FrontEndConfig
    segment_frames: int
    normalisation: Normalisation
    parameters: int
    macs: int
    recipe: str = ""
    doubt: DecisionConfig = field(default_factory=DecisionConfig)
    validation_accuracy: float | None = None
    sounds: dict[str, float] = field(default_factory=dict)
    detector_settings: dict[str, DetectorSettings] = field(default_factory=dict)
    embedding_statistics: EmbeddingStatistics | None = None
    custom_scenes: list[CustomSceneRecord] = field(default_factory=list)
    custom_sounds: dict[str, CustomSoundRecord] = field(default_factory=dict)
    enrollments: list[EnrollmentRecord] = field(default_factory=list)
    replaced_sounds: dict[str, ReplacedSoundRecord] = field(default_factory=dict)
    suppressors: dict[str, list[CustomSoundRecord]] = field(default_factory=dict)
    terms: tuple[str, ...] = ()
    training_devices: tuple[str, ...] = ()

    @property
    def segment_seconds(self) -> float:
        """The duration of one segment."""
        return self.segment_frames * self.frontend.frame_seconds

    @property
    def enrolled_labels(self) -> tuple[str, ...]:
        """The sorted names of the scenes and sounds that have enrollments."""
        return tuple(sorted({enrollment.label for enrollment in self.enrollments}))

    @property
    def network_labels(self) -> tuple[str, ...]:
        """The scenes that the network itself predicts; empty if custom scenes replaced them."""
        return self.custom_scenes[0].kept_labels if self.custom_scenes else self.labels

    @property
    def has_groups(self) -> bool:
        """Whether decisions have a scene group: indoor, outdoor or vehicle."""
        return all(label in GROUP_BY_SCENE for label in self.network_labels or self.labels)

    @property
    def is_customised(self) -> bool:
        """Whether the model has custom scenes or sounds."""
        return bool(self.custom_scenes or self.enrollments)

    @property
    def has_sound_classifiers(self) -> bool:
        """Whether the model has custom sounds or suppressors, which need a `CustomSoundHead`."""
        return bool(self.custom_sounds or self.suppressors)

    def strip_customisation(self) -> Self:
        """Return the metadata of the network alone, without custom scenes and sounds."""
        network_sounds = {
            name: threshold
            for name, threshold in self.sounds.items()
            if name not in self.custom_sounds or name in self.replaced_sounds
        }
        network_detector_settings = {
            name: settings
            for name, settings in self.detector_settings.items()
            if name not in self.custom_sounds
        }
        for name, replaced in self.replaced_sounds.items():
            network_sounds[name] = replaced.threshold
            if replaced.detector_settings is not None:
                network_detector_settings[name] = replaced.detector_settings
        return replace(
            self,
            labels=self.network_labels,
            sounds=network_sounds,
            detector_settings=network_detector_settings,
            custom_scenes=[],
            custom_sounds={},
            enrollments=[],
            replaced_sounds={},
            suppressors={},
        )
