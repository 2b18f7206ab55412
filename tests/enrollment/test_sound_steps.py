"""The steps of teaching a sound, each on its own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.enrollment.descriptors import DescriptorSpace
from edge_asc.enrollment.features import quantize_rows
from edge_asc.enrollment.recording_windows import extract_recording
from edge_asc.enrollment.salience import analyse_recording, infer_nature, select_transient_examples
from edge_asc.enrollment.sounds import balance_phases, compute_centroid
from edge_asc.enrollment.thresholds import RULES, choose_threshold
from edge_asc.features.logmel import compute_log_mel
from edge_asc.model.feature_rows import get_speech_flags
from edge_asc.model.scoring import NetworkScorer
from tests.support.scenes import RATE, generate_chime, mix_into_background
from tests.support.sounds import generate_beeps, generate_chimes, generate_machine

SCORER = NetworkScorer.load()
METADATA = SCORER.metadata
SPACE = DescriptorSpace(METADATA)
RULE = RULES["brief"]
NO_BACKGROUND = np.zeros(0)


def create_recording(samples):
    return extract_recording(SCORER, compute_log_mel(samples.astype(np.float32), METADATA.frontend))


def analyse_samples(samples):
    return analyse_recording(create_recording(samples), SPACE)


@pytest.mark.parametrize("seconds", [0.3, 1.9, 2, 2.1, 3.3, 5.9])
def test_extract_recording_reads_the_last_samples_of_a_recording_of_any_length(seconds):
    samples = mix_into_background(seconds, {})
    quiet_db = create_recording(samples).rows["power_db"].max()
    samples[-RATE // 20 :] += 5 * generate_beeps(2000, 0.05, 0, 1)
    assert create_recording(samples).rows["power_db"].max() > quiet_db + 10


@pytest.mark.parametrize("has_speech", [False, True])
def test_examples_are_the_windows_of_the_loudest_event_even_if_flagged_as_speech(has_speech):
    recording = create_recording(
        mix_into_background(20, {3: generate_chime(2) / 5, 12: 5 * generate_chime()})
    )
    starts = np.arange(len(recording.rows)) * recording.hop_seconds
    get_speech_flags(recording.rows["features"])[:] = has_speech & (starts > 9)
    analysis = analyse_recording(recording, SPACE)
    example_starts = starts[select_transient_examples(analysis, analysis.is_salient)]
    assert 10 <= example_starts.min() <= example_starts.max() <= 14


def test_descriptors_tell_pitches_apart_and_ignore_the_gain():
    def describe(frequency_hz, gain=1.0):
        samples = mix_into_background(2, {0: generate_beeps(frequency_hz, 0.2, 0.2, 5)})
        return SPACE.describe_rows(create_recording(gain * samples).rows)[0]

    signature = slice(SPACE.embedding_size, None)
    assert describe(3000) @ describe(3000, gain=0.1) == pytest.approx(1, abs=0.02)
    assert describe(3000)[signature] @ describe(3000)[signature] == pytest.approx(0.35, abs=1e-3)
    assert describe(3000)[signature] @ describe(2000)[signature] < 0.1


def test_quantized_rows_keep_their_descriptors_and_a_day_fits_in_12_megabytes():
    rows = create_recording(generate_chimes(10, [3])).rows
    quantized = quantize_rows(rows, METADATA)
    similarities = (SPACE.describe_rows(rows) * SPACE.describe_rows(quantized)).sum(axis=1)
    assert similarities.min() > 0.98
    timestamp_bytes = 16
    assert 86_400 / METADATA.segment_seconds * (quantized.itemsize + timestamp_bytes) < 12e6


def test_threshold_follows_each_kind_of_negative_and_not_the_examples():
    general = RULE.min_z_score * 0.08
    for example_similarity in (0.8, 1.0):
        threshold = choose_threshold(RULE, 0.08, NO_BACKGROUND, -1, example_similarity)
        assert threshold == pytest.approx(general)
    assert choose_threshold(RULE, 0.08, np.full(500, 0.1), -1, 1.0) == pytest.approx(general)
    assert 0.6 < choose_threshold(RULE, 0.08, np.full(500, 0.6), -1, 1.0) < 0.7
    assert 0.85 < choose_threshold(RULE, 0.08, NO_BACKGROUND, 0.85, 1.0) < 0.95


@given(st.floats(0, 0.3), st.lists(st.floats(-1, 1)), st.floats(-1, 1), st.floats(0.5, 1))
def test_threshold_never_excludes_the_median_example(
    deviation, background, counterexample, example
):
    assert (
        choose_threshold(RULE, deviation, np.array(background), counterexample, example) < example
    )


def test_stationary_threshold_is_lower_for_varied_examples_but_clears_the_background():
    rule = RULES["lasting"]
    uniform, varied = (
        choose_threshold(rule, 0.08, NO_BACKGROUND, -1, each) for each in (0.95, 0.5)
    )
    assert rule.min_z_score * 0.08 <= varied < uniform == pytest.approx(rule.max_z_score * 0.08)
    assert choose_threshold(rule, 0.08, np.full(500, 0.3), -1, 0.5) == pytest.approx(0.4)


def test_balance_phases_matches_a_short_phase_nearly_as_well_as_a_long_one():
    long_phase, short_phase = np.eye(8)[:2]
    example_sets = [np.array([long_phase] * 80 + [short_phase] * 20)]
    centroid = compute_centroid(example_sets)
    assert centroid @ short_phase < 0.3
    direction = balance_phases(centroid, example_sets)
    assert direction @ long_phase > direction @ short_phase > 0.55


def test_nature_is_that_of_most_recordings():
    ring = analyse_samples(generate_chimes(10, [4]))
    steady = analyse_samples(generate_machine(4))
    sustained = analyse_samples(mix_into_background(60, {15: 3 * generate_machine(40)}))
    assert [infer_nature([each], None) for each in (ring, steady, sustained)] == [
        "brief",
        "lasting",
        "lasting",
    ]
    assert infer_nature([ring, ring, ring, sustained], None) == "brief"
    assert infer_nature([ring, steady, steady], None) == "lasting"


def test_long_recording_of_a_few_events_is_transient():
    assert infer_nature([analyse_samples(generate_chimes(200, [20, 90, 150]))], None) == "brief"
