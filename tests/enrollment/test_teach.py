"""The `teach` command on datasets of scenes."""

import json
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soxr

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from tests.support.enrollment import classify_scene, enroll_samples
from tests.support.scenes import RATE, SCENES, generate_scene, write_scene_dataset
from tests.support.signals import write_wav


class TeachResult(NamedTuple):
    dataset: Path
    model_path: Path
    report: str


@pytest.fixture(scope="module")
def taught(tmp_path_factory, run_cli):
    """The result of `teach` on two recordings of each of SCENES."""
    directory = tmp_path_factory.mktemp("teach")
    dataset = write_scene_dataset(directory / "scenes", recording_count=2)
    model_path = directory / "m.tflite"
    result = run_cli("teach", dataset, "-o", model_path)
    assert (result.returncode, result.stderr) == (0, "")
    return TeachResult(dataset=dataset, model_path=model_path, report=result.stdout)


@pytest.fixture
def output(tmp_path):
    """A path for the taught model, which does not exist yet."""
    return tmp_path / "m.tflite"


def get_enrollment_counts(run_cli, model_path):
    return json.loads(run_cli("info", model_path, "--json").stdout)["lessons"]


def read_mono_audio(path):
    samples, rate = read_audio(path)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def test_taught_model_recognises_exactly_the_enrolled_scenes(taught):
    assert Classifier(taught.model_path).labels == SCENES
    for name in SCENES:
        assert classify_scene(taught.model_path, name) == name
    assert "Needs more" in taught.report


def test_taught_model_is_uncertain_about_unfamiliar_audio(taught):
    tone = np.sin(2 * np.pi * 440 * np.arange(10 * RATE) / RATE)
    decision = Classifier(taught.model_path).classify(tone, RATE)
    assert decision.scene == "uncertain"
    assert decision.unfamiliar


def test_listen_and_evaluate_accept_a_taught_model(taught, run_cli, tmp_path):
    clip_path = write_wav(tmp_path / "t.wav", generate_scene("ticks", 7, seed=9))
    listened = run_cli("listen", "--json", "--model", taught.model_path, "--input", clip_path)
    assert json.loads(listened.stdout.splitlines()[-1])["scene"] == "ticks"
    evaluated = run_cli("evaluate", taught.dataset, "--model", taught.model_path, "--json")
    assert json.loads(evaluated.stdout)["accuracy"] == 1


def test_teach_needs_only_the_runtime_dependencies(taught, output):
    code = (
        "import sys; sys.modules.update(torch=None, tensorflow=None, scipy=None, onnx=None); "
        "from edge_asc.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", code, "teach", taught.dataset, "-o", output], check=True)
    assert Classifier(output).labels == SCENES


def test_report_names_confused_scenes_single_recordings_and_silent_files(run_cli, tmp_path, output):
    write_scene_dataset(tmp_path, recording_count=1, names=("ticks",))
    for seed, label in enumerate(["hall", "Stair Well"]):
        write_wav(tmp_path / label / "a.wav", generate_scene("rumble", 40, seed))
    write_wav(tmp_path / "hall" / "muted.wav", np.zeros(3 * RATE))
    report = run_cli("teach", tmp_path, "-o", output).stdout
    assert "hall is taken for stair_well" in report or "stair_well is taken for hall" in report
    assert "ticks is taken" not in report
    assert "inflates its accuracy: hall, stair_well, ticks" in report
    assert "muted.wav" in report


def test_teach_rejects_an_unusable_dataset_or_output_and_writes_nothing(run_cli, tmp_path, output):
    write_scene_dataset(tmp_path, recording_count=1, names=("ticks",))
    assert "2 to 200 places" in run_cli("teach", tmp_path, "-o", output).stderr
    write_wav(tmp_path / "void" / "a.wav", np.zeros(9 * RATE))
    assert "void has under 4 s" in run_cli("teach", tmp_path, "-o", output).stderr
    recording_path = tmp_path / "ticks" / "dawn.wav"
    assert run_cli("teach", tmp_path, "-o", recording_path).returncode == 1
    assert recording_path.read_bytes().startswith(b"RIFF")
    assert not output.exists()


def test_keep_adds_a_single_scene_and_preserves_other_predictions(run_cli, tmp_path, output):
    dataset = write_scene_dataset(tmp_path / "dataset", recording_count=2, names=("chirps",))
    assert run_cli("teach", dataset, "--keep", "-o", output).returncode == 0
    bundled = Classifier()
    extended = Classifier(output)
    assert extended.labels == (*bundled.labels, "chirps")
    assert extended.metadata.sounds == bundled.metadata.sounds

    decision = extended.classify(generate_scene("chirps", 10, seed=9), RATE)
    assert decision.scene == "chirps"
    assert decision.group is not None

    rumble = generate_scene("rumble", 10, seed=9)
    before = bundled.classify(rumble, RATE)
    after = extended.classify(rumble, RATE)
    assert (after.scene, after.group) == (before.scene, before.group)
    assert after.confidence == pytest.approx(before.confidence, abs=1e-3)


def test_keep_relabels_a_repeated_recording_and_stores_no_file_names(
    taught, run_cli, tmp_path, output
):
    dataset = tmp_path / "dataset"
    shutil.copytree(taught.dataset / "ticks", dataset / "clock")
    run_cli("teach", dataset, "--keep", "--model", taught.model_path, "-o", output)
    assert get_enrollment_counts(run_cli, output) == {"chirps": 2, "rumble": 2, "clock": 2}
    assert classify_scene(output, "ticks") == "clock"
    with zipfile.ZipFile(output) as archive:
        assert b"dawn" not in archive.read("edge_asc.json")


def test_teach_discards_live_enrollments_only_with_force(taught, run_cli, model_path, output):
    enroll_samples(model_path, "clock", generate_scene("ticks", 8, seed=7))
    for _ in range(2):
        result = run_cli("teach", taught.dataset, "--keep", "--model", model_path, "-o", output)
        assert result.returncode == 0
    for path, message in ((model_path, "--force"), (output, "lessons of clock")):
        assert message in run_cli("teach", taught.dataset, "-o", path).stderr
        assert "clock" in Classifier(path).labels
    run_cli("teach", taught.dataset, "-o", model_path, "--force")
    assert Classifier(model_path).labels == SCENES


def test_report_names_only_the_mislabelled_recording(run_cli, tmp_path, output):
    write_scene_dataset(tmp_path, recording_count=3)
    write_wav(tmp_path / "ticks" / "stray.wav", generate_scene("chirps", 8, seed=5))
    lines = run_cli("teach", tmp_path, "-o", output).stdout.splitlines()
    assert [line for line in lines if "seems misfiled" in line] == [
        "ticks/stray.wav seems misfiled: it sounds like chirps, not ticks."
    ]


def test_teach_warns_of_an_empty_file_and_continues(run_cli, tmp_path, output):
    dataset = write_scene_dataset(tmp_path / "dataset", recording_count=2)
    (dataset / "ticks" / "empty.wav").touch()
    result = run_cli("teach", dataset, "-o", output)
    assert result.returncode == 0
    assert "ticks/empty.wav" in result.stderr


def test_teach_rejects_recordings_shorter_than_a_segment(run_cli, tmp_path, output):
    dataset = write_scene_dataset(tmp_path / "dataset", seconds=1)
    assert "clips need 2 s" in run_cli("teach", dataset, "-o", output).stderr


def test_teach_enrolls_the_spans_of_a_label_track_as_one_recording(run_cli, tmp_path, output):
    parts = []
    track_lines = []
    for index, name in enumerate(["ticks", "chirps"] * 2):
        parts.append(generate_scene(name, 12, seed=index // 2))
        track_lines.append(f"{12 * index}\t{12 * index + 12}\t{name}\n")
    audio_path = write_wav(tmp_path / "day" / "day.wav", np.concatenate(parts))
    track_path = audio_path.with_suffix(".txt")
    track_path.write_text("".join(track_lines))
    report = run_cli("teach", audio_path.parent, "-o", output).stdout
    assert "inflates its accuracy: chirps, ticks" in report

    # The model's own timeline of the recording is a valid label track.
    run_cli("classify", audio_path, "--model", output, "-o", track_path, "--force")
    record = json.loads(run_cli("evaluate", audio_path.parent, "--model", output, "--json").stdout)
    assert (record["correct"], record["clips"]) == (4, 4)


def test_teach_on_a_full_disk_prints_one_line_and_keeps_the_earlier_model(taught, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    output = shutil.copy(taught.model_path, tmp_path)
    dataset = write_scene_dataset(
        tmp_path / "dataset", recording_count=1, seconds=5, names=SCENES[:2]
    )
    command = [sys.executable, "-m", "edge_asc", "teach", dataset, "-o", output, "--force"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "m.tflite" in result.stderr
    assert "earlier file is kept" in result.stderr
    assert Classifier(output).labels == SCENES


def test_keep_extends_the_output_and_teach_refuses_to_lose_a_scene(run_cli, tmp_path, output):
    backup = tmp_path / "backup.tflite"
    first = write_scene_dataset(tmp_path / "first", recording_count=1, names=SCENES[:2])
    second = write_scene_dataset(tmp_path / "second", recording_count=1, names=SCENES[2:])
    run_cli("teach", first, "-o", output)
    shutil.copy(output, backup)
    assert run_cli("teach", second, "--keep", "-o", output).returncode == 0
    assert Classifier(output).labels == SCENES
    assert "lessons of ticks" in run_cli("teach", first, "-o", output).stderr

    # `teach` did not write the backup, so it adds to it but does not replace it.
    assert "--force" in run_cli("teach", first, "-o", backup).stderr
    assert run_cli("teach", second, "--keep", "--model", backup, "-o", backup).returncode == 0
    for path in (backup, output):
        assert get_enrollment_counts(run_cli, path) == dict.fromkeys(SCENES, 1)


def test_teach_overwrites_its_output_without_force_when_the_dataset_grew(run_cli, tmp_path, output):
    for recording_count in (1, 2):
        dataset = write_scene_dataset(tmp_path / "dataset", recording_count, names=SCENES[:2])
        assert run_cli("teach", dataset, "-o", output).returncode == 0
    assert get_enrollment_counts(run_cli, output) == dict.fromkeys(SCENES[:2], 2)


def test_rare_recording_survives_thinning_and_later_enrollments_undo_exactly(
    run_cli, tmp_path, output
):
    for index in range(61):
        samples = generate_scene("chirps" if index == 0 else "ticks", 16, seed=index)
        write_wav(tmp_path / "dataset" / "hall" / f"{index:02}.wav", samples)
    run_cli("teach", tmp_path / "dataset", "--keep", "-o", output)
    original = output.read_bytes()
    rare_audio = generate_scene("chirps", 10, seed=99)
    for label, scene in (("cellar", "rumble"), ("hall", "ticks")):
        enroll_samples(output, label, generate_scene(scene, 30, seed=99))
        assert Classifier(output).classify(rare_audio, RATE).scene == "hall"
        assert run_cli("label", "--undo", "--learn", output).returncode == 0
        assert output.read_bytes() == original


def test_ensemble_of_models_taught_with_keep_reports_the_group(run_cli, tmp_path, output):
    dataset = write_scene_dataset(tmp_path / "dataset", names=["ticks"])
    run_cli("teach", dataset, "--keep", "-o", output)
    clip_path = write_wav(tmp_path / "t.wav", generate_scene("ticks", 10, seed=9))
    arguments = ["classify", clip_path, "--json", "--model", output]
    single = json.loads(run_cli(*arguments).stdout)
    ensemble = json.loads(run_cli(*arguments, "--model", output).stdout)
    assert single["scene"] == "ticks"
    assert single["group"]
    assert (ensemble["scene"], ensemble["group"]) == (single["scene"], single["group"])


def test_speech_over_a_built_in_scene_does_not_select_a_custom_scene(
    run_cli, shared_data, tmp_path, output
):
    field_directory = shared_data / "field" / "audio"
    (tmp_path / "dataset" / "study").mkdir(parents=True)
    shutil.copy(field_directory / "moodist-office.flac", tmp_path / "dataset" / "study")
    assert run_cli("teach", tmp_path / "dataset", "--keep", "-o", output).returncode == 0

    cafe = read_mono_audio(field_directory / "moodist-cafe.flac")
    speech = read_mono_audio(min((shared_data / "everyday" / "librispeech").rglob("*.opus")))
    mixture = cafe + np.resize(speech, len(cafe)) * 2 * cafe.std() / speech.std()
    before = Classifier().classify(mixture, RATE)
    after = Classifier(output).classify(mixture, RATE)
    assert "speech" in after.sounds
    assert after.scene == before.scene
    assert not after.unfamiliar
