"""`teach` into a model file that already has enrollments, or has other writers."""

import json
import shlex
from contextlib import ExitStack

import pytest

from edge_asc import EdgeAscError
from edge_asc.enrollment import dataset_updates, thinning
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.locking import lock_model_file
from edge_asc.enrollment.requests import DatasetRequest
from edge_asc.model.container import read_model
from tests.support.checkout import CHECKOUT
from tests.support.enrollment import enroll_samples
from tests.support.piped_listener import PipedListener
from tests.support.processes import RunningCommand, assert_one_line_error
from tests.support.scenes import (
    generate_chime,
    generate_scene,
    mix_into_background,
    write_scene_dataset,
)
from tests.support.signals import write_wav


def write_sound_dataset(directory, label, pitch=1.0):
    write_wav(
        directory / label / "recording.wav", mix_into_background(12, {4: generate_chime(pitch)})
    )
    return directory


def teach_sounds(dataset, model_path, **options):
    return submit_request(model_path, DatasetRequest(dataset, as_sounds=True, **options))


def get_enrolled_labels(model_path):
    return sorted(read_model(model_path).metadata.enrolled_labels)


def run_during_extraction(monkeypatch, action):
    """Make `teach` call `action` after it has read its base model, and before it fits."""
    extract_dataset = dataset_updates.extract_dataset

    def run_action_and_extract(*arguments):
        action()
        return extract_dataset(*arguments)

    monkeypatch.setattr(dataset_updates, "extract_dataset", run_action_and_extract)


def test_teach_keeps_the_same_recording_under_two_names_and_once_under_each(tmp_path, model_path):
    for index, label in enumerate(["chime", "front_door", "chime"]):
        teach_sounds(write_sound_dataset(tmp_path / str(index), label), model_path)
    records = read_model(model_path).metadata.enrollments
    assert sorted(record.label for record in records) == ["chime", "front_door"]


@pytest.mark.parametrize("keep_scenes", [False, True])
def test_teach_renames_a_whole_scene_only_with_force(tmp_path, keep_scenes):
    model_path = tmp_path / "places.tflite"
    dataset = write_scene_dataset(
        tmp_path / "recordings", recording_count=1, names=["chirps", "ticks"]
    )
    request = DatasetRequest(dataset, keep_scenes=keep_scenes)
    submit_request(model_path, request)
    (dataset / "ticks").rename(dataset / "clock")
    with pytest.raises(EdgeAscError, match=r"lessons of ticks, by another name.*--force"):
        submit_request(model_path, request)
    assert get_enrolled_labels(model_path) == ["chirps", "ticks"]
    submit_request(model_path, request._replace(force=True))
    assert get_enrolled_labels(model_path) == ["chirps", "clock"]


def test_teach_does_not_count_a_thinned_recording_as_lost(tmp_path, monkeypatch):
    model_path = tmp_path / "places.tflite"
    dataset = write_scene_dataset(
        tmp_path / "recordings", recording_count=4, names=["chirps", "ticks"]
    )
    submit_request(model_path, DatasetRequest(dataset))
    monkeypatch.setattr(thinning, "MAX_SEGMENTS_PER_LABEL", 8)
    submit_request(model_path, DatasetRequest(dataset))
    assert len(read_model(model_path).metadata.enrollments) == 4


def test_teach_adds_to_a_file_with_a_live_enrollment(tmp_path, model_path):
    enroll_samples(model_path, "clock", generate_scene("ticks", 10))
    teach_sounds(write_sound_dataset(tmp_path / "recordings", "chime"), model_path)
    assert get_enrolled_labels(model_path) == ["chime", "clock"]


def test_teach_keeps_an_enrollment_that_arrives_while_it_reads_recordings(
    tmp_path, model_path, monkeypatch
):
    samples = generate_scene("ticks", 10)
    run_during_extraction(monkeypatch, lambda: enroll_samples(model_path, "clock", samples))
    teach_sounds(write_sound_dataset(tmp_path / "recordings", "chime"), model_path)
    assert get_enrolled_labels(model_path) == ["chime", "clock"]


def test_teach_refuses_a_file_whose_network_changes_while_it_reads_recordings(
    tmp_path, model_path, monkeypatch
):
    replacement = (CHECKOUT / "tests/model/format-1/model.tflite").read_bytes()
    run_during_extraction(monkeypatch, lambda: model_path.write_bytes(replacement))
    with pytest.raises(EdgeAscError, match="another network"):
        teach_sounds(write_sound_dataset(tmp_path / "recordings", "chime"), model_path)
    assert model_path.read_bytes() == replacement


def test_teach_adds_to_a_read_only_file_only_with_force(tmp_path, model_path):
    dataset = write_sound_dataset(tmp_path / "recordings", "chime")
    model_path.chmod(0o444)
    with pytest.raises(EdgeAscError, match=r"read-only.*--force"):
        teach_sounds(dataset, model_path)
    teach_sounds(dataset, model_path, force=True)
    assert get_enrolled_labels(model_path) == ["chime"]


def test_remedy_for_a_refused_overwrite_keeps_the_live_enrollment(run_cli, tmp_path, model_path):
    model_path = model_path.rename(tmp_path / "my places.tflite")
    enroll_samples(model_path, "clock", generate_scene("ticks", 10))
    dataset = write_scene_dataset(
        tmp_path / "recordings", recording_count=1, names=["chirps", "rumble"]
    )
    result = run_cli("teach", dataset, "-o", model_path)
    assert_one_line_error(result, "add to it with")
    options = shlex.split(result.stderr.partition("add to it with")[2].partition(", or")[0])
    assert run_cli("teach", dataset, "-o", model_path, *options).returncode == 0
    assert get_enrolled_labels(model_path) == ["chirps", "clock", "rumble"]


def test_teach_kind_option_implies_sounds_and_overrides_the_kind(run_cli, tmp_path, model_path):
    dataset = write_sound_dataset(tmp_path / "recordings", "chime")
    assert run_cli("teach", dataset, "--kind", "lasting", "-o", model_path).returncode == 0
    assert read_model(model_path).metadata.custom_sounds["chime"].is_stationary


def test_two_teach_commands_that_create_one_file_keep_both_sounds(tmp_path):
    model_path = tmp_path / "models" / "new.tflite"
    high = write_sound_dataset(tmp_path / "high", "high_chime", pitch=2)
    low = write_sound_dataset(tmp_path / "low", "low_chime")
    with ExitStack() as stack:
        with lock_model_file(model_path, timeout_seconds=0):
            commands = [
                stack.enter_context(RunningCommand("teach", "--sounds", dataset, "-o", model_path))
                for dataset in (high, low)
            ]
            for command in commands:  # Both have then found that the file does not exist yet.
                command.wait_for_message("Waiting for another command")
        assert [command.wait() for command in commands] == [0, 0]
    assert get_enrolled_labels(model_path) == ["high_chime", "low_chime"]


@pytest.mark.parametrize("option", ["--learn", "--model"])
def test_running_listener_detects_a_sound_that_teach_adds(tmp_path, model_path, option):
    with PipedListener(option, model_path) as listener:
        listener.play_samples(mix_into_background(10, {}))
        teach_sounds(write_sound_dataset(tmp_path / "recordings", "chime"), model_path)
        listener.play_samples(mix_into_background(12, {4: generate_chime()}, seed=1))
        assert "chime" in json.loads(listener.stdout_lines[-1])["sounds_on"]
