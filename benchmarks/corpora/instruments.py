"""Renders solo instruments and door chimes from Debian's General MIDI sound fonts."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import mido
import numpy as np
from numpy.random import Generator

from benchmarks.corpora.debian import unpack_package
from benchmarks.corpora.signals import sample_chime_melody, sample_log_uniform
from benchmarks.corpora.singing import sample_melody
from benchmarks.corpora.writer import SAMPLE_RATE, TableRow, write_clip, write_table

_SOUND_FONT_PACKAGES = ("fluid-soundfont-gm", "timgm6mb-soundfont")
_CLIP_SECONDS = 6
_TICKS_PER_SECOND = 960  # mido's default resolution, at MIDI's default tempo
# General MIDI programs, counted from 0.
_CHIME_PROGRAMS = (8, 9, 11, 14)  # celesta, glockenspiel, vibraphone and tubular bells
_VOICE_PROGRAMS = (52, 53, 54, 85)
# Pianos, organs, guitars, strings, brass, reeds, pipes, leads and folk instruments.
_INSTRUMENT_PROGRAMS = (*range(8), 12, 13, *range(15, 32), *range(40, 52), *range(56, 85))
_FOLK_PROGRAMS = tuple(range(104, 112))


class _Note(NamedTuple):
    onset_seconds: float
    seconds: float
    pitch: int


def _sample_notes(label: str, rng: Generator) -> Iterator[_Note]:
    if label == "generated_chime":
        key = rng.integers(65, 84)
        for semitone, onset in zip(*sample_chime_melody(rng), strict=True):
            yield _Note(onset, 1.5, round(key + semitone))
        return
    key = rng.integers(50, 76)
    lengths = sample_log_uniform(rng, 0.14, 0.6) * rng.choice([1, 1, 1, 2, 2, 3], 40)
    chord = [[0], [0], [0, -12], [0, -5, -12]][rng.integers(4)]
    legato = rng.uniform(0.6, 1)
    for end, seconds, semitone in zip(
        lengths.cumsum(), lengths, sample_melody(rng, 40), strict=True
    ):
        if end < _CLIP_SECONDS - 0.5:
            yield from (_Note(end - seconds, seconds * legato, key + semitone + n) for n in chord)


def _render_clips(font: Path, clips: list[tuple[str, int]], rng: Generator) -> np.ndarray:
    """Return (clips, samples) audio, given each clip's label and MIDI program."""
    events: list[tuple[float, mido.Message]] = []
    for index, (label, program) in enumerate(clips):
        start = index * _CLIP_SECONDS
        events.append((start, mido.Message("control_change", control=120)))  # all sound off
        events.append((start, mido.Message("program_change", program=program)))
        for note in _sample_notes(label, rng):
            onset = start + 0.05 + note.onset_seconds
            velocity = int(rng.integers(70, 120))
            events.append((onset, mido.Message("note_on", note=int(note.pitch), velocity=velocity)))
            events.append((onset + note.seconds, mido.Message("note_off", note=int(note.pitch))))
    events.sort(key=lambda event: event[0])
    ticks = np.diff([round(seconds * _TICKS_PER_SECOND) for seconds, _ in events], prepend=0)
    track = [event[1].copy(time=int(tick)) for event, tick in zip(events, ticks, strict=True)]
    with tempfile.TemporaryDirectory() as directory:
        midi_path = Path(directory, "clips.mid")
        raw_path = Path(directory, "clips.raw")
        mido.MidiFile(tracks=[mido.MidiTrack(track)]).save(midi_path)
        options = f"-niq -R0 -C0 -r{SAMPLE_RATE} -Traw -Ofloat".split()
        subprocess.run(["fluidsynth", *options, "-F", raw_path, font, midi_path], check=True)
        samples = np.fromfile(raw_path, np.float32).reshape(-1, 2).mean(axis=1)
    samples.resize(len(clips) * _CLIP_SECONDS * SAMPLE_RATE, refcheck=False)
    return samples.reshape(len(clips), -1)


def build_instrument_corpus(directory: Path, cache_directory: Path) -> None:
    """Write a dataset of rendered melodies and chimes. It needs Debian's `fluidsynth`."""
    rng = np.random.default_rng(0)
    clips = [("generated_instrument", program) for program in _INSTRUMENT_PROGRAMS + _FOLK_PROGRAMS]
    clips = 2 * clips + [("generated_singing", program) for program in 5 * _VOICE_PROGRAMS]
    clips += [("generated_chime", program) for program in 12 * _CHIME_PROGRAMS]
    rows = []
    for package in _SOUND_FONT_PACKAGES:
        font = next(unpack_package(package, cache_directory).rglob("*.sf2"))
        for index, samples in enumerate(_render_clips(font, clips, rng)):
            label, program = clips[index]
            if samples.std() > 1e-5:  # a melody can lie outside an instrument's range
                filename = f"{label}/{package}-{index:03}.opus"
                write_clip(directory / filename, samples)
                rows.append(TableRow(filename, label, f"{package}-{program}-{index}"))
    write_table(directory, rows)
