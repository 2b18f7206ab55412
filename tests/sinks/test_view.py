"""The live view, drawn on a pseudo-terminal."""

import logging
import re
from dataclasses import replace

import numpy as np
import pytest

from edge_asc import Decision
from edge_asc.audio.sources.events import AudioBlock, SourceUnavailable, StreamStart
from edge_asc.inference.events import SoundEvent
from edge_asc.sinks.view import LiveView
from tests.support.listening import START_TIME
from tests.support.signals import PitchScorer, generate_scene_audio
from tests.support.terminal import Terminal

BLOCK = AudioBlock(generate_scene_audio("bus", 0.5)[:, None], 0.0)


def create_decision(scene):
    probabilities = {"bus": 0.125, "city_center": 0.125} | {scene: 0.75}
    return Decision(scene=scene, confidence=0.75, probabilities=probabilities, group="outdoor")


def draw_view(scenes, sounds=(), **terminal_size):
    """Return a terminal and its view, after one decision for each of `scenes`."""
    terminal = Terminal(**terminal_size)
    labels = ("bus", "city_center", "park")
    metadata = replace(PitchScorer().metadata, labels=labels, sounds=dict.fromkeys(sounds, 0.5))
    view = LiveView(terminal.file, metadata)
    view.on_source_event(StreamStart("desk\x1b]0;x\a mic", 48_000, 2))
    for index, scene in enumerate(scenes):
        view.on_decision(
            replace(create_decision(scene), sounds_on=list(sounds)), START_TIME + 2 * index
        )
        view.on_source_event(BLOCK)
    return terminal, view


def test_view_shows_scene_probability_bars_level_history_and_escaped_source_name():
    terminal, _ = draw_view(["bus"] * 40 + ["park"] * 3)
    terminal.close()
    screen = terminal.get_screen_text()
    assert "PARK   75%, outdoor" in screen
    assert re.search(r" █{30}·{10}  75% park\n +█{5}·{35}  12% bus", screen)
    assert re.search(r"level +█{26,27}.* -26 dBFS", screen)
    assert re.search(r"0:00:06  park\n.*0:01:20  bus", screen)
    assert r"desk\x1b]0;x\x07 mic (48 kHz, 2 channels)" in screen


@pytest.mark.parametrize("sounds", [(), ("speech", "dog")])
def test_view_lists_the_sounds_that_are_on(sounds):
    terminal, _ = draw_view(["bus", "park"] * 3, sounds)
    terminal.close()
    rows = [line.split() for line in terminal.get_screen_text().splitlines() if "sounds" in line]
    assert rows == [["sounds", *(sounds or ["none"])]]


def test_view_counts_the_sounds_that_do_not_fit_on_the_row():
    terminal, _ = draw_view(["park"], [f"sound{index:02}" for index in range(25)], columns=80)
    terminal.close()
    (row,) = (line for line in terminal.get_screen_text().splitlines() if "sounds" in line)
    assert len(row) <= 80
    assert row.split()[-3:] == ["sound05", "+19", "more"]


def test_history_shows_the_start_and_end_of_sound_events():
    terminal, view = draw_view(["park"])
    dog = SoundEvent("dog", "on", age=2.0, seconds=2.0, probability=0.9, peak_db=-20.0)
    bell = dog._replace(sound="bell")
    view.on_decision(replace(create_decision("park"), events=[dog]), START_TIME + 2)
    dog_ended = dog._replace(change="off", age=40.0, seconds=8.0)
    last_decision = replace(create_decision("park"), events=[dog_ended, bell])
    view.on_decision(last_decision, START_TIME + 40)
    view.on_sound_event(dog_ended, last_decision, START_TIME + 40)
    view.on_source_event(BLOCK)
    terminal.close()
    expected = r":38  \)\) 0:00:02  bell  on\n.*:00  \)\) 0:00:08  dog  ended .*:08\n.*06  park"
    assert re.search(expected, terminal.get_screen_text())


def test_waiting_replaces_the_scene_and_log_messages_are_shown():
    terminal, view = draw_view(["park"])
    view.handle(logging.makeLogRecord({"msg": "broker lost"}))
    view.on_waiting("mic is gone; plug it in")
    view.on_source_event(SourceUnavailable(""))
    terminal.close()
    screen = terminal.get_screen_text()
    assert all(text in screen for text in ("WAITING", "mic is gone", "plug it in", "broker lost"))
    assert "PARK" not in screen


def test_only_the_changed_level_meter_is_redrawn_between_decisions():
    terminal, view = draw_view(["park"])
    terminal.file.write("MARK")
    view.on_source_event(BLOCK)
    view.on_source_event(AudioBlock(BLOCK.samples * np.float32(0.1), 0.0))
    terminal.close()
    output_after_mark = terminal.received.partition(b"MARK")[2]
    assert output_after_mark.count(b"\x1b[2K") == 1
    assert b"-46 dBFS" in output_after_mark


@pytest.mark.parametrize(("columns", "lines", "max_rows"), [(50, 8, 7), (0, 0, 23)])
def test_view_fits_a_small_terminal_and_one_that_reports_no_size(columns, lines, max_rows):
    terminal, _ = draw_view(["bus", "park"] * 9, columns=columns, lines=lines)
    terminal.close()
    assert len(terminal.get_screen_text().splitlines()) <= max_rows
    assert "75% park" in terminal.get_screen_text()
