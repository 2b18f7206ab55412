"""Softening a clip's label, which covers the whole clip, with the teacher's score for a segment."""

import numpy as np
from scipy import optimize, special

from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET

_MIN_POSITIVE_TARGET = 0.55
_NEGATIVE_TRUST = 0.5  # scales the teacher's probability where the label says "absent"


def calibrate_teacher_logits(logits: np.ndarray, hard_targets: np.ndarray) -> np.ndarray:
    """Map the teacher's logits for one sound to probabilities, by Platt scaling.

    Args:
        logits: (sources,) the teacher's greatest logit among the sound's classes.
        hard_targets: (sources,) 1, 0 or `UNKNOWN_TARGET`. The known ones are fitted.

    Returns:
        (sources,) probabilities that the source's label includes the sound.
    """
    is_known = hard_targets != UNKNOWN_TARGET
    features = np.stack([logits, np.ones_like(logits)], axis=1, dtype=np.float64)
    known_features = features[is_known]
    known_targets = hard_targets[is_known]

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = known_features @ weights
        loss = np.sum(np.logaddexp(0, scores) - known_targets * scores)
        gradient = (special.expit(scores) - known_targets) @ known_features
        # The ridge keeps the weights finite when the classes are separable.
        return loss + weights @ weights / 2, gradient + weights

    weights = optimize.minimize(compute_loss_and_gradient, np.zeros(2), jac=True).x
    return special.expit(features @ weights)


def soften_targets(hard_targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Combine targets of 1, 0 or `UNKNOWN_TARGET` with the teacher's calibrated probabilities.

    The label decides on which side of 0.5 a target lies, and the teacher decides how far.
    """
    positive = _MIN_POSITIVE_TARGET + (1 - _MIN_POSITIVE_TARGET) * np.sqrt(probabilities)
    negative = _NEGATIVE_TRUST * probabilities
    return np.select([hard_targets == 1, hard_targets == 0], [positive, negative], probabilities)
