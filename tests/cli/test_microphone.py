"""`listen` through real PortAudio."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

from benchmarks.timing.pulse_rig import PulseRig
from edge_asc import Classifier
from edge_asc.audio.discovery import find_audio_files
from edge_asc.audio.files import read_audio
from edge_asc.sinks.mqtt.identity import Identity
from tests.support.mosquitto import Mosquitto
from tests.support.processes import (
    TIMEOUT_SECONDS,
    RunningCommand,
    assert_one_line_error,
    create_alsa_environment,
    define_unpaced_device,
    needs_portaudio,
    wait_until,
)
from tests.support.signals import encode_pcm, generate_background_noise, write_wav

pytestmark = needs_portaudio


@pytest.fixture(scope="module")
def noise_path(tmp_path_factory):
    """A WAV file with two minutes of background noise."""
    samples = np.tile(generate_background_noise(10), 12)
    return write_wav(tmp_path_factory.mktemp("noise") / "noise.wav", samples)


def test_real_clip_through_a_microphone_gets_the_same_scene_as_classify(
    run_cli, shared_data, tmp_path
):
    classifier = Classifier()
    clips = find_audio_files(shared_data / "tut2016-audio")[::9]
    clip = max(clips, key=lambda path: classifier.classify(*read_audio(path)).confidence)
    expected = json.loads(run_cli("classify", clip, "--json").stdout)
    samples, rate = read_audio(clip)
    # Looped, so that any ten seconds of listening hold the whole clip.
    looped = write_wav(tmp_path / "looped.wav", np.tile(samples, (6, 1)), rate, "s24")
    with PulseRig() as audio_server:
        audio_server.play(looped)
        with RunningCommand("listen", "--json", env=audio_server.env) as listener:
            actual = listener.wait_for_decisions(5)[-1]
            assert listener.stop() == 0
    assert actual["scene"] == expected["scene"]
    assert actual["scene"] in classifier.labels
    assert actual["confidence"] == pytest.approx(expected["confidence"], abs=0.2)


def test_wait_recovers_from_a_late_microphone_and_from_unplugging(noise_path, tmp_path):
    with (
        PulseRig(plugged=False) as audio_server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(TIMEOUT_SECONDS)
        env = audio_server.env | {"NOTIFY_SOCKET": str(tmp_path / "notify")}
        with RunningCommand("listen", "--json", "--wait", env=env) as listener:
            assert systemd.recv(999).startswith(b"READY=1\nSTATUS=Waiting")
            assert systemd.recv(999) == b"WATCHDOG=1"
            listener.wait_for_message("Waiting for audio: no microphone")
            audio_server.plug()
            (before,) = listener.wait_for_decisions()
            audio_server.unplug()
            listener.wait_for_message("Waiting for audio: no audio is arriving")
            listener.wait_for_message("is gone; plug it in again")
            audio_server.plug()
            audio_server.play(noise_path)
            listener.wait_for_message("Listening to default (48 kHz, 2 channels)")
            (after,) = listener.wait_for_decisions()
            assert listener.stop(signal.SIGINT) == 0
    assert before["scene"] == "silence" != after["scene"]
    assert after["time"] - before["time"] > after["seconds"] - before["seconds"] + 2
    assert all(
        line.startswith(("Waiting for audio", "Listening to")) for line in listener.stderr_lines
    )


def test_listener_waits_for_a_stalled_microphone_without_the_wait_option():
    with (
        PulseRig() as audio_server,
        RunningCommand("listen", "--json", env=audio_server.env) as listener,
    ):
        listener.wait_for_message("Listening to")
        audio_server.stall()
        listener.wait_for_message("Waiting for audio: no audio is arriving")
        audio_server.resume()
        listener.wait_for_message("Listening to")
        assert listener.wait_for_decisions()[0]["scene"] == "silence"
        assert listener.stop() == 0


@pytest.mark.parametrize("device", [[], ["--device", "DEF"]], ids=["default", "named"])
def test_listener_re_executes_itself_when_portaudio_hangs(device):
    with (
        PulseRig() as audio_server,
        RunningCommand("listen", "--json", *device, env=audio_server.env) as listener,
    ):
        listener.wait_for_message("Listening to")
        audio_server.stall()  # closing a stream now never returns
        listener.wait_for_message("PortAudio is not responding")
        listener.wait_for_message("Waiting for audio: the audio system is slow")
        audio_server.resume()
        assert listener.wait_for_decisions()[0]["scene"] == "silence"
        audio_server.stall()
        assert listener.stop() == 0


def is_recording(audio_server):
    """Return whether any client has a recording stream on the server."""
    command = ["pactl", "list", "short", "source-outputs"]
    return bool(subprocess.check_output(command, env=os.environ | audio_server.env).strip())


def test_listening_switch_releases_the_microphone_and_opens_it_again(noise_path, tmp_path):
    command_topic = Identity().get_topic("listening/set")
    with PulseRig() as audio_server, Mosquitto(tmp_path) as broker:
        audio_server.play(noise_path)
        subscriber = broker.create_subscriber()
        env = audio_server.env | {"STATE_DIRECTORY": str(tmp_path)}
        with RunningCommand("listen", "--json", "--mqtt", broker.url, env=env) as listener:
            subscriber.wait_for_availability("online")
            assert is_recording(audio_server)
            subscriber.publish(command_topic, "OFF")
            listener.wait_for_message("listening is paused")
            assert not is_recording(audio_server)
            subscriber.wait_for_availability("offline")
            subscriber.publish(command_topic, "ON")
            subscriber.wait_for_availability("online")
            assert listener.stop() == 0


def test_every_releases_the_microphone_between_windows_and_pings_the_watchdog(noise_path, tmp_path):
    with PulseRig() as audio_server, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        audio_server.play(noise_path)
        env = audio_server.env | {"NOTIFY_SOCKET": str(tmp_path / "notify")}
        with RunningCommand("listen", "--json", "--every", 18, env=env) as listener:
            wait_until(lambda: is_recording(audio_server))
            (first,) = listener.wait_for_decisions()
            wait_until(lambda: not is_recording(audio_server))
            (second,) = listener.wait_for_decisions()
            assert listener.stop() == 0
        assert systemd.recv(999) == b"WATCHDOG=1"
    assert (first["seconds"], second["seconds"]) == (10, 20)
    assert second["time"] - first["time"] > 14
    assert len(listener.stderr_lines) == 1


def test_once_fails_when_the_microphone_is_unplugged():
    with (
        PulseRig() as audio_server,
        RunningCommand("listen", "--once", env=audio_server.env) as listener,
    ):
        listener.wait_for_message("Listening to")
        audio_server.unplug()
        assert listener.wait() == 1
    assert "no audio is arriving" in listener.stderr_lines[-1]


def create_unpaced_microphone(directory, channels=2, slave="type null"):
    """Return an environment whose only microphone, `fast`, runs faster than real time."""
    samples = np.tile(generate_background_noise(5, 48_000)[:, None], channels)
    (directory / "raw").write_bytes(encode_pcm(samples, "f32") * 3)
    return create_alsa_environment(directory, fast=define_unpaced_device(directory / "raw", slave))


def is_blocked_on_output(listener):
    """Return True if the listener's 4096-byte output pipe cannot hold another line."""
    max_line_bytes = 1200  # A JSON line has a probability for each scene and each sound.
    unread_bytes = fcntl.ioctl(listener.process.stdout, termios.FIONREAD, bytes(4))
    return int.from_bytes(unread_bytes, sys.byteorder) > 4096 - max_line_bytes


def test_blocked_output_drops_audio_reports_the_amount_and_recovers(tmp_path):
    options = {"env": create_unpaced_microphone(tmp_path), "read_stdout": False, "pipesize": 4096}
    with RunningCommand("listen", "--json", "--device", "fast", **options) as listener:
        listener.wait_for_message("Listening to")
        wait_until(lambda: is_blocked_on_output(listener))
        listener.start_reading_stdout()
        assert "s in all" in listener.wait_for_message("Dropped")
        resumed_at = time.time()
        wait_until(lambda: listener.wait_for_decisions()[0]["time"] > resumed_at)
        assert listener.stop() == 0


def test_sigterm_gives_exit_status_0_while_output_is_blocked(tmp_path):
    options = {"env": create_unpaced_microphone(tmp_path), "read_stdout": False, "pipesize": 4096}
    with RunningCommand("listen", "--json", "--device", "fast", **options) as listener:
        wait_until(lambda: is_blocked_on_output(listener))
        assert listener.stop() == 0


def test_device_with_a_fixed_channel_count_is_opened_with_that_count(tmp_path):
    bindings = "".join(f"bindings.{n} {{ slave a; channel {n} }};" for n in range(4))
    four_channel_slave = f"type multi; slaves.a {{ pcm {{ type null }}; channels 4 }}; {bindings}"
    env = create_unpaced_microphone(tmp_path, 4, four_channel_slave)
    with RunningCommand("listen", "--json", "--device", "FAST", env=env) as listener:
        listener.wait_for_message("Listening to fast (44.1 kHz, 4 channels)")
        first_line = wait_until(lambda: listener.stdout_lines)[0]
    assert json.loads(first_line)["level_db"] == pytest.approx(-26, abs=1)


def test_missing_microphone_is_a_one_line_error_with_no_fallback(run_cli, tmp_path):
    result = run_cli("listen", "--device", "USB", env=create_unpaced_microphone(tmp_path))
    assert_one_line_error(result, "no microphone matches 'USB'", "'fast'")
    for command_name in ("listen", "devices"):
        result = run_cli(command_name, env=create_alsa_environment(tmp_path))
        assert_one_line_error(result, "plug one in", "--demo")


def test_devices_lists_inputs_as_text_and_json(run_cli, tmp_path):
    env = create_alsa_environment(tmp_path, other="type null", default="type null")
    assert run_cli("devices", env=env).stdout.splitlines() == [
        "  other (48 kHz, 2 channels)",
        "* default (48 kHz, 2 channels)",
    ]
    devices = json.loads(run_cli("devices", "--json", env=env).stdout)
    assert devices[1] == {"name": "default", "rate": 48_000, "channels": 2, "default": True}
