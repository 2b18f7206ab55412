"""Exports a model for TensorFlow Lite Micro, as two graphs and their C++ headers.

Firmware runs the frame graph once for each hop of audio, and the segment graph once it has
collected a segment of log-mel frames.
"""

from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from numpy.lib.stride_tricks import sliding_window_view

from edge_asc.export.arena import compute_arena_bytes, estimate_arena_usage
from edge_asc.export.common import LABELS_FILE_NAME, format_labels_file, validate_exportable
from edge_asc.export.graphs import build_frame_graph, build_segment_graph
from edge_asc.export.headers import format_model_header, format_test_header
from edge_asc.export.verification import generate_test_signals, run_graph, verify_probabilities
from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.container import ModelFile

_BYTES_PER_STORED_BAND = 2  # Firmware stores frames as int16.


class MicroExport(NamedTuple):
    """The files of an export, and the memory that they need on a board.

    Attributes:
        files: The content of each file, by file name.
        flash_bytes: The size of both graphs. TFLite Micro's own code is not included.
        arena_bytes: The size of the tensor arena that both graphs share.
        frame_buffer_bytes: The size of one segment of int16 frames.
    """

    files: dict[str, bytes | str]
    flash_bytes: int
    arena_bytes: int
    frame_buffer_bytes: int

    @property
    def ram_bytes(self) -> int:
        """The arena and the frame buffer together."""
        return self.arena_bytes + self.frame_buffer_bytes


def build_micro_export(model: ModelFile) -> MicroExport:
    """Build and verify the graphs, the labels, the model header and a test vector header.

    Args:
        model: An int8 model.

    Raises:
        EdgeAscError: The model cannot be exported, or the graphs' output differs from the model's.
    """
    validate_exportable(model)
    metadata = model.metadata
    config = metadata.frontend
    frame_graph = build_frame_graph(config).serialize()
    segment_graph = build_segment_graph(model).serialize()

    signals = generate_test_signals(metadata, last_frame_samples=config.n_fft)
    windows = sliding_window_view(signals, config.n_fft, axis=1)
    frames = windows[:, :: config.hop_length].reshape(-1, config.n_fft)
    segments_shape = (len(signals), metadata.segment_frames, config.bands)
    segments = run_graph(frame_graph, frames[:, np.newaxis]).reshape(segments_shape)
    reference_log_mel = [_compute_reference_log_mel(frame, config) for frame in frames]
    reference_segments = np.reshape(reference_log_mel, segments_shape)
    verify_probabilities(run_graph(segment_graph, segments), model, reference_segments)
    # LiteRT's reference kernels round as TFLite Micro's do.
    (test_probabilities,) = run_graph(segment_graph, segments[:1], OpResolverType.BUILTIN_REF)

    frame_usage = estimate_arena_usage(frame_graph)
    segment_usage = estimate_arena_usage(segment_graph)
    size_macros = {
        "ARENA_BYTES": compute_arena_bytes([frame_usage, segment_usage]),
        "FRAME_ARENA_BYTES": compute_arena_bytes([frame_usage]),
        "SEGMENT_ARENA_BYTES": compute_arena_bytes([segment_usage]),
    }
    files: dict[str, bytes | str] = {
        "frame.tflite": frame_graph,
        "segment.tflite": segment_graph,
        LABELS_FILE_NAME: format_labels_file(metadata),
        "edge_asc_model.h": format_model_header(metadata, frame_graph, segment_graph, size_macros),
        "edge_asc_test.h": format_test_header(signals[0], test_probabilities),
    }
    return MicroExport(
        files=files,
        flash_bytes=len(frame_graph) + len(segment_graph),
        arena_bytes=size_macros["ARENA_BYTES"],
        frame_buffer_bytes=metadata.segment_frames * config.bands * _BYTES_PER_STORED_BAND,
    )


def _compute_reference_log_mel(frame: np.ndarray, config: FrontEndConfig) -> np.ndarray:
    """Return NumPy's log-mel, shape (bands,), of exactly the `n_fft` samples of `frame`."""
    # `compute_log_mel` centres its frames on multiples of the hop, so move the centre onto one.
    centre = config.n_fft // 2
    padding_size = -centre % config.hop_length
    frame_index = (padding_size + centre) // config.hop_length
    padded = np.pad(frame - frame.mean(), (padding_size, 0))
    return compute_log_mel(padded, config)[frame_index]
