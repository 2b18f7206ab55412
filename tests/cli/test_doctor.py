"""Tests of `edge-asc doctor`, through real PortAudio and file-backed ALSA devices."""

import re

import numpy as np
import pytest

from tests.support.processes import create_alsa_environment, define_unpaced_device, needs_portaudio
from tests.support.signals import encode_pcm, generate_band_noise

pytestmark = needs_portaudio


def test_doctor_warns_for_dead_channel_and_fails_for_dead_microphone(run_cli, tmp_path):
    stereo = generate_band_noise(20, 12_000, 5, 48_000)[:, None] * [0, 1] + [0, 0.05]
    stereo[:2000, 1] = np.linspace(1, 0, 2000)  # A start-up pop must not count as clipping.
    (tmp_path / "raw").write_bytes(encode_pcm(stereo, "f32"))
    env = create_alsa_environment(
        tmp_path,
        half=define_unpaced_device(tmp_path / "raw"),
        mute=define_unpaced_device("/dev/zero"),
    )
    one_dead_channel = run_cli("doctor", "--device", "half", env=env)
    assert one_dead_channel.returncode == 0
    assert re.search(r"warn +channel 0 +dead", one_dead_channel.stdout)
    assert (
        "level -26 dBFS, offset +5.0%, clipping 0.00%, bandwidth 12.0 kHz"
        in one_dead_channel.stdout
    )
    assert "--channel 1" in one_dead_channel.stdout
    (tmp_path / "config.toml").write_text("device = 'mute'\nwait = true")
    muted = run_cli("doctor", "--config", tmp_path / "config.toml", env=env)
    assert muted.returncode == 1
    assert re.search(r"fail +signal +digital silence; unmute", muted.stdout)


def test_doctor_fails_without_microphone_unless_check_is_skipped(run_cli, tmp_path):
    env = create_alsa_environment(tmp_path)
    assert run_cli("doctor", env=env).returncode == 1
    assert run_cli("doctor", "--no-microphone", env=env).returncode == 0


def test_doctor_reports_every_failure_without_printing_password(run_cli, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    (tmp_path / "config.toml").write_text("model = 'gone.tflite'\nmqtt = 'mqtt://me:hunter2@'")
    env = {"PYTHONPATH": str(tmp_path)}
    result = run_cli("doctor", "--config", tmp_path / "config.toml", "--no-microphone", env=env)
    assert result.returncode == 1
    assert re.findall(r"(?m)^fail +(\w+)", result.stdout) == ["PortAudio", "model", "MQTT"]
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("period_seconds", [0.01, 0.5, 2.0])
def test_doctor_fails_for_repeating_buffer_that_listen_reports_as_silence(
    run_cli, tmp_path, period_seconds
):
    stuck = np.resize(generate_band_noise(20, 12_000, period_seconds, 48_000), 12 * 48_000)
    (tmp_path / "raw").write_bytes(encode_pcm(stuck[:, None] * [1, 1], "f32"))
    env = create_alsa_environment(tmp_path, default=define_unpaced_device(tmp_path / "raw"))
    assert "silence" in run_cli("listen", "--once", env=env).stdout
    result = run_cli("doctor", env=env)
    assert result.returncode == 1
    assert re.search(r"fail +signal +the samples repeat exactly", result.stdout)
