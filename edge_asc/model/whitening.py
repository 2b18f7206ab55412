"""Whitening of embeddings and spectral signatures, and a model's statistics for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from edge_asc.model.feature_rows import replace_embeddings
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import STORED_DTYPE, EmbeddingStatistics
from edge_asc.model.scoring import l2_normalize
from edge_asc.model.signature import compute_signatures
from edge_asc.utils.errors import EdgeAscError

# Fractions of the mean variance, which are added to every eigenvalue before whitening.
EMBEDDING_RIDGE_FRACTION = 0.3
SIGNATURE_RIDGE_FRACTION = 0.1


def compute_statistics(embeddings: np.ndarray, log_mel: np.ndarray) -> EmbeddingStatistics:
    """Compute all the statistics of general audio that a model stores.

    Args:
        embeddings: (segments, embedding_size) embeddings of general audio.
        log_mel: (segments, frames, bands) log-mel of general audio, before normalisation.
    """
    return EmbeddingStatistics(
        whitening=fit_whitening(embeddings, EMBEDDING_RIDGE_FRACTION),
        signature_whitening=fit_whitening(compute_signatures(log_mel), SIGNATURE_RIDGE_FRACTION),
    )


def fit_whitening(vectors: np.ndarray, ridge_fraction: float) -> bytes:
    """Fit the ZCA whitening of the directions of (count, size) vectors; return its stored form."""
    directions = l2_normalize(vectors.astype(np.float64))
    variances, eigenvectors = np.linalg.eigh(np.cov(directions.T))
    deviations = np.sqrt(variances + ridge_fraction * variances.mean() + 1e-8)
    matrix = eigenvectors / deviations @ eigenvectors.T
    values = np.append(directions.mean(axis=0), matrix[np.triu_indices(len(matrix))])
    return values.astype(STORED_DTYPE).tobytes()


@dataclass(frozen=True)
class Whitening:
    """Maps vectors to unit vectors over which general audio is roughly isotropic.

    Attributes:
        mean: The (size,) mean of the L2-normalised vectors.
        matrix: The symmetric (size, size) whitening matrix.
    """

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        """Unpack the result of `fit_whitening`."""
        values = np.frombuffer(packed, STORED_DTYPE).astype(np.float32)
        # This solves len(values) = size + size * (size + 1) / 2: a mean and a triangle.
        size = (math.isqrt(9 + 8 * len(values)) - 3) // 2
        upper_triangle = np.zeros((size, size), np.float32)
        upper_triangle[np.triu_indices(size)] = values[size:]
        return cls(mean=values[:size], matrix=upper_triangle + np.triu(upper_triangle, 1).T)

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> Self:
        """Unpack the whitening of a model's embedding.

        Raises:
            EdgeAscError: If the model has no statistics.
        """
        if metadata.embedding_statistics is None:
            raise EdgeAscError(
                "this model has no statistics of its embedding, so it cannot learn sounds",
                "leave out --model, and give --learn or -o a new file, which then starts from the "
                "bundled model",
            )
        return cls.from_bytes(metadata.embedding_statistics.whitening)

    def estimate_covariance(self, ridge_fraction: float) -> np.ndarray:
        """Return the approximate (size, size) covariance of `transform` over general audio.

        Args:
            ridge_fraction: The value that was given to `fit_whitening`.
        """
        # The eigenvalues of `matrix` are (variance + ridge) ** -0.5, which determines the ridge.
        gains = np.linalg.eigvalsh(self.matrix)
        ridge = np.mean(gains**-2) * ridge_fraction / (1 + ridge_fraction)
        covariance = np.eye(len(gains)) - ridge * self.matrix @ self.matrix
        return covariance / np.trace(covariance)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Whiten vectors.

        Args:
            rows: A matrix whose rows begin with a vector. Further columns are ignored.

        Returns:
            (rows, size) float32 unit vectors.
        """
        vectors = rows[:, : len(self.mean)].astype(np.float32)
        centred = l2_normalize(vectors) - self.mean
        return l2_normalize(centred @ self.matrix)


def create_whitener(metadata: Metadata) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that whitens the embeddings in a matrix of feature rows.

    It is the identity if the model has no embedding statistics.
    """
    if metadata.embedding_statistics is None:
        return lambda rows: rows
    whitening = Whitening.from_metadata(metadata)
    return lambda rows: replace_embeddings(rows, whitening.transform(rows))
