"""Tests of `Timeline`, with a classifier that identifies scenes by pitch."""

from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier
from edge_asc.batch.timeline import Timeline, TimelineInterval
from tests.support.signals import RATE, PitchScorer, create_pitch_classifier, generate_scene_audio


def build_timeline(scene_durations, classifier):
    """Return the timeline of (scene, seconds) pairs, and assert that its order is the live one."""
    timeline = Timeline(classifier.scorer)
    steps = classifier.stream(RATE).run(
        generate_scene_audio(scene, seconds) for scene, seconds in scene_durations
    )
    decisions = []
    for scored_span, decision in steps:
        timeline.add_step(scored_span, decision)
        decisions.append(decision)
    assert [interval.label for interval in timeline.scenes] == [
        scene for scene, _ in groupby(decision.scene for decision in decisions)
    ]
    return timeline


def build_scene_intervals(scene_durations, segment_frames=100):
    return build_timeline(scene_durations, create_pitch_classifier(segment_frames)).scenes


def test_sound_events_get_their_own_intervals():
    scorer = PitchScorer(sounds={"engine": 0.5, "hum": 0.5})
    classifier = Classifier(scorer, sounds={"hum": {"hold_seconds": 2}})
    scene_durations = [
        ("bus", 4),
        ("park", 6),
        ("office", 2),
        ("silence", 4),
        ("office", 4),
        ("bus", 2),
    ]
    timeline = build_timeline(scene_durations, classifier)
    engine, *hums = timeline.sounds
    assert engine == TimelineInterval(0, 22, "engine")  # Its gap is below hold_seconds.
    assert hums == [TimelineInterval(10, 12, "hum"), TimelineInterval(16, 20, "hum")]
    assert timeline.format_label_track().endswith("16.000000\t20.000000\tsound: hum\n")


@pytest.mark.parametrize("segment_frames", [100, 500])
def test_scene_boundaries_are_moved_back_to_the_audio_change(segment_frames):
    scene_durations = [("bus", 20), ("park", 30), ("silence", 10.5), ("office", 19.5), ("bus", 21)]
    intervals = build_scene_intervals(scene_durations, segment_frames)
    assert [interval.label for interval in intervals] == [scene for scene, _ in scene_durations]
    assert [interval.end for interval in intervals] == [20, 50, 60, 80, 101]


@given(
    st.lists(
        st.tuples(st.sampled_from(["bus", "office", "park", "silence"]), st.integers(2, 13)),
        min_size=1,
        max_size=5,
    )
)
def test_scene_intervals_cover_recording_without_overlap(scene_durations):
    intervals = build_scene_intervals(scene_durations)
    assert (intervals[0].start, intervals[-1].end) == (
        0,
        sum(seconds for _, seconds in scene_durations),
    )
    assert all(interval.start < interval.end for interval in intervals)
    for previous, following in pairwise(intervals):
        assert previous.end == following.start
        assert previous.label != following.label


def test_format_label_track_writes_three_escaped_columns_per_interval():
    timeline = Timeline(create_pitch_classifier().scorer)
    timeline.scenes = [TimelineInterval(0, 12, "bus"), TimelineInterval(12, 20.5, "odd\tname")]
    assert (
        timeline.format_label_track()
        == "0.000000\t12.000000\tbus\n12.000000\t20.500000\todd\\tname\n"
    )


def test_plot_does_not_parse_labels_as_mathtext(tmp_path):
    pytest.importorskip("matplotlib")
    timeline = Timeline(create_pitch_classifier().scorer)
    timeline.scenes = [TimelineInterval(0, 400, r"$\oops$")]
    timeline.save(tmp_path / "day.svg", r"$\nope$.wav")
    assert all(text in (tmp_path / "day.svg").read_text() for text in (r"$\oops$", "minutes"))
