from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier, EdgeAscError
from edge_asc.inference.decision import merge_decisions
from edge_asc.inference.detector_config import (
    DetectorConfig,
    is_transient_sound,
    resolve_detector_configs,
)
from edge_asc.inference.events import EventDetector, EventDetectorBank
from edge_asc.model.records import CustomSoundRecord
from tests.support.signals import RATE, PitchScorer, generate_scene_audio


def detect_changes(scores, peak_db=-30.0, **settings):
    """Feed one score for each 2 s segment, and return each change's (time, change, start, end)."""
    detector = EventDetector("dog", DetectorConfig(threshold=0.5, **settings), segment_seconds=2.0)
    changes = []
    for index, score in enumerate(scores):
        now_seconds = 2 * (index + 1)
        event = detector.update(score, peak_db, now_seconds)
        if event and event.change:
            start_seconds = now_seconds - event.age
            changes.append(
                (now_seconds, event.change, start_seconds, start_seconds + event.seconds)
            )
    return changes


def create_engine_classifier(**settings):
    """Return a classifier that detects `engine` in the frequency band of `bus`."""
    return Classifier(PitchScorer(sounds={"engine": 0.5}), sounds={"engine": settings})


def stream_scenes(classifier, *parts, detectors=None):
    """Return the decisions for consecutive (scene, seconds) parts."""
    stream = classifier.stream(RATE, detectors=detectors)
    samples = np.concatenate([generate_scene_audio(*part) for part in parts])
    return stream.feed(samples) + stream.finish()


def list_changes(decisions):
    """Return the (seconds, sound, "on" or "off") of each change in the decisions."""
    return [
        (decision.seconds, event.sound, event.change)
        for decision in decisions
        for event in decision.events
        if event.change
    ]


def test_detector_bridges_a_pause_shorter_than_the_hold_and_excludes_the_hold_from_the_event():
    scores = [0, 1, 0, 0, 1] + [0] * 5 + [1] + [0] * 3
    assert detect_changes(scores, hold_seconds=6) == [
        (4, "on", 2, 4),
        (16, "off", 2, 10),
        (22, "on", 20, 22),
        (28, "off", 20, 22),
    ]


def test_detector_ignores_a_sound_under_min_seconds_and_dates_an_event_from_its_start():
    settings = {"min_seconds": 6, "hold_seconds": 4}
    assert detect_changes([1, 1, 0, 0, 1, 0, 0], **settings) == []
    assert detect_changes([0, 1, 1, 0, 1], **settings) == [(10, "on", 2, 10)]


def test_detector_ignores_a_sound_below_min_level_db():
    assert detect_changes([1], -66, min_level_db=-60) == []
    assert detect_changes([1], -59, min_level_db=-60)


def test_detector_with_moving_average_and_release_ignores_a_spike_and_a_dip():
    scores = [0] * 9 + [1] + [0] * 10 + [0.9] * 20 + [0.4] * 20 + [0.9] * 5 + [0] * 20
    stationary = {"mean_seconds": 20, "hold_seconds": 10}
    on, off = detect_changes(scores, release=0.7, **stationary)
    assert (on[1:3], off[1:]) == (("on", 40), ("off", 40, 130))
    assert len(detect_changes(scores, **stationary)) == 4


@given(st.lists(st.floats(0, 1), max_size=60), st.tuples(*[st.integers(0, 12)] * 3))
def test_detector_alternates_on_and_off_with_events_in_the_past(scores, seconds):
    settings = dict(zip(("min_seconds", "hold_seconds", "mean_seconds"), seconds, strict=True))
    changes = detect_changes(scores + [0] * 20, release=0.7, **settings)
    assert [change for _, change, _, _ in changes] == ["on", "off"] * (len(changes) // 2)
    assert all(0 <= start < end <= now for now, _, start, end in changes)


def test_stream_reports_detector_state_and_digital_silence_counts_as_absence():
    decisions = stream_scenes(
        create_engine_classifier(hold_seconds=4), ("park", 2), ("bus", 2), ("silence", 6)
    )
    assert [decision.sounds for decision in decisions] == [[], ["engine"], [], [], []]
    assert [decision.sounds_on for decision in decisions] == [[], ["engine"], ["engine"], [], []]
    (off,) = decisions[3].events
    assert off.peak_db == pytest.approx(-25, abs=1)
    assert off.probability == decisions[1].sound_probabilities["engine"]


def test_disabled_detector_reports_only_the_probability():
    classifier = create_engine_classifier(enabled=False)
    (decision,) = stream_scenes(classifier, ("bus", 2))
    assert (decision.sounds, decision.sounds_on, decision.events) == ([], [], [])
    assert decision.sound_probabilities["engine"] > 0.9
    assert list(classifier.detector_configs) == ["loud"]


def test_sleep_counts_towards_the_hold_but_alone_turns_no_detector_off():
    classifier = create_engine_classifier(hold_seconds=30)
    detectors = EventDetectorBank()
    stream_scenes(classifier, ("bus", 4), detectors=detectors)
    detectors.start_stream(sleep_seconds=20)
    decisions = stream_scenes(classifier, ("park", 8), ("bus", 2), detectors=detectors)
    assert list_changes(decisions) == []
    detectors.start_stream(sleep_seconds=600)
    decisions = stream_scenes(classifier, ("park", 10), detectors=detectors)
    assert list_changes(decisions) == [(10, "engine", "off")]
    (event,) = decisions[-1].events
    assert (event.age, event.seconds, event.end_reason) == (644, 34, "ended")


def test_detection_after_a_sleep_longer_than_the_hold_ends_the_event_and_starts_another():
    classifier = create_engine_classifier(hold_seconds=30)
    detectors = EventDetectorBank()
    stream_scenes(classifier, ("bus", 2), detectors=detectors)
    detectors.start_stream(sleep_seconds=3600)
    (decision,) = stream_scenes(classifier, ("bus", 2), detectors=detectors)
    assert decision.sounds_on == ["engine"]
    assert [(event.change, event.seconds, event.end_reason) for event in decision.events] == [
        ("off", 2, "gap"),
        ("on", 2, None),
    ]


@pytest.mark.parametrize(
    ("parts", "expected_states"),
    [
        ([("park", 12)], "????--"),
        ([("park", 6), ("bus", 6)], "????++"),
        ([("park", 6), ("bus", 2), ("park", 12)], "????????--"),
    ],
    ids=["absent", "resumes after a pause", "too short"],
)
def test_stationary_detector_is_unknown_until_it_is_on_or_its_hold_has_passed(
    parts, expected_states
):
    decisions = stream_scenes(create_engine_classifier(min_seconds=4, hold_seconds=10), *parts)
    states = [
        "?" * ("engine" in decision.sounds_unknown) + "+" * ("engine" in decision.sounds_on) or "-"
        for decision in decisions
    ]
    assert "".join(states) == expected_states


def test_transient_detector_needs_no_warm_up_and_counts_each_onset_within_its_hold():
    parts = ("park", 2), ("bus", 4), ("park", 2), ("bus", 2), ("park", 2)
    decisions = stream_scenes(Classifier(PitchScorer(sounds={"doorbell": 0.5})), *parts)
    assert decisions[0].sounds_unknown == ()
    assert [decision.events[0].onset_count for decision in decisions[1:]] == [1, 1, 1, 2, 2]


@pytest.mark.parametrize("sound", ["alarm", "siren", "baby", "snoring", "rain", "dishes"])
def test_sustained_built_in_sound_turns_on_after_four_detected_seconds_in_total(sound):
    classifier = Classifier(PitchScorer(sounds={sound: 0.5}))
    decisions = stream_scenes(classifier, ("bus", 2), ("park", 8), ("bus", 2))
    assert list_changes(decisions) == [(12, sound, "on")]


def test_custom_sound_with_a_built_in_name_has_its_own_settings_and_kind():
    built_in = PitchScorer(sounds={"alarm": 0.5}).metadata
    custom = replace(built_in, custom_sounds={"alarm": CustomSoundRecord(weights=[], bias=0.0)})
    assert resolve_detector_configs(built_in)["alarm"].min_seconds == 4
    assert resolve_detector_configs(custom)["alarm"].min_seconds == 0
    assert not is_transient_sound(built_in, "alarm")
    assert is_transient_sound(custom, "alarm")


def test_idle_detectors_are_not_called(monkeypatch):
    updated_names = []
    monkeypatch.setattr(EventDetector, "update", lambda self, *_: updated_names.append(self.name))
    stream_scenes(Classifier(PitchScorer(sounds={"engine": 0.5, "hum": 0.5})), ("office", 4))
    assert updated_names == ["hum", "hum"]


def test_switch_classifier_keeps_a_detector_on_unless_its_sound_is_removed():
    stream = create_engine_classifier().stream(RATE)
    stream.feed(generate_scene_audio("bus", 2.5))
    stream.switch_classifier(Classifier(PitchScorer(sounds={"engine": 0.5, "hum": 0.5})))
    decisions = stream.feed(generate_scene_audio("bus", 2))
    stream.switch_classifier(Classifier(PitchScorer()))
    decisions += stream.feed(generate_scene_audio("bus", 4))
    assert [decision.sounds_on for decision in decisions] == [["engine"], [], []]
    assert list_changes(decisions) == [(6, "engine", "off")]
    assert decisions[1].events[0].end_reason == "stopped"


def test_loud_detector_finds_a_rise_above_the_background_at_any_gain():
    knock = np.concatenate(
        [
            generate_scene_audio("park", 21),
            50 * generate_scene_audio("office", 0.2),
            generate_scene_audio("park", 14.8),
        ]
    )
    for gain in (0.1, 0.001):
        stream = Classifier(PitchScorer()).stream(RATE)
        decisions = stream.feed(knock * gain) + stream.finish()
        assert list_changes(decisions) == [(22, "loud", "on"), (32, "loud", "off")]
        assert decisions[10].peak_db == pytest.approx(8 + 20 * np.log10(gain), abs=1.5)
        assert not any(decision.sounds for decision in decisions)
    assert list_changes(stream_scenes(Classifier(PitchScorer()), ("silence", 8), ("park", 4))) == []


def test_merge_decisions_keeps_each_change_and_its_time():
    parts = ("park", 2), ("bus", 2), ("park", 6)
    merged = merge_decisions(stream_scenes(create_engine_classifier(hold_seconds=0), *parts))
    assert (merged.scene, merged.sounds, merged.sounds_on) == ("park", ["engine"], ["engine"])
    assert [(event.change, event.age, event.seconds) for event in merged.events] == [
        ("on", 8, 2),
        ("off", 8, 2),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 97},
        {"threshold": "0.9"},
        {"threshold": float("nan")},
        {"hold_seconds": -1},
        {"min_seconds": True},
        {"min_level_db": 60},
        {"min_level_db": float("nan")},
        {"enabled": 1},
        {"hold": 5},
    ],
)
def test_classifier_rejects_an_invalid_detector_setting_by_key(settings):
    with pytest.raises(EdgeAscError, match=f"sounds.engine.{next(iter(settings))} is"):
        create_engine_classifier(**settings)


def test_classifier_lists_settings_for_unknown_sounds():
    settings = {"bell": {"threshold": 0.5}, "loud": {"threshold": 30}}
    assert Classifier(PitchScorer(), sounds=settings).unknown_sounds == ["bell"]
