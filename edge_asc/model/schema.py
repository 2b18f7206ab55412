"""The stored form of `Metadata`, shared by model files and weights files, and its migrations.

docs/model-format.md describes the keys. No other module knows the older formats.
"""

from typing import Any

import msgspec
from msgspec import Struct, field

from edge_asc.features.normalisation import Normalisation
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.bundled_networks import BUNDLED_GRAPH_CHECKSUMS, BUNDLED_TERMS
from edge_asc.model.metadata import DecisionConfig, Metadata
from edge_asc.model.records import (
    CustomSceneRecord,
    CustomSoundRecord,
    DetectorSettings,
    EmbeddingStatistics,
    EnrollmentRecord,
    ReplacedSoundRecord,
)

FORMAT_VERSION = 4


class _StoredMetadata(Struct, kw_only=True):
    """The stored key of each `Metadata` field. Unknown keys are ignored when reading."""

    labels: tuple[str, ...]
    frontend: FrontEndConfig
    segment_frames: int
    normalisation: Normalisation
    parameters: int
    macs: int
    recipe: str = ""
    doubt: DecisionConfig
    validation_accuracy: float | None = None
    sounds: dict[str, float] = field(default_factory=dict)
    detector_settings: dict[str, DetectorSettings] = field(name="sensors", default_factory=dict)
    embedding_statistics: EmbeddingStatistics | None = field(name="statistics", default=None)
    custom_scenes: list[CustomSceneRecord] = field(name="places", default_factory=list)
    custom_sounds: dict[str, CustomSoundRecord] = field(name="taught_sounds", default_factory=dict)
    enrollments: list[EnrollmentRecord] = field(name="lessons", default_factory=list)
    replaced_sounds: dict[str, ReplacedSoundRecord] = field(default_factory=dict)
    suppressors: dict[str, list[CustomSoundRecord]] = field(default_factory=dict)
    terms: tuple[str, ...] = ()
    training_devices: tuple[str, ...] = field(name="devices", default=())


def encode_metadata(metadata: Metadata) -> dict[str, Any]:
    """Convert metadata to JSON-compatible builtins in the current format."""
    values = {name: getattr(metadata, name) for name in _StoredMetadata.__struct_fields__}
    stored = msgspec.to_builtins(_StoredMetadata(**values), enc_hook=_encode_numpy_scalar)
    # An enrollment without a fitted sound stores an empty object, not null.
    for enrollment in stored["lessons"]:
        enrollment["fit"] = enrollment["fit"] or {}
    return stored


def decode_metadata(
    stored: dict[str, Any], format_version: int, graph_checksum: int | None = None
) -> Metadata:
    """Convert stored builtins to metadata.

    Args:
        stored: The result of `encode_metadata` in this or an earlier release.
        format_version: The format of the file that held it, from 1 to FORMAT_VERSION.
        graph_checksum: The CRC-32 of that file's graph, if it has one. Before format 4 the terms
            of use were not stored, and this identifies a bundled network.

    Raises:
        EdgeAscError: If a front end, normalisation or decision setting is out of range.
        msgspec.ValidationError: If a key is missing, or a value has the wrong type.
    """
    if format_version < 3:
        stored = _migrate_to_format_3(stored)
    if format_version < 4 and graph_checksum in BUNDLED_GRAPH_CHECKSUMS:
        stored = stored | {"terms": [BUNDLED_TERMS]}
    enrollments = [
        enrollment | {"fit": enrollment.get("fit") or None}
        for enrollment in stored.get("lessons", [])
    ]
    # Lax mode accepts a whole number that was stored as a float, such as `"power": 2.0`.
    record = msgspec.convert(stored | {"lessons": enrollments}, _StoredMetadata, strict=False)
    return Metadata(**msgspec.structs.asdict(record))


def _encode_numpy_scalar(value: Any) -> Any:
    return value.item()


def _migrate_to_format_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the `head` of format 1 and the `places` of format 2 to a list of classifiers.

    A format 2 model has both if custom scenes were added to a customised format 1 model.
    """
    classifiers = []
    if stored.get("head"):
        classifiers.append(_migrate_format_1_head(stored))
    if stored.get("places"):
        classifiers.append(_migrate_format_2_places(stored["places"]))
    return stored | {"places": classifiers}


def _migrate_format_1_head(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 classifier, which has no enrollments and one radius for all scenes."""
    head = stored["head"]
    labels = stored["places"]["kept_labels"] if stored.get("places") else stored["labels"]
    return {
        "labels": labels,
        "weights": head["weights"],
        "biases": head["biases"],
        "prototypes": head["prototypes"],
        "levels": None,
        "radii": [head["radius"]] * len(labels),
        "temperature": stored["doubt"]["temperature"],
        "kept_labels": [],
    }


def _migrate_format_2_places(places: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 2 classifier, which nests its arrays and radii under `head`."""
    unchanged_keys = ("labels", "levels", "temperature", "kept_labels")
    return {key: places[key] for key in unchanged_keys} | places["head"]
