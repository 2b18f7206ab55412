"""The discovery messages that describe a listener to Home Assistant."""

import json
import re
from dataclasses import replace

import jinja2
from hypothesis import example, given
from hypothesis import strategies as st

from edge_asc.sinks.mqtt.discovery import build_discovery_messages, build_model_entities
from edge_asc.sinks.mqtt.identity import Identity
from tests.support.signals import PitchScorer


def build_configs_by_topic(labels, sounds=(), name=None):
    metadata = replace(PitchScorer().metadata, labels=labels, sounds=dict.fromkeys(sounds, 0.5))
    entities = build_model_entities(metadata, {"loud": {"enabled": False}})
    messages = build_discovery_messages(Identity(name), entities)
    return {topic: json.loads(payload) for topic, payload in messages.items()}


def build_configs_by_key(labels):
    return {topic.split("/")[3]: config for topic, config in build_configs_by_topic(labels).items()}


@given(st.text())
def test_discovery_topics_are_valid_for_any_device_name(name):
    for topic in build_configs_by_topic(["park"], name=name):
        assert re.fullmatch(r"homeassistant/sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)


def test_enum_sensors_list_every_possible_state():
    configs = build_configs_by_key(["bus", "park"])
    assert configs["scene"]["options"] == ["bus", "park", "uncertain", "silence"]
    assert configs["group"]["options"] == ["indoor", "outdoor", "vehicle", "uncertain", "silence"]
    assert len({config["unique_id"] for config in configs.values()}) == 5


def test_model_without_groups_has_no_group_sensor():
    assert build_configs_by_key(["workshop", "park"]).keys() == {
        "scene",
        "confidence",
        "level",
        "peak",
    }


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
@example("a'\"}}{{1/0}}\\")
@example("level")
def test_binary_sensor_has_a_valid_topic_and_templates_for_any_sound_name(sound):
    configs = build_configs_by_topic(["park"], [sound])
    (topic,) = (topic for topic in configs if "/binary_sensor/" in topic)
    assert re.fullmatch(r"homeassistant/binary_sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
    assert len({config["unique_id"] for config in configs.values()}) == 6

    state_template = jinja2.Template(configs[topic]["value_template"])
    assert state_template.render(value_json={"sounds": [sound]}) == "ON"
    assert state_template.render(value_json={"sounds": []}) == "OFF"
    assert state_template.render(value_json={"sounds": [], "sounds_unknown": [sound]}) == "None"

    attributes_template = jinja2.Template(configs[topic]["json_attributes_template"])
    while_on = attributes_template.render(value_json={"onset_probabilities": {sound: 0.9}})
    while_off = attributes_template.render(value_json={"onset_probabilities": {}})
    assert json.loads(while_on) == {"probability": 0.9}
    assert json.loads(while_off) == {"probability": None}


def test_alarm_is_an_ordinary_sound_sensor_with_its_own_icon():
    configs = build_configs_by_topic(["park"], ["alarm", "kettle"])
    alarm, kettle = (config for topic, config in configs.items() if "/binary_sensor/" in topic)
    assert alarm["device_class"] == kettle["device_class"] == "sound"
    assert alarm["icon"] != kettle["icon"]
