"""Tests of the exported graphs in LiteRT, against the NumPy pipeline."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_asc.export import silence
from edge_asc.export.builder import concatenate
from edge_asc.export.graphs import build_end_to_end_graph, build_frame_graph, build_segment_graph
from edge_asc.export.mediapipe import build_mediapipe_model
from edge_asc.export.micro import build_micro_export
from edge_asc.features.logmel import create_analysis_window
from edge_asc.features.mel import create_mel_filterbank
from edge_asc.features.settings import FrontEndConfig
from edge_asc.features.silence import fill_silence, fill_silence_around_transient
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.scoring import NetworkScorer
from edge_asc.quantization.flatbuffer import unpack_model
from edge_asc.utils.errors import EdgeAscError
from tests.support.exports import compile_graph, evaluate_operators

MODEL = read_model(BUNDLED_MODEL)
FRONTEND = MODEL.metadata.frontend
SCENE_COUNT = len(MODEL.metadata.labels)
SEGMENT_FRAMES = MODEL.metadata.segment_frames
SEGMENT_SAMPLES = SEGMENT_FRAMES * FRONTEND.hop_length


@pytest.fixture(scope="module")
def score_audio():
    return compile_graph(build_end_to_end_graph(MODEL))


@pytest.fixture(scope="module")
def score_log_mel():
    return compile_graph(build_segment_graph(MODEL))


@st.composite
def frontend_configs(draw, band_count=8):
    n_fft = draw(st.sampled_from([127, 225, 400, 512, 640]))
    window_length = draw(st.integers(n_fft // 2, n_fft))
    hop_length = draw(st.integers(window_length // 4, window_length))
    return FrontEndConfig(
        16_000,
        n_fft,
        window_length,
        hop_length,
        n_mels=band_count,
        f_max=8000,
        window=draw(st.sampled_from(["hann", "hamming"])),
        mel_scale=draw(st.sampled_from(["htk", "slaney"])),
        log=draw(st.sampled_from(["db", "log2", "ln"])),
    )


def describe_operators(model):
    """Return each operator's opcode, with the data and quantization scales of its tensors."""
    (subgraph,) = model.subgraphs
    descriptions = []
    for operator in subgraph.operators:
        tensors = [subgraph.tensors[index] for index in (*operator.inputs, *operator.outputs)]
        data = [model.buffers[tensor.buffer].data for tensor in tensors]
        scales = [tensor.quantization and tensor.quantization.scale for tensor in tensors]
        contents = [None if array is None else array.tobytes() for array in data + scales]
        descriptions.append((model.operatorCodes[operator.opcodeIndex].builtinCode, *contents))
    return descriptions


@given(frontend_configs(), st.floats(-0.5, 0.5))
def test_frame_graph_matches_numpy_log_mel_for_any_config_and_dc_offset(config, dc_offset):
    samples = np.float32(np.random.default_rng(0).normal(dc_offset, 1e-3, config.n_fft))
    centred = samples - samples.mean(dtype=np.float64)
    power = np.abs(np.fft.rfft(centred * create_analysis_window(config))) ** 2
    expected_db = 10 * np.log10(power @ create_mel_filterbank(config))

    actual_db = compile_graph(build_frame_graph(config))(samples) * config.db_per_unit

    np.testing.assert_allclose(actual_db, expected_db, atol=1e-3)


@pytest.mark.slow
@settings(max_examples=8)
@given(frontend_configs(FRONTEND.bands), st.sampled_from(["logits", "probabilities"]))
def test_export_passes_verification_for_any_frontend_config(config, average):
    decision_config = replace(MODEL.metadata.doubt, average=average, temperature=2.0)
    metadata = replace(MODEL.metadata, frontend=config, doubt=decision_config)
    model = replace(MODEL, metadata=metadata)
    assert build_mediapipe_model(model)[4:8] == b"TFL3"
    assert build_micro_export(model).files["segment.tflite"][4:8] == b"TFL3"


@pytest.mark.parametrize("export_model", [build_mediapipe_model, build_micro_export])
def test_export_rejects_graph_with_reversed_filterbank(export_model, monkeypatch):
    monkeypatch.setattr(
        "edge_asc.export.frontend.create_mel_filterbank",
        lambda config: create_mel_filterbank(config)[:, ::-1],
    )
    with pytest.raises(EdgeAscError, match=r"differs from the model .* nothing was written"):
        export_model(MODEL)


@pytest.mark.parametrize("build_graph", [build_end_to_end_graph, build_segment_graph])
def test_exported_graph_contains_network_operators_unchanged(build_graph):
    network_operators = describe_operators(unpack_model(MODEL.graph))
    exported_operators = describe_operators(unpack_model(build_graph(MODEL).serialize()))
    start = exported_operators.index(network_operators[0])
    scheduled_operators = exported_operators[start : start + len(network_operators)]
    assert Counter(scheduled_operators) == Counter(network_operators)


@pytest.mark.parametrize("dc_offset", [0, 0.01, -0.9])
def test_graphs_give_zero_scores_for_digital_silence(score_audio, score_log_mel, dc_offset):
    assert not score_audio(np.full(SEGMENT_SAMPLES, dc_offset)).any()
    silent_frame = compile_graph(build_frame_graph(FRONTEND))(np.full(FRONTEND.n_fft, dc_offset))
    assert not score_log_mel(np.tile(silent_frame, SEGMENT_FRAMES)).any()


def test_end_to_end_graph_ignores_large_dc_offset_on_quiet_audio(score_audio):
    quiet_noise = np.round(np.random.default_rng(0).normal(0, 5, SEGMENT_SAMPLES)) / 32768
    expected = score_audio(quiet_noise)
    assert expected[:SCENE_COUNT].sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(score_audio(quiet_noise + 0.5), expected, atol=0.1)


def generate_partly_silent_log_mel(silent_frame_count):
    rng = np.random.default_rng(silent_frame_count)
    # Sums of integers do not depend on the order of addition.
    log_mel = np.float32(rng.integers(-8, 0, (SEGMENT_FRAMES, FRONTEND.bands)))
    log_mel[rng.permutation(SEGMENT_FRAMES)[:silent_frame_count]] = -39
    return log_mel


@pytest.mark.parametrize("silent_frame_count", [1, 20, 50])
def test_segment_graph_fills_silent_frames_as_runtime_does(score_log_mel, silent_frame_count):
    log_mel = generate_partly_silent_log_mel(silent_frame_count)
    filled = fill_silence(log_mel, FRONTEND)
    scorer = NetworkScorer(MODEL)
    scores = scorer.compute_scores(filled[np.newaxis])
    expected = np.append(scorer.predict_scene(scores.scenes[0]).probabilities, scores.sounds)

    actual = score_log_mel(log_mel)

    np.testing.assert_array_equal(actual, score_log_mel(filled))
    np.testing.assert_allclose(actual, expected, atol=0.1)


@pytest.mark.parametrize("silent_frame_count", [51, 80, 97])
def test_segment_graph_scores_only_sounds_if_most_frames_are_silent(
    score_log_mel, silent_frame_count
):
    log_mel = generate_partly_silent_log_mel(silent_frame_count)
    assert fill_silence(log_mel, FRONTEND) is None
    filled = fill_silence_around_transient(log_mel, FRONTEND)
    (expected_sounds,) = NetworkScorer(MODEL).compute_scores(filled[np.newaxis]).sounds

    scores = score_log_mel(log_mel)

    assert not scores[:SCENE_COUNT].any()
    assert scores[SCENE_COUNT:].any()
    np.testing.assert_allclose(scores[SCENE_COUNT:], expected_sounds, atol=0.1)


def test_segment_graph_gives_zero_scores_for_click_amid_silence(score_log_mel):
    assert not score_log_mel(generate_partly_silent_log_mel(98)).any()


@given(st.sampled_from([7, 50, 100]), st.floats(0, 1), st.integers(0, 2**16))
def test_silence_operators_match_runtime(frame_count, silent_fraction, seed):
    rng = np.random.default_rng(seed)
    frame_levels = rng.uniform(-15, 5, (frame_count, 1))
    log_mel = np.float32(frame_levels + rng.normal(size=(frame_count, FRONTEND.bands)))
    log_mel[rng.random(frame_count) < silent_fraction] = -39
    expected = fill_silence_around_transient(log_mel, FRONTEND)

    def fill_and_flatten(segment):
        filled = silence.fill_silence(segment, FRONTEND, keeps_transient=True)
        return concatenate([filled.scene_mask, filled.sound_mask, filled.log_mel.reshape(1, -1)], 1)

    scene_mask, sound_mask, *values = evaluate_operators(fill_and_flatten, log_mel)[0]

    assert scene_mask == (fill_silence(log_mel, FRONTEND) is not None)
    assert sound_mask == (expected is not None)
    if expected is not None:
        np.testing.assert_allclose(values, expected.ravel(), atol=1e-4)


def test_frame_graph_stores_less_than_the_dense_filterbank():
    assert len(build_frame_graph(FRONTEND).serialize()) < 4 * create_mel_filterbank(FRONTEND).size
