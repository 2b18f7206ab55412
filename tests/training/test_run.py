"""Whole training runs: their outputs, resuming, fine-tuning and the stored formats."""

import errno
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from edge_asc.datasets.loading import load_dataset
from edge_asc.features.logmel import compute_log_mel
from edge_asc.model.scoring import NetworkScorer
from edge_asc.runs import RunDirectory, RunIdentity
from edge_asc.training.identity import compute_run_identity
from edge_asc.training.recipe import load_recipe
from edge_asc.training.run import train_network
from edge_asc.training.tensor_files import read_checkpoint
from edge_asc.training.weights import BUNDLED_WEIGHTS_PATH, DeviceNetwork, Weights
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import write_table
from tests.support.scenes import SCENES, generate_scene, write_scene_dataset
from tests.support.signals import write_wav
from tests.support.tiny_recipe import TINY_OPTIONS, create_tiny_plan, generate_pulsed_tone

QUANTIZE_SCRIPT = Path(__file__).parents[2] / "export" / "quantize.py"

# Files that earlier releases wrote. Never regenerate them.
FORMAT_1_RUN = Path(__file__).parents[1] / "model" / "format-1"
FORMAT_2_RUN = Path(__file__).with_name("format-2")  # 16 s of each scene, and one sound
FORMAT_3_RUN = Path(__file__).with_name("format-3")  # as in test_heads.py, with a hidden layer
FORMAT_3_CHECKPOINT = Path(__file__).with_name("format-3-unfinished") / "checkpoint.pt"


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    return write_scene_dataset(tmp_path_factory.mktemp("scenes"), seconds=16)


@pytest.fixture(scope="module")
def finished_run(dataset_path, run_cli, tmp_path_factory):
    run_path = tmp_path_factory.mktemp("run")
    result = run_cli("train", dataset_path, "-o", run_path, *TINY_OPTIONS)
    assert result.returncode == 0, result.stderr
    return run_path


def train_without_export(plan, run_path):
    return train_network(plan, run_path, export=False)


def load_network(path):
    return Weights.read(path).build_network()


def generate_segments(network, scene="ticks"):
    log_mel = compute_log_mel(generate_scene(scene, 10, 9), network.metadata.frontend)
    return log_mel[:500].reshape(5, 100, -1)


@torch.no_grad()
def compute_logits(network, scene="ticks"):
    segments = torch.from_numpy(generate_segments(network, scene))
    return DeviceNetwork(network, torch.device("cpu"))(segments).numpy()


def predict_scene_indices(network):
    return [compute_logits(network, scene).mean(axis=0).argmax() for scene in SCENES]


def assert_onnx_matches_weights(run_path):
    network = load_network(run_path)
    outputs = NetworkScorer.load(run_path / "model.onnx").run_network(generate_segments(network))
    np.testing.assert_allclose(outputs[0], compute_logits(network), atol=1e-4)


def test_trained_and_quantized_model_classifies_new_clips(finished_run, run_cli, tmp_path):
    model_path = tmp_path / "model.tflite"
    subprocess.run([sys.executable, QUANTIZE_SCRIPT, finished_run, "-o", model_path], check=True)
    clips = [write_wav(tmp_path / f"{name}.wav", generate_scene(name, 6, 9)) for name in SCENES]
    lines = run_cli("classify", "--json", "--model", model_path, *clips).stdout.splitlines()
    distributions = [json.loads(line)["probabilities"] for line in lines]
    assert tuple(max(each, key=each.get) for each in distributions) == SCENES
    assert (finished_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_counts_training_clips_and_held_out_excludes_them(
    finished_run, dataset_path, run_cli
):
    validation_count = len(RunDirectory(finished_run).read_split().validation)
    result = run_cli("evaluate", dataset_path, "--model", finished_run / "model.onnx")
    assert f"{12 - validation_count} of these clips" in result.stderr

    result = run_cli("evaluate", dataset_path, "--held-out", finished_run, "--json")
    report = json.loads(result.stdout)
    assert report["clips"] == validation_count
    assert report["learnt"] == 0
    assert result.stderr == ""
    assert report["accuracy"] == load_network(finished_run).metadata.validation_accuracy


def test_exported_onnx_matches_weights(finished_run):
    assert_onnx_matches_weights(finished_run)


def test_bfloat16_on_cpu_changes_logits_slightly(finished_run):
    network = load_network(finished_run)
    float32_logits = compute_logits(network)
    network.recipe = load_recipe("edge", ["bfloat16=true"])
    max_error = np.abs(compute_logits(network) - float32_logits).max()
    assert 1e-4 < max_error < 0.1 * np.abs(float32_logits).max()


def test_killed_run_resumes_to_same_weights(
    finished_run, dataset_path, edge_asc_command, run_cli, tmp_path
):
    arguments = ["train", str(dataset_path), "-o", str(tmp_path), *TINY_OPTIONS]
    with subprocess.Popen([*edge_asc_command, *arguments]) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.pt").exists():
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "weights.pt").exists()
    assert "epoch 1/12" not in run_cli(*arguments).stdout
    expected = compute_logits(load_network(finished_run))
    np.testing.assert_allclose(compute_logits(load_network(tmp_path)), expected, atol=1e-4)


def test_train_rejects_a_directory_with_another_run_or_unrelated_files(
    finished_run, dataset_path, tmp_path
):
    with pytest.raises(EdgeAscError, match=r"another .*seed"):
        train_without_export(create_tiny_plan(dataset_path, seed=1), finished_run)
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(EdgeAscError, match="not a run"):
        train_without_export(create_tiny_plan(dataset_path), tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"


def test_finished_run_accepts_moved_data_and_new_threshold(finished_run, dataset_path, tmp_path):
    moved_dataset = shutil.copytree(dataset_path, tmp_path / "data")
    run_path = shutil.copytree(finished_run, tmp_path / "run")
    network = train_without_export(
        create_tiny_plan(moved_dataset, "doubt.threshold=0.25"), run_path
    )
    assert network.metadata.doubt.threshold == 0.25
    assert load_network(run_path).metadata.doubt.threshold == 0.25
    expected = compute_logits(load_network(finished_run))
    np.testing.assert_array_equal(compute_logits(network), expected)


def test_finished_run_rejects_other_settings_labels_or_audio(finished_run, dataset_path, tmp_path):
    data = shutil.copytree(dataset_path, tmp_path / "data")
    with pytest.raises(EdgeAscError, match=r"another training.epochs \(12, not 13\)"):
        train_without_export(create_tiny_plan(data, "epochs=13"), finished_run)

    for old_name, new_name in (("ticks", "swap"), ("rumble", "ticks"), ("swap", "rumble")):
        (data / old_name).rename(data / new_name)
    with pytest.raises(EdgeAscError, match=r"rumble/\w+.wav had the label ticks"):
        train_without_export(create_tiny_plan(data), finished_run)

    shutil.copytree(dataset_path, data, dirs_exist_ok=True)
    write_wav(data / "ticks/noon.wav", generate_scene("ticks", 16, 77))
    with pytest.raises(EdgeAscError, match=r"other data: ticks/noon.wav has other audio;"):
        train_without_export(create_tiny_plan(data), finished_run)


def test_train_rejects_locked_run_and_restarts_run_without_progress(dataset_path, tmp_path):
    run = RunDirectory(tmp_path)
    with run.acquire_lock():
        run.write_run_identity(RunIdentity(settings={"seed": 5}, contents={}, clips=[]))
        with pytest.raises(EdgeAscError, match="another edge-asc train is writing"):
            train_without_export(create_tiny_plan(dataset_path), tmp_path)
    train_without_export(create_tiny_plan(dataset_path, "epochs=1"), tmp_path)
    assert run.is_trained


def test_train_rejects_run_with_format_1_identity(finished_run, dataset_path, tmp_path):
    run_path = shutil.copytree(finished_run, tmp_path / "run")
    (run_path / "run.json").write_text('{"recipe": {}, "data": 1, "seed": 0}')
    with pytest.raises(EdgeAscError, match="from an earlier edge-asc"):
        train_without_export(create_tiny_plan(dataset_path), run_path)


def test_full_disk_error_names_file_and_keeps_checkpoint(
    finished_run, dataset_path, tmp_path, monkeypatch
):
    run_path = shutil.copytree(finished_run, tmp_path / "run")
    (run_path / "weights.pt").unlink()
    plan = create_tiny_plan(dataset_path)
    write_bytes = Path.write_bytes

    def fail_on_weights(path, content):
        if "weights" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_on_weights)
        with pytest.raises(EdgeAscError, match=r"weights\.pt: No space .*checkpoint is kept"):
            train_without_export(plan, run_path)
    resumed = train_without_export(plan, run_path)
    expected = compute_logits(load_network(finished_run))
    np.testing.assert_allclose(compute_logits(resumed), expected, atol=1e-4)


def test_plan_rejects_initial_weights_trained_on_validation_clips(
    finished_run, dataset_path, tmp_path
):
    same_seed_plan = create_tiny_plan(dataset_path, initial_run=finished_run)
    assert same_seed_plan.validation == create_tiny_plan(dataset_path).validation

    renamed_dataset = tmp_path / "renamed"
    for index, path in enumerate(sorted(dataset_path.glob("*/*.wav"))):
        (renamed_dataset / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, renamed_dataset / path.parent.name / f"take-{index}.wav")
    with pytest.raises(EdgeAscError, match="was trained on clips that this run holds out"):
        create_tiny_plan(renamed_dataset, seed=3, initial_run=finished_run)

    # Fine-tuning on other audio does not erase the record of the first run's clips.
    new_dataset = tmp_path / "new"
    for scene in SCENES:
        for seed, name in enumerate(("dawn", "noon", "dusk", "night"), 20):
            write_wav(new_dataset / scene / f"{name}.wav", generate_scene(scene, 4, seed))
    plan = create_tiny_plan(new_dataset, "epochs=1", seed=3, initial_run=finished_run)
    train_without_export(plan, tmp_path / "tuned")
    with pytest.raises(EdgeAscError, match="was trained on clips"):
        create_tiny_plan(renamed_dataset, seed=3, initial_run=tmp_path / "tuned")


def test_fold_trains_on_extra_clips_and_stores_no_validation_accuracy(
    dataset_path, run_cli, tmp_path
):
    data = shutil.copytree(dataset_path, tmp_path / "data")
    run_path = tmp_path / "run"
    for split_name, names in (("train", ("dawn", "noon", "dusk")), ("evaluate", ("night",))):
        rows = [(f"{scene}/{name}.wav", scene) for scene in SCENES for name in names]
        write_table(data / f"evaluation_setup/fold1_{split_name}.txt", *rows)
    write_wav(tmp_path / "also/ticks/extra.wav", generate_scene("ticks", 8, 50))
    options = ["--fold", 1, "--also", tmp_path / "also", *TINY_OPTIONS, "--set", "epochs=6"]

    dry_run_output = run_cli("train", data, "-o", run_path, "--dry-run", *options).stdout
    assert re.search(r"^clips +9 +3 +1$", dry_run_output, re.MULTILINE)
    assert not run_path.exists()

    training_output = run_cli("train", data, "-o", run_path, *options).stdout
    assert training_output.startswith(dry_run_output)
    assert "validation" not in training_output.lower()
    split = RunDirectory(run_path).read_split()
    assert (len(split.validation), len(split.test), len(split.fingerprints)) == (0, 3, 10)
    assert "changes test accuracy" in run_cli("quantize", run_path, "--max-loss", 100).stdout
    assert NetworkScorer.load(run_path / "model.tflite").metadata.validation_accuracy is None


def test_bundled_weights_match_bundled_model():
    network = load_network(BUNDLED_WEIGHTS_PATH)
    scorer = NetworkScorer.load()
    assert network.metadata == scorer.metadata
    int8_logits = scorer.run_network(generate_segments(network))[0]
    assert np.abs(int8_logits - compute_logits(network)).mean() < 0.5


def test_fine_tuning_changes_first_layer_of_bundled_network_slightly(
    dataset_path, run_cli, tmp_path
):
    result = run_cli("train", dataset_path, "-o", tmp_path, "--set", "epochs=2", "--from")
    assert result.returncode == 0, result.stderr
    bundled = load_network(BUNDLED_WEIGHTS_PATH)
    tuned = load_network(tmp_path)
    assert tuned.metadata.labels == SCENES
    assert 0 < (tuned.module.stem[0].weight - bundled.module.stem[0].weight).abs().max() < 0.03


def test_plan_rejects_class_without_whole_segment(tmp_path):
    write_scene_dataset(tmp_path, recording_count=1, names=SCENES[:2])
    write_wav(tmp_path / "blip" / "a.wav", generate_scene("ticks", 1))
    with pytest.raises(EdgeAscError, match="no training clip of blip"):
        create_tiny_plan(tmp_path)


def test_format_1_weights_match_their_onnx_model():
    assert_onnx_matches_weights(FORMAT_1_RUN)


def test_format_2_run_classifies_scenes_and_lists_training_clips(dataset_path):
    network = load_network(FORMAT_2_RUN)
    assert list(network.metadata.sounds) == ["beep"]
    assert predict_scene_indices(network) == [0, 1, 2]
    with pytest.raises(EdgeAscError, match="was trained on clips"):
        create_tiny_plan(dataset_path, seed=1, initial_run=FORMAT_2_RUN)


def test_format_2_identity_has_same_settings_and_digests_as_current_plan(dataset_path, tmp_path):
    write_wav(tmp_path / "beep" / "0.wav", generate_pulsed_tone("beep", 4, 0))
    network_overrides = ["experts=2", "expert_width=8", "lean=true", "embedding=16"]
    sound_clips = load_dataset(tmp_path, sounds=True).clips
    plan = create_tiny_plan(
        dataset_path, *network_overrides, "epochs=20", "mixtures=100", sound_clips=sound_clips
    )
    current = compute_run_identity(plan)
    stored = RunDirectory(FORMAT_2_RUN).read_run_identity()
    assert {key: current.settings[key] for key in stored.settings} == stored.settings
    assert current.contents == stored.contents


def test_format_3_weights_with_hidden_layer_classify_scenes():
    network = load_network(FORMAT_3_RUN)
    assert list(network.metadata.sounds) == ["beep", "buzz"]
    assert network.metadata.embedding_statistics
    assert predict_scene_indices(network) == [0, 1, 2]


def test_format_3_checkpoint_resumes_after_its_last_epoch(tmp_path, capsys):
    network_overrides = ["stem=[4,4]", "growth=[4]", "layers=2", "stages=1", "experts=0"]
    data = write_scene_dataset(tmp_path / "data", seconds=8)
    plan = create_tiny_plan(data, *network_overrides, "expert_width=4", "epochs=2", "keep=best")
    run = RunDirectory(tmp_path / "run")
    with run.acquire_lock():
        run.write_run_identity(compute_run_identity(plan))
    shutil.copy(FORMAT_3_CHECKPOINT, run.checkpoint)

    train_without_export(plan, run.path)

    assert "epoch 1/2" not in capsys.readouterr().out
    first_epoch, second_epoch = read_checkpoint(run.checkpoint).history
    assert [first_epoch] == read_checkpoint(FORMAT_3_CHECKPOINT).history
    assert second_epoch.epoch == 2


def test_weights_read_rejects_checkpoint_and_damaged_file(tmp_path):
    with pytest.raises(EdgeAscError, match="is a checkpoint"):
        Weights.read(FORMAT_3_CHECKPOINT)
    (tmp_path / "weights.pt").write_text("not a PyTorch file")
    with pytest.raises(EdgeAscError, match="missing, damaged"):
        Weights.read(tmp_path)
