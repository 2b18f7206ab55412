"""Serializes the TFLite metadata from which MediaPipe reads the audio format and the labels.

The tables, field slots and enum values are those of TFLite's metadata_schema.fbs. LiteRT has no
generated code for that schema, so the few tables in use are written directly.
"""

from typing import Any, NamedTuple

import flatbuffers

from edge_asc.export.common import LABELS_FILE_NAME, format_terms
from edge_asc.model.metadata import Metadata

_FILE_IDENTIFIER = b"M001"
_MIN_PARSER_VERSION = "1.3.0"  # the first with AudioProperties
_CONTENT_TYPE_AUDIO_PROPERTIES = 4
_FILE_TYPE_TENSOR_AXIS_LABELS = 2
_OFFSET_SIZE_BYTES = 4

# For each table, the slot of each field in use.
_FIELD_SLOTS = {
    "AudioProperties": {"sample_rate": 0, "channels": 1},
    "Content": {"content_properties_type": 0, "content_properties": 1},
    "AssociatedFile": {"name": 0, "type": 2},
    "TensorMetadata": {"name": 0, "description": 1, "content": 3, "associated_files": 6},
    "SubGraphMetadata": {"input_tensor_metadata": 2, "output_tensor_metadata": 3},
    "ModelMetadata": {
        "name": 0,
        "description": 1,
        "subgraph_metadata": 3,
        "license": 5,
        "min_parser_version": 7,
    },
}


class _Table(NamedTuple):
    """A flatbuffer table. Each value is an int, a string, a table or a list of tables."""

    value_by_slot: dict[int, Any]


def build_tflite_metadata(metadata: Metadata) -> bytes:
    """Return the `ModelMetadata` flatbuffer for a model's end-to-end graph."""
    audio_format = _create_table(
        "AudioProperties", sample_rate=metadata.frontend.sample_rate, channels=1
    )
    input_tensor = _create_table(
        "TensorMetadata",
        name="samples",
        description="Mono, with a full scale of 1.",
        content=_create_table(
            "Content",
            content_properties_type=_CONTENT_TYPE_AUDIO_PROPERTIES,
            content_properties=audio_format,
        ),
    )
    labels_file = _create_table(
        "AssociatedFile", name=LABELS_FILE_NAME, type=_FILE_TYPE_TENSOR_AXIS_LABELS
    )
    output_tensor = _create_table(
        "TensorMetadata",
        name="scores",
        description="The scenes' probabilities, then each sound's.",
        associated_files=[labels_file],
    )
    subgraph = _create_table(
        "SubGraphMetadata",
        input_tensor_metadata=[input_tensor],
        output_tensor_metadata=[output_tensor],
    )
    root = _create_table(
        "ModelMetadata",
        name="edge-asc",
        description=metadata.recipe,
        subgraph_metadata=[subgraph],
        license=format_terms(metadata),
        min_parser_version=_MIN_PARSER_VERSION,
    )
    builder = flatbuffers.Builder()
    builder.Finish(_write_table(builder, root), _FILE_IDENTIFIER)
    return bytes(builder.Output())


def _create_table(table_name: str, **fields: Any) -> _Table:
    slot_by_field = _FIELD_SLOTS[table_name]
    return _Table({slot_by_field[name]: value for name, value in fields.items()})


def _write_object(builder: flatbuffers.Builder, value: str | _Table | list[_Table]) -> int:
    """Serialize a string, a table or a vector of tables, and return its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, _Table):
        return _write_table(builder, value)
    offsets = [_write_table(builder, table) for table in value]
    builder.StartVector(_OFFSET_SIZE_BYTES, len(offsets), _OFFSET_SIZE_BYTES)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _write_table(builder: flatbuffers.Builder, table: _Table) -> int:
    """Serialize a table after the objects that it refers to, and return its offset."""
    # The objects that a table refers to must be complete before the table is started.
    offset_by_slot = {
        slot: _write_object(builder, value)
        for slot, value in table.value_by_slot.items()
        if not isinstance(value, int)
    }
    builder.StartObject(max(table.value_by_slot) + 1)
    for slot, value in table.value_by_slot.items():
        if slot in offset_by_slot:
            builder.PrependUOffsetTRelativeSlot(slot, offset_by_slot[slot], 0)
        else:
            # Flatbuffers are little-endian, so a uint32 also reads correctly as a one-byte enum.
            builder.PrependUint32Slot(slot, value, 0)
    return builder.EndObject()
