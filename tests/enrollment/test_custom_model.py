"""Fitting custom scenes to synthetic embeddings, in which each scene and speech is one axis."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.enrollment.cross_validation import cross_validate
from edge_asc.enrollment.custom_model import fit_custom_model, refit_model
from edge_asc.enrollment.records import Enrollment, count_segments, load_enrollments
from edge_asc.enrollment.thinning import MAX_SEGMENTS_PER_LABEL, thin_enrollments
from edge_asc.inference.decision import DecisionPolicy
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.feature_rows import apply_speech_weights, extract_segment_features
from edge_asc.model.loading import build_scorer
from edge_asc.model.metadata import DecisionConfig
from edge_asc.model.scoring import SegmentScores

BUNDLED = read_model(BUNDLED_MODEL)
BASE_METADATA = replace(
    BUNDLED.metadata, labels=("home", "park"), doubt=DecisionConfig(), embedding_statistics=None
)
BASE_MODEL = replace(BUNDLED, metadata=BASE_METADATA)
HOME_SCORES = [1, 0]  # The network's scene scores, which always say `home`.
EMBEDDING_WIDTH = 16
AXES = dict(zip(["quiet", "tap", "speech", "birds"], np.eye(EMBEDDING_WIDTH), strict=False))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_features(rng, axis, level_db=0.0, speech_gain=0.0, segment_count=5):
    """Return noisy feature rows along one of AXES, optionally mixed with the speech axis."""
    embedding = AXES[axis] + speech_gain * AXES["speech"]
    has_speech = speech_gain > 0 or axis == "speech"
    noise = rng.normal(0, 0.03, (segment_count, EMBEDDING_WIDTH))
    return np.append(embedding, [level_db, has_speech]) + np.pad(noise, ((0, 0), (0, 2)))


def create_enrollment(rng, label, features, recording_id=None):
    fingerprint = str(rng.random())
    return Enrollment(
        label=label,
        features=features,
        recording_id=recording_id or fingerprint,
        fingerprint=fingerprint,
    )


def create_two_scenes(rng, quiet_db=(0, 0, 0), tap_db=(0, 0, 0)):
    """Return an enrollment of `quiet` and of `tap` for each of their levels."""
    enrollments = []
    for label, levels_db in (("quiet", quiet_db), ("tap", tap_db)):
        for level_db in levels_db:
            features = generate_features(rng, label, level_db)
            enrollments.append(create_enrollment(rng, label, features))
    return enrollments


def fit_predictor(enrollments, keep_scenes=False):
    """Fit a model, and return a function from feature rows to its scene."""
    scorer = build_scorer(fit_custom_model(BASE_MODEL, enrollments, keep_scenes).model)
    policy = DecisionPolicy(scorer.metadata)

    def predict(features):
        mean_scores = np.append(apply_speech_weights(features).mean(axis=0), HOME_SCORES)
        return policy.make_decision(scorer.predict_scene(mean_scores)).scene

    return predict


def test_level_is_used_when_recordings_suggest_one_fixed_microphone(rng):
    predict = fit_predictor(create_two_scenes(rng, (-61, -60, -58), (-33, -30, -28)))
    scenes = [predict(generate_features(rng, "quiet", level_db)) for level_db in (-65, -55, -25)]
    assert scenes == ["quiet", "quiet", "uncertain"]


@pytest.mark.parametrize(
    ("quiet_db", "tap_db", "has_two_devices"),
    [
        pytest.param((-75, -60, -40), (-50, -30, -15), False, id="mixed gains"),
        pytest.param((-20, -21, -20), (-21, -20, -19), False, id="normalised"),
        pytest.param((-60, -60), (-30, -30), True, id="two devices"),
    ],
)
def test_level_is_ignored_without_evidence_of_one_fixed_microphone(
    rng, quiet_db, tap_db, has_two_devices
):
    enrollments = create_two_scenes(rng, quiet_db, tap_db)
    if has_two_devices:
        enrollments = [replace(enrollment, device=enrollment.label) for enrollment in enrollments]
    predict = fit_predictor(enrollments)
    for level_db in (-110, -60, 10):
        assert predict(generate_features(rng, "quiet", level_db)) == "quiet"


@pytest.mark.parametrize(("keep_scenes", "fallback"), [(False, "uncertain"), (True, "home")])
def test_scene_masked_by_speech_is_never_mistaken_for_another_custom_scene(
    rng, keep_scenes, fallback
):
    masked_tap = create_enrollment(rng, "tap", generate_features(rng, "tap", speech_gain=3))
    predict = fit_predictor([*create_two_scenes(rng), masked_tap], keep_scenes)
    assert predict(generate_features(rng, "quiet", speech_gain=1.5)) == fallback
    speech = generate_features(rng, "quiet", speech_gain=3, segment_count=4)
    pause = generate_features(rng, "quiet", segment_count=1)
    assert predict(np.concatenate([speech, pause])) == "quiet"


def test_scene_that_is_all_speech_can_be_enrolled(rng):
    meeting = create_enrollment(rng, "meeting", generate_features(rng, "speech"))
    predict = fit_predictor([*create_two_scenes(rng), meeting])
    assert predict(generate_features(rng, "speech")) == "meeting"


def test_speech_far_from_every_custom_scene_falls_back_to_the_network(rng):
    predict = fit_predictor(create_two_scenes(rng), keep_scenes=True)
    assert predict(generate_features(rng, "birds", speech_gain=1)) == "home"
    assert predict(generate_features(rng, "tap")) == "tap"


def test_segment_features_hold_the_level_and_apply_the_speech_threshold_of_the_model(rng):
    metadata = replace(BASE_METADATA, sounds={"dog": 0.5, "speech": 0.8})
    gains = np.array([0, 35]) / metadata.frontend.db_per_unit
    log_mel = rng.normal(size=(1, 100, 42)) + gains[:, None, None]
    sound_scores = np.array([[0.9, 0.7], [0.1, 0.8]])
    scores = SegmentScores(scenes=None, sounds=sound_scores, embeddings=np.ones((2, 1)))
    soft, loud = extract_segment_features(log_mel, scores, metadata)
    assert loud - soft == pytest.approx([0, 35, 1], abs=0.01)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 900)), min_size=1, max_size=150))
def test_thinning_keeps_a_uniform_label_within_a_tenth_of_its_capacity(sizes):
    offered = [
        Enrollment(
            label=label, features=np.ones((size, 3)), recording_id=str(index), fingerprint=""
        )
        for index, (label, size) in enumerate(sizes)
    ]
    kept = thin_enrollments(offered, stored=[], window_length=5)
    for label in "ab":
        offered_count = count_segments(each for each in offered if each.label == label)
        kept_count = count_segments(each for each in kept if each.label == label)
        assert kept_count >= min(offered_count, 0.9 * MAX_SEGMENTS_PER_LABEL)
        assert kept_count <= 1.1 * MAX_SEGMENTS_PER_LABEL


@pytest.mark.parametrize("rare_index", [0, 57, 199])
def test_full_scene_keeps_rare_audio_and_a_later_enrollment_is_reversible(rng, rare_index):
    axes = ["birds" if index == rare_index else "quiet" for index in range(200)]
    enrollments = [create_enrollment(rng, "hall", generate_features(rng, axis)) for axis in axes]
    full = fit_custom_model(BASE_MODEL, enrollments, keep_scenes=True).model
    assert len(full.metadata.enrollments) < 100

    addition = create_enrollment(rng, "hall", generate_features(rng, "tap", segment_count=15))
    extended = fit_custom_model(full, [addition], keep_scenes=True).model
    stored = load_enrollments(extended.metadata)
    predict = fit_predictor(stored, keep_scenes=True)
    for axis in ("birds", "quiet", "tap"):
        assert predict(generate_features(rng, axis)) == "hall"

    reverted = refit_model(extended, stored[:-1]).model
    assert reverted.metadata.enrollments == full.metadata.enrollments


def test_cross_validation_never_fits_the_recording_that_it_scores(rng):
    """Each recording is a random cluster, so only leakage could beat chance."""
    labels = ("a", "b", "c", "d")
    enrollments = []
    for label in labels:
        for index, centre in enumerate(rng.normal(size=(8, 64))):
            for _ in range(3):
                features = centre + rng.normal(0, 0.1, (5, 64))
                enrollments.append(create_enrollment(rng, label, features, f"{label}{index}"))
    validation = cross_validate(enrollments, labels, window_length=5)
    assert len(validation.targets) == len(enrollments)
    assert np.mean(validation.logits.argmax(axis=1) == validation.targets) < 0.5


def test_cross_validation_holds_out_all_spans_of_a_recording_with_two_scenes(rng):
    """Both scenes have the same spans, so a leaked span would attract its held-out duplicate."""
    recordings = list(enumerate(rng.normal(size=(40, 1, 64)) * np.ones((5, 1))))
    enrollments = []
    for label, ordered_recordings in (("a", recordings), ("b", recordings[::-1])):
        for index, features in ordered_recordings:
            enrollments.append(create_enrollment(rng, label, features, str(index)))
    validation = cross_validate(enrollments, ("a", "b"), window_length=5)
    assert validation.distances.min() > 0.3
    assert not validation.leaked_labels
    np.testing.assert_allclose(validation.logits[:, 0], validation.logits[:, 1], atol=1e-6)
