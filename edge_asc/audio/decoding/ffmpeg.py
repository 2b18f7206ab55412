"""Decoding of files and pipes with FFmpeg, including concatenated Ogg and FLAC files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from av.container import InputContainer

from edge_asc.audio.decoding.blocks import DecodedBlock, DecodeErrors, UndecodableError
from edge_asc.audio.decoding.byte_stream import ByteStream
from edge_asc.audio.decoding.containers import join_frames, open_container
from edge_asc.audio.decoding.recovery import decode_frames_with_gaps

# By file signature, the bytes that start each link of a chain of concatenated files.
_LINK_MARKERS = {
    b"OggS": b"OggS\0\2" + bytes(8),  # A beginning-of-stream page at sample 0.
    b"fLaC": b"fLaC\0\0\0\x22",  # The signature and the header of the STREAMINFO block.
}
_OGG_DATA_PAGE_MARKER = b"OggS\0\0"
_PIPE_SEARCH_BYTES = 1 << 12
_FILE_SEARCH_BYTES = 1 << 15


def decode_with_ffmpeg(
    stream: ByteStream, block_seconds: float, errors: DecodeErrors
) -> Iterator[DecodedBlock]:
    """Decode any allowed container format.

    Args:
        stream: The encoded bytes, from their start.
        block_seconds: The approximate duration of each block.
        errors: Updated with any audio that is missing or undecodable.

    Yields:
        The decoded blocks, with silence in place of damaged parts.

    Raises:
        UndecodableError: The format is unknown or not allowed.
        OSError: Reading from the disk failed.
    """
    if stream.peek(4) in _LINK_MARKERS:
        yield from _decode_chain(stream, block_seconds, errors)
    elif stream.is_file:
        url = f"file:{stream.path}"  # Otherwise FFmpeg reads the text before a colon as a protocol.
        container = _open_local_container(url)
        if container.format.name == "aac":  # Its parser hides how many bytes were damaged.
            container.close()
            container = _open_local_container(url, fflags="+noparse+nofillin")
        with container:
            frames = decode_frames_with_gaps(container, stream.path, errors)
            yield from join_frames(frames, block_seconds)
    else:
        yield from decode_byte_chunks(stream.iterate_chunks(), block_seconds, errors)


def read_container_tags(path: Path) -> dict[str, str]:
    """Return a file's metadata tags, and raise UndecodableError if it cannot be opened."""
    with _open_local_container(f"file:{path}") as container:
        return dict(container.metadata)


def decode_byte_chunks(
    chunks: Iterable[bytes], block_seconds: float, errors: DecodeErrors, **options: str
) -> Iterator[DecodedBlock]:
    """Decode one container without seeking.

    Args:
        chunks: The encoded bytes. All are consumed.
        block_seconds: The approximate duration of each block.
        errors: Updated with any audio that is undecodable, and any bytes that FFmpeg leaves unread.
        **options: Options for the demuxer.

    Yields:
        The decoded blocks.

    Raises:
        UndecodableError: The format is unknown or not allowed.
    """
    reader = _ChunkReader(chunks)
    with _open_local_container(reader, **options) as container:
        yield from join_frames(decode_frames_with_gaps(container, None, errors), block_seconds)
    errors.unread_bytes += sum(len(chunk) for chunk in reader.chunks)


def _decode_chain(
    stream: ByteStream, block_seconds: float, errors: DecodeErrors
) -> Iterator[DecodedBlock]:
    """Decode concatenated Ogg or FLAC files separately, because FFmpeg stops at a format change."""
    marker = _LINK_MARKERS[stream.peek(4)]
    while stream.peek(1):
        link_offset = stream.position
        link_chunks = _read_link(stream, marker)
        try:
            yield from decode_byte_chunks(link_chunks, block_seconds, errors)
        except UndecodableError:
            for _ in link_chunks:  # Skip to the next link.
                pass
            is_only_link = link_offset == 0 and not stream.peek(1)
            if is_only_link:
                raise
            errors.unread_bytes += stream.position - link_offset


def _read_link(stream: ByteStream, marker: bytes) -> Iterator[bytes]:
    """Yield the bytes from the current position up to the next `marker` or the end."""
    search_bytes = _FILE_SEARCH_BYTES if stream.is_file else _PIPE_SEARCH_BYTES
    # An Ogg with video starts with one marker for each track, so all of those are passed first.
    data_page_offset = stream.peek(_PIPE_SEARCH_BYTES).find(_OGG_DATA_PAGE_MARKER)
    yield stream.read(max(data_page_offset, 1))
    while window := stream.peek(search_bytes + len(marker)):
        marker_offset = window.find(marker)
        if marker_offset == 0:
            return
        yield stream.read(marker_offset if marker_offset > 0 else search_bytes)


class _ChunkReader:
    """Adapts an iterable of bytes to the file interface that PyAV reads."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.chunks = iter(chunks)
        self._pending = b""

    def read(self, count: int) -> bytes:
        """Return at most `count` bytes of the current chunk, or b"" after the last chunk."""
        data = self._pending or next(self.chunks, b"")
        self._pending = data[count:]
        return data[:count]


def _open_local_container(source: str | _ChunkReader, **options: str) -> InputContainer:
    """Open a container without network access, or raise UndecodableError."""
    try:
        return open_container(source, {"protocol_whitelist": "file"} | options)
    except av.FFmpegError as error:
        raise UndecodableError from error
