"""Scene metrics: accuracy, confusion, log loss and a bootstrap confidence interval."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import TypedDict

import numpy as np
from more_itertools import map_reduce

from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip, FeatureStore
from edge_asc.inference.segments import SCORING_BATCH_SIZE, average_segments, score_clips
from edge_asc.model.scoring import Scorer
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_truncated_list

NO_ANSWER = "(no answer)"  # A label cannot contain a space, so this collides with none.

_MIN_LIKELIHOOD = 1e-15  # Keeps the log loss finite.
_BOOTSTRAP_RESAMPLE_COUNT = 2000


@dataclass(frozen=True)
class AccuracyCount:
    """The number of correctly classified clips, and the total number of clips."""

    correct: int
    clips: int

    @property
    def accuracy(self) -> float:
        """The fraction of the clips that are correct."""
        return self.correct / self.clips


@dataclass(frozen=True)
class DeviceGroup:
    """The accuracy on the clips of one or more recording devices.

    Attributes:
        devices: The sorted device names.
        per_class: The accuracy by true label, for the labels that these devices recorded.
    """

    devices: tuple[str, ...]
    per_class: dict[str, AccuracyCount]

    @property
    def overall(self) -> AccuracyCount:
        """The accuracy over all clips of these devices."""
        counts = self.per_class.values()
        return AccuracyCount(
            correct=sum(count.correct for count in counts),
            clips=sum(count.clips for count in counts),
        )

    @property
    def class_mean_accuracy(self) -> float:
        """The unweighted mean of the classes' accuracies."""
        return fmean(count.accuracy for count in self.per_class.values())


@dataclass(frozen=True)
class EvaluationReport:
    """The scene metrics of a set of clips.

    Attributes:
        overall: The accuracy over all scored clips.
        per_class: The accuracy by true label.
        per_device: The accuracy by recording device.
        device_classes: Each device's accuracy by true label.
        device_groups: The same for the devices that recorded training clips (`seen`) and for the
            other named devices (`unseen`). A group without clips is absent, and so are both if the
            training devices are unknown.
        confusion: The nonzero clip counts, by true label and then by predicted label.
        unanswered: The number of clips that are silent or too short. They count as wrong.
        left_out: The number of clips by label, for the labels that the model lacks.
        log_loss: In nats. An unanswered clip counts as a uniform prediction.
        interval: The 95% confidence interval of the accuracy, or None if it has no width.
    """

    overall: AccuracyCount
    per_class: dict[str, AccuracyCount]
    per_device: dict[str, AccuracyCount]
    device_classes: dict[str, DeviceGroup]
    device_groups: dict[str, DeviceGroup]
    confusion: dict[str, dict[str, int]]
    unanswered: int
    left_out: dict[str, int]
    log_loss: float
    interval: tuple[float, float] | None = None

    @property
    def accuracy(self) -> float:
        """The fraction of the scored clips that are correct."""
        return self.overall.accuracy

    @property
    def class_mean_accuracy(self) -> float:
        """The unweighted mean of the classes' accuracies, by which DCASE ranks systems."""
        return fmean(count.accuracy for count in self.per_class.values())


class ProportionEstimate(TypedDict):
    """The proportion of correct `trials`, and the bounds of its 95% confidence interval."""

    accuracy: float
    low: float
    high: float
    trials: int


def predict_clip_probabilities(
    scorer: Scorer, clips: FeatureStore | Iterable[np.ndarray], batch_size: int = SCORING_BATCH_SIZE
) -> np.ndarray:
    """Compute each clip's scene probabilities, as `Classifier.classify` does.

    Args:
        scorer: The model.
        clips: A feature store, or the (frames, bands) log-mel of each clip.
        batch_size: How many segments are scored together.

    Returns:
        (clips, labels) float32. A clip that is silent, or shorter than a segment, has all zeros.
    """
    log_mels = clips.get_frame_views() if isinstance(clips, FeatureStore) else clips
    label_count = len(scorer.metadata.labels)
    rows = []
    for segments in score_clips(scorer, log_mels, batch_size):
        mean = average_segments(segments)
        if mean.scores is None:
            rows.append(np.zeros(label_count))
        else:
            rows.append(scorer.predict_scene(mean.scores.scenes).probabilities)
    return np.array(rows, np.float32).reshape(-1, label_count)


def get_predicted_label(probabilities: np.ndarray, labels: Sequence[str]) -> str:
    """Return the most probable label, or NO_ANSWER if all the probabilities are zero."""
    return labels[int(probabilities.argmax())] if probabilities.any() else NO_ANSWER


def has_known_label(clip: Clip, labels: Iterable[str]) -> bool:
    """Return True if any of the clip's accepted labels is in `labels`."""
    return not set(clip.accepted_labels).isdisjoint(labels)


def require_known_labels(clips: Sequence[Clip], labels: Sequence[str]) -> None:
    """Check that a model with `labels` could be correct for at least one clip.

    Raises:
        EdgeAscError: If no clip has one of the labels.
    """
    if not any(has_known_label(clip, labels) for clip in clips):
        dataset_labels = format_truncated_list(sorted({clip.label for clip in clips}))
        raise EdgeAscError(
            f"the model has none of the dataset's classes ({dataset_labels}); "
            f"it has {', '.join(labels)}",
            "rename the classes, or use a model that was trained on them",
        )


def require_answers(probabilities: np.ndarray, segment_seconds: float) -> None:
    """Check that the result of `predict_clip_probabilities` has a prediction for some clip.

    Raises:
        EdgeAscError: If every clip is silent or shorter than `segment_seconds`.
    """
    if not probabilities.any():
        raise EdgeAscError(
            "every clip is silent or shorter than the model's segment",
            f"give recordings of at least {segment_seconds:.3g} s, or use another model",
        )


def score_predictions(
    clips: Sequence[Clip],
    probabilities: np.ndarray,
    labels: Sequence[str],
    training_devices: Collection[str] = (),
) -> EvaluationReport:
    """Score each clip's most probable label, regardless of the model's threshold.

    Args:
        clips: The clips. Those without any of `labels` are only counted, as `left_out`.
        probabilities: (clips, labels), as from `predict_clip_probabilities`.
        labels: The model's scenes.
        training_devices: The devices that recorded the model's training clips, if they are known.

    Raises:
        EdgeAscError: If no clip has one of the labels.
    """
    require_known_labels(clips, labels)
    is_scored = [has_known_label(clip, labels) for clip in clips]
    scored_clips = list(compress(clips, is_scored))
    true_labels = []
    predicted_labels = []
    is_correct = []
    likelihoods = []
    for clip, row in zip(scored_clips, probabilities[is_scored], strict=True):
        true_label = next(label for label in clip.accepted_labels if label in labels)
        predicted_label = get_predicted_label(row, labels)
        if predicted_label in clip.accepted_labels:
            predicted_label = true_label  # Any accepted label counts on the diagonal.
        true_labels.append(true_label)
        predicted_labels.append(predicted_label)
        is_correct.append(predicted_label == true_label)
        is_accepted = np.isin(labels, clip.accepted_labels)
        likelihoods.append(row[is_accepted].sum() if row.any() else is_accepted.mean())

    left_out = Counter(clip.label for clip in clips if not has_known_label(clip, labels))
    clipped_likelihoods = np.clip(np.array(likelihoods, float), _MIN_LIKELIHOOD, 1)
    estimate = bootstrap_proportion(is_correct, [clip.recording for clip in scored_clips])
    has_interval = estimate["low"] < estimate["high"]
    devices = [clip.device for clip in scored_clips]
    group_names = [_get_device_group_name(device, training_devices) for device in devices]
    return EvaluationReport(
        overall=AccuracyCount(correct=sum(is_correct), clips=len(is_correct)),
        per_class=_count_by_key(is_correct, true_labels),
        per_device=_count_by_key(is_correct, devices),
        device_classes=_count_by_device_group(is_correct, true_labels, devices, devices),
        device_groups=_count_by_device_group(is_correct, true_labels, devices, group_names),
        confusion=_count_confusions(true_labels, predicted_labels),
        unanswered=predicted_labels.count(NO_ANSWER),
        left_out=dict(sorted(left_out.items())),
        log_loss=float(np.log(1 / clipped_likelihoods).mean()),
        interval=(estimate["low"], estimate["high"]) if has_interval else None,
    )


def _count_by_key(is_correct: list[bool], keys: list[str]) -> dict[str, AccuracyCount]:
    """Group trials by their parallel `keys`, and return each key's counts in sorted order."""
    correct_counts = Counter(compress(keys, is_correct))
    return {
        key: AccuracyCount(correct=correct_counts[key], clips=clip_count)
        for key, clip_count in sorted(Counter(keys).items())
    }


def _get_device_group_name(device: str, training_devices: Collection[str]) -> str:
    """Return `seen` or `unseen`, or an empty string if that is unknown."""
    if device == UNKNOWN_DEVICE or not training_devices:
        return ""
    return "seen" if device in training_devices else "unseen"


def _count_by_device_group(
    is_correct: list[bool], true_labels: list[str], devices: list[str], group_names: list[str]
) -> dict[str, DeviceGroup]:
    """Group the clips by `group_names`, without those whose group name is empty."""
    indices_by_name = map_reduce(range(len(group_names)), group_names.__getitem__)
    groups = {}
    for name in sorted(indices_by_name.keys() - {""}):
        indices = indices_by_name[name]
        per_class = _count_by_key(
            [is_correct[index] for index in indices], [true_labels[index] for index in indices]
        )
        group_devices = tuple(sorted({devices[index] for index in indices}))
        groups[name] = DeviceGroup(devices=group_devices, per_class=per_class)
    return groups


def _count_confusions(
    true_labels: list[str], predicted_labels: list[str]
) -> dict[str, dict[str, int]]:
    """Return the nonzero clip counts by true label and then by predicted label."""
    pair_counts = Counter(zip(true_labels, predicted_labels, strict=True))
    confusion: dict[str, dict[str, int]] = {}
    for (true_label, predicted_label), count in sorted(pair_counts.items()):
        confusion.setdefault(true_label, {})[predicted_label] = count
    return confusion


def bootstrap_proportion(is_correct: Sequence[bool], clusters: Sequence[str]) -> ProportionEstimate:
    """Estimate a proportion, with a 95% interval from a cluster bootstrap with a fixed seed.

    Args:
        is_correct: The outcome of each trial.
        clusters: The cluster of each trial, such as its recording. Trials of one cluster are not
            independent, so whole clusters are resampled.
    """
    _, cluster_indices = np.unique(clusters, return_inverse=True)
    correct_counts = np.bincount(cluster_indices, np.array(is_correct))
    trial_counts = np.bincount(cluster_indices)
    rng = np.random.default_rng(0)
    proportions = []
    for _resample in range(_BOOTSTRAP_RESAMPLE_COUNT):
        drawn = rng.integers(len(trial_counts), size=len(trial_counts))
        proportions.append(correct_counts[drawn].sum() / trial_counts[drawn].sum())
    low, high = np.percentile(proportions, [2.5, 97.5]).tolist()
    return ProportionEstimate(
        accuracy=float(np.mean(is_correct)), low=low, high=high, trials=len(is_correct)
    )
