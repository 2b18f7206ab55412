"""The ring buffer of a listener's enrollment rows."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier
from edge_asc.enrollment.buffer import RETENTION_SECONDS, EmbeddingBuffer
from edge_asc.enrollment.live import LiveEnroller

MAX_BYTES = 12_000_000


@given(step_hours=st.lists(st.integers(1, 3), max_size=60), clock_step=st.integers(-9, 9))
def test_snapshot_contains_the_last_day_of_the_audio_clock_in_order(step_hours, clock_step):
    hours = np.cumsum(step_hours, dtype=int)
    rows = np.column_stack([hours, -hours])
    unix_times = 3600.0 * (hours + clock_step * (hours > 20))
    buffer = EmbeddingBuffer(np.zeros(2, int), segment_seconds=3600)
    for hour, row, unix_time in zip(hours, rows, unix_times, strict=True):
        buffer.add_row(row, end_seconds=3600.0 * hour, end_time=unix_time)

    snapshot = buffer.take_snapshot()
    is_retained = hours > hours.max(initial=0) - 24
    np.testing.assert_array_equal(snapshot.end_seconds, 3600 * hours[is_retained])
    np.testing.assert_array_equal(snapshot.end_times, unix_times[is_retained])
    np.testing.assert_array_equal(snapshot.rows, rows[is_retained])


@pytest.mark.parametrize("row_bytes", [16, 2048])
def test_buffer_stays_under_12_mb_whatever_the_size_of_a_row(row_bytes):
    tracemalloc.start()
    EmbeddingBuffer(np.zeros(row_bytes, np.int8), segment_seconds=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < MAX_BYTES


def test_buffer_contains_a_whole_day_of_the_bundled_model(model_path):
    classifier = Classifier(model_path)
    enroller = LiveEnroller(model_path, classifier, partial(Classifier, model_path), False)
    assert len(enroller._buffer._rows) * classifier.metadata.segment_seconds == RETENTION_SECONDS
