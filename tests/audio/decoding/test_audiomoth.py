"""Tests of the expansion of an AudioMoth's triggered recordings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from more_itertools import sliced

from edge_asc.audio.decoding.audiomoth import expand_silent_runs
from edge_asc.audio.files import read_audio
from edge_asc.utils.errors import EdgeAscError
from tests.support.recorders import build_audiomoth_chunk, get_header_size, write_recorder_wav

INFO_CHUNK = build_audiomoth_chunk("21:30:00 14/03/2026 (UTC)")
PADDING = bytes(-get_header_size(INFO_CHUNK) % 512)
AUDIO_BLOCK = np.arange(256, dtype="<i2").tobytes()


def encode_run(block_count):
    """Return the 512-byte block by which an AudioMoth encodes `block_count` silent blocks."""
    bits = [1 if bit == "1" else -1 for bit in reversed(f"{block_count:032b}")]
    return np.array(bits, "<i2").tobytes().ljust(512, b"\0")


@given(st.lists(st.integers(0, 40)), st.integers(22, 600), st.integers(1, 3000))
def test_expansion_is_independent_of_chunk_and_header_size(runs, header_samples, chunk_bytes):
    padding = bytes(-2 * header_samples % 512)
    encoded = padding + b"".join(encode_run(run) if run else AUDIO_BLOCK for run in runs) + b"ab"
    expected = padding + b"".join(bytes(512 * run) or AUDIO_BLOCK for run in runs) + b"ab"
    chunks = expand_silent_runs(sliced(encoded, chunk_bytes), 2 * header_samples, 1000)
    assert b"".join(chunks) == expected


def test_triggered_recording_decodes_like_its_expansion(tmp_path):
    def decode_around(middle):
        pcm = PADDING + AUDIO_BLOCK * 3 + middle + AUDIO_BLOCK
        return read_audio(write_recorder_wav(tmp_path / "T.WAV", INFO_CHUNK, pcm=pcm))[0]

    np.testing.assert_array_equal(decode_around(encode_run(700)), decode_around(bytes(700 * 512)))


def test_only_complete_encoded_blocks_of_an_audiomoth_are_expanded(tmp_path):
    other_recorder = write_recorder_wav(tmp_path / "a.wav", pcm=bytes(468) + encode_run(9))
    assert len(read_audio(other_recorder)[0]) == 234 + 256
    quiet_audio = PADDING + encode_run(9)[:-2] + b"\1\0"
    path = write_recorder_wav(tmp_path / "b.wav", INFO_CHUNK, pcm=quiet_audio)
    assert len(read_audio(path)[0]) == len(quiet_audio) // 2


def test_impossibly_long_run_is_reported_as_damage(tmp_path):
    path = write_recorder_wav(tmp_path / "T.WAV", INFO_CHUNK, pcm=PADDING + encode_run(2**31))
    with pytest.raises(EdgeAscError, match="damaged"):
        read_audio(path)
