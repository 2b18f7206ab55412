"""The timeline that counts a listener's audio."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.enrollment import audio_clock
from edge_asc.enrollment.audio_clock import AudioClock

SEGMENT_SECONDS = 2.0


@given(end_times=st.lists(st.floats(0, 2e9), min_size=1, max_size=20))
def test_clock_ignores_timestamps_within_a_stream(end_times):
    clock = AudioClock(SEGMENT_SECONDS)
    for number, end_time in enumerate(end_times, start=1):
        clock.add_segment(number * SEGMENT_SECONDS, end_time)
    assert clock.seconds == len(end_times) * SEGMENT_SECONDS


@pytest.mark.parametrize("step_seconds", [0, -60, -3600])
def test_clock_counts_a_whole_gap_when_the_wall_clock_steps_back_in_it(monkeypatch, step_seconds):
    now = SimpleNamespace(unix=1e9, monotonic=0.0)
    fake_time = SimpleNamespace(time=lambda: now.unix, monotonic=lambda: now.monotonic)
    monkeypatch.setattr(audio_clock, "time", fake_time)
    clock = AudioClock(SEGMENT_SECONDS)
    clock.add_segment(SEGMENT_SECONDS, now.unix)
    now.monotonic += 70
    now.unix += 70 + step_seconds
    clock.add_segment(SEGMENT_SECONDS, now.unix)
    assert clock.seconds == SEGMENT_SECONDS + 70
