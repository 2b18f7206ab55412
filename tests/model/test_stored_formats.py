"""Model files as released versions wrote them, trained on `tests.support.scenes`.

Never regenerate these files.
"""

import json
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from edge_asc import Classifier
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.model.bundled_networks import BUNDLED_GRAPH_CHECKSUMS, BUNDLED_TERMS
from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from edge_asc.model.schema import FORMAT_VERSION, decode_metadata, encode_metadata
from edge_asc.model.upgrade import describe_network_upgrade
from edge_asc.utils.errors import EdgeAscError
from tests.support.enrollment import enroll_samples
from tests.support.scenes import RATE, SCENES, generate_chime, generate_scene, mix_into_background
from tests.support.sounds import generate_beeps, generate_builtin_beeps, generate_chimes

FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")
FORMAT_3 = Path(__file__).with_name("format-3")
FORMAT_4 = Path(__file__).with_name("format-4")
FORMAT_3_BELL_PROBABILITIES = [0.998, 0.461, 0.286]  # As the release of format 3 computed them.


def classify_scenes(classifier, scenes=SCENES):
    """Return the decision for ten seconds of each synthetic scene."""
    return [classifier.classify(generate_scene(scene, 10, 9), RATE) for scene in scenes]


def predict_labels(classifier, scenes=SCENES):
    return tuple(decision.scene for decision in classify_scenes(classifier, scenes))


def read_stored_metadata(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("edge_asc.json"))["metadata"]


@pytest.mark.parametrize(
    ("name", "labels"),
    [("model.tflite", SCENES), ("model.onnx", SCENES), ("taught.tflite", ("chirps", "ticks"))],
)
def test_format_1_model_classifies_its_scenes(name, labels):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    assert predict_labels(Classifier(FORMAT_1 / name), labels) == labels


@pytest.mark.parametrize(
    ("name", "expected"),
    [("model.tflite", [0.2176, 0.0346, 0.7477]), ("taught.tflite", [0.1413, 0.8587])],
)
def test_format_1_model_gives_the_probabilities_of_its_release(name, expected):
    samples = np.append(generate_scene("ticks", 4, 9), generate_scene("chirps", 4, 9))
    decision = Classifier(FORMAT_1 / name).classify(samples, RATE)
    assert list(decision.probabilities.values()) == pytest.approx(expected, abs=0.01)
    assert (decision.sounds, decision.sound_probabilities) == ([], {})


def test_format_1_custom_model_rejects_a_scene_that_was_not_enrolled():
    decision = Classifier(FORMAT_1 / "taught.tflite").classify(generate_scene("rumble", 6, 3), RATE)
    assert (decision.scene, decision.unfamiliar) == ("uncertain", True)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("model.tflite", SCENES),
        ("model.onnx", SCENES),
        ("taught.tflite", ("aviary", "rumble", "clock")),
    ],
)
def test_format_2_model_classifies_its_scenes_and_detects_its_sounds(name, labels):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    classifier = Classifier(FORMAT_2 / name)
    results = [(decision.scene, decision.sounds) for decision in classify_scenes(classifier)]
    assert results == [(label, []) for label in labels]
    time_seconds = np.arange(4 * RATE) / RATE
    beeps = 0.3 * np.sin(2 * np.pi * 900 * time_seconds) * (time_seconds % 0.5 < 0.25)
    assert classifier.classify(generate_scene("ticks", 4, 9) / 4 + beeps, RATE).sounds == ["beep"]


def test_format_2_enrollments_can_be_refitted(tmp_path):
    path = Path(shutil.copy(FORMAT_2 / "taught.tflite", tmp_path))
    submit_request(path, EnrollmentRequest("undo"))
    assert predict_labels(Classifier(path)) == ("chirps", "rumble", "clock")


def test_format_3_model_keeps_its_custom_scenes_and_sound_through_an_undo(tmp_path):
    path = Path(shutil.copy(FORMAT_3 / "taught.tflite", tmp_path))
    with_chime = mix_into_background(10, {4: generate_chime()}, 3)
    without_chime = mix_into_background(10, {}, 3)
    for expected in (("aviary", "rumble", "clock"), ("aviary", "rumble", "ticks")):
        classifier = Classifier(path)
        assert predict_labels(classifier) == expected
        assert "bell" in classifier.classify(with_chime, RATE).sounds
        assert "bell" not in classifier.classify(without_chime, RATE).sounds
        submit_request(path, EnrollmentRequest("undo"))


@pytest.mark.parametrize("path", [BUNDLED_MODEL, FORMAT_4 / "taught.tflite"])
def test_encode_metadata_reproduces_format_4_json_exactly(path):
    stored = read_stored_metadata(path)
    encoded = encode_metadata(decode_metadata(stored, FORMAT_VERSION))
    assert json.dumps(encoded) == json.dumps(stored)


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4])
def test_migrated_model_survives_a_round_trip(tmp_path, directory):
    model = read_model(directory / "taught.tflite")
    write_model(tmp_path / "copy.tflite", model)
    assert read_model(tmp_path / "copy.tflite") == model


def test_decode_metadata_names_an_out_of_range_setting():
    stored = read_stored_metadata(BUNDLED_MODEL)
    stored["doubt"]["threshold"] = 66.0
    with pytest.raises(EdgeAscError, match=r"doubt\.threshold is 66\.0"):
        decode_metadata(stored, FORMAT_VERSION)


def compute_sound_probability(path, name, samples):
    return Classifier(path).classify(samples, RATE).sound_probabilities[name]


def test_format_3_sound_keeps_its_probabilities_when_the_model_learns_another(tmp_path):
    path = Path(shutil.copy(FORMAT_3 / "taught.tflite", tmp_path))
    chimes = [generate_chimes(10, [4], pitch, seed=3) for pitch in (1, 1.15, 1.5)]
    before = [compute_sound_probability(path, "bell", samples) for samples in chimes]
    assert before == pytest.approx(FORMAT_3_BELL_PROBABILITIES, abs=0.01)

    enroll_samples(path, "gong", generate_chimes(30, [10]), "sound")
    assert read_model(path).metadata.custom_sounds["gong"].signature_weights
    assert compute_sound_probability(path, "gong", chimes[0]) > 0.5
    after = [compute_sound_probability(path, "bell", samples) for samples in chimes]
    assert after == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize(("action", "pitch"), [("sound", 1.0), ("not", 1.06)])
def test_format_3_sound_accepts_further_enrollments(tmp_path, action, pitch):
    path = Path(shutil.copy(FORMAT_3 / "taught.tflite", tmp_path))
    original = read_model(path).metadata.custom_sounds
    enroll_samples(path, "bell", generate_chimes(30, [10], pitch, seed=5), action)
    assert read_model(path).metadata.custom_sounds["bell"].enrollment_count == 3
    assert compute_sound_probability(path, "bell", generate_chimes(10, [4], seed=3)) > 0.5
    assert compute_sound_probability(path, "bell", generate_chimes(10, [], seed=3)) < 0.5
    submit_request(path, EnrollmentRequest("undo"))
    assert read_model(path).metadata.custom_sounds == original


def test_format_4_model_keeps_its_terms_and_its_sound_classifiers():
    path = FORMAT_4 / "taught.tflite"
    metadata = read_model(path).metadata
    assert (metadata.terms, metadata.training_devices) == (("For tests only.",), ("a",))
    assert metadata.strip_customisation() == read_model(FORMAT_4 / "model.tflite").metadata
    beeps = mix_into_background(10, {4: generate_beeps(2900, 0.5, 0.5, 3)}, 3)
    assert compute_sound_probability(path, "bell", generate_chimes(10, [4], seed=3)) > 0.99
    assert compute_sound_probability(path, "whistle", beeps) > 0.99
    assert compute_sound_probability(path, "beep", generate_builtin_beeps(4)) < 0.01


@pytest.mark.parametrize(
    ("format_version", "checksum", "expected"),
    [
        (3, 0x294DBE20, (BUNDLED_TERMS,)),
        (3, 0x12345678, ()),
        (3, None, ()),
        (4, 0x294DBE20, ()),
    ],
)
def test_only_an_earlier_format_of_a_bundled_network_gains_its_terms(
    format_version, checksum, expected
):
    stored = read_stored_metadata(FORMAT_3 / "taught.tflite")
    assert decode_metadata(stored, format_version, checksum).terms == expected


def test_model_of_an_earlier_bundled_network_has_its_terms_and_is_told_of_the_newer(monkeypatch):
    path = FORMAT_3 / "taught.tflite"
    assert read_model(path).metadata.terms == ()
    assert describe_network_upgrade(read_model(path)) == ""
    assert describe_network_upgrade(read_model(BUNDLED_MODEL)) == ""

    checksums = (zlib.crc32(read_model(path).graph), *BUNDLED_GRAPH_CHECKSUMS)
    for module in ("container", "schema"):
        monkeypatch.setattr(f"edge_asc.model.{module}.BUNDLED_GRAPH_CHECKSUMS", checksums)
    assert read_model(path).metadata.terms == (BUNDLED_TERMS,)
    description = describe_network_upgrade(read_model(path))
    assert "The bundled network is newer, and adds " in description
    assert "teach aviary, bell, clock again" in description
