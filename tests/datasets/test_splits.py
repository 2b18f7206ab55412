"""Tests of the validation split, official folds, and the table that summarises a split."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import format_split_table, load_official_fold, split_train_validation
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import write_stub_files, write_table


def create_clips(pairs):
    """Return a clip for each (label, recording ID) pair."""
    return [
        Clip(Path(f"{index}.wav"), label, str(recording), "a")
        for index, (label, recording) in enumerate(pairs)
    ]


def get_recording_ids(clips):
    return {clip.recording for clip in clips}


LABEL_RECORDING_PAIRS = st.lists(st.tuples(st.sampled_from("xyz"), st.integers(0, 9)), max_size=40)
FRACTIONS = st.floats(0.01, 0.99)


@given(LABEL_RECORDING_PAIRS, FRACTIONS, st.integers(0, 99))
def test_split_keeps_recordings_whole_and_every_class_in_training(pairs, fraction, seed):
    clips = create_clips(pairs)  # A recording may contain several classes.
    train, validation = split_train_validation(clips, fraction, seed)
    assert Counter(train + validation) == Counter(clips)
    assert not get_recording_ids(train) & get_recording_ids(validation)
    assert {clip.label for clip in train} == {clip.label for clip in clips}
    assert set(split_train_validation(clips[::-1], fraction, seed)[1]) == set(validation)


@given(LABEL_RECORDING_PAIRS, FRACTIONS, st.integers(0, 99))
def test_split_validates_every_class_with_two_or_more_recordings(pairs, fraction, seed):
    clips = create_clips([(label, f"{label}{number}") for label, number in pairs])
    counts = Counter(label for label, _ in set(pairs))
    validated = {clip.label for clip in split_train_validation(clips, fraction, seed)[1]}
    assert validated == {label for label, count in counts.items() if count > 1}


def test_split_meets_fraction_per_class_and_depends_on_seed():
    clips = create_clips([("x", n) for n in range(100)] + [("y", 100 + n // 2) for n in range(20)])
    validation = split_train_validation(clips, 0.3, 0)[1]
    assert Counter(clip.label for clip in validation) == {"x": 30, "y": 6}
    assert split_train_validation(clips, 0.3, 1)[1] != validation
    assert split_train_validation(clips, 0, 0) == (clips, [])
    with pytest.raises(EdgeAscError, match="fraction is 30"):
        split_train_validation(clips, 30, 0)


@pytest.mark.parametrize(
    ("row", "number", "message"),
    [
        (("c.wav", "park"), 2, "no fold 2; use 1"),
        (("d.wav", "park"), 1, "line 1: d.wav is not in the dataset"),
        (("c.wav", "prak"), 1, "line 1: the label prak"),
        (("b.wav", "park"), 1, r"on the same recordings \(r1\)"),
        (None, 1, "has no folds"),
    ],
)
def test_load_official_fold_rejects_missing_or_inconsistent_fold(tmp_path, row, number, message):
    rows = [("a.wav", "park", "r1"), ("b.wav", "park", "r1"), ("c.wav", "park", "r2")]
    write_table(write_stub_files(tmp_path, "a.wav", "b.wav", "c.wav") / "meta.csv", *rows)
    if row:
        write_table(tmp_path / "evaluation_setup/fold1_train.csv", rows[0])
        write_table(tmp_path / "evaluation_setup/fold1_evaluate.csv", row)
    with pytest.raises(EdgeAscError, match=message):
        load_official_fold(load_dataset(tmp_path), number)


def test_format_split_table_counts_devices_classes_and_recordings():
    train = create_clips([("bus", 1), ("bus", 1), ("park", 2)])
    validation = [Clip(Path("v.wav"), "park", "3", "b\x1b")]
    table = format_split_table({"train": train, "validation": validation})
    assert [line.split() for line in table.splitlines() if line] == [
        ["device", "train", "validation"],
        ["a", "3", "0"],
        ["b\\x1b", "0", "1"],
        ["class", "train", "validation"],
        ["bus", "2", "0"],
        ["park", "1", "1"],
        ["clips", "3", "1"],
        ["recordings", "2", "1"],
    ]


@pytest.mark.slow
def test_tau2020_split_separates_locations_and_balances_classes_and_devices(shared_data):
    dataset = load_dataset(shared_data / "tau2020-metadata", check_files=False)
    assert (len(dataset.clips), len({clip.device for clip in dataset.clips})) == (23_035, 9)
    development, test = load_official_fold(dataset, 1)
    assert (len(development), len(test)) == (13_962, 2_968)
    unseen_devices = {clip.device for clip in test} - {clip.device for clip in development}
    assert unseen_devices == {"s4", "s5", "s6"}
    train, validation = split_train_validation(development, 0.3, 0)
    train_locations = {tuple(clip.path.name.split("-")[1:3]) for clip in train}
    validation_locations = {tuple(clip.path.name.split("-")[1:3]) for clip in validation}
    assert train_locations.isdisjoint(validation_locations)
    for attribute, tolerance in (("label", 0.02), ("device", 0.04)):
        validation_counts = Counter(getattr(clip, attribute) for clip in validation)
        total_counts = Counter(getattr(clip, attribute) for clip in development)
        for name, total_count in total_counts.items():
            assert abs(validation_counts[name] / total_count - 0.3) < tolerance
