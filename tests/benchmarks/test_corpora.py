"""The generators of the bundled model's synthetic training audio."""

import numpy as np
import pytest

from benchmarks.corpora.signals import GENERATORS, generate_smoke_alarm
from benchmarks.corpora.writer import SAMPLE_RATE, TableRow, write_clip, write_table
from edge_asc.datasets.features import read_clip_samples
from edge_asc.datasets.loading import load_dataset


@pytest.mark.parametrize("label", GENERATORS)
def test_generator_returns_finite_audible_clip_that_depends_on_the_seed(label):
    generate, _ = GENERATORS[label]
    first, second = (generate(np.random.default_rng(seed)) for seed in (0, 1))
    assert first.shape == (5 * SAMPLE_RATE,)
    assert np.isfinite(first).all()
    assert first.std() > 1e-3
    assert not np.allclose(first, second)


def test_written_smoke_alarm_loads_as_dataset_and_keeps_its_pitch(tmp_path):
    write_clip(tmp_path / "alarm.opus", generate_smoke_alarm(np.random.default_rng(0)))
    write_table(tmp_path, [TableRow("alarm.opus", "alarm", "first")])
    (clip,) = load_dataset(tmp_path).clips
    samples = read_clip_samples(clip, SAMPLE_RATE)
    peak_hz = np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples)
    assert clip.label == "alarm"
    assert 2700 <= peak_hz <= 3900
