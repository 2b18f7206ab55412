"""Formats the C++ headers of the TensorFlow Lite Micro export."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from more_itertools import chunked

from edge_asc.export.builder import to_pascal_case
from edge_asc.export.common import format_terms, has_uncertain_output, list_output_labels
from edge_asc.export.verification import INT16_FULL_SCALE
from edge_asc.model.metadata import Metadata
from edge_asc.quantization.flatbuffer import list_operator_names, unpack_model
from edge_asc.utils.text import escape_unprintable

_C_ARRAY_VALUES_PER_LINE = 16
# A frame is stored as int16. This resolution gives it a range of 256 dB on either side of 0.
_FRAME_STEPS_PER_DB = 128
_UNCERTAIN_THRESHOLD = 0.5  # That score is 0 or 1.
# The resolver's method for any other operator is named after it: GATHER has AddGather.
_RESOLVER_METHOD_BY_OPERATOR = {"CUMSUM": "AddCumSum"}


def format_model_header(
    metadata: Metadata, frame_graph: bytes, segment_graph: bytes, size_macros: Mapping[str, int]
) -> str:
    """Return the content of edge_asc_model.h.

    Args:
        metadata: The metadata of the whole model.
        frame_graph: The serialized result of `build_frame_graph`.
        segment_graph: The serialized result of `build_segment_graph`.
        size_macros: The arena sizes, by macro name without the prefix.
    """
    config = metadata.frontend
    labels = list_output_labels(metadata)
    thresholds, mean_segment_counts = zip(*_list_detection_settings(metadata), strict=True)
    operators = sorted({*list_operator_names(frame_graph), *list_operator_names(segment_graph)})
    methods = [
        _RESOLVER_METHOD_BY_OPERATOR.get(name, f"Add{to_pascal_case(name)}") for name in operators
    ]
    registrations = " && ".join(f"(r).{method}() == 0" for method in methods)
    (subgraph,) = unpack_model(segment_graph).subgraphs
    macros = {
        "SAMPLE_RATE": config.sample_rate,
        "FRAME_SAMPLES": config.n_fft,
        "HOP_SAMPLES": config.hop_length,
        "BANDS": config.bands,
        "SEGMENT_FRAMES": metadata.segment_frames,
        "FRAME_SCALE": _format_float(_FRAME_STEPS_PER_DB * config.db_per_unit),
        "SCENES": len(metadata.labels),
        "SOUNDS": len(metadata.sounds),
        "HAS_UNCERTAIN": int(has_uncertain_output(metadata)),
        "FEATURES": subgraph.tensors[subgraph.inputs[1]].shape[-1],
        "MAX_MEAN_SEGMENTS": max(mean_segment_counts),
        **size_macros,
        "OPERATORS": len(operators),
        "ADD_OPERATORS(r)": f"({registrations})",
    }
    # A label may contain quotes or non-ASCII text. A JSON string is a valid C++ string literal.
    label_literals = [json.dumps(label, ensure_ascii=False) for label in labels]
    lines = [
        _format_comment(format_terms(metadata)),
        "#pragma once",
        *(f"#define EDGE_ASC_{name} {value}" for name, value in macros.items()),
        _format_c_array("char *const edge_asc_labels", label_literals),
        _format_c_array("float edge_asc_thresholds", list(map(_format_float, thresholds))),
        _format_c_array("int edge_asc_mean_segments", mean_segment_counts),
        "alignas(16) " + _format_c_array("unsigned char edge_asc_frame", frame_graph),
        "alignas(16) " + _format_c_array("unsigned char edge_asc_segment", segment_graph),
    ]
    return "\n".join(lines)


def format_test_header(signal: np.ndarray, expected_probabilities: np.ndarray) -> str:
    """Return the content of edge_asc_test.h, for one segment's float samples and its scores."""
    pcm = (signal * INT16_FULL_SCALE).astype(int).tolist()
    probabilities = [f"{value:.4f}f" for value in expected_probabilities]
    lines = [
        "#pragma once",
        _format_c_array("short edge_asc_test_pcm", pcm),
        _format_c_array("float edge_asc_test_scores", probabilities),
    ]
    return "\n".join(lines)


def _list_detection_settings(metadata: Metadata) -> list[tuple[float, int]]:
    """Return each output label's threshold, and the number of segments in its moving average."""
    settings = [(metadata.doubt.threshold, 1)] * len(metadata.labels)
    for name, threshold in metadata.sounds.items():
        detector_settings = metadata.detector_settings.get(name, {})
        segment_count = round(detector_settings.get("mean_seconds", 0) / metadata.segment_seconds)
        settings.append((detector_settings.get("threshold", threshold), max(segment_count, 1)))
    if has_uncertain_output(metadata):
        settings.append((_UNCERTAIN_THRESHOLD, 1))
    return settings


def _format_comment(text: str) -> str:
    """Return a block comment that no `text` can end early."""
    lines = [escape_unprintable(line.expandtabs()) for line in text.splitlines()]
    body = "\n".join(f" * {line}".rstrip() for line in lines)
    return "/*\n" + body.replace("*/", "* /").replace("/*", "/ *") + "\n */"


def _format_float(value: float) -> str:
    """Format a C float literal, such as `0.5f`."""
    return f"{float(value)}f"


def _format_c_array(declaration: str, values: Sequence[object]) -> str:
    literals = [str(value) for value in values]
    rows = [", ".join(row) for row in chunked(literals, _C_ARRAY_VALUES_PER_LINE)]
    body = ",\n    ".join(rows)
    return f"static const {declaration}[] = {{\n    {body}\n}};\n"
