"""A quick check that a classifier works, for `doctor` and for the start of the service."""

import numpy as np

from edge_asc.inference.classifier import Classifier
from edge_asc.utils.errors import EdgeAscError

_SAMPLE_RATE_HZ = 48_000
_PROBABILITY_SUM_TOLERANCE = 0.01


def run_self_test(classifier: Classifier) -> None:
    """Classify one segment of a noise-like signal, through the resampler and the front end.

    Raises:
        EdgeAscError: If the scene probabilities do not sum to 1.
    """
    sample_count = round(_SAMPLE_RATE_HZ * (classifier.metadata.segment_seconds + 0.1))
    # An aliased chirp avoids importing numpy.random, which would stay in the listener's memory.
    chirp = np.sin(np.square(np.arange(sample_count, dtype=np.float32)))
    decision = classifier.classify(chirp, _SAMPLE_RATE_HZ)
    probability_sum = sum(decision.probabilities.values())
    if not abs(probability_sum - 1) < _PROBABILITY_SUM_TOLERANCE:  # also true for NaN
        raise EdgeAscError("the model does not give probabilities", "copy or make it again")
