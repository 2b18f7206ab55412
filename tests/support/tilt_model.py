"""An ONNX model with known predictions: it separates hiss from rumble by spectral tilt."""

import numpy as np
import onnx.parser
import scipy.signal
from onnx.numpy_helper import from_array

from edge_asc.features.normalisation import Normalisation
from edge_asc.model.container import ModelFile, write_model
from edge_asc.model.metadata import Metadata
from tests.support.datasets import NARROWBAND_FRONTEND
from tests.support.signals import generate_noise

GRAPH_TEMPLATE = """
<ir_version: 8, opset_import: ["": 17]>
tilt (float[batch, 2, 100, 42] planes)
=> (float[batch, 2] logits, float[batch, 42] embedding {sounds_output}) {{
    embedding = ReduceMean <axes = [1, 2], keepdims = 0> (planes)
    logits = MatMul (embedding, weights)
    {sounds_node}
}}
"""


def generate_hiss(seconds, seed=0):
    """Return white noise, which the model classifies as its first label."""
    return generate_noise(seconds, seed)


def generate_rumble(seconds, seed=0):
    """Return low-pass filtered noise, which the model classifies as its second label."""
    return scipy.signal.lfilter([0.3], [1, -0.98], generate_noise(seconds, seed))


def write_tilt_model(path, labels=("hiss", "rumble"), validation_accuracy=None, sounds=()):
    """Write the model and return `path`.

    Args:
        path: The `.onnx` file to write.
        labels: The scene names of hiss and of rumble.
        validation_accuracy: The value to store in the metadata.
        sounds: The sound names of hiss and of rumble, or empty for a model without sounds.
    """
    graph_text = GRAPH_TEMPLATE.format(
        sounds_output=", float[batch, 2] sounds" if sounds else "",
        sounds_node="sounds = Identity (logits)" if sounds else "",
    )
    onnx_model = onnx.parser.parse_model(graph_text)
    weights = np.outer(np.linspace(-1, 1, 42), [1, -1]).astype(np.float32)
    onnx_model.graph.initializer.append(from_array(weights, "weights"))
    metadata = Metadata(
        labels=labels,
        frontend=NARROWBAND_FRONTEND,
        segment_frames=100,
        normalisation=Normalisation(),
        parameters=weights.size,
        macs=weights.size,
        validation_accuracy=validation_accuracy,
        sounds=dict.fromkeys(sounds, 0.5),
    )
    write_model(path, ModelFile(graph=onnx_model.SerializeToString(), metadata=metadata))
    return path
