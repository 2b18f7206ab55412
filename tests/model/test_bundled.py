import zlib

import numpy as np
import pytest

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.bundled_networks import BUNDLED_GRAPH_CHECKSUMS, BUNDLED_TERMS
from edge_asc.model.container import BUNDLED_MODEL, read_model

RATE = 44_100
TIME_SECONDS = np.arange(6 * RATE) / RATE
classifier = Classifier()


def generate_tone(frequency_hz):
    return np.sin(2 * np.pi * frequency_hz * TIME_SECONDS)


def generate_mains_hum(fundamental_hz):
    return sum(generate_tone(fundamental_hz * harmonic) / harmonic for harmonic in range(1, 9)) / 3


def test_bundled_model_is_within_size_and_compute_budget():
    assert BUNDLED_MODEL.stat().st_size <= 900_000
    assert classifier.metadata.parameters < 1_000_000
    assert classifier.metadata.macs <= 15_000_000


@pytest.mark.parametrize(
    "signal",
    [
        *(generate_tone(frequency_hz) for frequency_hz in (50, 60, 440, 1000, 5000)),
        *(generate_mains_hum(fundamental_hz) for fundamental_hz in (50, 60)),
        np.random.default_rng(0).normal(0, 0.2, len(TIME_SECONDS)),
    ],
)
def test_bundled_model_is_uncertain_for_tones_hum_and_white_noise(signal):
    for samples in (signal, (signal * 3000).astype(np.int16)):
        assert classifier.classify(samples, RATE).scene == "uncertain"


def test_bundled_model_classifies_its_training_recordings_from_waveforms(shared_data):
    """This is not an accuracy figure. It checks that inference and training features agree."""
    clips = load_dataset(shared_data / "tut2016-audio").clips
    is_correct = []
    for clip in clips:
        probabilities = classifier.classify(*read_audio(clip.path)).probabilities
        is_correct.append(max(probabilities, key=probabilities.get) == clip.label)
    assert np.mean(is_correct) > 0.85


def test_bundled_model_is_the_newest_listed_network_and_has_terms_and_statistics():
    model = read_model(BUNDLED_MODEL)
    assert zlib.crc32(model.graph) == BUNDLED_GRAPH_CHECKSUMS[-1]
    assert BUNDLED_TERMS in model.metadata.terms
    assert model.metadata.embedding_statistics.signature_whitening
