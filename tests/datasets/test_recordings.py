"""Tests of how clips are grouped into recordings, by their paths and by their content."""

import numpy as np
import pytest
from more_itertools import map_reduce

from edge_asc.datasets.features import load_usable_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import describe_merged_recordings
from tests.support.datasets import NARROWBAND_FRONTEND, write_file, write_stub_files, write_table
from tests.support.signals import generate_noise, write_wav


def load_recording_groups(root):
    """Return the sorted relative paths of each recording's files."""
    groups = map_reduce(
        load_dataset(root).clips,
        keyfunc=lambda clip: clip.recording,
        valuefunc=lambda clip: str(clip.path.relative_to(root)),
        reducefunc=sorted,
    )
    return sorted(groups.values())


# The files of one class. Each string is one recording, with its files separated by " + ".
LAYOUTS = {
    "generic numbered names": ["take-001.wav", "take-002.wav", "take-003.wav", "phone.m4a"],
    "bare counters": ["1.wav", "2.wav"],
    "a recorder's counter": ["ZOOM0001.WAV", "ZOOM0002.WAV"],
    "times": ["2026-05-01_10-15-00.wav", "2026-05-01_10-20-30.wav", "2026-05-02_09-10-11.wav"],
    "files of edge-asc record": ["20260501-101500.wav", "20260501-101602.wav"],
    "spans": ["a1_0_30.wav + a1_30_60.wav", "a2_0_30.wav + a2_30-60.wav + a2_1900_1920.wav"],
    "spans in seconds": ["am_0.0s_5.0s.wav + am_5.0s_10.0s.wav + am-10s-15s.wav", "pm_0s_5s.wav"],
    "spans of a time": ["20260501_060000.wav + 20260501_060000_0_5.wav", "20260502_060000_0_5.wav"],
    "BirdNET's chunks": [
        "0.91_1_am_0.0s_3.0s.wav + 0.874_2_am_9.0s_12.0s.wav",
        "0.8_3_pm_0s_3s.wav",
    ],
    "ESC-50": ["1-7000-A-0.wav + 1-7000-B-0.wav", "1-7001-A-0.wav"],
    "UrbanSound8K": ["7061-6-0-0.wav + 7061-6-1-3.wav", "7062-6-0-0.wav"],
    "dates alone": ["2026-5-1-6.wav + 2026-5-1-7.wav", "2026-5-2-6.wav"],
    "catalogue numbers": ["pan-fs116219.wav + pan-fs116219-2.wav", "pan-fs135866.wav"],
    "offsets and padded numbers": ["am_160000.wav + am_320000.wav", "pm_00011.wav + pm_00012.wav"],
    "chunks and their source": ["am.wav + am-part1.wav + am_Part 2.wav", "pm chunk_1.wav"],
    "chunks with no title": ["out000.wav + out001.wav", "walk.wav"],
    "a series and its source": ["walk.wav + walk-01.wav + walk-02.wav", "run.wav"],
    "several series": ["mon_01.wav + mon_02.wav", "tue01.wav + tue02.wav", "wed_01.wav"],
    "chunks of numbered recordings": ["take1_01.wav + take1_02.wav", "take2_01.wav + take2_02.wav"],
    "one series with a title": ["monday_001.wav + monday_002.wav + monday_003.wav"],
    "one series named for its class": ["park_1.wav", "park_2.wav", "Park take 3.wav"],
    "subdirectories": ["mon/1.wav + mon/2.wav", "tue/1.wav + tue/2.wav"],
    "two devices": ["phone/dawn.m4a + pi/dawn.wav", "dusk.wav"],
    "other formats": ["dawn.wav + dawn.mp3 + Dawn.flac", "dusk.wav"],
    "edited copies": ["dawn.wav + dawn - Copy.wav + dawn (1).wav + Copy of dawn.wav", "dusk.wav"],
    "official names": [
        "park-lyon-1-7-a.wav + park-lyon-1-7-s3.wav + park-lyon-1-8-a.wav",
        "park-lyon-2-9-a.wav",
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_file_names_determine_recording_groups(tmp_path, layout):
    groups = [group.split(" + ") for group in LAYOUTS[layout]]
    expected = sorted(sorted(f"park/{name}" for name in names) for names in groups)
    write_stub_files(tmp_path, *(name for names in expected for name in names))
    assert load_recording_groups(tmp_path) == expected


def test_equal_file_sizes_do_not_merge_recordings(tmp_path):
    for number, size in enumerate([10_000] * 5 + [4000]):
        write_file(tmp_path / f"park/park_{number}.wav", bytes([number]) * size)
    assert len(load_recording_groups(tmp_path)) == 6


def test_identical_empty_files_do_not_merge_recordings(tmp_path):
    for day in ("mon", "tue"):
        write_wav(tmp_path / f"park/{day}/1.wav", generate_noise(2, seed=ord(day[0])))
        write_file(tmp_path / f"park/{day}/2.wav", bytes(488))
    clips, _ = load_usable_features(
        load_dataset(tmp_path).clips, NARROWBAND_FRONTEND, allow_many_empty=True
    )
    assert len({clip.recording for clip in clips}) == 2


def test_describe_merged_recordings_lists_files_of_one_recording(tmp_path):
    write_stub_files(tmp_path, "park/walk_0_5.wav", "park/walk_5_10.wav", "park/take-1.wav")
    assert describe_merged_recordings(load_dataset(tmp_path).clips) == [
        "Joined as one recording: park/walk_0_5.wav, park/walk_5_10.wav."
    ]


def test_class_named_unknown_is_grouped_by_subdirectory(tmp_path):
    write_stub_files(tmp_path, "unknown/mon/1.wav", "unknown/mon/2.wav")
    assert len(load_recording_groups(tmp_path)) == 1


def test_same_file_name_in_two_classes_gives_two_recordings(tmp_path):
    write_stub_files(tmp_path, "bus/dawn.wav", "park/dawn.wav")
    assert load_recording_groups(tmp_path) == [["bus/dawn.wav"], ["park/dawn.wav"]]


def test_official_file_names_override_identifier_column(tmp_path):
    rows = [("a001_0_30.wav", "park", "windy"), ("a001_30_60.wav", "park", "a dog")]
    write_table(write_stub_files(tmp_path, *(row[0] for row in rows)) / "meta.txt", *rows)
    assert load_recording_groups(tmp_path) == [["a001_0_30.wav", "a001_30_60.wav"]]


@pytest.mark.parametrize("pattern", ["{0}_{1}.wav", "{1}-{0}.wav", "audio/{1}/{0}.wav"])
@pytest.mark.parametrize("has_identifiers", [False, True])
def test_parallel_devices_share_a_recording(tmp_path, pattern, has_identifiers):
    expected_groups = [
        [pattern.format(stem, "pi"), pattern.format(stem, "usb")] for stem in ("dawn", "dusk")
    ]
    rows = [
        (name, "park", name if has_identifiers else "", device)
        for names in expected_groups
        for name, device in zip(names, ("pi", "usb"), strict=True)
    ]
    write_stub_files(tmp_path, *(row[0] for row in rows))
    write_table(tmp_path / "meta.csv", *rows)
    assert load_recording_groups(tmp_path) == expected_groups


def test_duplicate_files_merge_recordings_despite_table_identifiers(tmp_path):
    for name, seed in {"a": 1, "b": 2, "c": 2, "d": 3, "e": 4}.items():
        write_wav(
            tmp_path / f"{name}.wav", np.concatenate([np.zeros(32_000), generate_noise(1, seed)])
        )
    rows = [
        (f"{name}.wav", "park", identifier)
        for name, identifier in zip("abcde", "xxyyz", strict=True)
    ]
    write_table(tmp_path / "meta.csv", ("filename", "scene_label", "identifier"), *rows)
    clips, _ = load_usable_features(load_dataset(tmp_path).clips, NARROWBAND_FRONTEND)
    assert [clip.recording for clip in clips] == list("xxxxz")
