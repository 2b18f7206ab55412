"""`teach --sounds` on synthetic audio, which tests the code paths and not the accuracy."""

import re
import shutil

import numpy as np
import pytest

from edge_asc import EdgeAscError
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.requests import DatasetRequest
from edge_asc.model.container import read_model
from edge_asc.model.whitening import Whitening
from tests.support.scenes import RATE, generate_chime, generate_scene, mix_into_background
from tests.support.signals import write_wav
from tests.support.sounds import (
    SMALL_MODEL,
    detect_onsets,
    generate_beeps,
    generate_builtin_beeps,
    generate_chimes,
    generate_machine,
    generate_similar_chime,
)


@pytest.fixture
def teach(tmp_path):
    """A function that writes recordings by their paths, enrolls them, and returns the report."""

    def teach_recordings(recordings, sound_kind=None, base_model_path=None):
        dataset = tmp_path / "recordings"
        shutil.rmtree(dataset, ignore_errors=True)
        for name, content in recordings.items():
            if isinstance(content, str):
                (dataset / name).write_text(content)
            else:
                write_wav(dataset / f"{name}.wav", content)
        request = DatasetRequest(dataset, base_model_path, as_sounds=True, sound_kind=sound_kind)
        return submit_request(tmp_path / "m.tflite", request)

    return teach_recordings


@pytest.fixture
def output(tmp_path):
    return tmp_path / "m.tflite"


def get_report_row(report, label):
    row = next(line for line in report.splitlines() if line.startswith(f"{label} "))
    return re.split(r"  +", row)[1:]


@pytest.mark.parametrize(("recording_seconds", "start_seconds"), [(3.4, 2.2), (1.2, 0)])
def test_event_is_learnt_from_the_end_of_a_recording_or_from_a_short_one(
    teach, output, recording_seconds, start_seconds
):
    chime = generate_chime()[: round(1.2 * RATE)]
    report = teach(
        {
            f"bell/{seed}": mix_into_background(recording_seconds, {start_seconds: chime}, seed)
            for seed in range(3)
        }
    )
    assert get_report_row(report, "bell")[:2] == ["brief", "3 of 3"]
    onsets = detect_onsets(output, "bell", generate_chimes(60, [41], seed=7))
    assert onsets == pytest.approx([43], abs=1.1)


def test_each_beeper_turns_on_only_its_own_detector(teach, output):
    patterns = {
        "slow": generate_beeps(2900, 0.5, 0.5, 6),
        "fast": generate_beeps(2900, 0.1, 0.1, 20),
        "untaught": generate_beeps(2200, 0.1, 0.1, 20),
    }
    teach({f"{name}/a": mix_into_background(20, {5: patterns[name]}) for name in ("slow", "fast")})
    for name, pattern in patterns.items():
        samples = mix_into_background(20, {8: pattern}, seed=3)
        for sound in ("slow", "fast"):
            assert bool(detect_onsets(output, sound, samples)) == (sound == name), (name, sound)


@pytest.mark.parametrize("directory", ["Background", "noise", "other"])
def test_counterexample_directory_is_no_sound_and_its_audio_is_rejected(teach, output, directory):
    recordings = {f"bell/{seed}": generate_chimes(8, [3], seed=seed) for seed in range(2)}
    similar = mix_into_background(8, {3: generate_similar_chime()}, seed=5)
    teach(recordings)
    assert detect_onsets(output, "bell", similar)

    report = teach(recordings | {f"{directory}/phone": similar})
    assert list(read_model(output).metadata.custom_sounds) == ["bell"]
    assert get_report_row(report, "bell") == ["brief", "2 of 2", "untested", "0"]
    assert not detect_onsets(output, "bell", similar)


def test_counterexamples_alone_apply_to_the_sounds_of_the_model(teach, output):
    similar = mix_into_background(8, {3: generate_similar_chime()}, seed=5)
    with pytest.raises(EdgeAscError, match="only counterexamples"):
        teach({"background/phone": similar})
    teach({"bell/a": generate_chimes(8, [3])})
    teach({"background/phone": similar})
    assert not detect_onsets(output, "bell", similar)
    assert detect_onsets(output, "bell", generate_chimes(8, [4], seed=6))


@pytest.mark.parametrize("recording_seconds", [3, 10])
def test_steady_clips_are_stationary_whatever_their_length(teach, output, recording_seconds):
    recordings = {f"washer/{seed}": generate_machine(recording_seconds, seed) for seed in range(6)}
    recordings["washer/0"][RATE : 3 * RATE] += 4 * generate_chime()  # One clip has a loud noise.
    assert get_report_row(teach(recordings), "washer")[0] == "lasting"
    cycle = mix_into_background(160, {60: generate_machine(80, seed=9)})
    assert detect_onsets(output, "washer", cycle) == pytest.approx([75], abs=15)


def test_nature_is_kept_when_recordings_are_added_unless_it_is_overridden(teach, output):
    teach({"alarm/short": mix_into_background(10, {3: generate_beeps(2900, 0.5, 0.5, 3)})})
    long_recording = {"alarm/long": mix_into_background(50, {8: generate_beeps(2900, 40, 0, 1)})}
    assert get_report_row(teach(long_recording), "alarm")[0] == "brief"
    assert get_report_row(teach(long_recording, sound_kind="lasting"), "alarm")[0] == "lasting"
    assert "mean_seconds" in read_model(output).metadata.detector_settings["alarm"]


def test_recording_of_the_room_alone_is_left_out_or_rejected(teach, output):
    room = mix_into_background(10, {}, seed=1)
    with pytest.raises(EdgeAscError, match="nothing stands out in the recordings of bell"):
        teach({"bell/a": room, "background/a": mix_into_background(30, {}, seed=2)})
    assert not output.exists()
    report = teach({"bell/a": room, "bell/b": generate_chimes(10, [4])})
    assert "Left out, as nothing stood out: bell/a.wav." in report
    assert not detect_onsets(output, "bell", room)


def test_report_scores_each_recording_without_it_and_gives_advice(teach):
    recordings = {f"bell/{seed}": generate_chimes(8, [3], seed=seed) for seed in range(3)}
    recordings["bell/stray"] = mix_into_background(8, {3: generate_scene("ticks", 1)})
    recordings["bell/copy"] = recordings["bell/stray"]
    recordings["beep/a"] = mix_into_background(8, {3: generate_beeps(2900, 0.5, 0.5, 2)})
    report = teach(recordings)
    assert get_report_row(report, "bell")[:3] == ["brief", "3 of 4", "0 of 1"]
    assert "bell was missed in bell/copy.wav" in report
    assert get_report_row(report, "beep")[1] == "untested"
    assert "record another of beep" in report


def test_report_counts_the_events_between_the_spans(teach):
    report = teach({"day": generate_chimes(90, [5.3, 40, 70]), "day.txt": "5.3\t7\tsound: bell\n"})
    assert get_report_row(report, "bell")[-1] == "2"
    assert "bell comes on in the background" in report


def test_spans_that_repeat_the_models_own_detections_teach_nothing(
    teach, output, run_cli, tmp_path
):
    beeps = generate_builtin_beeps(6)
    samples = mix_into_background(40, {4: beeps, 25.3: generate_chime()})
    track_path = tmp_path / "day.txt"
    audio_path = write_wav(tmp_path / "day.wav", samples)
    run_cli("classify", audio_path, "--model", SMALL_MODEL, "--timeline", "-o", track_path)
    track = track_path.read_text()
    assert "sound: beep" in track
    with pytest.raises(EdgeAscError, match="every span repeats the model's own detections"):
        teach({"day": samples, "day.txt": track}, base_model_path=SMALL_MODEL)

    track += "25.3\t27\tsound: chime\n"
    report = teach({"day": samples, "day.txt": track}, base_model_path=SMALL_MODEL)
    assert "only repeat the model's own detections teach nothing" in report
    assert list(read_model(output).metadata.custom_sounds) == ["chime"]


def test_one_recording_can_teach_two_sounds(teach, output):
    recording = generate_chimes(8, [3])
    for name in ("front_door", "bell", "bell"):
        teach({f"{name}/a": recording})
    labels = [record.label for record in read_model(output).metadata.enrollments]
    assert labels == ["front_door", "bell"]


def test_rows_whitened_for_fitting_grow_linearly_with_the_sounds(teach, output, monkeypatch):
    def count_described_rows(sound_count):
        row_counts.clear()
        output.unlink(missing_ok=True)
        pitches = np.geomspace(1, 4, sound_count)
        teach(
            {
                f"sound_{index}/{seed}": generate_chimes(10, [1], pitch, seed)
                for index, pitch in enumerate(pitches)
                for seed in range(2)
            }
        )
        return sum(row_counts)

    def transform(self, rows):
        row_counts.append(len(rows))
        return original_transform(self, rows)

    row_counts = []
    original_transform = Whitening.transform
    monkeypatch.setattr(Whitening, "transform", transform)
    assert count_described_rows(12) < 4.4 * count_described_rows(3)
