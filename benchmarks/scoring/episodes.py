"""Few-shot episodes for custom scenes: which clips are enrolled, and which are tested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from benchmarks.scoring.extractors import create_model_extractor, create_yamnet_extractor
from benchmarks.scoring.folds import FOLD_NUMBERS
from benchmarks.scoring.peer import YAMNET_RELATIVE_PATH
from benchmarks.scoring.waveforms import SAMPLE_RATE, db_to_amplitude, load_mono, scale_relative_to
from edge_asc.audio.discovery import find_audio_files
from edge_asc.datasets.clips import Clip
from edge_asc.enrollment.records import Enrollment, create_scene_enrollment
from edge_asc.model.scoring import NetworkScorer
from edge_asc.training.augmentation.waveforms import apply_impulse_response, choose_item

CLIPS_PER_CLASS = 5
# The level of speech relative to the scene, by the name of the condition.
SPEECH_RATIO_RANGES_DB = {"a voice": (-3.0, 6.0), "a loud voice": (6.0, 15.0)}
AMPLIFICATION_DB = 35.0

_MIN_CLIP_SECONDS = 4.1
_MIN_SEGMENT_COUNT = 2
_EPISODES_PER_RUN = 5
_EVERYDAY_EPISODE_COUNT = 20
_EVERYDAY_CLASS_COUNT = 5


@dataclass(frozen=True, eq=False)
class Example:
    """The features of one clip.

    Attributes:
        clip: The clip, with its label and recording.
        clean: The model's features.
        peer: The features with YAMNet's embedding.
        with_speech: The model's features for each of `SPEECH_RATIO_RANGES_DB`. Only for testing.
        amplified: The model's features after a gain of `AMPLIFICATION_DB`. Only for testing.
    """

    clip: Clip
    clean: Enrollment
    peer: Enrollment
    with_speech: dict[str, Enrollment]
    amplified: Enrollment


class Episode(NamedTuple):
    """The examples that one custom model is fitted to, and those that it is tested on."""

    enrolled: list[Example]
    tested: list[Example]


class ExampleBuilder:
    """Converts clips to examples.

    Attributes:
        extract_peer_features: The extractor with YAMNet's embedding.
    """

    def __init__(
        self, data_directory: Path, model: NetworkScorer, speech_clips: Sequence[Clip], seed: int
    ) -> None:
        """Create the extractors.

        Args:
            data_directory: Contains YAMNet and the room responses.
            model: The model whose features are extracted.
            speech_clips: The speech that is mixed in, through a room response.
            seed: Seeds every random draw.
        """
        self._extract_features = create_model_extractor(model)
        self.extract_peer_features = create_yamnet_extractor(
            model, data_directory / YAMNET_RELATIVE_PATH
        )
        self._speech_clips = speech_clips
        self._room_paths = find_audio_files(data_directory / "rooms")
        self._rng = np.random.default_rng(seed)

    def build_examples(self, clips: Sequence[Clip]) -> list[Example]:
        """Return an example for each clip that has at least two non-silent segments."""
        examples = [self._build_example(clip) for clip in clips]
        return [example for example in examples if example]

    def _build_example(self, clip: Clip) -> Example | None:
        samples = load_mono(clip.path)
        if len(samples) < _MIN_CLIP_SECONDS * SAMPLE_RATE:
            return None
        clean_rows = self._extract_features(samples)
        if len(clean_rows) < _MIN_SEGMENT_COUNT:
            return None
        with_speech = {}
        for condition, ratio_range_db in SPEECH_RATIO_RANGES_DB.items():
            rows = self._extract_features(self._add_speech(samples, ratio_range_db))
            with_speech[condition] = _create_enrollment(clip, rows)
        amplified_rows = self._extract_features(samples * db_to_amplitude(AMPLIFICATION_DB))
        return Example(
            clip=clip,
            clean=_create_enrollment(clip, clean_rows),
            peer=_create_enrollment(clip, self.extract_peer_features(samples)),
            with_speech=with_speech,
            amplified=_create_enrollment(clip, amplified_rows),
        )

    def _add_speech(self, samples: np.ndarray, ratio_range_db: tuple[float, float]) -> np.ndarray:
        rng = self._rng
        dry = np.resize(load_mono(choose_item(self._speech_clips, rng).path), len(samples))
        speech = apply_impulse_response(dry, load_mono(choose_item(self._room_paths, rng)))
        return samples + scale_relative_to(speech, samples, rng.uniform(*ratio_range_db))


def generate_washroom_episodes(
    examples: Sequence[Example], rng: np.random.Generator
) -> Iterator[Episode]:
    """Yield episodes that each test one run of every class, and enroll clips from the other runs.

    The clips just before and after the tested run are never enrolled.

    Args:
        examples: The examples of `load_washroom_clips`, in its order.
        rng: Draws the enrolled clips.
    """
    examples_by_label = map_reduce(examples, lambda example: example.clip.label)
    for run_index in list(range(len(FOLD_NUMBERS))) * _EPISODES_PER_RUN:
        episode = Episode(enrolled=[], tested=[])
        for label, members in examples_by_label.items():
            test_indices = [
                index
                for index, example in enumerate(members)
                if example.clip.recording == f"{label}/{run_index}"
            ]
            excluded = range(test_indices[0] - 1, test_indices[-1] + 2)
            candidates = [example for index, example in enumerate(members) if index not in excluded]
            episode.enrolled.extend(_sample_examples(candidates, rng))
            episode.tested.extend(members[index] for index in test_indices)
        yield episode


def generate_everyday_episodes(
    examples: Sequence[Example], rng: np.random.Generator
) -> Iterator[Episode]:
    """Yield episodes of five random classes, which test only recordings with no enrolled clip.

    Nothing is yielded unless five classes have more than `CLIPS_PER_CLASS` examples.
    """
    examples_by_label = map_reduce(examples, lambda example: example.clip.label)
    classes = [members for members in examples_by_label.values() if len(members) > CLIPS_PER_CLASS]
    if len(classes) < _EVERYDAY_CLASS_COUNT:
        return
    for _ in range(_EVERYDAY_EPISODE_COUNT):
        enrolled = []
        candidates = []
        for index in rng.choice(len(classes), _EVERYDAY_CLASS_COUNT, replace=False):
            enrolled += _sample_examples(classes[index], rng)
            candidates += classes[index]
        used_recordings = {example.clip.recording for example in enrolled}
        tested = [
            example for example in candidates if example.clip.recording not in used_recordings
        ]
        yield Episode(enrolled=enrolled, tested=tested)


def _create_enrollment(clip: Clip, rows: np.ndarray) -> Enrollment:
    return replace(create_scene_enrollment(clip.label, rows), recording_id=clip.recording)


def _sample_examples(examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    return [examples[index] for index in rng.choice(len(examples), CLIPS_PER_CLASS, replace=False)]
