"""`evaluate` detects the same sounds as `classify`."""

import numpy as np
import pytest

from edge_asc import Classifier, evaluate
from edge_asc.config.settings import ModelSettings
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.evaluation.detections import detect_sounds
from edge_asc.features.pipeline import compute_recording_log_mel
from edge_asc.inference.segments import score_clips
from tests.support.datasets import NARROWBAND_FRONTEND, write_file, write_precomputed, write_table
from tests.support.signals import RATE, write_wav
from tests.support.tilt_model import generate_hiss, generate_rumble, write_tilt_model

SOUNDS = ("hiss", "rumble")


@pytest.fixture
def model(tmp_path):
    return write_tilt_model(tmp_path / "model.onnx", ("bus", "park"), sounds=SOUNDS)


def create_burst(start_seconds, end_seconds, total_seconds):
    """Return a faint rumble, with a loud hiss between the two times."""
    samples = generate_rumble(total_seconds) / 30
    hiss = generate_hiss(end_seconds - start_seconds)
    start = round(start_seconds * RATE)
    samples[start : start + len(hiss)] = hiss
    return samples


@pytest.mark.parametrize(
    "burst", [(3.15, 4.85, 8), (4.1, 5.9, 5.9)], ids=["across_a_boundary", "in_the_tail"]
)
def test_evaluate_detects_a_sound_between_two_segments_or_in_the_tail(tmp_path, model, burst):
    path = write_wav(tmp_path / "data/hiss/1.wav", create_burst(*burst))
    classifier = Classifier(model)
    store = load_features(load_dataset(tmp_path / "data").clips, classifier.metadata.frontend)
    segments = next(score_clips(classifier.scorer, store.get_frame_views()))
    assert max(segment.scores.sounds[0] for segment in segments) < 0.5
    assert "hiss" in classifier.classify_file(path).sounds

    assert evaluate(tmp_path / "data", model).to_dict()["sounds"]["hiss"]["recall"] == 1


@pytest.mark.parametrize("gain", [1, 1e-4])
def test_detections_equal_those_of_classify_in_every_segment(tmp_path, model, gain):
    samples = np.concatenate([create_burst(3.15, 4.85, 8), np.zeros(4 * RATE), generate_hiss(3)])
    path = write_wav(tmp_path / "day.wav", gain * samples)
    steps = []

    def record_steps(new_steps):
        steps.extend(new_steps)
        return steps

    Classifier(model).classify_file(path, wrap_steps=record_steps)
    detections = detect_sounds(ModelSettings(model_paths=(model,)), SOUNDS, [path])[path]
    assert detections.end_seconds.tolist() == [span.end_seconds for span, _ in steps]
    expected = [[name in decision.sounds for name in SOUNDS] for _, decision in steps]
    assert detections.is_detected.tolist() == expected


def test_evaluate_gives_each_span_the_detections_of_its_own_segments(tmp_path, model):
    write_wav(tmp_path / "day.wav", np.concatenate([generate_hiss(4), generate_rumble(6)]))
    header = ("filename", "onset", "offset", "label")
    spans = [("0.5", "1.2", "hiss"), ("3.8", "10", "rumble")]
    write_table(tmp_path / "meta.csv", header, *(("day.wav", *span) for span in spans))
    sounds = evaluate(tmp_path, model).to_dict()["sounds"]
    assert [sounds[name]["f1"] for name in SOUNDS] == [1, 1]


def test_evaluate_counts_a_clip_shorter_than_a_segment_as_missed(tmp_path, model):
    write_wav(tmp_path / "data/hiss/long.wav", generate_hiss(3))
    write_wav(tmp_path / "data/hiss/short.wav", generate_hiss(0.5, 1))
    assert evaluate(tmp_path / "data", model).to_dict()["sounds"]["hiss"]["recall"] == 0.5


def test_evaluate_detects_sounds_in_precomputed_log_mel(tmp_path, model):
    log_mel = compute_recording_log_mel([generate_hiss(3)], RATE, NARROWBAND_FRONTEND)
    root = write_precomputed(tmp_path / "data", {"1": log_mel.T}, NARROWBAND_FRONTEND)
    write_file(root / "meta.csv", "filename\tlabel\nfeatures/1.npz\thiss\n")
    assert evaluate(root, model).to_dict()["sounds"]["hiss"]["recall"] == 1
