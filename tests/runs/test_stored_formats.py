"""Tests of a run's JSON files, against frozen samples that an earlier release wrote."""

import json
import math
import shutil
from pathlib import Path

import pytest

from edge_asc.datasets.clips import Clip, Span
from edge_asc.datasets.recordings import Fingerprint
from edge_asc.runs import (
    ClipIdentity,
    DataSplit,
    EpochRecord,
    HeldOutClip,
    RunDirectory,
    RunIdentity,
)
from edge_asc.utils.errors import EdgeAscError

FROZEN_RUN = Path(__file__).with_name("format-2")
SPLIT = DataSplit(
    dataset=Path("/data"),
    validation=[HeldOutClip("bus/a.wav", ("bus", "car"), None, "aa")],
    test=[HeldOutClip("café/b.wav", ("café",), Span(1.5, math.inf), "bb")],
    training_recordings=["bus/c"],
    fingerprints=[Fingerprint(file_digest="cc", perceptual_hash="", public_id="fs123")],
)
IDENTITY = RunIdentity(
    settings={"seed": 0, "network.stem": [8, 8]},
    contents={"sounds.guide": "dd"},
    clips=[
        ClipIdentity(name="bus/a.wav", audio="aa", label="bus|car", device="a", part="validation")
    ],
)


def test_frozen_split_and_identity_are_read_in_full(tmp_path):
    run = RunDirectory(shutil.copytree(FROZEN_RUN, tmp_path / "run"))
    assert run.read_split() == SPLIT
    assert run.read_run_identity() is None  # The run has made no progress yet.
    run.checkpoint.touch()
    assert run.read_run_identity() == IDENTITY


def test_written_files_have_the_bytes_of_the_frozen_samples(tmp_path):
    run = RunDirectory(tmp_path)
    run.write_split(SPLIT)
    run.write_run_identity(IDENTITY)
    run.write_history([EpochRecord(1, loss=2.5), EpochRecord(2, loss=1.0, accuracy=0.0)])
    for name in ("split.json", "run.json", "history.json"):
        assert (tmp_path / name).read_bytes() == (FROZEN_RUN / name).read_bytes()


def test_format_1_split_is_migrated_and_matches_clips_by_recording_id(tmp_path):
    run = RunDirectory(tmp_path)
    run.split.write_text(json.dumps({"dataset": "/d", "validation": ["a.wav"], "heard": ["r1"]}))
    split = run.read_split()
    assert split.format_version == 1
    assert split.validation == [HeldOutClip(file="a.wav")]
    clips = [Clip(Path("b.wav"), "bus", recording, "a") for recording in ("r1", "r2")]
    assert split.match_training_clips(clips, fingerprints={}) == [True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is missing or damaged"),
        ('{"dataset": "/d", "validation": [7]}', "is missing or damaged"),
        ('{"format_version": 3}', "newer edge-asc"),
    ],
)
def test_read_split_rejects_damaged_or_newer_file(tmp_path, content, message):
    run = RunDirectory(tmp_path)
    run.split.write_text(content)
    with pytest.raises(EdgeAscError, match=message):
        run.read_split()
