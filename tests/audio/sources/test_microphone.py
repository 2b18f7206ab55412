"""Microphone capture: restricted formats, sound servers that switch sources, and reopening."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.timing.pulse_rig import PulseRig
from edge_asc.audio.files import read_audio
from edge_asc.audio.sources import sound_server
from tests.support.pipewire import PipeWireRig
from tests.support.processes import (
    RunningCommand,
    assert_one_line_error,
    create_alsa_environment,
    needs_portaudio,
    wait_until,
)
from tests.support.signals import create_pitch_classifier, generate_scene_audio, write_wav

SWITCH_WHILE_CLOSED_SCRIPT = """
import subprocess, sys
from edge_asc.audio.sources.microphone import Microphone

microphone = Microphone()
for attempt in range(4):
    if attempt == 3:
        subprocess.run(["pactl", "unload-module", sys.argv[1]])
    source = iter(microphone)
    print(repr(next(source)))
    next(source)
    source.close()
"""

REOPEN_SCRIPT = """
import os, subprocess
from edge_asc.audio.sources.microphone import Microphone

microphone = Microphone()
for _ in range(2):
    source = iter(microphone)
    for step in (lambda: (next(source), next(source)), source.close):
        step()
        print(subprocess.check_output("pactl list short source-outputs".split()).count(b"\\n"))
"""


@pytest.fixture
def fake_cards_env(tmp_path):
    """Environment variables that replace `sounddevice` with `fake_sounddevice`."""
    shutil.copy(
        Path(__file__).parents[2] / "support/fake_sounddevice.py", tmp_path / "sounddevice.py"
    )
    return create_alsa_environment(tmp_path) | {
        "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    }


@pytest.mark.parametrize(
    "expected_format",
    ["Speakerphone: USB (hw:1,0) (16 kHz, mono)", "S24 HAT: I2S (hw:2,0) (48 kHz, mono)"],
)
def test_card_is_opened_in_a_format_that_it_can_capture(run_cli, fake_cards_env, expected_format):
    result = run_cli("listen", "--once", "--device", expected_format[:7], env=fake_cards_env)
    assert (result.returncode, result.stdout.count("\n")) == (0, 1)
    assert expected_format in result.stderr
    assert expected_format in run_cli("devices", env=fake_cards_env).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_rate"),
    [
        (["listen", "--once", "--device", "Webcam"], "16 kHz"),
        (["doctor", "--device", "Webcam"], "16 kHz"),
        (["listen", "--once", "--device", "Webcam", "--rate", 48_000], "48 kHz"),
        (["listen", "--once", "--device", "Dongle"], "48 kHz"),
    ],
)
def test_usb_card_is_opened_at_the_model_rate_if_it_supports_it(
    run_cli, fake_cards_env, arguments, expected_rate
):
    result = run_cli(*arguments, env=fake_cards_env)
    assert f"({expected_rate}, mono)" in result.stdout + result.stderr


def test_unsupported_requested_rate_is_an_error(run_cli, fake_cards_env):
    result = run_cli("listen", "--device", "Speakerphone", "--rate", 48_000, env=fake_cards_env)
    assert_one_line_error(result, "invalid sample rate", "leave out --rate")


@needs_portaudio
def test_suggested_alsa_config_fixes_an_unsupported_sample_format(run_cli, tmp_path):
    env = create_alsa_environment(
        tmp_path, odd="type mulaw; slave { pcm { type null }; format S16_LE }"
    )
    result = run_cli("listen", "--device", "odd", env=env)
    assert_one_line_error(result, "format not supported", "--device converted")
    line = result.stderr.partition("add the line ")[2].partition(" to /etc")[0]
    with Path(env["ALSA_CONFIG_PATH"]).open("a") as config:
        config.write(f"\n{line}\n")
    with RunningCommand("listen", "--json", "--device", "converted", env=env) as listener:
        assert listener.wait_for_decisions()


@pytest.fixture(params=["pulseaudio", "pipewire"])
def audio_server(request):
    """A sound server with one sink, named room, and no microphone."""
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    with PipeWireRig() if request.param == "pipewire" else PulseRig() as audio_server:
        del audio_server.env["PULSE_SOURCE"]
        yield audio_server


def run_pactl(audio_server, arguments):
    return subprocess.check_output(
        ["pactl", *arguments.split()], env=audio_server.env, text=True
    ).strip()


def add_microphone(audio_server, name):
    """Add a default microphone, and return the index of the module to unload to remove it."""
    module = run_pactl(
        audio_server, f"load-module module-remap-source source_name={name} master=room.monitor"
    )
    wait_until(lambda: f"\t{name}\t" in run_pactl(audio_server, "list short sources"))
    run_pactl(audio_server, f"set-default-source {name}")
    wait_until(lambda: run_pactl(audio_server, "get-default-source") == name)
    return module


@needs_portaudio
def test_commands_reject_a_monitor_as_the_default_source(run_cli, audio_server, tmp_path):
    expected_error = "no default microphone, only 'room.monitor'"
    for command in (["listen"], ["record", "hall", tmp_path / "recordings"]):
        assert_one_line_error(
            run_cli(*command, env=audio_server.env), expected_error, "--device room.monitor"
        )
    assert not (tmp_path / "recordings").exists()
    doctor = run_cli("doctor", env=audio_server.env)
    assert doctor.returncode == 1 and expected_error in doctor.stdout
    with RunningCommand("listen", "--json", "--wait", env=audio_server.env) as listener:
        listener.wait_for_message(expected_error)
        assert not listener.stdout_lines
        add_microphone(audio_server, "usb")
        listener.wait_for_message("Listening to")
        listener.wait_for_decisions()


@needs_portaudio
def test_listen_captures_a_monitor_that_is_named_explicitly(run_cli, audio_server, tmp_path):
    run_pactl(audio_server, "load-module module-null-sink sink_name=hall")
    run_pactl(audio_server, "load-module module-remap-source source_name=usb master=hall.monitor")
    run_pactl(audio_server, "set-default-source usb")
    audio_server.play(write_wav(tmp_path / "park.wav", generate_scene_audio("park", 60)))
    with RunningCommand(
        "listen", "--json", "--device", "room.monitor", env=audio_server.env
    ) as listener:
        assert listener.wait_for_decisions(2)[1]["scene"] != "silence"
    assert_one_line_error(run_cli("listen", "--device", "attic.monitor", env=audio_server.env))


@needs_portaudio
def test_listen_waits_on_a_switch_to_a_monitor_and_reports_a_switch_to_a_microphone(audio_server):
    module = add_microphone(audio_server, "usb")
    with RunningCommand("listen", "--json", env=audio_server.env) as listener:
        listener.wait_for_decisions()
        run_pactl(audio_server, f"unload-module {module}")
        listener.wait_for_message(
            "Waiting for audio: the sound server has replaced 'usb' with 'room.mon"
        )
        module = add_microphone(audio_server, "usb")
        listener.wait_for_message("Listening to default (48 kHz")
        add_microphone(audio_server, "webcam")
        run_pactl(audio_server, f"unload-module {module}")
        listener.wait_for_message("Listening to default, which is now webcam")
        listener.wait_for_decisions()
        assert listener.stop() == 0


@needs_portaudio
@pytest.mark.parametrize("substitute", ["speakers.monitor", "webcam"])
def test_record_stops_before_audio_from_a_substituted_source(audio_server, tmp_path, substitute):
    run_pactl(audio_server, "load-module module-null-sink sink_name=speakers")
    run_pactl(
        audio_server, "load-module module-remap-source source_name=webcam master=speakers.monitor"
    )
    add_microphone(audio_server, "usb")
    audio_server.play(write_wav(tmp_path / "park.wav", generate_scene_audio("park", 60)))
    play_command = [
        "paplay",
        "-d",
        "speakers",
        write_wav(tmp_path / "bus.wav", generate_scene_audio("bus", 60) * 5),
    ]
    with (
        subprocess.Popen(play_command, env=audio_server.env) as player,
        RunningCommand("record", "park", tmp_path / "recordings", env=audio_server.env) as recorder,
    ):
        wait_until(lambda: sum(f.stat().st_size for f in tmp_path.glob("recordings/*/*")) > 500_000)
        run_pactl(audio_server, f"set-default-source {substitute}")
        status = recorder.wait()
        player.kill()
    (recording,) = tmp_path.glob("recordings/*/*")
    assert status == 1
    assert substitute in recorder.stderr_lines[-1] and str(recording) in recorder.stderr_lines[-1]
    samples, rate = read_audio(recording)
    assert create_pitch_classifier(25).classify(samples[-round(0.6 * rate) :], rate).scene == "park"
    assert np.abs(samples).max() < 0.4


@needs_portaudio
def test_microphone_detects_a_source_switched_while_it_was_closed(audio_server):
    script = [sys.executable, "-c", SWITCH_WHILE_CLOSED_SCRIPT, add_microphone(audio_server, "usb")]
    events = subprocess.check_output(
        script, env=audio_server.env, timeout=60, text=True
    ).splitlines()
    assert [event.partition("(")[0] for event in events] == ["StreamStart"] * 3 + [
        "SourceUnavailable"
    ]
    assert "has replaced 'usb'" in events[-1]


@needs_portaudio
@pytest.mark.parametrize("audio_server", ["pipewire"], indirect=True)
def test_source_tracker_follows_a_native_pipewire_stream(audio_server, monkeypatch):
    """pw-record replaces PipeWire's ALSA plugin, which Debian cannot install with PulseAudio."""
    module = add_microphone(audio_server, "usb")
    with subprocess.Popen(
        ["pw-record", "-"], env=audio_server.env, stdout=subprocess.DEVNULL
    ) as recorder:
        try:
            monkeypatch.setattr(sound_server, "os", SimpleNamespace(getpid=lambda: recorder.pid))
            for name in ("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "PULSE_SERVER"):
                monkeypatch.setenv(name, audio_server.env[name])
            tracker = sound_server.ServerSourceTracker()
            wait_until(lambda: tracker.name == "usb")
            run_pactl(audio_server, f"unload-module {module}")
            wait_until(lambda: tracker.name == "room.monitor")
        finally:
            recorder.kill()


@needs_portaudio
def test_closing_the_source_releases_the_microphone_and_it_can_be_reopened():
    with PulseRig() as audio_server:
        stream_counts = subprocess.check_output(
            [sys.executable, "-c", REOPEN_SCRIPT], env=audio_server.env, timeout=60
        )
    assert stream_counts.split() == [b"1", b"0", b"1", b"0"]
