"""Trials: labelled clips together with a model's scores for their segments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from edge_asc.datasets.clips import Clip
from edge_asc.inference.segments import score_clips
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.scoring import NetworkScorer, SegmentScores

Table = dict[str, dict[str, Any]]  # Figures by row label and then by column label.


@dataclass(frozen=True)
class Trial:
    """A clip and its scores.

    Attributes:
        clip: The clip, with its true label.
        scores: One row for each segment that is not digital silence.
    """

    clip: Clip
    scores: SegmentScores

    @property
    def segment_count(self) -> int:
        """The number of scored segments."""
        return len(self.scores.scenes)

    @property
    def mean_scene_scores(self) -> np.ndarray:
        """The scene scores, averaged over the segments."""
        return self.scores.scenes.mean(axis=0)

    def slice_segments(self, start: int | None, stop: int | None) -> Self:
        """Return a trial with only the segments `[start:stop]`."""
        return replace(self, scores=SegmentScores(*(rows[start:stop] for rows in self.scores)))


def score_trials(
    model: NetworkScorer, clips: Sequence[Clip], log_mels: Iterable[np.ndarray]
) -> list[Trial]:
    """Score each clip's (frames, bands) log-mel.

    A clip that is silent or shorter than a segment is omitted from the result.
    """
    trials = []
    for clip, segments in zip(clips, score_clips(model, log_mels), strict=True):
        rows = [segment.scores for segment in segments if segment.scores is not None]
        if rows:
            scores = SegmentScores(
                scenes=np.array([row.scenes for row in rows]),
                sounds=np.array([row.sounds for row in rows]),
                embeddings=np.array([row.embeddings for row in rows]),
            )
            trials.append(Trial(clip, scores))
    return trials


def split_into_windows(model: NetworkScorer, trials: Sequence[Trial]) -> list[Trial]:
    """Split trials into whole, non-overlapping windows as long as the smoother's ring buffer."""
    length = get_ring_buffer_length(model.metadata)
    windows = []
    for trial in trials:
        for stop in range(length, trial.segment_count + 1, length):
            windows.append(trial.slice_segments(stop - length, stop))
    return windows


def replace_metadata(model: NetworkScorer, **changes: Any) -> NetworkScorer:
    """Return the same network with some `Metadata` fields replaced, such as `doubt`."""
    metadata = replace(model.metadata, **changes)
    return NetworkScorer(replace(model.model_file, metadata=metadata))
