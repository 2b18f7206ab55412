import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier, EdgeAscError
from tests.support.scenes import RATE, generate_scene
from tests.support.signals import create_pitch_classifier, generate_scene_audio, write_wav

SAMPLES = np.concatenate([generate_scene("rumble", 8), generate_scene("chirps", 6)])
QUANTIZED_SAMPLES = np.rint(SAMPLES * 32768) / 32768  # Exactly representable in 16 bits.
classifier = Classifier()


def get_probabilities(decision):
    return np.array(list(decision.probabilities.values()))


def concatenate_scenes(*parts):
    """Return the audio of consecutive (scene, seconds) parts."""
    return np.concatenate([generate_scene_audio(scene, seconds) for scene, seconds in parts])


def stream_blocks(blocks, rate=RATE, patient=True):
    """Feed the blocks to a new stream, finish it, and return all of its decisions."""
    stream = classifier.stream(rate, patient=patient)
    return [decision for block in blocks for decision in stream.feed(block)] + stream.finish()


@given(st.lists(st.integers(0, 3 * len(SAMPLES)), max_size=10))
def test_stream_decisions_do_not_depend_on_block_boundaries(split_indices):
    samples = soxr.resample(SAMPLES, RATE, 48_000)
    assert stream_blocks(np.split(samples, sorted(split_indices)), 48_000) == stream_blocks(
        [samples], 48_000
    )


def test_stream_decision_is_the_prediction_for_the_newest_five_segments():
    segments = []
    stream = classifier.stream(RATE, patient=False, on_segment=segments.append)
    last = (stream.feed(SAMPLES) + stream.finish())[-1]
    mean = np.mean([segment.scores.scenes for segment in segments[-5:]], axis=0)
    np.testing.assert_allclose(
        get_probabilities(last), classifier.scorer.predict_scene(mean).probabilities, atol=1e-6
    )


def test_stream_decision_matches_classifying_the_last_ten_seconds():
    samples = np.concatenate([generate_scene("rumble", 8, 1), generate_scene("chirps", 6, 1)])
    decisions = stream_blocks([samples])
    assert [decision.seconds for decision in decisions] == [2, 4, 6, 8, 10, 12, 14]
    last_ten = classifier.classify(samples[4 * RATE :], RATE)
    whole = classifier.classify(samples, RATE)
    assert np.abs(get_probabilities(decisions[-1]) - get_probabilities(last_ten)).max() < 0.02
    assert np.abs(get_probabilities(decisions[-1]) - get_probabilities(whole)).max() > 0.02


@pytest.mark.parametrize("rate", [8_000, 11_025, 44_100, 48_000, 96_000])
def test_stream_decides_a_quarter_second_after_each_segment(rate):
    stream = classifier.stream(rate)
    samples = soxr.resample(SAMPLES, RATE, rate)
    blocks = np.split(samples, round(2.25 * rate) + 2 * rate * np.arange(6))[:6]
    assert [len(stream.feed(block)) for block in blocks] == [1] * 6


@pytest.mark.parametrize(
    "variant",
    [
        QUANTIZED_SAMPLES * 1e-3,
        QUANTIZED_SAMPLES * 30_000.0,
        QUANTIZED_SAMPLES.astype(np.float64) + 0.2,
        (QUANTIZED_SAMPLES * 32768).astype(np.int16),
        (QUANTIZED_SAMPLES * 2**31).astype(np.int32),
        np.stack([QUANTIZED_SAMPLES, -QUANTIZED_SAMPLES], axis=1),
    ],
    ids=["quiet", "unscaled", "offset", "int16", "int32", "antiphase channels"],
)
def test_classify_ignores_sample_format_gain_dc_offset_and_antiphase_channels(variant):
    before = variant.copy()
    expected = get_probabilities(classifier.classify(QUANTIZED_SAMPLES, RATE))
    np.testing.assert_allclose(
        get_probabilities(classifier.classify(variant, RATE)), expected, atol=0.03
    )
    np.testing.assert_array_equal(variant, before)


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("value", [0.0, 0.3])
def test_classify_reports_a_constant_signal_as_silence(value, rate):
    decision = classifier.classify(np.full(5 * rate, value), rate)
    assert (decision.scene, decision.group, get_probabilities(decision).max()) == (
        "silence",
        "silence",
        0,
    )


def test_digital_silence_is_reported_live_and_excluded_from_the_mean():
    padded = np.concatenate([np.zeros(8 * RATE), SAMPLES, np.zeros(4 * RATE)])
    silent = [decision.scene == "silence" for decision in stream_blocks([padded], patient=False)]
    assert silent == [True] * 4 + [False] * 7 + [True] * 2
    expected = get_probabilities(classifier.classify(SAMPLES, RATE))
    np.testing.assert_allclose(
        get_probabilities(classifier.classify(padded, RATE)), expected, atol=0.03
    )


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (SAMPLES[:0], RATE, "too short"),
        (SAMPLES[:RATE], RATE, "too short"),
        (np.append(SAMPLES, np.nan), RATE, "NaN"),
        (np.append(np.inf, SAMPLES), RATE, "NaN"),
        (np.stack([SAMPLES, SAMPLES]), RATE, r"\(frames, channels\)"),
        (SAMPLES.astype(complex), RATE, "complex"),
        (SAMPLES, 16, "sample rate"),
    ],
)
def test_classify_rejects_invalid_input_by_cause(samples, rate, message):
    with pytest.raises(EdgeAscError, match=message):
        classifier.classify(samples, rate)


def test_sounds_come_from_the_newest_segment_live_and_from_any_segment_of_a_recording():
    pitch_classifier = create_pitch_classifier(sounds={"engine": 0.9, "typing": 0.9})
    samples = concatenate_scenes(("park", 8), ("bus", 2), ("park", 2))
    stream = pitch_classifier.stream(RATE)
    live = [decision.sounds for decision in stream.feed(samples) + stream.finish()]
    assert live == [[], [], [], [], ["engine"], []]
    whole = pitch_classifier.classify(samples, RATE)
    assert (whole.scene, whole.sounds) == ("park", ["engine"])
    assert whole.sound_probabilities == pytest.approx({"engine": 1, "typing": 0}, abs=0.02)
    silent = pitch_classifier.classify(generate_scene_audio("silence", 3), RATE)
    assert (silent.sounds, silent.sound_probabilities) == ([], {"engine": 0, "typing": 0})


def test_classify_file_matches_classify_and_names_the_file_in_errors(tmp_path):
    path = write_wav(tmp_path / "walk.wav", SAMPLES)
    expected = classifier.classify((QUANTIZED_SAMPLES * 32768).astype(np.int16), RATE)
    assert classifier.classify_file(str(path)) == expected
    with pytest.raises(EdgeAscError, match=r"short\.wav: .*too short"):
        classifier.classify_file(write_wav(tmp_path / "short.wav", SAMPLES[:RATE]))


def test_embed_returns_a_row_for_each_nonsilent_segment():
    rows = classifier.embed(np.append(SAMPLES, np.zeros(4 * RATE)), RATE)
    assert (len(rows), rows.dtype) == (7, np.float32)
    assert np.linalg.norm(rows[0] - rows[1]) < np.linalg.norm(rows[0] - rows[6])
    assert classifier.embed(np.zeros(3 * RATE), RATE).shape == (0, rows.shape[1])
    with pytest.raises(EdgeAscError, match="too short"):
        classifier.embed(SAMPLES[:RATE], RATE)


def test_threshold_overrides_the_models_without_changing_the_scorer():
    scorer = create_pitch_classifier().scorer
    samples = concatenate_scenes(("bus", 6), ("park", 2))
    scenes = [
        Classifier(scorer, threshold=threshold).classify(samples, RATE).scene
        for threshold in (0.7, 0.8)
    ]
    assert scenes == ["bus", "uncertain"]
    assert scorer.metadata.doubt.threshold == 0.5


def test_switch_classifier_keeps_the_ring_buffer_and_rejects_another_front_end():
    stream = create_pitch_classifier().stream(RATE)
    stream.feed(concatenate_scenes(("bus", 8), ("park", 0.5)))
    stream.switch_classifier(create_pitch_classifier(sounds={"engine": 0.5}))
    (decision,) = stream.feed(generate_scene_audio("park", 2))
    assert (decision.scene, decision.seconds) == ("bus", 10)
    assert list(decision.sound_probabilities) == ["engine"]
    with pytest.raises(EdgeAscError, match="another front end"):
        stream.switch_classifier(create_pitch_classifier(50))


def test_classify_keeps_early_events_of_a_long_recording():
    pitch_classifier = create_pitch_classifier(10, sounds={"engine": 0.5})  # 600 segments
    decision = pitch_classifier.classify(concatenate_scenes(("bus", 1), ("park", 119.05)), RATE)
    assert (decision.scene, decision.sounds_on, decision.seconds) == ("park", ["engine"], 120.05)
    assert [event.change for event in decision.events] == ["on", "off"]
    off_event = decision.events[1]
    assert (off_event.age, off_event.seconds) == pytest.approx((120.05, 1))


def test_tail_counts_for_sounds_but_not_for_the_scene():
    pitch_classifier = create_pitch_classifier(sounds={"engine": 0.4})
    samples = concatenate_scenes(("park", 4.2), ("bus", 1.5))
    whole = pitch_classifier.classify(samples, RATE)
    stream = pitch_classifier.stream(RATE)
    assert (whole.sounds, whole.sounds_on) == (["engine"], ["engine"])
    assert whole.probabilities == pytest.approx(
        pitch_classifier.classify(samples[:64_000], RATE).probabilities, abs=1e-3
    )
    live = stream.feed(samples) + stream.finish()
    assert [(decision.seconds, decision.scene, decision.sounds_on) for decision in live[1:]] == [
        (4, "park", []),
        (5.7, "park", ["engine"]),
    ]


def test_boundary_transient_gets_one_extra_window_for_sounds_only():
    pitch_classifier = create_pitch_classifier(sounds={"engine": 0.8})
    background = generate_scene_audio("park", 10)
    boundary_window_times = {}
    for start in (2.8, 3.8):  # Half of this burst is too little for the threshold.
        samples = background.copy()
        samples[round(start * RATE) :][:6400] += 5.5 * generate_scene_audio("bus", 0.4)
        steps = list(pitch_classifier.stream(RATE).run([samples]))
        boundary_window_times[start] = [
            span.end_seconds for span, _ in steps if span.boundary_scores
        ]
        assert sum(decision.sounds == ["engine"] for _, decision in steps) == 1
        assert len(pitch_classifier.embed(samples, RATE)) == len(steps) == 5
    assert boundary_window_times == {2.8: [], 3.8: [6]}


@pytest.mark.parametrize("start", [0.5, 1.85])
def test_transient_amid_digital_silence_is_a_sound_without_a_scene(start):
    pitch_classifier = create_pitch_classifier(sounds={"engine": 0.5})
    samples = concatenate_scenes(("silence", start), ("bus", 0.3), ("silence", 4))
    decision = pitch_classifier.classify(samples, RATE)
    assert (decision.scene, decision.sounds) == ("silence", ["engine"])
    assert decision.peak_db == pytest.approx(-26, abs=2)
    assert not len(pitch_classifier.embed(samples, RATE))


@pytest.mark.parametrize("segment_frames", [50, 100, 500])
def test_level_db_covers_the_whole_segment(segment_frames):
    seconds = segment_frames / 50
    gains = np.repeat([1, 0, 0.5, 0.5, 0, 1], round(seconds / 2 * RATE)).clip(0.01)
    stream = create_pitch_classifier(segment_frames).stream(RATE)
    decisions = stream.feed(generate_scene_audio("office", 3 * seconds) * gains) + stream.finish()
    assert [decision.level_db for decision in decisions] == pytest.approx([-29, -32, -29], abs=0.7)
