"""Measure transient custom sounds, each enrolled from one take."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from benchmarks.scoring.folds import FOLD_NUMBERS
from benchmarks.scoring.home import ACTIVITIES, SOUND_LEVEL_DBFS, HomeSimulator
from benchmarks.scoring.sound_trials import (
    Measurements,
    ScoredAudio,
    detect_events,
    enroll_recent_audio,
    enroll_recordings,
    score_audio,
)
from benchmarks.scoring.waveforms import SAMPLE_RATE, load_mono, load_mono_cached
from edge_asc.audio.discovery import find_audio_files
from edge_asc.datasets.clips import Clip
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import NetworkScorer
from edge_asc.training.augmentation.waveforms import scale_to_level

# For each sound, a substring of the everyday labels that denote the same sound.
EVERYDAY_SYNONYMS = {"alarm": "alarm", "clap": "clapping", "cough": "cough"}

_WATER_SECONDS = 120  # Of each activity.
_BUFFERED_QUIET_SECONDS = 1440  # With the water, half an hour.
_TEST_QUIET_SECONDS = 6840  # With the water, two hours.
_EXCERPT_SECONDS = (8, 11)  # The part of a recording that serves as one short occurrence.
_EXCERPT_TAKE_SECONDS = 30
_RATE_PERIOD_SECONDS = 4 * 3600


class _Take(NamedTuple):
    """A recording of a sound, named SOUND/ROOM-*, and its scores."""

    path: Path
    samples: np.ndarray
    audio: ScoredAudio

    @property
    def room(self) -> str:
        """The room in which it was recorded."""
        return self.path.stem.split("-")[0]


def measure_transient_sounds(
    model: NetworkScorer, events_directory: Path, home: HomeSimulator, everyday: Sequence[Clip]
) -> Measurements:
    """Enroll each recording in turn, and yield its detections in the others and its false events.

    Each is enrolled whole by `teach`, and as an excerpt of 3 s in a quiet room by `label`. The
    listener then remembers half an hour of the home.

    Args:
        model: The model to customise.
        events_directory: Holds recordings named SOUND/ROOM-*.
        home: Generates the background audio.
        everyday: The clips that are played back to back, as the hardest negatives.
    """
    whole_takes = []
    excerpt_takes = []
    for path in find_audio_files(events_directory):
        samples = load_mono_cached(path)
        whole_takes.append(_Take(path, samples, score_audio(model, samples)))
        mixture = _mix_excerpt(samples, home)
        excerpt_takes.append(_Take(path, mixture, score_audio(model, mixture)))
    memory = score_audio(model, _generate_home(home, _BUFFERED_QUIET_SECONDS)).buffered_rows
    test_home = score_audio(model, _generate_home(home, _TEST_QUIET_SECONDS))
    everyday_by_synonym = _score_everyday_clips(model, everyday)

    for whole, excerpt in zip(whole_takes, excerpt_takes, strict=True):
        synonym = EVERYDAY_SYNONYMS[whole.path.parent.name]
        negatives = {
            "at home": [test_home],
            "in everyday clips": [
                audio for key, audio in everyday_by_synonym.items() if key != synonym
            ],
        }
        metadata = enroll_recordings(model, [whole.samples])
        yield from _measure_take("teach, 20 s", metadata, whole, whole_takes, negatives)
        metadata = enroll_recent_audio(model, memory, excerpt.audio.buffered_rows)
        yield from _measure_take("label, 3 s", metadata, excerpt, excerpt_takes, negatives)


def _measure_take(
    condition: str,
    metadata: Metadata,
    enrolled: _Take,
    takes: Sequence[_Take],
    negatives: Mapping[str, Sequence[ScoredAudio]],
) -> Measurements:
    prefix = f"brief, {condition}"
    (sound,) = metadata.custom_sounds.values()
    yield f"{prefix}: judged brief", not sound.is_stationary
    for take in takes:
        if take is enrolled:
            continue
        if take.path.parent != enrolled.path.parent:
            name = "on in takes of other sounds"
        else:
            name = "found in that room" if take.room == enrolled.room else "found in another room"
        yield f"{prefix}: {name}", bool(detect_events(metadata, take.audio))
    for location, streams in negatives.items():
        event_count = sum(len(detect_events(metadata, audio)) for audio in streams)
        seconds = sum(len(audio.buffered_rows) for audio in streams) * metadata.segment_seconds
        yield (
            f"{prefix}: false events in 4 h {location}",
            event_count * _RATE_PERIOD_SECONDS / seconds,
        )


def _mix_excerpt(samples: np.ndarray, home: HomeSimulator) -> np.ndarray:
    """Return half a minute of a quiet room, with an excerpt of `samples` in its middle."""
    start, end = (seconds * SAMPLE_RATE for seconds in _EXCERPT_SECONDS)
    excerpt = scale_to_level(samples[start:end], SOUND_LEVEL_DBFS)
    take = home.generate_background(_EXCERPT_TAKE_SECONDS)
    offset = len(take) // 2 + len(samples) % (2 * SAMPLE_RATE)  # Any phase of the segments.
    take[offset : offset + len(excerpt)] += excerpt
    return take


def _generate_home(home: HomeSimulator, quiet_seconds: int) -> np.ndarray:
    all_runs = range(len(FOLD_NUMBERS))
    water = [home.generate_activity(name, all_runs, _WATER_SECONDS) for name in ACTIVITIES]
    return home.add_maskers(np.concatenate([home.generate_background(quiet_seconds), *water]))


def _score_everyday_clips(model: NetworkScorer, clips: Sequence[Clip]) -> dict[str, ScoredAudio]:
    """Score the clips back to back, grouped by the synonym that their label contains, or ""."""

    def find_synonym(clip: Clip) -> str:
        return next((word for word in EVERYDAY_SYNONYMS.values() if word in clip.label), "")

    streams = {}
    for synonym, group in map_reduce(clips, find_synonym).items():
        parts = [scale_to_level(load_mono(clip.path), SOUND_LEVEL_DBFS) for clip in group]
        streams[synonym] = score_audio(model, np.concatenate(parts))
    return streams
