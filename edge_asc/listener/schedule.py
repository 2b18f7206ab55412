"""`--once` and `--every`: cuts a source into windows, each of which gives one decision."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from edge_asc.audio.sources.events import AudioBlock, AudioSource, StreamStart
from edge_asc.sinks.base import ListenerEvent, Pause

_MAX_SLEEP_SECONDS = 15.0  # the service's watchdog expires after 60 s


def read_one_window(source: AudioSource, window_seconds: float) -> Iterator[ListenerEvent]:
    """Read a source up to the end of its first window without a gap.

    The window's blocks are yielded together at its end, which uses 10% less CPU than yielding each
    as it arrives.

    Args:
        source: The source, which is left open.
        window_seconds: The window's duration.

    Yields:
        The source's events, without the blocks that precede a gap, and then a Pause. If the source
        ends early, its last blocks are yielded with no Pause.
    """
    sample_rate = 0
    missing_samples = 0
    blocks: list[AudioBlock] = []
    for event in source:
        if isinstance(event, AudioBlock):
            assert sample_rate, "a source begins with a StreamStart"
            block, _ = _split_block(event, missing_samples, sample_rate)
            blocks.append(block)
            missing_samples -= len(block.samples)
            if not missing_samples:
                yield from blocks
                yield Pause()
                return
        else:
            blocks.clear()
            if isinstance(event, StreamStart):
                sample_rate = event.rate
                missing_samples = math.ceil(window_seconds * sample_rate)
            yield event
    yield from blocks


def read_windows_by_reopening(
    source: AudioSource,
    reopen_source: Callable[[], AudioSource],
    window_seconds: float,
    period_seconds: float,
    wake_event: threading.Event | None = None,
) -> Iterator[ListenerEvent]:
    """Read one window per period, and close the microphone or the connection in between.

    Args:
        source: The source of the first window.
        reopen_source: Opens the source of each later window.
        window_seconds: The duration of each window.
        period_seconds: The interval between the starts of windows.
        wake_event: Setting it, from any thread, starts the next window early. It is cleared when
            that window starts.

    Yields:
        The events of each window, and a Pause at least every 15 s in between. It never ends.
    """
    wake_event = wake_event or threading.Event()
    next_start = time.monotonic()
    while True:
        with closing(source):
            yield from read_one_window(source, window_seconds)
        window_end = next_start + window_seconds
        next_start = max(next_start + period_seconds, time.monotonic())
        while (remaining_seconds := next_start - time.monotonic()) > 0:
            if wake_event.wait(min(remaining_seconds, _MAX_SLEEP_SECONDS)):
                next_start = time.monotonic()
            yield Pause()
        # The scheduled duration has none of the jitter of opening a device, so a hold time of a
        # whole number of periods expires on time.
        yield Pause(slept_seconds=max(0.0, next_start - window_end))
        wake_event.clear()
        source = reopen_source()


def read_windows_by_skipping(
    source: AudioSource,
    window_seconds: float,
    period_seconds: float,
    wake_event: threading.Event | None = None,
) -> Iterator[ListenerEvent]:
    """Read one window per period from a file or a pipe, and discard the audio in between.

    Args:
        source: The source, which is read to its end.
        window_seconds: The duration of each window.
        period_seconds: The interval between the starts of windows, in seconds of audio.
        wake_event: Setting it, from any thread, starts the next window early. It is cleared when
            that window starts.

    Yields:
        For each window, a StreamStart, its blocks and a Pause; and for each discarded block, a
        Pause with its duration.
    """
    wake_event = wake_event or threading.Event()
    for event in source:
        if isinstance(event, StreamStart):
            start = event
            position = 0  # in samples, from the start of the period
            window_samples = math.ceil(window_seconds * start.rate)
            period_samples = max(window_samples, round(period_seconds * start.rate))
        if not isinstance(event, AudioBlock):
            yield event
            continue
        remainder = event
        while len(remainder.samples):
            is_woken = position >= window_samples and wake_event.is_set()
            if position == period_samples or is_woken:
                wake_event.clear()
                position = 0
                yield start
            is_in_window = position < window_samples
            boundary = window_samples if is_in_window else period_samples
            block, remainder = _split_block(remainder, boundary - position, start.rate)
            position += len(block.samples)
            yield block if is_in_window else Pause(len(block.samples) / start.rate)
            if position == window_samples:
                yield Pause()


def _split_block(
    block: AudioBlock, sample_count: int, sample_rate: int
) -> tuple[AudioBlock, AudioBlock]:
    """Split a block after at most `sample_count` samples, and give each part its own end time."""
    head = block.samples[:sample_count]
    tail = block.samples[sample_count:]
    return AudioBlock(head, block.time - len(tail) / sample_rate), AudioBlock(tail, block.time)
