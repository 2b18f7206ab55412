"""Applies a `DatasetRequest` to a model file, without losing what the file already holds."""

import stat
from collections.abc import Sequence
from math import inf
from pathlib import Path
from shlex import quote

from edge_asc.enrollment.locking import lock_model_file
from edge_asc.enrollment.recordings import SceneDataset, extract_dataset, fit_dataset
from edge_asc.enrollment.records import Enrollment
from edge_asc.enrollment.requests import DatasetRequest
from edge_asc.model.container import BUNDLED_MODEL, ModelFile, read_model, write_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import EnrollmentRecord
from edge_asc.model.scoring import NetworkScorer
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.text import escape_unprintable, format_truncated_list


def apply_dataset_request(output_path: Path, request: DatasetRequest) -> str:
    """Enroll every label of a dataset, and write the resulting model.

    The recordings are read before the file's lock is taken, so other writers wait only for the
    fit. The base model is then read again, to include any enrollments that they added.

    Args:
        output_path: The model file to write, with the suffix of the base model's format.
        request: The dataset and the options.

    Returns:
        The report for the user.

    Raises:
        EdgeAscError: If the dataset is rejected, or, without `request.force`, if overwriting
            `output_path` would lose edits or enrollments. Nothing is then written.
    """
    if request.as_sounds:
        request = request._replace(keep_scenes=True)
    initial_base, _ = _prepare_models(output_path, request)
    features = extract_dataset(NetworkScorer(initial_base), request)

    with lock_model_file(output_path, timeout_seconds=inf):
        base, output_file = _prepare_models(output_path, request)
        if base.graph != initial_base.graph:
            cause = "the starting model was replaced by one with another network meanwhile"
            raise EdgeAscError(cause, "run this command again")
        model, report = fit_dataset(base, features, request)
        existing = _read_model_or_none(output_path)
        if existing and not request.force:
            if not (request.keep_scenes and base == existing):
                # A recording that the fit omits, to bound the file's size, is not lost.
                added = features.enrollments if isinstance(features, SceneDataset) else []
                kept_scenes = base.metadata.labels if request.keep_scenes else ()
                _require_no_lost_labels(
                    output_path,
                    existing.metadata,
                    [*model.metadata.enrollments, *added],
                    kept_scenes,
                )
            _require_no_renamed_scenes(output_path, existing.metadata, model.metadata)
        with output_file.guard_write() as path:
            write_model(path, model)
    return f"{report}\n\nWrote {escape_unprintable(output_path)}"


def _prepare_models(output_path: Path, request: DatasetRequest) -> tuple[ModelFile, OutputFile]:
    """Return the base model and the guard of `output_path`, which must be replaceable."""
    existing = _read_model_or_none(output_path)
    base_path = request.base_model_path
    if base_path is None and request.keep_scenes and existing:
        base_path = output_path
    base = read_model(base_path or BUNDLED_MODEL)

    suffix = ".tflite" if base.is_tflite else ".onnx"
    # This check also keeps a mistyped command from overwriting a recording.
    if output_path.suffix.lower() != suffix:
        cause = f"{output_path} cannot be the model"
        raise EdgeAscError(cause, f"give -o a name that ends in {suffix}")

    if existing and base_path and request.keep_scenes and output_path.samefile(base_path):
        # Adding to a file loses nothing, whoever wrote it. Only a read-only file is protected.
        is_writable = bool(output_path.stat().st_mode & stat.S_IWUSR)
        if not (is_writable or request.force):
            raise EdgeAscError(f"{output_path} is read-only", "add to it anyway with --force")
        return base, OutputFile(output_path, "taught model", force=True)
    try:
        return base, OutputFile(output_path, "taught model", request.force, [base_path])
    except EdgeAscError as error:
        if not existing:
            raise
        raise EdgeAscError(error.cause, _format_overwrite_remedy(output_path)) from error


def _read_model_or_none(path: Path) -> ModelFile | None:
    """Read a model file, or return None if it is missing, damaged or not a model."""
    try:
        return read_model(path)
    except EdgeAscError:  # The file is missing, or is not a model.
        return None


def _get_enrollment_key(record: Enrollment | EnrollmentRecord) -> tuple[str, str, str]:
    """Return what identifies an enrollment: its name and its audio together.

    A recording has only one scene, so `teach` moves a misfiled one to its new label. That does not
    lose it, and the key of a scene enrollment therefore omits the name.
    """
    return ("" if record.kind == "place" else record.label, record.kind, record.fingerprint)


def _require_no_lost_labels(
    output_path: Path,
    existing: Metadata,
    kept_enrollments: Sequence[Enrollment | EnrollmentRecord],
    kept_scenes: Sequence[str],
) -> None:
    """Raise EdgeAscError if overwriting a model would lose enrollments or custom scenes.

    Args:
        output_path: The model file.
        existing: Its current metadata.
        kept_enrollments: The enrollments that the new model is fitted to.
        kept_scenes: The scenes that it inherits from the base model.
    """
    kept_keys = set(map(_get_enrollment_key, kept_enrollments))
    lost_labels = {
        record.label
        for record in existing.enrollments
        if _get_enrollment_key(record) not in kept_keys
    }
    # Custom scenes from format 1 have no enrollments, so they are compared by label.
    for layer in existing.custom_scenes:
        lost_labels |= set(layer.labels) - {*existing.enrolled_labels, *kept_scenes}
    if lost_labels:
        names = format_truncated_list(sorted(lost_labels))
        cause = f"this would lose {output_path}'s lessons of {names}"
        raise EdgeAscError(cause, _format_overwrite_remedy(output_path))


def _require_no_renamed_scenes(output_path: Path, existing: Metadata, result: Metadata) -> None:
    """Raise EdgeAscError if `result` has moved every recording of a scene to another label."""
    emptied_labels = set(existing.enrolled_labels) - set(result.enrolled_labels)
    if emptied_labels:
        names = format_truncated_list(sorted(emptied_labels))
        raise EdgeAscError(
            f"these recordings include all of {output_path}'s lessons of {names}, by another name",
            "teach the new name from other recordings, or rename the place with --force",
        )


def _format_overwrite_remedy(output_path: Path) -> str:
    return f"add to it with --keep --model {quote(str(output_path))}, or replace it with --force"
