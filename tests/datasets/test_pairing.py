"""Tests of `find_parallel_pairs`."""

from pathlib import Path

import pytest

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.recordings import find_parallel_pairs


@pytest.mark.parametrize("pattern", ["{0}-{1}.wav", "{1}_{0}.npz", "{1}/{0}.wav"])
def test_find_parallel_pairs_matches_paths_that_differ_only_by_device(pattern):
    def create_clip(stem, device, recording="r"):
        return Clip(Path(pattern.format(stem, device)), "park", recording, device)

    parallel = [create_clip("x_0_10", "a"), create_clip("x_0_10", "b"), create_clip("x_0_10", "c")]
    unpaired = [
        create_clip("x_10_20", "a"),
        create_clip("x_20_30", "b"),
        create_clip("x_10_20", "b", "elsewhere"),
    ]
    assert find_parallel_pairs(unpaired + parallel, "A") == [
        (parallel[0], parallel[1]),
        (parallel[0], parallel[2]),
    ]
    assert find_parallel_pairs(unpaired + parallel, "absent") == []


@pytest.mark.slow
def test_find_parallel_pairs_pairs_every_tau2020_clip_with_device_a(shared_data):
    clips = load_dataset(shared_data / "tau2020-metadata", check_files=False).clips
    pairs = find_parallel_pairs(clips, "a")
    assert [other for _, other in pairs] == [clip for clip in clips if clip.device != "a"]
    for reference, other in pairs:
        assert reference.path.name == other.path.name.rsplit("-", 1)[0] + "-a.wav"
