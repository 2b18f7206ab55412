"""The search of directories for audio and video files."""

import numpy as np
import pytest

from edge_asc import EdgeAscError
from edge_asc.audio.discovery import find_audio_files
from tests.support.signals import generate_scene_audio, write_wav
from tests.support.transcoding import needs_ffmpeg, transcode_audio


def test_find_audio_files_follows_links_and_skips_hidden_files_and_loops(tmp_path):
    expected = ["a/deep/x.FLAC", "a/y.wav", "b.Mp3"]
    for name in [*expected, "a/._y.wav", ".trash/z.wav", "notes.txt"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    write_wav(tmp_path / "elsewhere/linked.wav", np.zeros(1))
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/a/loop").symlink_to(tmp_path / "in")
    found = [str(path.relative_to(tmp_path / "in")) for path in find_audio_files(tmp_path / "in")]
    assert found == [*expected, "link/linked.wav"]


def test_find_audio_files_reports_a_directory_that_cannot_be_listed(tmp_path):
    with pytest.raises(EdgeAscError, match="cannot list"):
        find_audio_files(tmp_path / "gone")
    errors = []
    assert find_audio_files(tmp_path / "gone", errors.append) == []
    assert len(errors) == 1


@needs_ffmpeg
def test_classify_reads_videos_and_counts_other_files_in_one_line(run_cli, tmp_path):
    suffixes = ["avi", "flv", "m2ts", "m4v", "mkv", "mov", "mpg", "ts", "wmv"]
    video_options = ["-f", "lavfi", "-i", "testsrc=size=64x48:duration=3"]
    for suffix in suffixes:
        transcode_audio(
            tmp_path / f"clip.{suffix}",
            generate_scene_audio("bus", 3, 44_100),
            *video_options,
            rate=44_100,
        )
    for name in ("a.txt", "b.jpg", "c.pcm", "d\x1b", ".DS_Store"):
        (tmp_path / name).touch()
    result = run_cli("classify", tmp_path)
    assert result.returncode == 0
    assert [line.split(":")[0].split(".")[-1] for line in result.stdout.splitlines()] == suffixes
    (line,) = result.stderr.splitlines()
    assert line.endswith("4 files not named as audio or video: a.txt, b.jpg, c.pcm and 1 more")
