"""Live enrollment in `listen --learn`, through `label` and through the MQTT controls."""

import csv
import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks.timing.pulse_rig import PulseRig
from edge_asc.enrollment.locking import lock_model_file
from edge_asc.model.container import read_model
from tests.support.checkout import CHECKOUT
from tests.support.enrollment import classify_scene
from tests.support.mosquitto import Mosquitto
from tests.support.piped_listener import PipedListener
from tests.support.processes import (
    RunningCommand,
    assert_one_line_error,
    needs_portaudio,
    wait_until,
)
from tests.support.scenes import RATE, generate_chime, generate_scene, mix_into_background
from tests.support.signals import write_wav
from tests.support.sounds import (
    SMALL_MODEL,
    detect_onsets,
    generate_builtin_beeps,
    generate_chimes,
    generate_machine,
)


@pytest.fixture
def model_path(tmp_path):
    """A model path that is too long for the address of a Unix socket."""
    return tmp_path / ("too deep for the address of a socket " * 3) / "places.tflite"


@pytest.fixture
def run_label(run_cli, model_path):
    """A function that runs the command on the test's model."""
    return lambda *arguments: run_cli("label", *arguments, "--learn", model_path)


def get_enrolled_labels(model_path):
    return sorted(read_model(model_path).metadata.enrolled_labels)


def create_startup_environment(directory, source):
    """Return environment variables that make Python run `source` at its start."""
    (directory / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", "")])}


def test_label_undo_and_forget_take_effect_live_and_persist_after_a_restart(run_label, model_path):
    with PipedListener("--learn", model_path) as listener:
        listener.play_scene("chirps")
        assert "bird_house" in run_label("Bird", "house").stdout
        assert_one_line_error(run_label("again"), "in the last lesson already")
        assert listener.play_scene("chirps", 12) == "bird_house"
        listener.play_scene("ticks")
        run_label("clokc")
        assert "clokc" in run_label("--undo").stdout
        run_label("clock")  # The undo has made the same 30 s available again.
        assert listener.play_scene("ticks", 12) == "clock"
        assert listener.stop() == 0
    assert [path.name for path in model_path.parent.iterdir()] == [model_path.name]
    with PipedListener("--learn", model_path) as listener:
        assert listener.play_scene("chirps") == "bird_house"
        run_label("--forget", "bird house")
        assert listener.play_scene("chirps", 6) != "bird_house"
    assert get_enrolled_labels(model_path) == ["clock"]
    assert_one_line_error(run_label("clock"), "no listener", "listen --learn")
    assert run_label("--forget", "clock").returncode == 0
    assert get_enrolled_labels(model_path) == []


@needs_portaudio
def test_label_and_undo_work_on_a_microphone_source(run_label, model_path, tmp_path):
    with PulseRig() as audio_server:
        audio_server.play(write_wav(tmp_path / "ticks.wav", generate_scene("ticks", 120)))
        with RunningCommand(
            "listen", "--json", "--learn", model_path, env=audio_server.env
        ) as listener:
            listener.wait_for_decisions(5)
            assert run_label("clock").returncode == 0
            wait_until(lambda: listener.wait_for_decisions()[0]["scene"] == "clock")
            assert run_label("--undo").returncode == 0
            assert "clock" not in listener.wait_for_decisions(2)[-1]["probabilities"]
            assert listener.stop() == 0


def test_sigkill_during_an_enrollment_preserves_earlier_enrollments(
    run_label, model_path, tmp_path
):
    # Once the trigger file exists, the listener kills itself just before it replaces the model.
    trigger_path = tmp_path / "trigger"
    env = create_startup_environment(
        tmp_path,
        "import os, sys\n"
        "def kill_on_rename(event, _):\n"
        f"    if event == 'os.rename' and os.path.exists({str(trigger_path)!r}):\n"
        "        os.kill(os.getpid(), 9)\n"
        "sys.addaudithook(kill_on_rename)\n",
    )
    with PipedListener("--learn", model_path, env=env) as listener:
        listener.play_scene("chirps")
        run_label("first_place")
        listener.play_scene("ticks")
        trigger_path.touch()
        assert_one_line_error(run_label("second_place"), "did not answer")
        assert listener.wait() == -signal.SIGKILL
    with PipedListener("--learn", model_path) as listener:
        assert listener.play_scene("chirps") == "first_place"
        assert run_label("--undo").returncode == 0


def test_label_is_rejected_after_the_model_is_replaced_by_another_network(run_label, model_path):
    with PipedListener("--learn", model_path) as listener:
        listener.play_scene("chirps")
        shutil.copy(CHECKOUT / "tests/model/format-1/model.tflite", model_path)
        assert_one_line_error(run_label("aviary"), "another network", "restart")


def test_listener_has_exclusive_use_of_its_model_and_opens_only_a_unix_socket(
    run_cli, run_label, model_path
):
    with PipedListener("--learn", model_path) as listener:
        wait_until(lambda: list(model_path.parent.glob(".*.socket")))
        assert_one_line_error(run_label("early"), "heard nothing")
        assert_one_line_error(
            run_cli("listen", "--demo", "--learn", model_path), "another listener"
        )
        descriptors = Path(f"/proc/{listener.process.pid}/fd").iterdir()
        links = [str(descriptor.readlink()) for descriptor in descriptors]
        (inode,) = re.findall(r"^socket:\[(\d+)\]$", "\n".join(links), re.MULTILINE)
        assert f" {inode} " in Path("/proc/net/unix").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "one thing"),
        (["a", "--undo"], "one thing"),
        (["silence"], "is a state"),
        (["a" * 65], "64 characters"),
        (["--undo"], "places.tflite"),
        (["--undo", "--at", "9:00"], "go with a NAME"),
        (["--undo", "--kind", "brief"], "go with a NAME"),
        (["a", "--not", "--kind", "brief"], "leave out --kind"),
        (["a", "--for", "90"], "with its unit"),
        (["a", "--for", "25h"], "up to 24h"),
    ],
)
def test_label_rejects_invalid_arguments_with_a_one_line_error(run_label, arguments, message):
    assert_one_line_error(run_label(*arguments), message)


def test_learn_rejects_a_file_that_is_not_a_model_and_leaves_it_unchanged(run_cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert_one_line_error(run_cli("listen", "--demo", "--learn", tmp_path / "notes"), "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_label_defaults_to_the_model_of_the_user_service(run_cli, tmp_path):
    (tmp_path / "edge-asc").mkdir()
    (tmp_path / "edge-asc/config.toml").write_text("learn = 'places.tflite'")
    with PipedListener("--config", tmp_path / "edge-asc/config.toml") as listener:
        listener.play_scene("ticks")
        assert run_cli("label", "clock", env={"XDG_CONFIG_HOME": str(tmp_path)}).returncode == 0
    assert get_enrolled_labels(tmp_path / "edge-asc/places.tflite") == ["clock"]


class FakeHomeAssistant:
    """Operates the MQTT controls as Home Assistant does, through their discovery messages."""

    def __init__(self, broker):
        self.subscriber = broker.create_subscriber()

    def get_entity(self, key):
        return self._wait_for_json(f"/{key}/config")

    def get_state(self):
        return self._wait_for_json("/lesson")

    def send_command(self, key, payload="PRESS", retain=False):
        self.subscriber.publish(self.get_entity(key)["command_topic"], payload, retain)

    def set_name(self, name):
        """Set the name field and wait for its echo."""
        self.send_command("place", name)
        wait_until(lambda: self.get_state()["name"] == name)

    def wait_for_reply(self, text):
        wait_until(lambda: text in self.get_state()["outcome"])

    def _wait_for_json(self, topic_suffix):
        payloads = wait_until(lambda: self.subscriber.get_payloads(topic_suffix))
        return json.loads(payloads[-1])


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


def test_mqtt_controls_teach_undo_and_forget_scenes(broker, model_path):
    home_assistant = FakeHomeAssistant(broker)
    with PipedListener("--learn", model_path, "--mqtt", broker.url) as listener:
        listener.play_scene("chirps")
        home_assistant.send_command("teach")
        wait_until(lambda: "field is empty" in home_assistant.get_state()["outcome"])
        for name, scene in (("Aviary", "chirps"), ("Clock", "ticks")):
            listener.play_scene(scene)
            home_assistant.set_name(name)
            home_assistant.send_command("teach")
            wait_until(lambda name=name: name.lower() in home_assistant.get_state()["outcome"])
            assert name.lower() in home_assistant.get_entity("scene")["options"]
        listener.play_scene("ticks", 12)
        home_assistant.subscriber.wait_for_scene("clock")
        assert home_assistant.subscriber.get_states()[-1]["group"] in [
            *home_assistant.get_entity("group")["options"],
            None,
        ]
        home_assistant.send_command("undo")
        home_assistant.send_command("undo")  # A duplicate, which must be ignored.
        home_assistant.wait_for_reply("is ignored")
        assert get_enrolled_labels(model_path) == ["aviary"]
        home_assistant.set_name("aviary")
        home_assistant.send_command("forget")
        wait_until(lambda: "aviary" not in home_assistant.get_entity("scene")["options"])
    assert get_enrolled_labels(model_path) == []


def test_mqtt_controls_ignore_retained_duplicate_and_malformed_commands(broker, model_path):
    home_assistant = FakeHomeAssistant(broker)
    with PipedListener("--learn", model_path, "--mqtt", broker.url) as listener:
        listener.play_scene("chirps")
        original = model_path.read_bytes()
        home_assistant.set_name("aviary")
        home_assistant.send_command("teach", retain=True)
        for payload in ("", "press", "aviary", b"\xff", "x" * 100_000):
            home_assistant.send_command("teach", payload)
        for name in (b"\xff", "x" * 65, "silence", "a\0b"):
            home_assistant.send_command("place", name)
            home_assistant.send_command("teach")
        home_assistant.send_command("undo")  # Its reply follows those of all earlier presses.
        home_assistant.wait_for_reply("no lesson to undo")
        assert model_path.read_bytes() == original
        home_assistant.set_name("aviary")
        home_assistant.send_command("place", "retained", retain=True)
        home_assistant.send_command("teach")
        home_assistant.wait_for_reply("of aviary")
        after_one_enrollment = model_path.read_bytes()
        listener.play_scene("chirps")
        home_assistant.send_command("undo", retain=True)
        home_assistant.send_command("teach")
        home_assistant.wait_for_reply("is ignored")
        assert listener.stop() == 0
    with PipedListener("--learn", model_path, "--mqtt", broker.url) as listener:
        listener.play_scene("chirps")
        wait_until(lambda: home_assistant.get_state()["name"] == "")
        home_assistant.set_name("after the retained ones")
    assert model_path.read_bytes() == after_one_enrollment


def test_listener_without_learn_withdraws_the_controls_and_ignores_commands(
    broker, model_path, tmp_path
):
    home_assistant = FakeHomeAssistant(broker)
    with PipedListener("--learn", model_path, "--mqtt", broker.url):
        topic = home_assistant.get_entity("place")["command_topic"]
    (tmp_path / "empty").mkdir()
    with PipedListener("--mqtt", broker.url, cwd=tmp_path / "empty") as listener:
        wait_until(lambda: home_assistant.subscriber.get_payloads("/teach/config")[-1] == "")
        home_assistant.subscriber.publish(topic, "aviary")
        home_assistant.subscriber.publish(topic.replace("/name", "/teach"), "PRESS")
        listener.play_scene("chirps")
        assert listener.stop() == 0
    assert home_assistant.get_state()["name"] == ""
    assert not list((tmp_path / "empty").iterdir())


def test_label_wakes_a_scheduled_listener_and_enrolls_new_audio(model_path):
    with PipedListener("--learn", model_path, "--every", 600) as listener:
        listener.write_samples(generate_scene("chirps", 60))
        wait_until(lambda: listener.stdout_lines)
        with RunningCommand("label", "clock", "--learn", model_path) as label_command:
            while label_command.process.poll() is None:
                listener.write_samples(generate_scene("ticks", 4))
                time.sleep(0.2)
            assert label_command.wait() == 0
    assert classify_scene(model_path, "ticks") == "clock"
    assert classify_scene(model_path, "chirps") != "clock"


def test_label_at_enrolls_a_sound_and_a_scene_from_earlier_audio(run_label, model_path):
    with PipedListener("--learn", model_path) as listener:
        listener.play_samples(
            mix_into_background(120, {20: generate_chime(), 100: generate_chime()})
        )
        listener.play_scene("chirps", 40)
        listener.play_scene("ticks")
        start_time = json.loads(listener.stdout_lines[0])["time"] - 2

        def format_offset(seconds):
            return time.strftime("%H:%M:%S", time.localtime(start_time + seconds))

        reply = run_label("bell", "--sound", "--at", format_offset(0)).stdout
        assert "brief sound" in reply
        assert "2 times" in reply
        assert (
            "30 s of aviary"
            in run_label("aviary", "--at", format_offset(126), "--for", "0.5 min").stdout
        )
        assert_one_line_error(run_label("bell", "--at", format_offset(-600)), "remembers no sound")
        assert_one_line_error(run_label("bell", "--at", "25:00"), "not a time of day")
        assert listener.play_scene("chirps", 20) == "aviary"
        listener.play_samples(mix_into_background(10, {2: generate_chime()}))
        assert "bell" in json.loads(listener.stdout_lines[-1])["sounds_on"]
        run_label("--forget", "bell")
        listener.play_scene("chirps", 6)
        assert "bell" not in json.loads(listener.stdout_lines[-1])["sounds_on"]


def test_mqtt_controls_announce_and_withdraw_the_sensor_of_a_custom_sound(broker, model_path):
    home_assistant = FakeHomeAssistant(broker)
    with PipedListener("--learn", model_path, "--mqtt", broker.url) as listener:
        listener.play_samples(mix_into_background(30, {10: generate_chime()}))
        home_assistant.set_name("Bell")
        home_assistant.send_command("sound")
        wait_until(lambda: "brief sound" in home_assistant.get_state()["outcome"])
        assert home_assistant.get_entity("sound_bell")["device_class"] == "sound"
        listener.play_samples(mix_into_background(40, {34: generate_chime(1.06)}))
        home_assistant.send_command("not")
        wait_until(lambda: "were not bell" in home_assistant.get_state()["outcome"])
        home_assistant.send_command("forget")
        wait_until(lambda: home_assistant.subscriber.get_payloads("/sound_bell/config")[-1] == "")
    assert get_enrolled_labels(model_path) == []


def test_mqtt_states_go_on_while_a_press_waits_for_another_writer(broker, model_path):
    home_assistant = FakeHomeAssistant(broker)
    with PipedListener("--learn", model_path, "--mqtt", broker.url) as listener:
        listener.play_scene("chirps")
        home_assistant.set_name("aviary")
        with lock_model_file(model_path, timeout_seconds=0):
            home_assistant.send_command("teach")
            listener.wait_for_message("Waiting for another command")
            listener.play_samples(np.zeros(20 * RATE))
            home_assistant.subscriber.wait_for_scene("silence")
            home_assistant.set_name("next")
            assert home_assistant.get_state()["outcome"] == "Working…"
        home_assistant.wait_for_reply("30 s of aviary")
    assert classify_scene(model_path, "chirps") == "aviary"


def test_label_enrolls_the_newest_audio_after_the_clock_steps_back(run_label, model_path, tmp_path):
    trigger_path = tmp_path / "trigger"
    env = create_startup_environment(
        tmp_path,
        "import os, time\n"
        "get_real_time = time.time\n"
        f"time.time = lambda: get_real_time() - 60 * os.path.exists({str(trigger_path)!r})\n",
    )
    with PipedListener("--learn", model_path, env=env) as listener:
        listener.play_scene("chirps", 70)
        listener.play_scene("ticks", 22)
        trigger_path.touch()
        listener.play_scene("ticks", 12)
        assert "30 s of clock" in run_label("clock").stdout
    assert classify_scene(model_path, "ticks") == "clock"
    assert classify_scene(model_path, "chirps") != "clock"


def test_label_not_corrects_a_built_in_sound_at_the_time_that_history_shows(
    run_cli, run_label, model_path, tmp_path
):
    log_path = tmp_path / "events.log"
    beeps = generate_builtin_beeps(6)
    with PipedListener(
        "--model", SMALL_MODEL, "--learn", model_path, "--log", log_path
    ) as listener:
        listener.play_samples(np.concatenate([generate_scene("rumble", 10), beeps]))
        listener.play_scene("rumble", 80)
        assert_one_line_error(run_label("beep", "--not"), "--at", "history --events")
        table = run_cli("history", log_path, "--events", "--sound", "beep", "--csv").stdout
        event = next(csv.DictReader(table.removeprefix("\ufeff").splitlines()))
        assert "were not beep" in run_label("beep", "--not", "--at", event["start"]).stdout
    assert detect_onsets(SMALL_MODEL, "beep", beeps)
    assert not detect_onsets(model_path, "beep", beeps)


def test_label_not_accepts_the_time_in_a_reply(run_label, model_path):
    with PipedListener("--learn", model_path) as listener:
        listener.play_samples(generate_chimes(50, [10], pitch=1.01))
        listener.play_samples(generate_chimes(32, [14], seed=1))
        reply = run_label("bell", "--sound").stdout
        _, false_time = re.findall(r"\d\d:\d\d:\d\d", reply)
        assert "were not bell" in run_label("bell", "--not", "--at", false_time).stdout


def test_label_sound_replaces_a_built_in_sound_in_the_running_listener(run_label, model_path):
    with PipedListener("--model", SMALL_MODEL, "--learn", model_path) as listener:
        listener.play_samples(generate_chimes(32, [14]))
        assert "replaces the built-in beep" in run_label("beep", "--sound").stdout
        listener.play_samples(generate_chimes(12, [4], seed=1))
        assert "beep" in json.loads(listener.stdout_lines[-1])["sounds_on"]


def test_label_kind_enrolls_a_sound_that_has_lasted_since_the_start(run_label, model_path):
    with PipedListener("--learn", model_path) as listener:
        listener.play_samples(generate_machine(70))
        assert_one_line_error(run_label("pump", "--sound"), "--kind lasting")
        reply = run_label("pump", "--kind", "lasting", "--for", "0:01:00").stdout
        assert "pump as a lasting sound" in reply
