"""Custom sounds on synthetic audio, which tests the code paths and says nothing about accuracy."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from edge_asc import Classifier, EdgeAscError
from edge_asc.enrollment.clock import format_clock_time
from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from tests.support.enrollment import enroll_samples, forget_label, undo_enrollment
from tests.support.scenes import (
    RATE,
    generate_chime,
    generate_scene,
    mix_into_background,
    write_scene_dataset,
)
from tests.support.signals import write_wav
from tests.support.sounds import (
    SMALL_MODEL,
    detect_onsets,
    detect_transitions,
    generate_beeps,
    generate_builtin_beeps,
    generate_chimes,
    generate_machine,
    generate_similar_chime,
)

BUNDLED = read_model(BUNDLED_MODEL)


def test_transient_sound_is_detected_and_leaves_other_outputs_unchanged(model_path):
    # The chimes are further apart than the 10 s hold, so they are two events.
    reply = enroll_samples(model_path, "Door bell", generate_chimes(30, [2, 22]), action="sound")
    assert reply == (
        "Learnt door_bell as a brief sound, which goes off 10 s after it ends. In the last 0:00:30 "
        f"it would have come on 2 times: {format_clock_time(22)}, {format_clock_time(2)}."
    )

    test_audio = generate_chimes(100, [10, 41, 72.5], seed=1)
    onsets = detect_onsets(model_path, "door_bell", test_audio)
    assert onsets == pytest.approx([12, 43, 74.5], abs=2.1)
    before = Classifier().classify(test_audio, RATE)
    after = Classifier(model_path).classify(test_audio, RATE)
    assert after.probabilities == before.probabilities
    assert after.sound_probabilities.pop("door_bell") > 0.5
    assert after.sound_probabilities == before.sound_probabilities


def test_stationary_sound_stays_on_through_pauses_as_long_as_the_enrolled_ones(model_path):
    def generate_cycle(seed):
        phases = {start: generate_scene("ticks", 150, seed + start) / 5 for start in (60, 300)}
        return mix_into_background(720, phases, seed)

    reply = enroll_samples(model_path, "washer", generate_cycle(0), "sound", start=60, end=450)
    assert "lasting sound" in reply
    assert "come on once" in reply

    hold_seconds = read_model(model_path).metadata.detector_settings["washer"]["hold_seconds"]
    transitions = detect_transitions(model_path, "washer", generate_cycle(1))
    assert [change for change, _ in transitions] == ["on", "off"]
    seconds_by_change = dict(transitions)
    assert 60 < seconds_by_change["on"] < 90
    assert seconds_by_change["off"] == pytest.approx(450 + hold_seconds, abs=4)


def test_unlabelled_instances_in_the_buffer_are_detected_and_not_used_as_negatives(model_path):
    samples = generate_chimes(300, [20, 80.5, 141, 201.5, 285])
    assert "5 times" in enroll_samples(model_path, "bell", samples, action="sound", start=270)


def test_counterexample_suppresses_a_similar_sound_and_undo_restores_each_version(model_path):
    bell = generate_chimes(30, [10])
    phone = mix_into_background(30, {10: generate_similar_chime()}, seed=1)
    versions = [model_path.read_bytes()]
    enroll_samples(model_path, "bell", bell, action="sound")
    versions.append(model_path.read_bytes())
    assert detect_onsets(model_path, "bell", phone)

    assert "were not bell" in enroll_samples(model_path, "bell", phone, action="not")
    assert detect_onsets(model_path, "bell", bell)
    assert not detect_onsets(model_path, "bell", phone)

    for expected in reversed(versions):
        undo_enrollment(model_path)
        assert model_path.read_bytes() == expected


def test_sounds_and_scenes_are_enrolled_and_forgotten_independently(model_path):
    enroll_samples(model_path, "bell", generate_chimes(30, [10]), action="sound")
    with_sound = read_model(model_path).metadata
    enroll_samples(model_path, "aviary", generate_scene("chirps", 20))
    with_both = read_model(model_path).metadata
    assert with_both.custom_sounds == with_sound.custom_sounds

    # "teach" adds to a sound that already has the name.
    assert "brief sound" in enroll_samples(model_path, "bell", generate_chimes(30, [9]))
    assert read_model(model_path).metadata.custom_scenes == with_both.custom_scenes

    assert forget_label(model_path, "bell") == "Forgot bell."
    assert forget_label(model_path, "aviary") == "Forgot aviary."
    assert read_model(model_path) == BUNDLED


@pytest.mark.parametrize(
    ("action", "name", "message"),
    [
        ("sound", "loud", "a name that this model has"),
        ("sound", "aviary", "a name that this model has"),
        ("not", "aviary", "not a sound of this model"),
        ("not", "loud", "raise threshold"),
        ("sound", "bell", "nothing stood out in the last 10 s that resembles bell"),
        ("not", "bell", "nothing at that time sounded like bell"),
    ],
)
def test_rejected_sound_enrollment_leaves_the_file_unchanged(model_path, action, name, message):
    enroll_samples(model_path, "aviary", generate_scene("chirps", 10))
    enroll_samples(model_path, "bell", generate_chimes(30, [10]), action="sound")
    original = model_path.read_bytes()
    with pytest.raises(EdgeAscError, match=message):
        enroll_samples(
            model_path, name, mix_into_background(10, {5: generate_scene("ticks", 1)}), action
        )
    assert model_path.read_bytes() == original


def test_sound_enrollment_rejects_a_model_without_embedding_statistics(model_path):
    metadata = replace(BUNDLED.metadata, embedding_statistics=None)
    write_model(model_path, replace(BUNDLED, metadata=metadata))
    with pytest.raises(EdgeAscError, match="cannot learn sounds"):
        enroll_samples(model_path, "bell", generate_chimes(30, [10]), action="sound")


def test_teach_sounds_accepts_directories_and_spans_shorter_than_a_segment(run_cli, tmp_path):
    output = tmp_path / "m.tflite"
    scene_dataset = write_scene_dataset(tmp_path / "scenes", recording_count=1)
    run_cli("teach", scene_dataset, "-o", output)
    scene_labels = Classifier(output).labels

    write_wav(tmp_path / "sounds" / "bell" / "a.wav", generate_chimes(30, [3, 12.5, 21.2]))
    report = run_cli("teach", "--sounds", tmp_path / "sounds", "-o", output).stdout
    assert re.search(r"bell +brief +untested", report)

    knock = mix_into_background(30, {9: generate_scene("ticks", 1)})
    annotated_path = write_wav(tmp_path / "annotated" / "day.wav", knock)
    annotated_path.with_suffix(".txt").write_text("0\t30\thall\n9\t10\tsound: knock\n")
    assert run_cli("teach", "--sounds", annotated_path.parent, "-o", output).returncode == 0
    assert Classifier(output).labels == scene_labels

    both_sounds = mix_into_background(20, {3: generate_chime(), 13: generate_scene("ticks", 1, 1)})
    test_path = write_wav(tmp_path / "test.wav", both_sounds)
    record = json.loads(run_cli("classify", test_path, "--model", output, "--json").stdout)
    assert {"bell", "knock"} <= set(record["sounds"])
    assert "lessons of bell, knock" in run_cli("teach", scene_dataset, "-o", output).stderr


def test_selection_of_the_room_alone_is_rejected_unless_it_is_declared_stationary(model_path):
    samples = generate_machine(60)
    with pytest.raises(EdgeAscError, match=r"nothing stood out in those 30 s.*--kind lasting"):
        enroll_samples(model_path, "fan", samples, "sound", start=30)
    reply = enroll_samples(model_path, "fan", samples, "sound", start=30, sound_kind="lasting")
    assert "lasting sound" in reply
    assert detect_onsets(model_path, "fan", generate_machine(60, seed=1))


def test_machine_that_is_steady_above_the_room_is_stationary(model_path):
    samples = mix_into_background(240, {120: generate_machine(120)})
    assert "lasting sound" in enroll_samples(model_path, "dryer", samples, "sound", start=150)


def test_quieter_noises_in_the_selection_are_not_learnt(model_path):
    noise = generate_scene("ticks", 1) / 10
    samples = mix_into_background(30, {2: noise, 8: noise, 15: 3 * generate_chime(), 24: noise})
    assert "come on once" in enroll_samples(model_path, "bell", samples, "sound")
    assert not detect_onsets(model_path, "bell", mix_into_background(30, {9: noise}, seed=1))


def test_counterexample_at_a_time_is_only_the_first_event_after_it(model_path):
    enroll_samples(model_path, "bell", generate_chimes(30, [10]), "sound")
    samples = mix_into_background(60, {2: generate_similar_chime(), 40: generate_chime()}, seed=1)
    reply = enroll_samples(model_path, "bell", samples, "not", start_time="0:00")
    assert f"come on once: {format_clock_time(40)}." in reply


def test_custom_sound_replaces_a_builtin_one_until_it_is_forgotten(tmp_path):
    path = Path(shutil.copy(SMALL_MODEL, tmp_path))
    builtin_beeps = generate_builtin_beeps(6)
    reply = enroll_samples(path, "beep", generate_chimes(30, [10]), "sound")
    assert "replaces the built-in beep" in reply
    assert list(Classifier(path).metadata.sounds) == ["beep", "whistle"]
    assert detect_onsets(path, "beep", generate_chimes(10, [4], seed=1))
    assert not detect_onsets(path, "beep", builtin_beeps)

    forget_label(path, "beep")
    assert read_model(path) == read_model(SMALL_MODEL)
    assert detect_onsets(path, "beep", builtin_beeps)


def test_counterexample_suppresses_a_builtin_sound_only_where_it_matches(tmp_path):
    path = Path(shutil.copy(SMALL_MODEL, tmp_path))
    with pytest.raises(EdgeAscError, match="nothing at that time sounded like beep"):
        enroll_samples(path, "beep", generate_scene("rumble", 6), "not")
    assert "6 s were not beep" in enroll_samples(path, "beep", generate_builtin_beeps(6), "not")
    assert not detect_onsets(path, "beep", generate_builtin_beeps(10))
    other_beeps = generate_scene("rumble", 6) / 4 + 2 * generate_beeps(700, 0.25, 0.25, 12)
    assert detect_onsets(path, "beep", other_beeps)
    with pytest.raises(EdgeAscError, match="a name that this model has"):
        enroll_samples(path, "beep", generate_scene("rumble", 6))

    undo_enrollment(path)
    assert read_model(path) == read_model(SMALL_MODEL)
