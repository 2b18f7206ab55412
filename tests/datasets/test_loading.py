"""Tests of `load_dataset` on class directories and on tables of clips."""

from collections import Counter

import pytest

from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import find_fold_files, load_official_fold
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import WIDEBAND_FRONTEND, write_file, write_stub_files, write_table

HEADER = ("filename", "scene_label", "identifier", "source_label")


def test_class_directories_give_labels_and_non_audio_files_are_skipped(tmp_path):
    write_stub_files(tmp_path, "Living Room/a.WAV", "park/b.m4a", "park/notes.txt", "park/._b.m4a")
    write_stub_files(tmp_path, ".trash/c.wav", "loose.wav", "documents/readme.md")
    dataset = load_dataset(tmp_path)
    assert [(clip.path.name, clip.label) for clip in dataset.clips] == [
        ("a.WAV", "living_room"),
        ("b.m4a", "park"),
    ]
    assert (dataset.labels, dataset.frontend) == (("living_room", "park"), None)


def test_table_path_its_directory_and_parent_directory_load_the_same_dataset(tmp_path, monkeypatch):
    root = write_stub_files(tmp_path / "unpacked", "audio/a.wav")
    table = write_table(root / "Meta.CSV", HEADER, ("audio/a.wav", "park|beach", "r", "Phone"))
    monkeypatch.chdir(root)
    dataset = load_dataset(table)
    assert dataset == load_dataset(".") == load_dataset(tmp_path)
    (clip,) = dataset.clips
    assert (clip.path, clip.recording, clip.device) == (root / "audio/a.wav", "r", "phone")
    assert (clip.label, clip.also_accepted, dataset.labels) == ("park", ("beach",), ("park",))


def test_headerless_tut2016_layout_gives_recordings_and_folds(tmp_path):
    rows = [
        ("audio/a001_0_30.wav", "cafe/restaurant"),
        ("audio/a001_30_60.wav", "cafe/restaurant"),
        ("audio/b002_0_30.wav", "cafe/restaurant"),
    ]
    write_stub_files(tmp_path, *(name for name, _ in rows))
    write_table(tmp_path / "meta.txt", *rows)
    write_table(tmp_path / "evaluation_setup/fold1_train.txt", *rows[:2])
    write_table(tmp_path / "evaluation_setup/fold1_evaluate.txt", rows[2])
    write_table(tmp_path / "evaluation_setup/fold2_train.txt", rows[2])
    write_table(tmp_path / "evaluation_setup/fold2_test.txt", rows[0][:1], rows[1][:1])
    dataset = load_dataset(tmp_path)
    first, second, third = dataset.clips
    assert dataset.labels == ("cafe_restaurant",)
    assert first.recording == second.recording != third.recording
    assert sorted(find_fold_files(dataset)) == [1, 2]
    assert load_official_fold(dataset, 1) == ([first, second], [third])
    assert load_official_fold(dataset, 2) == ([third], [first, second])


def test_missing_files_are_an_error_unless_check_files_is_false(tmp_path):
    rows = [(f"{number}.wav", "park") for number in range(6)]
    write_table(write_stub_files(tmp_path, "0.wav") / "meta.csv", HEADER, *rows)
    with pytest.raises(EdgeAscError, match=r"missing: 1.wav \(line 3\), .* and 2 more"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, check_files=False).clips) == 6


def test_duplicate_rows_are_merged_and_conflicting_rows_are_rejected(tmp_path):
    table = write_stub_files(tmp_path, "a.wav") / "meta.csv"
    write_table(table, HEADER, ("a.wav", "park"), ("./a.wav", "Park"))
    assert len(load_dataset(tmp_path).clips) == 1
    write_table(table, HEADER, ("a.wav", "park"), ("a.wav", "bus"))
    with pytest.raises(EdgeAscError, match="lines 2 and 3 disagree"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is not a dataset"),
        (["loose.wav"], "is not a dataset"),
        (["audio/a.wav"], "is not a dataset"),
        (["train/bus/a.wav", "test/bus/b.wav"], "contains splits"),
        (["Silence/a.wav"], "Silence: 'silence' is a state"),
        (["one/meta.csv", "two/meta.csv"], "several datasets"),
    ],
)
def test_load_dataset_rejects_directory_that_is_not_a_dataset(tmp_path, files, message):
    with pytest.raises(EdgeAscError, match=message):
        load_dataset(write_stub_files(tmp_path, *files))


def test_table_in_one_class_directory_does_not_hide_other_classes(tmp_path):
    write_stub_files(tmp_path, "bus/a.wav", "park/b.wav")
    write_table(tmp_path / "bus/meta.csv", HEADER, ("a.wav", "bus"))
    assert load_dataset(tmp_path).labels == ("bus", "park")


def test_train_is_a_valid_class_name(tmp_path):
    assert load_dataset(write_stub_files(tmp_path, "train/a.wav", "bus/b.wav")).labels == (
        "bus",
        "train",
    )


def test_load_dataset_reports_missing_path_label_and_frontend_file(tmp_path):
    with pytest.raises(EdgeAscError, match="does not exist"):
        load_dataset(tmp_path / "absent")
    with pytest.raises(EdgeAscError, match=r"line 2: a\.wav has no scene_label"):
        load_dataset(write_table(tmp_path / "meta.csv", HEADER, ("a.wav", "")))
    write_file(tmp_path / "a.npz", "features")
    with pytest.raises(EdgeAscError, match=r"no frontend\.json"):
        load_dataset(write_table(tmp_path / "meta.csv", HEADER, ("a.npz", "park")))


def test_tut2016_folds_test_each_clip_exactly_once(shared_data):
    dataset = load_dataset(shared_data / "tut2016")
    assert (len(dataset.clips), len(dataset.labels), dataset.frontend) == (
        1170,
        15,
        WIDEBAND_FRONTEND,
    )
    test_clips = [
        clip for number in (1, 2, 3, 4) for clip in load_official_fold(dataset, number)[1]
    ]
    assert Counter(test_clips) == Counter(dataset.clips)


@pytest.mark.parametrize("name", ["tut2016", "tau2020-metadata"])
def test_recordings_and_devices_from_file_names_match_official_columns(shared_data, tmp_path, name):
    lines = (shared_data / name / "meta.csv").read_text().replace(".npz", ".wav").splitlines()
    rows = [line.split("\t") for line in lines[1:]]
    write_table(tmp_path / "meta.txt", *(row[:2] for row in rows))
    clips = load_dataset(tmp_path, check_files=False).clips
    pairs = {(clip.recording, row[2]) for clip, row in zip(clips, rows, strict=True)}
    assert len(pairs) == len({row[2] for row in rows}) == len({clip.recording for clip in clips})
    if name == "tau2020-metadata":
        assert [clip.device for clip in clips] == [row[3] for row in rows]
