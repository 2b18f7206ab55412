"""Descriptors: the unit vectors by which segments are compared with a custom sound.

A descriptor joins a segment's whitened embedding and its whitened spectral signature. The dot
product of two descriptors is their similarity.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from edge_asc.enrollment.records import Enrollment
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import CustomSoundRecord
from edge_asc.model.whitening import EMBEDDING_RIDGE_FRACTION, SIGNATURE_RIDGE_FRACTION, Whitening

_SIGNATURE_SHARE = 0.35  # Of a similarity.
_EMBEDDING_SCALE = math.sqrt(1 - _SIGNATURE_SHARE)
_SIGNATURE_SCALE = math.sqrt(_SIGNATURE_SHARE)
# All beepers have much the same embedding. So for a tonal sound, whose signature has a peak of
# this height, the two parts count equally, and neither reaches the threshold alone.
_MIN_TONAL_PEAK_DB = 10.0
_TONAL_SIGNATURE_SHARE = 0.5


def add_signature_statistics(metadata: Metadata) -> Metadata:
    """Give a model from before format 4 the bundled model's statistics of the signature.

    They depend only on the front end and the segment length. If those differ from the bundled
    model's, the metadata is returned unchanged, and its sounds use the embedding alone.
    """
    statistics = metadata.embedding_statistics
    if statistics is None or statistics.signature_whitening:
        return metadata
    bundled = read_model(BUNDLED_MODEL).metadata
    is_compatible = bundled.frontend == metadata.frontend
    if not (is_compatible and bundled.segment_frames == metadata.segment_frames):
        return metadata
    assert bundled.embedding_statistics is not None
    signature_whitening = bundled.embedding_statistics.signature_whitening
    statistics = msgspec.structs.replace(statistics, signature_whitening=signature_whitening)
    return replace(metadata, embedding_statistics=statistics)


def is_tonal(enrollments: Sequence[Enrollment]) -> bool:
    """Return whether most examples of a sound have a signature with a pronounced peak."""
    peaks_db = [
        0.0 if each.signatures is None else each.signatures.mean(axis=0).max()
        for each in enrollments
        if each.kind == "sound"
    ]
    return bool(np.median(peaks_db) >= _MIN_TONAL_PEAK_DB)


class DescriptorSpace:
    """Computes the descriptors of one model.

    Args:
        metadata: The metadata of the model.

    Attributes:
        embedding_size: The number of leading columns of a descriptor that hold the embedding.

    Raises:
        EdgeAscError: If the model has no statistics of its embedding.
    """

    def __init__(self, metadata: Metadata) -> None:
        self._embedding_whitening = Whitening.from_metadata(metadata)
        self.embedding_size = len(self._embedding_whitening.mean)
        self._band_count = metadata.frontend.bands
        self._embedding_covariance = self._embedding_whitening.estimate_covariance(
            EMBEDDING_RIDGE_FRACTION
        )
        self._signature_whitening = None
        self._signature_covariance = np.zeros((self._band_count, self._band_count))
        statistics = metadata.embedding_statistics
        if statistics and statistics.signature_whitening:
            self._signature_whitening = Whitening.from_bytes(statistics.signature_whitening)
            self._signature_covariance = self._signature_whitening.estimate_covariance(
                SIGNATURE_RIDGE_FRACTION
            )

    def describe_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the (segments, embedding_size + bands) descriptors of enrollment rows."""
        if not len(rows):
            return np.zeros((0, self.embedding_size + self._band_count), np.float32)
        return self._join(rows["features"], rows["signature"])

    def describe_enrollment(self, enrollment: Enrollment) -> np.ndarray:
        """Return an enrollment's descriptors. If it has no signatures, those columns are 0."""
        return self._join(enrollment.features, enrollment.signatures)

    def emphasise_signature(self, direction: np.ndarray) -> np.ndarray:
        """Reweight the direction of a tonal sound, so that its pitch counts for more."""
        gains = np.full(len(direction), _TONAL_SIGNATURE_SHARE / _SIGNATURE_SHARE)
        gains[: self.embedding_size] = (1 - _TONAL_SIGNATURE_SHARE) / (1 - _SIGNATURE_SHARE)
        return direction * gains if self._signature_whitening else direction

    def split_direction(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert a descriptor's weights to those of the whitened embedding and signature."""
        embedding_part, signature_part = np.split(direction, [self.embedding_size])
        return _EMBEDDING_SCALE * embedding_part, _SIGNATURE_SCALE * signature_part

    def join_weights(self, sound: CustomSoundRecord) -> np.ndarray:
        """Return the vector whose product with a descriptor is a sound's logit, before the bias."""
        signature_weights = sound.signature_weights or np.zeros(self._band_count)
        return np.append(
            np.divide(sound.weights, _EMBEDDING_SCALE),
            np.divide(signature_weights, _SIGNATURE_SCALE),
        ).astype(np.float32)

    def estimate_general_deviation(self, direction: np.ndarray) -> float:
        """Return the standard deviation of general audio's similarity to a direction.

        The embedding and the signature are taken to be uncorrelated.
        """
        embedding_weights, signature_weights = self.split_direction(direction)
        variance = embedding_weights @ self._embedding_covariance @ embedding_weights
        variance += signature_weights @ self._signature_covariance @ signature_weights
        return math.sqrt(variance)

    def _join(self, features: np.ndarray, signatures: np.ndarray | None) -> np.ndarray:
        """Concatenate the scaled, whitened embeddings and signatures, or zeros if None."""
        signature_part = np.zeros((len(features), self._band_count), np.float32)
        if signatures is not None and self._signature_whitening:
            signature_part = _SIGNATURE_SCALE * self._signature_whitening.transform(signatures)
        embedding_part = _EMBEDDING_SCALE * self._embedding_whitening.transform(features)
        return np.hstack([embedding_part, signature_part])
