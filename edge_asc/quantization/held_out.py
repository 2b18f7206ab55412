"""Locates the clips that a training run held out, and verifies that they have not changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip, Dataset
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.recordings import compute_file_digest
from edge_asc.datasets.splits import find_fold_files, load_official_fold
from edge_asc.runs import HeldOutClip, RunDirectory
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_truncated_list

_MISSING_DATASET_REMEDY = "give its current path with --dataset, or skip it with --no-validation"


@dataclass(frozen=True)
class HeldOutSets:
    """The labelled clips that a run was not trained on.

    Attributes:
        validation: Clips whose accuracy loss is checked against the limit.
        test: An official fold's test clips, whose accuracy is only reported.
    """

    validation: list[Clip] = field(default_factory=list)
    test: list[Clip] = field(default_factory=list)


def load_held_out_sets(run_directory: RunDirectory, dataset_path: Path | None) -> HeldOutSets:
    """Find the audio files of a run's validation and test clips.

    Args:
        run_directory: The training run.
        dataset_path: The dataset's current path, or None to use the one that the run recorded.

    Returns:
        The clips. Both sets are empty if the run held none out.

    Raises:
        EdgeAscError: The dataset or a clip is missing, or a clip has changed since training.
    """
    split = run_directory.read_split()
    if not split.validation and not split.test:
        return HeldOutSets()

    dataset_root = dataset_path or split.dataset
    if not dataset_root.exists():
        raise EdgeAscError(f"the run's dataset is not at {dataset_root}", _MISSING_DATASET_REMEDY)
    if split.format_version == 1:
        dataset = load_dataset(dataset_root, check_files=False)
        return _resolve_format_1_clips(split.validation, dataset)
    if dataset_path:
        dataset_root = load_dataset(dataset_path, check_files=False).root
    return HeldOutSets(
        validation=_resolve_clips(split.validation, dataset_root, "validation"),
        test=_resolve_clips(split.test, dataset_root, "test"),
    )


def _resolve_clips(records: Sequence[HeldOutClip], dataset_root: Path, set_name: str) -> list[Clip]:
    """Return the clips that `records` describe, after checking each file's digest."""
    digest_by_file = {record.file: record.digest for record in records}
    missing_files = [file for file in digest_by_file if not (dataset_root / file).is_file()]
    _reject_missing_files(missing_files, dataset_root, set_name)

    changed_files = [
        file
        for file, expected_digest in digest_by_file.items()
        if compute_file_digest(dataset_root / file) != expected_digest
    ]
    if changed_files:
        raise EdgeAscError(
            f"{set_name} clips in {dataset_root} have changed since training "
            f"({format_truncated_list(changed_files)})",
            "train again, or skip them with --no-validation",
        )
    return [
        Clip(
            path=dataset_root / record.file,
            label=record.labels[0],
            recording="",
            device=UNKNOWN_DEVICE,
            also_accepted=record.labels[1:],
            span=record.span,
        )
        for record in records
    ]


def _resolve_format_1_clips(records: Sequence[HeldOutClip], dataset: Dataset) -> HeldOutSets:
    """Resolve split format 1, which stores one list of files with no labels or digests.

    The list is the test set if it equals an official fold's, and otherwise the validation set.
    """
    clip_by_path = {clip.path: clip for clip in dataset.clips}
    path_by_file = {record.file: dataset.root / record.file for record in records}
    missing_files = [
        file for file, path in path_by_file.items() if path not in clip_by_path or not path.exists()
    ]
    _reject_missing_files(missing_files, dataset.root, "validation")

    clips = [clip_by_path[path] for path in path_by_file.values()]
    for fold_number in find_fold_files(dataset):
        with suppress(EdgeAscError):  # the run cannot have used an invalid fold
            _, test_clips = load_official_fold(dataset, fold_number)
            if set(test_clips) == set(clips):
                return HeldOutSets(test=clips)
    return HeldOutSets(validation=clips)


def _reject_missing_files(missing_files: list[str], dataset_root: Path, set_name: str) -> None:
    if missing_files:
        raise EdgeAscError(
            f"the dataset {dataset_root} lacks {set_name} clips "
            f"({format_truncated_list(missing_files)})",
            _MISSING_DATASET_REMEDY,
        )
