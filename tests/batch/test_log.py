"""Tests of `classify --log`, which only ever appends."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from edge_asc.history.writer import open_locked_log
from tests.support.processes import assert_one_line_error
from tests.support.recorders import build_audiomoth_chunk, write_recorder_wav

HISTORY_SAMPLES = Path(__file__).parents[1] / "history"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "all.log"


@pytest.fixture
def get_logged_seconds(run_cli, log):
    """A function that returns the total scene seconds that `history` reports for the log."""
    return lambda: sum(json.loads(run_cli("history", log, "--json").stdout)["scenes"].values())


def write_recording(directory, day, zone="UTC"):
    """Write a 3 s AudioMoth recording of that day of March 2026, and return its path."""
    directory.mkdir(exist_ok=True)
    header = build_audiomoth_chunk(f"21:30:00 {day:02}/03/2026 ({zone})")
    return write_recorder_wav(directory / f"202603{day:02}_213000.WAV", header)


def test_second_run_appends_and_skips_a_moved_recording(run_cli, tmp_path, log, get_logged_seconds):
    first = write_recording(tmp_path / "week1", 1)
    run_cli("classify", first, "--log", log)
    first_content = log.read_bytes()
    write_recording(tmp_path / "week2", 8)
    shutil.move(first, tmp_path / "week2")
    result = run_cli("classify", tmp_path / "week2", "--log", log, "--force")
    assert result.returncode == 0
    assert f"already has {tmp_path}/week2/{first.name}, and" in result.stderr
    assert log.read_bytes().startswith(first_content)
    assert get_logged_seconds() == 6


def test_other_recorder_with_the_same_name_and_time_is_rejected(run_cli, tmp_path, log):
    run_cli("classify", write_recording(tmp_path / "pond", 1), "--log", log)
    content = log.read_bytes()
    result = run_cli("classify", write_recording(tmp_path / "wood", 1, "UTC+0"), "--log", log)
    assert (result.returncode, log.read_bytes()) == (1, content)
    assert "give each recorder its own log" in result.stderr


@pytest.mark.parametrize("sample", ["format-1/history.log", "format-2/history.log"])
def test_classify_appends_to_a_log_written_by_listen(
    run_cli, tmp_path, log, get_logged_seconds, sample
):
    shutil.copy(HISTORY_SAMPLES / sample, log)
    seconds_before = get_logged_seconds()
    assert run_cli("classify", write_recording(tmp_path, 1), "--log", log).returncode == 0
    assert get_logged_seconds() == seconds_before + 3


def test_recording_in_a_frozen_log_is_not_appended_again(
    run_cli, tmp_path, log, get_logged_seconds
):
    shutil.copy(HISTORY_SAMPLES / "format-2/classify.log", log)
    path = tmp_path / "20260301_213000Z.wav"
    result = run_cli("classify", write_recorder_wav(path, pcm=bytes(96000)), "--log", log)
    assert (result.returncode, "already has" in result.stderr) == (0, True)
    assert get_logged_seconds() == 3


def test_closed_pipe_does_not_stop_the_log(edge_asc_command, tmp_path, log, get_logged_seconds):
    recordings = [write_recording(tmp_path, day) for day in (1, 2, 3)]
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*edge_asc_command, "classify", *recordings, "--log", log]
    result = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (0, b"")
    assert get_logged_seconds() == 9


def test_log_is_unchanged_if_the_disk_is_full_or_the_log_is_locked(run_cli, tmp_path, log):
    shutil.copy(HISTORY_SAMPLES / "format-2/history.log", log)
    content = log.read_bytes()
    command = ("classify", write_recording(tmp_path, 1), "--log", log)
    limit = (len(content) + 10,) * 2
    result = run_cli(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert (result.returncode, "make room" in result.stderr) == (1, True)
    with open_locked_log(log):
        assert_one_line_error(run_cli(*command), "another listener")
    assert log.read_bytes() == content
