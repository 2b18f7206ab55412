"""The `Scorer` protocol, and its implementation for a single network.

Scoring has two steps, so that a caller can average over any number of segments between them:
`compute_scores` maps each segment to scores, and `predict_scene` maps their mean to probabilities.
"""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from edge_asc.features.normalisation import Normaliser
from edge_asc.model.container import BUNDLED_MODEL, ModelFile, read_model
from edge_asc.model.metadata import DecisionConfig, Metadata
from edge_asc.model.runners import NetworkOutputs, OnnxRunner, TfliteRunner


class SegmentScores(NamedTuple):
    """A scorer's output: matrices with a row for each segment, or the vectors of one segment.

    Attributes:
        scenes: Values that are averaged over segments and passed to `Scorer.predict_scene`.
            Their number and meaning depend on the scorer.
        sounds: Probabilities, in the order of `Metadata.sounds`.
        embeddings: The network's embedding.
    """

    scenes: np.ndarray
    sounds: np.ndarray
    embeddings: np.ndarray


class ScenePrediction(NamedTuple):
    """The scene probabilities of some audio.

    Attributes:
        probabilities: (scenes,) calibrated probabilities, in the order of `Metadata.labels`.
        is_in_distribution: False if the audio is unlike everything that the model's custom
            scenes were fitted to.
    """

    probabilities: np.ndarray
    is_in_distribution: bool = True


class Scorer(Protocol):
    """A network, a network with custom scenes or sounds, or an ensemble."""

    metadata: Metadata

    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score a batch of (segments, frames, bands) float32 log-mel."""

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Predict the scene from the mean of `SegmentScores.scenes` over some segments."""


def softmax(logits: np.ndarray) -> np.ndarray:
    """Convert logits to probabilities along the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Compute 1 / (1 + exp(-logits)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to unit length along the last axis. A zero vector stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def score_blank_segment(scorer: Scorer) -> SegmentScores:
    """Score one all-zero segment, to find the width of each of the scorer's outputs."""
    metadata = scorer.metadata
    shape = (1, metadata.segment_frames, metadata.frontend.bands)
    return scorer.compute_scores(np.zeros(shape, np.float32))


def override_threshold(scorer: Scorer, threshold: float) -> Scorer:
    """Return a shallow copy of a scorer with another scene threshold.

    The group threshold is raised to `threshold` if it is lower.

    Raises:
        EdgeAscError: If `threshold` is not from 0 to 1.
    """
    config = scorer.metadata.doubt
    group_threshold = max(threshold, config.group_threshold)
    config = replace(config, threshold=threshold, group_threshold=group_threshold)
    overridden = copy(scorer)
    overridden.metadata = replace(scorer.metadata, doubt=config)
    return overridden


def convert_outputs_to_scores(outputs: NetworkOutputs, config: DecisionConfig) -> SegmentScores:
    """Apply the output activations. Scene scores stay logits if `config` averages logits."""
    scenes = outputs.logits if config.average == "logits" else softmax(outputs.logits)
    return SegmentScores(scenes, sigmoid(outputs.sounds), outputs.embeddings)


def calibrate_probabilities(mean_scene_scores: np.ndarray, config: DecisionConfig) -> np.ndarray:
    """Convert a network's (..., scenes) mean scene scores to temperature-scaled probabilities."""
    logits = mean_scene_scores if config.average == "logits" else np.log(mean_scene_scores + 1e-12)
    return softmax(logits / config.temperature)


class NetworkScorer:
    """The scorer of a model file's network alone. It is not thread-safe.

    `edge_asc.model.loading.build_scorer` adds the file's custom scenes and sounds.

    Args:
        model_file: The model to run.
        threads: The number of threads for one inference.

    Attributes:
        model_file: The whole model, including any custom scenes and sounds.
        metadata: The metadata of the network, without them.
    """

    def __init__(self, model_file: ModelFile, threads: int = 1) -> None:
        self.model_file = model_file
        self.metadata = model_file.metadata.strip_customisation()
        db_per_unit = self.metadata.frontend.db_per_unit
        self._normaliser = Normaliser(self.metadata.normalisation, db_per_unit, np)
        runner_class = TfliteRunner if model_file.is_tflite else OnnxRunner
        self._runner = runner_class(model_file.graph, threads)

    @classmethod
    def load(cls, path: str | Path | None = None, threads: int = 1) -> Self:
        """Load the network of the model at `path`, or of the bundled model if it is None."""
        return cls(read_model(BUNDLED_MODEL if path is None else Path(path)), threads)

    def run_network(self, log_mel: np.ndarray) -> NetworkOutputs:
        """Return the network's raw outputs for (segments, frames, bands) float32 log-mel."""
        return self._runner(self._normaliser(log_mel))

    def compute_scores(self, log_mel: np.ndarray) -> SegmentScores:
        """Score a batch of (segments, frames, bands) float32 log-mel."""
        return convert_outputs_to_scores(self.run_network(log_mel), self.metadata.doubt)

    def predict_scene(self, mean_scene_scores: np.ndarray) -> ScenePrediction:
        """Predict the scene from the (scenes,) mean of `SegmentScores.scenes`."""
        return ScenePrediction(calibrate_probabilities(mean_scene_scores, self.metadata.doubt))
