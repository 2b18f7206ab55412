"""Tests of `RecordingFile`."""

import numpy as np
import pytest

from edge_asc import EdgeAscError
from edge_asc.audio.files import read_audio
from edge_asc.diagnostics import recording_file
from edge_asc.diagnostics.recording_file import RecordingFile
from tests.support.signals import RATE, generate_scene_audio


def test_file_is_valid_after_every_block_and_stops_at_max_seconds(tmp_path):
    quiet_samples = (
        np.stack([generate_scene_audio("bus", 1), generate_scene_audio("park", 1)], axis=1) / 1000
    )
    with RecordingFile(tmp_path / "hall", RATE, 2, 2.5) as recording:
        for seconds in (1, 2, 2.5):
            recording.append_samples(quiet_samples)
            samples, rate = read_audio(recording.path)
            assert (len(samples) / rate, recording.is_full) == (seconds, seconds == 2.5)
    np.testing.assert_allclose(samples[:RATE], quiet_samples, atol=2**-24)


def test_out_of_range_samples_are_clipped(tmp_path):
    with RecordingFile(tmp_path, RATE, 1, 1) as recording:
        recording.append_samples(np.float32([[1.0], [-3.0], [np.inf], [np.nan]]))
    np.testing.assert_allclose(read_audio(recording.path)[0].ravel(), [1, -1, 1, 0], atol=1e-6)


def test_recordings_started_in_the_same_second_get_unique_names(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_file.time, "strftime", lambda _: "now")
    (tmp_path / "now.wav").write_text("mine")
    with (
        RecordingFile(tmp_path, RATE, 1, 1) as first,
        RecordingFile(tmp_path, RATE, 1, 1) as second,
    ):
        first.append_samples(generate_scene_audio("bus", 1)[:, None])
        second.append_samples(generate_scene_audio("bus", 1)[:, None])
    assert (tmp_path / "now.wav").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 3


def test_silent_recording_and_its_new_directory_are_deleted(tmp_path):
    with RecordingFile(tmp_path / "hall", RATE, 1, 5) as recording:
        recording.append_samples(np.full((RATE, 1), 0.1, np.float32))
    assert not list(tmp_path.iterdir())


def test_constructor_rejects_oversized_duration_and_unwritable_directory(tmp_path):
    with pytest.raises(EdgeAscError, match="lower --seconds"):
        RecordingFile(tmp_path, 192_000, 8, 3600)
    (tmp_path / "file").touch()
    with pytest.raises(EdgeAscError, match="that you can write to"):
        RecordingFile(tmp_path / "file/hall", RATE, 1, 5)
