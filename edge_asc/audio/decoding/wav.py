"""Decoding and encoding of WAV and raw PCM, for files and pipes.

The data size in a WAV header is verified against the bytes that follow, because it is often too
small: a recorder lost power before updating it, a program wrote to a pipe, or data passed 4 GiB.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from edge_asc.audio.decoding.audiomoth import expand_silent_runs, is_audiomoth_header
from edge_asc.audio.decoding.blocks import DecodedBlock, DecodeErrors
from edge_asc.audio.decoding.byte_stream import ByteStream

_FORMAT_TAG_PCM = 1
_FORMAT_TAG_FLOAT = 3
_FORMAT_TAG_EXTENSIBLE = 0xFFFE
_SAMPLE_WIDTHS_BY_TAG = {_FORMAT_TAG_PCM: (1, 2, 3, 4), _FORMAT_TAG_FLOAT: (4, 8)}
_MAX_METADATA_BYTES = 32 << 20
MAX_METADATA_CHUNKS = 256
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000  # Writers that cannot know the size declare this or more.
_SIZE_MODULUS = 1 << 32
_CHUNK_HEADER = re.compile(rb"\w[\w ]{3}...\0", re.DOTALL)  # An ID, and a size under 16 MiB.
_APPENDED_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")  # Tag editors append these with no chunk.
_ID3V1_TAG_BYTES = 128
_COMPRESSED_BLOCK_BYTES = 4096
_MAX_BLOCK_BYTES = 1 << 20
_MIN_REPORTED_LOSS_SECONDS = 0.1


class PcmFormat(NamedTuple):
    """The layout of uncompressed, interleaved, little-endian samples.

    Attributes:
        rate: The sample rate in Hz.
        channels: The channel count.
        width: Bytes per sample.
        is_float: Whether samples are IEEE floats instead of integers.
        padding_bits: The number of unused high bits in each sample.
    """

    rate: int
    channels: int
    width: int = 2
    is_float: bool = False
    padding_bits: int = 0

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of each channel."""
        return self.channels * self.width

    def compute_block_bytes(self, seconds: float) -> int:
        """Return the size of `seconds` of audio in whole frames, from one frame up to 1 MiB."""
        frame_count = min(round(self.rate * seconds), _MAX_BLOCK_BYTES // self.frame_bytes)
        return max(frame_count, 1) * self.frame_bytes

    def decode_chunks(self, chunks: Iterable[bytes]) -> Iterator[DecodedBlock]:
        """Decode consecutive `chunks` of any size. An incomplete final frame is dropped."""
        pending = b""
        for chunk in chunks:
            pending += chunk
            complete_bytes = len(pending) - len(pending) % self.frame_bytes
            if complete_bytes:
                samples = self._decode_samples(pending[:complete_bytes])
                yield DecodedBlock(samples.reshape(-1, self.channels), self.rate)
                pending = pending[complete_bytes:]

    def _decode_samples(self, data: bytes) -> np.ndarray:
        """Convert whole samples to a flat array of floats or signed PCM. 24 bits become int32."""
        if self.width == 1:  # 8-bit WAV is unsigned.
            return (np.frombuffer(data, np.uint8) ^ 0x80).view(np.int8)
        if self.width == 3:
            # Each sample is read as four bytes. The shift drops the byte of the next sample.
            return np.ndarray(len(data) // 3, "<i4", data + b"\0", strides=(3,)) << 8
        samples = np.frombuffer(data, f"<{'f' if self.is_float else 'i'}{self.width}")
        return samples << self.padding_bits if self.padding_bits else samples


class WavHeader(NamedTuple):
    """The part of a WAV before its samples.

    Attributes:
        header_bytes: The offset of the first sample.
        format_chunk: The body of the "fmt " chunk.
        data_bytes: The declared size of the samples, which may be wrong.
    """

    header_bytes: int
    format_chunk: bytes
    data_bytes: int

    def parse_pcm_format(self) -> PcmFormat | None:
        """Return the sample layout, or None for any other encoding, such as mu-law or ADPCM."""
        tag, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", self.format_chunk)
        encoding = tag
        if tag == _FORMAT_TAG_EXTENSIBLE:
            encoding = int.from_bytes(self.format_chunk[24:26], "little")
        width = frame_bytes // max(channels, 1)
        is_supported = width in _SAMPLE_WIDTHS_BY_TAG.get(encoding, ())
        if not (rate and is_supported and width * channels == frame_bytes and bits <= 8 * width):
            return None
        # `arecord -f S24_LE` stores 24 bits in the low bytes of 32.
        is_s24_le = tag == _FORMAT_TAG_PCM and width == 4 and bits == 24
        return PcmFormat(
            rate=rate,
            channels=channels,
            width=width,
            is_float=encoding == _FORMAT_TAG_FLOAT,
            padding_bits=8 if is_s24_le else 0,
        )


def has_wav_signature(prefix: bytes) -> bool:
    """Return whether the first 12 bytes of a file are those of a WAV or an RF64 file."""
    return prefix[:4] in (b"RIFF", b"RF64", b"BW64") and prefix[8:12] == b"WAVE"


def peek_wav_header(stream: ByteStream) -> WavHeader | None:
    """Parse the WAV header at the stream's position without consuming it; None if not valid."""
    if not has_wav_signature(stream.peek(12)):
        return None
    offset = 12
    format_chunk = b""
    rf64_data_bytes = None
    for _ in range(MAX_METADATA_CHUNKS):
        if offset > _MAX_METADATA_BYTES:
            break
        body_offset = offset + 8
        chunk_header = stream.peek(body_offset)[offset:]
        if len(chunk_header) < 8:
            break
        chunk_id, size = struct.unpack("<4sI", chunk_header)
        if chunk_id == b"data" and len(format_chunk) >= 16:
            data_bytes = rf64_data_bytes or size
            return WavHeader(body_offset, format_chunk, data_bytes)
        if not _CHUNK_HEADER.match(chunk_header):
            break
        body = stream.peek(body_offset + size)[body_offset:]
        if chunk_id == b"fmt ":
            format_chunk = body
        elif chunk_id == b"ds64":
            rf64_data_bytes = int.from_bytes(body[8:16], "little")
        offset = body_offset + size + size % 2
    return None


def decode_wav(
    stream: ByteStream, block_seconds: float, errors: DecodeErrors
) -> Iterator[DecodedBlock]:
    """Decode one or more concatenated WAVs. Compressed encodings are passed to FFmpeg.

    Args:
        stream: Positioned at a WAV header. It is consumed to its end.
        block_seconds: The approximate duration of each block.
        errors: Updated with any audio that is missing or undecodable.

    Yields:
        The decoded blocks.
    """
    while header := peek_wav_header(stream):
        header_data = stream.read(header.header_bytes)
        pcm_format = header.parse_pcm_format()
        if pcm_format:
            block_bytes = pcm_format.compute_block_bytes(block_seconds)
            data = _read_data(stream, header, block_bytes, errors)
            if is_audiomoth_header(header_data) and pcm_format.frame_bytes == 2:
                data = expand_silent_runs(data, header.header_bytes, block_bytes)
            yield from pcm_format.decode_chunks(data)
        else:
            from edge_asc.audio.decoding.containers import WAV_OPTIONS
            from edge_asc.audio.decoding.ffmpeg import decode_byte_chunks

            data = _read_data(stream, header, _COMPRESSED_BLOCK_BYTES, errors)
            chunks = chain([header_data], data)
            yield from decode_byte_chunks(chunks, block_seconds, errors, **WAV_OPTIONS)
    errors.unread_bytes += stream.skip_to_end()


def _read_data(
    stream: ByteStream, header: WavHeader, block_bytes: int, errors: DecodeErrors
) -> Iterator[bytes]:
    """Yield the sample bytes, leaving `stream` at its end or at the next WAV header."""
    remaining_bytes = header.data_bytes
    while True:
        while remaining_bytes and (chunk := stream.read(min(remaining_bytes, block_bytes))):
            remaining_bytes -= len(chunk)
            yield chunk
        if remaining_bytes:
            break
        if _skip_trailing_metadata(stream, has_padding=header.data_bytes % 2 == 1):
            return
        # The declared size was too small. If it overflowed, the data ends 4 GiB later.
        remaining_bytes = _SIZE_MODULUS
    bytes_per_second = int.from_bytes(header.format_chunk[8:12], "little")
    missing_seconds = remaining_bytes / max(1, bytes_per_second)
    is_truncated = remaining_bytes <= header.data_bytes < _MIN_PLACEHOLDER_SIZE
    if is_truncated and missing_seconds > _MIN_REPORTED_LOSS_SECONDS:
        errors.missing_seconds += missing_seconds


def _skip_trailing_metadata(stream: ByteStream, has_padding: bool) -> bool:
    """If only metadata precedes the end of the stream or the next WAV, skip it and return True.

    Samples can resemble one chunk header by chance, but not a consistent sequence of chunks.
    """
    offset = 0
    for _ in range(MAX_METADATA_CHUNKS):
        # A pad byte should follow a chunk of odd size, but some writers omit it.
        if has_padding and stream.peek(offset + 1)[offset:] == b"\0":
            offset += 1
        prefix = stream.peek(offset + 12)[offset:]
        if not prefix or has_wav_signature(prefix):
            stream.read(offset)
            return True
        if _APPENDED_TAG.match(prefix):
            stream.skip_to_end()
            return True
        if prefix.startswith(b"TAG"):
            size = _ID3V1_TAG_BYTES
        elif _CHUNK_HEADER.match(prefix):
            size = 8 + int.from_bytes(prefix[4:8], "little")
        else:
            break
        offset += size
        has_padding = size % 2 == 1
        if offset > _MAX_METADATA_BYTES or len(stream.peek(offset)) < offset:
            break
    return False


def encode_24_bit(samples: np.ndarray) -> bytes:
    """Encode floats with full scale 1 as little-endian 24-bit PCM. NaN becomes 0; peaks clip."""
    scaled = np.rint(np.nan_to_num(samples).clip(-1, 1 - 2.0**-23) * 2.0**23)
    return scaled.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()


def build_wav_header(pcm_format: PcmFormat, data_bytes: int) -> bytes:
    """Return the 44-byte header of a WAV with `data_bytes` bytes of integer samples."""
    format_body = struct.pack(
        "<HHIIHH",
        _FORMAT_TAG_PCM,
        pcm_format.channels,
        pcm_format.rate,
        pcm_format.rate * pcm_format.frame_bytes,
        pcm_format.frame_bytes,
        8 * pcm_format.width,
    )
    chunks = struct.pack("<4sI", b"fmt ", len(format_body)) + format_body
    chunks += struct.pack("<4sI", b"data", data_bytes)
    return struct.pack("<4sI4s", b"RIFF", 4 + len(chunks) + data_bytes, b"WAVE") + chunks
