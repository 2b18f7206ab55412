"""Tests of the wheel, installed with no extras outside the checkout."""

import subprocess
import sys

import numpy as np
import pytest

from edge_asc import Classifier
from tests.support.checkout import build_wheel, install_in_new_venv
from tests.support.exports import (
    EXPORT_TARGETS,
    SAMPLE_RATE,
    score_clips_in_mediapipe,
    score_clips_in_micro,
)
from tests.support.processes import parse_json_lines
from tests.support.signals import generate_noise, write_wav

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def noise_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "noise.wav"
    return write_wav(path, generate_noise(6, rate=48_000), 48_000)


@pytest.fixture(scope="module")
def run_installed(wheel_path, tmp_path_factory):
    """A function that runs an executable of a new venv that contains only the wheel."""
    directory = tmp_path_factory.mktemp("installed")
    bin_directory = install_in_new_venv(sys.executable, directory / "venv", wheel_path)

    def run_executable(name, *arguments):
        command = [bin_directory / name, *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)

    return run_executable


def parse_decisions(result):
    assert result.returncode == 0, result.stderr
    return parse_json_lines(result.stdout)


def test_wheel_installs_no_training_library(run_installed):
    names = ("numpy", "torch", "tensorflow", "scipy")
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    assert run_installed("python", "-c", code).stdout.split() == ["numpy"]


def test_installed_classify_matches_checkout(run_installed, run_cli, noise_path):
    (expected,) = parse_decisions(run_cli("classify", "--json", noise_path))
    (actual,) = parse_decisions(run_installed("edge-asc", "classify", "--json", noise_path))
    assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=0.02)


@pytest.mark.parametrize("source", ["file", "demo"])
def test_installed_listen_prints_normalised_probabilities(run_installed, noise_path, source):
    options = ["--input", noise_path] if source == "file" else ["--demo"]
    decisions = parse_decisions(run_installed("edge-asc", "listen", "--json", *options))
    assert len(decisions) >= 2
    for decision in decisions:
        assert sum(decision["probabilities"].values()) == pytest.approx(1, abs=0.01)


def test_installed_export_runs_in_mediapipe_and_micro(run_installed, tmp_path):
    for target in EXPORT_TARGETS:
        result = run_installed("edge-asc", "export", "--for", target, "-o", tmp_path / target)
        assert result.returncode == 0, result.stderr
    clip = np.float32(np.random.default_rng(0).normal(0, 0.03, 2 * SAMPLE_RATE))
    expected = list(Classifier().classify(clip, SAMPLE_RATE).probabilities.values())

    _, (mediapipe_scores,) = score_clips_in_mediapipe(tmp_path / "mediapipe", [clip])
    (micro_scores,) = score_clips_in_micro(tmp_path / "micro", [clip])

    for scores in (mediapipe_scores, micro_scores):
        np.testing.assert_allclose(scores[:, : len(expected)], [expected], atol=0.2)


def test_help_lists_commands_whose_extras_are_missing(run_installed):
    assert "quantize" in run_installed("edge-asc", "--help").stdout


def test_mqtt_option_names_its_missing_extra(run_installed, noise_path):
    result = run_installed("edge-asc", "listen", "--input", noise_path, "--mqtt", "127.0.0.1:1")
    assert result.returncode == 1
    assert "[mqtt]" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_wheel_accepts_python_3_14_and_rejects_3_15(run_installed, wheel_path, tmp_path):
    download = ["-m", "pip", "download", "--no-deps", "--no-index", "-d", tmp_path, wheel_path]
    assert run_installed("python", *download, "--python-version", "3.14").returncode == 0
    assert "<3.15" in run_installed("python", *download, "--python-version", "3.15").stderr
