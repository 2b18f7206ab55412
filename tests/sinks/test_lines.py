"""Decisions as lines of text."""

import os
from dataclasses import replace

import pytest

from edge_asc import Decision
from edge_asc.sinks.formats import format_decision
from edge_asc.sinks.lines import LineSink


def create_decision(scene, group="outdoor"):
    return Decision(
        scene=scene,
        confidence=0.42,
        probabilities={"park": 0.42, "bus": 0.3},
        group=group,
        seconds=3725,
        nearest="park",
    )


@pytest.mark.parametrize(
    ("scene", "group", "expected"),
    [
        ("park", "outdoor", "park (42%, outdoor)"),
        ("a\x1b[2Jb", None, r"a\x1b[2Jb (42%)"),
        ("uncertain", "uncertain", "uncertain (nearest is park, 42%)"),
    ],
)
def test_format_decision_shows_escaped_scene_confidence_and_group(scene, group, expected):
    assert format_decision(create_decision(scene, group)) == expected


def test_format_decision_lists_sounds_after_the_scene():
    decision = replace(create_decision("park"), sounds=["speech", "dog"])
    assert format_decision(decision) == "park (42%, outdoor) with speech, dog"


def test_format_decision_names_no_scene_for_unfamiliar_audio():
    decision = replace(create_decision("uncertain", None), unfamiliar=True)
    assert format_decision(decision) == "uncertain (unfamiliar: unlike anything taught)"


def test_changes_only_prints_scene_changes_and_the_first_decision_after_a_wait(tmp_path):
    output_path = tmp_path / "output"
    with output_path.open("w") as output:
        sink = LineSink(output, changes_only=True, is_live=False)
        for scene in ("park", "park", "bus", "bus"):
            sink.on_decision(create_decision(scene), 0.0)
        sink.on_waiting("unplugged")
        for scene in ("bus", "bus"):
            sink.on_decision(create_decision(scene), 0.0)
        # Read before closing, because each line must have been flushed.
        printed = [line.split()[:2] for line in output_path.read_text().splitlines()]
    assert printed == [["1:02:05", "park"], ["1:02:05", "bus"], ["1:02:05", "bus"]]


def test_changes_only_prints_a_change_of_group(tmp_path):
    output_path = tmp_path / "output"
    with output_path.open("w") as output:
        sink = LineSink(output, changes_only=True)
        for group in ("outdoor", "outdoor", "vehicle"):
            sink.on_decision(create_decision("uncertain", group), 0.0)
    first_line, second_line = output_path.read_text().splitlines()
    assert first_line.endswith("outdoor)")
    assert second_line.endswith("vehicle)")


def test_line_sink_detects_a_closed_pipe_without_writing():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w") as output:
        sink = LineSink(output, changes_only=True)
        sink.on_decision(create_decision("park"), 0.0)
        sink.on_decision(create_decision("park"), 2.0)
        os.close(read_descriptor)
        with pytest.raises(BrokenPipeError):
            sink.on_decision(create_decision("park"), 4.0)
