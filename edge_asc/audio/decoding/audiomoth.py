"""Expansion of the run-length encoded silence in an AudioMoth's triggered recordings (T.WAV).

While no sound exceeds its trigger, the recorder replaces the audio by one 512-byte block, aligned
to the start of the file. The block's first 32 samples are the number of omitted blocks, least
significant bit first, with +1 for a one and -1 for a zero. Its other samples are 0.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edge_asc.audio.decoding.blocks import UndecodableError

_RECORDER_NAME = b"AudioMoth"
_BLOCK_BYTES = 512
_BLOCK_SAMPLES = 256
_COUNT_BITS = 32
_MAX_SILENT_BYTES = 1 << 36  # Over a day at 384 kHz, the highest rate. A longer run is damage.


def is_audiomoth_header(header_data: bytes) -> bool:
    """Return whether the bytes before a WAV's samples name an AudioMoth as their recorder."""
    return _RECORDER_NAME in header_data


def expand_silent_runs(
    chunks: Iterable[bytes], header_bytes: int, chunk_bytes: int
) -> Iterator[bytes]:
    """Replace each encoded block by the silence that it stands for.

    Args:
        chunks: Consecutive parts of the 16-bit samples, of any size.
        header_bytes: The offset of the first sample in the file.
        chunk_bytes: The largest size of a chunk of silence.

    Yields:
        Consecutive parts of the expanded samples.

    Raises:
        UndecodableError: A block encodes more than 64 GiB of silence.
    """
    unaligned_bytes = -header_bytes % _BLOCK_BYTES
    pending = b""
    for chunk in chunks:
        pending += chunk
        block_count = (len(pending) - unaligned_bytes) // _BLOCK_BYTES
        if block_count <= 0:
            continue
        samples = np.frombuffer(pending, "<i2", block_count * _BLOCK_SAMPLES, unaligned_bytes)
        position = 0
        for index, silent_bytes in _find_silent_runs(samples.reshape(-1, _BLOCK_SAMPLES)):
            block_start = unaligned_bytes + index * _BLOCK_BYTES
            yield pending[position:block_start]
            for remaining_bytes in range(silent_bytes, 0, -chunk_bytes):
                yield bytes(min(remaining_bytes, chunk_bytes))
            position = block_start + _BLOCK_BYTES
        end = unaligned_bytes + block_count * _BLOCK_BYTES
        yield pending[position:end]
        pending = pending[end:]
        unaligned_bytes = 0
    yield pending


def _find_silent_runs(blocks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the index of each encoded row of `blocks`, and the bytes of silence that it encodes."""
    for index in np.flatnonzero((np.abs(blocks[:, :_COUNT_BITS]) == 1).all(axis=1)):
        bits = np.packbits(blocks[index, :_COUNT_BITS] == 1, bitorder="little")
        silent_bytes = int.from_bytes(bits.tobytes(), "little") * _BLOCK_BYTES
        if not silent_bytes or blocks[index, _COUNT_BITS:].any():
            continue
        if silent_bytes > _MAX_SILENT_BYTES:
            raise UndecodableError
        yield int(index), silent_bytes
