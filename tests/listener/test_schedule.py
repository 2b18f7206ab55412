"""The listening windows of `--once` and `--every`."""

import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier, EdgeAscError
from edge_asc.audio.sources.events import AudioBlock, SourceUnavailable, StreamStart
from edge_asc.listener import schedule
from edge_asc.listener.schedule import (
    read_one_window,
    read_windows_by_reopening,
    read_windows_by_skipping,
)
from edge_asc.sinks.base import Pause
from tests.support.listening import generate_scene_sequence, generate_source_events, record_listener
from tests.support.signals import PitchScorer, create_pitch_classifier, generate_scene_audio


@given(block_length=st.integers(2000, 600_000), period=st.sampled_from([10, 15, 20]))
def test_skipping_gives_one_decision_per_period_for_any_block_length(block_length, period):
    parts = [("bus", period), ("park", period), ("office", period), ("bus", 5)]
    source = generate_source_events(generate_scene_sequence(*parts), block_length=block_length)
    sink = record_listener(read_windows_by_skipping(source, 10, period), windowed=True)
    assert sink.states == ["bus", "park", "office"]
    window_ends = pytest.approx([10, 10 + period, 10 + 2 * period])
    assert sink.times == window_ends
    assert [decision.seconds for decision in sink.decisions] == window_ends


def test_read_one_window_restarts_after_a_gap():
    events = [
        *generate_source_events(generate_scene_audio("bus", 7)),
        SourceUnavailable("unplugged"),
        *generate_source_events(generate_scene_audio("park", 30), start_seconds=60),
    ]
    sink = record_listener(read_one_window(events, 10), windowed=True)
    assert sink.states == ["waiting", "park"]
    assert sink.times == pytest.approx([70])
    with pytest.raises(EdgeAscError, match="unplugged"):
        record_listener(read_one_window(events, 10), windowed=True, strict=True)


def test_recording_shorter_than_a_window_gives_its_last_decision():
    source = generate_source_events(generate_scene_audio("bus", 5))
    (decision,) = record_listener(read_one_window(source, 10), windowed=True).decisions
    assert (decision.scene, decision.seconds) == ("bus", 4)


def test_window_decision_includes_every_sound_detected_in_the_window():
    classifier = create_pitch_classifier(sounds={"engine": 0.5})  # detected in the band of `bus`
    source = generate_source_events(generate_scene_sequence(("bus", 2), ("park", 8)))
    sink = record_listener(read_one_window(source, 10), classifier=classifier, windowed=True)
    (decision,) = sink.decisions
    assert (decision.scene, decision.sounds) == ("park", ["engine"])
    assert decision.sound_probabilities["engine"] > 0.5


def test_reopening_closes_the_source_between_windows_with_at_most_15_s_between_events(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(schedule.time, "monotonic", lambda: clock.now)
    open_times = []
    close_times = []
    event_times = []

    def advance_clock(seconds):
        clock.now += seconds

    def open_microphone():
        open_times.append(clock.now)
        try:
            for event in generate_source_events(generate_scene_audio("bus", 12)):
                advance_clock(0.5)
                yield event
        finally:
            close_times.append(clock.now)

    wake_event = threading.Event()
    wake_event.wait = advance_clock
    for event in read_windows_by_reopening(open_microphone(), open_microphone, 10, 300, wake_event):
        event_times.append(clock.now)
        if len(open_times) == 3 and isinstance(event, Pause):
            break
    assert open_times == [0, 300, 600]
    assert close_times[:2] == [10.5, 310.5]
    assert max(np.diff(event_times)) <= 15


@pytest.mark.parametrize("can_reopen", [True, False])
def test_wake_event_starts_the_next_window_immediately(can_reopen):
    def open_source():
        return generate_source_events(generate_scene_audio("bus", 30), block_length=8000)

    wake_event = threading.Event()
    if can_reopen:
        events = read_windows_by_reopening(open_source(), open_source, 10, 3600, wake_event)
    else:
        events = read_windows_by_skipping(open_source(), 10, 3600, wake_event)
    next(event for event in events if isinstance(event, Pause))
    wake_event.set()
    next_events = [event for event in islice(events, 4) if not isinstance(event, Pause)]
    assert [type(event) for event in next_events[:2]] == [StreamStart, AudioBlock]
    assert not wake_event.is_set()


@pytest.mark.parametrize("can_reopen", [True, False])
@pytest.mark.parametrize(("period", "period_count"), [(13, 3), (20, 1), (30, 2)])
def test_hold_of_a_whole_number_of_periods_expires_on_time(
    monkeypatch, can_reopen, period, period_count
):
    if can_reopen:
        clock = SimpleNamespace(now=1234.567)
        monkeypatch.setattr(schedule.time, "monotonic", lambda: clock.now)
        wake_event = threading.Event()
        wake_event.wait = lambda seconds: setattr(clock, "now", clock.now + seconds)

        def open_source(scene="park"):
            clock.now += 10.3  # opening the device takes a while
            return generate_source_events(generate_scene_audio(scene, 10))

        windows = read_windows_by_reopening(open_source("bus"), open_source, 10, period, wake_event)
        events = islice(windows, 30 * (period_count + 1))
    else:
        samples = generate_scene_sequence(("bus", 10), ("park", period * period_count))
        source = generate_source_events(samples, block_length=1111)
        events = read_windows_by_skipping(source, 10, period)
    overrides = {"engine": {"hold_seconds": period * period_count}}
    classifier = Classifier(PitchScorer(sounds={"engine": 0.5}), sounds=overrides)
    sink = record_listener(events, classifier=classifier, windowed=True)
    is_on = ["engine" in decision.sounds_on for decision in sink.decisions]
    assert is_on[: period_count + 1] == [True] * period_count + [False]
