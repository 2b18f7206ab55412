"""Tests of how empty and short clips are skipped or rejected."""

import pytest

from edge_asc.datasets.features import load_usable_features, require_segments
from edge_asc.datasets.loading import load_dataset
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND, write_file
from tests.support.signals import generate_noise, write_wav


@pytest.fixture
def dataset_directory(tmp_path):
    """Two bus clips of 1 s, two park clips of 2 s, and one empty file in each class."""
    for seed in range(4):
        write_wav(
            tmp_path / ("bus", "park")[seed % 2] / f"{seed}.wav", generate_noise(1 + seed % 2, seed)
        )
    write_file(tmp_path / "bus/8.wav", b"")
    write_wav(tmp_path / "park/9.wav", generate_noise(0))
    return tmp_path


def test_load_usable_features_skips_and_logs_empty_files(dataset_directory, caplog):
    clips, store = load_usable_features(load_dataset(dataset_directory).clips, NARROWBAND_FRONTEND)
    assert [clip.path.stem for clip in clips] == ["0", "2", "1", "3"]
    assert [len(frames) for frames in store] == [51, 51, 101, 101]
    assert "having no audio: bus/8.wav, park/9.wav" in caplog.text


@pytest.mark.parametrize(
    "content", [b"RIFF\x24\0\0\0WAVEfmt \x10\0", bytes(32768)], ids=["cut", "zeros"]
)
def test_truncated_header_or_zeros_count_as_empty_but_other_damage_is_an_error(
    dataset_directory, content
):
    write_file(dataset_directory / "bus/8.wav", content)
    assert (
        len(load_usable_features(load_dataset(dataset_directory).clips, NARROWBAND_FRONTEND)[0])
        == 4
    )
    write_file(dataset_directory / "bus/8.wav", bytes(32768) + b"something")
    with pytest.raises(EdgeAscError, match=r"8\.wav is not audio"):
        load_usable_features(load_dataset(dataset_directory).clips, NARROWBAND_FRONTEND)


def test_many_empty_files_are_an_error_unless_allowed(dataset_directory):
    write_file(dataset_directory / "bus/7.wav", b"")
    clips = load_dataset(dataset_directory).clips
    with pytest.raises(EdgeAscError, match="3 of 7 clips contain no audio"):
        load_usable_features(clips, NARROWBAND_FRONTEND)
    assert len(load_usable_features(clips, NARROWBAND_FRONTEND, allow_many_empty=True)[0]) == 4


def test_require_segments_rejects_class_with_only_short_clips_or_none(dataset_directory):
    _, store = load_usable_features(load_dataset(dataset_directory).clips, NARROWBAND_FRONTEND)
    require_segments(store, ["park"], NARROWBAND_FRONTEND, 100)
    with pytest.raises(EdgeAscError, match="clips need 2 s, and no clip of bus lasts over 1 s"):
        require_segments(store, ["bus", "park"], NARROWBAND_FRONTEND, 100)
    with pytest.raises(EdgeAscError, match="no clip of car"):
        require_segments(store, ["car", "park"], NARROWBAND_FRONTEND, 100)
