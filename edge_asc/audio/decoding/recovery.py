"""Decoding of a container past damaged data, with the duration of each gap measured.

In this module a frame is an `av.AudioFrame`: the few milliseconds that one packet decodes to.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from edge_asc.audio.decoding.blocks import DecodeErrors
from edge_asc.audio.decoding.containers import GapAndFrame, decode_packet, find_audio_stream

_FORMATS_WITHOUT_TIMESTAMPS = {"mp3", "aac", "loas", "ac3", "eac3", "amr"}
# Timestamps that count samples reveal the smallest gap. Others have jitter, as cameras' do.
_FORMATS_WITH_EXACT_TIMESTAMPS = {"flac", "ogg"}
_FORMATS_WITH_DECLARED_DURATION = {"flac", "mov", "aiff", "wv"}
_FORMATS_WITH_DECLARED_SIZE = {"aiff", "caf", "w64", "au"}
_MIN_GAP_SECONDS = 0.06
_MAX_JITTER_SECONDS = 0.3
# A larger total in one file means that a clock was adjusted, and would take minutes to fill.
_MAX_TOTAL_GAP_SECONDS = 6 * 3600
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_CHUNK_ID = re.compile(rb"[A-Za-z_(][\w) ]{3}")
# In an intact file, tags or an index may follow the audio, up to these sizes.
_MAX_TAG_BYTES = 100_000
_MAX_INDEX_FRACTION = 0.1
_PCM_SAMPLES_PER_PACKET = 4096


def decode_frames_with_gaps(
    container: InputContainer, path: Path | None, errors: DecodeErrors
) -> Iterator[GapAndFrame]:
    """Decode the main audio track, skipping damaged packets.

    Args:
        container: An open container.
        path: Its file, or None for a pipe. A file is also checked for data after the last packet.
        errors: Updated with any audio that is lost.

    Yields:
        Each frame, with the seconds of audio that were lost just before it.

    Raises:
        OSError: Reading from the disk failed.
    """
    stream = find_audio_stream(container)
    if not stream:
        return
    gap_detector = (
        _ByteOffsetGapDetector()
        if _get_format_name(container) in _FORMATS_WITHOUT_TIMESTAMPS
        else _TimestampGapDetector(container, stream)
    )
    position_seconds = 0.0
    end_offset = 0  # The byte offset after the last packet that was decoded.
    for packet in _demux_past_damage(container, stream):
        frames = decode_packet(packet, stream)
        gap_seconds = gap_detector.measure_gap(packet, frames, position_seconds)
        if errors.replaced_seconds + gap_seconds > _MAX_TOTAL_GAP_SECONDS:
            gap_seconds = 0.0
        for frame in frames or ():
            # A leading gap is not damage in a video, whose audio may start late.
            if position_seconds or len(container.streams) == 1:
                errors.replaced_seconds += gap_seconds
            position_seconds += gap_seconds + frame.samples / frame.sample_rate
            yield gap_seconds, frame
            gap_seconds = 0.0
        packet_offset = packet.pos
        if frames is not None and packet_offset is not None:
            end_offset = packet_offset + packet.size

    trailing_bytes = 0
    if path and end_offset:
        if _has_undeclared_pcm(container, stream, path, end_offset):
            yield from _decode_trailing_pcm(path, end_offset, stream)
        else:
            trailing_bytes = path.stat().st_size - end_offset
    _record_lost_ending(container, stream, position_seconds, end_offset, trailing_bytes, errors)


def _get_format_name(container: InputContainer) -> str:
    """Return the first of the demuxer's comma-separated names, such as "mov"."""
    return container.format.name.partition(",")[0]


def _demux_past_damage(container: InputContainer, stream: AudioStream) -> Iterator[av.Packet]:
    """Yield all packets. FFmpeg fails after 64 KiB of damage, but resumes when called again."""
    max_attempts = 1000 + max(container.size or 0, 0) // 4096
    for _ in range(max_attempts):
        try:
            yield from container.demux(stream)
            return
        except av.FFmpegError as error:
            if isinstance(error, OSError) and not isinstance(error, BlockingIOError):
                raise  # An I/O error is not damage to the data.


def _record_lost_ending(
    container: InputContainer,
    stream: AudioStream,
    decoded_seconds: float,
    decoded_bytes: int,
    trailing_bytes: int,
    errors: DecodeErrors,
) -> None:
    """Update `errors` if decoding stopped well before the declared duration or the file's end."""
    declared_seconds = float((stream.duration or 0) * (stream.time_base or 0))
    missing_seconds = declared_seconds - decoded_seconds
    declares_duration = _get_format_name(container) in _FORMATS_WITH_DECLARED_DURATION
    max_trailing_bytes = max(_MAX_TAG_BYTES, _MAX_INDEX_FRACTION * decoded_bytes)
    if decoded_seconds and declares_duration and missing_seconds > 1:
        errors.missing_seconds += missing_seconds
    elif len(container.streams) == 1 and trailing_bytes > max_trailing_bytes:
        errors.unread_bytes += trailing_bytes


def _has_undeclared_pcm(
    container: InputContainer, stream: AudioStream, path: Path, end_offset: int
) -> bool:
    """Return whether any bytes after `end_offset` are PCM samples instead of a metadata chunk."""
    if _get_format_name(container) not in _FORMATS_WITH_DECLARED_SIZE:
        return False
    if not stream.codec_context.name.startswith("pcm_"):
        return False
    with path.open("rb") as file:
        file.seek(end_offset)
        return not _CHUNK_ID.match(file.read(12).lstrip(b"\0"))


def _decode_trailing_pcm(path: Path, offset: int, stream: AudioStream) -> Iterator[GapAndFrame]:
    """Decode the samples from `offset` to the end of a file whose declared size is too small."""
    codec = stream.codec_context
    bits_match = re.search(r"\d+", codec.name)  # As in pcm_s24be. A-law and mu-law have 8 bits.
    sample_bytes = int(bits_match[0]) // 8 if bits_match else 1
    block_align = codec.layout.nb_channels * sample_bytes
    with path.open("rb") as file:
        file.seek(offset)
        codec.flush_buffers()
        while True:
            data = file.read(_PCM_SAMPLES_PER_PACKET * block_align)
            if len(data) < max(block_align, 8):
                return
            packet = av.Packet(data[: len(data) - len(data) % block_align])
            for frame in codec.decode(packet):
                yield 0.0, frame


class _TimestampGapDetector:
    """Measures gaps from timestamps. A backward jump marks the start of a concatenated file."""

    def __init__(self, container: InputContainer, stream: AudioStream) -> None:
        format_name = _get_format_name(container)
        is_exact = format_name in _FORMATS_WITH_EXACT_TIMESTAMPS
        self._tolerance_seconds = _MIN_GAP_SECONDS if is_exact else _MAX_JITTER_SECONDS
        # The timestamp that corresponds to position 0 of the output.
        self._origin_seconds: float | None = None
        if format_name == "flac" and stream.duration:  # Its first packets may be the damaged ones.
            self._origin_seconds = 0.0
        elif container.start_time is not None:
            self._origin_seconds = container.start_time / av.time_base

    def measure_gap(
        self, packet: av.Packet, frames: list[av.AudioFrame] | None, position_seconds: float
    ) -> float:
        """Return the seconds lost between the output so far and `frames`."""
        timestamp = frames[0].time if frames else None
        if timestamp is None:
            return 0.0
        if self._origin_seconds is not None:
            gap_seconds = timestamp - self._origin_seconds - position_seconds
            if -1 < gap_seconds < _MAX_TOTAL_GAP_SECONDS:
                return gap_seconds if gap_seconds > self._tolerance_seconds else 0.0
        self._origin_seconds = timestamp - position_seconds
        return 0.0


class _ByteOffsetGapDetector:
    """Estimates gaps from the bytes that gave no audio, at the mean bit rate of the others."""

    def __init__(self) -> None:
        self._decoded_bytes = 0
        self._decoded_seconds = 0.0
        self._expected_offset: int | None = None  # Of the next packet, if nothing is lost.

    def measure_gap(
        self, packet: av.Packet, frames: list[av.AudioFrame] | None, position_seconds: float
    ) -> float:
        """Return the seconds lost between the previous decoded packet and `packet`."""
        offset = packet.pos
        if offset is None:
            return 0.0
        if not frames:
            # An ID3 tag between concatenated files is not damage, and may hold a large image.
            tag = _ID3_HEADER.search(bytes(packet))
            if tag:
                tag_end = tag.end() + _decode_syncsafe_integer(tag[1])
                self._expected_offset = offset + max(packet.size, tag_end)
            return 0.0
        expected_offset = offset if self._expected_offset is None else self._expected_offset
        self._expected_offset = max(expected_offset, offset + packet.size)
        self._decoded_bytes += packet.size
        self._decoded_seconds += frames[0].samples / frames[0].sample_rate
        gap_seconds = (offset - expected_offset) * self._decoded_seconds / self._decoded_bytes
        return gap_seconds if gap_seconds > _MIN_GAP_SECONDS else 0.0


def _decode_syncsafe_integer(data: bytes) -> int:
    """Decode ID3's big-endian integer with seven bits per byte."""
    return sum(byte << 7 * index for index, byte in enumerate(reversed(data)))
