"""Feature rows: the per-segment vectors that custom scenes are fitted to and predicted from.

A row holds a segment's embedding, then its level in dB, then a speech flag. Rows are plain arrays,
because they are averaged and stored as matrices. The accessors take one row or a matrix of rows.
"""

import numpy as np

from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import SegmentScores

EXTRA_COLUMN_COUNT = 2  # The columns after the embedding.
SPEECH_SEGMENT_WEIGHT = 0.05  # Relative to a segment without speech.

_LEVEL_COLUMN = -2
_SPEECH_COLUMN = -1


def get_embeddings(rows: np.ndarray) -> np.ndarray:
    """Return a (..., embedding_size) view of the embeddings."""
    return rows[..., :-EXTRA_COLUMN_COUNT]


def get_levels_db(rows: np.ndarray) -> np.ndarray:
    """Return a (...,) view of the levels."""
    return rows[..., _LEVEL_COLUMN]


def get_speech_flags(rows: np.ndarray) -> np.ndarray:
    """Return a (...,) view that is 1.0 for a segment with speech, and otherwise 0.0."""
    return rows[..., _SPEECH_COLUMN]


def get_speech_weights(weighted_rows: np.ndarray) -> np.ndarray:
    """Return a (...,) view of the weights in the result of `apply_speech_weights`."""
    return weighted_rows[..., _SPEECH_COLUMN]


def replace_embeddings(rows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return a copy of a matrix of rows with other (segments, embedding_size) embeddings."""
    return np.hstack([embeddings, rows[:, -EXTRA_COLUMN_COUNT:]])


def extract_segment_features(
    log_mel: np.ndarray, scores: SegmentScores, metadata: Metadata
) -> np.ndarray:
    """Build the feature rows of a batch of segments.

    The level is that of the median mel band, so neither rumble nor a codec's empty top bands
    change it. It is computed from the log-mel, so that cached features and live audio agree.

    Args:
        log_mel: (segments, frames, bands).
        scores: The scores of those segments.
        metadata: The metadata of the scorer.

    Returns:
        A (segments, embedding_size + EXTRA_COLUMN_COUNT) matrix.
    """
    sorted_band_means = np.sort(log_mel.mean(axis=1), axis=1)
    median_band_means = sorted_band_means[:, sorted_band_means.shape[1] // 2]
    levels_db = median_band_means * metadata.frontend.db_per_unit
    speech_threshold = metadata.sounds.get("speech")
    if speech_threshold:
        speech_index = list(metadata.sounds).index("speech")
        has_speech = scores.sounds[:, speech_index] >= speech_threshold
    else:
        has_speech = np.zeros(len(log_mel), bool)
    return np.column_stack([scores.embeddings, levels_db, has_speech])


def apply_speech_weights(rows: np.ndarray) -> np.ndarray:
    """Weight feature rows so that their mean is dominated by the segments without speech.

    Args:
        rows: A matrix of feature rows.

    Returns:
        A matrix of the same shape. The embedding and the level are multiplied by the row's
        weight, and the weight replaces the speech flag.
    """
    weights = np.where(rows[:, _SPEECH_COLUMN, None], SPEECH_SEGMENT_WEIGHT, 1.0)
    return np.hstack([rows[:, :_SPEECH_COLUMN] * weights, weights])
