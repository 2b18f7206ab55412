"""Tests of `edge-asc classify`, and of the model options that it shares with other commands."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.correction.curve import Correction, write_correction
from edge_asc.utils.labels import GROUP_BY_SCENE
from tests.support.processes import assert_one_line_error, parse_json_lines
from tests.support.signals import (
    generate_background_noise,
    generate_scene_audio,
    write_bundled_variant,
    write_wav,
)


@pytest.fixture
def clip(tmp_path):
    return write_wav(tmp_path / "clip.wav", generate_background_noise(6))


def test_classify_json_matches_python_api(run_cli, clip, tmp_path):
    model = write_bundled_variant(tmp_path / "sure.tflite")
    result = run_cli("classify", clip, "--json", "--model", model)
    (record,) = parse_json_lines(result.stdout)
    expected = Classifier(model).classify(*read_audio(clip))
    assert (result.returncode, result.stderr) == (0, "")
    assert (record["file"], record["scene"]) == (str(clip), expected.scene)
    assert record["group"] == GROUP_BY_SCENE[expected.scene]
    assert record["confidence"] == pytest.approx(expected.confidence, abs=1e-5)
    assert record["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)


def test_classify_reports_each_bad_file_and_continues(run_cli, tmp_path):
    directory = tmp_path / "day"
    samples_with_nan = generate_background_noise(3)
    samples_with_nan[100] = np.nan
    write_wav(directory / "a short.wav", generate_background_noise(1))
    write_wav(directory / "b nan.wav", samples_with_nan, encoding="f32")
    write_wav(directory / "c slow.wav", generate_background_noise(3), rate=4000)
    (directory / "d empty.mp3").touch()
    (directory / "e text.wav").write_text("text")
    write_wav(directory / "sub/new\nline.WAV", generate_scene_audio("silence", 3))
    (tmp_path / "none").mkdir()
    result = run_cli("classify", directory, tmp_path / "missing.wav", tmp_path / "none")
    assert result.returncode == 1
    assert result.stdout == f"{directory}/sub/new\\nline.WAV: silence (no signal)\n"
    causes = [
        ("none", "no audio files"),
        ("a short", "too short"),
        ("b nan", "NaN"),
        ("c slow", "4000 Hz"),
        ("d empty", "is empty"),
        ("e text", "not audio"),
        ("missing", "No such file"),
    ]
    for line, (name, cause) in zip(result.stderr.splitlines(), causes, strict=True):
        assert name in line
        assert cause in line


def test_classify_channel_option_is_zero_based(run_cli, tmp_path):
    pair = write_wav(
        tmp_path / "pair.wav",
        np.stack([generate_scene_audio("silence", 3), generate_background_noise(3)], axis=1),
    )
    assert ": silence" in run_cli("classify", pair, "--channel", 0).stdout
    assert_one_line_error(run_cli("classify", pair, "--channel", 2), "pair.wav", "counts from 0")


def test_classify_rejects_invalid_model_file(run_cli, clip):
    assert_one_line_error(run_cli("classify", clip, "--model", clip), "not an edge-asc model")


def test_ensemble_averages_probabilities_or_uses_weighted_vote(run_cli, clip, tmp_path):
    first_model = write_bundled_variant(tmp_path / "one.tflite", validation_accuracy=0.25)
    labels = Classifier(first_model).labels
    shifted = (*labels[1:], labels[0])
    second_model = write_bundled_variant(
        tmp_path / "two.tflite", labels=shifted, validation_accuracy=0.75
    )
    first, second = (
        Classifier(model).classify(*read_audio(clip)) for model in (first_model, second_model)
    )
    ensemble_command = ("classify", clip, "--json", "--model", first_model, "--model", second_model)
    mean = {
        label: (first.probabilities[label] + second.probabilities[label]) / 2 for label in labels
    }
    assert json.loads(run_cli(*ensemble_command).stdout)["probabilities"] == pytest.approx(
        mean, abs=1e-5
    )
    voted = json.loads(run_cli(*ensemble_command, "--vote", "weighted").stdout)
    assert (voted["scene"], round(voted["confidence"], 3)) == (second.scene, 0.75)


@pytest.mark.parametrize(
    "command", [("classify",), ("listen", "--input")], ids=lambda command: command[0]
)
def test_correction_option_changes_probabilities_as_in_python_api(run_cli, clip, tmp_path, command):
    correction_path = tmp_path / "mic.json"
    write_correction(correction_path, Correction(np.array([0.0, 2000.0]), np.array([-25.0, 15.0])))
    result = run_cli(*command, clip, "--json", "--correction", correction_path)
    probabilities = parse_json_lines(result.stdout)[-1]["probabilities"]
    corrected = Classifier(correction=correction_path).classify(*read_audio(clip))
    uncorrected = Classifier().classify(*read_audio(clip))
    assert probabilities == pytest.approx(corrected.probabilities, abs=1e-5)
    assert probabilities != pytest.approx(uncorrected.probabilities, abs=0.01)


def test_listen_uses_segment_length_of_model(run_cli, tmp_path):
    long_hop_frontend = replace(Classifier().metadata.frontend, hop_length=640)
    model = write_bundled_variant(tmp_path / "slow.tflite", frontend=long_hop_frontend)
    clip = write_wav(tmp_path / "clip.wav", generate_background_noise(9))
    result = run_cli("listen", "--input", clip, "--json", "--model", model)
    assert [record["seconds"] for record in parse_json_lines(result.stdout)] == [4, 8]


def test_timeline_is_available_as_label_track_json_and_plot(run_cli, tmp_path):
    day = write_wav(
        tmp_path / "day.wav",
        np.concatenate([generate_scene_audio("silence", 8.5), generate_background_noise(12.5)]),
    )
    track = run_cli("classify", day, "--timeline").stdout
    rows = [line.split("\t") for line in track.splitlines()]
    assert (rows[0], rows[-1][1]) == (["0.000000", "8.000000", "silence"], "21.000000")
    record = json.loads(run_cli("classify", day, "--json", "-o", tmp_path / "day.txt").stdout)
    assert [span["scene"] for span in record["timeline"]] == [row[2] for row in rows]
    assert (tmp_path / "day.txt").read_text() == track
    pytest.importorskip("matplotlib")
    run_cli("classify", day, "--timeline", "-o", tmp_path / "day.PNG")
    assert (tmp_path / "day.PNG").read_bytes().startswith(b"\x89PNG")


def test_timeline_output_rejects_audio_suffix_and_multiple_recordings(run_cli, clip, tmp_path):
    before = clip.read_bytes()
    assert_one_line_error(run_cli("classify", clip, "--timeline", "-o", clip), "end it in .txt")
    assert clip.read_bytes() == before
    result = run_cli("classify", clip, clip, "--timeline", "-o", tmp_path / "x.txt")
    assert_one_line_error(result, "one recording")


def test_plot_without_matplotlib_names_the_plot_extra(run_cli, clip, tmp_path):
    (tmp_path / "matplotlib.py").write_text("raise ModuleNotFoundError(name='matplotlib')")
    result = run_cli("classify", clip, "-o", tmp_path / "x.png", env={"PYTHONPATH": str(tmp_path)})
    assert_one_line_error(result, "matplotlib", "[plot]")


def test_info_reports_model_metadata_and_rejects_missing_file(run_cli, tmp_path):
    metadata = Classifier().metadata
    record = json.loads(run_cli("info", "--json").stdout)
    assert (record["parameters"], record["macs"]) == (metadata.parameters, metadata.macs)
    assert record["labels"] == list(metadata.labels)
    other = write_bundled_variant(tmp_path / "other.tflite", parameters=1234567)
    assert "1,234,567" in run_cli("info", "--model", other).stdout
    assert_one_line_error(run_cli("info", tmp_path / "no.tflite"), "cannot read the model")


def test_config_supplies_model_settings_but_no_outputs(run_cli, clip, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        'channel = 3\nlog = "live.log"\njson = true\nlearn = "mine.tflite"\n'
        "[sounds.dog]\nthreshold = 1e-9\n"
    )
    labels = [f"my_{label}" for label in Classifier().labels]
    write_bundled_variant(tmp_path / "mine.tflite", labels=tuple(labels))
    record = json.loads(run_cli("classify", clip, "--json", "--config", config).stdout)
    assert ("dog" in record["sounds"], list(record["probabilities"])) == (True, labels)
    assert not (tmp_path / "live.log").exists()

    other_model = write_bundled_variant(tmp_path / "other.tflite")
    overrides = ("--threshold", "dog=1", "--model", other_model)
    record = json.loads(run_cli("classify", clip, "--json", "--config", config, *overrides).stdout)
    assert "dog" not in record["sounds"]
    assert list(record["probabilities"]) == list(Classifier().labels)
