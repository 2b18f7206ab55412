"""Score custom scenes enrolled from five clips per class, against YAMNet's embedding.

Both embeddings go through the product's own fitting and decision code.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.scoring.episodes import (
    AMPLIFICATION_DB,
    Episode,
    ExampleBuilder,
    generate_everyday_episodes,
    generate_washroom_episodes,
)
from benchmarks.scoring.extractors import refit_embedding_statistics
from benchmarks.scoring.folds import load_washroom_clips
from benchmarks.scoring.household_audio import CHORE_LABELS
from benchmarks.scoring.trials import Table
from benchmarks.scoring.waveforms import load_mono
from edge_asc.datasets.clips import Clip
from edge_asc.enrollment.custom_model import fit_custom_model
from edge_asc.enrollment.records import Enrollment
from edge_asc.evaluation.scores import bootstrap_proportion
from edge_asc.inference.decision import Decision, DecisionPolicy
from edge_asc.model.container import ModelFile
from edge_asc.model.feature_rows import apply_speech_weights
from edge_asc.model.loading import build_scorer
from edge_asc.model.scoring import NetworkScorer
from edge_asc.model.whitening import create_whitener
from edge_asc.training.augmentation.waveforms import scale_to_level
from edge_asc.utils.labels import UNCERTAIN

_HOUSEHOLD_LABELS = (*CHORE_LABELS, "can_opening")
_GENERAL_AUDIO_LEVEL_DBFS = -30


class Outcome(NamedTuple):
    """One test of one clip.

    Attributes:
        statement: The row label, which states something about a decision.
        clip: The tested clip.
        is_true: Whether the statement is true of that clip.
        system: "edge" for the model's embedding, or "yamnet".
    """

    statement: str
    clip: Clip
    is_true: bool
    system: str = "edge"


class EnrolledClassifier:
    """A model with only custom scenes, which classifies precomputed features instead of audio."""

    def __init__(self, base: ModelFile, enrollments: Sequence[Enrollment]) -> None:
        self._scorer = build_scorer(fit_custom_model(base, enrollments).model)
        self._whiten = create_whitener(self._scorer.metadata)
        self._policy = DecisionPolicy(self._scorer.metadata)

    def classify(self, enrollment: Enrollment) -> Decision:
        """Return the scene decision that `Classifier.classify` makes for an enrollment's audio."""
        mean_row = apply_speech_weights(self._whiten(enrollment.features)).mean(axis=0)
        return self._policy.make_decision(self._scorer.predict_scene(mean_row))


def evaluate_all_classes(
    base: ModelFile, peer_base: ModelFile, episode: Episode
) -> Iterator[Outcome]:
    """Enroll all of an episode's classes, and test clean, masked and amplified clips.

    Args:
        base: The model to customise.
        peer_base: The same with the statistics of YAMNet's embedding.
        episode: The examples to enroll and to test.
    """
    classifier = EnrolledClassifier(base, [example.clean for example in episode.enrolled])
    peer = EnrolledClassifier(peer_base, [example.peer for example in episode.enrolled])
    for example in episode.tested:
        clip = example.clip
        yield Outcome("accuracy", clip, classifier.classify(example.clean).nearest == clip.label)
        yield Outcome("accuracy", clip, peer.classify(example.peer).nearest == clip.label, "yamnet")
        for condition, enrollment in example.with_speech.items():
            scene = classifier.classify(enrollment).scene
            is_wrong = scene not in (clip.label, UNCERTAIN)
            yield Outcome(f"under {condition}: named rightly", clip, scene == clip.label)
            yield Outcome(f"under {condition}: another place", clip, is_wrong)
        if clip.label == "quiet":
            scene = classifier.classify(example.amplified).scene
            yield Outcome(f"quiet, +{AMPLIFICATION_DB:.0f} dB: quiet", clip, scene == "quiet")


def evaluate_class_pairs(base: ModelFile, episode: Episode) -> Iterator[Outcome]:
    """Enroll each pair of an episode's classes, and test the rejection of the other classes."""
    labels = sorted({example.clip.label for example in episode.enrolled})
    for pair in combinations(labels, 2):
        enrollments = [example.clean for example in episode.enrolled if example.clip.label in pair]
        classifier = EnrolledClassifier(base, enrollments)
        for example in episode.tested:
            clip = example.clip
            scene = classifier.classify(example.clean).scene
            if clip.label in pair:
                yield Outcome("two taught: named rightly", clip, scene == clip.label)
                continue
            yield Outcome("two taught: untaught named", clip, scene in pair)
            masked_scene = classifier.classify(example.with_speech["a voice"]).scene
            yield Outcome("two taught: untaught named under a voice", clip, masked_scene in pair)


def score_custom_scenes(
    data_directory: Path, models: Sequence[NetworkScorer], test_sounds: Sequence[Sequence[Clip]]
) -> Table:
    """Return how often each statement is true, with a 95% interval over recordings.

    Args:
        data_directory: The directory that docs/accuracy.md describes.
        models: The models to customise.
        test_sounds: For each model, the everyday clips that it was not trained on.
    """
    outcomes_by_row: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for seed, (model, clips) in enumerate(zip(models, test_sounds, strict=True)):
        for set_name, outcome in _evaluate_model(data_directory, model, clips, seed):
            row_label = f"teaching {set_name}, {outcome.statement}"
            outcomes_by_row[row_label][outcome.system].append(outcome)
    table: Table = {}
    for row_label, outcomes_by_system in outcomes_by_row.items():
        for system, outcomes in outcomes_by_system.items():
            estimate = bootstrap_proportion(
                [outcome.is_true for outcome in outcomes],
                [outcome.clip.recording for outcome in outcomes],
            )
            table[f"{row_label}: {system}"] = dict(estimate)
    return table


def _evaluate_model(
    data_directory: Path, model: NetworkScorer, clips: Sequence[Clip], seed: int
) -> Iterator[tuple[str, Outcome]]:
    speech_clips = [clip for clip in clips if clip.label == "speech"]
    builder = ExampleBuilder(data_directory, model, speech_clips, seed)
    household = builder.build_examples([clip for clip in clips if clip.label in _HOUSEHOLD_LABELS])
    washrooms = builder.build_examples(load_washroom_clips(data_directory))
    general_audio = np.concatenate(
        [scale_to_level(load_mono(clip.path), _GENERAL_AUDIO_LEVEL_DBFS) for clip in clips[::2]]
    )
    base = model.model_file
    peer_base = refit_embedding_statistics(base, [builder.extract_peer_features(general_audio)])
    rng = np.random.default_rng(seed)
    episodes_by_set = {
        "washrooms": generate_washroom_episodes(washrooms, rng),
        "everyday": generate_everyday_episodes(household, rng),
    }
    for set_name, episodes in episodes_by_set.items():
        for episode in episodes:
            for outcome in chain(
                evaluate_all_classes(base, peer_base, episode), evaluate_class_pairs(base, episode)
            ):
                yield set_name, outcome
