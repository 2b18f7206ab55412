"""Measures the quantization loss of an int8 model against its float model, and enforces a limit.

All losses are in percentage points.
"""

from dataclasses import dataclass

import numpy as np

from edge_asc.evaluation.scores import AccuracyCount, EvaluationReport
from edge_asc.model.runners import NetworkOutputs
from edge_asc.model.scoring import sigmoid
from edge_asc.utils.errors import EdgeAscError

DEFAULT_MAX_LOSS_POINTS = 2.0

# In a small validation split, sampling noise alone exceeds the default limit.
_TOLERATED_LOST_CLIP_COUNT = 2
# Makes a loss of 2 points equal to a cosine similarity of 0.95. Enrollments match at far less.
_EMBEDDING_LOSS_WEIGHT = 0.4
# The minimum divisor of a sound's squared error, so that one borderline segment cannot fail it.
_MIN_ACTIVE_SEGMENT_COUNT = 5


@dataclass(frozen=True)
class SceneAgreement:
    """How often the float and int8 models predict the same scene for a segment.

    Attributes:
        overall: Matching predictions out of all segments.
        per_class: The same counts, grouped by the float model's prediction.
        expected_loss_points: The accuracy that int8 loses if the float probabilities are the true
            ones. Flipping a near tie costs almost nothing; flipping a confident prediction costs
            its full probability.
    """

    overall: AccuracyCount
    per_class: dict[str, AccuracyCount]
    expected_loss_points: float


@dataclass(frozen=True)
class AccuracyComparison:
    """The evaluation of both models on the same labelled clips.

    Attributes:
        float_report: The float model's results.
        int8_report: The int8 model's results.
    """

    float_report: EvaluationReport
    int8_report: EvaluationReport

    @property
    def lost_clip_count(self) -> int:
        """The float model's correct clips minus the int8 model's."""
        return self.float_report.overall.correct - self.int8_report.overall.correct

    @property
    def loss_points(self) -> float:
        """The float accuracy minus the int8 accuracy; negative if int8 is more accurate."""
        return 100 * self.lost_clip_count / self.float_report.overall.clips


def measure_scene_agreement(
    float_probabilities: np.ndarray, int8_probabilities: np.ndarray, labels: tuple[str, ...]
) -> SceneAgreement:
    """Compare the two models' scene predictions on the same segments.

    Args:
        float_probabilities: The float model's probabilities, shape (segments, labels).
        int8_probabilities: The int8 model's probabilities, of the same shape.
        labels: The scene of each column.

    Returns:
        The agreement counts and the expected loss.
    """
    float_predictions = float_probabilities.argmax(axis=1)
    int8_predictions = int8_probabilities.argmax(axis=1)
    is_match = float_predictions == int8_predictions

    per_class = {}
    for label_index in np.unique(float_predictions):
        per_class[labels[label_index]] = _count_matches(is_match[float_predictions == label_index])

    segment_indices = np.arange(len(int8_predictions))
    probability_of_int8_prediction = float_probabilities[segment_indices, int8_predictions]
    lost_probability = float_probabilities.max(axis=1) - probability_of_int8_prediction
    return SceneAgreement(
        overall=_count_matches(is_match),
        per_class=per_class,
        expected_loss_points=100 * float(lost_probability.mean()),
    )


def _count_matches(is_match: np.ndarray) -> AccuracyCount:
    return AccuracyCount(correct=int(is_match.sum()), clips=len(is_match))


def measure_output_losses(
    float_outputs: NetworkOutputs, int8_outputs: NetworkOutputs, sound_names: list[str]
) -> dict[str, float]:
    """Measure the quantization loss of the embedding and of each sound output.

    Args:
        float_outputs: The float model's outputs, one row for each segment.
        int8_outputs: The int8 model's outputs for the same segments.
        sound_names: The name of each column of the `sounds` output.

    Returns:
        The loss in points, keyed by the output's name in messages: "the embedding", "the sound
        dog".
    """
    losses = {
        "the embedding": _measure_embedding_loss(float_outputs.embeddings, int8_outputs.embeddings)
    }
    columns = zip(sound_names, float_outputs.sounds.T, int8_outputs.sounds.T, strict=True)
    for name, float_logits, int8_logits in columns:
        losses[f"the sound {name}"] = _measure_sound_loss(float_logits, int8_logits)
    return losses


def _measure_embedding_loss(float_embeddings: np.ndarray, int8_embeddings: np.ndarray) -> float:
    """Return the weighted cosine distance in points, after subtracting the float mean."""
    float_mean = float_embeddings.mean(axis=0)
    float_centred = float_embeddings - float_mean
    int8_centred = int8_embeddings - float_mean
    norm_product = np.linalg.norm(float_centred) * np.linalg.norm(int8_centred)
    cosine_similarity = np.vdot(float_centred, int8_centred) / norm_product if norm_product else 1
    return 100 * float(_EMBEDDING_LOSS_WEIGHT * (1 - cosine_similarity))


def _measure_sound_loss(float_logits: np.ndarray, int8_logits: np.ndarray) -> float:
    """Return the mean squared error of one sound's probability, in points.

    Only segments in which either model gives a probability above 0.5 count, so that the loss of a
    rare sound is not diluted by the segments without it.
    """
    is_active = np.maximum(float_logits, int8_logits) > 0
    errors = (sigmoid(float_logits) - sigmoid(int8_logits))[is_active]
    return 100 * float(errors @ errors / max(len(errors), _MIN_ACTIVE_SEGMENT_COUNT))


def enforce_max_loss(
    agreement: SceneAgreement,
    output_losses: dict[str, float],
    validation: AccuracyComparison | None,
    max_loss_points: float | None,
) -> float:
    """Check every measure of the quantization loss against one limit.

    Args:
        agreement: The scene agreement on the calibration segments.
        output_losses: The result of `measure_output_losses`.
        validation: The accuracies on the validation clips, or None if there are none.
        max_loss_points: The limit. None selects `DEFAULT_MAX_LOSS_POINTS`, and additionally
            tolerates the loss of two validation clips.

    Returns:
        The limit that was applied, in points.

    Raises:
        EdgeAscError: A loss exceeds the limit or is NaN.
    """
    tolerated_clip_count = 0
    if max_loss_points is None:
        max_loss_points = DEFAULT_MAX_LOSS_POINTS
        tolerated_clip_count = _TOLERATED_LOST_CLIP_COUNT

    # `not loss <= limit` is true for NaN, unlike `loss > limit`.
    failed_outputs = [name for name, loss in output_losses.items() if not loss <= max_loss_points]
    if (
        validation
        and validation.loss_points > max_loss_points
        and validation.lost_clip_count > tolerated_clip_count
    ):
        cause = (
            f"int8 loses {validation.loss_points:.1f} points on the validation clips "
            f"({validation.float_report.accuracy:.1%} to {validation.int8_report.accuracy:.1%})"
        )
    elif not agreement.expected_loss_points <= max_loss_points:
        cause = (
            f"int8 agrees with float on {agreement.overall.accuracy:.1%} of the calibration "
            f"segments, an expected loss of {agreement.expected_loss_points:.2f} points"
        )
    elif failed_outputs:
        cause = f"int8 loses {output_losses[failed_outputs[0]]:.1f} points on {failed_outputs[0]}"
    else:
        return max_loss_points
    raise EdgeAscError(
        f"{cause}, over the limit of {max_loss_points:g}, so nothing was written",
        "train for longer or with more weight decay, or raise --max-loss",
    )
