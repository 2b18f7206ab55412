"""Sets a custom sound's threshold on the similarity from its negatives.

The negatives are general audio, of which the model has statistics, the background audio at the
user's location, and counterexamples.
"""

from typing import NamedTuple

import numpy as np

from edge_asc.model.records import SoundNature

# Background that reaches this fraction of the examples' similarity is taken to be the sound itself.
INSTANCE_RATIO = 0.75
# A sound keeps at least this fraction of its similarity under speech or music that is as loud.
_MASKED_RATIO = 0.6


class ThresholdRule(NamedTuple):
    """The threshold parameters of transient or of stationary sounds.

    Attributes:
        min_z_score: The lowest threshold, in standard deviations of general audio's similarity.
        max_z_score: The same for a sound whose examples are all alike. A sound with varied
            examples matches its own direction less, and gets a threshold between the two.
        background_quantile: The quantile of the background's similarity that must stay below the
            threshold. It is under 1, because the background may hold faint instances of the sound.
        instance_seconds: Background is an instance of the sound if it is that similar on average
            over this long.
        guard_seconds: Background this near an instance of the sound is no negative.
        sigmoid_width: The change in similarity that changes the logit by 1. It is also the margin
            between the threshold and a negative.
    """

    min_z_score: float
    max_z_score: float
    background_quantile: float
    instance_seconds: float
    guard_seconds: float
    sigmoid_width: float


RULES: dict[SoundNature, ThresholdRule] = {
    "brief": ThresholdRule(
        min_z_score=6.0,
        max_z_score=6.0,
        background_quantile=0.99,
        instance_seconds=0.0,
        guard_seconds=4.0,
        sigmoid_width=0.04,
    ),
    "lasting": ThresholdRule(
        min_z_score=3.5,
        max_z_score=6.0,
        background_quantile=0.9,
        instance_seconds=20.0,
        guard_seconds=60.0,
        sigmoid_width=0.1,
    ),
}


def choose_threshold(
    rule: ThresholdRule,
    general_deviation: float,
    background_similarities: np.ndarray,
    counterexample_similarity: float,
    example_similarity: float,
) -> float:
    """Return the lowest threshold that rejects each kind of negative.

    The examples only limit the threshold, so that no negative can make the sound undetectable.

    Args:
        rule: The parameters for the sound's nature.
        general_deviation: The standard deviation of general audio's similarity.
        background_similarities: Those of the background without the sound. It may be empty.
        counterexample_similarity: That of the closest counterexample, or -1 if there is none.
        example_similarity: The median over the sound's own examples.
    """
    unlabelled_threshold = np.clip(
        _MASKED_RATIO * example_similarity,
        rule.min_z_score * general_deviation,
        rule.max_z_score * general_deviation,
    )
    if len(background_similarities):
        background_similarity = np.quantile(background_similarities, rule.background_quantile)
        unlabelled_threshold = max(unlabelled_threshold, background_similarity + rule.sigmoid_width)
    counterexample_threshold = min(
        counterexample_similarity + 2 * rule.sigmoid_width,
        (counterexample_similarity + example_similarity) / 2,
        example_similarity - rule.sigmoid_width,
    )
    max_unlabelled_threshold = INSTANCE_RATIO * example_similarity + rule.sigmoid_width
    return float(max(min(unlabelled_threshold, max_unlabelled_threshold), counterexample_threshold))
