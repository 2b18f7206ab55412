"""`MqttSink` and its client, against a real Mosquitto broker."""

import json
import logging
import socket
import time
import tracemalloc
from dataclasses import replace

import pytest

from edge_asc.inference.decision import Decision
from edge_asc.inference.events import SoundEvent
from edge_asc.sinks.mqtt import client as client_module
from edge_asc.sinks.mqtt import sink as sink_module
from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.sinks.mqtt.identity import Identity
from edge_asc.sinks.mqtt.sink import MqttSink
from edge_asc.utils.labels import GROUP_BY_SCENE
from tests.support.mosquitto import PASSWORD, Mosquitto, create_certificate_authority
from tests.support.processes import wait_until
from tests.support.signals import PitchScorer

LABELS = ("bus", "home", "park")


def create_decision(scene, confidence=0.87654, sounds=(), peak_db=-20.0):
    return Decision(
        scene=scene,
        confidence=confidence,
        probabilities={},
        group=GROUP_BY_SCENE.get(scene),
        level_db=-31.26,
        sounds_on=list(sounds),
        peak_db=peak_db,
    )


def create_sink(url, labels, password=None, name=None, ca_path=None, sounds=(), period_seconds=0):
    metadata = replace(PitchScorer().metadata, labels=labels, sounds=dict.fromkeys(sounds, 0.5))
    return MqttSink(
        Broker.from_url(url, password, ca_path), Identity(name), metadata, period_seconds
    )


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


def test_late_subscriber_receives_retained_discovery_state_and_availability(broker):
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("park"), 1700000000.25)
        broker.create_subscriber().wait_for_availability("online")
        late_subscriber = broker.create_subscriber()
        wait_until(lambda: len(late_subscriber.messages) == 10)
        retained = dict(late_subscriber.messages)
    sensors = [
        json.loads(payload)
        for topic, payload in retained.items()
        if topic.endswith("/config") and "/event/" not in topic
    ]
    assert {sensor["name"] for sensor in sensors} == {
        "Scene",
        "Group",
        "Confidence",
        "Level",
        "Peak",
        "Loud",
    }
    for sensor in sensors:
        assert retained[sensor["availability_topic"]] == "online"
        assert json.loads(retained[sensor["state_topic"]]) == {
            "scene": "park",
            "group": "outdoor",
            "confidence": 0.877,
            "level_db": -31.3,
            "unfamiliar": False,
            "sounds": [],
            "time": 1700000000.25,
            "peak_db": -20,
            "onset_probabilities": {},
            "sounds_unknown": [],
        }


def test_unchanged_state_is_published_once_per_heartbeat(broker, monkeypatch):
    now = 0
    subscriber = broker.create_subscriber()
    monkeypatch.setattr(sink_module, "monotonic", lambda: now)
    with create_sink(broker.url, LABELS) as sink:
        for now in range(0, 131, 2):
            sink.on_decision(
                create_decision("home" if now == 130 else "bus", confidence=now / 200), now
            )
            if now in (0, 60, 120, 130):
                wait_until(
                    lambda now=now: now in [state["time"] for state in subscriber.get_states()]
                )
            time.sleep(0.005)  # gives the client time to send any surplus state
    assert [state["time"] for state in subscriber.get_states()] == [0, 60, 120, 130]


def test_availability_is_online_only_while_there_is_audio(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        subscriber.wait_for_availability("offline")
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_availability("online")
        sink.on_waiting("unplugged")
        subscriber.wait_for_availability("offline")
        sink.on_decision(create_decision("bus"), 2)
        subscriber.wait_for_availability("online")
        assert subscriber.get_states()[-1]["time"] == 2
    subscriber.wait_for_availability("offline")


def test_availability_expires_when_decisions_stop(broker, monkeypatch):
    monkeypatch.setattr(client_module, "KEEPALIVE_SECONDS", 5)
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_availability("online")
        monkeypatch.setattr(client_module, "monotonic", lambda: time.monotonic() + 121)
        subscriber.wait_for_availability("offline")


def test_close_before_connecting_still_publishes_the_last_decision(broker, monkeypatch):
    monkeypatch.setattr(client_module, "CLOSE_TIMEOUT_SECONDS", 60)
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("home"), 1)
    subscriber.wait_for_scene("home")
    subscriber.wait_for_availability("offline")


def test_all_messages_are_republished_when_home_assistant_starts(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_availability("online")
        subscriber.messages.clear()
        subscriber.publish("homeassistant/status", "online")
        subscriber.wait_for_availability("online")
    assert len(subscriber.get_payloads("/config")) == 7
    assert len(subscriber.get_states()) == 1


def test_restarted_broker_receives_discovery_and_only_the_newest_state(broker, caplog):
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        broker.create_subscriber().wait_for_availability("online")
        broker.stop()
        wait_until(lambda: "was lost" in caplog.text)
        sink.on_decision(create_decision("park"), 2)
        sink.on_decision(create_decision("home"), 3)
        broker.start()
        subscriber = broker.create_subscriber()
        wait_until(lambda: len(subscriber.messages) == 10)
        subscriber.wait_for_availability("online")
    assert [state["scene"] for state in subscriber.get_states()] == ["home"]


def test_unreachable_broker_is_retried_and_logged_once(broker, caplog, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_RETRY_DELAY_SECONDS", 0.01)
    attempts = []
    connect = socket.create_connection

    def count_and_connect(*arguments, **options):
        attempts.append(None)
        return connect(*arguments, **options)

    monkeypatch.setattr(socket, "create_connection", count_and_connect)
    broker.stop()
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        wait_until(lambda: len(attempts) > 10)
        broker.start()
        broker.create_subscriber().wait_for_scene("bus")
    assert caplog.text.count("cannot be reached") == 1


def test_unresponsive_broker_neither_blocks_the_caller_nor_grows_memory(broker):
    client = client_module.MqttClient(Broker.from_url(broker.url), Identity())
    subscriber = broker.create_subscriber()
    client.open()
    client.set_messages({"big": "first"}, 600)
    wait_until(lambda: subscriber.get_payloads("big"))
    broker.suspend()
    tracemalloc.start()
    try:
        # 60 MB, far more than the socket buffers hold.
        for count in range(300):
            client.set_messages({"big": str(count).ljust(200_000)}, 600)
            time.sleep(0.002)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    broker.resume()
    wait_until(lambda: subscriber.get_payloads("big")[-1].strip() == "299")
    client.close()
    assert peak_bytes < 3_000_000


def test_unresponsive_broker_is_disconnected_after_the_keepalive(broker, caplog, monkeypatch):
    monkeypatch.setattr(client_module, "KEEPALIVE_SECONDS", 1)
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        broker.create_subscriber().wait_for_availability("online")
        broker.suspend()
        wait_until(lambda: "was lost" in caplog.text)


def test_close_does_not_wait_for_an_unresponsive_broker(broker):
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        broker.create_subscriber().wait_for_availability("online")
        broker.suspend()
    # The client's thread waits for an acknowledgement for two keep-alive periods: a minute.
    assert sink.client._thread.is_alive()


def test_tls_login_with_a_password_succeeds_and_does_not_expose_it(broker, caplog):
    caplog.set_level(logging.DEBUG)
    subscriber = broker.create_subscriber()
    with create_sink(broker.tls_url, LABELS, PASSWORD, ca_path=broker.ca_path) as sink:
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_availability("online")
        subscriber.publish("homeassistant/status", "online")
        wait_until(lambda: len(subscriber.get_states()) == 2)
    assert "is connected" in caplog.text
    assert PASSWORD not in caplog.text + str(subscriber.messages)


@pytest.mark.parametrize(
    ("misconfiguration", "expected_message"),
    [
        ("password", "check the user name and password"),
        ("no authority", "not trusted"),
        ("other authority", "not trusted"),
        ("host name", "not trusted"),
        ("no tls", "mqtt:// against mqtts://"),
    ],
)
def test_failed_login_logs_the_cause_and_publishes_nothing(
    broker, caplog, misconfiguration, expected_message
):
    caplog.set_level(logging.DEBUG)
    valid_settings = {"url": broker.tls_url, "password": PASSWORD, "ca_path": broker.ca_path}
    invalid_settings = {
        "password": {"password": f"{PASSWORD}!"},
        "no authority": {"ca_path": None},
        "other authority": {"ca_path": create_certificate_authority(broker.directory, "other")},
        "host name": {"url": broker.tls_url.replace("127.0.0.1", "localhost")},
        "no tls": {"url": broker.tls_url.replace("mqtts", "mqtt"), "ca_path": None},
    }[misconfiguration]
    subscriber = broker.create_subscriber()
    with create_sink(labels=LABELS, **valid_settings | invalid_settings) as sink:
        sink.on_decision(create_decision("bus"), 1)
        wait_until(lambda: expected_message in caplog.text)
    assert PASSWORD not in caplog.text
    assert not subscriber.messages


def test_sink_never_opens_a_listening_port(broker, monkeypatch):
    subscriber = broker.create_subscriber()
    listen_calls = []
    monkeypatch.setattr(socket.socket, "listen", lambda *arguments: listen_calls.append(arguments))
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_scene("bus")
    assert not listen_calls


def test_special_characters_in_labels_and_names_are_preserved(broker):
    label = 'café_{{1}}"#+'
    name = 'Hall/#+ {{ 2 }} "é"'
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, [label, "b"], name=name) as sink:
        sink.on_decision(create_decision(label), 1)
        subscriber.wait_for_scene(label)
    sensor = json.loads(subscriber.get_payloads("/scene/config")[0])
    assert (sensor["options"][0], sensor["device"]["name"]) == (label, name)


def test_every_detector_change_is_published_even_in_quick_succession(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS, sounds=["dog"]) as sink:
        for second, change in enumerate(["on", "off"] * 5):
            event = SoundEvent("dog", change, age=2.0, seconds=2.0, probability=0.9, peak_db=-20.0)
            decision = create_decision("home", sounds=["dog"] if change == "on" else [])
            sink.on_decision(replace(decision, sounds=["dog"], events=[event]), second)
        wait_until(lambda: len(subscriber.get_states()) == 10)
    assert [state["sounds"] for state in subscriber.get_states()] == [["dog"], []] * 5
    assert subscriber.get_states()[0]["onset_probabilities"] == {"dog": 0.9}


def test_each_onset_of_a_transient_sound_is_one_unretained_event(broker):
    ring = SoundEvent("doorbell", "on", age=2.0, seconds=2.0, probability=0.9, peak_db=-20.0)
    events = [
        ring,
        ring._replace(change=None),
        ring._replace(change=None, onset_count=2),
        ring._replace(change="off", onset_count=2),
        ring._replace(sound="water"),
        ring,
    ]
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS, sounds=["doorbell", "water"]) as sink:
        subscriber.wait_for_availability("offline")
        for second, event in enumerate(events):
            sink.on_decision(replace(create_decision("home"), events=[event]), second)
        wait_until(lambda: len(subscriber.get_payloads("/event/doorbell")) >= 3)
        late_subscriber = broker.create_subscriber()
        late_subscriber.wait_for_availability("online")
    assert [json.loads(payload) for payload in subscriber.get_payloads("/event/doorbell")] == [
        {"event_type": "ring", "sound": "doorbell", "time": second} for second in (0, 2, 5)
    ]
    assert not subscriber.get_payloads(("/event/water", "/event_water/config"))
    assert not late_subscriber.get_payloads("/event/doorbell")


def test_removed_scene_is_published_as_uncertain_before_the_new_discovery_options(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        sink.on_decision(create_decision("home"), 1)
        subscriber.wait_for_availability("online")
        subscriber.messages.clear()
        sink.announce_model(replace(PitchScorer().metadata, labels=("bus", "park")))
        sink.on_decision(create_decision("home"), 2)  # the old model's last decision
        wait_until(lambda: len(subscriber.get_states()) == 2)
        wait_until(lambda: subscriber.get_payloads("/scene/config"))
    assert subscriber.messages[0][0].endswith("/state")
    assert [state["scene"] for state in subscriber.get_states()] == ["uncertain"] * 2


def test_state_peak_is_the_maximum_since_the_previous_state(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS) as sink:
        for scene, peak_db in [("bus", -50), ("bus", -9), ("home", -40), ("park", -45)]:
            sink.on_decision(create_decision(scene, peak_db=peak_db), 1)
            subscriber.wait_for_scene(scene)
    assert [state["peak_db"] for state in subscriber.get_states()] == [-50, -9, -45]


def test_announce_model_adds_and_deletes_sound_sensors(broker):
    subscriber = broker.create_subscriber()
    metadata = replace(PitchScorer().metadata, labels=LABELS)

    def is_bell_announced():
        payloads = subscriber.get_payloads("/sound_bell/config")
        return bool(payloads and payloads[-1])

    with create_sink(broker.url, LABELS) as sink:
        sink.announce_model(replace(metadata, sounds={"bell": 0.5}))
        wait_until(is_bell_announced)
        sink.announce_model(metadata)
        wait_until(lambda: not is_bell_announced())
        sink.announce_model(replace(metadata, sounds={"bell": 0.5}))
        wait_until(is_bell_announced)
    assert all(subscriber.get_payloads("/sound_loud/config"))


def test_availability_lifetime_is_extended_by_the_schedule_period(broker, monkeypatch):
    monkeypatch.setattr(client_module, "KEEPALIVE_SECONDS", 5)
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS, period_seconds=3600) as sink:
        sink.on_decision(create_decision("bus"), 1)
        subscriber.wait_for_availability("online")
        monkeypatch.setattr(client_module, "monotonic", lambda: time.monotonic() + 3610)
        subscriber.publish("homeassistant/status", "online")
        wait_until(lambda: subscriber.get_payloads("/availability").count("online") == 2)
        monkeypatch.setattr(client_module, "monotonic", lambda: time.monotonic() + 3800)
        subscriber.wait_for_availability("offline")


def test_entities_of_an_earlier_model_are_deleted(broker):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, LABELS, sounds=["dog"]):
        wait_until(lambda: subscriber.get_payloads("/sound_dog/config"))
    with create_sink(broker.url, ("workshop", "park")):
        for key in ("group", "sound_dog"):
            wait_until(lambda key=key: subscriber.get_payloads(f"/{key}/config")[-1] == "")
    assert all(subscriber.get_payloads("/scene/config"))


@pytest.mark.parametrize("label", ["unknown", "unavailable"])
def test_label_that_home_assistant_reserves_gets_a_suffix(broker, label):
    subscriber = broker.create_subscriber()
    with create_sink(broker.url, (label, "b")) as sink:
        sink.on_decision(create_decision(label), 1)
        subscriber.wait_for_scene(f"{label} (place)")
    assert (
        json.loads(subscriber.get_payloads("/scene/config")[0])["options"][0] == f"{label} (place)"
    )


def test_two_listeners_with_the_same_name_both_log_a_warning(broker, caplog):
    caplog.set_level(logging.INFO)
    with create_sink(broker.url, LABELS, name="Hall"):
        wait_until(lambda: "is connected" in caplog.text)
        with create_sink(broker.url, LABELS, name="Hall"):
            wait_until(lambda: caplog.text.count("its own --mqtt-name") == 2)


def test_token_of_an_earlier_run_is_not_reported_as_a_duplicate(broker, caplog):
    caplog.set_level(logging.INFO)
    for run in (1, 2):
        with create_sink(broker.url, LABELS) as sink:
            sink.on_decision(create_decision("bus"), run)
    assert caplog.text.count("is connected") == len(caplog.messages) == 2
