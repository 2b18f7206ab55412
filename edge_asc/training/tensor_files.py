"""The schemas of a run's PyTorch files: `weights.pt` and the checkpoints."""

import io
from pathlib import Path
from typing import Any

import msgspec
import torch

from edge_asc.model.schema import FORMAT_VERSION
from edge_asc.runs import EpochRecord
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, translate_errors

StateDict = Any
"""The result of a `state_dict()`. As `Any`, it passes through msgspec unchanged."""

_REMEDY = "name the directory of a finished run"


class WeightsRecord(msgspec.Struct, kw_only=True):
    """The contents of `weights.pt`.

    Attributes:
        network_state: The module's `state_dict`.
        metadata: The result of `encode_metadata`.
        recipe_tables: The recipe's `NETWORK_TABLES`.
        format_version: The format of `metadata`.
    """

    network_state: StateDict = msgspec.field(name="state")
    metadata: dict[str, Any]
    recipe_tables: dict[str, dict[str, Any]] = msgspec.field(name="recipe")
    format_version: int = FORMAT_VERSION


class Checkpoint(msgspec.Struct, kw_only=True):
    """The state of training at the end of an epoch.

    Attributes:
        network_state: The module's `state_dict`.
        optimizer_state: The `state` entry of the optimizer's `state_dict`.
        history: One record for each completed epoch.
        best_network_state: The best epoch's `state_dict`, if the recipe keeps the best.
        loss_state: The `state_dict` of the layers that exist only in training, if there are any.
        format_version: The format of the release that wrote the file.
    """

    network_state: StateDict = msgspec.field(name="state")
    optimizer_state: StateDict = msgspec.field(name="optimizer")
    history: list[EpochRecord]
    best_network_state: StateDict = msgspec.field(name="best")
    loss_state: StateDict = msgspec.field(default=None, name="loss")
    format_version: int = FORMAT_VERSION


def write_weights_record(path: Path, record: WeightsRecord) -> None:
    """Write `record` to `path` atomically."""
    _save_file(path, _get_values_by_stored_key(record))


def read_weights_record(path: Path) -> WeightsRecord:
    """Read a weights file, with its tensors on the CPU.

    Raises:
        EdgeAscError: The file is missing, damaged, a checkpoint, or from a newer release.
    """
    with translate_errors(Exception, _describe_damaged_file(path), _REMEDY):
        stored = _load_file(path)
        if "metadata" not in stored:
            raise EdgeAscError(f"{path} is a checkpoint", _REMEDY)
        return msgspec.convert(stored, WeightsRecord)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically."""
    stored = _get_values_by_stored_key(checkpoint)
    stored["history"] = msgspec.to_builtins(checkpoint.history)
    _save_file(path, stored)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, with its tensors on the CPU.

    Raises:
        EdgeAscError: The file is missing, damaged, or from a newer release.
    """
    with translate_errors(Exception, _describe_damaged_file(path), "delete it to train again"):
        return msgspec.convert(_load_file(path), Checkpoint)


def _get_values_by_stored_key(record: msgspec.Struct) -> dict[str, Any]:
    """Return the record's fields under their stored keys, without converting tensors."""
    fields = msgspec.structs.fields(record)
    return {field.encode_name: getattr(record, field.name) for field in fields}


def _save_file(path: Path, stored: dict[str, Any]) -> None:
    # PyTorch's own file writer reports a full disk as a RuntimeError, so it writes to memory.
    buffer = io.BytesIO()
    torch.save(stored, buffer)
    write_file_atomically(path, buffer.getvalue())


def _load_file(path: Path) -> dict[str, Any]:
    """Load a file without running pickled code, and reject a newer format version."""
    stored = torch.load(path, map_location="cpu", weights_only=True)
    if stored["format_version"] > FORMAT_VERSION:
        raise EdgeAscError(f"{path} was made by a newer edge-asc", "upgrade to open it")
    return stored


def _describe_damaged_file(path: Path) -> str:
    return f"{path} is missing, damaged or not from edge-asc train"
