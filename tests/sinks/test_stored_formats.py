"""The machine-readable outputs keep all of the samples in format-1, which release 0.3.0 wrote."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from edge_asc import Decision
from edge_asc.inference.events import SoundEvent
from edge_asc.sinks.hook import SceneHook, SoundHook
from edge_asc.sinks.lines import LineSink
from edge_asc.sinks.mqtt import discovery, identity
from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.sinks.mqtt.sink import MqttSink
from tests.support.mosquitto import Mosquitto
from tests.support.processes import wait_until
from tests.support.signals import PitchScorer

FROZEN_DIRECTORY = Path(__file__).parent / "format-1"
TIMESTAMP = 1800000000.12345
EVENT = SoundEvent(
    sound="dog", change="on", age=4.0, seconds=2.0, probability=0.98765, peak_db=-20.26
)
DECISION = Decision(
    scene="park",
    confidence=0.8765432,
    probabilities={"bus": 0.1234568, "park": 0.8765432},
    group="outdoor",
    seconds=12.3456,
    level_db=-31.26,
    sounds=["dog"],
    sound_probabilities={"dog": 0.9876543, "tür": 0.0},
    sounds_on=["dog"],
    events=[EVENT],
    peak_db=-20.26,
    nearest="park",
)


def test_json_lines_equal_the_frozen_sample(tmp_path):
    output_path = tmp_path / "decisions.jsonl"
    with output_path.open("w") as output:
        for synthetic in (False, True):
            LineSink(output, as_json=True, synthetic=synthetic).on_decision(DECISION, TIMESTAMP)
    assert output_path.read_text() == (FROZEN_DIRECTORY / "decisions.jsonl").read_text()


def test_hook_variables_include_the_frozen_sample(tmp_path):
    script = "import json, os; print(json.dumps(dict(os.environ)))"
    command = shlex.join([sys.executable, "-c", script])
    output_path = tmp_path / "environments.jsonl"
    with output_path.open("w") as output:
        with SceneHook(command, output) as scene_hook:
            scene_hook.on_decision(DECISION, TIMESTAMP)
        with SoundHook(command, output, synthetic=True) as sound_hook:
            sound_hook.on_sound_event(EVENT, DECISION, TIMESTAMP)
    expected = json.loads((FROZEN_DIRECTORY / "hook-variables.json").read_text())
    lines = output_path.read_text().splitlines()
    for hook_name, line in zip(("on_change", "on_sound"), lines, strict=True):
        assert json.loads(line).items() >= expected[hook_name].items()


@pytest.mark.realtime
def test_mqtt_topics_discovery_and_state_match_the_frozen_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_read_machine_id", lambda: b"1000a1")
    monkeypatch.setattr(discovery, "version", lambda _package: "0.3.0")
    metadata = replace(PitchScorer().metadata, sounds={"dog": 0.5, "tür": 0.5})
    with Mosquitto(tmp_path) as broker:
        subscriber = broker.create_subscriber()
        with MqttSink(Broker.from_url(broker.url), identity.Identity("Hall"), metadata) as sink:
            sink.on_decision(DECISION, TIMESTAMP)
            wait_until(lambda: subscriber.get_payloads("/event/dog"))
    payloads = {
        topic: json.loads(payload)
        for topic, payload in subscriber.messages
        if not topic.endswith(("/availability", "/connection"))
    }
    assert payloads == json.loads(
        (FROZEN_DIRECTORY.with_name("format-2") / "mqtt.json").read_text()
    )
    for topic, expected in json.loads((FROZEN_DIRECTORY / "mqtt.json").read_text()).items():
        if "/binary_sensor/" in topic:
            del expected["value_template"]  # it has gained the unknown state
        assert payloads[topic].items() >= expected.items()
