"""Enrollment rows: the features that are extracted from each segment for enrollment.

In this package, `rows` is a one-dimensional structured array with these fields:

    features:    The feature row (see `model.feature_rows`): embedding, level and speech flag.
    signature:   The (bands,) spectral signature, in units of SIGNATURE_STEP_DB.
    power_db:    The mean mel power.
    floor_db:    The mel power of the segment's quiet frames.
    detections:  A bit for each of the model's first 64 sounds, set if it reached its threshold.

The last three only select the examples of a sound, so they are not stored in the model.
"""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np

from edge_asc.inference.segments import ScoredSegment
from edge_asc.model.feature_rows import extract_segment_features, get_embeddings
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import STORED_DTYPE
from edge_asc.model.scoring import SegmentScores
from edge_asc.model.signature import compute_signatures

SIGNATURE_STEP_DB = 0.25

_INT8_MAX = 127
_DETECTION_BYTES = 8
_QUIET_FRAME_FRACTION = 0.2  # The quantile of the frames' power that is a segment's floor.


@cache
def _build_row_dtype(feature_count: int, band_count: int, value_dtype: np.dtype) -> np.dtype:
    return np.dtype(
        [
            ("features", value_dtype, (feature_count,)),
            ("signature", value_dtype, (band_count,)),
            ("power_db", STORED_DTYPE),
            ("floor_db", STORED_DTYPE),
            ("detections", np.uint8, (_DETECTION_BYTES,)),
        ]
    )


NO_ROWS = np.zeros(0, _build_row_dtype(0, 0, STORED_DTYPE))


def build_rows(log_mel: np.ndarray, scores: SegmentScores, metadata: Metadata) -> np.ndarray:
    """Return the float16 enrollment rows of a batch of segments.

    Args:
        log_mel: (segments, frames, bands).
        scores: The scores of those segments.
        metadata: The metadata of the model that scored them.
    """
    features = extract_segment_features(log_mel, scores, metadata)
    rows = np.zeros(
        len(log_mel), _build_row_dtype(features.shape[1], log_mel.shape[2], STORED_DTYPE)
    )
    rows["features"] = features
    steps_per_unit = metadata.frontend.db_per_unit / SIGNATURE_STEP_DB
    rows["signature"] = compute_signatures(log_mel) * steps_per_unit
    frame_powers = np.sort(_compute_frame_powers(log_mel, metadata), axis=1)
    floor_index = int(_QUIET_FRAME_FRACTION * log_mel.shape[1])
    rows["power_db"] = 10 * np.log10(frame_powers.mean(axis=1))
    rows["floor_db"] = 10 * np.log10(frame_powers[:, floor_index])
    is_detected = scores.sounds >= list(metadata.sounds.values())
    detections = np.packbits(is_detected, axis=1)[:, :_DETECTION_BYTES]
    rows["detections"][:, : detections.shape[1]] = detections
    return rows


def extract_enrollment_features(
    segments: Iterable[ScoredSegment], metadata: Metadata
) -> np.ndarray:
    """Return an enrollment row for each segment that is not digital silence.

    A segment's boundary window takes its position if it is louder, because it then holds the
    whole of a transient that the segment splits.

    Args:
        segments: Segments with their log-mel and scores.
        metadata: The metadata of the model that scored them.

    Returns:
        Float16 rows, or `NO_ROWS` if there are none.
    """
    rows = []
    for segment in segments:
        windows = (
            (segment.log_mel, segment.scores),
            (segment.boundary_log_mel, segment.boundary_scores),
        )
        candidates = [
            build_rows(log_mel[None], SegmentScores(*(each[None] for each in scores)), metadata)
            for log_mel, scores in windows
            if log_mel is not None and scores is not None
        ]
        if candidates:
            loudest = max(candidates, key=lambda candidate: candidate["power_db"][0])
            loudest["detections"] = candidates[0]["detections"] | candidates[-1]["detections"]
            rows.append(loudest[0])
    return np.array(rows, rows[0].dtype) if rows else NO_ROWS


def quantize_rows(rows: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Convert the features and signatures of enrollment rows to int8.

    This keeps each embedding's direction but not its norm, and rounds its level to 1 dB.
    """
    features = rows["features"].astype(np.float32)
    embeddings = get_embeddings(features)  # A view, so this scales `features`.
    embeddings *= _INT8_MAX / (np.abs(embeddings).max(axis=1, keepdims=True) + 1e-9)
    rounded = rows.copy()
    rounded["features"] = np.rint(features).clip(-_INT8_MAX, _INT8_MAX)
    rounded["signature"] = np.rint(rows["signature"]).clip(-_INT8_MAX, _INT8_MAX)
    dtype = _build_row_dtype(features.shape[1], metadata.frontend.bands, np.dtype(np.int8))
    return rounded.astype(dtype)


def concatenate_rows(row_arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Join arrays of enrollment rows, of which any may be empty. There may be none."""
    return np.concatenate([rows for rows in row_arrays if len(rows)] or [NO_ROWS])


def get_detection_flags(rows: np.ndarray, sound_index: int) -> np.ndarray:
    """Return a (segments,) mask of the rows in which a sound of `Metadata.sounds` was detected."""
    flags = np.unpackbits(rows["detections"], axis=1, count=sound_index + 1)
    return flags[:, sound_index].astype(bool)


def compute_fingerprint(rows: np.ndarray) -> str:
    """Return a digest of enrollment rows, which identifies audio that is enrolled again."""
    return compute_digest(rows["features"].astype(STORED_DTYPE).tobytes())


def compute_digest(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def _compute_frame_powers(log_mel: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Return the (segments, frames) mean power over the mel bands."""
    nepers_per_unit = np.float32(metadata.frontend.db_per_unit * np.log(10) / 10)
    return np.exp(log_mel * nepers_per_unit).mean(axis=2)
