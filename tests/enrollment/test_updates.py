"""Live enrollment of scenes into a model file, with undo and forget."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from edge_asc import Classifier, EdgeAscError
from edge_asc.enrollment.updates import initialize_model_file
from edge_asc.model.container import BUNDLED_MODEL, read_model
from tests.support.enrollment import classify_scene, enroll_samples, forget_label, undo_enrollment
from tests.support.scenes import RATE, generate_scene

FORMAT_1_MODEL = Path(__file__).parents[1] / "model" / "format-1" / "taught.tflite"


def test_enrollments_accumulate_and_undo_restores_each_earlier_model(model_path):
    versions = [read_model(model_path)]
    for seed, (label, scene) in enumerate([("Bird Cage", "chirps"), ("clock", "ticks")] * 2):
        reply = enroll_samples(model_path, label, generate_scene(scene, 30, seed))
        versions.append(read_model(model_path))
    assert reply.startswith("Learnt 30 s of clock, which now has 60 s")
    assert classify_scene(model_path, "chirps") == "bird_cage"
    assert classify_scene(model_path, "ticks") == "clock"

    initialize_model_file(model_path)  # This must leave an existing file unchanged.
    while len(versions) > 1:
        assert read_model(model_path) == versions.pop()
        undo_enrollment(model_path)
    assert read_model(model_path) == read_model(BUNDLED_MODEL)
    with pytest.raises(EdgeAscError, match="no lesson to undo"):
        undo_enrollment(model_path)


def test_live_scene_is_recognised_only_near_its_enrolled_level(model_path):
    enroll_samples(model_path, "quiet", 0.01 * generate_scene("rumble", 30))
    assert classify_scene(model_path, "rumble", gain=0.015) == "quiet"
    assert classify_scene(model_path, "rumble", gain=0.56) != "quiet"


def test_reply_warns_when_an_enrollment_makes_another_scene_unrecognisable(model_path):
    samples = generate_scene("rumble", 30, seed=1)
    assert "cannot be named" not in enroll_samples(model_path, "quiet", samples)
    reply = enroll_samples(model_path, "doorbell", samples)
    assert "quiet cannot be named" in reply
    assert "Undo" in reply


def test_forget_removes_one_scene_and_makes_earlier_enrollments_permanent(model_path):
    for name in ("chirps", "ticks"):
        enroll_samples(model_path, name, generate_scene(name, 10))
    assert forget_label(model_path, "Chirps") == "Forgot chirps."
    with pytest.raises(EdgeAscError, match="no lesson to undo"):
        undo_enrollment(model_path)
    assert Classifier(model_path).labels == (*Classifier().labels, "ticks")


@pytest.mark.parametrize(
    ("name", "gain", "message"),
    [("void", 0, "under 4 s"), ("silence", 1, "is a state"), ("a|b", 1, "label track")],
)
def test_rejected_scene_enrollment_leaves_the_file_unchanged(model_path, name, gain, message):
    samples = generate_scene("ticks", 6) if gain else np.zeros(9 * RATE)
    original = model_path.read_bytes()
    with pytest.raises(EdgeAscError, match=message):
        enroll_samples(model_path, name, samples)
    assert model_path.read_bytes() == original


def test_forget_rejects_a_built_in_scene_and_leaves_the_file_unchanged(model_path):
    original = model_path.read_bytes()
    with pytest.raises(EdgeAscError, match="has no lessons"):
        forget_label(model_path, "park")
    assert model_path.read_bytes() == original


def test_format_1_model_accepts_an_enrollment_and_keeps_its_custom_scenes(tmp_path):
    model_path = Path(shutil.copy(FORMAT_1_MODEL, tmp_path))
    enroll_samples(model_path, "engine", generate_scene("rumble", 20))
    scenes = [classify_scene(model_path, name) for name in ("chirps", "ticks", "rumble")]
    assert scenes == ["chirps", "ticks", "engine"]
    undo_enrollment(model_path)
    assert read_model(model_path) == read_model(FORMAT_1_MODEL)
