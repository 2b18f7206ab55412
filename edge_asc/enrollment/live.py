"""Enrollment inside a running listener, from the audio features that it has buffered."""

import threading
from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic, sleep

import numpy as np

from edge_asc.enrollment.audio_clock import AudioClock
from edge_asc.enrollment.buffer import BufferSnapshot, EmbeddingBuffer
from edge_asc.enrollment.clock import format_clock_time, resolve_time_range
from edge_asc.enrollment.features import extract_enrollment_features, quantize_rows
from edge_asc.enrollment.reloader import ModelReloader
from edge_asc.enrollment.requests import RECENT_AUDIO_SECONDS, EnrollmentRequest
from edge_asc.enrollment.updates import (
    ModelUpdate,
    add_live_enrollment,
    remove_enrollments,
    update_model_file,
)
from edge_asc.inference.classifier import Classifier
from edge_asc.inference.segments import ScoredSegment, Segment, score_segments
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.container import ModelFile
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError, log_info
from edge_asc.utils.memory import release_free_memory, use_single_arena

_DEFAULT_DURATION_SECONDS = 60.0  # Of a request that has a start time but no duration.
_WAKE_TIMEOUT_SECONDS = 35.0  # For a source to open and to deliver one window.
_WAKE_POLL_SECONDS = 0.1


class LiveEnroller:
    """Buffers a listener's segments, and applies requests to its model file.

    Call `add_segment` on the listener's thread and `handle_request` on any other, so that fitting
    never delays listening.

    Args:
        model_path: The model file that requests change.
        classifier: The classifier that the listener starts with.
        load_classifier: Loads a classifier from the file's current contents.
        is_scheduled: Whether the listener sleeps between decisions. If so, it must capture one
            window whenever `wake_event` is set.

    Attributes:
        model_path: The model file that requests change.
        reloader: Supplies the classifier that the listener should use.
        observers: Callbacks that receive the reply after each successful request.
        wake_event: Set when a request needs a sleeping listener to capture audio.
    """

    def __init__(
        self,
        model_path: Path,
        classifier: Classifier,
        load_classifier: Callable[[], Classifier],
        is_scheduled: bool,
    ) -> None:
        use_single_arena()
        self.model_path = model_path
        self.reloader = ModelReloader([model_path], classifier, load_classifier)
        self.observers: list[Callable[[str], None]] = []
        self.wake_event = threading.Event()
        self._is_scheduled = is_scheduled
        self._segment_seconds = classifier.metadata.segment_seconds
        self._window_length = get_ring_buffer_length(classifier.metadata)
        self._buffer = EmbeddingBuffer(_create_template_row(classifier), self._segment_seconds)
        self._clock = AudioClock(self._segment_seconds)
        # A stack with an item for each undoable enrollment: the position on `_clock` up to which
        # recent audio has been labelled. A later request for recent audio skips that audio.
        self._labelled_positions: list[float] = []
        self._request_lock = threading.Lock()

    def add_segment(self, segment: ScoredSegment, end_time: float) -> None:
        """Count a segment, and buffer it unless it is digital silence.

        Args:
            segment: The next segment. None may be skipped, because durations are counted from them.
            end_time: The Unix time of its end.
        """
        self._clock.add_segment(segment.end_seconds, end_time)
        for row in _extract_buffer_rows(segment, self.reloader.classifier.metadata):
            self._buffer.add_row(row, self._clock.seconds, end_time)

    def handle_request(self, request: EnrollmentRequest) -> str:
        """Apply a request to the model file, reload the classifier, and notify the observers.

        Returns:
            The reply for the user.

        Raises:
            EdgeAscError: If the request is rejected. The file is then unchanged.
        """
        with self._request_lock:
            reply = self._enroll(request) if request.needs_audio else self._remove(request)
            for observer in self.observers:
                observer(reply)
        release_free_memory()  # A fit needs about 25 MB, which the allocator would otherwise keep.
        log_info(reply)
        return reply

    def _update_model_file(self, update: ModelUpdate) -> str:
        """Apply `update` to the file unless its network changed, reload, and return the reply."""

        def check_and_update(model: ModelFile) -> tuple[ModelFile, str]:
            self.reloader.require_same_network(self.model_path, model)
            return update(model)

        with self.reloader.reload_afterwards():
            return update_model_file(self.model_path, check_and_update)

    def _remove(self, request: EnrollmentRequest) -> str:
        """Apply an undo or forget request, unmark its audio as labelled, and return the reply."""
        reply = self._update_model_file(partial(remove_enrollments, request=request))
        if request.action == "undo":
            del self._labelled_positions[-1:]
        else:
            self._labelled_positions.clear()
        return reply

    def _enroll(self, request: EnrollmentRequest) -> str:
        """Select the requested buffered audio, add it to the model file, and return the reply.

        Without a time or a duration, audio that the previous request labelled is excluded.
        """
        # A counterexample refers to a past detection, so it neither needs nor uses up new audio.
        uses_recent_audio = not (
            request.start_time or request.duration_seconds or request.action == "not"
        )
        if uses_recent_audio and self._is_scheduled:
            self._wait_for_new_rows(self._window_length)

        # The snapshot precedes any wait for the file's lock, which must not shift the selection.
        snapshot = self._buffer.take_snapshot()
        is_stale = self._clock.idle_seconds > RECENT_AUDIO_SECONDS
        if not len(snapshot.rows) or (uses_recent_audio and is_stale):
            raise _create_no_audio_error(RECENT_AUDIO_SECONDS)
        if request.start_time:
            is_selected = self._select_named_range(request, snapshot)
        else:
            is_selected = self._select_newest(request, snapshot)

        labelled_position = self._labelled_positions[-1] if self._labelled_positions else -inf
        if uses_recent_audio:
            is_unlabelled = snapshot.end_seconds > labelled_position
            if is_unlabelled.sum() < min(is_selected.sum(), self._window_length):
                raise EdgeAscError(
                    "what the listener has just heard is in the last lesson already",
                    "wait half a minute, or undo that lesson to give it another name",
                )
            is_selected &= is_unlabelled
            labelled_position = snapshot.end_seconds[-1]
        reply = self._update_model_file(
            partial(
                add_live_enrollment, request=request, snapshot=snapshot, is_selected=is_selected
            )
        )
        self._labelled_positions.append(labelled_position)
        return reply

    def _wait_for_new_rows(self, row_count: int) -> None:
        """Wake the listener, and wait until it adds `row_count` rows or the timeout expires."""
        target_count = self._buffer.added_count + row_count
        deadline = monotonic() + _WAKE_TIMEOUT_SECONDS
        self.wake_event.set()
        while self._buffer.added_count < target_count and monotonic() < deadline:
            sleep(_WAKE_POLL_SECONDS)

    def _select_newest(self, request: EnrollmentRequest, snapshot: BufferSnapshot) -> np.ndarray:
        """Return a non-empty mask of the rows of the request's duration of the newest audio."""
        duration = request.duration_seconds or RECENT_AUDIO_SECONDS
        is_selected = self._select_rows(snapshot, self._clock.seconds - duration, inf)
        if not is_selected.any():
            raise _create_no_audio_error(duration)
        return is_selected

    def _select_named_range(
        self, request: EnrollmentRequest, snapshot: BufferSnapshot
    ) -> np.ndarray:
        """Return a non-empty mask of the rows of the audio from the request's `start_time`."""
        # If the wall clock was set back, it has already shown times that now lie in the future.
        now = max(self._clock.unix_time, snapshot.end_times.max())
        time_range = resolve_time_range(request.start_time, now)
        duration = request.duration_seconds or time_range.duration_seconds
        start = snapshot.find_position(time_range.start_time)
        end = start + (duration or _DEFAULT_DURATION_SECONDS)
        if request.action == "not":
            # An event's onset may come from a boundary window, which starts in the segment before.
            start -= self._segment_seconds
        is_selected = self._select_rows(snapshot, start, end)
        if not is_selected.any():
            requested = format_clock_time(time_range.start_time, now)
            oldest = snapshot.format_time(snapshot.end_seconds[0] - self._segment_seconds)
            raise EdgeAscError(
                f"the listener remembers no sound from {requested}",
                f"name a time since {oldest} at which it was listening",
            )
        return is_selected

    def _select_rows(self, snapshot: BufferSnapshot, start: float, end: float) -> np.ndarray:
        """Return a mask of the rows whose midpoints lie in [start, end) on the audio clock."""
        midpoints = snapshot.end_seconds - self._segment_seconds / 2
        return (start <= midpoints) & (midpoints < end)


def _extract_buffer_rows(segment: ScoredSegment, metadata: Metadata) -> list[np.ndarray]:
    """Return the quantized row of a segment, or none if it is digital silence."""
    rows = extract_enrollment_features([segment], metadata)
    return list(quantize_rows(rows, metadata)) if len(rows) else []


def _create_template_row(classifier: Classifier) -> np.ndarray:
    """Return the buffer row of an all-zero segment, which gives the rows' width and dtype."""
    metadata = classifier.metadata
    log_mel = np.zeros((metadata.segment_frames, metadata.frontend.bands), np.float32)
    (segment,) = score_segments(classifier.scorer, [Segment(end_seconds=0, log_mel=log_mel)])
    return _extract_buffer_rows(segment, metadata)[0]


def _create_no_audio_error(duration_seconds: float) -> EdgeAscError:
    return EdgeAscError(
        f"the listener has heard nothing in the last {duration_seconds:g} s",
        "check its microphone and that it is not paused, and let it listen first",
    )
