"""Score the built-in sounds on held-out audio: recall and F1 on clips, and false events an hour.

Each recording is scored once, and the product's event detectors then replay the scores, so that
many thresholds can be tried.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import chunked, map_reduce

from benchmarks.scoring.disturbances import DisturbanceGenerator
from benchmarks.scoring.folds import Fold, load_optional_clips
from benchmarks.scoring.home import MASKER_RATIO_RANGES_DB
from benchmarks.scoring.peer import Peer
from benchmarks.scoring.trials import score_trials
from benchmarks.scoring.waveforms import SAMPLE_RATE, SEGMENT_SAMPLES, load_mono
from edge_asc import Classifier
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
from edge_asc.inference.detector_config import DetectorConfig
from edge_asc.inference.events import EventDetector
from edge_asc.model.scoring import NetworkScorer
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy

SEGMENT_SECONDS = SEGMENT_SAMPLES / SAMPLE_RATE

# The directories of `events`, whose takes no model trains on, with the taxonomy's label for each.
_LABELS_BY_EVENT_DIRECTORY = {"alarm": "clock_alarm", "clap": "clapping", "cough": "coughing"}
_CLIPS_PER_STREAM = 30
_PADDING_NOISE_DB = -50.0
_AUDIBLE_PEAK_DBFS = -20.0


class ScoredAudio(NamedTuple):
    """One system's scores for a clip, or for a stream of clips with one label.

    Attributes:
        recording: The recording that the audio is from.
        targets: (sounds,) 1 if the audio has the sound, 0 if not, and negative if unknown.
        scores: (segments, sounds) probabilities.
    """

    recording: str
    targets: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class HeldOutScores:
    """The scores of one fold's held-out audio.

    Attributes:
        clean: Each clip of a sound.
        under_speech: The same clips, mixed with a voice that is about as loud.
        streams: Long recordings of talk, music and scenes. They count only for false events.
    """

    clean: list[ScoredAudio]
    under_speech: list[ScoredAudio]
    streams: list[ScoredAudio]


class SoundScorer:
    """Scores the taxonomy's sounds in waveforms, with a model of ours or with YAMNet."""

    def __init__(self, system: NetworkScorer | Peer, taxonomy: SoundTaxonomy) -> None:
        self._system = system
        self._taxonomy = taxonomy

    def score_samples(self, clip: Clip, samples: np.ndarray) -> ScoredAudio:
        """Score mono samples at `SAMPLE_RATE`, whose label is that of `clip`."""
        if isinstance(self._system, Peer):
            class_scores = self._system.score_segments(samples)
            sounds = self._taxonomy.sounds.values()
            scores = np.array([class_scores[:, each.teacher_classes].max(1) for each in sounds]).T
        else:
            steps = Classifier(self._system).stream(SAMPLE_RATE, patient=False).run([samples])
            scores = np.array([[*decision.sound_probabilities.values()] for _, decision in steps])
        targets = self._taxonomy.get_clip_targets(clip.accepted_labels)
        return ScoredAudio(clip.recording, targets, scores)

    def score_fold(self, data_directory: Path, fold: Fold) -> HeldOutScores:
        """Score all that `fold` holds out, and the corpora that no model trains on."""
        never_trained = load_optional_clips(data_directory / "debian-held-out")
        debian_clips = fold.test_extra + never_trained
        is_long = [clip.label in ("speech", "music") for clip in debian_clips]
        short_clips = [clip for clip, long in zip(debian_clips, is_long, strict=True) if not long]
        long_clips = [clip for clip, long in zip(debian_clips, is_long, strict=True) if long]
        clips = fold.test_sounds + fold.test_home + short_clips + _load_events(data_directory)

        disturbances = DisturbanceGenerator(fold)
        clean = []
        under_speech = []
        for clip in clips:
            if clip.label in self._taxonomy.unlabelled_labels:
                continue
            samples = _pad_to_two_segments(load_mono(clip.path))
            clean.append(self.score_samples(clip, samples))
            masked = disturbances.add_masker(samples, "speech", MASKER_RATIO_RANGES_DB["speech"])
            under_speech.append(self.score_samples(clip, masked))
        streams = [*self._score_streams(long_clips, disturbances), *self._score_scenes(fold)]
        return HeldOutScores(clean=clean, under_speech=under_speech, streams=streams)

    def _score_streams(
        self, clips: Sequence[Clip], disturbances: DisturbanceGenerator
    ) -> Iterator[ScoredAudio]:
        """Join each recording's clips into streams of five minutes, and play half in a room."""
        recordings = map_reduce(clips, lambda clip: clip.recording).values()
        groups = [group for each in recordings for group in chunked(each, _CLIPS_PER_STREAM)]
        for index, group in enumerate(groups):
            samples = np.concatenate([load_mono(clip.path) for clip in group])
            if index % 2:
                samples = disturbances.apply_room(samples)
            yield self.score_samples(group[0], _pad_to_two_segments(samples))

    def _score_scenes(self, fold: Fold) -> Iterator[ScoredAudio]:
        """Score the held-out scenes. They are stored as log-mel, which YAMNet cannot take."""
        if isinstance(self._system, Peer):
            return
        log_mels = load_features(fold.test_scenes, self._system.metadata.frontend)
        trials = score_trials(self._system, fold.test_scenes, log_mels)
        for recording, parts in map_reduce(trials, lambda trial: trial.clip.recording).items():
            (targets,) = self._taxonomy.get_scene_targets([parts[0].clip.label])
            yield ScoredAudio(recording, targets, np.vstack([part.scores.sounds for part in parts]))


def _load_events(data_directory: Path) -> list[Clip]:
    """Return two takes of each kind from each room. One person made all, so more would dominate."""
    return [
        replace(clip, label=_LABELS_BY_EVENT_DIRECTORY[clip.label])
        for clip in load_optional_clips(data_directory / "events")
        if clip.path.stem.endswith(("-0", "-5"))
    ]


def _pad_to_two_segments(samples: np.ndarray) -> np.ndarray:
    """Surround a short clip with faint noise, since many are trimmed to less than a segment."""
    padding = 2 * SEGMENT_SAMPLES - len(samples)
    if padding <= 0:
        return samples
    noise_std = samples.std() * 10 ** (_PADDING_NOISE_DB / 20)
    noise = np.random.default_rng(0).normal(0, noise_std, 2 * SEGMENT_SAMPLES)
    lead_in = min(padding // 2, SEGMENT_SAMPLES // 4)
    return (np.pad(samples, (lead_in, padding - lead_in)) + noise).astype(np.float32)


class ClipCounts(NamedTuple):
    """How a sound was detected in clips. A clip counts if any of its segments has the sound."""

    positive_count: int
    true_positive_count: int
    false_positive_count: int

    @property
    def recall(self) -> float:
        """The share of the clips with the sound in which it was detected."""
        return self.true_positive_count / max(1, self.positive_count)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        detected_count = self.true_positive_count + self.false_positive_count
        return 2 * self.true_positive_count / max(1, self.positive_count + detected_count)


def count_clips(clips: Sequence[ScoredAudio], sound_index: int, threshold: float) -> ClipCounts:
    """Count the detections of one sound. Clips that may or may not have it are left out."""
    targets = np.array([clip.targets[sound_index] for clip in clips])
    is_detected = np.array([clip.scores[:, sound_index].max() >= threshold for clip in clips])
    return ClipCounts(
        positive_count=int(np.sum(targets == 1)),
        true_positive_count=int(np.sum(is_detected & (targets == 1))),
        false_positive_count=int(np.sum(is_detected & (targets == 0))),
    )


class FalseEvents(NamedTuple):
    """How often a sound's detector came on in audio that lacks the sound."""

    event_count: int
    hours: float

    @property
    def per_hour(self) -> float:
        """The events in an hour."""
        return self.event_count / self.hours if self.hours else 0.0


def count_false_events(
    audio: Iterable[ScoredAudio], sound_index: int, config: DetectorConfig
) -> FalseEvents:
    """Replay one sound's scores through a new detector for each recording that lacks the sound."""
    negatives = [each.scores[:, sound_index] for each in audio if each.targets[sound_index] == 0]
    event_count = 0
    for scores in negatives:
        if scores.max() < config.threshold:
            continue
        detector = EventDetector("sound", config, SEGMENT_SECONDS)
        for number, score in enumerate(scores.tolist(), 1):
            event = detector.update(score, _AUDIBLE_PEAK_DBFS, number * SEGMENT_SECONDS)
            event_count += bool(event and event.change == "on")
    return FalseEvents(event_count, sum(map(len, negatives)) * SEGMENT_SECONDS / 3600)
