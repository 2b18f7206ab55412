"""Parsing and formatting of the times that `label --at` accepts."""

import math
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import EdgeAscError
from edge_asc.enrollment.clock import format_clock_time, resolve_time_range
from edge_asc.history.times import to_local_datetime

SPRING_NOON = datetime.fromisoformat("2026-03-29T12:00+02:00").timestamp()  # A day of 23 hours.
AUTUMN_NOON = datetime.fromisoformat("2026-10-25T12:00+01:00").timestamp()  # A day of 25 hours.


@pytest.fixture(scope="module", autouse=True)
def central_european_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9:05", "2026-03-29 09:05"),
        ("14:10:30", "2026-03-28 14:10:30"),  # Before daylight saving time began.
        ("2.10 PM", "2026-03-28 14:10"),
        ("12:15am", "2026-03-29 00:15"),
        ("9 am", "2026-03-29 09:00"),
        ("2026-03-29 8:00:05", "2026-03-29 08:00:05"),
        ("2026-03-29T06:00:05+00:00", "2026-03-29 08:00:05"),
    ],
)
def test_resolve_time_range_returns_the_most_recent_occurrence(text, expected):
    assert resolve_time_range(text, SPRING_NOON) == (
        datetime.fromisoformat(expected).timestamp(),
        0,
    )


def test_resolve_time_range_measures_a_range_across_midnight():
    assert resolve_time_range("23:50:00 to 00:20:30", SPRING_NOON).duration_seconds == 1830


@pytest.mark.parametrize(
    "text", ["25:00", "9", "13:00 pm", "2026-03-29", "soon", "9:00 to", "11:00 to 10:00"]
)
def test_resolve_time_range_rejects_invalid_text(text):
    with pytest.raises(EdgeAscError, match=text):
        resolve_time_range(text, SPRING_NOON)


def test_format_clock_time_adds_the_date_only_to_the_first_of_a_repeated_hour():
    first = datetime.fromisoformat("2026-10-25T02:30+02:00").timestamp()
    assert format_clock_time(first, AUTUMN_NOON) == "2026-10-25T02:30:00+02:00"
    assert format_clock_time(first + 3600, AUTUMN_NOON) == "02:30:00"


@given(now=st.sampled_from([SPRING_NOON, AUTUMN_NOON]), age_seconds=st.floats(0, 90_000))
def test_times_from_replies_and_history_resolve_to_the_same_second(now, age_seconds):
    unix_time = math.floor(now - age_seconds)
    for text in (format_clock_time(unix_time, now), to_local_datetime(unix_time).isoformat()):
        assert resolve_time_range(text, now).start_time == unix_time
