"""`listen` on files and pipes."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.cli import main
from tests.support.processes import (
    TIMEOUT_SECONDS,
    RunningCommand,
    assert_one_line_error,
    parse_json_lines,
    wait_until,
)
from tests.support.signals import (
    encode_pcm,
    encode_wav,
    generate_background_noise,
    write_bundled_variant,
    write_wav,
)
from tests.support.terminal import Terminal

RAW_PIPE_ARGUMENTS = ("listen", "--input", "-", "--rate", 16_000, "--json")


def feed_noise(listener, seconds):
    listener.write_stdin(encode_pcm(generate_background_noise(seconds)))


def test_file_wav_pipe_and_raw_pipe_give_the_same_decisions_as_the_api(run_cli, tmp_path):
    noise = generate_background_noise(8, 44_100)
    stereo = np.stack([noise, noise[::-1]], axis=1)
    clip_path = write_wav(tmp_path / "clip.wav", stereo, 44_100)
    stream = Classifier().stream(44_100)
    expected = stream.feed(read_audio(clip_path)[0]) + stream.finish()
    (tmp_path / "raw").write_bytes(encode_pcm(stereo))
    (tmp_path / "unsized.wav").write_bytes(encode_wav(stereo, 44_100, length=0))
    stdin_names_and_options = [
        ("raw", [clip_path]),
        ("unsized.wav", ["-"]),
        ("raw", ["-", "--rate", 44_100, "--channels", 2]),
        ("unsized.wav", [tmp_path / "raw", "--rate", 44_100, "--channels", 2]),
    ]
    for stdin_name, options in stdin_names_and_options:
        with (tmp_path / stdin_name).open("rb") as stdin:
            result = run_cli("listen", "--json", "--input", *options, stdin=stdin)
        records = parse_json_lines(result.stdout)
        assert result.returncode == 0
        assert np.diff([record["time"] for record in records]) == pytest.approx([2] * 3, abs=0.01)
        for record, decision in zip(records, expected, strict=True):
            assert (record["scene"], record["group"]) == (decision.scene, decision.group)
            assert record["probabilities"] == pytest.approx(decision.probabilities, abs=1e-5)


def test_changes_prints_one_line_for_digital_silence(run_cli, tmp_path):
    clip_path = write_wav(tmp_path / "mute.wav", np.zeros(16_000 * 9))
    result = run_cli("listen", "--input", clip_path, "--changes")
    assert result.stdout == "0:00:02  silence (no signal)\n"


def test_demo_marks_its_output_as_synthetic_and_gives_plausible_scenes(run_cli):
    result = run_cli("listen", "--demo", "--json")
    records = parse_json_lines(result.stdout)
    assert len(records) == 18
    assert all(record["synthetic"] and record["scene"] != "silence" for record in records)
    assert re.findall(r"synthetic (\w+)", result.stderr) == ["engine", "birdsong", "surf"]
    plausible_scenes = [{"bus", "car"}, {"park", "forest_path"}, {"beach"}]
    for index, record in enumerate(records):
        assert record["scene"] in {"uncertain", *plausible_scenes[index // 6]}


@pytest.mark.parametrize(
    ("samples", "message"),
    [(generate_background_noise(1), "too short"), (generate_background_noise(3) * np.nan, "NaN")],
    ids=["short", "nan"],
)
def test_short_or_non_finite_file_is_a_one_line_error(run_cli, tmp_path, samples, message):
    clip_path = write_wav(tmp_path / "bad.wav", samples, encoding="f32")
    assert_one_line_error(run_cli("listen", "--input", clip_path), message)


def test_once_prints_one_decision_after_ten_seconds_and_exits():
    with RunningCommand(*RAW_PIPE_ARGUMENTS, "--once", stdin=subprocess.PIPE) as listener:
        feed_noise(listener, 10.5)  # and the pipe stays open
        assert listener.wait() == 0
    assert [record["seconds"] for record in parse_json_lines("\n".join(listener.stdout_lines))] == [
        10
    ]


def test_every_on_a_file_reports_file_positions_and_logs_only_the_windows(run_cli, tmp_path):
    clip_path = write_wav(tmp_path / "clip.wav", generate_background_noise(75))
    log_path = tmp_path / "log"
    result = run_cli("listen", "--input", clip_path, "--every", 30, "--json", "--log", log_path)
    assert [record["seconds"] for record in parse_json_lines(result.stdout)] == [10, 40, 70]
    (totals,) = parse_json_lines(run_cli("history", log_path, "--json").stdout)
    assert sum(totals["scenes"].values()) == 30
    assert totals["gap_seconds"] == 40


@pytest.mark.parametrize(("threshold", "is_certain"), [(0, True), (1, False)])
def test_threshold_option_determines_whether_the_scene_is_uncertain(
    run_cli, tmp_path, threshold, is_certain
):
    clip_path = write_wav(tmp_path / "clip.wav", generate_background_noise(2))
    result = run_cli("listen", "--input", clip_path, "--json", "--threshold", threshold)
    assert (parse_json_lines(result.stdout)[0]["scene"] != "uncertain") == is_certain


def test_latin_1_terminal_gets_ascii_bars_and_escaped_characters(tmp_path):
    labels = tuple(f"厨é{label}" for label in Classifier().labels)
    model_path = write_bundled_variant(tmp_path / "model.tflite", labels=labels)
    clip_path = write_wav(tmp_path / "clip.wav", generate_background_noise(2))
    terminal = Terminal()
    env = {"TERM": "xterm", "PYTHONIOENCODING": "latin-1"}
    arguments = ("listen", "--input", clip_path, "--model", model_path)
    with RunningCommand(*arguments, stdout=terminal.file, env=env) as listener:
        assert listener.wait() == 0
    terminal.close()
    assert b"###" in terminal.received
    assert b"\\u53a8\xe9" in terminal.received
    assert b"\\u25" not in terminal.received  # the blocks of the bars


def test_main_on_windows_prints_a_one_line_error(monkeypatch, capsys):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(SystemExit, match="1"):
        main(["--help"])
    assert re.fullmatch("Error: .*Windows.*Linux.*\n", capsys.readouterr().err)


def test_demo_and_input_together_are_rejected(run_cli):
    assert_one_line_error(run_cli("listen", "--demo", "--input", "-"), "give one")


def test_standard_input_from_a_terminal_is_rejected(run_cli):
    terminal = Terminal()
    assert_one_line_error(run_cli(*RAW_PIPE_ARGUMENTS, stdin=terminal.file), "arecord")
    terminal.close()


def test_missing_portaudio_fails_for_a_microphone_but_not_for_a_file(run_cli, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    env = {"PYTHONPATH": str(tmp_path)}
    assert_one_line_error(run_cli("listen", "--wait", env=env), "apt install libportaudio2")
    clip_path = write_wav(tmp_path / "clip.wav", generate_background_noise(2))
    assert run_cli("listen", "--input", clip_path, env=env).returncode == 0


def test_terminal_output_shows_the_live_view(tmp_path):
    terminal = Terminal()
    clip_path = write_wav(tmp_path / "mute.wav", np.zeros(32_000))
    with RunningCommand(
        "listen", "--input", clip_path, stdout=terminal.file, env={"TERM": "xterm"}
    ) as listener:
        assert listener.wait() == 0
    terminal.close()
    assert all(
        text in terminal.get_screen_text() for text in ("SILENCE", "level", "history", "mute.wav")
    )


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda value: value.name
)
def test_signal_gives_exit_status_0_while_the_input_pipe_is_idle(signal_number):
    with RunningCommand(*RAW_PIPE_ARGUMENTS, stdin=subprocess.PIPE) as listener:
        feed_noise(listener, 3)
        wait_until(lambda: listener.stdout_lines)
        assert listener.stop(signal_number) == 0
        assert len(listener.stderr_lines) == 1


def test_closed_output_pipe_gives_exit_status_0():
    with (
        Path("/dev/zero").open("rb") as zeros,
        RunningCommand(*RAW_PIPE_ARGUMENTS, stdin=zeros, read_stdout=False) as listener,
    ):
        listener.process.stdout.readline()
        listener.process.stdout.close()
        assert listener.wait() == 0
        assert len(listener.stderr_lines) == 1


def test_piped_listener_has_two_threads_and_no_core_dumps_open_files_or_heavy_libraries(
    tmp_path, monkeypatch
):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    with RunningCommand(
        *RAW_PIPE_ARGUMENTS, stdin=subprocess.PIPE, cwd=tmp_path, env=env
    ) as listener:
        feed_noise(listener, 3)
        wait_until(lambda: listener.stdout_lines)
        proc_directory = Path(f"/proc/{listener.process.pid}")
        assert len(list((proc_directory / "task").iterdir())) == 2  # the second only reads the pipe
        assert re.search(r"Max core file size +0 +0", (proc_directory / "limits").read_text())
        assert int((proc_directory / "coredump_filter").read_text(), 16) == 0
        open_files = [str(link.readlink()) for link in (proc_directory / "fd").iterdir()]
        assert [name for name in open_files if not name.startswith(("pipe:", "/dev/null"))] == []
        assert not re.search("/(av|torch|scipy|tensorflow)/", (proc_directory / "maps").read_text())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("abstract", [False, True], ids=["path", "abstract"])
def test_systemd_receives_ready_after_a_decision_and_watchdog_pings_from_the_loop(
    tmp_path, abstract
):
    if abstract:
        notify_socket = f"@edge-asc-test-{os.getpid()}"
        bind_address = notify_socket.replace("@", "\0")
    else:
        notify_socket = bind_address = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(bind_address)
        systemd.settimeout(TIMEOUT_SECONDS)
        env = {"NOTIFY_SOCKET": notify_socket}
        with RunningCommand(*RAW_PIPE_ARGUMENTS, stdin=subprocess.PIPE, env=env) as listener:
            feed_noise(listener, 2)
            assert [systemd.recv(999) for _ in range(5)] == [b"WATCHDOG=1"] * 5
            feed_noise(listener, 0.5)
            assert systemd.recv(999).startswith(b"READY=1\nSTATUS=Listening: ")
            assert systemd.recv(999) == b"WATCHDOG=1"
            systemd.settimeout(1)
            with pytest.raises(TimeoutError):  # no audio, so no iteration of the loop
                systemd.recv(999)
