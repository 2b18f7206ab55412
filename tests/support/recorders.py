"""WAV files with the metadata that field recorders write."""

import struct

import numpy as np

from edge_asc.audio.decoding.wav import PcmFormat, build_wav_header

_FORMAT_CHUNK = build_wav_header(PcmFormat(rate=16000, channels=1), 0)[12:36]


def build_chunk(chunk_id, body):
    """Return a RIFF chunk, padded to an even length."""
    return struct.pack("<4sI", chunk_id, len(body)) + body + bytes(len(body) % 2)


def build_audiomoth_chunk(timestamp):
    comment = f"Recorded at {timestamp} by AudioMoth 24F319055FDF2F5B at high gain.\0"
    return build_chunk(b"LIST", b"INFO" + build_chunk(b"ICMT", comment.encode()))


def build_guano_chunk(timestamp, other_lines=""):
    text = f"GUANO|Version: 1.0\n{other_lines}Timestamp: {timestamp}\n"
    return build_chunk(b"guan", text.encode())


def build_bext_chunk(date_and_time):
    return build_chunk(b"bext", (bytes(320) + date_and_time.encode()).ljust(602, b"\0"))


def get_header_size(leading_chunks):
    """Return the offset of the first sample in a WAV file with these chunks before its data."""
    return 44 + len(leading_chunks)


def write_recorder_wav(path, leading_chunks=b"", trailing_chunks=b"", pcm=None):
    """Write 16-bit mono `pcm` at 16 kHz, by default 3 s of noise, between the given chunks."""
    if pcm is None:
        pcm = np.random.default_rng(0).integers(-300, 300, 48000, dtype="<i2").tobytes()
    chunks = _FORMAT_CHUNK + leading_chunks + build_chunk(b"data", pcm) + trailing_chunks
    path.write_bytes(build_chunk(b"RIFF", b"WAVE" + chunks))
    return path
