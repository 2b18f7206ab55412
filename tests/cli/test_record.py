"""Tests of `edge-asc record`, through real PortAudio."""

import os
import resource
import signal

import numpy as np
import pytest

from benchmarks.timing.pulse_rig import PulseRig
from edge_asc.audio.files import read_audio
from tests.support.processes import (
    RunningCommand,
    assert_one_line_error,
    create_alsa_environment,
    define_unpaced_device,
    needs_portaudio,
    wait_until,
)
from tests.support.signals import (
    create_pitch_classifier,
    encode_pcm,
    generate_scene_audio,
    write_wav,
)
from tests.support.terminal import Terminal

pytestmark = needs_portaudio


def test_record_saves_exact_samples_in_label_directory(run_cli, tmp_path):
    stereo = np.stack(
        [generate_scene_audio("bus", 5, 48_000), generate_scene_audio("park", 5, 48_000)], axis=1
    )
    (tmp_path / "raw").write_bytes(encode_pcm(stereo, "f32"))
    env = create_alsa_environment(tmp_path, default=define_unpaced_device(tmp_path / "raw"))
    output_directory = tmp_path / "places"
    results = [
        run_cli("record", "Living Room/2", output_directory, "--seconds", 3, *options, env=env)
        for options in ([], ["--channel", 1])
    ]
    paths = [output_directory / result.stdout.split("places/")[1].strip() for result in results]
    assert set(paths) == set((output_directory / "living_room_2").iterdir())
    np.testing.assert_allclose(read_audio(paths[0])[0], stereo[:144_000], atol=1e-6)
    np.testing.assert_allclose(read_audio(paths[1])[0], stereo[:144_000, 1:], atol=1e-6)


@pytest.mark.parametrize(("ending", "exit_status"), [("ctrl-c", 0), ("kill", -9), ("unplug", 1)])
def test_recording_is_kept_after_interrupt_kill_or_unplug(tmp_path, ending, exit_status):
    terminal = Terminal()
    output_directory = tmp_path / "places"
    with PulseRig() as audio_server:
        audio_server.play(
            write_wav(tmp_path / "park.wav", np.tile(generate_scene_audio("park", 10), 9))
        )
        with RunningCommand(
            "record", "park", output_directory, env=audio_server.env, stderr=terminal.file
        ) as recorder:
            wait_until(lambda: b"0:00:01 of 0:01:00" in terminal.received)
            if ending == "unplug":
                audio_server.unplug()
                assert recorder.wait() == exit_status
            else:
                signal_number = signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL
                assert recorder.stop(signal_number) == exit_status
    terminal.close()
    (recording,) = (output_directory / "park").iterdir()
    samples, rate = read_audio(recording)
    assert len(samples) >= rate
    assert create_pitch_classifier(25).classify(samples, rate).scene == "park"
    assert b"dBFS" in terminal.received
    assert ending == "kill" or str(recording) in terminal.received.decode() + "".join(
        recorder.stdout_lines
    )


def test_record_saves_nothing_for_silence_or_invalid_label(run_cli, tmp_path):
    env = create_alsa_environment(tmp_path, default=define_unpaced_device("/dev/zero"))
    output_directory = tmp_path / "places"
    result = run_cli("record", "hall", output_directory, "--seconds", 2, env=env)
    assert result.returncode == 1
    assert "only digital silence" in result.stderr
    assert_one_line_error(
        run_cli("record", "../up", output_directory, env=env), "cannot be a label"
    )
    assert not list(output_directory.iterdir())


@pytest.mark.parametrize("command", [("record", "hall", "places"), ("doctor",), ("listen",)])
def test_busy_microphone_error_suggests_stopping_the_service(run_cli, tmp_path, command):
    """PortAudio does not list a busy device, so an empty ALSA configuration simulates one."""
    systemctl = tmp_path / "systemctl"
    systemctl.write_text('#!/bin/sh\n[ "$*" = "is-active --quiet edge-asc.service" ]\n')
    systemctl.chmod(0o755)
    env = create_alsa_environment(tmp_path) | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = run_cli(*command, env=env, cwd=tmp_path)
    assert result.returncode == 1
    assert "sudo systemctl stop edge-asc" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("max_file_bytes", "expected_text"), [(250_000, "the first 4 s are kept"), (10, "nothing")]
)
def test_full_disk_error_names_file_and_saved_duration(
    run_cli, tmp_path, max_file_bytes, expected_text
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    source = write_wav(tmp_path / "park.wav", generate_scene_audio("park", 10))
    result = run_cli("record", "park", tmp_path, "--input", source, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert f"cannot write {tmp_path}/park/2" in result.stderr
    assert expected_text in result.stderr.splitlines()[-1]
    lengths = [len(read_audio(recording)[0]) for recording in tmp_path.glob("park/*")]
    assert lengths == ([] if expected_text == "nothing" else [64_000])
