"""Tests of the service's command line and config, run outside systemd against a real broker."""

import re
import shlex
import signal
import subprocess

import numpy as np
import pytest

from tests.support.checkout import CHECKOUT
from tests.support.mosquitto import PASSWORD, Mosquitto
from tests.support.processes import TIMEOUT_SECONDS, wait_until
from tests.support.signals import write_wav

DEFAULT_CONFIG_PATH = CHECKOUT / "firmware_host/config.toml"
UNIT_PATH = CHECKOUT / "firmware_host/edge-asc.service"
NOISE_LEVEL_DBFS = -30.0


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "service.log"


@pytest.fixture
def start_service(edge_asc_command, tmp_path, log_path):
    """A function that starts the unit's command, and sends it noise on a pipe that stays open."""
    processes = []
    noise = np.random.default_rng(0).normal(0, 10 ** (NOISE_LEVEL_DBFS / 20), 6 * 48_000)
    noise_path = write_wav(tmp_path / "noise.wav", noise, 48_000)

    def start_process(config_path):
        (exec_start,) = re.findall("(?m)^ExecStart=(.*)", UNIT_PATH.read_text())
        exec_start = exec_start.replace("/etc/edge-asc/config.toml", shlex.quote(str(config_path)))
        command = [*edge_asc_command, *shlex.split(exec_start)[1:], "--input", "-"]
        with log_path.open("w") as log:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        processes.append(process)
        process.stdin.write(noise_path.read_bytes())
        process.stdin.flush()
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def write_mqtt_config(broker, password):
    """Write the installer's default config with its MQTT keys uncommented, and return its path."""
    value_by_key = {
        "mqtt": broker.tls_url,
        "mqtt_password": password,
        "mqtt_name": "Hall",
        "mqtt_ca": broker.ca_path,
    }
    text = DEFAULT_CONFIG_PATH.read_text()
    for key, value in value_by_key.items():
        text, match_count = re.subn(f"(?m)^#{key} = .*", f"{key} = '{value}'", text)
        assert match_count == 1
    path = broker.directory / "config.toml"
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_service_goes_offline_when_signalled(
    broker, start_service, log_path, signal_number, expected_status
):
    subscriber = broker.create_subscriber()
    process = start_service(write_mqtt_config(broker, PASSWORD))
    subscriber.wait_for_availability("online")
    assert '"name": "Hall"' in subscriber.get_payloads("/scene/config")[0]

    process.send_signal(signal_number)

    assert process.wait(TIMEOUT_SECONDS) == expected_status
    subscriber.wait_for_availability("offline")
    assert PASSWORD not in log_path.read_text()


def test_service_reports_wrong_password_without_logging_it(broker, start_service, log_path):
    process = start_service(write_mqtt_config(broker, "hunter2"))
    wait_until(lambda: "check the user name and password" in log_path.read_text())
    assert process.poll() is None
    assert "hunter2" not in log_path.read_text()


def test_service_reads_mqtt_password_from_environment(broker, start_service, monkeypatch):
    config_path = write_mqtt_config(broker, "")
    config_path.write_text(config_path.read_text().replace("mqtt_password = ''", ""))
    monkeypatch.setenv("EDGE_ASC_MQTT_PASSWORD", PASSWORD)
    subscriber = broker.create_subscriber()

    start_service(config_path)

    states = wait_until(subscriber.get_states)
    assert states[0]["level_db"] == pytest.approx(NOISE_LEVEL_DBFS, abs=0.5)


def test_doctor_accepts_default_and_mqtt_configs(broker, run_cli):
    for config_path in (DEFAULT_CONFIG_PATH, write_mqtt_config(broker, PASSWORD)):
        result = run_cli("doctor", "--config", config_path, "--no-microphone")
        output = result.stdout + result.stderr
        assert result.returncode == 0, output
        assert PASSWORD not in output
