"""Measure stationary custom sounds on a cycle that has speech or music over half of it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.scoring.home import ACTIVITIES, SOUND_LEVEL_DBFS, HomeSimulator
from benchmarks.scoring.sound_trials import (
    Measurements,
    ScoredAudio,
    detect_events,
    enroll_recent_audio,
    enroll_recordings,
    score_audio,
)
from benchmarks.scoring.waveforms import SAMPLE_RATE
from edge_asc.datasets.clips import Clip
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer

# Everyday clips of one machine each: a label, and the recording if the label has several.
MACHINES = (("washing_machine", "fs218199"), ("hair_dryer", ""), ("electrical_shaver", ""))

_TAKE_COUNT = 10
_TAKE_SECONDS = 10
_LABELLED_SECONDS = 90
_CYCLE_SECONDS = 600
_PAUSE_SECONDS = 300  # The quiet before and after it.


class _Trial(NamedTuple):
    """Audio of one sound from two disjoint sets of recordings."""

    group: str
    enrolled: np.ndarray
    cycle: np.ndarray


def measure_stationary_sounds(
    model: NetworkScorer, home: HomeSimulator, everyday: Sequence[Clip]
) -> Measurements:
    """Enroll each sound from half of its recordings, and yield how a cycle of the rest is detected.

    Each is enrolled from ten clips by `teach`, and from 90 s by `label`.

    Args:
        model: The model to customise.
        home: Generates the audio.
        everyday: Clips that include those of `MACHINES`.
    """
    memory = score_audio(model, home.add_maskers(home.generate_background(2 * _PAUSE_SECONDS)))
    for trial in _generate_trials(home, everyday):
        pauses = [home.generate_background(_PAUSE_SECONDS) for _ in range(2)]
        samples = home.add_maskers(np.concatenate([pauses[0], trial.cycle, pauses[1]]))
        cycle = score_audio(model, samples)
        metadata = enroll_recordings(model, np.split(trial.enrolled, _TAKE_COUNT))
        yield from _measure_cycle(f"{trial.group}, teach, ten clips", metadata, cycle)
        labelled = score_audio(model, trial.enrolled[: _LABELLED_SECONDS * SAMPLE_RATE])
        metadata = enroll_recent_audio(model, memory.buffered_rows, labelled.buffered_rows)
        yield from _measure_cycle(f"{trial.group}, label, 90 s", metadata, cycle)


def _generate_trials(home: HomeSimulator, everyday: Sequence[Clip]) -> Iterator[_Trial]:
    enrolled_seconds = _TAKE_COUNT * _TAKE_SECONDS
    for activity in ACTIVITIES:
        for enrolled_runs, tested_runs in (((0, 2), (1, 3)), ((1, 3), (0, 2))):
            yield _Trial(
                group="water",
                enrolled=home.generate_activity(activity, enrolled_runs, enrolled_seconds),
                cycle=home.generate_activity(activity, tested_runs, _CYCLE_SECONDS),
            )
    for label, recording in MACHINES:
        clips = [clip for clip in everyday if clip.label == label and recording in clip.recording]
        halves = (clips[: len(clips) // 2], clips[len(clips) // 2 :])
        for enrolled_clips, tested_clips in (halves, halves[::-1]):
            yield _Trial(
                group="machines",
                enrolled=home.concatenate_clips(enrolled_clips, enrolled_seconds, SOUND_LEVEL_DBFS),
                cycle=home.concatenate_clips(tested_clips, _CYCLE_SECONDS, SOUND_LEVEL_DBFS),
            )


def _measure_cycle(condition: str, metadata: Metadata, audio: ScoredAudio) -> Measurements:
    cycle_end = _PAUSE_SECONDS + _CYCLE_SECONDS
    events = detect_events(metadata, audio)
    overlaps = [min(end, cycle_end) - max(start, _PAUSE_SECONDS) for start, end in events.items()]
    overlaps = [seconds for seconds in overlaps if seconds > 0]
    outside_seconds = sum(end - start for start, end in events.items()) - sum(overlaps)
    (sound,) = metadata.custom_sounds.values()
    prefix = f"lasting, {condition}"
    yield f"{prefix}: judged lasting", sound.is_stationary
    yield f"{prefix}: part of the cycle in its events", sum(overlaps) / _CYCLE_SECONDS
    yield f"{prefix}: goes off once", len(overlaps) == 1
    yield f"{prefix}: part of the other time in its events", outside_seconds / (2 * _PAUSE_SECONDS)
