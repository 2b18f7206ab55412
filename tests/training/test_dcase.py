"""DCASE's low-complexity task through the installed command, from a split file to a submission.

The clips are cut from a few TAU recordings, and training is two epochs long. So this tests the
procedure, and says nothing about accuracy.
"""

import csv
import json
import shutil

import pytest
from more_itertools import map_reduce

from edge_asc.audio.files import read_audio
from edge_asc.datasets.loading import load_dataset
from tests.support.datasets import write_table
from tests.support.signals import write_wav

CLIPS_PER_RECORDING = 3
HEADER = ("filename", "scene_label")


def write_development_set(source, root):
    """Write 1 s clips in the layout of TAU 2022, and return the fold's training and test rows.

    Each scene's last location is for testing. Every second test clip is given the device s4.
    """
    training_rows = []
    test_rows = []
    for clips in map_reduce(load_dataset(source).clips, lambda clip: clip.label).values():
        for clip in clips:
            is_test = clip.recording == clips[-1].recording
            samples, rate = read_audio(clip.path)
            for second in range(CLIPS_PER_RECORDING):
                device = "s4" if is_test and second % 2 else clip.device
                name = f"audio/{clip.path.stem.rpartition('-')[0]}-{second}-{device}.wav"
                write_wav(root / name, samples[second * rate : (second + 1) * rate, 0], rate)
                (test_rows if is_test else training_rows).append((name, clip.label))
    training_rows = list(dict.fromkeys(training_rows))
    test_rows = list(dict.fromkeys(test_rows))
    write_table(root / "meta.csv", HEADER, *training_rows, *test_rows)
    write_table(root / "evaluation_setup/fold1_train.csv", HEADER, *training_rows)
    write_table(root / "evaluation_setup/fold1_evaluate.csv", HEADER, *test_rows)
    shutil.copy(source / "LICENSE.txt", root)
    return training_rows, test_rows


def write_evaluation_set(development_root, rows, root):
    """Copy clips under the anonymous names of an evaluation set, and list them without labels."""
    (root / "audio").mkdir(parents=True)
    names = [f"audio/{index}.wav" for index in range(len(rows))]
    for (source_name, _), name in zip(rows, names, strict=True):
        shutil.copy(development_root / source_name, root / name)
    write_table(root / "evaluation_setup/fold1_test.csv", ("filename",), *zip(names))


def test_dcase_job_runs_from_split_file_to_submission(shared_data, run_cli, tmp_path):
    def run_command(*arguments):
        result = run_cli(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    training_rows, test_rows = write_development_set(shared_data / "tau-sample", tmp_path / "tau")
    write_evaluation_set(tmp_path / "tau", test_rows, tmp_path / "unlabelled")
    split_rows = training_rows[::2]
    write_table(tmp_path / "split50.csv", HEADER, *split_rows)

    options = ["--recipe", "edge-tiny", "--split", "split50.csv", "--set", "epochs=2", "--verbose"]
    plan = run_command("train", "tau", *options, "-o", "run")
    plan_rows = [line.split() for line in plan.splitlines()]
    assert ["clips", str(len(split_rows)), str(len(test_rows))] in plan_rows
    assert "DCASE: within the limits" in plan
    assert "classifier" in plan

    run_command("quantize", "run", "-o", "tiny.tflite")
    info = json.loads(run_command("info", "tiny.tflite", "--json"))
    assert (info["within_dcase_limits"], info["segment_seconds"]) == (True, 1)
    assert "non-commercial" in info["terms"][0]

    model = ["--model", "tiny.tflite"]
    scores = json.loads(run_command("evaluate", "tau", *model, "--fold", 1, "--json"))
    assert (scores["clips"], scores["unanswered"]) == (len(test_rows), 0)
    assert "a" in scores["device_groups"]["seen"]["devices"]
    assert "s4" in scores["device_groups"]["unseen"]["devices"]

    run_command("evaluate", "unlabelled", *model, "--predictions", "output.csv")
    with (tmp_path / "output.csv").open() as file:
        submission = list(csv.DictReader(file, delimiter="\t"))
    assert list(submission[0]) == [*HEADER, *sorted({label for _, label in test_rows})]
    assert [row["filename"] for row in submission] == [f"{i}.wav" for i in range(len(test_rows))]
    is_correct = [
        row["scene_label"] == label for row, (_, label) in zip(submission, test_rows, strict=True)
    ]
    assert sum(is_correct) / len(is_correct) == pytest.approx(scores["accuracy"])
