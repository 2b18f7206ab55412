"""Audio sources for the `--input` option: a file, a pipe or a network stream."""

import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from edge_asc.audio.decoding.byte_stream import ByteStream
from edge_asc.audio.decoding.wav import PcmFormat
from edge_asc.audio.files import create_audio_reader, open_audio
from edge_asc.audio.sources import events
from edge_asc.audio.sources.events import BLOCK_SECONDS, AudioBlock, AudioSource, StreamStart
from edge_asc.audio.urls import is_url
from edge_asc.utils.errors import EdgeAscError

PIPE_STALL_SECONDS = 10.0  # A pipe's writer may send bursts several seconds apart.

_PIPE_STALL_REASON = "nothing is arriving on the pipe; check the program that writes to it"


def is_live_input(location: str) -> bool:
    """Return whether `location` is a URL, a pipe or a character device, instead of a file."""
    if is_url(location) or location == "-":
        return True
    return Path(location).is_fifo() or Path(location).is_char_device()


def open_input(
    location: str,
    *,
    rate: int | None = None,
    channels: int | None = None,
    password: str | None = None,
    wait: bool = False,
    paced: bool = False,
) -> AudioSource:
    """Create a source for a file, a pipe or a network stream.

    Args:
        location: A path, a URL, or "-" for standard input.
        rate: The sample rate in Hz of raw 16-bit PCM. Ignored for data that has a header.
        channels: The channel count of raw PCM. The default is 1.
        password: The password of a network stream.
        wait: Whether to retry a network stream that is unavailable at the start.
        paced: Whether to play a file in real time, instead of as fast as possible.

    Returns:
        The source. It opens the input when it is first iterated, and may raise EdgeAscError then.

    Raises:
        EdgeAscError: `location` is an invalid or unsupported URL.
    """
    if is_url(location):
        from edge_asc.audio.sources.network import open_network_stream

        return open_network_stream(location, password, wait)
    raw_format = PcmFormat(rate, channels or 1) if rate else None
    if is_live_input(location):
        source = _read_pipe(Path(location), raw_format)
        return events.read_in_background(source, PIPE_STALL_SECONDS, _PIPE_STALL_REASON)
    return _play_file(Path(location), raw_format, paced)


def _read_pipe(path: Path, raw_format: PcmFormat | None) -> AudioSource:
    with closing(ByteStream(path)) as stream:
        if stream.is_terminal:
            raise EdgeAscError(
                "the input is a terminal",
                "pipe audio in: arecord -f dat | edge-asc listen --input -",
            )
        audio = create_audio_reader(stream, raw_format, BLOCK_SECONDS)
        yield StreamStart(stream.name, audio.rate, audio.channels)
        yield from events.timestamp_blocks(audio.iterate_blocks(), audio.rate, time.monotonic())


def _play_file(path: Path, raw_format: PcmFormat | None, paced: bool) -> AudioSource:
    with open_audio(path, raw_format) as audio:
        start = StreamStart(str(path), audio.rate, audio.channels)
        yield from play_recordings([(start, audio.iterate_blocks())], paced)


def play_recordings(
    recordings: Iterable[tuple[StreamStart, Iterable[np.ndarray]]], paced: bool
) -> AudioSource:
    """Play recordings one after another, timestamped as if playback started now.

    Args:
        recordings: For each, its format and its (frames, channels) arrays.
        paced: Whether to yield blocks of `BLOCK_SECONDS` in real time, instead of without delay.

    Yields:
        A `StreamStart` for each recording, then its blocks.
    """
    start_unix_time = time.time()
    start_monotonic_time = time.monotonic()
    position_seconds = 0.0
    for start, arrays in recordings:
        yield start
        block_length = round(start.rate * BLOCK_SECONDS)
        for array in arrays:
            blocks = [array]
            if paced:
                blocks = np.split(array, range(block_length, len(array), block_length))
            for samples in blocks:
                position_seconds += len(samples) / start.rate
                if paced:
                    time.sleep(max(0.0, start_monotonic_time + position_seconds - time.monotonic()))
                yield AudioBlock(samples, start_unix_time + position_seconds)
