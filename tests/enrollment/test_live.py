"""Selection of the audio that a request labels, inside a listener."""

from functools import partial

import numpy as np
import pytest

from edge_asc import Classifier, EdgeAscError
from edge_asc.enrollment import live
from edge_asc.enrollment.clock import format_clock_time
from edge_asc.enrollment.live import LiveEnroller
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.history.times import to_local_datetime
from tests.support.scenes import RATE, generate_scene

START_TIME = 1_800_000_000.25


class FakeListener:
    """Feeds an enroller with timestamps from a clock that the test may step."""

    def __init__(self, model_path, monkeypatch):
        self._classifier = Classifier(model_path)
        self._monkeypatch = monkeypatch
        self.enroller = LiveEnroller(
            model_path, self._classifier, partial(Classifier, model_path), is_scheduled=False
        )
        self.now = START_TIME
        self.start_stream()

    def start_stream(self):
        self._stream = self._classifier.stream(RATE, on_segment=self._add_segment)
        self._stream.feed(np.zeros(RATE // 2))  # A segment is complete shortly after its end.

    def play(self, seconds, gain=1.0):
        self._stream.feed(gain * generate_scene("rumble", seconds))

    def get_selected_range(self, *arguments, **options):
        """Submit a request, and return the start and end of its audio on the audio clock."""
        selections = []

        def record_selection(base, request, snapshot, is_selected):
            selections.append(snapshot.end_seconds[is_selected])
            return base, "recorded"

        self._monkeypatch.setattr(live, "add_live_enrollment", record_selection)
        self.enroller.handle_request(EnrollmentRequest(*arguments, **options))
        return selections[0][0] - 2, selections[0][-1]

    def _add_segment(self, segment):
        self.now += 2
        self.enroller.add_segment(segment, self.now)


@pytest.fixture
def listener(model_path, monkeypatch):
    return FakeListener(model_path, monkeypatch)


@pytest.mark.parametrize("step_seconds", [0, -60, 60, -2 * 86_400, 2 * 86_400])
def test_recent_audio_is_the_last_30_seconds_whatever_the_wall_clock_did(listener, step_seconds):
    listener.play(90)
    listener.now += step_seconds
    listener.play(10)
    assert listener.get_selected_range("sound", "bell") == (70, 100)
    assert listener.get_selected_range("sound", "bell", duration_seconds=90) == (10, 100)


def test_recent_audio_excludes_audio_before_a_long_gap_or_long_silence(listener):
    listener.play(40)
    listener.now += 600
    listener.start_stream()
    listener.play(10)
    assert listener.get_selected_range("teach", "hall") == pytest.approx((640, 650))
    listener.play(40, gain=0)
    with pytest.raises(EdgeAscError, match="heard nothing in the last 30 s"):
        listener.get_selected_range("teach", "hall")


@pytest.mark.parametrize("step_seconds", [0, -3600, 3600])
def test_start_time_finds_audio_by_the_time_that_was_shown_for_it(listener, step_seconds):
    listener.play(40)
    listener.now += step_seconds
    listener.play(40)
    for position, unix_time in ((10, START_TIME + 10), (50, START_TIME + 50 + step_seconds)):
        for text in (format_clock_time(unix_time), to_local_datetime(unix_time).isoformat()):
            selected = listener.get_selected_range("teach", "hall", text, 20)
            assert selected == (position, position + 20)


def test_start_time_accepts_the_range_that_a_reply_shows_for_a_lasting_sound(listener):
    listener.play(100)
    text = f"{format_clock_time(START_TIME + 10)} to {format_clock_time(START_TIME + 90)}"
    assert listener.get_selected_range("sound", "washer", text) == (10, 90)
    assert listener.get_selected_range("not", "washer", text) == (8, 90)


def test_error_for_a_time_without_audio_names_a_time_that_works(listener):
    listener.play(20)
    with pytest.raises(EdgeAscError, match="remembers no sound") as error:
        listener.get_selected_range("teach", "hall", format_clock_time(START_TIME - 600))
    oldest_time = error.value.remedy.split()[4]
    assert listener.get_selected_range("teach", "hall", oldest_time) == (0, 20)
