"""The `Listener` loop, on synthetic source events."""

import logging
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier, EdgeAscError
from edge_asc.audio.sources.events import SourceUnavailable
from edge_asc.inference.self_test import run_self_test
from edge_asc.listener.loop import Listener
from edge_asc.model.scoring import ScenePrediction
from tests.support.listening import generate_scene_sequence, generate_source_events, record_listener
from tests.support.signals import (
    RATE,
    PitchScorer,
    create_pitch_classifier,
    generate_background_noise,
    generate_scene_audio,
)


@given(block_length=st.integers(500, 100_000))
def test_decisions_and_timestamps_are_independent_of_block_length(block_length):
    samples = generate_scene_audio("park", 7)
    sink = record_listener(generate_source_events(samples, block_length=block_length))
    assert sink.states == ["park"] * 3
    assert sink.times == pytest.approx([2, 4, 6], abs=1e-5)


def test_decision_interval_is_the_models_segment_length():
    classifier = create_pitch_classifier(segment_frames=500)
    events = generate_source_events(generate_scene_audio("bus", 25))
    sink = record_listener(events, classifier=classifier)
    assert [decision.seconds for decision in sink.decisions] == [10, 20]


@pytest.mark.parametrize("gap", [[], [SourceUnavailable("unplugged")]], ids=["drop", "outage"])
def test_gap_resets_the_scene_state(gap):
    before = generate_source_events(generate_scene_audio("bus", 9))
    after = generate_source_events(generate_scene_audio("park", 2), start_seconds=60)
    sink = record_listener(before, gap, after)
    assert sink.states == ["bus"] * 4 + ["waiting"] * len(gap) + ["park"]
    assert sink.decisions[-1].probabilities["bus"] < 0.01
    assert sink.decisions[-1].seconds == pytest.approx(11)
    assert sink.times[-1] == pytest.approx(62)


@pytest.mark.parametrize("smoothing", [True, False])
def test_confidence_equals_top_probability_only_without_smoothing(smoothing):
    samples = generate_scene_sequence(("bus", 20), ("park", 20))
    decisions = record_listener(generate_source_events(samples), smoothing=smoothing).decisions
    is_unsmoothed = all(
        decision.confidence == max(decision.probabilities.values()) for decision in decisions
    )
    assert is_unsmoothed != smoothing


def test_timestamps_follow_the_wall_clock_when_the_sample_clock_drifts():
    samples = generate_scene_audio("bus", 100)
    sink = record_listener(generate_source_events(samples, clock=lambda seconds: 1.01 * seconds))
    assert sink.times[-1] == pytest.approx(101, abs=0.01)


def test_clock_jump_shifts_timestamps_but_not_audio_positions():
    def jump_back_one_hour(seconds):
        return seconds - 3600 if seconds > 5 else seconds

    samples = generate_scene_audio("bus", 8)
    sink = record_listener(generate_source_events(samples, clock=jump_back_one_hour))
    assert sink.times == pytest.approx([2, 4, 6 - 3600, 8 - 3600])
    assert [decision.seconds for decision in sink.decisions] == [2, 4, 6, 8]


@pytest.mark.parametrize("constant_value", [0.0, 0.3])
def test_constant_signal_is_reported_as_silence_after_ten_seconds(constant_value):
    constant_signal = generate_scene_audio("silence", 12) + constant_value
    samples = np.concatenate([generate_scene_audio("bus", 4.25), constant_signal])
    assert record_listener(generate_source_events(samples)).states == ["bus"] * 6 + ["silence"] * 2


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_non_finite_samples_cause_a_wait_but_raise_if_strict_or_if_all_are_non_finite(non_finite):
    samples = generate_scene_audio("office", 9)
    samples[3 * RATE] = non_finite
    sink = record_listener(generate_source_events(samples))
    assert sink.states == ["office", "waiting", "office", "office"]
    assert sink.times == pytest.approx([2, 6.5, 8.5])
    with pytest.raises(EdgeAscError, match="NaN"):
        record_listener(generate_source_events(samples), strict=True)
    with pytest.raises(EdgeAscError, match="NaN"):
        record_listener(generate_source_events(samples + non_finite))


@pytest.mark.parametrize(
    ("gains", "expected_channel"), [((0, 1), 1), ((1, -1), 0)], ids=["dead", "inverted"]
)
def test_faulty_channel_is_dropped_with_one_warning(caplog, gains, expected_channel):
    caplog.set_level(logging.INFO)
    stereo = generate_scene_audio("park", 6)[:, None] * gains
    assert record_listener(generate_source_events(stereo)).states == ["park"] * 3
    (message,) = caplog.messages
    assert f"channel {expected_channel} alone" in message
    assert "--channel" in message


def test_channel_index_is_zero_based_and_validated():
    stereo = np.stack([generate_scene_audio("bus", 2), generate_scene_audio("park", 2)], axis=1)
    assert record_listener(generate_source_events(stereo), channel=0).states == ["bus"]
    assert record_listener(generate_source_events(stereo), channel=1).states == ["park"]
    with pytest.raises(EdgeAscError, match="no channel 2: the audio has 2"):
        record_listener(generate_source_events(stereo), channel=2)


def test_low_gain_dc_offset_and_startup_transient_barely_change_probabilities():
    """These are the typical faults of an I2S microphone."""
    classifier = Classifier()
    clean = generate_background_noise(14)
    # Preprocessing replaces the audio under the transient with a mirror image of what follows.
    clean[: RATE // 2] = clean[RATE : RATE // 2 : -1]
    transient = 0.3 * np.exp(-np.arange(len(clean)) / (0.05 * RATE))
    faulty = np.rint((clean / 300 - 0.06 + transient) * 2**23).astype(np.int32) << 8
    expected = record_listener(generate_source_events(clean), classifier=classifier).decisions
    actual = record_listener(generate_source_events(faulty), classifier=classifier).decisions
    # The repaired start is still in the ring buffer at index 4, and has left it at index 6.
    assert actual[4].probabilities == pytest.approx(expected[4].probabilities, abs=0.1)
    assert actual[6].probabilities == pytest.approx(expected[6].probabilities, abs=0.05)


def test_audio_shorter_than_a_segment_raises():
    with pytest.raises(EdgeAscError, match="at least 2 s"):
        record_listener(generate_source_events(generate_scene_audio("bus", 1.5)))


def test_repeated_gaps_and_non_finite_samples_leak_no_memory():
    samples = np.append(generate_scene_audio("bus", 4.2), np.float32("nan"))
    allocated_bytes = []

    def generate_interrupted_events():
        for _ in range(120):
            yield from generate_source_events(samples)
            yield SourceUnavailable("unplugged")
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    Listener(create_pitch_classifier(), []).run(generate_interrupted_events())
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[20] < 100_000


def test_run_self_test_rejects_a_model_that_predicts_nan():
    scorer = PitchScorer()
    run_self_test(Classifier(scorer))
    scorer.predict_scene = lambda _scores: ScenePrediction(np.full(3, np.nan))
    with pytest.raises(EdgeAscError, match="does not give probabilities"):
        run_self_test(Classifier(scorer))
