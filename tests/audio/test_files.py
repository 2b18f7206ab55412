"""Reading of audio files in each supported format."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import EdgeAscError
from edge_asc.audio.files import open_audio, read_audio
from tests.support.signals import (
    create_pitch_classifier,
    encode_wav,
    generate_scene_audio,
    write_compressed,
    write_wav,
)
from tests.support.transcoding import needs_ffmpeg, transcode_audio

TOLERANCE_BY_ENCODING = {
    "u8": 2**-7,
    "s16": 2**-15,
    "s24": 2**-23,
    "s32": 1e-7,
    "f32": 1e-9,
    "f64": 1e-7,
}


def classify_file_scene(path):
    with open_audio(path) as audio:
        return create_pitch_classifier().classify_blocks(audio.iterate_blocks(), audio.rate).scene


@given(
    encoding=st.sampled_from(sorted(TOLERANCE_BY_ENCODING)),
    rate=st.sampled_from([8_000, 11_025, 44_100, 192_000]),
    channels=st.integers(1, 12),
    frames=st.integers(1, 90_000),
    extensible=st.booleans(),
)
def test_read_audio_round_trips_any_pcm_wav(
    tmp_path_factory, encoding, rate, channels, frames, extensible
):
    samples = np.random.default_rng(frames).uniform(-0.9, 0.9, (frames, channels))
    path = tmp_path_factory.getbasetemp() / "any.wav"
    decoded, decoded_rate = read_audio(
        write_wav(path, samples, rate, encoding, extensible=extensible)
    )
    assert (decoded_rate, decoded.dtype, decoded.shape) == (rate, np.float32, samples.shape)
    assert np.abs(decoded - samples).max() <= max(TOLERANCE_BY_ENCODING[encoding], 1e-7)


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".ogg", ".m4a"])
def test_read_audio_keeps_compressed_channels_separate(tmp_path, suffix):
    stereo = np.stack(
        [generate_scene_audio("bus", 3, 48_000), generate_scene_audio("park", 3, 48_000)], axis=1
    )
    samples, rate = read_audio(write_compressed(tmp_path / f"clip{suffix}", stereo))
    assert len(samples) / rate == pytest.approx(3, abs=0.1)
    scenes = [
        create_pitch_classifier().classify(samples, rate, channel).scene for channel in (0, 1)
    ]
    assert scenes == ["bus", "park"]


def test_read_audio_decodes_eight_planar_channels(tmp_path):
    surround = np.tile(generate_scene_audio("office", 3, 48_000)[:, None], 8)
    path = write_compressed(tmp_path / "surround.m4a", surround)
    assert read_audio(path)[0].shape[1] == 8
    assert classify_file_scene(path) == "office"


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg"])
def test_read_audio_decodes_a_truncated_file_up_to_its_end(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    samples = generate_scene_audio("office", 10, 48_000)
    if suffix == ".wav":
        write_wav(path, samples, 48_000)
    else:
        write_compressed(path, samples)
    os.truncate(path, path.stat().st_size // 2 | 1)
    assert len(read_audio(path)[0]) / 48_000 == pytest.approx(5, abs=1.1)
    assert classify_file_scene(path) == "office"


def test_read_audio_continues_after_damage(tmp_path):
    path = write_compressed(tmp_path / "scratched.flac", generate_scene_audio("bus", 10, 48_000))
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 2000] = bytes(2000)
    path.write_bytes(content)
    assert len(read_audio(path)[0]) / 48_000 > 9


@pytest.mark.parametrize("length", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_read_audio_ignores_a_placeholder_data_size(tmp_path, length):
    path = write_wav(tmp_path / "open.wav", generate_scene_audio("bus", 3), length=length)
    assert len(read_audio(path)[0]) == 48_000


def test_read_audio_decodes_concatenated_mp3s_of_different_formats(tmp_path):
    stereo = np.tile(generate_scene_audio("bus", 4, 48_000)[:, None], 2)
    first = write_compressed(tmp_path / "first.mp3", stereo).read_bytes()
    second = write_compressed(
        tmp_path / "second.mp3", generate_scene_audio("park", 4, 22_050), 22_050
    )
    (tmp_path / "both.mp3").write_bytes(first + second.read_bytes())
    samples, rate = read_audio(tmp_path / "both.mp3")
    assert len(samples) / rate == pytest.approx(8, abs=0.3)
    assert create_pitch_classifier().classify(samples[-3 * rate :], rate).scene == "park"


@pytest.mark.parametrize("name", ["12:30.wav", "100%d.wav", "-dash.WAV", "caf\udce9.wav", "is.mp3"])
def test_open_audio_accepts_unusual_file_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert classify_file_scene(write_wav(Path(name), generate_scene_audio("park", 2))) == "park"


def test_open_audio_accepts_wav_tags_that_are_not_utf_8(tmp_path):
    tags = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0caf\xe9\0\0"
    assert (
        classify_file_scene(
            write_wav(tmp_path / "tagged.wav", generate_scene_audio("bus", 2), extra=tags)
        )
        == "bus"
    )


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["flac", "ogg", "m4a"])
def test_open_audio_accepts_container_tags_that_are_not_utf_8(tmp_path, suffix):
    samples = generate_scene_audio("bus", 3)
    path = transcode_audio(tmp_path / f"a.{suffix}", samples, "-metadata", b"title=caf\xe9")
    assert b"caf\xe9" in path.read_bytes()
    assert classify_file_scene(path) == "bus"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"not a sound\n" * 99, "is not audio"),
        (encode_wav(np.zeros(0)), "contains no audio"),
    ],
)
def test_read_audio_names_the_file_and_cause_in_errors(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(EdgeAscError, match=f"bad.wav.*{cause}.*; give"):
        read_audio(tmp_path / "bad.wav")


def test_read_audio_rejects_a_playlist(tmp_path):
    write_wav(tmp_path / "other.wav", generate_scene_audio("bus", 2))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(EdgeAscError, match="is not audio"):
        read_audio(tmp_path / "list.wav")


def test_open_audio_streams_in_constant_memory(tmp_path):
    path = write_wav(tmp_path / "long.wav", np.tile(generate_scene_audio("bus", 10), 30))
    with open_audio(path) as audio:
        tracemalloc.start()
        sizes = [block.nbytes for block in audio.iterate_blocks()]
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert sum(sizes) == 2 * 16_000 * 300
    assert max(*sizes, peak_bytes) < sum(sizes) / 10
