"""Segments: cutting log-mel into them, scoring them, and averaging them over a recording.

A `Segmenter` yields `Segment`s, and at the end of a stream one `StreamTail`. `score_segments` turns
those into `ScoredSegment`s and a `ScoredTail`, which are the input of smoothing, event detection,
evaluation and enrollment.

A boundary window is an extra segment-length window that is scored for its sounds alone. It covers
a transient that the regular segments would miss: one across the start of a segment, one amid
digital silence, or one in the tail.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import overload

import numpy as np
from msgspec import Struct

from edge_asc.audio.channels import SignalWarning
from edge_asc.audio.preprocessing import FLOOR_DBFS, LEVEL_BLOCK_SECONDS, AudioChunk, power_to_dbfs
from edge_asc.features.silence import fill_silence, fill_silence_around_transient, iterate_segments
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import Scorer, SegmentScores

SCORING_BATCH_SIZE = 8  # The segments of a batch share the overhead of each NumPy call.

_MIN_TAIL_SECONDS = 1e-3  # Anything shorter is rounding error.
_MIN_SCORED_TAIL_SECONDS = 0.15  # A shorter tail gets no boundary window.
_TRANSIENT_POWER_RATIO = 10.0  # Of the power at a boundary to the median power.


class AudioSpan(Struct, kw_only=True, eq=False):
    """The position and level of some audio.

    Both levels are FLOOR_DBFS for digital silence, and for cached log-mel, which has no level.

    Attributes:
        end_seconds: Where the audio ends, from the start of its stream or recording.
        level_db: The RMS level in dBFS.
        peak_db: The RMS level of the loudest 0.1 s, in dBFS.
    """

    end_seconds: float
    level_db: float = FLOOR_DBFS
    peak_db: float = FLOOR_DBFS


class Segment(AudioSpan, kw_only=True):
    """One whole segment, ready to be scored.

    Attributes:
        log_mel: (frames, bands), or None if the segment is mostly digital silence.
        boundary_log_mel: The (frames, bands) boundary window, if the segment needs one.
        warning: A microphone fault that was detected since the previous segment.
    """

    log_mel: np.ndarray | None = None
    boundary_log_mel: np.ndarray | None = None
    warning: SignalWarning | None = None


class ScoredSegment(Segment, kw_only=True):
    """A segment with its scores.

    Attributes:
        scores: The score vectors of `log_mel`, or None if that is None.
        boundary_scores: The same for `boundary_log_mel`.
    """

    scores: SegmentScores | None = None
    boundary_scores: SegmentScores | None = None


class StreamTail(AudioSpan, kw_only=True):
    """The audio after a stream's last whole segment. It counts for sounds, but not for the scene.

    Attributes:
        boundary_log_mel: The stream's last (frames, bands), or None if the tail is too short or
            is digital silence.
    """

    boundary_log_mel: np.ndarray | None = None


class ScoredTail(StreamTail, kw_only=True):
    """A stream's tail with its scores.

    Attributes:
        boundary_scores: The score vectors of `boundary_log_mel`, or None if that is None.
    """

    boundary_scores: SegmentScores | None = None


class RecordingMean(AudioSpan, kw_only=True):
    """The mean of a recording's segments, leaving out digital silence.

    Attributes:
        scores: The mean score vectors, or None if every segment is digital silence.
    """

    scores: SegmentScores | None = None


ScoredSpan = ScoredSegment | ScoredTail


class Segmenter:
    """Cuts the log-mel of one gapless stream into consecutive segments.

    Args:
        metadata: The metadata of the model, which sets the front end and the segment length.
    """

    def __init__(self, metadata: Metadata) -> None:
        self._frontend = metadata.frontend
        self._segment_frames = metadata.segment_frames
        self._segment_seconds = metadata.segment_seconds
        self._segment_count = 0
        self._pending_frames = np.empty((0, metadata.frontend.bands), np.float32)
        self._previous_frames = self._pending_frames
        # The mean square of each level block, from the start of the corresponding frames.
        self._pending_powers: list[float] = []
        self._previous_powers: list[float] = []
        self._pending_warning: SignalWarning | None = None

    def feed(self, frames: np.ndarray, chunk: AudioChunk) -> Iterator[Segment | StreamTail]:
        """Append log-mel frames.

        Args:
            frames: The (frames, bands) log-mel that `chunk` completed.
            chunk: The audio, for its position, powers and warning.

        Yields:
            Each segment that the frames complete. The last chunk also yields the tail, unless
            the stream ends on a segment boundary or has no whole segment.
        """
        self._pending_frames = np.concatenate((self._pending_frames, frames))
        self._pending_powers = self._pending_powers + chunk.block_powers
        self._pending_warning = chunk.warning or self._pending_warning
        while len(self._pending_frames) >= self._segment_frames:
            yield self._pop_segment(chunk.end_seconds)
        if chunk.last and self._segment_count:
            tail_seconds = chunk.end_seconds - self._segment_count * self._segment_seconds
            if tail_seconds > _MIN_TAIL_SECONDS:
                yield self._build_tail(chunk.end_seconds, tail_seconds)

    def _pop_segment(self, received_seconds: float) -> Segment:
        """Remove one segment from the pending frames and powers, which reach `received_seconds`."""
        length = self._segment_frames
        frames = self._pending_frames[:length]
        self._pending_frames = self._pending_frames[length:]
        self._segment_count += 1
        end_seconds = self._segment_count * self._segment_seconds

        blocks_past_end = math.ceil(
            round((received_seconds - end_seconds) / LEVEL_BLOCK_SECONDS, 1)
        )
        block_count = max(1, len(self._pending_powers) - max(0, blocks_past_end))
        powers = self._pending_powers[:block_count]
        self._pending_powers = self._pending_powers[block_count:]

        log_mel = fill_silence(frames, self._frontend)
        boundary_log_mel = None
        if _has_boundary_transient(self._previous_powers, powers):
            both_segments = np.concatenate((self._previous_frames, frames))
            centred_on_boundary = both_segments[length // 2 : length // 2 + length]
            boundary_log_mel = fill_silence_around_transient(centred_on_boundary, self._frontend)
        elif log_mel is None:
            boundary_log_mel = fill_silence_around_transient(frames, self._frontend)
        self._previous_frames = frames
        self._previous_powers = powers

        is_silent = log_mel is None and boundary_log_mel is None
        level_db, peak_db = _measure_level_and_peak_db([] if is_silent else powers)
        warning = self._pending_warning
        self._pending_warning = None
        return Segment(
            end_seconds=end_seconds,
            level_db=level_db,
            peak_db=peak_db,
            log_mel=log_mel,
            boundary_log_mel=boundary_log_mel,
            warning=warning,
        )

    def _build_tail(self, end_seconds: float, tail_seconds: float) -> StreamTail:
        """Describe the audio after the last segment. If long enough, it gets a window to score."""
        boundary_log_mel = None
        if tail_seconds > _MIN_SCORED_TAIL_SECONDS:
            frames = np.concatenate((self._previous_frames, self._pending_frames))
            last_frames = frames[-self._segment_frames :]
            boundary_log_mel = fill_silence_around_transient(last_frames, self._frontend)
        powers = [] if boundary_log_mel is None else self._pending_powers
        level_db, peak_db = _measure_level_and_peak_db(powers)
        return StreamTail(
            end_seconds=end_seconds,
            level_db=level_db,
            peak_db=peak_db,
            boundary_log_mel=boundary_log_mel,
        )


def _measure_level_and_peak_db(powers: list[float]) -> tuple[float, float]:
    """Return the mean and the maximum of block powers in dBFS. No blocks count as silence."""
    powers = powers or [0.0]
    return power_to_dbfs(sum(powers) / len(powers)), power_to_dbfs(max(powers))


def _has_boundary_transient(previous_powers: list[float], current_powers: list[float]) -> bool:
    """Return True if the power at the segment boundary is far above the median.

    Args:
        previous_powers: The mean square of each 0.1 s block of the previous segment.
        current_powers: The same for the current segment.
    """
    if not previous_powers:
        return False
    boundary_power = max(previous_powers[-1:] + current_powers[:2])
    sorted_powers = sorted(previous_powers + current_powers)
    median_power = sorted_powers[len(sorted_powers) // 2]
    return boundary_power > _TRANSIENT_POWER_RATIO * median_power


@overload
def score_segments(
    scorer: Scorer, segments: Iterable[Segment], batch_size: int = ...
) -> Iterator[ScoredSegment]: ...
@overload
def score_segments(
    scorer: Scorer, segments: Iterable[Segment | StreamTail], batch_size: int = ...
) -> Iterator[ScoredSpan]: ...
def score_segments(
    scorer: Scorer, segments: Iterable[Segment | StreamTail], batch_size: int = SCORING_BATCH_SIZE
) -> Iterator[ScoredSpan]:
    """Score segments and their boundary windows in batches.

    Args:
        scorer: The model.
        segments: Segments, optionally followed by a tail. Any earlier scores are ignored.
        batch_size: How many segments are read ahead and scored together.

    Yields:
        The scored form of each input, in order.
    """
    remaining = iter(segments)
    while batch := list(islice(remaining, batch_size)):
        window_scores = _score_windows(scorer, batch)
        for span in batch:
            yield _attach_scores(span, window_scores)


def _score_windows(scorer: Scorer, batch: list[Segment | StreamTail]) -> Iterator[SegmentScores]:
    """Return the score vectors of each span's log-mel and then its boundary window, if present."""
    windows = []
    for span in batch:
        if isinstance(span, Segment) and span.log_mel is not None:
            windows.append(span.log_mel)
        if span.boundary_log_mel is not None:
            windows.append(span.boundary_log_mel)
    if not windows:
        return iter(())
    scores = scorer.compute_scores(np.array(windows))
    return map(SegmentScores, scores.scenes, scores.sounds, scores.embeddings)


def _attach_scores(
    span: Segment | StreamTail, window_scores: Iterator[SegmentScores]
) -> ScoredSpan:
    """Build the scored form of a span, consuming its items of `window_scores`."""
    if isinstance(span, StreamTail):
        return ScoredTail(
            end_seconds=span.end_seconds,
            level_db=span.level_db,
            peak_db=span.peak_db,
            boundary_log_mel=span.boundary_log_mel,
            boundary_scores=None if span.boundary_log_mel is None else next(window_scores),
        )
    return ScoredSegment(
        end_seconds=span.end_seconds,
        level_db=span.level_db,
        peak_db=span.peak_db,
        log_mel=span.log_mel,
        boundary_log_mel=span.boundary_log_mel,
        warning=span.warning,
        scores=None if span.log_mel is None else next(window_scores),
        boundary_scores=None if span.boundary_log_mel is None else next(window_scores),
    )


def score_clips(
    scorer: Scorer, clips: Iterable[np.ndarray], batch_size: int = SCORING_BATCH_SIZE
) -> Iterator[Iterator[ScoredSegment]]:
    """Score the whole segments of precomputed log-mel, without levels or boundary windows.

    Args:
        scorer: The model.
        clips: The (frames, bands) log-mel of each clip.
        batch_size: How many segments are scored together. Batches span clips, so that short
            clips can fill a GPU.

    Yields:
        An iterator over each clip's segments. Exhaust it before requesting the next one.
    """
    metadata = scorer.metadata
    clips_to_cut, clips_to_count = tee(clips)
    scored_segments = score_segments(scorer, _cut_clips(clips_to_cut, metadata), batch_size)
    for frames in clips_to_count:
        yield islice(scored_segments, len(frames) // metadata.segment_frames)


def _cut_clips(clips: Iterable[np.ndarray], metadata: Metadata) -> Iterator[Segment]:
    """Yield each clip's whole segments, with times that count from the start of that clip."""
    for frames in clips:
        log_mels = iterate_segments(frames, metadata.frontend, metadata.segment_frames)
        for number, log_mel in enumerate(log_mels, start=1):
            yield Segment(end_seconds=number * metadata.segment_seconds, log_mel=log_mel)


def average_segments(spans: Iterable[ScoredSpan]) -> RecordingMean:
    """Average the scores and the power of a recording's segments, in constant memory.

    Digital silence is left out of both means. A tail counts only for the duration and the peak.
    """
    end_seconds = 0.0
    peak_db = FLOOR_DBFS
    total_power = 0.0
    nonsilent_count = 0
    score_totals = [np.zeros(1)] * len(SegmentScores._fields)
    scored_count = 0
    for span in spans:
        end_seconds = span.end_seconds
        peak_db = max(peak_db, span.peak_db)
        if isinstance(span, ScoredTail):
            continue
        if span.level_db > FLOOR_DBFS:
            total_power += 10 ** (span.level_db / 10)
            nonsilent_count += 1
        if span.scores is not None:
            score_totals = [
                total + vector for total, vector in zip(score_totals, span.scores, strict=True)
            ]
            scored_count += 1

    mean_scores = None
    if scored_count:
        mean_scores = SegmentScores(*(total / scored_count for total in score_totals))
    return RecordingMean(
        end_seconds=end_seconds,
        level_db=power_to_dbfs(total_power / max(1, nonsilent_count)),
        peak_db=peak_db,
        scores=mean_scores,
    )
