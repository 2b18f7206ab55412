from dataclasses import replace

import numpy as np
import pytest

from edge_asc.model.container import read_model
from edge_asc.model.custom_sounds import CustomSoundHead
from edge_asc.model.records import CustomSoundRecord
from edge_asc.model.scoring import sigmoid
from edge_asc.model.signature import compute_signatures
from edge_asc.model.whitening import EMBEDDING_RIDGE_FRACTION, Whitening, fit_whitening
from tests.support.sounds import SMALL_MODEL


def build_head(*options):
    """Return the head of one custom sound, with a bias of -5, for each mapping of options."""
    metadata = read_model(SMALL_MODEL).metadata
    sounds = {
        f"sound_{index}": CustomSoundRecord(weights=[0.0], **{"bias": -5.0} | each)
        for index, each in enumerate(options)
    }
    thresholds = metadata.sounds | dict.fromkeys(sounds, 0.5)
    return CustomSoundHead.from_metadata(replace(metadata, sounds=thresholds, custom_sounds=sounds))


@pytest.mark.parametrize(
    ("other_options", "is_outmatched"),
    [
        ({"is_exclusive": True}, True),
        ({"is_exclusive": False}, False),
        ({"is_exclusive": True, "nature": "lasting"}, False),
        ({"is_exclusive": True, "bias": -10.0}, False),
    ],
)
def test_sound_yields_only_to_a_detected_exclusive_sound_of_its_nature(
    other_options, is_outmatched
):
    head = build_head({"is_exclusive": True}, other_options)
    (probabilities,) = head.compute_probabilities(np.array([[7.0, 9.0]]))
    assert probabilities[0] == pytest.approx(0 if is_outmatched else sigmoid(2.0))
    assert probabilities[1] == pytest.approx(sigmoid(9.0 + head.biases[1]))


@pytest.mark.parametrize(("loud_frame_count", "expected_peak"), [(9, 0), (10, 8)])
def test_signature_is_the_contrast_of_each_bands_90th_percentile(loud_frame_count, expected_peak):
    log_mel = np.full((1, 100, 12), -7, np.float32)
    log_mel[0, :loud_frame_count, 6] += 10
    expected = np.zeros(12)
    expected[4:9] = -expected_peak / 4
    expected[6] = expected_peak
    assert compute_signatures(log_mel)[0] == pytest.approx(expected, abs=1e-5)


def test_whitening_centres_vectors_equalises_their_variance_and_predicts_it():
    rng = np.random.default_rng(0)
    vectors = 1 + rng.normal(size=(5000, 32)) * np.geomspace(0.3, 1, 32)
    whitening = Whitening.from_bytes(fit_whitening(vectors, EMBEDDING_RIDGE_FRACTION))
    directions = whitening.transform(vectors)
    assert np.abs(directions.mean(axis=0)).max() < 0.05
    assert directions.std(axis=0).max() / directions.std(axis=0).min() < 2
    covariance = whitening.estimate_covariance(EMBEDDING_RIDGE_FRACTION)
    assert np.diag(covariance) == pytest.approx(directions.var(axis=0), rel=0.15)
