"""Synthetic scenes and sounds. They exercise the code paths and say nothing about accuracy."""

import numpy as np

from tests.support.signals import RATE, write_wav

SCENES = ("chirps", "rumble", "ticks")

_RECORDING_NAMES = ("dawn", "noon", "dusk", "night")


def generate_scene(name, seconds, seed=0):
    """Return mono float32 samples at RATE, peaking at 0.5, of the scene `name` from SCENES."""
    rng = np.random.default_rng([seed, SCENES.index(name)])
    time = np.arange(round(seconds * RATE)) / RATE + rng.random()
    white_noise = rng.normal(size=len(time))
    lowpass_noise = np.convolve(white_noise, 0.99 ** np.arange(600))[: len(time)] / 7
    if name == "chirps":
        warble = np.sin(2 * np.pi * (3000 * time + 60 * np.sin(2 * np.pi * 4 * time)))
        samples = warble * (time % 0.7 < 0.3) + lowpass_noise / 10
    elif name == "rumble":
        samples = lowpass_noise * (1.2 + np.sin(2 * np.pi * 0.7 * time))
    else:
        samples = white_noise * np.exp(-(time % 0.3) * 60) + lowpass_noise / 50
    return (samples / np.abs(samples).max() / 2).astype(np.float32)


def write_scene_dataset(directory, recording_count=4, seconds=8, names=SCENES):
    """Write a subdirectory of up to four recordings for each scene, and return `directory`."""
    for name in names:
        for seed, stem in enumerate(_RECORDING_NAMES[:recording_count]):
            write_wav(directory / name / f"{stem}.wav", generate_scene(name, seconds, seed))
    return directory


def generate_chime(pitch=1.0):
    """Return a two-note chime of 2 s, with its frequencies multiplied by `pitch`."""
    time = np.arange(RATE) / RATE
    notes = [np.sin(2 * np.pi * hz * pitch * time) * np.exp(-4 * time) for hz in (660, 523)]
    return np.concatenate(notes) / 8


def mix_into_background(seconds, sounds, seed=0):
    """Return a faint rumble mixed with `sounds`, a mapping from start in seconds to samples."""
    mixture = generate_scene("rumble", seconds, seed) / 50
    for start_seconds, samples in sounds.items():
        start = round(start_seconds * RATE)
        mixture[start : start + len(samples)] += samples
    return mixture
