"""Extract enrollment features from waveforms, with a model's own embedding or with YAMNet's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.scoring.waveforms import SAMPLE_RATE
from edge_asc import Classifier
from edge_asc.enrollment.features import extract_enrollment_features
from edge_asc.inference.segments import ScoredSegment
from edge_asc.model.container import ModelFile
from edge_asc.model.feature_rows import get_embeddings
from edge_asc.model.records import EmbeddingStatistics
from edge_asc.model.scoring import NetworkScorer
from edge_asc.model.whitening import EMBEDDING_RIDGE_FRACTION, fit_whitening
from edge_asc.training.augmentation.waveforms import scale_to_level
from edge_asc.training.sound_events.teacher import Teacher

# Maps mono samples to rows in the layout of `extract_enrollment_features`.
FeatureExtractor = Callable[[np.ndarray], np.ndarray]

_YAMNET_LEVEL_DBFS = -26


def create_model_extractor(model: NetworkScorer) -> FeatureExtractor:
    """Return an extractor of the rows that a listener with this model would enroll."""

    def extract_features(samples: np.ndarray) -> np.ndarray:
        return extract_enrollment_features(_score_nonsilent(model, samples), model.metadata)

    return extract_features


def create_yamnet_extractor(model: NetworkScorer, yamnet_path: Path) -> FeatureExtractor:
    """Return an extractor of the model's rows, with YAMNet's embedding in place of the model's.

    The embedding is the square root of YAMNet's mean over the segment, whose level is normalised
    first, as YAMNet requires.
    """
    yamnet = Teacher(yamnet_path)
    segment_length = round(model.metadata.segment_seconds * SAMPLE_RATE)

    def extract_features(samples: np.ndarray) -> np.ndarray:
        segments = _score_nonsilent(model, samples)
        for segment in segments:
            end = round(segment.end_seconds * SAMPLE_RATE)
            normalised = scale_to_level(samples[end - segment_length : end], _YAMNET_LEVEL_DBFS)
            _, embeddings = yamnet.predict(normalised)
            assert segment.scores is not None
            segment.scores = segment.scores._replace(embeddings=np.sqrt(embeddings.mean(axis=0)))
            segment.boundary_scores = None
        return extract_enrollment_features(segments, model.metadata)

    return extract_features


def refit_embedding_statistics(model_file: ModelFile, features: Sequence[np.ndarray]) -> ModelFile:
    """Return `model_file` with the embedding statistics of an extractor's rows of general audio."""
    embeddings = get_embeddings(np.concatenate(features)["features"])
    statistics = EmbeddingStatistics(fit_whitening(embeddings, EMBEDDING_RIDGE_FRACTION))
    metadata = replace(model_file.metadata, embedding_statistics=statistics)
    return replace(model_file, metadata=metadata)


def _score_nonsilent(model: NetworkScorer, samples: np.ndarray) -> list[ScoredSegment]:
    steps = Classifier(model).stream(SAMPLE_RATE).run([samples])
    return [span for span, _ in steps if isinstance(span, ScoredSegment) and span.scores]
