"""The `edge-asc info` command. Imports are deferred, so that `--help` stays fast."""

import json
from collections import Counter
from pathlib import Path
from textwrap import TextWrapper, shorten
from typing import TYPE_CHECKING

import click

from edge_asc.cli.shared_options import PATH, file_option
from edge_asc.utils.labels import GROUP_BY_SCENE
from edge_asc.utils.text import escape_unprintable

if TYPE_CHECKING:
    from edge_asc.evaluation.complexity import Complexity
    from edge_asc.model.container import ModelFile

_NAME_COLUMN_WIDTH = 12
_VALUE_COLUMN_WIDTH = 68
_MAX_NOTICE_CHARACTERS = 600

_EXAMPLE = """\b
Example:
  edge-asc info mine.tflite
"""


@click.command("info", epilog=_EXAMPLE)
@click.argument("file", type=PATH, required=False)
@file_option("--model", help="Describe this model. It is another way to give FILE.")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one JSON object, which also has the model's front-end and decision settings.",
)
@click.option(
    "-v",
    "--verbose",
    is_flag=True,
    help="Also print the parameters and the multiply-accumulates of each layer, and the whole text "
    "of the terms of use.",
)
def command(file: Path | None, model: Path | None, as_json: bool, verbose: bool) -> None:
    """Show a model's scenes, sounds, size and terms of use.

    FILE is a .tflite or .onnx model from train, quantize or teach. Without it, the bundled model
    is described. The size is compared with the limits of DCASE's low-complexity task. A taught
    model also lists its lessons, which are the labelled examples that teach or label stored in it.
    """
    from edge_asc.evaluation.complexity import Complexity, build_layer_records, format_layer_table
    from edge_asc.evaluation.graph_layers import list_graph_layers
    from edge_asc.model.container import BUNDLED_MODEL, read_model

    path = file or model or BUNDLED_MODEL
    model_file = read_model(path)
    metadata = model_file.metadata
    # Reading an ONNX graph needs the `train` extra, so only --verbose does that.
    layers = list_graph_layers(model_file) if verbose or model_file.is_tflite else []
    complexity = Complexity.from_float_network(metadata)
    if model_file.is_tflite:
        complexity = Complexity.from_int8_layers(metadata, layers)

    if as_json:
        record = _build_json_record(path, model_file, complexity)
        if verbose:
            record["layers"] = build_layer_records(layers, metadata.segment_seconds)
        click.echo(json.dumps(record))
        return
    for heading, text in _build_text_rows(path, model_file, complexity).items():
        _print_row(heading, text)
    for notice in metadata.terms or ["none recorded"]:
        _print_row("terms", _format_notice(notice, verbose))
    if verbose:
        click.echo("\n" + format_layer_table(layers, metadata.segment_seconds))


def _print_row(heading: str, text: str) -> None:
    wrapper = TextWrapper(_VALUE_COLUMN_WIDTH, break_long_words=False, break_on_hyphens=False)
    for index, line in enumerate(wrapper.wrap(escape_unprintable(text))):
        click.echo(f"{'' if index else heading:<{_NAME_COLUMN_WIDTH}}{line}")


def _format_notice(notice: str, is_whole: bool) -> str:
    """Collapse whitespace, and truncate to `_MAX_NOTICE_CHARACTERS` unless `is_whole`."""
    if is_whole:
        return " ".join(notice.split())
    return shorten(notice, _MAX_NOTICE_CHARACTERS, placeholder=" ... (--verbose shows the rest)")


def _get_format_name(model_file: "ModelFile") -> str:
    return "tflite" if model_file.is_tflite else "onnx"


def _count_enrollments(model_file: "ModelFile") -> Counter[str]:
    return Counter(enrollment.label for enrollment in model_file.metadata.enrollments)


def _build_json_record(
    path: Path, model_file: "ModelFile", complexity: "Complexity"
) -> dict[str, object]:
    from edge_asc.model.schema import encode_metadata
    from edge_asc.model.upgrade import describe_network_upgrade

    metadata = model_file.metadata
    stored = encode_metadata(metadata)
    return {
        "file": str(path),
        "format": _get_format_name(model_file),
        "bytes": path.stat().st_size,
        "recipe": metadata.recipe,
        "taught": metadata.is_customised,
        "parameters": metadata.parameters,
        "macs": metadata.macs,
        "parameter_bytes": complexity.parameter_bytes,
        "macs_per_second": complexity.macs_per_second,
        "within_dcase_limits": complexity.is_within_limits,
        "segment_seconds": metadata.segment_seconds,
        "labels": metadata.labels,
        "groups": {label: GROUP_BY_SCENE.get(label) for label in metadata.labels},
        "sounds": metadata.sounds,
        "lessons": _count_enrollments(model_file),
        "validation_accuracy": metadata.validation_accuracy,
        "devices": metadata.training_devices,
        "terms": metadata.terms,
        "upgrade": describe_network_upgrade(model_file) or None,
        "doubt": stored["doubt"],
        "frontend": stored["frontend"],
    }


def _build_text_rows(
    path: Path, model_file: "ModelFile", complexity: "Complexity"
) -> dict[str, str]:
    """Return the text of each row by its heading. A row with empty text is not printed."""
    from edge_asc.features.mel import compute_band_edges
    from edge_asc.model.upgrade import describe_network_upgrade

    metadata = model_file.metadata
    frontend = metadata.frontend
    max_frequency_hz = compute_band_edges(frontend)[-1]
    accuracy = metadata.validation_accuracy
    enrollment_counts = _count_enrollments(model_file)
    return {
        "file": str(path),
        "format": f"{_get_format_name(model_file)}, {path.stat().st_size / 1000:,.0f} kB",
        "recipe": metadata.recipe + (", taught" if metadata.is_customised else ""),
        "parameters": f"{metadata.parameters:,}",
        "memory": complexity.format_memory(),
        "cost": (
            f"{complexity.macs_per_second:,} multiply-accumulates a second "
            f"({metadata.macs:,} for each {metadata.segment_seconds:.3g} s)"
        ),
        "DCASE": complexity.format_verdict(),
        "hears": (
            f"{frontend.bands} mel bands up to {max_frequency_hz:,.0f} Hz, "
            f"sampled at {frontend.sample_rate:,} Hz"
        ),
        "uncertain": f"below {metadata.doubt.threshold:.0%}",
        "validation": "not measured" if accuracy is None else f"{accuracy:.1%} accuracy",
        "devices": ", ".join(metadata.training_devices),
        "labels": ", ".join(metadata.labels),
        "lessons": ", ".join(f"{label} ({count})" for label, count in enrollment_counts.items()),
        "sounds": ", ".join(
            f"{name} ({threshold:.0%})" for name, threshold in metadata.sounds.items()
        ),
        "upgrade": describe_network_upgrade(model_file),
    }
