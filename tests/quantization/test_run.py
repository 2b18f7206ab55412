"""Tests of `quantize_run` and the `quantize` command.

Tests that are not about the converter reuse the result of one conversion.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from ai_edge_litert.schema_py_generated import TensorType
from click.testing import CliRunner
from torch import nn

from edge_asc.cli.quantize import command
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.container import ModelFile, read_model, write_model
from edge_asc.model.scoring import NetworkScorer
from edge_asc.quantization.flatbuffer import pack_model, unpack_model
from edge_asc.quantization.report import format_report
from edge_asc.quantization.run import quantize_run
from edge_asc.quantization.worker import convert_in_subprocess
from edge_asc.training.networks.published import PooledNetwork
from edge_asc.utils.errors import EdgeAscError
from tests.support.checkout import CHECKOUT
from tests.support.datasets import write_table
from tests.support.signals import write_wav
from tests.support.untrained_runs import LABELS, create_input_batch, create_metadata, write_run

METADATA = create_metadata()
TONE_FREQUENCIES_HZ = (300, 1500, 5000)
TRAINING_ONLY_PACKAGES = ("torch", "onnxscript", "scipy", "matplotlib", "pooch", "tqdm")


class ScriptResult(NamedTuple):
    stdout: str
    model_path: Path


def train_tone_classifier(dataset):
    """Return a network that separates the dataset's tones, and the segments it was trained on."""
    features = load_features(dataset.clips, METADATA.frontend)
    segments = np.stack([frames[: METADATA.segment_frames] for frames in features])
    inputs = create_input_batch(segments, METADATA)
    targets = torch.tensor([LABELS.index(clip.label) for clip in dataset.clips])
    torch.manual_seed(0)
    network = PooledNetwork([nn.Conv2d(2, 8, (1, 16)), nn.ReLU()], 8, len(LABELS))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(60):
        optimiser.zero_grad()
        logits = network(inputs)[0]
        nn.functional.cross_entropy(logits, targets).backward()
        optimiser.step()
    return network, segments


def block_imports(directory, *packages):
    """Return environment variables that make `packages` fail to import, in subprocesses too."""
    statements = [f"sys.modules[{package!r}] = None" for package in packages]
    (directory / "sitecustomize.py").write_text("\n".join(["import sys", *statements]))
    return {"PYTHONPATH": os.pathsep.join([str(directory), str(CHECKOUT)])}


def stub_converter(monkeypatch, int8_graph):
    monkeypatch.setattr("edge_asc.quantization.run.convert_in_subprocess", lambda *_: int8_graph)


def edit_split(run_path, **changes):
    split_path = run_path / "split.json"
    split_path.write_text(json.dumps(json.loads(split_path.read_text()) | changes))


def serialize_array(array, save=np.save):
    stream = io.BytesIO()
    save(stream, array)
    return stream.getvalue()


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    """Four recordings of each label's tone. split-format-2.json holds their digests."""
    path = tmp_path_factory.mktemp("dataset")
    rng = np.random.default_rng(0)
    times = np.arange(16000) / 16000
    for label, frequency_hz in zip(LABELS, TONE_FREQUENCIES_HZ, strict=True):
        for index in range(4):
            tone = 0.3 * np.sin(2 * np.pi * frequency_hz * times)
            # The frozen digests are of these exact 16-bit values.
            pcm = np.rint((tone + rng.normal(0, 0.01, len(times))) * 32767)
            write_wav(path / label / f"{index}.wav", pcm / 32768)
    return path


@pytest.fixture(scope="module")
def trained_run_path(dataset_path, tmp_path_factory):
    """A run that held out two recordings of each label. Tests must not modify it."""
    network, segments = train_tone_classifier(load_dataset(dataset_path))
    validation_files = [f"{label}/{index}.wav" for label in LABELS for index in (2, 3)]
    path = tmp_path_factory.mktemp("run")
    write_run(path, network, METADATA, dataset_path, validation_files)
    np.save(path / "calibration.npy", segments)
    return path


@pytest.fixture(scope="module")
def script_result(trained_run_path, tmp_path_factory):
    """The result of export/quantize.py, run without the packages that only training needs."""
    directory = tmp_path_factory.mktemp("script")
    temporary_directory = directory / "temporary"
    temporary_directory.mkdir()
    environment = os.environ | block_imports(directory, *TRAINING_ONLY_PACKAGES)
    result = subprocess.run(
        [
            sys.executable,
            CHECKOUT / "export/quantize.py",
            trained_run_path,
            "-o",
            "out/model.tflite",
        ],
        env=environment | {"TMPDIR": str(temporary_directory)},
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(temporary_directory.glob("*/"))
    return ScriptResult(stdout=result.stdout, model_path=directory / "out/model.tflite")


@pytest.fixture
def int8_graph(script_result):
    return read_model(script_result.model_path).graph


@pytest.fixture
def run_path(trained_run_path, int8_graph, tmp_path, monkeypatch):
    """A copy of the run that a test may modify. The converter is stubbed to return `int8_graph`."""
    stub_converter(monkeypatch, int8_graph)
    return shutil.copytree(trained_run_path, tmp_path / "run")


@pytest.fixture
def output_path(run_path):
    return run_path / "model.tflite"


def test_script_reports_per_class_accuracy_and_file_size(script_result):
    for label in LABELS:
        assert re.search(rf"^{label} +2 +100.0% +100.0%$", script_result.stdout, re.MULTILINE)
    size_kb = script_result.model_path.stat().st_size / 1000
    assert f"model.tflite: {size_kb:.0f} KB" in script_result.stdout


def test_int8_model_keeps_metadata_and_classifies_tones(script_result, trained_run_path):
    scorer = NetworkScorer.load(script_result.model_path)
    assert scorer.model_file.is_tflite
    assert scorer.metadata == replace(METADATA, validation_accuracy=1.0)
    logits = scorer.run_network(np.load(trained_run_path / "calibration.npy")).logits
    assert logits.argmax(axis=1).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_quantize_run_reports_agreement_without_validation_clips(run_path, output_path):
    edit_split(run_path, dataset="/nowhere", validation=[])
    report = quantize_run(run_path, output_path)
    assert report.validation is None
    assert re.search(r"^home +4 +100.0%$", format_report(report), re.MULTILINE)
    assert read_model(output_path).metadata.validation_accuracy is None


def test_format_1_split_of_official_fold_counts_as_test_set(
    run_path, output_path, dataset_path, tmp_path
):
    dataset_copy = shutil.copytree(dataset_path, tmp_path / "dataset")
    for part, indices in (("train", (0, 1)), ("evaluate", (2, 3))):
        rows = [(f"{label}/{index}.wav", label) for label in LABELS for index in indices]
        write_table(dataset_copy / f"evaluation_setup/fold1_{part}.txt", *rows)

    report = quantize_run(run_path, output_path, dataset=dataset_copy)

    assert report.validation is None
    assert report.test.int8_report.overall.clips == 6
    assert read_model(output_path).metadata.validation_accuracy is None


def test_frozen_format_2_split_loads_and_detects_changed_clips(
    run_path, output_path, dataset_path, tmp_path
):
    shutil.copy(Path(__file__).with_name("split-format-2.json"), run_path / "split.json")
    dataset_copy = shutil.copytree(dataset_path, tmp_path / "dataset")
    report = quantize_run(run_path, output_path, dataset=dataset_copy)
    assert report.validation.int8_report.overall.clips == 3
    assert report.test.int8_report.overall.clips == 3

    shutil.copy(dataset_copy / "home/2.wav", dataset_copy / "bus/2.wav")
    with pytest.raises(EdgeAscError, match=r"have changed since training \(bus/2.wav\)"):
        quantize_run(run_path, output_path, dataset=dataset_copy)


def test_command_needs_force_to_replace_file_it_did_not_write(run_path, tmp_path, monkeypatch):
    monkeypatch.setattr("edge_asc.cli.process.mute_native_messages", lambda: None)
    existing_path = tmp_path / "custom.tflite"
    existing_path.write_bytes(b"a custom model")

    def invoke_command(*options):
        arguments = [str(run_path), "-o", str(existing_path), *options]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).exit_code

    with pytest.raises(EdgeAscError, match="--force"):
        invoke_command()
    assert existing_path.read_bytes() == b"a custom model"
    assert invoke_command("--force") == 0
    assert invoke_command() == 0  # the file is now the command's own output


def test_moved_dataset_needs_new_path_or_no_validation(run_path, output_path, dataset_path):
    edit_split(run_path, dataset="/nowhere")
    with pytest.raises(EdgeAscError, match=r"not at /nowhere.*--dataset.*--no-validation"):
        quantize_run(run_path, output_path)
    report = quantize_run(run_path, output_path, dataset=dataset_path)
    assert report.validation.int8_report.overall.clips == 6
    assert quantize_run(run_path, output_path, validate=False).validation is None


def test_command_writes_nothing_if_loss_exceeds_limit(trained_run_path, tmp_path, run_cli):
    run_copy = shutil.copytree(trained_run_path, tmp_path / "run")
    # Int8 ranges that are calibrated on a flat spectrum clip the tones.
    np.save(run_copy / "calibration.npy", np.zeros((4, 20, 16), np.float32))
    (run_copy / "model.tflite").write_bytes(b"the old model")
    original_files = set(run_copy.iterdir())

    result = run_cli("quantize", run_copy, "--force")

    assert result.returncode == 1
    assert re.fullmatch(r"Error: int8 loses .* nothing was written.*--max-loss\n", result.stderr)
    assert (run_copy / "model.tflite").read_bytes() == b"the old model"
    assert set(run_copy.iterdir()) == original_files


def test_quantize_run_writes_nothing_if_embedding_is_degraded(
    run_path, output_path, int8_graph, monkeypatch
):
    tensors = unpack_model(int8_graph).subgraphs[0].tensors
    (embedding,) = [tensor for tensor in tensors if tensor.name == b"embedding"]
    coarse_step = 150 * embedding.quantization.scale[0]
    original_run_network = NetworkScorer.run_network

    def run_with_coarse_int8_embedding(scorer, segments):
        outputs = original_run_network(scorer, segments)
        if not scorer.model_file.is_tflite:
            return outputs
        return outputs._replace(embeddings=outputs.embeddings // coarse_step * coarse_step)

    monkeypatch.setattr(NetworkScorer, "run_network", run_with_coarse_int8_embedding)
    with pytest.raises(EdgeAscError, match="points on the embedding"):
        quantize_run(run_path, output_path)
    assert not output_path.exists()


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("model.onnx", None, "finished edge-asc train"),
        ("model.onnx", b"foreign", "not an edge-asc model"),
        ("calibration.npy", None, "missing or damaged"),
        ("calibration.npy", b"", "missing or damaged"),
        ("calibration.npy", serialize_array(np.ones((2, 20, 16)))[:-9], "missing or damaged"),
        ("calibration.npy", serialize_array(np.ones((2, 20, 16)), np.savez), "missing or damaged"),
        ("calibration.npy", serialize_array(np.array([{}])), "missing or damaged"),
        ("calibration.npy", serialize_array(np.ones((2, 16, 20))), "shape"),
        ("calibration.npy", serialize_array(np.ones((0, 20, 16))), "empty"),
        ("calibration.npy", serialize_array(np.full((2, 20, 16), np.nan)), "NaN"),
        ("split.json", None, "missing or damaged"),
        ("split.json", b"[]", "missing or damaged"),
        ("split.json", b'{"dataset": "/", "validation": [1]}', "missing or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantize_run_rejects_missing_or_damaged_run_file(
    run_path, output_path, file_name, content, expected_message
):
    (run_path / file_name).unlink()
    if content is not None:
        (run_path / file_name).write_bytes(content)
    with pytest.raises(EdgeAscError, match=expected_message):
        quantize_run(run_path, output_path)
    assert not output_path.exists()


def test_quantize_run_names_missing_validation_clips(run_path, output_path):
    edit_split(run_path, validation=["bus/2.wav", "bus/gone.wav"])
    with pytest.raises(EdgeAscError, match=r"lacks validation clips \(bus/gone.wav\)"):
        quantize_run(run_path, output_path)


def test_quantize_run_does_not_overwrite_float_model(run_path):
    with pytest.raises(EdgeAscError, match=r"ends in \.tflite"):
        quantize_run(run_path, run_path / "model.onnx")
    assert not read_model(run_path / "model.onnx").is_tflite


def test_quantize_run_rejects_int8_model_as_input(run_path, output_path, script_result):
    shutil.copy(script_result.model_path, run_path / "model.onnx")
    with pytest.raises(EdgeAscError, match="contains an int8 model"):
        quantize_run(run_path, output_path)


def test_format_report_escapes_control_characters_in_labels(run_path, output_path):
    float_model_path = run_path / "model.onnx"
    metadata = replace(METADATA, labels=("\x1b[2J", "home", "park"))
    write_model(float_model_path, ModelFile(read_model(float_model_path).graph, metadata))
    text = format_report(quantize_run(run_path, output_path, validate=False))
    assert "\\x1b[2J" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("package", ["tensorflow", "onnxruntime"])
def test_command_names_export_extra_if_package_is_missing(
    trained_run_path, tmp_path, run_cli, package
):
    result = run_cli("quantize", trained_run_path, env=block_imports(tmp_path, package))
    assert result.returncode == 1
    assert re.fullmatch(rf"Error: {package} is not installed.*'\.\[export\]'\n", result.stderr)


@pytest.mark.parametrize(
    ("failing_code", "expected_cause"),
    [
        ("raise RuntimeError('no AVX')", "RuntimeError: no AVX"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_convert_in_subprocess_reports_crash_in_one_line(
    tmp_path, monkeypatch, failing_code, expected_cause
):
    (tmp_path / "tensorflow.py").write_text(failing_code)
    monkeypatch.syspath_prepend(tmp_path)
    pattern = rf"^TensorFlow's converter failed \(.*{expected_cause}.*$"
    with pytest.raises(EdgeAscError, match=pattern):
        convert_in_subprocess(b"", np.zeros(1))


def test_quantize_run_writes_nothing_if_litert_rejects_model(
    run_path, output_path, int8_graph, monkeypatch
):
    model = unpack_model(int8_graph)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == TensorType.INT8 and tensor.shape[-1] == len(LABELS):
            tensor.quantization.scale = np.float32([1e-12])
    stub_converter(monkeypatch, pack_model(model))

    with pytest.raises(EdgeAscError, match="LiteRT cannot run"):
        quantize_run(run_path, output_path)
    assert not output_path.exists()
