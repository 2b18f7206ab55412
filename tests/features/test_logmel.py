"""The log-mel transform and its configuration."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.audio.files import read_audio
from edge_asc.features.logmel import LogMelStream, compute_log_mel
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND


def test_compute_log_mel_matches_the_reference_features(shared_data):
    config = FrontEndConfig(**json.loads((shared_data / "tut2016/frontend.json").read_text()))
    samples, _ = read_audio(shared_data / "parity/a001_0_10.wav")
    reference = np.load(shared_data / "parity/a001_0_10.npy").T
    assert np.abs(compute_log_mel(samples.mean(axis=1), config)[:499] - reference).max() < 0.001


@pytest.mark.parametrize(("scale", "norm"), [("htk", None), ("slaney", "slaney")])
@pytest.mark.slow
def test_compute_log_mel_matches_librosa(scale, norm):
    librosa = pytest.importorskip("librosa")
    config = FrontEndConfig(
        22050, 1024, 800, 300, 40, 9000, 50, mel_scale=scale, mel_norm=norm, log="db"
    )
    samples = np.random.default_rng(0).normal(size=9000).astype(np.float32)
    power = librosa.feature.melspectrogram(
        y=samples, sr=22050, n_fft=1024, win_length=800, hop_length=300, pad_mode="reflect",
        n_mels=40, fmin=50, fmax=9000, htk=scale == "htk", norm=norm,
    )  # fmt: skip
    np.testing.assert_allclose(compute_log_mel(samples, config), 10 * np.log10(power.T), atol=1e-3)


@given(
    st.lists(st.integers(0, 6000), max_size=12),
    st.integers(400, 6000),
    st.sampled_from([160, 320, 500, 640]),
)
def test_log_mel_stream_output_does_not_depend_on_block_size(split_indices, length, hop_length):
    config = replace(NARROWBAND_FRONTEND, hop_length=hop_length)
    samples = np.random.default_rng(length).normal(size=length).astype(np.float32)
    stream = LogMelStream(config)
    outputs = [stream.feed(block) for block in np.split(samples, sorted(split_indices))]
    streamed = np.concatenate([*outputs, stream.feed(samples[:0], last=True)])
    assert len(streamed) == 1 + length // hop_length
    np.testing.assert_allclose(streamed, compute_log_mel(samples, config), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"window": "kaiser"}, "hann"),
        ({"hop_length": 0}, "hop_length"),
        ({"keep_bands": 50}, "half"),
    ],
)
def test_invalid_front_end_config_is_rejected(change, expected_message):
    with pytest.raises(EdgeAscError, match=expected_message):
        LogMelStream(replace(NARROWBAND_FRONTEND, **change))
