from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.accuracy import format_tables
from benchmarks.scoring.calibration import TARGET_PRECISION, fit_decision_config, measure_coverage
from benchmarks.scoring.folds import create_folds, parse_manufacturer, parse_room_name
from benchmarks.scoring.trials import Trial, replace_metadata
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.scoring import NetworkScorer, SegmentScores, softmax


def get_recordings(clips):
    return {clip.recording for clip in clips}


def test_create_folds_keeps_training_and_test_data_disjoint(shared_data):
    folds = create_folds(shared_data, load_dataset(shared_data / "tut2016"))
    assert sum(len(fold.test_external) for fold in folds) == 58
    assert sum(len(fold.test_microphones) for fold in folds) == 44
    for fold in folds:
        test_clips = fold.test_external + fold.test_kitchen + fold.test_sounds
        training_clips = fold.training_external + fold.training_sounds
        assert get_recordings(test_clips).isdisjoint(get_recordings(training_clips))
        test_rooms = {parse_room_name(path) for path in fold.test_rooms}
        assert test_rooms
        assert test_rooms.isdisjoint(parse_room_name(path) for path in fold.training_rooms)
        manufacturers = {parse_manufacturer(path) for path in fold.test_microphones}
        assert manufacturers.isdisjoint(
            parse_manufacturer(path) for path in fold.training_microphones
        )


def test_fit_decision_config_recovers_the_temperature_and_reaches_the_target_precision():
    model = NetworkScorer.load()
    labels = model.metadata.labels
    rng = np.random.default_rng(0)
    temperature = 2
    trials = []
    for logits in rng.normal(0, 4, (3000, len(labels))):
        clip = Clip(Path(), rng.choice(labels, p=softmax(logits)), "", "")
        trials.append(Trial(clip, SegmentScores(temperature * logits[None], None, None)))

    fitted = fit_decision_config(model, trials)

    assert fitted["temperature"] == pytest.approx(temperature, abs=0.15)
    calibrated_model = replace_metadata(model, doubt=replace(model.metadata.doubt, **fitted))
    precision = measure_coverage(calibrated_model, trials)["scene right"]
    assert precision == pytest.approx(TARGET_PRECISION, abs=0.01)


def test_format_tables_includes_the_columns_of_every_row():
    text = format_tables({"title": {"first": {"a": 0.5}, "second": {"a": None, "b": 7}}})
    assert [line.split() for line in text.splitlines()] == [
        ["title", "a", "b"],
        ["first", "0.500"],
        ["second", "7"],
    ]
