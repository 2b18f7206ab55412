import csv

import numpy as np
import pytest

from edge_asc import EdgeAscError, evaluate
from tests.support.datasets import write_file
from tests.support.signals import write_wav
from tests.support.tilt_model import generate_hiss, generate_rumble, write_tilt_model

FILE_LIST = "filename\naudio/0.wav\naudio/1.wav\n"


@pytest.fixture
def model(tmp_path):
    """A model whose labels are not in alphabetical order: hiss is `tram`, and rumble is `bus`."""
    return write_tilt_model(tmp_path / "model.onnx", ("tram", "bus"))


@pytest.fixture
def root(tmp_path):
    write_wav(tmp_path / "data/audio/0.wav", generate_hiss(2.5))
    write_wav(tmp_path / "data/audio/1.wav", generate_rumble(2.5))
    return tmp_path / "data"


def read_submission(path):
    return list(csv.reader(path.read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize(
    ("table", "content", "argument"),
    [
        ("meta.csv", FILE_LIST, "."),
        ("meta.csv", "filename\tdevice_id\naudio/0.wav\ta\naudio/1.wav\tunknown\n", "meta.csv"),
        ("list.txt", "audio/0.wav\r\naudio/1.wav\r\naudio/0.wav\r\n", "list.txt"),
        ("evaluation_setup/fold1_test.csv", FILE_LIST, "."),
        ("evaluation_setup/fold1_test.csv", FILE_LIST, "evaluation_setup/fold1_test.csv"),
    ],
)
def test_unlabelled_table_gives_a_submission(root, model, tmp_path, table, content, argument):
    write_file(root / table, content)
    evaluation = evaluate(root / argument, model, predictions=tmp_path / "output.csv")
    header, *rows = read_submission(tmp_path / "output.csv")
    assert header == ["filename", "scene_label", "bus", "tram"]
    assert [row[:2] for row in rows] == [["0.wav", "tram"], ["1.wav", "bus"]]
    probabilities = np.array([row[2:] for row in rows], float)
    assert probabilities.argmax(axis=1).tolist() == [1, 0]
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert evaluation.accuracy is None


def test_submission_has_a_row_for_silent_and_empty_files(root, model, tmp_path, caplog):
    write_wav(root / "audio/2.wav", np.zeros(40_000))
    write_file(root / "audio/3.wav", b"")
    write_file(root / "meta.csv", FILE_LIST + "audio/2.wav\naudio/3.wav\n")
    evaluate(root, model, predictions=tmp_path / "output.csv")
    assert read_submission(tmp_path / "output.csv")[3:] == [
        ["2.wav", "bus", "0.5", "0.5"],
        ["3.wav", "bus", "0.5", "0.5"],
    ]
    assert "Given equal probabilities" in caplog.text


def test_unlabelled_table_needs_an_output_and_every_file_and_is_never_overwritten(root, model):
    table = write_file(root / "meta.csv", FILE_LIST)
    with pytest.raises(EdgeAscError, match=r"no labels to score.*--predictions"):
        evaluate(root, model)
    with pytest.raises(EdgeAscError, match="is an input"):
        evaluate(root, model, predictions=table)
    (root / "audio/1.wav").unlink()
    with pytest.raises(EdgeAscError, match=r"not in .*: audio/1\.wav"):
        evaluate(root, model, predictions=root / "output.csv")
    assert table.read_text() == FILE_LIST
    assert not (root / "output.csv").exists()


def test_file_list_whose_labels_are_in_label_tracks_is_scored(root, model):
    write_file(root / "meta.csv", FILE_LIST)
    write_file(root / "audio/0.txt", "0\t2.5\ttram\n")
    write_file(root / "audio/1.txt", "0\t2.5\ttram\n")
    assert evaluate(root, model).accuracy == 0.5
