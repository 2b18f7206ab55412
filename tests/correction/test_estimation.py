"""Estimation of a correction curve, and the `calibrate` command."""

import contextlib
import itertools

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from edge_asc.audio.files import read_audio
from edge_asc.correction.curve import load_correction
from edge_asc.correction.estimation import compute_spectrogram, estimate_correction
from edge_asc.features.logmel import LogMelStream
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND
from tests.support.signals import RATE, generate_noise, write_wav

TEST_FREQUENCIES_HZ = np.geomspace(100, 7000, 50)


def generate_modulated_noise(seconds, seed=0, rate=RATE):
    """Return noise whose level changes every half second."""
    levels = 10 ** np.random.default_rng(seed).uniform(-1, 0, 2 * seconds)
    return generate_noise(seconds, seed, rate) * levels.repeat(rate // 2)


def estimate_from_samples(reference, other, reference_rate=RATE, other_rate=RATE):
    return estimate_correction(
        compute_spectrogram([reference], reference_rate), compute_spectrogram([other], other_rate)
    )


def compute_response_db(taps, rate=RATE):
    """Return the gain in dB of an FIR filter at `TEST_FREQUENCIES_HZ`."""
    return 20 * np.log10(np.abs(signal.freqz(taps, worN=TEST_FREQUENCIES_HZ, fs=rate)[1]))


@settings(max_examples=10)
@given(
    tilt=st.floats(-0.6, 0.6),
    gain_db=st.floats(-40, 10),
    delay_samples=st.integers(-2 * 48000, 2 * 48000),
    rate=st.sampled_from([16000, 22050, 44100, 48000]),
)
def test_estimate_recovers_a_response_at_any_gain_rate_and_delay(
    tilt, gain_db, delay_samples, rate
):
    taps = np.array([1, tilt]) * 10 ** (gain_db / 20)
    original = generate_modulated_noise(10, rate=48000)
    other = soxr.resample(signal.lfilter(taps, 1, original)[max(delay_samples, 0) :], 48000, rate)
    result = estimate_from_samples(original[max(-delay_samples, 0) :], other, 48000, rate)
    assert (
        np.abs(
            result.correction.interpolate_gains_db(TEST_FREQUENCIES_HZ)
            + compute_response_db(taps, 48000)
        ).max()
        < 1
    )
    assert result.seconds == pytest.approx(10 - abs(delay_samples) / 48000, abs=0.1)


def test_estimate_ignores_noise_before_the_second_recorder_starts():
    original = generate_modulated_noise(10)
    result = estimate_from_samples(
        np.concatenate([15 * generate_noise(1, seed=1), original]), original
    )
    assert np.abs(result.correction.gains_db).max() < 0.5


def test_estimate_does_not_boost_noise_outside_the_passband():
    original = signal.lfilter(
        [1], [1, -0.95], generate_modulated_noise(10)
    )  # Little treble, like most scenes.
    telephone = signal.butter(12, [300, 3400], "bandpass", fs=RATE, output="sos")
    result = estimate_from_samples(
        original, signal.sosfilt(telephone, original) + 0.01 * generate_noise(10, seed=1)
    )
    assert result.level_db == pytest.approx(0, abs=0.1)
    assert 200 < result.passband_hz[0] < 300 and 3400 < result.passband_hz[1] < 4000
    assert result.correction.gains_db.max() <= 15.1
    assert np.abs(result.correction.interpolate_gains_db([50, 150, 4500, 7000, 20000])).max() < 0.1


def test_estimate_accepts_stationary_noise_recorded_at_different_times():
    assert estimate_from_samples(
        generate_noise(20, 1), generate_noise(15, 2) / 10
    ).level_db == pytest.approx(20, abs=0.2)


def test_estimate_rejects_unrelated_recordings():
    with pytest.raises(EdgeAscError, match="do not seem to be simultaneous"):
        estimate_from_samples(
            generate_noise(10, seed=1) * np.linspace(0.1, 1, 10 * RATE), generate_noise(10, seed=2)
        )


def test_estimate_accepts_under_one_percent_of_unrelated_real_pairs(shared_data):
    paths = sorted(shared_data.glob("tau-sample/audio/*-a.flac"))[::2]
    recordings = [compute_spectrogram([samples], rate) for samples, rate in map(read_audio, paths)]
    pairs = list(itertools.combinations(recordings, 2))
    accepted_count = 0
    for pair in pairs:
        with contextlib.suppress(EdgeAscError):
            estimate_correction(*pair)
            accepted_count += 1
    assert accepted_count < 0.01 * len(pairs)


def test_estimate_recovers_each_measured_microphone_within_1_db_in_its_passband(shared_data):
    """The passband runs between the outermost frequencies within 10 dB of the mid-band level.

    Errors are taken over sixths of an octave, and no less than the 50 Hz that a model resolves.
    """
    original = generate_noise(10, rate=48000)
    errors = {}
    references = {rate: compute_spectrogram([original], rate) for rate in (44100, 48000)}
    for path in shared_data.glob("microphones/*.wav"):
        impulse, rate = read_audio(path)
        filtered = signal.oaconvolve(original, impulse[:, 0])[: len(original)]
        correction = estimate_correction(
            references[rate], compute_spectrogram([filtered], rate)
        ).correction
        response = np.abs(np.fft.rfft(impulse[:, 0], rate)) ** 2  # One bin per Hz.
        corrected = response * 10 ** (
            correction.interpolate_gains_db(np.arange(len(response))) / 10
        )
        passband = np.flatnonzero(response > np.median(response[200:3200]) / 10)
        edges = [max(passband[0], 25)]
        while (edge := max(edges[-1] + 50, round(edges[-1] * 2 ** (1 / 6)))) <= passband[-1]:
            edges.append(edge)
        bands = [corrected[low:high].mean() for low, high in itertools.pairwise(edges)]
        errors[path.name] = np.abs(10 * np.log10(bands)).max()
    assert len(errors) == 44
    assert {name: error for name, error in errors.items() if error >= 1} == {}


def test_compute_spectrogram_stops_after_ten_minutes():
    frames = len(compute_spectrogram(itertools.repeat(generate_noise(10, rate=8000)), 8000))
    assert frames * 0.04 == pytest.approx(600, abs=2.1)


def test_calibrate_writes_a_correction_that_restores_the_log_mel(run_cli, tmp_path):
    original = generate_modulated_noise(8).astype(np.float32)
    filtered = signal.lfilter([0.3, -0.2], 1, original).astype(np.float32)
    write_wav(tmp_path / "reference.wav", original)
    write_wav(tmp_path / "other.wav", np.stack([generate_noise(8, seed=5), filtered], axis=1))
    arguments = ["reference.wav", "other.wav", "-o", "mic.json", "--channel", 1]
    assert run_cli("calibrate", *arguments, cwd=tmp_path).returncode == 0
    gains = load_correction(tmp_path / "mic.json", NARROWBAND_FRONTEND)
    expected = LogMelStream(NARROWBAND_FRONTEND).feed(original)
    uncorrected = LogMelStream(NARROWBAND_FRONTEND).feed(filtered)
    corrected = LogMelStream(NARROWBAND_FRONTEND, gains).feed(filtered)
    errors_db = [
        np.abs(x - expected).mean() * NARROWBAND_FRONTEND.db_per_unit
        for x in (uncorrected, corrected)
    ]
    assert errors_db[0] > 10 and errors_db[1] < 0.2


@pytest.mark.parametrize(
    ("other", "output", "message"),
    [
        (np.zeros(5 * RATE), "mic.json", "other.wav: the recording is digital silence"),
        (generate_noise(1), "mic.json", "other.wav: under 4 s"),
        (generate_noise(5), "other.wav", "end its name in .json"),
    ],
)
def test_calibrate_rejects_bad_input_and_writes_nothing(run_cli, tmp_path, other, output, message):
    paths = [
        write_wav(tmp_path / "reference.wav", generate_noise(5)),
        write_wav(tmp_path / "other.wav", other),
    ]
    result = run_cli("calibrate", *paths, "-o", tmp_path / output)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and message in result.stderr
    assert set(tmp_path.iterdir()) == set(paths)


def test_estimate_reduces_the_difference_between_two_real_devices(shared_data):
    paths = sorted(shared_data.glob("tau-sample/audio/public_square-stockholm-121-3555-?.flac"))
    (reference, rate), (other, other_rate) = map(read_audio, paths)
    half = len(reference) // 2
    other_half = len(other) // 2
    correction = estimate_from_samples(
        reference[:half], other[:other_half], rate, other_rate
    ).correction
    held_out = estimate_from_samples(reference[half:], other[other_half:], rate, other_rate)
    difference_db = held_out.correction.interpolate_gains_db(TEST_FREQUENCIES_HZ)
    assert (
        np.abs(difference_db - correction.interpolate_gains_db(TEST_FREQUENCIES_HZ)).mean()
        < np.abs(difference_db - held_out.level_db).mean() / 2
    )


def test_calibrate_replaces_only_its_own_unedited_output(run_cli, tmp_path):
    paths = [write_wav(tmp_path / f"{seed}.wav", generate_noise(5, seed=seed)) for seed in (1, 2)]
    output = tmp_path / "mic.json"
    command = ["calibrate", *paths, "-o", output]
    assert [run_cli(*command).returncode for _ in range(2)] == [0, 0]
    edited = output.read_text().replace("[", "[ ")
    output.write_text(edited)
    assert "--force" in run_cli(*command).stderr
    assert output.read_text() == edited
    assert run_cli(*command, "--force").returncode == 0
    assert output.read_text() != edited
