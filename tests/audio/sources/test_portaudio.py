"""The capture queue, and calls that may hang."""

import threading
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.audio.sources.capture_queue import CAPACITY_SECONDS, CaptureQueue
from edge_asc.audio.sources.portaudio import BackgroundCall, PortAudioHungError
from tests.support.signals import RATE, create_pitch_classifier, generate_background_noise

PUT_AND_GET_COUNTS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30)), max_size=20)


@given(PUT_AND_GET_COUNTS, st.booleans())
def test_capture_queue_reports_dropped_seconds_with_a_full_queue_of_blocks_between_gaps(
    put_and_get_counts, batched
):
    queue = CaptureQueue(batched)
    capacity_blocks = round(CAPACITY_SECONDS / queue.max_block_seconds)
    no_wait = -queue.max_block_seconds  # The grace period that makes the timeout zero.
    now = 0.0
    received = []
    for put_count, get_count in [*put_and_get_counts, (0, capacity_blocks)]:
        for _ in range(put_count):
            start_and_end = np.array([now, now + queue.next_block_seconds])
            now += queue.next_block_seconds
            queue.put(start_and_end, overflowed=False)  # The times are passed as the samples.
        results = [queue.get(no_wait) for _ in range(get_count)]
        received += [captured for captured in results if captured]
    assert queue.get(no_wait) is None
    intervals = [(0, 0), *(captured.block.samples for captured in received)]
    expected_drops = [start - end for (_, end), (start, _) in pairwise(intervals)]
    assert [captured.dropped_seconds for captured in received] == expected_drops
    gap_indices = [index for index, captured in enumerate(received) if captured.dropped_seconds]
    assert all(later - earlier >= capacity_blocks for earlier, later in pairwise([0, *gap_indices]))


@pytest.mark.parametrize("gap_index", [0, 1, 4])
def test_each_batched_block_completes_one_decision_even_after_a_gap(gap_index):
    queue = CaptureQueue(batched=True)
    decision_counts = []
    for index in range(gap_index + 6):
        queue.put(
            generate_background_noise(3)[: round(queue.next_block_seconds * RATE)],
            overflowed=index == gap_index,
        )
        captured = queue.get(0)
        if captured.overflowed or not index:
            stream = create_pitch_classifier().stream(RATE)
        decision_counts.append(len(stream.feed(captured.block.samples)))
    assert decision_counts[gap_index:] == [0, 1, 1, 1, 1, 1]


def test_background_call_returns_raises_or_times_out():
    assert BackgroundCall(lambda: 7).result(30) == 7
    with pytest.raises(ZeroDivisionError):
        BackgroundCall(lambda: 1 / 0).result(30)
    release_event = threading.Event()
    with pytest.raises(PortAudioHungError):
        BackgroundCall(release_event.wait).result(0.01)
    release_event.set()
