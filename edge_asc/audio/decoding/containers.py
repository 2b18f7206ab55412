"""PyAV helpers that files and network streams share: opening, decoding and conversion to NumPy.

In this module a frame is an `av.AudioFrame`: the few milliseconds that one packet decodes to.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from av.audio.plane import AudioPlane
from av.audio.stream import AudioStream
from av.container import InputContainer

from edge_asc.audio.decoding.blocks import DecodedBlock
from edge_asc.audio.preprocessing import get_full_scale

_DEFAULT_OPTIONS = {
    # Playlists, concat scripts and SDP are excluded: FFmpeg would open the addresses in them.
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,aac,loas,ac3,eac3,aiff,caf,asf,amr,matroska,"
    "au,wv,ape,tta,avi,mpegts,mpeg,flv,mxf,dhav",
    # While opening a container, FFmpeg decodes part of each track to detect its format. This list
    # stops it from decoding video. Other audio codecs are fully described by their containers.
    "codec_whitelist": "aac,aac_latm,mp2,mp3float,ac3,eac3,flac,opus,libopus,vorbis,"
    "pcm_alaw,pcm_mulaw",
}
# Only the WAV demuxer reads these, and PyAV warns of every option that a demuxer leaves unused.
WAV_OPTIONS = {
    "ignore_length": "1",  # A recorder that streams or crashes leaves a wrong size in the header.
    "max_size": "16384",  # Bytes per packet. Larger packets are slow to probe.
}
_DTYPE_BY_FORMAT = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

# The seconds of audio that were lost just before a frame, and the frame.
GapAndFrame = tuple[float, av.AudioFrame]


def open_container(
    source: Any, options: dict[str, str], timeout: tuple[float, float] | None = None
) -> InputContainer:
    """Open a container, allowing only formats that cannot refer to other addresses.

    Args:
        source: A path, URL or file object.
        options: FFmpeg options, which must include "protocol_whitelist".
        timeout: The open timeout and the read timeout, in seconds.

    Returns:
        The container, which the caller closes.

    Raises:
        av.FFmpegError: The source cannot be opened, or its format is not allowed.
    """
    return av.open(source, "r", container_options=_DEFAULT_OPTIONS | options, timeout=timeout)


def find_audio_stream(container: InputContainer) -> AudioStream | None:
    """Return the main audio track, or None if there is none that has a decoder."""
    stream = container.streams.best("audio") or next(iter(container.streams.audio), None)
    return stream if isinstance(stream, AudioStream) and stream.codec_context else None


def decode_packet(packet: av.Packet, stream: AudioStream) -> list[av.AudioFrame] | None:
    """Return the frames in `packet`, or None if it is damaged."""
    try:
        return stream.decode(packet)
    except av.FFmpegError:
        return None


def join_frames(frames: Iterable[GapAndFrame], block_seconds: float) -> Iterator[DecodedBlock]:
    """Join short frames into blocks, in an FFmpeg FIFO, which saves many NumPy calls.

    Args:
        frames: Each frame, with the duration of the gap before it. Gaps become silence.
        block_seconds: The duration at which a block is complete.

    Yields:
        Blocks, which end early at a gap or a change of format.
    """
    fifo = av.AudioFifo()
    fifo_format = None
    for gap_seconds, frame in frames:
        rate = frame.sample_rate
        channel_count = frame.layout.nb_channels
        # A FIFO accepts one format. PyAV up to 18.1.0 crashes if the channel count changes.
        frame_format = (rate, channel_count, frame.format.name)
        if gap_seconds or frame_format != fifo_format:
            yield from _drain_fifo(fifo)
            for remaining_samples in range(round(gap_seconds * rate), 0, -rate):
                silence = np.zeros((min(rate, remaining_samples), channel_count), np.float32)
                yield DecodedBlock(silence, rate)
            fifo = av.AudioFifo()
            fifo_format = frame_format
        frame.pts = None  # Otherwise the FIFO rejects discontinuous timestamps.
        fifo.write(frame)
        if fifo.samples >= block_seconds * rate:
            yield from _drain_fifo(fifo)
    yield from _drain_fifo(fifo)


def _drain_fifo(fifo: av.AudioFifo) -> Iterator[DecodedBlock]:
    """Empty `fifo`, and yield its samples as one block if it had any."""
    frame = fifo.read()
    if frame:
        yield DecodedBlock(_convert_frame_to_array(frame), frame.sample_rate)


def _convert_frame_to_array(frame: av.AudioFrame) -> np.ndarray:
    """Return an FFmpeg frame's samples as (frames, channels) floats or signed PCM."""
    # `frame.planes` and `frame.to_ndarray` miscount the planes of eight or more channels.
    channel_count = frame.layout.nb_channels
    dtype = _DTYPE_BY_FORMAT[frame.format.packed.name]

    def read_plane(index: int, sample_count: int) -> np.ndarray:
        return np.frombuffer(AudioPlane(frame, index), dtype, sample_count)

    if frame.format.is_planar:
        planes = [read_plane(channel, frame.samples) for channel in range(channel_count)]
        samples = np.stack(planes).T
    else:
        samples = read_plane(0, frame.samples * channel_count).reshape(-1, channel_count)
    if dtype == "u1":
        return (samples ^ 0x80).view(np.int8)
    if dtype == "i8":
        return samples / get_full_scale(samples.dtype)
    return samples
