"""Reading and writing a model file: a `.tflite` or `.onnx` graph with a zip archive appended.

The archive's one entry is a JSON record with the metadata and the graph's checksum.
docs/model-format.md describes the layout.
"""

import io
import json
import stat
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_asc.model.bundled_networks import BUNDLED_GRAPH_CHECKSUMS
from edge_asc.model.metadata import Metadata
from edge_asc.model.schema import FORMAT_VERSION, decode_metadata, encode_metadata
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, prefix_errors, translate_errors

BUNDLED_MODEL = Path(__file__).parent / "bundled" / "edge.tflite"
MAX_MODEL_BYTES = 256 << 20
MAX_RECORD_BYTES = 32 << 20  # After decompression.

_RECORD_ENTRY_NAME = "edge_asc.json"
# Protobuf parses appended bytes as further fields of the message. An ONNX file therefore holds the
# archive as a length-delimited field with a number (2047) that ONNX does not use.
_ONNX_UNUSED_FIELD_TAG = b"\xfa\x7f"


@dataclass(frozen=True)
class ModelFile:
    """The contents of a model file.

    Attributes:
        graph: The TFLite flatbuffer or the ONNX protobuf.
        metadata: Everything else that is needed to use the graph.
    """

    graph: bytes
    metadata: Metadata

    @property
    def is_tflite(self) -> bool:
        """Whether the graph has the TFLite file identifier. Otherwise it is ONNX."""
        return self.graph[4:8] == b"TFL3"

    @property
    def has_outdated_network(self) -> bool:
        """Whether the graph is that of an earlier release's bundled model."""
        return zlib.crc32(self.graph) in BUNDLED_GRAPH_CHECKSUMS[:-1]


def write_model(path: Path, model: ModelFile) -> None:
    """Write a model file atomically, in the current format.

    Raises:
        EdgeAscError: If the file cannot be written, or would exceed the limits of `read_model`.
    """
    record = {
        "format_version": FORMAT_VERSION,
        "graph_bytes": len(model.graph),
        "graph_crc32": zlib.crc32(model.graph),
        "metadata": encode_metadata(model.metadata),
    }
    record_json = json.dumps(record)
    archive = _compress_record(record_json)
    field_header = b""
    if not model.is_tflite:
        field_header = _ONNX_UNUSED_FIELD_TAG + _encode_varint(len(archive))
    content = model.graph + field_header + archive
    if len(record_json) > MAX_RECORD_BYTES or len(content) > MAX_MODEL_BYTES:
        raise EdgeAscError(
            f"the model for {path} is too large to load",
            "use a smaller network, or fewer classes or lessons",
        )
    write_file_atomically(path, content)


def read_model(path: Path) -> ModelFile:
    """Read a model file of the current or any earlier format.

    Raises:
        EdgeAscError: If the file is missing, too large, damaged, not an edge-asc model, or in a
            newer format.
    """
    content = _read_model_bytes(path)
    cause = f"{path} is damaged or is not an edge-asc model"
    remedy = "copy it again, or make one with edge-asc train, quantize or teach"
    with translate_errors(Exception, cause, remedy), prefix_errors(f"cannot use {path}"):
        record = _extract_record(content)
        if record["format_version"] > FORMAT_VERSION:
            raise EdgeAscError("it was made by a newer edge-asc", "upgrade to open it")
        metadata = decode_metadata(
            record["metadata"], record["format_version"], record["graph_crc32"]
        )
        graph = content[: record["graph_bytes"]]
        checksum_matches = zlib.crc32(graph) == record["graph_crc32"]
    if not checksum_matches:
        raise EdgeAscError(f"{path} is damaged (its checksum is wrong)", "copy it again")
    return ModelFile(graph=graph, metadata=metadata)


def _encode_varint(number: int) -> bytes:
    """Encode a protobuf varint: seven bits a byte, with the top bit set on all but the last."""
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _encode_varint(number >> 7)


def _read_model_bytes(path: Path) -> bytes:
    """Read a regular file of at most `MAX_MODEL_BYTES`, or raise EdgeAscError."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            problem = "it is a directory"
        elif not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device might never end.
            problem = "it is not a regular file"
        elif status.st_size > MAX_MODEL_BYTES:
            problem = f"it is over {MAX_MODEL_BYTES >> 20} MB"
        else:
            return path.read_bytes()
    except OSError as error:
        problem = str(error.strerror)
    raise EdgeAscError(f"cannot read the model {path}: {problem}", "name a .tflite or .onnx file")


def _compress_record(record_json: str) -> bytes:
    """Return a ZIP archive whose only entry is the JSON record."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed timestamp, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_RECORD_ENTRY_NAME), record_json, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _extract_record(content: bytes) -> Any:
    """Return the parsed JSON record from the ZIP archive at the end of a model file."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if archive.getinfo(_RECORD_ENTRY_NAME).compress_type != zipfile.ZIP_DEFLATED:
            raise ValueError(f"{_RECORD_ENTRY_NAME} is not compressed with deflate")
        with archive.open(_RECORD_ENTRY_NAME) as entry:
            return json.loads(entry.read(MAX_RECORD_BYTES))
