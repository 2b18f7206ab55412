"""Tests of the exported custom scenes and sounds in LiteRT, against the runtime's scorers."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.export.builder import concatenate
from edge_asc.export.common import has_uncertain_output, list_output_labels
from edge_asc.export.graphs import build_segment_graph
from edge_asc.export.scenes import compute_level_db, predict_scenes
from edge_asc.export.sounds import compute_signature
from edge_asc.export.verification import compute_expected_scores
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.custom_scenes import CustomSceneClassifier
from edge_asc.model.feature_rows import extract_segment_features, get_levels_db
from edge_asc.model.loading import build_scorer
from edge_asc.model.records import SceneLevelModel
from edge_asc.model.scoring import NetworkScorer, l2_normalize
from edge_asc.model.signature import compute_signatures
from tests.support.checkout import CHECKOUT
from tests.support.exports import (
    add_custom_sounds,
    compile_graph,
    compute_first_segments,
    evaluate_operators,
    generate_tone_clips,
)
from tests.support.scenes import SCENES, generate_scene

MODEL = read_model(BUNDLED_MODEL)
FRONTEND = MODEL.metadata.frontend
TAUGHT_MODEL = read_model(CHECKOUT / "tests/model/format-3/taught.tflite")
EMBEDDING_SIZE = 4

seeds = st.integers(0, 2**16)


def generate_log_mel(seed, frame_count, has_ties):
    log_mel = np.random.default_rng(seed).normal(-10, 4, (frame_count, FRONTEND.bands))
    return np.float32(log_mel.round() if has_ties else log_mel)


@given(seeds, st.sampled_from([7, 50, 100]), st.booleans())
def test_signature_operators_match_runtime(seed, frame_count, has_ties):
    log_mel = generate_log_mel(seed, frame_count, has_ties)
    expected_db = compute_signatures(log_mel[np.newaxis]) * FRONTEND.db_per_unit
    actual_db = evaluate_operators(lambda tensor: compute_signature(tensor, FRONTEND), log_mel)
    np.testing.assert_allclose(actual_db, expected_db, atol=0.02)


@given(seeds, st.booleans())
def test_level_operators_match_runtime(seed, has_ties):
    segments = generate_log_mel(seed, MODEL.metadata.segment_frames, has_ties)[np.newaxis]
    scores = NetworkScorer(MODEL).compute_scores(segments)
    expected_db = get_levels_db(extract_segment_features(segments, scores, MODEL.metadata))
    actual_db = evaluate_operators(
        lambda tensor: compute_level_db(tensor, MODEL.metadata), *segments
    )
    np.testing.assert_allclose(actual_db[0], expected_db, atol=1e-3)


def create_scene_record(rng, labels, kept_labels, has_levels):
    means_db = rng.uniform(-60, -40, len(labels))
    ranges_db = np.add.outer(means_db, [-12, 12])
    classifier = CustomSceneClassifier(
        labels=labels,
        weights=rng.normal(size=(EMBEDDING_SIZE, len(labels))),
        biases=rng.normal(size=len(labels)),
        prototypes=[
            l2_normalize(rng.normal(size=(rng.integers(1, 6), EMBEDDING_SIZE))) for _ in labels
        ],
        level_model=SceneLevelModel(means_db.tolist(), 4, ranges_db.tolist())
        if has_levels
        else None,
        radii=tuple(rng.uniform(0.2, 0.6, len(labels)).tolist()),
        temperature=0.7,
        speech_radius_growth=0.5,
        kept_labels=kept_labels,
    )
    return classifier.to_record()


@given(seeds, st.lists(st.booleans(), min_size=1, max_size=2), st.booleans())
def test_scene_operators_match_runtime_for_any_stack_of_classifiers(seed, keep_flags, has_levels):
    rng = np.random.default_rng(seed)
    network_labels = MODEL.metadata.labels
    labels = network_labels
    records = []
    for index, keeps_scenes in enumerate(keep_flags):
        custom_labels = (f"attic_{index}", network_labels[0], f"cellar_{index}")
        kept_labels = labels if keeps_scenes else ()
        records.append(create_scene_record(rng, custom_labels, kept_labels, has_levels))
        labels = tuple(dict.fromkeys(kept_labels + custom_labels))
    metadata = replace(MODEL.metadata, labels=labels, custom_scenes=records)
    weights = rng.uniform(0.05, 1, (40, 1))
    rows = np.hstack([rng.normal(size=(40, EMBEDDING_SIZE)), rng.uniform(-70, -30, (40, 1))])
    rows = np.hstack([rows * weights, weights])
    network_scores = rng.uniform(0, 3, (40, len(network_labels)))
    scorer = build_scorer(replace(MODEL, metadata=metadata))
    runtime_features = np.hstack([*[rows] * len(records), network_scores])
    expected = [scorer.predict_scene(features) for features in runtime_features]

    def predict_and_join(features):
        tensors = predict_scenes(features, metadata)
        return concatenate([tensor for tensor in tensors if tensor is not None], axis=1)

    actual = evaluate_operators(predict_and_join, np.hstack([rows, network_scores]))

    expected_probabilities = [prediction.probabilities for prediction in expected]
    np.testing.assert_allclose(actual[:, : len(labels)], expected_probabilities, atol=1e-4)
    assert actual.shape[1] == len(labels) + has_uncertain_output(metadata)
    is_unfamiliar = actual[:, len(labels) :].any(axis=1)
    assert is_unfamiliar.tolist() == [not prediction.is_in_distribution for prediction in expected]


@pytest.mark.parametrize("average", ["logits", "probabilities"])
@pytest.mark.parametrize("model", [MODEL, TAUGHT_MODEL], ids=["bundled", "taught"])
def test_segment_graph_averages_scene_as_runtime_does_and_skips_silence(model, average):
    metadata = replace(model.metadata, doubt=replace(model.metadata.doubt, average=average))
    model = replace(model, metadata=metadata)
    segments = compute_first_segments([generate_scene(name, 2) for name in SCENES], metadata)
    scorer = build_scorer(model)
    expected = scorer.predict_scene(scorer.compute_scores(segments).scenes.mean(axis=0))
    interpreter = Interpreter(model_content=build_segment_graph(model).serialize())
    interpreter.allocate_tensors()
    log_mel_input, previous_input = interpreter.get_input_details()
    _, features_output, scene_output = interpreter.get_output_details()

    totals = np.zeros(previous_input["shape"], np.float32)
    for segment in (segments[0], np.full_like(segments[0], -39), *segments[1:]):
        interpreter.set_tensor(log_mel_input["index"], segment)
        interpreter.set_tensor(previous_input["index"], totals)
        interpreter.invoke()
        totals += interpreter.get_tensor(features_output["index"])

    assert totals[0, -1] == len(segments)
    scene = interpreter.get_tensor(scene_output["index"])[0]
    np.testing.assert_allclose(scene[: len(metadata.labels)], expected.probabilities, atol=0.05)


def test_segment_graph_applies_best_match_replacement_and_suppression():
    segments = compute_first_segments(generate_tone_clips([3000, 3020, 500, 1200]), MODEL.metadata)
    replaced_name, *other_names = MODEL.metadata.sounds
    network_sounds = NetworkScorer(MODEL).compute_scores(segments).sounds
    suppressed_name = other_names[network_sounds[3, 1:].argmax()]
    model = add_custom_sounds(
        MODEL,
        {"smoke": segments[0], "monoxide": segments[1], replaced_name: segments[2]},
        {suppressed_name: segments[3]},
    )
    labels = list_output_labels(model.metadata)
    score_log_mel = compile_graph(build_segment_graph(model))

    scores = np.array([score_log_mel(segment) for segment in segments])

    np.testing.assert_allclose(scores, compute_expected_scores(model, segments), atol=0.1)
    score_by_label = dict(zip(labels, scores.T, strict=True))
    assert score_by_label["smoke"][0] > 0.9
    assert score_by_label["monoxide"][1] > 0.9
    assert score_by_label["smoke"][1] == score_by_label["monoxide"][0] == 0
    assert score_by_label[replaced_name][2] > 0.9
    assert labels.count(replaced_name) == 1
    assert score_by_label[suppressed_name][3] < 0.1 * network_sounds[3, 1:].max()
