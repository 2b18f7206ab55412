"""The size, the terms of use and the upgrade notice that `edge-asc info` shows."""

import json
import zlib

from click.testing import CliRunner

from edge_asc.cli.info import command
from edge_asc.model import container
from edge_asc.model.container import read_model
from tests.support.checkout import CHECKOUT
from tests.support.signals import write_bundled_variant
from tests.support.tilt_model import write_tilt_model


def invoke_info(*arguments):
    """Return the command's output, with each run of whitespace as one space."""
    result = CliRunner().invoke(command, [str(item) for item in arguments], catch_exceptions=False)
    return " ".join(result.stdout.split())


def test_info_compares_the_bundled_model_with_the_limits_and_shows_its_terms(run_cli):
    record = json.loads(run_cli("info", "--json", "--verbose").stdout)
    assert record["macs_per_second"] == round(record["macs"] / record["segment_seconds"])
    assert record["parameter_bytes"] == sum(layer["parameter_bytes"] for layer in record["layers"])
    assert (record["within_dcase_limits"], record["upgrade"]) == (False, None)
    output = invoke_info()
    assert "DCASE over the limit of 128,000 parameter bytes" in output
    assert "non-commercial" in output
    assert "CONV_2D" not in output
    assert "CONV_2D" in invoke_info("--verbose")


def test_info_counts_a_float_model_at_four_bytes_a_parameter(tmp_path):
    output = invoke_info(write_tilt_model(tmp_path / "model.onnx"), "--verbose")
    assert "336 parameter bytes in float32, about 84 in int8" in output
    assert "DCASE within the limits" in output
    assert "terms none recorded" in output
    assert output.endswith("1 MatMul 42x2 84 336 42 total 84 336 42")


def test_info_shortens_long_terms_and_escapes_control_characters(tmp_path):
    terms = ("First line\n\x1b[2J" + "word " * 500 + "final", "Second notice")
    path = write_bundled_variant(tmp_path / "model.tflite", terms=terms)
    output = invoke_info(path)
    assert "terms First line \\x1b[2Jword" in output
    assert "(--verbose shows the rest) terms Second notice" in output
    assert "final" not in output
    assert "word final" in invoke_info(path, "--verbose")
    assert json.loads(invoke_info(path, "--json"))["terms"] == list(terms)


def test_info_reports_a_newer_network_and_the_labels_to_enroll_again(monkeypatch):
    path = CHECKOUT / "tests/model/format-3/taught.tflite"
    model_file = read_model(path)
    monkeypatch.setattr(container, "BUNDLED_GRAPH_CHECKSUMS", (zlib.crc32(model_file.graph), 0))
    notice = json.loads(invoke_info(path, "--json"))["upgrade"]
    assert "newer" in notice
    assert model_file.metadata.enrolled_labels[0] in notice
    assert f"upgrade {notice}" in invoke_info(path)
