"""Pipes as audio sources: decoding, stalls and timestamps."""

import os
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import EdgeAscError
from edge_asc.audio.decoding import byte_stream
from edge_asc.audio.preprocessing import get_full_scale
from edge_asc.audio.sources import events as source_events
from edge_asc.audio.sources import inputs
from edge_asc.audio.sources.events import AudioBlock, SourceUnavailable, StreamStart
from edge_asc.audio.sources.inputs import open_input
from tests.support.signals import encode_pcm, encode_wav, generate_scene_audio
from tests.support.transcoding import open_pipe


def read_pipe_events(data, rate=None, channels=None, chunk_bytes=1 << 16):
    with open_pipe(data, chunk_bytes) as path:
        return list(open_input(str(path), rate=rate, channels=channels))


def concatenate_samples(events):
    """Return the samples of all audio blocks in `events`, scaled to full scale 1."""
    samples = np.concatenate([event.samples for event in events if isinstance(event, AudioBlock)])
    return samples / get_full_scale(samples.dtype)


@given(
    encoding=st.sampled_from(["u8", "s16", "s24", "s32", "f32", "f64"]),
    channels=st.integers(1, 5),
    frames=st.integers(1, 9000),
    length=st.sampled_from([None, 0, 8, 0x80000000, 0xFFFFFFFF]),
    extensible=st.booleans(),
    chunk_bytes=st.integers(7, 5000),
)
def test_pipe_decodes_wav_with_any_write_size_and_declared_length(
    encoding, channels, frames, length, extensible, chunk_bytes
):
    samples = np.random.default_rng(frames).uniform(-0.9, 0.9, (frames, channels))
    data = encode_wav(samples, 8000, encoding, length, extensible, extra=b"LIST\3\0\0\0abc\0")
    events = read_pipe_events(data, rate=44_100, chunk_bytes=chunk_bytes)
    assert (events[0].rate, events[0].channels) == (8000, channels)
    assert np.abs(concatenate_samples(events) - samples).max() < (
        0.01 if encoding == "u8" else 1e-4
    )


def test_pipe_drops_only_an_incomplete_final_frame_of_raw_pcm():
    samples = np.stack(
        [generate_scene_audio("bus", 1.2), generate_scene_audio("park", 1.2)], axis=1
    )
    events = read_pipe_events(encode_pcm(samples) + b"\1\2\3", 16_000, 2, chunk_bytes=999)
    assert [len(event.samples) for event in events[1:]] == [8000, 8000, 3200]
    np.testing.assert_allclose(concatenate_samples(events), samples, atol=1e-4)


def test_pipe_scales_24_bit_samples_stored_in_32_bits():
    header = bytearray(encode_wav(np.zeros(0), encoding="s32"))
    header[34] = 24  # Bits per sample.
    events = read_pipe_events(bytes(header) + struct.pack("<2I", 0x400000, 0xC00000))
    assert concatenate_samples(events).ravel().tolist() == [0.5, -0.5]


def create_corrupted_wav(offset, value):
    """Return a short WAV file whose bytes at `offset` are overwritten by `value`."""
    data = encode_wav(generate_scene_audio("bus", 0.1))
    return data[:offset] + value + data[offset + len(value) :]


@pytest.mark.parametrize(
    ("data", "rate", "message"),
    [
        (b"", 16_000, "empty"),
        (bytes(999), None, "give --rate and --channels"),
        (b"fLaC" + bytes(999), 16_000, "is not audio"),
        (b"ID3\4" + bytes(999), None, "is not audio"),
        (encode_wav(np.zeros(9))[:30], None, "damaged"),
        (create_corrupted_wav(16, b"\xff\xff\xff\x7f"), None, "damaged"),
        (create_corrupted_wav(20, b"\x77\x77"), None, "contains no audio"),
        (create_corrupted_wav(22, b"\0\0"), None, "contains no audio"),
        (create_corrupted_wav(24, bytes(4)), None, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pipe_reports_the_cause_of_undecodable_input(data, rate, message):
    with pytest.raises(EdgeAscError, match=message):
        read_pipe_events(data, rate)


def test_stalled_pipe_yields_source_unavailable_then_a_new_stream_start(monkeypatch):
    monkeypatch.setattr(inputs, "PIPE_STALL_SECONDS", 0.5)
    monkeypatch.setattr(byte_stream, "_PARTIAL_READ_TIMEOUT_SECONDS", 0.01)
    reader, writer = os.pipe()
    os.write(writer, b"\1\0" * 4100)
    source = open_input(f"/dev/fd/{reader}", rate=8000)
    assert [type(next(source)) for _ in range(4)] == [
        StreamStart,
        AudioBlock,
        AudioBlock,
        SourceUnavailable,
    ]
    os.write(writer, b"\2\0" * 4000)
    os.close(writer)
    start, block = source
    os.close(reader)
    assert isinstance(start, StreamStart)
    assert set(block.samples.ravel()) == {2}


@pytest.mark.parametrize(
    ("block_interval_seconds", "expected_seconds"),
    [(0.0, 5000.0), (0.4999, 4999.0), (0.5001, 5001.0)],
    ids=["faster than real time", "live with a fast clock", "live with a slow clock"],
)
def test_timestamp_blocks_uses_arrival_time_only_for_a_live_writer(
    monkeypatch, block_interval_seconds, expected_seconds
):
    now = [0.0]
    fake_time = SimpleNamespace(monotonic=lambda: now[0], time=lambda: 1e9 + now[0])
    monkeypatch.setattr(source_events, "time", fake_time)

    def generate_blocks():
        for _ in range(10_000):
            now[0] += block_interval_seconds
            yield np.empty((4, 1))

    *_, last_block = source_events.timestamp_blocks(generate_blocks(), rate=8, start_time=0.0)
    assert last_block.time - 1e9 == pytest.approx(expected_seconds, abs=0.001)
