"""The commands of `--on-change` and `--on-sound`."""

import json
import shlex
import sys
import time

import pytest

from edge_asc import Decision, EdgeAscError
from edge_asc.inference.events import SoundEvent
from edge_asc.sinks import hook
from edge_asc.sinks.hook import SceneHook, SoundHook
from tests.support.processes import assert_one_line_error, parse_json_lines, wait_until

# A shell statement that blocks until the test creates OUTPUT_PATH.release.
WAIT_FOR_RELEASE = 'until [ -e "$0.release" ]; do sleep 0.05; done'


def send_scene(sink, scene, group="indoor"):
    decision = Decision(scene=scene, confidence=0.5, probabilities={}, group=group)
    sink.on_decision(decision, 0.0)


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "output"
    path.touch()
    return path


def build_command(output_path, extra_script=""):
    """Return a command that appends the scene to `output_path`, which is $0 in `extra_script`."""
    script = f'echo "$EDGE_ASC_SCENE" >> "$0"; {extra_script}'
    return shlex.join(["sh", "-c", script, str(output_path)])


def test_scene_hook_runs_for_each_change_of_scene_or_group_in_order(output_path, monkeypatch):
    monkeypatch.setattr(hook, "STALE_SECONDS", 60)
    with SceneHook(build_command(output_path), None) as sink:
        for scene, group in [("a", "x"), ("a", "x"), ("b", "x"), ("b", "y")]:
            send_scene(sink, scene, group)
        sink.on_waiting("unplugged")
        send_scene(sink, "b", "y")
        send_scene(sink, "a", None)
    assert output_path.read_text().split() == ["a", "b", "b", "a"]


def test_slow_scene_hook_does_not_block_and_skips_to_the_newest_change(output_path):
    with SceneHook(build_command(output_path, WAIT_FOR_RELEASE), None) as sink:
        send_scene(sink, "first")
        wait_until(output_path.read_text)
        for index in range(5000):
            send_scene(sink, str(index))
        time.sleep(hook.STALE_SECONDS)
        output_path.with_suffix(".release").touch()
    assert output_path.read_text().split() == ["first", "4999"]


def test_slow_sound_hook_runs_for_every_start_and_end(output_path, monkeypatch):
    monkeypatch.setattr(hook, "STALE_SECONDS", 0)
    script = f'{WAIT_FOR_RELEASE}; echo "$EDGE_ASC_SOUND $EDGE_ASC_STATE" >> "$0"'
    changes = [(f"sound{index}", change) for index in range(60) for change in ("on", "off")]
    decision = Decision(scene="home", confidence=0.5, probabilities={}, group="indoor")
    with SoundHook(shlex.join(["sh", "-c", script, str(output_path)]), None) as sink:
        for sound, change in changes:
            event = SoundEvent(sound, change, age=2.0, seconds=2.0, probability=0.9, peak_db=-20.0)
            sink.on_sound_event(event, decision, 0.0)
        output_path.with_suffix(".release").touch()
    assert output_path.read_text().splitlines() == [" ".join(change) for change in changes]


def test_hook_is_killed_after_its_timeout_when_a_change_is_queued(output_path, monkeypatch, caplog):
    monkeypatch.setattr(hook, "RUN_TIMEOUT_SECONDS", 0.3)
    command = build_command(output_path, '[ "$EDGE_ASC_SCENE" = b ] || sleep 600')
    with SceneHook(command, None) as sink:
        send_scene(sink, "a")
        wait_until(output_path.read_text)
        send_scene(sink, "b")
        wait_until(lambda: output_path.read_text() == "a\nb\n")
    assert "killed sh" in caplog.text


def test_scene_hook_runs_for_the_last_change_on_interrupt(output_path):
    command = build_command(output_path, '[ "$EDGE_ASC_SCENE" = c ] || sleep 600')
    with pytest.raises(KeyboardInterrupt), SceneHook(command, None) as sink:
        send_scene(sink, "a")
        wait_until(output_path.read_text)
        send_scene(sink, "b")
        send_scene(sink, "c")
        raise KeyboardInterrupt
    wait_until(lambda: output_path.read_text() == "a\nc\n")


def test_failing_or_deleted_program_is_logged_and_not_raised(tmp_path, caplog):
    program = tmp_path / "my hook"
    program.write_text("#!/bin/sh\nexit 3\n")
    program.chmod(0o755)
    with SceneHook(str(program), None) as sink:
        send_scene(sink, "a")
        wait_until(lambda: "status 3" in caplog.text)
        program.unlink()
        send_scene(sink, "b")
    assert "could not start" in caplog.text


@pytest.mark.parametrize(
    ("command", "message"), [(" ", "empty"), ("echo 'a", "quote"), (__file__, "chmod")]
)
def test_hook_constructor_rejects_a_command_that_cannot_run(command, message):
    with pytest.raises(EdgeAscError, match=message):
        SceneHook(command, None)


def test_on_change_runs_without_shell_or_passwords_and_prints_to_stderr(run_cli):
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    command = f"{shlex.join([sys.executable, '-c', script])} $HOME;ls"
    env = {"EDGE_ASC_MQTT_PASSWORD": "hunter2", "EDGE_ASC_INPUT_PASSWORD": "hunter2"}
    result = run_cli("listen", "--demo", "--once", "--json", "--on-change", command, env=env)
    (record,) = parse_json_lines(result.stdout)
    arguments, variables = json.loads(result.stderr.splitlines()[-1])
    assert arguments == ["$HOME;ls"]
    assert variables["EDGE_ASC_SCENE"] == record["scene"]
    assert variables["EDGE_ASC_GROUP"] == record["group"]
    assert variables["EDGE_ASC_SYNTHETIC"] == "1"
    assert "hunter2" not in result.stderr


def test_on_change_with_a_missing_program_is_a_one_line_error(run_cli):
    assert_one_line_error(run_cli("listen", "--demo", "--on-change", "no-such"), "no program")
