"""Balancing the training examples across recording devices."""

import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold
from edge_asc.training.balancing import create_balancing_examples
from edge_asc.training.recipe import load_recipe

FRAME_COUNT = 4
BAND_COUNT = 8


def load_small_recipe(method, *overrides):
    small_input = [
        f"segment_frames={FRAME_COUNT}",
        f"keep_bands={BAND_COUNT}",
        f"balance.method={method}",
    ]
    return load_recipe("nguyen2019", [*small_input, *overrides])


def create_parallel_clips(**counts):
    """Return `counts[device]` clips for each device. Clips with one index are parallel."""
    return [
        Clip(Path(f"take{index}-{device}.wav"), f"class{index % 3}", f"take{index}", device)
        for device, count in counts.items()
        for index in range(count)
    ]


def generate_random_db(name, *shape):
    return np.random.default_rng(zlib.crc32(name.encode())).uniform(-12, 12, shape)


def get_response_db(device):
    return np.zeros(BAND_COUNT) if device == "a" else generate_random_db(device, BAND_COUNT)


def generate_log_mels(clips, db_per_unit=1):
    """Return each recording's random spectrum plus its device's response, for each clip."""
    spectra = (
        generate_random_db(clip.path.stem.rpartition("-")[0], FRAME_COUNT, BAND_COUNT)
        for clip in clips
    )
    return [
        (spectrum + get_response_db(clip.device)) / db_per_unit
        for spectrum, clip in zip(spectra, clips, strict=True)
    ]


def balance_clips(recipe, clips, features=None):
    features = features or generate_log_mels(clips)
    starts = np.cumsum([0, *map(len, features)])
    store = FeatureStore(np.concatenate(features).astype(np.float16), starts[:-1], np.diff(starts))
    return create_balancing_examples(recipe, clips, store, np.random.default_rng(0))


def count_simulated_devices(examples, devices):
    """Count the examples whose offsets equal each device's response, to float16 precision."""
    errors = np.array(
        [np.abs(examples.band_offsets - get_response_db(device)).max(axis=1) for device in devices]
    )
    assert errors.min(axis=0).max() < 0.05
    return Counter(devices[index] for index in errors.argmin(axis=0))


@given(sizes=st.lists(st.integers(1, 40), min_size=2, max_size=4), factor=st.integers(1, 8))
def test_mixup_grows_each_device_from_own_clips_up_to_largest_device(sizes, factor):
    counts = dict(zip("abcd", sizes, strict=False))
    clips = create_parallel_clips(**counts)
    examples = balance_clips(load_small_recipe("mixup", f"factor={factor}"), clips)
    first_devices = [clips[index].device for index in examples.first_clips]
    second_devices = [clips[index].device for index in examples.second_clips]
    assert first_devices == second_devices
    for device, size in counts.items():
        assert size + first_devices.count(device) == min(size * factor, max(sizes))
    assert not examples.band_offsets.any()


def test_mixup_uses_clips_evenly_with_beta_distributed_weights():
    examples = balance_clips(load_small_recipe("mixup"), create_parallel_clips(a=3000, b=500))
    for clip_indices in (examples.first_clips, examples.second_clips):
        assert Counter(clip_indices.tolist()) == dict.fromkeys(range(3000, 3500), 4)
    assert np.mean(examples.first_clips == examples.second_clips) < 0.01
    assert examples.weights.mean() == pytest.approx(0.5, abs=0.03)
    assert examples.weights.var() == pytest.approx(1 / (4 * (2 * 0.2 + 1)), abs=0.01)


@pytest.mark.parametrize(("log", "db_per_unit"), [("db", 1), ("log2", 3.0103)])
def test_spectrum_applies_other_devices_responses_to_reference_clips(log, db_per_unit):
    clips = create_parallel_clips(b=4, a=50, c=6)
    examples = balance_clips(
        load_small_recipe("spectrum", f"log={log}"), clips, generate_log_mels(clips, db_per_unit)
    )
    examples.band_offsets[:] *= db_per_unit
    assert count_simulated_devices(examples, "bc") == {"b": 9, "c": 9}
    assert {clips[index].device for index in examples.first_clips} == {"a"}
    assert len(set(examples.first_clips)) == 18
    assert (examples.first_clips == examples.second_clips).all()
    assert (examples.weights == 1).all()


def test_spectrum_estimates_response_from_one_pair():
    assert count_simulated_devices(
        balance_clips(load_small_recipe("spectrum"), create_parallel_clips(a=9, b=1)), "b"
    ) == {"b": 3}


def test_spectrum_response_ignores_a_recording_with_a_transient_and_silent_recordings():
    clips = create_parallel_clips(a=12, b=8)
    features = generate_log_mels(clips)
    features[12][0] += 50
    for silent_log_mel in features[15:]:
        silent_log_mel[:] = -120
    assert count_simulated_devices(
        balance_clips(load_small_recipe("spectrum"), clips, features), "b"
    ) == {"b": 6}


def test_spectrum_skips_and_reports_device_without_parallel_clips(caplog):
    clips = [
        *create_parallel_clips(a=17, b=2),
        Clip(Path("elsewhere-c.wav"), "class0", "elsewhere", "c"),
    ]
    assert count_simulated_devices(balance_clips(load_small_recipe("spectrum"), clips), "bc") == {
        "b": 6
    }
    assert "Not simulating device c:" in caplog.text
    assert not len(balance_clips(load_small_recipe("spectrum"), clips[:17] + clips[-1:]))


@pytest.mark.parametrize("method", ["mixup", "spectrum"])
def test_balancing_warns_and_adds_nothing_for_one_device(method, caplog):
    assert not len(balance_clips(load_small_recipe(method), create_parallel_clips(a=9)))
    assert "one device" in caplog.text


def test_method_none_adds_nothing():
    assert not len(balance_clips(load_small_recipe("none"), create_parallel_clips(a=9, b=1)))


def test_mixup_excludes_short_clips_and_extra_dataset_clips():
    clips = create_parallel_clips(a=20, b=6)
    features = generate_log_mels(clips)
    features[20] = features[20][:0]
    examples = balance_clips(load_small_recipe("mixup"), clips[:23], features)
    assert {*examples.first_clips, *examples.second_clips} == {21, 22}


def test_balancing_adds_expected_counts_for_tau_2020(shared_data):
    directory = shared_data / "tau2020-metadata"
    clips, _ = load_official_fold(load_dataset(directory, check_files=False), 1)
    lines = (directory / "evaluation_setup" / "fold1_train.csv").read_text().splitlines()[1:]
    sizes = Counter(line.split(".wav")[0].rpartition("-")[2] for line in lines)
    minority_devices = ["b", "c", "s1", "s2", "s3"]
    features = generate_log_mels(clips)
    assert sizes.total() == 13_962
    assert sorted(sizes) == ["a", *minority_devices]

    mixed = balance_clips(load_small_recipe("mixup"), clips, features)
    assert Counter(clips[index].device for index in mixed.first_clips) == {
        device: 4 * sizes[device] for device in minority_devices
    }

    corrected = balance_clips(load_small_recipe("spectrum"), clips, features)
    assert len(set(corrected.first_clips)) == len(corrected) == 4189  # 30%
    assert sorted(count_simulated_devices(corrected, minority_devices).values()) == [
        837,
        838,
        838,
        838,
        838,
    ]
