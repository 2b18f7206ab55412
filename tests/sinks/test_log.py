"""Writing the history log: `LogSink`, `LogFile` and `listen --log`."""

import json
import os
import resource
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Decision, EdgeAscError
from edge_asc.history.reader import read_log
from edge_asc.history.totals import Totals
from edge_asc.sinks.log import LogSink
from edge_asc.sinks.log_file import LogFile
from tests.support.listening import START_TIME
from tests.support.processes import RunningCommand, assert_one_line_error, wait_until
from tests.support.signals import RATE, encode_pcm, generate_background_noise


def create_decision(scene, sounds=(), level_db=-40.0):
    return Decision(
        scene=scene,
        confidence=0.9,
        probabilities={},
        group="indoor",
        level_db=level_db,
        sounds=list(sounds),
    )


def write_and_read_log(path, decisions, start_time=START_TIME):
    """Log one decision every 2 s, and return all entries of the file."""
    with LogSink(LogFile(path).append, 2.0) as sink:
        for count, decision in enumerate(decisions, 1):
            sink.on_decision(decision, start_time + 2 * count)
    return list(read_log(path))


def start_listener(log_path):
    arguments = ("listen", "--input", "-", "--rate", RATE, "--json", "--log", log_path)
    return RunningCommand(*arguments, stdin=subprocess.PIPE)


def feed_and_wait(listener, seconds):
    """Pipe `seconds` of noise to the listener, and wait for all but the last of its decisions."""
    expected_line_count = len(listener.stdout_lines) + seconds // 2 - 1
    listener.write_stdin(encode_pcm(generate_background_noise(seconds)))
    wait_until(lambda: len(listener.stdout_lines) >= expected_line_count)


def get_logged_seconds(run_cli, log_path):
    result = run_cli("history", log_path, "--json")
    assert result.stderr == ""
    return sum(json.loads(result.stdout)["scenes"].values())


def test_entry_ends_at_a_scene_change_and_after_a_minute(tmp_path):
    decisions = [
        *[create_decision("home", ["speech"], level_db=-30.0)] * 3,
        *[create_decision("home", level_db=-90.0)] * 27,
        *[create_decision("home")] * 5,
        create_decision("bus"),
    ]
    rows = [
        (entry.start - START_TIME, entry.seconds, entry.scene, entry.sounds, entry.level_db)
        for entry in write_and_read_log(tmp_path / "log", decisions)
    ]
    assert rows == [
        (0, 60, "home", {"speech": 6}, -40),
        (60, 10, "home", {}, -40),
        (70, 2, "bus", {}, -40),
    ]


@given(st.lists(st.tuples(st.sampled_from(["a", "厨房", "x=1,#"]), st.sets(st.sampled_from("b=")))))
def test_log_totals_count_every_second_once(tmp_path_factory, scene_sound_pairs):
    decisions = [create_decision(scene, sounds) for scene, sounds in scene_sound_pairs]
    totals = Totals(write_and_read_log(tmp_path_factory.mktemp("log") / "log", decisions))
    scenes = [decision.scene for decision in decisions]
    sounds = [sound for decision in decisions for sound in decision.sounds]
    assert totals.seconds_by_scene == {scene: 2 * scenes.count(scene) for scene in scenes}
    assert totals.seconds_by_sound == {sound: 2 * sounds.count(sound) for sound in sounds}
    assert totals.to_json_record()["gap_seconds"] == 0


@pytest.mark.parametrize(("jump_seconds", "gap_seconds"), [(3600, 3600), (-3600, 3580), (0.3, 0)])
def test_clock_jump_does_not_change_logged_durations(tmp_path, jump_seconds, gap_seconds):
    with LogSink(LogFile(tmp_path / "log").append, 2.0) as sink:
        for second in range(2, 22, 2):
            clock_offset = jump_seconds if second > 10 else 0
            sink.on_decision(create_decision("home"), START_TIME + second + clock_offset)
    totals = Totals(read_log(tmp_path / "log"))
    assert totals.seconds_by_scene == {"home": 20}
    assert totals.to_json_record()["gap_seconds"] == gap_seconds


def test_log_of_a_day_with_a_scene_change_at_every_decision_is_under_1_mb(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
    sounds = ["speech", "music", "water", "appliance", "typing", "birds", "dog", "baby"]
    cycle = [create_decision(scene, sounds) for scene in ("residential_area", "cafe_restaurant")]
    entries = write_and_read_log(tmp_path / "log", cycle * 21_600)
    assert sum(entry.seconds for entry in entries) == 86_400
    assert (tmp_path / "log").stat().st_size < 1_000_000


def test_log_truncated_at_any_byte_can_be_appended_to_and_read(tmp_path):
    path = tmp_path / "log"
    write_and_read_log(path, [create_decision("home"), create_decision("bus", ["dog"], -41)])
    content = path.read_bytes()
    for length in range(len(content) - 1):
        zero_padding = bytes(50 if length % 2 else 0)  # a power cut can leave zeros at the end
        path.write_bytes(content[:length] + zero_padding)
        entries = write_and_read_log(path, [create_decision("park")], START_TIME + 600)
        assert [entry.scene for entry in entries] in (["park"], ["home", "park"])


def test_log_file_rejects_another_kind_of_file_and_a_directory(tmp_path):
    (tmp_path / "notes").write_text("my notes\n")
    with pytest.raises(EdgeAscError, match="is not a log"):
        LogFile(tmp_path / "notes")
    with pytest.raises(EdgeAscError, match="cannot write"):
        LogFile(tmp_path)
    assert (tmp_path / "notes").read_text() == "my notes\n"


def test_log_file_is_recreated_after_rotation(tmp_path):
    with LogSink(LogFile(tmp_path / "log").append, 2.0) as sink:
        (tmp_path / "log").rename(tmp_path / "log.1")
        sink.on_decision(create_decision("home"), START_TIME)
    assert [entry.scene for entry in read_log(tmp_path / "log")] == ["home"]


def test_second_listener_on_one_log_is_rejected_even_after_rotation(run_cli, tmp_path):
    log_path = tmp_path / "log"
    second_listener = ("listen", "--demo", "--log", log_path)
    with start_listener(log_path) as listener:
        feed_and_wait(listener, 4)
        assert_one_line_error(run_cli(*second_listener), "another listener")
        log_path.rename(tmp_path / "log.1")
        feed_and_wait(listener, 70)
        assert_one_line_error(run_cli(*second_listener), "another listener")
        listener.stop(signal.SIGKILL)
    assert run_cli(*second_listener, "--once").returncode == 0


def test_sigkill_loses_at_most_one_minute_of_the_log(run_cli, tmp_path):
    with start_listener(tmp_path / "log") as listener:
        feed_and_wait(listener, 170)
        listener.stop(signal.SIGKILL)
    assert 168 - 60 <= get_logged_seconds(run_cli, tmp_path / "log") <= 168


def test_full_disk_is_reported_once_and_entries_are_written_later(run_cli, tmp_path):
    log_path = tmp_path / "log"
    with start_listener(log_path) as listener:

        def limit_file_size(max_bytes):
            limits = (max_bytes, resource.RLIM_INFINITY)
            resource.prlimit(listener.process.pid, resource.RLIMIT_FSIZE, limits)

        feed_and_wait(listener, 10)
        limit_file_size(log_path.stat().st_size + 20)  # only part of a line fits
        feed_and_wait(listener, 200)
        assert get_logged_seconds(run_cli, log_path) < 10
        limit_file_size(resource.RLIM_INFINITY)
        listener.process.stdin.close()
        assert listener.wait() == 0
    assert sum("cannot write" in line for line in listener.stderr_lines) == 1
    assert get_logged_seconds(run_cli, log_path) == 210
