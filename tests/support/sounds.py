"""Synthetic sounds to enroll, and their detection. They say nothing about accuracy."""

from pathlib import Path

import numpy as np

from edge_asc import Classifier
from tests.support.scenes import RATE, generate_chime, generate_scene, mix_into_background

# A frozen network whose own sounds are "beep" and "whistle", with statistics and no enrollments.
SMALL_MODEL = Path(__file__).parents[1] / "model" / "format-4" / "model.tflite"


def generate_chimes(seconds, starts, pitch=1.0, seed=0):
    """Return faint background audio with a chime at each of `starts`, in seconds."""
    return mix_into_background(seconds, dict.fromkeys(starts, generate_chime(pitch)), seed)


def generate_similar_chime():
    """Return a chime that has the first note of `generate_chime`, and another second note."""
    return np.append(generate_chime()[:RATE], generate_chime(1.7)[RATE:])


def generate_beeps(frequency_hz, on_seconds, off_seconds, beep_count):
    """Return a series of sine bursts with an amplitude of 0.15."""
    period_seconds = on_seconds + off_seconds
    time = np.arange(round(beep_count * period_seconds * RATE)) / RATE
    phase_seconds = time % period_seconds
    envelope = np.clip(np.minimum(phase_seconds, on_seconds - phase_seconds) / 0.005, 0, 1)
    return 0.15 * envelope * np.sin(2 * np.pi * frequency_hz * time)


def generate_machine(seconds, seed=0):
    """Return a steady hum and hiss."""
    time = np.arange(round(seconds * RATE)) / RATE
    hum = sum(np.sin(2 * np.pi * 190 * harmonic * time) / harmonic for harmonic in range(1, 6))
    return 0.02 * (hum + np.random.default_rng(seed).normal(size=len(time)))


def generate_builtin_beeps(seconds):
    """Return audio in which SMALL_MODEL detects "beep"."""
    return generate_scene("ticks", seconds, 9) / 4 + 2 * generate_beeps(
        900, 0.25, 0.25, 2 * seconds
    )


def detect_transitions(model_path, sound, samples):
    """Return ("on" or "off", seconds) for each change of one sound's detector."""
    transitions = []
    for _, decision in Classifier(model_path).stream(RATE).run([samples]):
        for event in decision.events:
            if event.sound == sound and event.change:
                transitions.append((event.change, decision.seconds))
    return transitions


def detect_onsets(model_path, sound, samples):
    """Return the seconds at which one sound's detector turns on."""
    transitions = detect_transitions(model_path, sound, samples)
    return [seconds for change, seconds in transitions if change == "on"]
