"""Reading of recordings from files and pipes. PyAV is imported only for formats other than PCM."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from edge_asc.audio.decoding.blocks import (
    AudioReader,
    DecodedBlock,
    DecodeErrors,
    UndecodableError,
    convert_to_float32,
)
from edge_asc.audio.decoding.byte_stream import ByteStream
from edge_asc.audio.decoding.wav import PcmFormat, decode_wav, peek_wav_header
from edge_asc.audio.discovery import AUDIO_SUFFIXES
from edge_asc.utils.errors import EdgeAscError, log_warning

_BLOCK_SECONDS = 2.0
_REMEDY = "give a WAV, FLAC, MP3, Ogg or M4A recording"
_FILE_SIGNATURE = re.compile(
    rb"RIF[FX]|RF64|BW64|riff|FORM|caff|\.snd|fLaC|OggS|wvpk|MAC |TTA1|#!AMR|ID3[\2-\4]|FLV\x01"
    rb"|DHAV|....(ftyp|moov|mdat)|\x1aE\xdf\xa3|0&\xb2u|\0\0\x01\xba[!D]",
    re.DOTALL,
)
# MP2, MP3, AAC and AC-3 have no file header, but each packet starts with the same sync word.
_SYNC_WORD = re.compile(rb"\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]|\x0b\x77")
_SYNC_SEARCH_BYTES = 8192
_MPEG_TS_PACKET_BYTES = 188


class NoAudioError(EdgeAscError):
    """The file is empty, or has a header and no samples."""


@contextmanager
def open_audio(path: Path, raw_format: PcmFormat | None = None) -> Iterator[AudioReader]:
    """Open a recording for streaming.

    Damaged parts are replaced by silence of equal length, and one warning reports the total.

    Args:
        path: A file, a named pipe, or "-" for standard input.
        raw_format: The format to assume if the data has no recognised header.

    Yields:
        A reader that is valid inside the block.

    Raises:
        EdgeAscError: The file is missing, unreadable, empty or not audio. The message names it.
    """
    with closing(ByteStream(Path(path))) as stream:
        yield create_audio_reader(stream, raw_format, _BLOCK_SECONDS)


def read_audio(path: Path) -> tuple[np.ndarray, int]:
    """Read a whole recording with `open_audio`.

    Returns:
        Float32 samples of shape (frames, channels) with full scale 1, and the sample rate in Hz.
    """
    with open_audio(path) as audio:
        blocks = [convert_to_float32(block) for block in audio.iterate_blocks()]
        return np.concatenate(blocks), audio.rate


def create_audio_reader(
    stream: ByteStream, raw_format: PcmFormat | None, block_seconds: float
) -> AudioReader:
    """Detect the format of an open stream and decode its first block.

    Args:
        stream: The encoded bytes. The caller closes it.
        raw_format: The format to assume if the data has no recognised header.
        block_seconds: The approximate duration of each decoded block.

    Returns:
        A reader for all blocks, including the first.

    Raises:
        EdgeAscError: The stream is unreadable, empty or not audio.
    """
    blocks = _decode_stream(stream, raw_format, block_seconds)
    first_block = next(blocks, None)
    if first_block is None:
        raise NoAudioError(f"{stream.name} contains no audio", _REMEDY)
    return AudioReader(first_block, blocks)


def _decode_stream(
    stream: ByteStream, raw_format: PcmFormat | None, block_seconds: float
) -> Iterator[DecodedBlock]:
    """Yield the decoded blocks of `stream`, and log a warning at the end if audio was lost.

    The header selects the decoder, whose failures are converted to EdgeAscError.
    """
    errors = DecodeErrors()
    suffix = stream.path.suffix.lower()
    # Raw samples are often saved with the suffix .wav, but not .mp3 or .mov.
    may_be_raw = raw_format and (suffix == ".wav" or suffix not in AUDIO_SUFFIXES)
    try:
        if not stream.peek(1):
            raise NoAudioError(f"{stream.name} is empty", _REMEDY)
        if peek_wav_header(stream):
            yield from decode_wav(stream, block_seconds, errors)
        elif _has_known_signature(stream) or (stream.is_file and not may_be_raw):
            from edge_asc.audio.decoding.ffmpeg import decode_with_ffmpeg

            yield from decode_with_ffmpeg(stream, block_seconds, errors)
        elif raw_format:
            block_bytes = raw_format.compute_block_bytes(block_seconds)
            yield from raw_format.decode_chunks(stream.iterate_chunks(block_bytes))
        else:
            raise UndecodableError
    except OSError as error:
        raise stream.create_read_error(error) from error
    except UndecodableError:
        raise EdgeAscError(
            f"{stream.name} is not audio, or is damaged",
            f"{_REMEDY} (to listen to raw 16-bit samples, give --rate and --channels)",
        ) from None
    summary = str(errors)
    if summary:
        log_warning(f"{stream.name}: {summary}")


def _has_known_signature(stream: ByteStream) -> bool:
    """Return whether the next bytes identify a format that FFmpeg decodes. None are consumed."""
    prefix = stream.peek(12)
    if _SYNC_WORD.match(prefix):
        return stream.peek(_SYNC_SEARCH_BYTES).count(prefix[:2]) >= 4
    if prefix.startswith(b"G@"):  # MPEG-TS, in which every packet starts with "G".
        return stream.peek(4 * _MPEG_TS_PACKET_BYTES)[::_MPEG_TS_PACKET_BYTES] == b"GGGG"
    return bool(_FILE_SIGNATURE.match(prefix))
