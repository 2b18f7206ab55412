"""Splitting clips by whole recordings, loading official folds, and summarising a split."""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

from edge_asc.datasets.clips import Clip, Dataset
from edge_asc.datasets.tables import read_table
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import escape_unprintable, format_table, format_truncated_list

FOLD_DIRECTORY = "evaluation_setup"
_FOLD_FILENAME = re.compile(r"fold(?P<number>\d+)_(?P<part>train|evaluate|test)\.(csv|tsv|txt)")


class FoldFiles(NamedTuple):
    """The tables of one official fold.

    Attributes:
        train: The table of its training clips.
        test: The table of its test clips.
    """

    train: Path
    test: Path


def split_train_validation(
    clips: Sequence[Clip], fraction: float, seed: int
) -> tuple[list[Clip], list[Clip]]:
    """Split clips into training and validation sets, stratified by class and grouped by recording.

    A class with two or more recordings gets at least one in each set. A class with only one stays
    in training, so the validation set can be empty.

    Args:
        clips: The clips to split.
        fraction: The target fraction of each class's clips for validation, from 0 to below 1.
        seed: Seed of the order in which recordings are considered.

    Returns:
        The training clips and the validation clips, each in the order of `clips`.

    Raises:
        EdgeAscError: `fraction` is out of range.
    """
    if not 0 <= fraction < 1:
        raise EdgeAscError(f"the validation fraction is {fraction}", "use at least 0 and under 1")
    held_out_ids = _select_validation_recordings(clips, fraction, seed)
    train = [clip for clip in clips if clip.recording not in held_out_ids]
    validation = [clip for clip in clips if clip.recording in held_out_ids]
    return train, validation


def load_official_fold(dataset: Dataset, number: int) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips and the test clips that a dataset's fold files list.

    Args:
        dataset: A dataset with an `evaluation_setup` directory.
        number: The fold number in the file names, such as 1 for `fold1_train.csv`.

    Raises:
        EdgeAscError: The fold is missing, contradicts the dataset, or has a recording in both sets.
    """
    folds = find_fold_files(dataset)
    if not folds:
        raise EdgeAscError(
            f"{dataset.root} has no folds "
            f"({FOLD_DIRECTORY}/fold1_train.csv and fold1_evaluate.csv)",
            "leave the fold out",
        )
    if number not in folds:
        valid_numbers = ", ".join(str(valid_number) for valid_number in sorted(folds))
        raise EdgeAscError(f"{dataset.root} has no fold {number}", f"use {valid_numbers}")
    train = read_listed_clips(dataset, folds[number].train)
    test = read_listed_clips(dataset, folds[number].test)
    shared_ids = sorted(_get_recording_ids(train) & _get_recording_ids(test))
    if shared_ids:
        raise EdgeAscError(
            f"fold {number} of {dataset.root} trains and tests on the same recordings "
            f"({format_truncated_list(shared_ids)})",
            "move each to one side",
        )
    return train, test


def find_fold_files(dataset: Dataset) -> dict[int, FoldFiles]:
    """Return the tables of each complete official fold, by fold number."""
    tables_by_fold: dict[int, dict[str, Path]] = {}
    for path in sorted((dataset.root / FOLD_DIRECTORY).glob("*")):
        match = _FOLD_FILENAME.fullmatch(path.name.lower())
        if match:
            tables = tables_by_fold.setdefault(int(match["number"]), {})
            tables.setdefault(match["part"], path)
    folds = {}
    for number, tables in tables_by_fold.items():
        # The `test` table lists the same clips as the `evaluate` table, but without labels.
        test_table = tables.get("evaluate") or tables.get("test")
        if "train" in tables and test_table:
            folds[number] = FoldFiles(train=tables["train"], test=test_table)
    return folds


def format_split_table(parts: Mapping[str, Sequence[Clip]]) -> str:
    """Format the clip counts by device and by class, and the totals, as a text table.

    Args:
        parts: The clips of each column, under a heading such as `train` or `validation`.
    """
    rows: list[list[object]] = []
    for title, get_key in (("device", attrgetter("device")), ("class", attrgetter("label"))):
        counts_by_part = [Counter(get_key(clip) for clip in clips) for clips in parts.values()]
        rows.append([title, *parts])
        for name in sorted(set().union(*counts_by_part)):
            rows.append([name, *(counts[name] for counts in counts_by_part)])
        rows.append([])
    rows.append(["clips", *(len(clips) for clips in parts.values())])
    rows.append(["recordings", *(len(_get_recording_ids(clips)) for clips in parts.values())])
    return format_table(rows)


def describe_merged_recordings(
    clips: Sequence[Clip],
    max_recordings: int = 6,
) -> list[str]:
    """Return a printable line for each recording that consists of several files.

    Args:
        clips: Clips with their final recording IDs.
        max_recordings: The number of recordings to describe. One further line counts the rest.
    """
    lines = []
    for group in map_reduce(clips, attrgetter("recording")).values():
        filenames = list(dict.fromkeys(replace(clip, span=None).display_name for clip in group))
        if len(filenames) > 1:
            line = f"Joined as one recording: {format_truncated_list(filenames, 2)}."
            lines.append(escape_unprintable(line))
    omitted_count = len(lines) - max_recordings
    if omitted_count > 0:
        lines[max_recordings:] = [
            f"{omitted_count:,} more recordings were joined from several files."
        ]
    return lines


def _get_recording_ids(clips: Sequence[Clip]) -> set[str]:
    return {clip.recording for clip in clips}


def _select_validation_recordings(clips: Sequence[Clip], fraction: float, seed: int) -> set[str]:
    """Greedily hold out each recording that brings the classes closer to `fraction`."""
    label_counts = map_reduce(clips, attrgetter("recording"), attrgetter("label"), Counter)
    shuffled_ids = sorted(label_counts)
    random.Random(seed).shuffle(shuffled_ids)
    total_counts = Counter(clip.label for clip in clips)
    held_out_counts: Counter[str] = Counter()
    held_out_ids = set()

    def hold_out_unless_last(recording_id: str) -> None:
        """Hold out a recording, unless that would leave a class without training clips."""
        counts = label_counts[recording_id]
        if all(held_out_counts[label] + counts[label] < total_counts[label] for label in counts):
            held_out_ids.add(recording_id)
            held_out_counts.update(counts)

    def compute_error_change(recording_id: str) -> float:
        """Return how holding out a recording changes the distance to the target clip counts."""
        changes = []
        for label, count in label_counts[recording_id].items():
            error = held_out_counts[label] - fraction * total_counts[label]
            changes.append(abs(error + count) - abs(error))
        return sum(changes)

    for recording_id in shuffled_ids:
        if compute_error_change(recording_id) < 0:
            hold_out_unless_last(recording_id)
    # If every recording of a class is far larger than its target, hold out the smallest.
    for recording_id in sorted(shuffled_ids, key=lambda name: label_counts[name].total()):
        if fraction and not all(held_out_counts[label] for label in label_counts[recording_id]):
            hold_out_unless_last(recording_id)
    return held_out_ids


def read_listed_clips(dataset: Dataset, table: Path) -> list[Clip]:
    """Return the clips that a fold table lists. A row without a span selects all of its file's."""
    clips_by_path = map_reduce(dataset.clips, attrgetter("path"))
    fold_clips: list[Clip] = []
    for row in read_table(table):
        file_clips = clips_by_path.get(dataset.root / row.filename, [])
        clips = [clip for clip in file_clips if row.span in (None, clip.span)]
        if not clips:
            raise EdgeAscError(
                f"{table}, line {row.line_number}: {row.filename} is not in the dataset",
                "add it there or delete the row",
            )
        if row.labels and not any(row.labels[0] in clip.accepted_labels for clip in clips):
            raise EdgeAscError(
                f"{table}, line {row.line_number}: the label {row.labels[0]} differs from the "
                f"dataset's label for {row.filename}, which is {clips[0].label}",
                "correct one of them",
            )
        fold_clips += clips
    return list(dict.fromkeys(fold_clips))
