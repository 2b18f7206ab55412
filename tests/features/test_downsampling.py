"""The polyphase downsampler, alone and in the feature pipeline."""

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.features.downsampling import OUTPUT_RATE_HZ, PASSBAND_HZ, Downsampler
from edge_asc.features.logmel import LogMelStream
from edge_asc.features.pipeline import FeaturePipeline
from tests.support.datasets import NARROWBAND_FRONTEND

RATES = [32_000, 44_100, 48_000, 88_200, 96_000]


def generate_tone(hz, rate):
    return np.sin(2 * np.pi * hz * np.arange(rate) / rate).astype(np.float32)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("hz", [50, 1000, 7000])
def test_downsampler_preserves_the_level_and_phase_of_passband_tones(rate, hz):
    result = Downsampler(rate).resample_chunk(generate_tone(hz, rate), last=True)
    np.testing.assert_allclose(
        result[20:-20], generate_tone(hz, OUTPUT_RATE_HZ)[20:-20], atol=0.005
    )


@given(st.sampled_from(RATES), st.integers(OUTPUT_RATE_HZ - PASSBAND_HZ, 47_000))
def test_downsampler_attenuates_aliases_by_50_db(rate, hz):
    result = Downsampler(rate).resample_chunk(
        generate_tone(min(hz, rate // 2 - 1), rate), last=True
    )
    assert np.abs(result[20:-20]).max() < 10 ** (-50 / 20) * 2  # the tone and its image
    assert result[20:-20].std() < 10 ** (-50 / 20) * 0.5**0.5


@given(st.sampled_from(RATES), st.integers(0, 9000), st.lists(st.integers(0, 9000), max_size=8))
def test_downsampler_output_does_not_depend_on_block_size(rate, length, split_indices):
    samples = np.random.default_rng(length).normal(size=length).astype(np.float32)
    stream = Downsampler(rate)
    outputs = [stream.resample_chunk(block) for block in np.split(samples, sorted(split_indices))]
    streamed = np.concatenate([*outputs, stream.resample_chunk(samples[:0], last=True)])
    assert len(streamed) == round(length * OUTPUT_RATE_HZ / rate)
    expected = Downsampler(rate).resample_chunk(samples, last=True)
    np.testing.assert_allclose(streamed, expected, atol=1e-5)


@pytest.mark.parametrize("rate", [22_050, *RATES, 192_000])
def test_pipeline_log_mel_matches_a_high_quality_resampler(rate):
    samples = np.random.default_rng(0).normal(0, 0.1, 3 * rate).astype(np.float32)
    gains = np.linspace(0.5, 2, 321)
    actual = np.concatenate(
        list(FeaturePipeline(NARROWBAND_FRONTEND, rate, bin_gains=gains).run([samples]))
    )
    resampled = soxr.resample(samples - samples.mean(), rate, 16_000, "VHQ")
    expected = LogMelStream(NARROWBAND_FRONTEND, gains).feed(resampled, last=True)
    error_db = np.abs(actual - expected).mean(axis=0) * NARROWBAND_FRONTEND.db_per_unit
    assert error_db.max() < 0.15
