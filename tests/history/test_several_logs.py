"""Tests of `history` on several logs: two rooms, rotations and copies."""

import gzip
from itertools import chain, permutations

import pytest

from edge_asc.history.reader import read_logs
from edge_asc.history.rows import build_event_rows
from edge_asc.history.schema import LOG_HEADER, SceneEntry, SoundEntry, format_entry
from edge_asc.history.totals import Totals

START = 1_800_000_000


def format_minutes(minutes, scene):
    """Return the lines of the given minutes of one speech event, which starts in minute 0."""
    lines = b""
    for minute in minutes:
        start = START + 60 * minute
        lines += format_entry(SoundEntry(start, 60, "speech", None if minute else 0.9, -30))
        lines += format_entry(SceneEntry(start, 60, scene, None, {"speech": 60}, -40))
    return lines


@pytest.fixture
def write_log(tmp_path):
    def write_lines(name, lines):
        content = LOG_HEADER + lines
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_lines


def list_durations(paths, **time_range):
    """Return the sorted durations, in seconds, of the sound events in the logs."""
    return sorted(row["seconds"] for row in build_event_rows(read_logs(paths, **time_range)))


def test_simultaneous_events_of_two_rooms_stay_separate(write_log):
    kitchen = write_log("kitchen.log", format_minutes(range(5), "kitchen"))
    office = write_log("office.log", format_minutes(range(2), "office"))
    hall = write_log("hall.log", format_entry(SoundEntry(START + 70, 10, "speech", 0.8, -20)))
    for paths in permutations([kitchen, office, hall]):
        assert list_durations(paths) == [10, 120, 300]
    assert list_durations([kitchen, office], since=START + 90) == [30, 210]


@pytest.mark.parametrize(
    "parts",
    [
        [range(5), range(5)],
        [range(2), range(5)],
        [range(3), range(2, 5)],
        [range(2), range(2, 3), range(3, 5)],
    ],
    ids=["copy", "older copy", "overlap", "rotation"],
)
def test_copies_and_rotations_give_the_result_of_the_whole_log(write_log, parts):
    logs = [
        write_log(f"log.{index}.gz" if index else "log", format_minutes(minutes, "home"))
        for index, minutes in enumerate(parts)
    ]
    for paths in permutations(logs):
        assert list_durations(paths) == [300]
        totals = Totals(chain.from_iterable(read_logs(paths)))
        assert (totals.seconds_by_scene, totals.event_counts) == ({"home": 300}, {"speech": 1})
