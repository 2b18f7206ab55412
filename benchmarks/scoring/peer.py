"""The accuracy baseline: YAMNet's embedding under a logistic regression, and its sound scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from edge_asc.datasets.clips import Clip
from edge_asc.training.sound_events.teacher import Teacher

YAMNET_RELATIVE_PATH = Path("yamnet/yamnet.tflite")  # In the data directory.
# The benchmark reports the peer's best result over these, separately for each test set.
INVERSE_REGULARISATION_STRENGTHS = (0.03, 0.3, 3.0)

_INPUT_RMS = 0.05


class PeerTrial(NamedTuple):
    """YAMNet's output for one clip.

    Attributes:
        clip: The clip, with its true label.
        embedding: The square root of the mean embedding.
        class_scores: Each AudioSet class's maximum score.
    """

    clip: Clip
    embedding: np.ndarray
    class_scores: np.ndarray


class Peer:
    """YAMNet, loaded from a .tflite file."""

    def __init__(self, path: Path) -> None:
        self._yamnet = Teacher(path)

    def score_clip(self, clip: Clip, samples: np.ndarray) -> PeerTrial:
        """Score mono 16 kHz samples, after normalising their level, which YAMNet requires."""
        normalised = samples * (_INPUT_RMS / (samples.std() + 1e-9))
        outputs = self._yamnet.predict(normalised)
        return PeerTrial(
            clip=clip,
            embedding=np.sqrt(outputs.embeddings.mean(axis=0)),
            class_scores=outputs.scores.max(axis=0),
        )

    def score_segments(self, samples: np.ndarray) -> np.ndarray:
        """Return (segments, classes) scores: the maximum over each two windows, about 2 s."""
        scores = self._yamnet.predict(samples * (_INPUT_RMS / (samples.std() + 1e-9))).scores
        return np.maximum.reduceat(scores, np.arange(0, len(scores), 2))


def fit_linear_classifiers(
    embeddings: np.ndarray, labels: Sequence[str]
) -> list[LogisticRegression]:
    """Fit one classifier for each regularisation strength, scaled by the embeddings' variance.

    Args:
        embeddings: (clips, embedding_size).
        labels: The label of each clip.
    """
    variance = float(np.var(embeddings, axis=0).mean())
    return [
        LogisticRegression(C=strength / variance / 10, max_iter=2000).fit(embeddings, labels)
        for strength in INVERSE_REGULARISATION_STRENGTHS
    ]
