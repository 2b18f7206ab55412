"""Applies an `EnrollmentRequest` to a model file.

Each change reads the file and writes it atomically while it holds the file's lock.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_asc.enrollment.buffer import BufferSnapshot
from edge_asc.enrollment.custom_model import refit_model
from edge_asc.enrollment.locking import lock_model_file
from edge_asc.enrollment.records import load_enrollments
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.enrollment.selections import fit_live_enrollment
from edge_asc.model.container import BUNDLED_MODEL, ModelFile, read_model, write_model
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.text import format_truncated_list

# Returns the changed model and the reply for the user, or raises EdgeAscError.
ModelUpdate = Callable[[ModelFile], tuple[ModelFile, str]]

_LOCK_TIMEOUT_SECONDS = 30.0  # Well within the time for which `label` waits for its reply.
_MAX_LISTED_LABELS = 10


def initialize_model_file(model_path: Path, base_path: Path | None = None) -> None:
    """Create `model_path`, if it is missing, as a copy of `base_path` or of the bundled model."""
    if model_path.exists():
        return
    with lock_model_file(model_path, _LOCK_TIMEOUT_SECONDS):
        if not model_path.exists():
            write_model(model_path, read_model(base_path or BUNDLED_MODEL))


def update_model_file(model_path: Path, update: ModelUpdate) -> str:
    """Apply `update` to the current contents of a model file, excluding all other writers.

    Returns:
        The reply from `update`.

    Raises:
        EdgeAscError: If `update` does, or the file cannot be locked, read or written. The file is
            then unchanged.
    """
    if not model_path.is_file():
        read_model(model_path)  # This reports why, before the lock creates a missing directory.
    with lock_model_file(model_path, _LOCK_TIMEOUT_SECONDS):
        model, reply = update(read_model(model_path))
        write_model(model_path, model)
    return reply


def add_live_enrollment(
    base: ModelFile, request: EnrollmentRequest, snapshot: BufferSnapshot, is_selected: np.ndarray
) -> tuple[ModelFile, str]:
    """Call `fit_live_enrollment` with the normalised form of the request's name."""
    return fit_live_enrollment(base, normalise_label(request.name), request, snapshot, is_selected)


def remove_enrollments(model: ModelFile, request: EnrollmentRequest) -> tuple[ModelFile, str]:
    """Remove enrollments from a model.

    Args:
        model: The model.
        request: A request whose action is "undo" or "forget".

    Returns:
        The changed model, and the reply for the user.

    Raises:
        EdgeAscError: If there is nothing to remove, or the model would have no scene left.
    """
    if request.action == "undo":
        return _undo_last_enrollment(model)
    return _forget_label(model, normalise_label(request.name))


def _undo_last_enrollment(model: ModelFile) -> tuple[ModelFile, str]:
    """Return the model refitted without its newest undoable enrollment, and the reply."""
    enrollments = load_enrollments(model.metadata)
    undoable = [enrollment for enrollment in enrollments if enrollment.is_undoable]
    if not undoable:
        raise EdgeAscError("there is no lesson to undo", "to drop all lessons of a name, forget it")
    newest = undoable[-1]
    enrollments.remove(newest)
    remaining_count = sum(enrollment.label == newest.label for enrollment in enrollments)
    remaining = remaining_count or "none"
    reply = f"Took back the last lesson of {newest.label}, which has {remaining} left."
    return refit_model(model, enrollments).model, reply


def _forget_label(model: ModelFile, label: str) -> tuple[ModelFile, str]:
    """Return the model refitted without `label`, and the reply. No enrollment stays undoable."""
    enrolled_labels = model.metadata.enrolled_labels
    if label not in enrolled_labels:
        choices = format_truncated_list(enrolled_labels, _MAX_LISTED_LABELS)
        remedy = f"name one of {choices}" if enrolled_labels else "this model has none"
        raise EdgeAscError(f"{label} has no lessons", remedy)
    # An undo that follows would be aimed at this removal, and must not hit another label instead.
    remaining = [
        replace(enrollment, is_undoable=False)
        for enrollment in load_enrollments(model.metadata)
        if enrollment.label != label
    ]
    return refit_model(model, remaining).model, f"Forgot {label}."
