"""Tests of `teach` and `train` on recordings with label tracks and Raven tables."""

import numpy as np
import pytest

from edge_asc.model.container import read_model
from tests.support.datasets import write_file
from tests.support.scenes import SCENES, generate_scene, write_scene_dataset
from tests.support.signals import write_wav

RAVEN_TEMPLATE = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\t{}\n"
    "1\tV\t1\t0\t20\t{}\n2\tV\t1\t20\t40\t{}\n"
)


@pytest.fixture
def run_teach(run_cli, tmp_path):
    """Return a function that runs `teach` and returns the model's labels, or stderr on failure."""

    def run(track=None):
        if track:
            samples = np.concatenate([generate_scene(name, 20) for name in SCENES[:2]])
            write_file(write_wav(tmp_path / "data/walk.wav", samples).with_suffix(".txt"), track)
        result = run_cli("teach", tmp_path / "data", "-o", tmp_path / "m.tflite")
        if result.returncode:
            return result.stderr
        return read_model(tmp_path / "m.tflite").metadata.labels

    return run


def test_teach_keeps_directory_label_when_track_marks_only_a_sound(run_teach, tmp_path):
    (recording,) = write_scene_dataset(tmp_path / "data", recording_count=1, seconds=20).glob(
        "ticks/*.wav"
    )
    write_file(recording.with_suffix(".txt"), "3\t6\tsound: clock\n")
    assert run_teach() == SCENES


def test_teach_accepts_numeric_labels(run_teach):
    assert run_teach("0\t20\t101\n20\t40\t102\n") == ("101", "102")


def test_teach_prefers_raven_annotation_column_to_class_column(run_teach):
    assert run_teach(RAVEN_TEMPLATE.format("Class\tAnnotation", "A\tpark", "B\tcafe")) == (
        "cafe",
        "park",
    )


def test_teach_rejects_raven_table_without_label_or_file_column(run_teach):
    assert "its Score contains numbers" in run_teach(RAVEN_TEMPLATE.format("Score", 0.43, 0.9))
    assert "Begin File" in run_teach(
        RAVEN_TEMPLATE.format("File Offset (s)\tAnnotation", "0\ta", "2\tb")
    )


def test_train_does_not_use_scene_spans_as_sounds_when_any_track_marks_sounds(run_cli, tmp_path):
    tracks = {"am": "0\t6\tpark\n1\t4\tsound: dog\n", "pm": "0\t6\tbus\n"}
    for seed, (name, track) in enumerate(tracks.items(), 50):
        path = write_wav(tmp_path / f"days/{name}.wav", generate_scene("ticks", 6, seed))
        write_file(path.with_suffix(".txt"), track)
    scene_dataset = write_scene_dataset(tmp_path / "scene_dataset", seconds=3)
    result = run_cli("train", scene_dataset, "--sounds", tmp_path / "days", "--dry-run")
    assert "Sounds, from 1 clips: dog\n" in result.stdout
    assert "no labelled span of a sound: pm.wav" in result.stderr
