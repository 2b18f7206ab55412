"""Pausing and resuming a listener."""

import subprocess
import threading

import pytest

from edge_asc.audio.sources.events import AudioBlock, SourceUnavailable, StreamStart
from edge_asc.listener.pause import (
    PauseState,
    close_while_paused,
    discard_while_paused,
    get_pause_marker_path,
)
from edge_asc.sinks.mqtt.identity import Identity
from tests.support.listening import generate_source_events
from tests.support.mosquitto import Mosquitto
from tests.support.processes import RunningCommand, assert_one_line_error, wait_until
from tests.support.signals import RATE, encode_pcm, generate_scene_audio
from tests.support.tilt_model import generate_rumble, write_tilt_model


@pytest.fixture
def state(tmp_path):
    return PauseState(tmp_path / "state" / "paused", threading.Event())


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


def read_event_types(events, count):
    return [type(next(events)) for _ in range(count)]


def test_source_is_closed_while_paused_and_reopened_on_resuming(state):
    calls = []

    def open_source():
        calls.append("open")
        try:
            yield from generate_source_events(generate_scene_audio("bus", 1))
        finally:
            calls.append("close")

    state.set_paused(True)
    events = close_while_paused(open_source(), open_source, state)
    assert (read_event_types(events, 1), calls) == ([SourceUnavailable], [])
    state.set_paused(False)
    assert read_event_types(events, 2) == [StreamStart, AudioBlock]
    state.set_paused(True)
    assert (read_event_types(events, 1), calls) == ([SourceUnavailable], ["open", "close"])
    state.set_paused(False)
    assert [type(event) for event in events] == [StreamStart, AudioBlock, AudioBlock]


def test_pipe_is_discarded_while_paused_and_restarts_its_stream_on_resuming(state):
    events = discard_while_paused(generate_source_events(generate_scene_audio("bus", 2)), state)
    assert read_event_types(events, 2) == [StreamStart, AudioBlock]
    state.set_paused(True)
    assert read_event_types(events, 2) == [SourceUnavailable] * 2
    state.set_paused(False)
    assert [type(event) for event in events] == [StreamStart, AudioBlock]


def test_pause_sets_the_wake_event_and_applies_even_if_its_marker_cannot_be_written(
    tmp_path, caplog
):
    (tmp_path / "file").touch()
    wake_event = threading.Event()
    state = PauseState(tmp_path / "file" / "paused", wake_event)
    state.set_paused(True)
    assert state.is_paused
    assert wake_event.is_set()
    assert "will not survive a restart" in caplog.text


def test_marker_is_in_the_state_directory_of_the_service_or_else_of_the_user(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert get_pause_marker_path("1a") == tmp_path / "edge-asc" / "paused-1a"
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "service"))
    assert get_pause_marker_path("1a") == tmp_path / "service" / "paused-1a"


def test_switch_pauses_across_a_restart_of_both_listener_and_broker(broker, tmp_path, run_cli):
    model_path = write_tilt_model(tmp_path / "tilt.onnx")
    arguments = ("listen", "--input", "-", "--rate", RATE, "--model", model_path)
    arguments += ("--mqtt", broker.url)
    env = {"STATE_DIRECTORY": str(tmp_path / "state")}
    command_topic = Identity().get_topic("listening/set")
    audio = encode_pcm(generate_rumble(3))

    def wait_for_switch(expected):
        wait_until(lambda: subscriber.get_payloads("/listening")[-1:] == [expected])

    subscriber = broker.create_subscriber()
    subscriber.publish(command_topic, "OFF", retain=True)  # a retained command is ignored
    with RunningCommand(*arguments, env=env, stdin=subprocess.PIPE) as listener:
        wait_for_switch("ON")
        listener.write_stdin(audio)
        subscriber.wait_for_availability("online")
        subscriber.publish(command_topic, "OFF")
        wait_for_switch("OFF")
        listener.write_stdin(audio)
        listener.wait_for_message("listening is paused")
        subscriber.wait_for_availability("offline")

    assert_one_line_error(run_cli(*arguments, "--once", env=env, input=""), "paused", "delete")
    broker.stop()
    with RunningCommand(*arguments, env=env, stdin=subprocess.PIPE) as listener:
        listener.write_stdin(audio)
        listener.wait_for_message("listening is paused")
        broker.start()
        subscriber = broker.create_subscriber()
        wait_for_switch("OFF")
        assert not listener.stdout_lines
        subscriber.publish(command_topic, "ON")
        wait_for_switch("ON")
        listener.write_stdin(audio)
        subscriber.wait_for_scene("rumble")
    assert not list((tmp_path / "state").iterdir())
