"""Tests of the signal measurements and the diagnoses that `doctor` reports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.audio.levels import measure_level_dbfs, measure_signal_stats
from edge_asc.diagnostics.findings import diagnose_audio
from tests.support.signals import generate_band_noise

RATE = 48_000
SAMPLE_TIMES = np.arange(5 * RATE) / RATE
HISS = generate_band_noise(20, 20_000, 5, RATE)
HEALTHY = HISS * (1 + 0.5 * np.sin(5 * SAMPLE_TIMES))
HUM = 0.3 * np.sin(2 * np.pi * 50.02 * SAMPLE_TIMES) + HISS / 30
PLAYBACK = generate_band_noise(20, 20_000, 5, RATE, seed=1) * (2 + np.sin(7 * SAMPLE_TIMES))


@given(
    gain_db=st.integers(-60, 0), offset=st.floats(-0.3, 0.3), bandwidth_steps=st.integers(14, 80)
)
def test_measure_signal_stats_recovers_level_offset_and_bandwidth(gain_db, offset, bandwidth_steps):
    samples = (
        generate_band_noise(20, bandwidth_steps * 250, 1, RATE).astype(np.float64)
        * 10 ** (gain_db / 20)
        + offset
    )
    stats = measure_signal_stats(samples, RATE)
    assert stats.level_db == pytest.approx(gain_db - 26, abs=0.1)
    assert measure_level_dbfs(samples[:, None]) == pytest.approx(gain_db - 26, abs=0.5)
    assert stats.dc_offset == pytest.approx(offset, abs=1e-3)
    assert stats.bandwidth_hz == pytest.approx(bandwidth_steps * 250, abs=250)
    assert stats.clipped_fraction == 0


@pytest.mark.parametrize(
    ("channels", "selected_channel", "status", "expected_text"),
    [
        ([HEALTHY, HEALTHY], None, "ok", "good for listening"),
        ([HEALTHY / 100 - 0.05], None, "ok", "good for listening"),
        ([HEALTHY * 0, HEALTHY], None, "warn", "--channel 1"),
        ([HEALTHY, -HEALTHY], None, "warn", "--channel 0"),
        ([(HEALTHY * 12).clip(-1, 1)], None, "warn", "lower the capture gain"),
        ([HEALTHY / 3000], None, "warn", "raise the capture gain"),
        ([HEALTHY + 0.4], None, "warn", "DC offset"),
        (
            [generate_band_noise(300, 3400, 5, RATE) * (2 + np.sin(SAMPLE_TIMES))],
            None,
            "warn",
            "narrow bandwidth",
        ),
        ([HEALTHY * 0, HEALTHY * 0 + 0.1], None, "fail", "unmute"),
        ([HEALTHY * 0, HEALTHY], 0, "fail", "another --channel"),
        ([HISS], None, "warn", "hiss or hum"),
        ([HUM], None, "warn", "hiss or hum"),
        ([HUM, HEALTHY / 30], None, "warn", "--channel 1"),
        ([PLAYBACK, HEALTHY / 30], None, "warn", "disagree"),
        ([np.resize(HEALTHY[:9999], len(HEALTHY))], None, "fail", "repeat exactly"),
        ([HEALTHY * np.nan], None, "fail", "NaN"),
    ],
)
def test_diagnose_audio_gives_status_and_remedy_for_each_fault(
    channels, selected_channel, status, expected_text
):
    findings = diagnose_audio(np.stack(channels, axis=1), RATE, 7400, selected_channel)
    signal, *others = [finding for finding in findings if finding.subject == "signal"]
    assert all(other.status == "ok" for other in others)
    assert signal.status == status
    assert expected_text in signal.message
