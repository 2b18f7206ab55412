import io
import json
import os
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.features.normalisation import Normalisation
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model import container
from edge_asc.model.container import ModelFile, read_model, write_model
from edge_asc.model.metadata import DecisionConfig, Metadata
from edge_asc.model.records import CustomSoundRecord, EmbeddingStatistics
from edge_asc.model.schema import FORMAT_VERSION
from edge_asc.utils.errors import EdgeAscError

METADATA = Metadata(
    labels=("bus", "café", "park"),
    frontend=FrontEndConfig(16000, 640, 640, 320, n_mels=2, f_max=8000),
    segment_frames=100,
    normalisation=Normalisation("standard", (0.1, -3.0), (1.5, 2.0)),
    parameters=7,
    macs=9,
    doubt=DecisionConfig(temperature=0.7),
    validation_accuracy=0.75,
)
TFLITE = ModelFile(b"\x1c\0\0\0TFL3" + bytes(range(64)), METADATA)
ONNX = ModelFile(
    onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    ).SerializeToString(),
    METADATA,
)
parametrize_formats = pytest.mark.parametrize("model", [TFLITE, ONNX], ids=["tflite", "onnx"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("container") / "model"


def try_read_model(path, content):
    """Read `content` as a model. Return None if that fails with a one-line error naming `path`."""
    path.write_bytes(content)
    try:
        return read_model(path)
    except EdgeAscError as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return None


def build_zip(name, text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return content.getvalue()


@given(st.binary(), st.booleans(), st.lists(st.text(), max_size=5))
def test_write_model_round_trips_any_graph_and_labels(path, body, is_tflite, labels):
    graph = (b"\0\0\0\0TFL3" if is_tflite else b"\x08\x08\x12\x07pytorch") + body
    custom_sounds = {"bell": CustomSoundRecord(weights=[0.25], bias=0.5)}
    model = ModelFile(graph, replace(METADATA, labels=tuple(labels), custom_sounds=custom_sounds))
    write_model(path, model)
    assert read_model(path) == model
    assert read_model(path).is_tflite == is_tflite
    assert path.read_bytes().startswith(graph)


@parametrize_formats
def test_read_model_rejects_or_ignores_any_corrupted_byte(path, model):
    write_model(path, model)
    original = path.read_bytes()
    for offset, byte in enumerate(original):
        bit_flips = {byte ^ (1 << bit) for bit in range(8)}
        for corrupted in (bit_flips | {0, 14, 255}) - {byte}:
            result = try_read_model(
                path, original[:offset] + bytes([corrupted]) + original[offset + 1 :]
            )
            assert result is None or (result == model and offset >= len(model.graph))


@parametrize_formats
def test_read_model_rejects_truncation_at_any_offset(path, model):
    write_model(path, model)
    original = path.read_bytes()
    for offset in range(1, len(original)):
        assert try_read_model(path, original[:offset]) is None
        assert try_read_model(path, original[offset:]) is None


@given(st.data())
def test_read_model_rejects_or_ignores_an_overwritten_range(path, data):
    write_model(path, TFLITE)
    original = path.read_bytes()
    start = data.draw(st.integers(0, len(original)))
    length = data.draw(st.integers(0, 64))
    patch = data.draw(st.binary(max_size=64))
    assert try_read_model(path, original[:start] + patch + original[start + length :]) in (
        None,
        TFLITE,
    )


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        TFLITE.graph,
        ONNX.graph,
        TFLITE.graph + build_zip("labels.txt", "speech"),
        build_zip("edge_asc.json", "not JSON"),
        build_zip("edge_asc.json", "[]"),
        build_zip("edge_asc.json", "[" * 100_000),
        build_zip("edge_asc.json", '{"format_version": 1, "graph_bytes": 0, "metadata": {}}'),
    ],
    ids=range(9),
)
def test_read_model_rejects_foreign_files(path, content):
    path.write_bytes(content)
    with pytest.raises(EdgeAscError, match="not an edge-asc model"):
        read_model(path)


def test_read_model_asks_for_an_upgrade_for_a_newer_format(path):
    path.write_bytes(build_zip("edge_asc.json", json.dumps({"format_version": FORMAT_VERSION + 1})))
    with pytest.raises(EdgeAscError, match="upgrade"):
        read_model(path)


def test_read_model_rejects_missing_special_and_oversized_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(container.MAX_MODEL_BYTES + 1)
    causes = {"missing": "No such file", ".": "directory", "pipe": "regular file", "huge": "256 MB"}
    for name, cause in causes.items():
        with pytest.raises(EdgeAscError, match=cause):
            read_model(tmp_path / name)


def test_read_model_limits_the_decompressed_record_size(path, monkeypatch):
    monkeypatch.setattr(container, "MAX_RECORD_BYTES", 1 << 16)
    content = build_zip("edge_asc.json", b" " * (1 << 24))
    tracemalloc.start()
    try:
        assert try_read_model(path, content) is None
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("limit", ["MAX_RECORD_BYTES", "MAX_MODEL_BYTES"])
def test_write_model_rejects_a_model_over_the_read_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(container, limit, 100)
    with pytest.raises(EdgeAscError, match="too large"):
        write_model(tmp_path / "model", TFLITE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("padding_bytes", [0, 40_000], ids=["short trailer", "long trailer"])
def test_write_model_keeps_an_onnx_file_valid_for_onnx_tools(tmp_path, padding_bytes):
    path = tmp_path / "model.onnx"
    statistics = EmbeddingStatistics(whitening=np.random.default_rng(0).bytes(padding_bytes))
    model = ModelFile(ONNX.graph, replace(METADATA, embedding_statistics=statistics))
    write_model(path, model)
    onnx.checker.check_model(path, full_check=True)
    (output,) = onnxruntime.InferenceSession(path).run(None, {"x": np.float32([1, -2])})
    assert output.tolist() == [-1, 2]
    onnx.save(onnx.load(path), tmp_path / "again.onnx")
    assert read_model(tmp_path / "again.onnx") == model
