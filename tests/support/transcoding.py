"""Audio files encoded by the ffmpeg command, and named pipes that deliver given bytes."""

import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.signals import RATE, encode_wav

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def transcode_audio(path, samples, *options, rate=RATE):
    """Encode `samples` to `path` with ffmpeg and its `options`, and return `path`."""
    command = ["ffmpeg", "-v", "error", "-y", "-i", "-", *options, path]
    subprocess.run(command, input=encode_wav(samples, rate), check=True)
    return path


@contextmanager
def open_pipe(data, chunk_bytes=1 << 16):
    """Yield the path of a named pipe to which a thread writes `data`, `chunk_bytes` at a time."""

    def write_chunks():
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
            for offset in range(0, len(data), chunk_bytes):
                pipe.write(data[offset : offset + chunk_bytes])

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "pipe"
        os.mkfifo(path)
        threading.Thread(target=write_chunks, daemon=True).start()
        yield path
