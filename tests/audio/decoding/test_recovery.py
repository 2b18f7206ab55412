"""Decoding of damaged, concatenated and mislabelled audio, from files and from pipes."""

import json
import os
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import EdgeAscError
from edge_asc.audio.files import read_audio
from edge_asc.audio.sources.inputs import open_input
from tests.support.signals import (
    RATE,
    create_pitch_classifier,
    encode_pcm,
    encode_wav,
    generate_background_noise,
    generate_scene_audio,
)
from tests.support.transcoding import needs_ffmpeg, open_pipe, transcode_audio

LIST_CHUNK = b"LIST\x0d\0\0\0INFOINAM\1\0\0\0a\0"
TRAILERS = [
    b"",
    LIST_CHUNK,
    b"id3 " + struct.pack("<I", 70_001) + b"\x99" * 70_001,
    b"guan\4\0\0\0abcd" + LIST_CHUNK,
    b"TAG" + b"x" * 125,
    b"ID3\3\0\0\0\0\0\x10" + b"x" * 16,
]


def read_from_file_and_pipe(path, data):
    """Write `data` to `path`, assert that a pipe decodes alike, and return samples and rate."""
    path.write_bytes(data)
    samples, rate = read_audio(path)
    with open_pipe(data) as pipe:
        np.testing.assert_allclose(read_audio(pipe)[0], samples, atol=1e-6)
    return samples, rate


def classify_interval(samples, rate, start, end):
    """Return the scene of the samples from `start` to `end` seconds."""
    interval = samples[int(start * rate) : int(end * rate)]
    return create_pitch_classifier(25).classify(interval, rate).scene


@given(
    encoding=st.sampled_from(["u8", "s16", "s24", "f32"]),
    channels=st.integers(1, 3),
    declared_bytes=st.integers(0, 20_000),
)
def test_read_audio_reads_past_a_declared_wav_size_that_is_too_small(
    tmp_path_factory, encoding, channels, declared_bytes
):
    # Quiet 8-bit samples, and loud ones of any width, often resemble a chunk ID.
    samples = np.random.default_rng(declared_bytes).normal(-0.3, 0.1, (21_000, channels))
    data = encode_wav(samples, encoding=encoding, length=declared_bytes)
    decoded, _ = read_from_file_and_pipe(tmp_path_factory.getbasetemp() / "stale.wav", data)
    np.testing.assert_allclose(decoded, samples, atol=0.01)


def test_read_audio_decodes_samples_that_resemble_a_chunk_header(tmp_path):
    for size in (100, 9_000_000):
        data = (
            encode_wav(np.zeros(8))
            + b"LIST"
            + struct.pack("<I", size)
            + encode_pcm(generate_background_noise(1))
        )
        assert len(read_from_file_and_pipe(tmp_path / "chance.wav", data)[0]) == 8 + 4 + RATE


@pytest.mark.parametrize("trailer", TRAILERS, ids=lambda trailer: trailer[:4])
@pytest.mark.parametrize(("frames", "padding"), [(1000, b""), (1001, b"\0"), (1001, b"")])
def test_read_audio_skips_metadata_after_a_correct_wav_size(
    tmp_path, caplog, trailer, frames, padding
):
    data = encode_wav(generate_background_noise(1)[:frames], encoding="s24") + padding + trailer
    assert len(read_from_file_and_pipe(tmp_path / "tagged.wav", data)[0]) == frames
    assert not caplog.messages


def test_read_audio_converts_concatenated_wavs_to_the_first_format(tmp_path):
    stereo = np.tile(generate_scene_audio("park", 2, 44_100)[:, None], 2)
    data = (
        encode_wav(generate_scene_audio("bus", 2)) + LIST_CHUNK + encode_wav(stereo, 44_100, "f32")
    )
    samples, rate = read_from_file_and_pipe(tmp_path / "joined.wav", data)
    assert (samples.shape, rate) == ((4 * RATE, 1), RATE)
    assert classify_interval(samples, rate, 2, 4) == "park"


@pytest.mark.parametrize("top_byte", [0xFF, 0x00], ids=["signed", "padded"])
def test_read_audio_scales_24_bit_samples_stored_in_32_bits(tmp_path, top_byte):
    values = np.rint(generate_background_noise(1) * 2**23).astype(np.int64) & (
        top_byte << 24 | 0xFFFFFF
    )
    header = bytearray(encode_wav(np.zeros(0), encoding="s32", length=4 * RATE))
    header[34] = 24  # Bits per sample.
    samples, _ = read_from_file_and_pipe(
        tmp_path / "arecord.wav", header + values.astype("<u4").tobytes()
    )
    np.testing.assert_allclose(samples[:, 0], generate_background_noise(1), atol=1e-6)


@needs_ffmpeg
@pytest.mark.parametrize("stale", [False, True])
@pytest.mark.parametrize("codec", ["pcm_mulaw", "pcm_alaw", "adpcm_ima_wav", "adpcm_ms"])
def test_read_audio_decodes_compressed_wavs(tmp_path, codec, stale):
    data = transcode_audio(
        tmp_path / "a.wav", generate_scene_audio("office", 4), "-c:a", codec
    ).read_bytes()
    size_offset = data.index(b"data") + 4
    if stale:
        data = data[:size_offset] + struct.pack("<I", 2048) + data[size_offset + 4 :]
    else:
        data += TRAILERS[2]
    samples, rate = read_from_file_and_pipe(tmp_path / "coded.wav", data)
    assert len(samples) / rate == pytest.approx(4, abs=0.15)
    assert classify_interval(samples, rate, 3, 4) == "office"


@needs_ffmpeg
def test_read_audio_uses_the_rf64_data_size(tmp_path):
    data = transcode_audio(
        tmp_path / "a.wav", generate_background_noise(1), "-rf64", "always"
    ).read_bytes()
    assert len(read_from_file_and_pipe(tmp_path / "rf64.wav", data + LIST_CHUNK)[0]) == RATE


@needs_ffmpeg
@pytest.mark.parametrize(
    ("suffix", "order"), [("aiff", ">"), ("caf", ">"), ("au", ">"), ("w64", "<")]
)
def test_read_audio_reads_past_a_stale_size_in_other_pcm_containers(
    tmp_path, caplog, suffix, order
):
    path = transcode_audio(
        tmp_path / f"a.{suffix}", generate_scene_audio("bus", 1), "-write_id3v2", "1"
    )
    assert len(read_audio(path)[0]) == RATE
    path = transcode_audio(path, generate_scene_audio("bus", 1))
    with path.open("ab") as file:
        file.write((generate_scene_audio("park", 2) * 32768).astype(f"{order}i2").tobytes())
    samples, rate = read_audio(path)
    assert (len(samples), classify_interval(samples, rate, 1, 3)) == (3 * RATE, "park")
    assert not caplog.messages


@needs_ffmpeg
@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("ogg", []),
        ("ogg", ["-ar", "48000"]),
        ("ogg", ["-ac", "1"]),
        ("ogg", ["-q:a", "9"]),
        ("ogg", ["-c:a", "libopus"]),
        ("ogg", ["-c:a", "flac"]),
        ("mp3", ["-ac", "1"]),  # This crashed PyAV up to 18.1.0
        ("mp3", ["-ar", "44100", "-metadata", f"comment={'x' * 50_000}"]),
        ("aac", ["-ac", "1", "-ar", "32000"]),
        ("flac", []),
        ("flac", ["-ac", "1", "-ar", "44100"]),
        ("ts", []),
    ],
    ids=lambda value: " ".join(value)[:20] if isinstance(value, list) else value,
)
def test_read_audio_decodes_concatenated_compressed_files(tmp_path, caplog, suffix, change):
    first = transcode_audio(
        tmp_path / f"a.{suffix}", generate_scene_audio("bus", 3), "-ac", "2"
    ).read_bytes()
    second = transcode_audio(
        tmp_path / f"b.{suffix}", generate_scene_audio("park", 3), "-ac", "2", *change
    )
    samples, rate = read_from_file_and_pipe(
        tmp_path / f"c.{suffix}", first + second.read_bytes() + first
    )
    assert len(samples) / rate == pytest.approx(9, abs=0.5)
    scenes = [classify_interval(samples, rate, start + 0.5, start + 2.9) for start in (0, 3, 6)]
    assert scenes == ["bus", "park", "bus"]
    assert not caplog.messages


@needs_ffmpeg
@pytest.mark.parametrize("filler", ["zeros", "noise"])
@pytest.mark.parametrize("suffix", ["flac", "mp3", "aac", "ac3", "ogg", "opus", "m4a", "mka", "ts"])
def test_read_audio_replaces_damage_with_silence_and_warns(tmp_path, caplog, suffix, filler):
    recording = np.r_[generate_scene_audio("bus", 50), generate_scene_audio("park", 4)]
    path = transcode_audio(tmp_path / f"walk.{suffix}", recording, "-b:a", "64k")
    assert len(read_audio(path)[0]) / read_audio(path)[1] == pytest.approx(54, abs=0.2)
    assert not caplog.messages
    content = bytearray(path.read_bytes())
    size = len(content) // 4
    replacement = bytes(size) if filler == "zeros" else np.random.default_rng(0).bytes(size)
    content[size : 2 * size] = replacement
    path.write_bytes(content)
    samples, rate = read_audio(path)
    assert len(samples) / rate == pytest.approx(54, abs=1)
    assert classify_interval(samples, rate, 51, 53) == "park"
    (message,) = caplog.messages
    assert 12 < float(re.search(r"walk.*: (.*) s are unreadable", message)[1]) < 22


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff"])
def test_read_audio_warns_of_a_truncated_file(tmp_path, caplog, suffix):
    path = transcode_audio(tmp_path / f"cut.{suffix}", generate_background_noise(10))
    os.truncate(path, path.stat().st_size // 2)
    read_audio(path)
    assert re.search(r"the last [45]\.\d s are missing", caplog.text)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["m4a", "aiff", "caf"])
def test_read_audio_warns_of_unreachable_trailing_data(tmp_path, caplog, suffix):
    path = transcode_audio(tmp_path / f"twice.{suffix}", generate_background_noise(20))
    path.write_bytes(path.read_bytes() * 2)
    read_audio(path)
    assert "bytes are unreadable" in caplog.text


@needs_ffmpeg
def test_commands_report_the_unreadable_duration_once(run_cli, tmp_path):
    content = bytearray(
        transcode_audio(tmp_path / "a.flac", generate_background_noise(20)).read_bytes()
    )
    content[100_000:200_000] = bytes(100_000)
    (tmp_path / "a.flac").write_bytes(content)
    for command in (["classify"], ["listen", "--input"]):
        result = run_cli(*command, tmp_path / "a.flac", "--json")
        assert json.loads(result.stdout.splitlines()[-1])["seconds"] == pytest.approx(20)
        assert result.stderr.count("s are unreadable") == 1


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp3", "aac", "flac", "ogg", "ts", "aiff", "mka"])
def test_open_input_ignores_rate_and_channels_for_known_formats(tmp_path, suffix):
    no_tag_options = ["-id3v2_version", "0"] if suffix == "mp3" else []
    path = transcode_audio(tmp_path / f"a.{suffix}", generate_background_noise(3), *no_tag_options)
    with open_pipe(path.read_bytes()) as pipe:
        for source in (pipe, path.rename(tmp_path / "unnamed")):
            start, *blocks = open_input(str(source), rate=48_000, channels=2)
            assert (start.rate, start.channels) == (RATE, 1)
            assert sum(len(block.samples) for block in blocks) == pytest.approx(3 * RATE, rel=0.05)


@pytest.mark.parametrize("gain", [1e-3, 1, 5])
def test_raw_pcm_is_read_only_if_a_rate_is_given(tmp_path, gain):
    path = tmp_path / "raw.wav"
    mp3_sync_word = b"\xff\xfb"
    path.write_bytes(mp3_sync_word + encode_pcm(generate_background_noise(5) * gain))
    _, *blocks = open_input(str(path), rate=RATE)
    assert sum(len(block.samples) for block in blocks) == 5 * RATE + 1
    with pytest.raises(EdgeAscError, match="give --rate"):
        read_audio(path)


@needs_ffmpeg
@pytest.mark.filterwarnings("error::av.error.UnusedOptionWarning")
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "aac", "ogg", "mka", "aiff", "ts"])
def test_read_audio_passes_no_unused_option_to_ffmpeg(tmp_path, suffix):
    options = ["-c:a", "pcm_mulaw"] if suffix == "wav" else []
    path = transcode_audio(tmp_path / f"a.{suffix}", generate_background_noise(2), *options)
    with open_pipe(path.read_bytes()) as pipe:
        for source in (path, pipe):
            samples, rate = read_audio(source)
            assert len(samples) / rate == pytest.approx(2, abs=0.2)
