"""Checks the blueprint, the event entities and the switch in the real Home Assistant.

Home Assistant is installed from PyPI, unless HOME_ASSISTANT_PYTHON names a Python that has it.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from edge_asc import Decision
from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.sinks.mqtt.identity import Identity
from edge_asc.sinks.mqtt.sink import MqttSink
from tests.support.checkout import CHECKOUT, install_in_new_venv
from tests.support.mosquitto import Mosquitto
from tests.support.piped_listener import PipedListener
from tests.support.processes import wait_until
from tests.support.signals import PitchScorer
from tests.support.tilt_model import generate_hiss, generate_rumble, write_tilt_model

BLUEPRINT_PATH = CHECKOUT / "examples/home_assistant/appliance_finished.yaml"
IDENTITY = Identity("Kitchen")
DELAY_SECONDS = 1  # replaces both of the blueprint's durations
# The settings that teaching gives to a lasting sound.
DISHWASHER_CONFIG = """
[sounds.dishwasher]
mean_seconds = 20
min_seconds = 10
release = 0.7
hold_seconds = 60
"""


class HomeAssistant:
    """A client of home_assistant_server.py, which runs in `process`."""

    def __init__(self, process):
        self._process = process

    def run_command(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def wait_for_entity(self, key):
        """Return the ID that Home Assistant gives to the listener's entity with this key."""
        return wait_until(lambda: self.run_command("find_entity_id", f"{IDENTITY.node_id}_{key}"))

    def get_state_changes(self, entity_id):
        return [state for state, _ in groupby(self.run_command("get_state_history", entity_id))]

    def wait_for_state(self, entity_id, expected):
        wait_until(lambda: self.get_state_changes(entity_id)[-1:] == [expected])

    def collect_notifications(self):
        """Return the notifications so far, once any pending one has had time to be sent."""
        time.sleep(3 * DELAY_SECONDS)
        return self.run_command("get_notifications")

    def assert_no_warnings(self):
        """Assert that nothing was logged, except about the connection to the broker."""
        messages = self.run_command("get_log_messages")
        connection_logger = "homeassistant.components.mqtt.client"
        unexpected = [
            message
            for message in messages
            if not message.startswith(connection_logger) or "Traceback" in message
        ]
        assert not unexpected


@pytest.fixture(scope="session")
def home_assistant_python(tmp_path_factory):
    if "HOME_ASSISTANT_PYTHON" in os.environ:
        return os.environ["HOME_ASSISTANT_PYTHON"]
    venv_directory = tmp_path_factory.mktemp("home_assistant") / "venv"
    python = install_in_new_venv(sys.executable, venv_directory, "homeassistant") / "python"
    # The MQTT integration imports these two, in the versions that Home Assistant pins.
    (constraints_path,) = venv_directory.glob("lib/*/*/homeassistant/package_constraints.txt")
    command = [python, "-m", "pip", "install", "--quiet", "--constraint", constraints_path]
    subprocess.run([*command, "aiohasupervisor", "paho-mqtt"], check=True)
    return python


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def area():
    return ""


@pytest.fixture
def home_assistant(home_assistant_python, broker, area, tmp_path):
    config_directory = tmp_path / "home_assistant"
    blueprint_directory = config_directory / "blueprints/automation"
    blueprint_directory.mkdir(parents=True)
    (config_directory / "configuration.yaml").write_text("{}")
    shutil.copy(BLUEPRINT_PATH, blueprint_directory)
    script_path = Path(__file__).with_name("home_assistant_server.py")
    command = [home_assistant_python, script_path, config_directory, str(broker.port)]
    command += [IDENTITY.node_id, area]
    subscriber = broker.create_subscriber()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            client = HomeAssistant(process)
            assert client.run_command("get_notifications") == []  # fails if it cannot start
            wait_until(lambda: subscriber.get_payloads("homeassistant/status"))
            yield client
        finally:
            process.kill()


@pytest.fixture
def start_listener(broker, tmp_path):
    """A function that starts a listener, for which rumble is the given sound and hiss is none."""

    @contextmanager
    def run_listener(sound, config_text=""):
        model_path = write_tilt_model(tmp_path / "tilt.onnx", sounds=("hiss", sound))
        config_path = tmp_path / "config.toml"
        config_path.write_text(config_text)
        options = ("--model", model_path, "--config", config_path)
        options += ("--mqtt", broker.url, "--mqtt-name", IDENTITY.name)
        with PipedListener(*options, env={"STATE_DIRECTORY": str(tmp_path)}) as listener:
            yield listener
            assert listener.stop() == 0

    return run_listener


@pytest.mark.parametrize(
    ("area", "expected_entity_id"),
    [
        ("", "binary_sensor.kitchen_dishwasher"),
        ("Ground floor", "binary_sensor.ground_floor_kitchen_dishwasher"),
    ],
)
def test_blueprint_notifies_once_for_a_cycle_with_a_restart_and_a_dead_broker(
    home_assistant, broker, start_listener, expected_entity_id
):
    def play_until_state(samples, expected_state):
        listener.play_samples(samples)
        home_assistant.wait_for_state(sensor, expected_state)

    with start_listener("dishwasher", DISHWASHER_CONFIG) as listener:
        sensor = home_assistant.wait_for_entity("sound_dishwasher")
        assert sensor == expected_entity_id
        delay = {"seconds": DELAY_SECONDS}
        inputs = {"sensor": sensor, "minimum_run": delay, "minimum_silence": delay}
        automation = {"use_blueprint": {"path": BLUEPRINT_PATH.name, "input": inputs}}
        (automation_id,) = home_assistant.run_command("add_automation", automation)
        play_until_state(generate_hiss(70), "off")
        play_until_state(generate_rumble(40), "on")
        wait_until(lambda: home_assistant.run_command("get_attribute", automation_id, "current"))
    home_assistant.wait_for_state(sensor, "unavailable")

    with start_listener("dishwasher", DISHWASHER_CONFIG) as listener:
        play_until_state(generate_hiss(30), "unknown")  # it restarts in a pause of the machine
        assert home_assistant.collect_notifications() == []
        play_until_state(generate_rumble(40), "on")

        broker.stop()
        home_assistant.wait_for_state(sensor, "unavailable")
        assert home_assistant.collect_notifications() == []
        broker.start()
        subscriber = broker.create_subscriber()

        def has_recovered():
            # The pipe must not stall meanwhile, and repeated samples would count as silence.
            listener.play_samples(generate_rumble(2, seed=len(listener.stdout_lines)))
            time.sleep(0.5)
            is_on = home_assistant.get_state_changes(sensor)[-1] == "on"
            return is_on and subscriber.get_states()

        wait_until(has_recovered)
        assert home_assistant.collect_notifications() == []

        play_until_state(generate_hiss(90), "off")
        assert home_assistant.collect_notifications() == ["Kitchen Dishwasher has finished."]

    with start_listener("dishwasher", DISHWASHER_CONFIG) as listener:
        home_assistant.wait_for_state(sensor, "unavailable")
        play_until_state(generate_hiss(70), "off")
        assert len(home_assistant.collect_notifications()) == 1
    home_assistant.assert_no_warnings()


def test_two_rings_within_the_hold_time_are_two_events(home_assistant, start_listener):
    with start_listener("doorbell") as listener:
        sensor = home_assistant.wait_for_entity("sound_doorbell")
        event = home_assistant.wait_for_entity("event_doorbell")

        def count_rings():
            states = home_assistant.get_state_changes(event)
            return len(set(states) - {"unknown", "unavailable"})  # each state is a timestamp

        listener.play_samples(generate_hiss(4))
        home_assistant.wait_for_state(event, "unknown")
        time.sleep(DELAY_SECONDS)  # Home Assistant subscribes to the topic after a short delay
        for expected_count in (1, 2):
            listener.play_samples(generate_rumble(2))
            listener.play_samples(generate_hiss(4))
            wait_until(lambda expected=expected_count: count_rings() == expected)
        listener.play_samples(generate_hiss(12))
        home_assistant.wait_for_state(sensor, "off")
        assert home_assistant.get_state_changes(sensor).count("on") == 1
        assert home_assistant.run_command("get_attribute", event, "event_type") == "ring"
        assert count_rings() == 2
    home_assistant.assert_no_warnings()


def test_switch_pauses_listening_until_it_is_turned_on_after_a_restart(
    home_assistant, start_listener
):
    with start_listener("dishwasher") as listener:
        switch = home_assistant.wait_for_entity("listening")
        scene = home_assistant.wait_for_entity("scene")
        listener.play_samples(generate_hiss(4))
        home_assistant.wait_for_state(scene, "hiss")
        home_assistant.wait_for_state(switch, "on")
        home_assistant.run_command("call_service", "switch", "turn_off", {"entity_id": switch})
        home_assistant.wait_for_state(switch, "off")
        listener.write_samples(generate_hiss(4))
        home_assistant.wait_for_state(scene, "unavailable")

    with start_listener("dishwasher") as listener:
        listener.write_samples(generate_hiss(4))
        wait_until(lambda: "is connected" in str(listener.stderr_lines))
        wait_until(lambda: "listening is paused" in str(listener.stderr_lines))
        assert not listener.stdout_lines
        home_assistant.run_command("call_service", "switch", "turn_on", {"entity_id": switch})
        home_assistant.wait_for_state(switch, "on")
        listener.write_samples(generate_rumble(12))
        home_assistant.wait_for_state(scene, "rumble")
    home_assistant.assert_no_warnings()


def test_forgetting_the_current_scene_logs_no_error(home_assistant, broker):
    metadata = PitchScorer().metadata
    with MqttSink(Broker.from_url(broker.url), IDENTITY, metadata) as sink:
        scene = home_assistant.wait_for_entity("scene")
        decision = Decision(scene="park", confidence=0.9, probabilities={}, group="outdoor")
        sink.on_decision(decision, 0.0)
        home_assistant.wait_for_state(scene, "park")
        sink.announce_model(replace(metadata, labels=("bus", "office")))
        wait_until(
            lambda: "park" not in home_assistant.run_command("get_attribute", scene, "options")
        )
        home_assistant.wait_for_state(scene, "uncertain")
    home_assistant.assert_no_warnings()
