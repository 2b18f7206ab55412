"""The recordings of a sound, as overlapping windows that cover all of their audio."""

from dataclasses import dataclass

import numpy as np
from more_itertools import chunked

from edge_asc.enrollment.features import NO_ROWS, build_rows
from edge_asc.features.silence import fill_silence_around_transient
from edge_asc.model.scoring import Scorer

_WINDOWS_PER_SEGMENT = 4
_MAX_SHORT_HOP_SECONDS = 300.0  # In a longer recording, the windows overlap only by half.
# A short recording is padded with this fraction of its quietest frames.
_PADDING_FRAME_FRACTION = 0.1
_BATCH_WINDOWS = 64


@dataclass(frozen=True, eq=False)
class Recording:
    """The windows of one recording, or of one selection of a listener's buffer.

    Attributes:
        rows: The enrollment row of each window that is not digital silence, in time order.
        hop_seconds: The time between the starts of consecutive windows.
        is_segment: A (windows,) mask of those that do not overlap, as a listener would cut them.
    """

    rows: np.ndarray
    hop_seconds: float
    is_segment: np.ndarray

    @property
    def seconds(self) -> float:
        """The approximate duration."""
        return len(self.rows) * self.hop_seconds

    @property
    def is_scored(self) -> np.ndarray:
        """A (windows,) mask of those that `classify` scores: the segments, and the last window."""
        return self.is_segment | (np.arange(len(self.rows)) == len(self.rows) - 1)


def create_buffered_recording(rows: np.ndarray, segment_seconds: float) -> Recording:
    """Return the recording of consecutive segments' enrollment rows."""
    return Recording(rows=rows, hop_seconds=segment_seconds, is_segment=np.ones(len(rows), bool))


def extract_recording(scorer: Scorer, frames: np.ndarray) -> Recording:
    """Score overlapping windows of a recording, of which the last ends at its last frame.

    Args:
        scorer: The model.
        frames: The (frames, bands) log-mel, with at least one frame. It may be memory-mapped, and
            is padded if it is shorter than a segment.
    """
    metadata = scorer.metadata
    window_frames = metadata.segment_frames
    frame_seconds = metadata.frontend.frame_seconds
    if len(frames) < window_frames:
        frames = _pad_with_quiet_frames(frames, window_frames - len(frames))
    is_short = len(frames) * frame_seconds <= _MAX_SHORT_HOP_SECONDS
    hop_frames = max(1, window_frames // (_WINDOWS_PER_SEGMENT if is_short else 2))
    last_start = len(frames) - window_frames
    starts = sorted({*range(0, last_start, hop_frames), *range(0, last_start, window_frames)})

    batches = []
    is_segment = []
    for batch_starts in chunked([*starts, last_start], _BATCH_WINDOWS):
        windows = []
        for start in batch_starts:
            window = np.array(frames[start : start + window_frames], np.float32)
            filled = fill_silence_around_transient(window, metadata.frontend)
            if filled is not None:
                windows.append(filled)
                is_segment.append(start % window_frames == 0)
        if windows:
            log_mel = np.array(windows)
            batches.append(build_rows(log_mel, scorer.compute_scores(log_mel), metadata))
    return Recording(
        rows=np.concatenate(batches) if batches else NO_ROWS,
        hop_seconds=hop_frames * frame_seconds,
        is_segment=np.array(is_segment, bool),
    )


def _pad_with_quiet_frames(frames: np.ndarray, padding_length: int) -> np.ndarray:
    """Add `padding_length` frames at each end, repeating those that are most like a background."""
    quiet_count = 1 + int(_PADDING_FRAME_FRACTION * len(frames))
    quiet_frames = frames[np.argsort(frames.max(axis=1))[:quiet_count]]
    padding = np.resize(quiet_frames, (padding_length, frames.shape[1]))
    return np.concatenate([padding, frames, padding])
