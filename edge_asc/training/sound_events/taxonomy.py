"""The sound taxonomy, which recipes and the manual call a guide.

A taxonomy is a TOML file that groups a dataset's labels into the sounds that a network detects,
and that says in which scenes they occur. Where an attribute's name differs from its TOML key,
`field(name=...)` gives the key. A run's identity hashes the keys in this order.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET
from edge_asc.training.sound_events.teacher import TEACHER_CLASS_COUNT
from edge_asc.utils.errors import EdgeAscError, log_warning, translate_errors
from edge_asc.utils.labels import normalise_label

TAXONOMY_DIRECTORY = Path(__file__).parents[2] / "recipes" / "guides"


class SoundDefinition(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[sounds.NAME]` table.

    Attributes:
        labels: Labels of the clips that contain the sound.
        ambiguous_labels: Labels of the clips that may or may not contain it.
        scenes: Scenes whose recordings may contain it. All others are negative examples.
        teacher_classes: Indices of the YAMNet classes that correspond to it.
        weight: Multiplies the share of the sources that each of its labels gets.
        threshold: The probability at which the trained model detects it.
        is_masker: Whether it is mixed over other sounds, so that the network hears through it.
        is_transient: Whether a fraction of a second of it is enough to detect it.
    """

    labels: tuple[str, ...]
    ambiguous_labels: tuple[str, ...] = field(default=(), name="unsure")
    scenes: tuple[str, ...] = ()
    teacher_classes: tuple[Annotated[int, Meta(ge=0, le=TEACHER_CLASS_COUNT - 1)], ...] = ()
    weight: Annotated[float, Meta(gt=0, le=100)] = 1.0
    threshold: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    is_masker: bool = field(default=False, name="masker")
    is_transient: bool = field(default=False, name="brief")


class SceneHint(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[places]]` table: a clip with one of `labels` was recorded in one of `scenes`."""

    labels: tuple[str, ...]
    scenes: tuple[str, ...]


class SoundTaxonomy(Struct, frozen=True, forbid_unknown_fields=True):
    """The schema of a taxonomy file.

    Attributes:
        sounds: The definitions by name, in the order of the network's sound logits.
        scene_independent_labels: Labels of sounds that can occur in any scene.
        scene_hints: The scenes in which clips with certain labels were recorded.
        exact_labels: Labels of clips that have nothing else, such as generated ones. The teacher
            does not soften their targets.
        unlabelled_labels: Labels of clips that may have any sound. The teacher sets their targets.
    """

    sounds: Annotated[dict[str, SoundDefinition], Meta(min_length=1)]
    scene_independent_labels: tuple[str, ...] = field(default=(), name="placeless")
    scene_hints: tuple[SceneHint, ...] = field(default=(), name="places")
    exact_labels: tuple[str, ...] = field(default=(), name="exact")
    unlabelled_labels: tuple[str, ...] = field(default=(), name="unlabelled")

    @property
    def masker_labels(self) -> list[str]:
        """The labels of all sounds that are maskers."""
        maskers = [sound for sound in self.sounds.values() if sound.is_masker]
        return [label for sound in maskers for label in sound.labels]

    @property
    def thresholds(self) -> dict[str, float]:
        """The detection threshold of each sound."""
        return {name: sound.threshold for name, sound in self.sounds.items()}

    def get_clip_targets(self, labels: Sequence[str]) -> np.ndarray:
        """Return the (sounds,) targets of a clip with `labels`: 1, 0 or `UNKNOWN_TARGET`."""
        clip_labels = set(labels)
        targets = np.zeros(len(self.sounds), np.float32)
        for index, sound in enumerate(self.sounds.values()):
            if clip_labels.intersection(sound.labels):
                targets[index] = 1
            elif clip_labels.intersection(sound.ambiguous_labels + self.unlabelled_labels):
                targets[index] = UNKNOWN_TARGET
        return targets

    def get_scene_targets(self, scenes: Sequence[str]) -> np.ndarray:
        """Return (scenes, sounds) targets: `UNKNOWN_TARGET` where a sound may occur, else 0."""
        targets = np.zeros((len(scenes), len(self.sounds)), np.float32)
        for index, sound in enumerate(self.sounds.values()):
            targets[np.isin(scenes, sound.scenes), index] = UNKNOWN_TARGET
        return targets

    def get_possible_scenes(self, label: str, scenes: Sequence[str]) -> np.ndarray:
        """Return whether a clip with `label` can be from each scene; all false without a hint."""
        hinted_scenes: list[str] = []
        for hint in self.scene_hints:
            if label in hint.labels:
                hinted_scenes += hint.scenes
        return np.isin(scenes, hinted_scenes)


def load_taxonomy(name_or_file: str, labels: Sequence[str]) -> SoundTaxonomy:
    """Read a taxonomy, and check that the data has clips for each of its sounds.

    Args:
        name_or_file: The name of a built-in taxonomy, or the path of a TOML file. If it is empty,
            each label becomes a scene-independent sound.
        labels: The labels of the available sound clips. A built-in taxonomy leaves out, with a
            warning, the sounds that have none of them.

    Raises:
        EdgeAscError: The file is unreadable or invalid, or a sound has none of `labels`.
    """
    if not name_or_file:
        sounds = {label: SoundDefinition(labels=(label,)) for label in labels}
        return SoundTaxonomy(sounds=sounds, scene_independent_labels=tuple(labels))
    taxonomy = read_taxonomy(name_or_file)
    if name_or_file in _find_built_in_paths():
        taxonomy = _drop_sounds_without_clips(taxonomy, labels)
    for name, sound in taxonomy.sounds.items():
        if set(sound.labels).isdisjoint(labels):
            raise EdgeAscError(
                f"no clip of --sounds has a label of the sound {name} ({', '.join(sound.labels)})",
                "add some, or set sounds.guide to a guide for this dataset",
            )
    return taxonomy


def read_taxonomy(name_or_file: str) -> SoundTaxonomy:
    """Read a built-in taxonomy or a TOML file. Raises EdgeAscError if it is invalid."""
    path = _find_built_in_paths().get(name_or_file, Path(name_or_file).expanduser())
    cause = f"cannot read the guide {path}:"
    with translate_errors(Exception, cause, "see Sounds in docs/recipes.md"):
        taxonomy = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=SoundTaxonomy)
    for name in taxonomy.sounds:
        normalised_name = normalise_label(name)
        if name != normalised_name:
            raise EdgeAscError(
                f"{path}: {name!r} is not a valid sound name", f"use {normalised_name}"
            )
    return taxonomy


def _find_built_in_paths() -> dict[str, Path]:
    return {path.stem: path for path in TAXONOMY_DIRECTORY.glob("*.toml")}


def _drop_sounds_without_clips(taxonomy: SoundTaxonomy, labels: Sequence[str]) -> SoundTaxonomy:
    """Keep the sounds that have one of `labels`. If none has, keep all for the error."""
    kept = {name: sound for name, sound in taxonomy.sounds.items() if {*sound.labels} & {*labels}}
    if not kept or len(kept) == len(taxonomy.sounds):
        return taxonomy
    dropped_names = ", ".join(name for name in taxonomy.sounds if name not in kept)
    log_warning(f"--sounds has no clips of these sounds, so they are left out: {dropped_names}")
    return msgspec.structs.replace(taxonomy, sounds=kept)
