import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge_asc import EdgeAscError, evaluate
from edge_asc.model.container import read_model, write_model
from edge_asc.model.scoring import NetworkScorer
from tests.support.datasets import write_table
from tests.support.scenes import generate_scene, write_scene_dataset
from tests.support.signals import write_wav
from tests.support.tilt_model import generate_hiss, generate_rumble, write_tilt_model

RUNTIME_ONLY_SCRIPT = """
import sys
for name in "torch tensorflow scipy matplotlib onnx onnxruntime pooch tqdm".split():
    sys.modules[name] = None
from edge_asc.cli import main
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Five clips, of which one is mislabelled and one has a class that the model lacks."""
    dataset = tmp_path_factory.mktemp("scenes")
    clips = [
        (generate_hiss, "hiss", "a"),
        (generate_hiss, "hiss", "b"),
        (generate_rumble, "rumble", "a"),
        (generate_hiss, "rumble", "b"),
        (generate_hiss, "applause", "a"),
    ]
    rows = []
    for number, (generate, label, device) in enumerate(clips):
        write_wav(dataset / f"{number}.wav", generate(2.5, number))
        rows.append((f"{number}.wav", label, str(number), device))
    write_table(dataset / "meta.csv", *rows)
    write_table(dataset / "evaluation_setup/fold1_train.csv", *rows[:2])
    write_table(dataset / "evaluation_setup/fold1_evaluate.csv", *rows[2:4])
    write_tilt_model(dataset / "right.onnx", validation_accuracy=0.9)
    write_tilt_model(dataset / "wrong.onnx", ("rumble", "hiss"), validation_accuracy=0.3)
    return dataset


def test_evaluate_prints_json_and_draws_the_confusion_matrix(run_cli, dataset, tmp_path):
    plot_path = tmp_path / "new/confusion.png"
    options = ["--model", dataset / "right.onnx", "--json", "--confusion", plot_path]
    record = json.loads(run_cli("evaluate", dataset, *options).stdout)
    assert (record["accuracy"], record["clips"], record["left_out"]) == (0.75, 4, {"applause": 1})
    assert record["per_class"]["rumble"] == {"accuracy": 0.5, "correct": 1, "clips": 2}
    assert [record["per_device"][device]["accuracy"] for device in "ab"] == [1.0, 0.5]
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_evaluate_prints_left_out_labels_and_restricts_to_a_fold(run_cli, dataset):
    whole = run_cli("evaluate", dataset, "--model", dataset / "right.onnx").stdout
    assert ["overall", "75.0%", "3", "4"] in map(str.split, whole.splitlines())
    assert "does not have their class: applause (1)" in whole
    fold = run_cli("evaluate", dataset, "--model", dataset / "right.onnx", "--fold", 1).stdout
    assert ["overall", "50.0%", "1", "2"] in map(str.split, fold.splitlines())


@pytest.mark.parametrize(("vote", "accuracy"), [("mean", 0.25), ("weighted", 0.75)])
def test_evaluate_weighted_vote_lets_one_accurate_model_outvote_two(
    run_cli, dataset, vote, accuracy
):
    models = [f"--model={dataset / name}.onnx" for name in ("wrong", "right", "wrong")]
    result = run_cli("evaluate", dataset, *models, "--vote", vote, "--json")
    assert json.loads(result.stdout)["accuracy"] == accuracy


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--fold", "0"], "no fold 0; use 1"), (["--confusion", "meta.csv"], "end it in .png")],
)
def test_evaluate_reports_an_invalid_option_in_one_line(run_cli, dataset, options, message):
    result = run_cli("evaluate", ".", "--model", "right.onnx", *options, cwd=dataset)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_evaluate_applies_a_spectrum_correction(run_cli, dataset, tmp_path):
    write_wav(tmp_path / "dull/hiss/1.wav", generate_rumble(5))
    write_wav(tmp_path / "reference.wav", generate_hiss(5))
    run_cli("calibrate", "reference.wav", "dull/hiss/1.wav", "-o", "mic.json", cwd=tmp_path)
    command = ["evaluate", "dull", "--model", dataset / "right.onnx", "--json"]
    results = [
        run_cli(*command, *extra_options, cwd=tmp_path)
        for extra_options in ([], ["--correction=mic.json"])
    ]
    assert [json.loads(result.stdout)["accuracy"] for result in results] == [0, 1]


def test_evaluate_fails_if_every_clip_is_too_short(run_cli, dataset, tmp_path):
    write_wav(tmp_path / "hiss/1.wav", generate_hiss(1))
    result = run_cli("evaluate", tmp_path, "--model", dataset / "right.onnx")
    assert (result.returncode, result.stdout) == (1, "") and "at least 2 s" in result.stderr


def test_evaluate_needs_an_extra_only_for_the_confusion_matrix(tmp_path):
    write_wav(tmp_path / NetworkScorer.load().metadata.labels[0] / "1.wav", generate_hiss(3))
    command = [sys.executable, "-c", RUNTIME_ONLY_SCRIPT, "evaluate", tmp_path, "--json"]
    scored = subprocess.run(command, capture_output=True, text=True)
    assert (json.loads(scored.stdout)["clips"], scored.stderr) == (1, "")
    rejected = subprocess.run(
        [*command, "--confusion", tmp_path / "c.png"], capture_output=True, text=True
    )
    assert (rejected.returncode, rejected.stdout) == (1, "") and "'.[plot]'" in rejected.stderr


def test_evaluate_writes_a_prediction_row_for_each_clip(run_cli, dataset, tmp_path):
    table = tmp_path / "predictions.csv"
    options = ["--model", dataset / "right.onnx", "--json", "--predictions", table]
    record = json.loads(run_cli("evaluate", dataset, *options).stdout)
    *scored, left_out = csv.DictReader(table.read_text().splitlines())
    assert [(row["filename"], row["answer"], row["correct"]) for row in scored] == [
        ("0.wav", "hiss", "1"),
        ("1.wav", "hiss", "1"),
        ("2.wav", "rumble", "1"),
        ("3.wav", "hiss", "0"),
    ]
    assert (left_out["label"], left_out["answer"], left_out["p_hiss"]) == ("applause", "", "")
    losses = [-np.log(float(row["p_" + row["label"]])) for row in scored]
    assert record["log_loss"] == pytest.approx(np.mean(losses), abs=1e-4)


def test_evaluate_replaces_only_its_own_unedited_predictions_without_force(
    run_cli, dataset, tmp_path
):
    def write_predictions(table, *extra_options):
        return run_cli(
            "evaluate",
            dataset,
            "--model",
            dataset / "right.onnx",
            "--predictions",
            table,
            *extra_options,
        )

    before = (dataset / "meta.csv").read_bytes()
    table = tmp_path / "p.tsv"
    assert "is an input" in write_predictions(dataset / "meta.csv").stderr
    assert (dataset / "meta.csv").read_bytes() == before
    assert [write_predictions(table).returncode for _ in range(2)] == [0, 0]
    table.write_text("my notes")
    assert (write_predictions(table).returncode, table.read_text()) == (1, "my notes")
    assert write_predictions(table, "--force").returncode == 0 and table.read_text().startswith(
        "filename\t"
    )


def test_evaluate_scores_spans_warns_of_empty_files_and_escapes_csv_formulas(
    run_cli, dataset, tmp_path
):
    write_wav(
        tmp_path / "=walk.wav",
        np.concatenate([generate_hiss(4), generate_rumble(12), generate_hiss(4, 1)]),
    )
    (tmp_path / "stub.wav").touch()
    rows = ["0,4,hiss", "4,16,rumble", "16,20,hiss"]
    lines = ["filename,onset,offset,scene_label", *(f"=walk.wav,{row}" for row in rows)]
    (tmp_path / "meta.csv").write_text("\n".join([*lines, "stub.wav,0,4,hiss"]))
    options = ["--model", dataset / "right.onnx", "--json", "--predictions", tmp_path / "p.csv"]
    result = run_cli("evaluate", tmp_path, *options)
    assert [json.loads(result.stdout)[key] for key in ("correct", "clips")] == [3, 3]
    assert "stub.wav" in result.stderr
    assert "\n'=walk.wav,4,16,rumble,unknown,rumble,1," in (tmp_path / "p.csv").read_text()


def test_evaluate_reports_each_member_and_the_ensemble(run_cli, dataset):
    command = ["evaluate", ".", "--model", "right.onnx", "--model", "wrong.onnx", "--vote=weighted"]
    rows = [line.split()[:2] for line in run_cli(*command, cwd=dataset).stdout.splitlines()[1:4]]
    assert rows == [["right.onnx", "75.0%"], ["wrong.onnx", "25.0%"], ["ensemble", "75.0%"]]
    record = json.loads(run_cli(*command, "--json", cwd=dataset).stdout)
    assert [member["accuracy"] for member in record["models"]] == [0.75, 0.25]
    assert record["interval"][0] < record["accuracy"] < record["interval"][1]
    assert record["learnt"] is None


def test_evaluate_counts_and_warns_of_enrolled_clips(run_cli, tmp_path):
    recordings = write_scene_dataset(tmp_path / "recordings", recording_count=2, seconds=12)
    model = tmp_path / "m.tflite"
    assert run_cli("teach", recordings, "-o", model).returncode == 0
    write_wav(recordings / "ticks/new.wav", generate_scene("ticks", 12, 70))
    result = run_cli("evaluate", recordings, "--model", model, "--json")
    assert [json.loads(result.stdout)[key] for key in ("learnt", "clips")] == [6, 7]
    assert "learnt from 6 of these clips" in result.stderr


def evaluate_sounds(run_cli, directory):
    """Return the JSON scores of a model that detects hiss and rumble, on `directory`/data."""
    model = write_tilt_model(directory / "m.onnx", ("bus", "park"), sounds=("hiss", "rumble"))
    return json.loads(run_cli("evaluate", directory / "data", "--model", model, "--json").stdout)


def test_evaluate_scores_sounds_by_clip_without_annotations(run_cli, tmp_path):
    clips = [
        ("hiss", generate_hiss),
        ("hiss", generate_hiss),
        ("hiss", generate_rumble),
        ("other", generate_hiss),
        ("other", generate_hiss),
    ]
    for seed, (label, generate) in enumerate(clips):
        write_wav(tmp_path / f"data/{label}/{seed}.wav", generate(4, seed))
    record = evaluate_sounds(run_cli, tmp_path)
    expected = {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "labelled": 3}
    assert record["sounds"] == {"hiss": pytest.approx(expected)} and "accuracy" not in record


@pytest.mark.parametrize("scenes", ["", "0\t8\tbus\n"])
def test_evaluate_scores_annotated_sounds_by_segment(run_cli, tmp_path, scenes):
    recording = write_wav(
        tmp_path / "data/day.wav",
        np.concatenate([generate_hiss(8), generate_rumble(8), generate_hiss(4, 1)]),
    )
    recording.with_suffix(".txt").write_text(scenes + "0\t9\tsound: hiss\n")
    record = evaluate_sounds(run_cli, tmp_path)
    expected = {"precision": 4 / 6, "recall": 4 / 5, "f1": 8 / 11, "labelled": 5}
    assert record["sounds"] == {"hiss": pytest.approx(expected)}
    assert record.get("correct") == (1 if scenes else None)


@pytest.fixture(scope="module")
def device_model(tmp_path_factory):
    """The tilt model, with metadata that says that it was trained on device a."""
    path = write_tilt_model(tmp_path_factory.mktemp("model") / "model.onnx")
    model_file = read_model(path)
    metadata = replace(model_file.metadata, training_devices=("a",))
    write_model(path, replace(model_file, metadata=metadata))
    return path


def test_evaluate_reports_classes_by_device_and_by_seen_and_unseen_devices(dataset, device_model):
    evaluation = evaluate(dataset, device_model)
    rows = [line.split() for line in str(evaluation).splitlines()]
    assert ["class", "by", "device", "a", "b", "seen", "unseen", "all"] in rows
    assert ["rumble", "100.0%", "0.0%", "100.0%", "0.0%", "50.0%"] in rows
    assert ["mean", "of", "classes", "100.0%", "50.0%", "100.0%", "50.0%", "75.0%"] in rows
    assert ["unseen", "devices", "50.0%", "1", "2"] in rows
    record = evaluation.to_dict()
    assert record["per_device_and_class"]["b"]["per_class"]["rumble"]["correct"] == 0
    assert record["device_groups"]["unseen"]["devices"] == ["b"]


def test_evaluate_omits_device_groups_if_the_training_devices_are_unknown(dataset):
    assert evaluate(dataset, dataset / "right.onnx").to_dict()["device_groups"] == {}


def test_evaluate_restricts_to_devices_and_rejects_an_unknown_device(
    run_cli, dataset, device_model
):
    result = run_cli("evaluate", dataset, "--model", device_model, "--device", "B", "--json")
    assert [json.loads(result.stdout)[key] for key in ("correct", "clips")] == [1, 2]
    with pytest.raises(EdgeAscError, match="from the device c; use a or b"):
        evaluate(dataset, device_model, devices=["b", "c"])
