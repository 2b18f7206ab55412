"""Checks the Pi guide's section on teaching, on an afternoon that is mixed from real recordings.

Recordings of washing-up simulate a dishwasher, whose second cycle uses other recordings than the
enrolled one. Speech or music plays every other minute. The doorbell is a generated chime.

EDGE_ASC_CHECK_MODEL selects a model other than the bundled one.
"""

import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from benchmarks.scoring.home import SOUND_LEVEL_DBFS, HomeSimulator
from benchmarks.scoring.waveforms import SAMPLE_RATE, load_mono_cached
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.training.augmentation.waveforms import scale_to_level
from tests.support.mosquitto import Mosquitto
from tests.support.piped_listener import PipedListener

BASE_MODEL_PATH = os.environ.get("EDGE_ASC_CHECK_MODEL", BUNDLED_MODEL)
RING_TIMES_SECONDS = (10, 41, 72.5, 100.7, 133.3)  # in rings.wav
HOUSEHOLD_LABELS = (
    "cat",
    "coughing",
    "dog",
    "door_wood_knock",
    "keyboard_typing",
    "vacuum_cleaner",
)
SECONDS_PER_MINUTE = 60
SEGMENT_SECONDS = 2
BLOCK_SAMPLES = 10 * SAMPLE_RATE


class Interval(NamedTuple):
    """The Unix times at which some audio started and ended, on the listener's clock."""

    start_time: float
    end_time: float


class AfternoonSimulator:
    """Generates a home's audio, with and without the dishwasher."""

    def __init__(self, shared_data):
        clips = load_dataset(shared_data / "everyday").clips
        self._home = HomeSimulator(shared_data, clips, seed=1)
        self._rng = np.random.default_rng(1)
        self._household_paths = [clip.path for clip in clips if clip.label in HOUSEHOLD_LABELS]

    def generate_idle_period(self, minutes):
        """Return background noise with a random household sound every 90 seconds."""
        samples = self._home.generate_background(minutes * SECONDS_PER_MINUTE)
        for start_seconds in range(20, (minutes - 1) * SECONDS_PER_MINUTE, 90):
            path = self._rng.choice(self._household_paths)
            sound = scale_to_level(load_mono_cached(path), SOUND_LEVEL_DBFS)
            start = start_seconds * SAMPLE_RATE
            samples[start : start + len(sound)] += sound
        return self._home.add_maskers(samples)

    def generate_dishwasher_cycle(self, recording_indices):
        """Return 40 minutes in which the dishwasher fills, washes, pauses and rinses."""

        def generate_phase(activity, minutes):
            seconds = minutes * SECONDS_PER_MINUTE
            return self._home.generate_activity(activity, recording_indices, seconds)

        phases = [
            generate_phase("tap_water_running", minutes=3),
            generate_phase("utensil_cleaning", minutes=20),
            self._home.generate_background(2 * SECONDS_PER_MINUTE),
            generate_phase("utensil_cleaning", minutes=15),
        ]
        return self._home.add_maskers(np.concatenate(phases))


def play_audio(listener, samples):
    """Send `samples` to the listener, and return the `Interval` that they occupied."""
    for start in range(0, len(samples), BLOCK_SAMPLES):
        listener.play_samples(samples[start : start + BLOCK_SAMPLES].clip(-1, 1))
    end_time = json.loads(listener.stdout_lines[-1])["time"] + SEGMENT_SECONDS
    return Interval(start_time=end_time - len(samples) // SAMPLE_RATE, end_time=end_time)


def find_transition_times(states, sound_name, to_active):
    """Return the times of the MQTT states at which a sound turned on, or else off."""
    times = []
    for previous, current in pairwise(states):
        was_active = sound_name in previous["sounds"]
        is_active = sound_name in current["sounds"]
        if is_active != was_active and is_active == to_active:
            times.append(current["time"])
    return times


def test_dishwasher_and_doorbell_are_detected_after_one_enrollment_each(
    shared_data, run_cli, tmp_path
):
    subprocess.run([sys.executable, shared_data.parent / "cases/make.py", tmp_path], check=True)
    afternoon = AfternoonSimulator(shared_data)
    model_path = tmp_path / "home.tflite"

    def enroll_sound(*arguments):
        result = run_cli("label", *arguments, "--sound", "--learn", model_path)
        print(result.stdout)
        assert result.returncode == 0, result.stderr

    with Mosquitto(tmp_path) as broker:
        subscriber = broker.create_subscriber()
        options = ["--learn", model_path, "--model", BASE_MODEL_PATH, "--mqtt", broker.url]
        with PipedListener(*options) as listener:
            play_audio(listener, afternoon.generate_idle_period(30))
            first_cycle = play_audio(listener, afternoon.generate_dishwasher_cycle((0, 2)))
            play_audio(listener, afternoon.generate_idle_period(20))
            clock_time = time.strftime("%H:%M", time.localtime(first_cycle.start_time))
            enroll_sound("dishwasher", "--at", clock_time, "--for=40m")
            play_audio(listener, load_mono_cached(tmp_path / "bell/doorbell/take.wav"))
            enroll_sound("doorbell")

            test_period = play_audio(listener, afternoon.generate_idle_period(40))
            cycle = play_audio(listener, afternoon.generate_dishwasher_cycle((1, 3)))
            play_audio(listener, afternoon.generate_idle_period(30))
            rings = play_audio(listener, load_mono_cached(tmp_path / "rings.wav"))
            play_audio(listener, afternoon.generate_idle_period(30))
            assert listener.stop() == 0
        states = subscriber.get_states()

    hold_seconds = read_model(model_path).metadata.detector_settings["dishwasher"]["hold_seconds"]
    on_times = find_transition_times(states, "dishwasher", to_active=True)
    off_times = find_transition_times(states, "dishwasher", to_active=False)
    ring_times = find_transition_times(states, "doorbell", to_active=True)
    # The built-in doorbell may have detected the ring that was then taught.
    ring_times = [each for each in ring_times if each > test_period.start_time]
    print("on after", np.array(on_times) - cycle.start_time, "s")
    print("off after", np.array(off_times) - cycle.end_time, "s, with a hold of", hold_seconds)
    print("rings at", np.array(ring_times) - rings.start_time, "s")

    assert on_times == [pytest.approx(cycle.start_time, abs=5 * SECONDS_PER_MINUTE, rel=0)]
    assert off_times == [pytest.approx(cycle.end_time + hold_seconds, abs=20, rel=0)]
    expected_ring_times = [
        rings.start_time + seconds + SEGMENT_SECONDS for seconds in RING_TIMES_SECONDS
    ]
    assert ring_times == pytest.approx(expected_ring_times, abs=3, rel=0)
