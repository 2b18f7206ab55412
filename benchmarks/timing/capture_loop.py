"""The baseline for the listener's cost: import the same libraries, and only copy the audio."""

import signal
import sys
from collections import deque

import ai_edge_litert.interpreter  # noqa: F401
import numpy  # noqa: F401
import sounddevice
import soxr  # noqa: F401

SAMPLE_RATE = 48_000
CHANNEL_COUNT = 2
BLOCK_SECONDS = 0.5


def main() -> None:
    """Capture from the default microphone until a signal arrives."""
    latest_block: deque[bytes] = deque(maxlen=1)
    with sounddevice.RawInputStream(
        samplerate=SAMPLE_RATE,
        blocksize=round(SAMPLE_RATE * BLOCK_SECONDS),
        channels=CHANNEL_COUNT,
        dtype="float32",
        latency=BLOCK_SECONDS,
        callback=lambda data, *_: latest_block.append(bytes(data)),
    ):
        print("Listening", file=sys.stderr, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
