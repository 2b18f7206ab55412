"""Untrained networks and runs on synthetic log-mel, which test conversion but not accuracy."""

import json

import numpy as np
import torch

from edge_asc.features.normalisation import INPUT_CHANNEL_COUNTS, Normalisation, Normaliser
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.metadata import Metadata
from edge_asc.training.networks.layers import NetworkShape
from edge_asc.training.onnx_export import export_onnx

LABELS = ("bus", "home", "park")


def create_metadata(frames=20, bands=16, kind="relative"):
    """Return metadata for segments of shape (frames, bands), with the normalisation `kind`."""
    return Metadata(
        labels=LABELS,
        frontend=FrontEndConfig(16000, 640, 640, 320, n_mels=bands, f_max=8000),
        segment_frames=frames,
        normalisation=Normalisation(kind, mean=(0.0,) * bands, std=(2.0,) * bands),
        parameters=1,
        macs=1,
    )


def generate_segments(metadata, count=48, seed=0):
    """Return random log-mel of shape (count, frames, bands).

    Each segment has its own mean spectrum and variance, so that a network's outputs differ.
    """
    rng = np.random.default_rng(seed)
    band_count = metadata.frontend.bands
    noise = rng.normal(size=(count, metadata.segment_frames, band_count))
    spectra = rng.normal(size=(count, 1, band_count)) * rng.uniform(0, 3, (count, 1, 1))
    noise_scales = rng.uniform(0.2, 3, (count, 1, 1))
    return (spectra + noise * noise_scales).astype(np.float32)


def normalise_segments(segments, metadata):
    """Return the network's input channels, as a list of (segments, frames, bands) arrays."""
    return Normaliser(metadata.normalisation, metadata.frontend.db_per_unit, np)(segments)


def create_input_batch(segments, metadata):
    """Return a PyTorch network's input, of shape (segments, channels, frames, bands)."""
    return torch.from_numpy(np.stack(normalise_segments(segments, metadata), axis=1))


def build_untrained_network(network_config, metadata):
    """Build a network in evaluation mode whose batch norms are not the identity.

    They have random gains and biases, and running statistics that fit `generate_segments`.
    """
    torch.manual_seed(0)
    channel_count = INPUT_CHANNEL_COUNTS[metadata.normalisation.kind]
    shape = NetworkShape(
        channel_count, metadata.segment_frames, metadata.frontend.bands, len(LABELS)
    )
    network = network_config.build(shape)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.momentum = 1.0  # the statistics become those of the last batch
                module.weight.uniform_(0.5, 1.5)
                module.bias.uniform_(-0.3, 0.3)
        network(create_input_batch(generate_segments(metadata), metadata))
    return network.eval()


def write_run(run_path, network, metadata, dataset_path="/nowhere", validation_files=()):
    """Write the files that `quantize` reads, with a format 1 split, and return `run_path`."""
    export_onnx(network, metadata, run_path / "model.onnx")
    np.save(run_path / "calibration.npy", generate_segments(metadata))
    split = {"dataset": str(dataset_path), "validation": validation_files}
    (run_path / "split.json").write_text(json.dumps(split))
    return run_path
