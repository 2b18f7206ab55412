"""Exports a model for MediaPipe's `AudioClassifier`, which runs on phones and in browsers."""

import io
import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_asc.export.common import LABELS_FILE_NAME, format_labels_file, validate_exportable
from edge_asc.export.graphs import build_end_to_end_graph
from edge_asc.export.tflite_metadata import build_tflite_metadata
from edge_asc.export.verification import generate_test_signals, run_graph, verify_probabilities
from edge_asc.features.logmel import compute_log_mel
from edge_asc.model.container import ModelFile


def build_mediapipe_model(model: ModelFile) -> bytes:
    """Build and verify a `.tflite` file that takes audio and has its labels embedded.

    Args:
        model: An int8 model.

    Returns:
        The content of the file.

    Raises:
        EdgeAscError: The model cannot be exported, or the graph's output differs from the model's.
    """
    validate_exportable(model)
    graph = build_end_to_end_graph(model)
    buffer_index = graph.add_buffer(build_tflite_metadata(model.metadata))
    graph.model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=buffer_index)]

    # MediaPipe reads associated files from a ZIP archive that is appended to the flatbuffer.
    stream = io.BytesIO(graph.serialize())
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE_NAME), format_labels_file(model.metadata))
    content = stream.getvalue()
    _verify_export(content, model)
    return content


def _verify_export(content: bytes, model: ModelFile) -> None:
    """Raise EdgeAscError unless the exported file scores test signals as `model` does."""
    metadata = model.metadata
    signals = generate_test_signals(metadata, last_frame_samples=metadata.frontend.hop_length)
    reference_segments = [
        compute_log_mel(signal - signal.mean(), metadata.frontend)[: metadata.segment_frames]
        for signal in signals
    ]
    probabilities = run_graph(content, signals[:, np.newaxis])
    verify_probabilities(probabilities, model, np.array(reference_segments))
