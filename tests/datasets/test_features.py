"""Tests of `load_features`, the feature cache, and precomputed log-mel."""

import json
import os
import stat
import subprocess
import sys
import tracemalloc
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import soxr

from edge_asc.audio.files import read_audio
from edge_asc.datasets.feature_cache import CacheEntry, get_feature_cache_directory
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.precomputed import FeatureConverter
from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.mel import compute_band_edges
from edge_asc.features.pipeline import compute_recording_log_mel
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import (
    NARROWBAND_FRONTEND,
    WIDEBAND_FRONTEND,
    write_file,
    write_precomputed,
)
from tests.support.signals import generate_noise, write_wav

LOAD_FEATURES_SCRIPT = """
import sys
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from tests.support.datasets import NARROWBAND_FRONTEND
print(load_features(load_dataset(sys.argv[1]).clips, NARROWBAND_FRONTEND).frames.sum(dtype=float))
print("av" in sys.modules)
"""


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def clips(tmp_path):
    for number, seconds in enumerate([1.0, 2.5, 0.01, 0.5]):
        write_wav(
            tmp_path / "park" / f"{number}.wav", generate_noise(seconds, number, 22050), 22050
        )
    return load_dataset(tmp_path).clips


def compute_expected_log_mel(path, frontend=NARROWBAND_FRONTEND):
    samples, rate = read_audio(path)
    return compute_recording_log_mel([samples], rate, frontend).astype(np.float16)


def get_cache_inodes():
    return {path.name: path.stat().st_ino for path in get_feature_cache_directory().iterdir()}


def test_load_features_matches_streaming_front_end_in_requested_order(clips):
    requested_clips = [clips[index] for index in (3, 0, 2, 1, 0)]
    store = load_features(requested_clips, NARROWBAND_FRONTEND)
    assert (len(store), store.starts.dtype, store[-1].dtype) == (5, np.int64, np.float32)
    assert isinstance(store.frames, np.memmap)
    assert not store.frames.flags.writeable
    for clip, frames in zip(requested_clips, store, strict=True):
        np.testing.assert_array_equal(frames, compute_expected_log_mel(clip.path))
    assert load_features([], NARROWBAND_FRONTEND).frames.shape == (0, 42)


def test_loading_subsets_reuses_cache_entries(clips):
    load_features(clips, NARROWBAND_FRONTEND)
    before = get_cache_inodes()
    for subset in (clips[::-1], clips[1:], clips[::2]):
        assert len(load_features(subset, NARROWBAND_FRONTEND)) == len(subset)
    assert get_cache_inodes() == before
    assert len(before) == len(clips)


def test_changed_file_is_recomputed_despite_same_size_and_modification_time(clips):
    old_store = load_features(clips, NARROWBAND_FRONTEND)
    path = clips[0].path
    old_log_mel = compute_expected_log_mel(path)
    status = path.stat()
    write_wav(path, generate_noise(1.0, 99, 22050), 22050)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    np.testing.assert_array_equal(
        load_features(clips, NARROWBAND_FRONTEND)[0], compute_expected_log_mel(path)
    )
    np.testing.assert_array_equal(old_store[0], old_log_mel)
    assert len(get_cache_inodes()) == len(clips)


def test_cache_separates_front_ends_and_deletes_expired_entries(clips):
    load_features(clips, NARROWBAND_FRONTEND)
    for path in get_feature_cache_directory().iterdir():
        os.utime(path, (0, 0))
    load_features(clips[:1], NARROWBAND_FRONTEND)
    hann = replace(NARROWBAND_FRONTEND, window="hann")
    frames = load_features(clips[:1], hann)[0]
    np.testing.assert_array_equal(frames, compute_expected_log_mel(clips[0].path, hann))
    assert len(get_cache_inodes()) == 2


def test_load_features_names_unreadable_files_and_caches_the_others(clips):
    write_file(clips[1].path, "not audio")
    write_file(clips[3].path, "")
    with pytest.raises(EdgeAscError, match=r"1\.wav is not audio.*unreadable too: 3\.wav"):
        load_features(clips, NARROWBAND_FRONTEND)
    assert len(get_cache_inodes()) == 2


def test_decoding_warning_is_repeated_from_cache(tmp_path, run_cli):
    path = tmp_path / "data/park/damaged.flac"
    path.parent.mkdir(parents=True)
    source = write_wav(tmp_path / "whole.wav", generate_noise(20))
    subprocess.run(["ffmpeg", "-v", "error", "-i", source, path], check=True)
    whole = path.read_bytes()
    path.write_bytes(whole[:100_000] + bytes(200_000) + whole[300_000:])
    first, second = (run_cli("evaluate", tmp_path / "data").stderr for _ in range(2))
    assert first == second
    assert first.count("damaged.flac") == 1


def test_unwritable_cache_error_suggests_xdg_cache_home(clips, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(clips[0].path))
    with pytest.raises(EdgeAscError, match="set XDG_CACHE_HOME"):
        load_features(clips, NARROWBAND_FRONTEND)


def test_concurrent_processes_share_one_cache(clips, tmp_path, pytestconfig):
    command = [sys.executable, "-c", LOAD_FEATURES_SCRIPT, tmp_path]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath)
        for _ in range(3)
    ]
    totals = [float(process.communicate()[0].split()[0]) for process in processes]
    expected_total = sum(compute_expected_log_mel(clip.path).sum(dtype=float) for clip in clips)
    assert totals == [expected_total] * 3
    assert len(get_cache_inodes()) == len(clips)


def test_load_features_does_not_keep_a_long_recording_in_memory(tmp_path):
    write_wav(tmp_path / "park/short.wav", generate_noise(1))
    write_wav(tmp_path / "park/long.wav", np.tile(generate_noise(10), 180))
    long, short = load_dataset(tmp_path).clips
    load_features([short], NARROWBAND_FRONTEND)  # Import the decoders before measuring.
    tracemalloc.start()
    store = load_features([long], NARROWBAND_FRONTEND)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < store.frames.nbytes / 2


@pytest.mark.parametrize(
    ("extractor", "bin_gains", "expected_name"),
    [
        (NARROWBAND_FRONTEND, None, "880ebf7cbd032daa9c2a5cbc7490fff9.f16"),
        (NARROWBAND_FRONTEND, np.ones(321), "cd46a3b13b2c1b9815a3e46eaf980841.f16"),
        (
            FeatureConverter(WIDEBAND_FRONTEND, NARROWBAND_FRONTEND, 0),
            None,
            "dcd09883d6d209202988fc8f07bdf648.f16",
        ),
    ],
)
def test_cache_entry_names_match_those_of_earlier_releases(extractor, bin_gains, expected_name):
    # The name depends on the source's path, so the source must have the same path everywhere.
    assert CacheEntry(Path("/dev/null"), extractor, bin_gains)._path.name == expected_name


def test_cache_entry_contains_stamp_float16_frames_and_warning_length(tmp_path):
    log_mel = np.arange(120.0).reshape(60, 2)
    load_features(
        load_dataset(write_precomputed(tmp_path, {"clip": log_mel})).clips, WIDEBAND_FRONTEND
    )
    (entry,) = get_feature_cache_directory().iterdir()
    assert entry.read_bytes()[16:] == log_mel.T.astype("<f2").tobytes() + bytes(4)


def test_precomputed_features_match_features_of_resampled_audio(tmp_path):
    samples = generate_noise(4, rate=44100)
    root = write_precomputed(
        tmp_path / "stored", {"clip": compute_log_mel(samples, WIDEBAND_FRONTEND).T}
    )
    write_wav(tmp_path / "audio/park/clip.wav", soxr.resample(samples, 44100, 16000))
    clips = load_dataset(root).clips + load_dataset(tmp_path / "audio").clips
    stored, computed = load_features(clips, NARROWBAND_FRONTEND)
    assert stored.shape == computed.shape == (201, 42)
    assert np.abs(stored - computed).mean() < 0.05


def test_real_precomputed_features_match_their_audio(shared_data):
    audio = load_dataset(shared_data / "tut2016-audio").clips[1]
    stored = replace(audio, path=shared_data / "tut2016/features/a003_0_30.npz")
    assert audio.path.name == "a003_0_10.flac"
    from_audio, from_features = (
        frames[:499] for frames in load_features([audio, stored], NARROWBAND_FRONTEND)
    )
    assert np.abs(from_audio - from_features).mean() < 0.1  # The stored step is 0.25.


def test_precomputed_features_reject_microphone_correction(tmp_path):
    clips = load_dataset(write_precomputed(tmp_path, {"clip": np.zeros((60, 3))})).clips
    with pytest.raises(EdgeAscError, match="a correction needs audio"):
        load_features(clips, NARROWBAND_FRONTEND, np.ones(321))


def test_precomputed_band_subrange_loads_without_importing_pyav(tmp_path, pytestconfig):
    array = np.arange(60 * 3, dtype=np.float32).reshape(60, 3)
    root = write_precomputed(tmp_path, {"clip": array})
    edges = compute_band_edges(WIDEBAND_FRONTEND)
    middle = replace(WIDEBAND_FRONTEND, n_mels=20, f_min=edges[5], f_max=edges[26])
    np.testing.assert_array_equal(load_features(load_dataset(root).clips, middle)[0], array[5:25].T)
    command = [sys.executable, "-c", LOAD_FEATURES_SCRIPT, root]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath).split()[1] == b"False"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": "hann"}, "window is hamming, not hann"),
        ({"win_length": 400}, "window length is 40 ms, not 25 ms"),
        ({"hop_length": 160}, "hop is 20 ms, not 10 ms"),
        ({"n_fft": 1024}, "bin spacing is 25 Hz, not 15.625 Hz"),
        ({"f_max": 8000}, "bands are not among"),
        ({"n_mels": 64}, "bands are not among"),
        ({"mel_scale": "slaney"}, "bands are not among"),
        ({"mel_norm": "slaney"}, "mel_norm is"),
        ({"log": "db"}, "log is log2, not db"),
        ({"log_floor": 1e-6}, "log_floor is"),
    ],
)
def test_incompatible_front_end_error_names_the_difference(tmp_path, change, message):
    root = write_precomputed(tmp_path, {"clip": np.zeros((60, 3))})
    with pytest.raises(EdgeAscError, match=message):
        load_features(load_dataset(root).clips, replace(NARROWBAND_FRONTEND, **change))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((9, 60)), r"shape \(9, 60\)"),
        (np.full((60, 9), -np.inf), "infinite"),
        (np.array([{}]), "damaged or contains no log-mel"),
    ],
)
def test_invalid_precomputed_array_error_names_file_and_cause(tmp_path, array, message):
    with pytest.raises(EdgeAscError, match=rf"clip\.npz.*{message}"):
        load_features(
            load_dataset(write_precomputed(tmp_path, {"clip": array})).clips, NARROWBAND_FRONTEND
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "does not state sample_rate"),
        (json.dumps(asdict(WIDEBAND_FRONTEND) | {"hop": 1}), "unknown key hop"),
        (json.dumps(asdict(WIDEBAND_FRONTEND) | {"n_mels": "60"}), "without quotes"),
        (json.dumps(asdict(WIDEBAND_FRONTEND) | {"power": 1}), "power is 1"),
    ],
)
def test_invalid_frontend_json_error_names_file_and_cause(tmp_path, text, message):
    write_precomputed(tmp_path, {"clip": np.zeros((60, 3))})
    with pytest.raises(EdgeAscError, match=rf"frontend\.json.*{message}"):
        load_dataset(write_file(tmp_path / "frontend.json", text).parent)


def test_cache_is_readable_only_by_its_owner(clips):
    directory = get_feature_cache_directory()
    directory.mkdir(0o755, parents=True)
    load_features(clips, NARROWBAND_FRONTEND)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}
