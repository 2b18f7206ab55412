"""The Python API for notebooks, and the terms of use that a trained model carries."""

import numpy as np
import pytest
import torch

import edge_asc
from edge_asc.evaluation.graph_layers import list_graph_layers
from edge_asc.model.bundled_networks import BUNDLED_TERMS
from edge_asc.model.container import read_model
from edge_asc.model.scoring import calibrate_probabilities
from edge_asc.training.module_layers import list_module_layers
from tests.support.datasets import write_file
from tests.support.scenes import RATE, SCENES, generate_scene, write_scene_dataset
from tests.support.tiny_recipe import TINY_OVERRIDES

OVERRIDES = [*TINY_OVERRIDES, "epochs=1"]
OWN_TERMS = ("Recorded by the owner.", "scenes/LICENSE: CC0")


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    path = write_scene_dataset(tmp_path_factory.mktemp("api") / "scenes", seconds=3)
    write_file(path / "LICENSE", "CC0\n")
    return path


@pytest.fixture(scope="module")
def run_path(dataset_path):
    path = dataset_path.parent / "run"
    network = edge_asc.train(dataset_path, path, overrides=OVERRIDES, terms=OWN_TERMS[0])
    assert (network.metadata.labels, network.module.training) == (SCENES, False)
    return path


def test_loaded_module_on_computed_log_mel_agrees_with_the_classifier(run_path):
    samples = generate_scene("ticks", 4.5, seed=9)
    network = edge_asc.load_network(run_path)
    log_mel = edge_asc.compute_log_mel(samples, RATE, network.metadata.frontend)
    with torch.no_grad():
        logits = network.module(network.prepare_inputs(log_mel))[0]
    assert logits.shape == (2, len(SCENES))
    probabilities = calibrate_probabilities(logits.mean(0).numpy(), network.metadata.doubt)
    decision = edge_asc.Classifier(run_path / "model.onnx").classify(samples, RATE)
    assert probabilities == pytest.approx(list(decision.probabilities.values()), abs=1e-4)


def test_evaluate_reproduces_the_validation_accuracy(dataset_path, run_path):
    evaluation = edge_asc.evaluate(dataset_path, held_out=run_path)
    assert evaluation.accuracy == edge_asc.load_network(run_path).metadata.validation_accuracy
    assert [row.shape for row in evaluation.probabilities.values()] == [(3,)] * 3


@pytest.mark.parametrize("recipe", ["edge-tiny", "nguyen2019", "wang2020-small"])
def test_built_network_accepts_prepared_inputs_and_its_layer_costs_sum_to_its_metadata(recipe):
    network = edge_asc.build_network(recipe, ["bus", "park"])
    metadata = network.metadata
    samples = generate_scene("rumble", metadata.segment_seconds + 0.1)
    inputs = network.prepare_inputs(edge_asc.compute_log_mel(samples, RATE, metadata.frontend))
    assert np.isfinite(inputs.numpy()).all()
    layers = list_module_layers(network.module, inputs)
    assert sum(layer.parameters for layer in layers) == metadata.parameters
    assert sum(layer.macs for layer in layers) == metadata.macs


def test_onnx_layer_macs_sum_to_the_count_from_pytorch(run_path):
    model_file = read_model(run_path / "model.onnx")
    assert sum(layer.macs for layer in list_graph_layers(model_file)) == model_file.metadata.macs


def test_model_carries_only_the_terms_of_its_own_data(run_path):
    assert read_model(run_path / "model.onnx").metadata.terms == OWN_TERMS


def test_fine_tuned_model_inherits_terms_and_a_repeated_command_only_adds_terms(run_path, tmp_path):
    dataset_path = write_scene_dataset(tmp_path / "other", recording_count=1, seconds=4)
    extra_path = write_scene_dataset(tmp_path / "extra", recording_count=2, seconds=3)
    write_file(extra_path / "COPYING", "CC BY 4.0")
    options = {
        "overrides": "epochs=1",
        "use_all_clips": True,
        "also": extra_path,
        "from_run": run_path,
    }
    network = edge_asc.train(dataset_path, tmp_path / "run", terms="First", **options)
    expected_terms = (*OWN_TERMS, "First", "extra/COPYING: CC BY 4.0")
    assert network.metadata.terms == expected_terms
    edge_asc.train(dataset_path, tmp_path / "run", terms="Second", **options)
    assert read_model(tmp_path / "run/model.onnx").metadata.terms == (*expected_terms, "Second")


def test_plan_from_the_bundled_weights_shows_their_terms(dataset_path, capsys):
    assert edge_asc.train(dataset_path, from_run="bundled", dry_run=True) is None
    assert f"Terms: {BUNDLED_TERMS[:60]}" in capsys.readouterr().out
