"""Score sound detection and activity retrieval on household audio, for a model and the peer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.scoring.folds import Fold
from benchmarks.scoring.household_audio import (
    BARK_START_SECONDS,
    CHORE_LABELS,
    CLEAN,
    ENROLLMENT,
    G711,
    MASKER_BY_CONDITION,
    TARGET_SOUNDS,
    UNDER_MUSIC,
    generate_household_audio,
    is_washroom_clip,
)
from benchmarks.scoring.peer import Peer
from benchmarks.scoring.trials import Table
from benchmarks.scoring.waveforms import SAMPLE_RATE
from edge_asc import Classifier
from edge_asc.datasets.clips import Clip
from edge_asc.model.scoring import l2_normalize
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy

_SOUNDS_ABSENT_FROM_CHORES = ("dog", "baby", "birds", "music", "typing")
_TAP_LABELS = ("tap_water_running", "water-flowing")
_EXAMPLES_PER_QUERY = 3
_QUERIES_PER_ACTIVITY = 20
_FALSE_POSITIVE_RATE = 0.02


class ClipPrediction(NamedTuple):
    """One system's output for one clip in one condition.

    Attributes:
        condition: A condition of `generate_household_audio`.
        clip: The clip, with its true label.
        embedding: The clip's mean embedding.
        sound_scores: Each sound's maximum score, in the order of the taxonomy.
    """

    condition: str
    clip: Clip
    embedding: np.ndarray
    sound_scores: np.ndarray


def predict_household(
    fold: Fold, taxonomy: SoundTaxonomy, classifier: Classifier, peer: Peer
) -> dict[str, list[ClipPrediction]]:
    """Return the predictions of "edge-asc" and of "YAMNet" for a fold's household audio."""
    predictions = defaultdict(list)
    for condition, clip, samples in generate_household_audio(fold, taxonomy):
        embeddings = classifier.embed(samples, SAMPLE_RATE)
        if not len(embeddings):
            continue
        probabilities = classifier.classify(samples, SAMPLE_RATE).sound_probabilities
        own_scores = np.array(list(probabilities.values()))
        predictions["edge-asc"].append(
            ClipPrediction(condition, clip, embeddings.mean(axis=0), own_scores)
        )
        peer_trial = peer.score_clip(clip, samples)
        peer_scores = [
            peer_trial.class_scores[list(sound.teacher_classes)].max(initial=0)
            for sound in taxonomy.sounds.values()
        ]
        predictions["YAMNet"].append(
            ClipPrediction(condition, clip, peer_trial.embedding, np.array(peer_scores))
        )
    return predictions


def compute_f1(is_detected: np.ndarray, targets: np.ndarray) -> float:
    """Return the F1 score. A target is 1, 0, or negative for a clip that is not scored."""
    true_positive_count = int(np.sum(is_detected & (targets == 1)))
    detected_count = int(np.sum(is_detected & (targets >= 0)))
    positive_count = int(np.sum(targets == 1))
    return 2 * true_positive_count / max(1, detected_count + positive_count)


def find_best_thresholds(
    taxonomy: SoundTaxonomy, predictions: Sequence[ClipPrediction]
) -> np.ndarray:
    """Return, for each sound, the threshold with the highest F1 on the clean clips."""
    clean = [prediction for prediction in predictions if prediction.condition == CLEAN]
    scores, targets = _stack_scores_and_targets(taxonomy, clean)
    thresholds = []
    for sound_scores, sound_targets in zip(scores.T, targets.T, strict=True):
        candidates = np.unique(sound_scores)
        f1_scores = [compute_f1(sound_scores >= value, sound_targets) for value in candidates]
        thresholds.append(candidates[np.argmax(f1_scores)])
    return np.array(thresholds)


def measure_detection(
    taxonomy: SoundTaxonomy, predictions: Sequence[ClipPrediction], thresholds: np.ndarray
) -> dict[str, float]:
    """Return recalls and false-positive rates, by row label."""
    sound_names = np.array(list(taxonomy.sounds))
    clips = [prediction.clip for prediction in predictions]
    labels = np.array([clip.label for clip in clips])
    conditions = np.array([prediction.condition for prediction in predictions])
    is_clean = conditions == CLEAN
    is_masked = np.isin(conditions, list(MASKER_BY_CONDITION))
    scores, targets = _stack_scores_and_targets(taxonomy, predictions)
    is_detected = scores >= thresholds

    def compute_recall(clip_mask: np.ndarray, *sounds: str) -> float:
        is_positive = clip_mask[:, None] & np.isin(sound_names, sounds) & (targets == 1)
        return float(is_detected[is_positive].mean())

    rows = {
        "dog, baby, water and birds": compute_recall(is_clean, *TARGET_SOUNDS),
        "those, under a voice or music": compute_recall(is_masked, *TARGET_SOUNDS),
        f"those, in {G711}": compute_recall(conditions == G711, *TARGET_SOUNDS),
        "a steady tap is water": compute_recall(is_clean & np.isin(labels, _TAP_LABELS), "water"),
        "an appliance is one": compute_recall(is_clean, "appliance"),
    }
    for condition in BARK_START_SECONDS:
        rows[f"one bark, {condition}"] = compute_recall(conditions == condition, "dog")

    is_chore = np.isin(labels, CHORE_LABELS) | [_is_home_clip(clip) for clip in clips]
    is_false = is_detected & (targets == 0) & np.isin(sound_names, _SOUNDS_ABSENT_FROM_CHORES)
    is_false[conditions == UNDER_MUSIC] &= sound_names != "music"
    has_false_positive = is_false.any(axis=1)
    for row_label, clip_mask in (
        ("household clips given a sound that they lack", is_clean),
        ("the same, under a voice or music", is_masked),
    ):
        rows[row_label] = float(has_false_positive[clip_mask & is_chore].mean())

    return rows


def retrieve_activities(predictions: Sequence[ClipPrediction]) -> dict[str, list[bool]]:
    """Test whether clips are retrieved by cosine similarity to three examples of their activity.

    The examples are from other recordings. Each query has one threshold for all conditions
    together, which 2% of the other activities' clips exceed.

    Returns:
        Whether each tested clip was retrieved, by row label.
    """
    hits: dict[str, list[bool]] = defaultdict(list)
    rng = np.random.default_rng(0)
    washrooms = [prediction for prediction in predictions if is_washroom_clip(prediction.clip)]
    chores = [prediction for prediction in predictions if prediction.clip.label in CHORE_LABELS]
    for set_name, members, example_condition in (
        ("washrooms", washrooms, ENROLLMENT),
        ("chores", chores, CLEAN),
    ):
        for condition, is_retrieved in _run_queries(members, example_condition, rng):
            hits[f"{set_name} found, {condition}"].append(is_retrieved)
    return hits


def score_household(
    taxonomy: SoundTaxonomy, predictions_by_fold: Sequence[Mapping[str, list[ClipPrediction]]]
) -> Table:
    """Return the retrieval and detection figures, with a column for each system.

    edge-asc uses the taxonomy's thresholds, and YAMNet gets its best thresholds on this data.
    """
    table: Table = defaultdict(dict)
    for system in predictions_by_fold[0]:
        predictions = []
        hits_by_fold = []
        for fold_predictions in predictions_by_fold:
            predictions += fold_predictions[system]
            hits_by_fold.append(retrieve_activities(fold_predictions[system]))
        for row_label in hits_by_fold[0]:
            hits = np.concatenate([fold_hits[row_label] for fold_hits in hits_by_fold])
            table[row_label][system] = float(hits.mean())
        if system == "YAMNet":
            thresholds = find_best_thresholds(taxonomy, predictions)
        else:
            thresholds = np.array(list(taxonomy.thresholds.values()))
        for row_label, value in measure_detection(taxonomy, predictions, thresholds).items():
            table[row_label][system] = value
    return table


def _run_queries(
    predictions: Sequence[ClipPrediction], example_condition: str, rng: np.random.Generator
) -> Iterator[tuple[str, bool]]:
    """Yield the condition of each relevant clip of each query, and whether it was retrieved."""
    tested = [item for item in predictions if item.condition in (CLEAN, *MASKER_BY_CONDITION)]
    candidates = [item for item in predictions if item.condition == example_condition]
    directions = _normalise_embeddings(tested)
    for label in sorted({item.clip.label for item in tested}) * _QUERIES_PER_ACTIVITY:
        pool = [item for item in candidates if item.clip.label == label]
        examples = [pool[index] for index in rng.permutation(len(pool))[:_EXAMPLES_PER_QUERY]]
        example_recordings = {example.clip.recording for example in examples}
        similarities = directions @ _normalise_embeddings(examples).mean(axis=0)
        negative_similarities = similarities[[item.clip.label != label for item in tested]]
        threshold = np.quantile(negative_similarities, 1 - _FALSE_POSITIVE_RATE)
        for item, similarity in zip(tested, similarities, strict=True):
            if item.clip.label == label and item.clip.recording not in example_recordings:
                yield item.condition, bool(similarity > threshold)


def _normalise_embeddings(predictions: Sequence[ClipPrediction]) -> np.ndarray:
    return l2_normalize(np.array([prediction.embedding for prediction in predictions]))


def _stack_scores_and_targets(
    taxonomy: SoundTaxonomy, predictions: Sequence[ClipPrediction]
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (clips, sounds) matrices."""
    scores = [item.sound_scores for item in predictions]
    targets = [taxonomy.get_clip_targets(item.clip.accepted_labels) for item in predictions]
    return np.array(scores), np.array(targets)


def _is_home_clip(clip: Clip) -> bool:
    return is_washroom_clip(clip) or "kitchen" in clip.path.parts
