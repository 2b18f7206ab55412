"""Downmixing, DC offset removal, stuck buffer detection and resampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.audio.levels import detect_signal_warnings, measure_signal_stats
from edge_asc.audio.preprocessing import AudioPreprocessor, power_to_dbfs, preprocess_audio
from edge_asc.utils.errors import NonFiniteAudioError

NOISE, OTHER_NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 50_000)).astype(np.float32)


def run_preprocessor(samples, rate=16_000, channel=None):
    """Return all mono samples, and the last chunk that is not empty."""
    chunks = [
        chunk._replace(samples=chunk.samples.copy())
        for chunk in AudioPreprocessor(rate, channel).run([samples])
    ]
    last_chunk = next((chunk for chunk in reversed(chunks) if chunk.block_powers), None)
    return np.concatenate([chunk.samples for chunk in chunks]), last_chunk


def generate_hiss(seconds, rate=16_000, seed=1):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * rate))


def generate_background(seconds, rate=16_000, seed=2):
    """Return noise whose level varies, like a real background."""
    time = np.arange(round(seconds * rate)) / rate
    return generate_hiss(seconds, rate, seed) * (1 + 0.4 * np.sin((5 + seed) * time))


def generate_hum(seconds, hz, rate=16_000):
    phases = 2 * np.pi * hz * np.arange(round(seconds * rate)) / rate
    return 0.1 * sum(np.sin(k * phases) / k for k in range(1, 10))


def convert_to_int16(samples):
    return np.rint(samples * 32767).astype(np.int16)


def get_warning_kinds(samples, rate=16_000):
    """Return the kind of each complete chunk's warning, or None if it has none."""
    return [chunk.warning and chunk.warning.kind for chunk in AudioPreprocessor(rate).feed(samples)]


@pytest.mark.parametrize(
    ("channels", "expected", "expected_channel"),
    [
        ((NOISE, OTHER_NOISE), (NOISE + OTHER_NOISE) / 2, None),
        ((0 * NOISE, NOISE), NOISE, 1),
        ((0 * NOISE + 0.4, NOISE), NOISE, 1),
        ((NOISE, -NOISE), NOISE, 0),
        ((NOISE + 0.3,), NOISE, None),
    ],
    ids=["mean", "dead", "stuck", "inverted", "offset"],
)
def test_downmix_preserves_the_signal(channels, expected, expected_channel):
    mono, last_chunk = run_preprocessor(np.stack(channels, axis=1))
    np.testing.assert_allclose(mono, expected, atol=0.003)
    assert last_chunk.channel == expected_channel


@given(st.lists(st.integers(0, 50_000), max_size=6), st.booleans())
def test_preprocessor_output_does_not_depend_on_block_size_or_dtype(split_indices, strided):
    pcm_samples = convert_to_int16(np.stack([NOISE, OTHER_NOISE, NOISE], axis=1))[:, :2]
    blocks = np.split(pcm_samples if strided else pcm_samples.copy(), sorted(split_indices))
    blocks[1::2] = [block / 32768 for block in blocks[1::2]]
    mono = np.concatenate([chunk.samples.copy() for chunk in AudioPreprocessor(16_000).run(blocks)])
    np.testing.assert_allclose(mono, run_preprocessor(pcm_samples / 32768)[0], atol=1e-7)


def test_preprocessor_uses_only_the_requested_channel():
    mono, _ = run_preprocessor(np.stack([NOISE, OTHER_NOISE], axis=1), channel=1)
    np.testing.assert_allclose(mono, OTHER_NOISE, atol=0.003)


@pytest.mark.parametrize("rate", [8_000, 11_025, 44_100, 192_000])
def test_preprocess_audio_preserves_a_tone_and_its_level(rate):
    angular_frequency = 2 * np.pi * 1000
    tone = 0.5 * np.sin(angular_frequency * np.arange(3 * rate) / rate)
    mono = np.concatenate(list(preprocess_audio([tone], rate, 16_000)))
    _, last_chunk = run_preprocessor(tone, rate)
    expected = 0.5 * np.sin(angular_frequency * np.arange(48_000) / 16_000)
    np.testing.assert_allclose(mono[500:-500], expected[500:-500], atol=0.002)
    assert power_to_dbfs(np.mean(last_chunk.block_powers)) == pytest.approx(-9.03, abs=0.05)


@pytest.mark.parametrize("decay_seconds", [0.02, 0.05, 0.15])
def test_preprocessor_removes_a_startup_transient(decay_seconds):
    quiet_noise = NOISE / 100
    offset = 0.3 * np.exp(-np.arange(len(quiet_noise)) / 16_000 / decay_seconds)
    mono, _ = run_preprocessor(quiet_noise + offset - 0.06)
    assert np.abs(mono).max() < 2 * np.abs(quiet_noise).max()
    np.testing.assert_allclose(mono[24_000:], quiet_noise[24_000:], atol=quiet_noise.std() / 2)


def test_preprocessor_preserves_a_loud_start_without_offset():
    fading = NOISE * np.exp(-np.arange(len(NOISE)) / 1600)
    np.testing.assert_allclose(run_preprocessor(fading)[0], fading, atol=0.001)


@pytest.mark.parametrize("decay_seconds", [0.3, 0.5, 1, 3])
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_preprocessor_removes_a_slowly_decaying_offset(decay_seconds, rate):
    quiet_noise = generate_hiss(7, rate) / 100
    settling = 0.3 * np.exp(-np.arange(len(quiet_noise)) / rate / decay_seconds)
    error = (
        run_preprocessor(quiet_noise + settling, rate)[0] - run_preprocessor(quiet_noise, rate)[0]
    )
    assert np.abs(error).max() < quiet_noise.std() / 2


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("position", [0, 20_000, 35_999, -1])
def test_preprocessor_rejects_a_non_finite_or_huge_sample_at_any_position(value, position):
    samples = NOISE / 100 + np.exp(-np.arange(len(NOISE)) / 8000)
    samples[position] = value
    with pytest.raises(NonFiniteAudioError):
        run_preprocessor(samples)


@given(st.integers(80, 32_000), st.sampled_from([1, 0.001]), st.integers(1, 2))
def test_preprocessor_mutes_a_stuck_buffer(period, gain, channels):
    buffer = convert_to_int16(gain * np.stack([NOISE, OTHER_NOISE], axis=1)[:period, :channels])
    mono, last_chunk = run_preprocessor(np.resize(buffer, (90_000, channels)))
    assert not mono.any()
    assert last_chunk.warning.kind == "stuck"


@pytest.mark.parametrize("period_seconds", [0.01, 0.7, 2.9])
def test_stuck_warning_starts_and_ends_with_the_fault(period_seconds):
    rate = 48_000
    stuck = np.resize(generate_background(period_seconds, rate, seed=3), 10 * rate)
    warning_kinds = get_warning_kinds(
        np.concatenate(
            [generate_background(4.25, rate), stuck, generate_background(4, rate, seed=4)]
        ),
        rate,
    )
    assert warning_kinds[:2] + warning_kinds[3:] == [None] * 2 + ["stuck"] * 4 + [None] * 2


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("healthy_seconds", [12.25, 14.25, 16.25, 18.25])
@pytest.mark.parametrize(("period_seconds", "max_missed_chunks"), [(0.4, 0), (2.9, 4)])
def test_buffer_that_sticks_between_inspections_is_detected(
    channel_count, healthy_seconds, period_seconds, max_missed_chunks
):
    def generate_channel(seed):
        stuck = np.resize(generate_background(period_seconds, seed=seed + 2), 16 * 16_000)
        return np.append(generate_background(healthy_seconds, seed=seed), stuck)

    samples = np.stack([generate_channel(seed) for seed in range(channel_count)], axis=1)
    warning_kinds = get_warning_kinds(samples)
    assert not any(warning_kinds[:-8])
    assert set(warning_kinds[max_missed_chunks - 8 :]) == {"stuck"}


@pytest.mark.parametrize("healthy_seconds", [12.25, 14.25, 16.25, 18.25])
def test_channel_that_dies_between_inspections_is_dropped(healthy_seconds):
    samples = np.stack([generate_background(healthy_seconds + 16, seed=seed) for seed in (2, 3)], 1)
    samples[round(healthy_seconds * 16_000) :, 0] = 0
    assert get_warning_kinds(samples)[-5:] == ["one_channel"] * 5


def test_downmix_is_the_same_with_and_without_inspection():
    channels = np.stack([generate_background(30, seed=seed) + seed / 10 for seed in (2, 3)], 1)
    mono, _ = run_preprocessor(convert_to_int16(channels / 2))
    np.testing.assert_allclose(mono, (channels.mean(axis=1) - 0.25) / 2, atol=2e-3)


def test_stuck_buffer_with_a_silent_part_is_detected():
    assert (
        get_warning_kinds(np.resize(np.append(generate_background(0.1), np.zeros(9000)), 140_000))
        == ["stuck"] * 4
    )


@pytest.mark.parametrize(
    "samples",
    [
        np.tile(generate_background(4), 4),
        np.concatenate(
            [
                generate_background(3.95),
                generate_background(3.95)[-4800:],
                generate_background(3, seed=3),
            ]
        ),
        np.concatenate([generate_background(3), np.zeros(60_000), generate_background(3, seed=3)]),
        np.rint(generate_background(12) * 4) / 32768,
        np.sign(generate_background(12)),
        generate_hum(12, 50) + generate_hiss(12) / 1e4,
        convert_to_int16(np.tile(generate_hum(1, 60), 12)),
    ],
    ids=["long loop", "glitch", "gate", "one bit", "clipped", "real hum", "generated hum"],
)
def test_audio_that_only_resembles_a_stuck_buffer_gives_no_warning(samples):
    assert not any(get_warning_kinds(samples))


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("gain", [0.01, 0.2, 1])
@pytest.mark.parametrize(
    "fault",
    [
        lambda rate: generate_hum(9, 50, rate),
        lambda rate: generate_hum(9, 59.9, rate) + generate_hiss(9, rate) / 10,
        lambda rate: generate_hiss(9, rate),
        lambda rate: np.resize(generate_background(0.5, rate, seed=5), 9 * rate),
    ],
    ids=["hum", "noisy hum", "hiss", "stuck"],
)
def test_preprocessor_drops_a_channel_with_only_hum_hiss_or_repeats(fault, gain, rate):
    healthy_channel = convert_to_int16(generate_background(9, rate) * gain)
    stereo = np.stack([convert_to_int16(fault(rate)), healthy_channel], axis=1)
    np.testing.assert_allclose(
        run_preprocessor(stereo, rate)[0], run_preprocessor(healthy_channel, rate)[0], atol=1e-6
    )
    assert get_warning_kinds(stereo, rate) == ["one_channel"] * 4


def test_long_beep_does_not_switch_to_a_dead_channel():
    loud = np.concatenate(
        [generate_background(10), generate_hum(4, 1000.1) + generate_hiss(4) / 100]
    )
    stereo = np.stack([generate_hiss(14, seed=3) / 500, loud], axis=1)
    np.testing.assert_allclose(run_preprocessor(stereo)[0], run_preprocessor(loud)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("quiet", "kind"),
    [
        (generate_background(5, seed=3) / 100, "disagree"),
        (generate_background(5, seed=3) / 20, "disagree"),
        (generate_background(5) / 100, "one_channel"),
        (generate_hiss(5) / 100, "one_channel"),
    ],
    ids=["far quieter", "quieter", "crosstalk", "dead"],
)
def test_detect_signal_warnings_reports_disagreement_only_for_an_unrelated_quiet_channel(
    quiet, kind
):
    (warning,), _ = detect_signal_warnings(
        np.stack([quiet, generate_background(5)], axis=1), 16_000
    )
    assert warning.kind == kind
    assert ("pass --channel 0" in warning.remedy) == (kind == "disagree")


def test_detect_signal_warnings_is_empty_for_a_requested_channel():
    stereo = np.stack([generate_background(5, seed=3) / 100, generate_background(5)], axis=1)
    assert detect_signal_warnings(stereo, 16_000, channel=0) == ([], 0)


def test_signal_stats_mark_only_hum_and_hiss_as_stationary():
    sounds = generate_hum(5, 60), generate_hiss(5), generate_background(5)
    assert [measure_signal_stats(sound, 16_000).is_stationary for sound in sounds] == [
        True,
        True,
        False,
    ]


@given(st.integers(0, 40_000), st.integers(1, 3), st.sampled_from([0, 0.3]))
def test_preprocessor_outputs_every_frame_of_short_audio(frames, channels, offset):
    samples = np.stack([NOISE, OTHER_NOISE, 0 * NOISE], axis=1)[:frames, :channels] / 100
    mono, _ = run_preprocessor(samples + offset * np.exp(-np.arange(frames) / 400)[:, None], 8000)
    assert len(mono) == frames
    assert np.isfinite(mono).all()
