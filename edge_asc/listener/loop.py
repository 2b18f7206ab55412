"""The loop that turns a source's events into decisions, and passes them to the sinks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from edge_asc.audio.channels import SignalWarning
from edge_asc.audio.preprocessing import validate_channel
from edge_asc.audio.sources.events import AudioBlock, StreamStart
from edge_asc.inference.classifier import Classifier, Stream
from edge_asc.inference.decision import Decision, merge_decisions
from edge_asc.inference.events import EndReason, EventDetectorBank, SoundEvent
from edge_asc.inference.segments import ScoredSegment
from edge_asc.sinks.base import ListenerEvent, Pause, Sink
from edge_asc.utils.errors import EdgeAscError, NonFiniteAudioError, TooShortError, log_warning

if TYPE_CHECKING:
    from edge_asc.enrollment.live import LiveEnroller
    from edge_asc.enrollment.reloader import ModelReloader


class _TimedDecision(NamedTuple):
    decision: Decision
    timestamp: float  # the Unix time at which the end of its last segment was captured


@dataclass
class Listener:
    """Turns a source's events into decisions, and passes them to the sinks.

    Each run of audio without a gap is a separate `Stream`, so no segment spans a gap. A decision's
    `seconds` counts the audio of all streams. An outage, the loss of a segment's worth of audio and
    the end of `run` each end the open sound events, and make the detectors start again.

    Attributes:
        classifier: The current model.
        sinks: The outputs, which are called in this order.
        channel: The index of the only channel to use, or None to average the working channels.
        strict: Whether an unavailable source or non-finite samples raise an error. Otherwise the
            listener waits for usable audio.
        windowed: Whether the decisions before each Pause are merged into one.
        enroller: Receives every segment.
        reloader: Supplies a new classifier whenever the model's file changes.
        smoothing: Whether scene decisions are smoothed over time.
    """

    classifier: Classifier
    sinks: Sequence[Sink]
    channel: int | None = None
    strict: bool = False
    windowed: bool = False
    enroller: "LiveEnroller | None" = None
    reloader: "ModelReloader | None" = None
    smoothing: bool = True

    def __post_init__(self) -> None:
        self._detectors = EventDetectorBank()
        self._logged_warnings: set[SignalWarning] = set()
        self._stream: Stream | None = None
        self._sample_rate = 1
        self._sample_count = 0  # of the current stream
        self._stream_offset_seconds = 0.0  # the audio before the current stream
        self._last_capture_time = 0.0  # the Unix time of the newest sample
        self._pending: _TimedDecision | None = None  # the current window's decisions, merged
        self._last_published: _TimedDecision | None = None
        self._open_events: dict[str, SoundEvent] = {}  # by sound, as of `_last_published`
        self._sleep_seconds: float | None = None  # of the Pauses since the last block, if any
        self._non_finite_error: NonFiniteAudioError | None = None

    def run(self, events: Iterable[ListenerEvent]) -> None:
        """Process `events` until they end. The open sound events end even after an exception.

        Raises:
            EdgeAscError: If the events gave no decision, if the source lacks `channel`, or if
                `strict` is set and the audio is unavailable or not finite.
        """
        try:
            for event in events:
                self._process_event(event)
                for sink in self.sinks:
                    sink.on_source_event(event)
            self._finish_stream()
            if not self._last_published:
                self._publish_pending()  # the recording is shorter than a window
        finally:
            with suppress(OSError):  # a closed console must not mask the original exception
                self._end_open_events("stopped")
        if not self._last_published:
            raise self._non_finite_error or TooShortError(self.classifier.metadata.segment_seconds)

    def _process_event(self, event: ListenerEvent) -> None:
        """Classify an audio block. Any other event finishes the current stream first."""
        if isinstance(event, AudioBlock):
            self._process_block(event)
            return
        self._finish_stream()
        if isinstance(event, StreamStart):
            validate_channel(self.channel, event.channels)
            self._start_stream(event.rate)
        elif isinstance(event, Pause):
            self._publish_pending()
            self._stream_offset_seconds += event.skipped_seconds
            pause_seconds = event.skipped_seconds + event.slept_seconds
            self._sleep_seconds = (self._sleep_seconds or 0.0) + pause_seconds
        else:
            self._handle_unusable_audio(EdgeAscError(event.reason))

    def _start_stream(self, sample_rate: int) -> None:
        """Start a classifier stream whose positions continue from the end of the previous one."""
        self._stream_offset_seconds += self._sample_count / self._sample_rate
        self._sample_rate = sample_rate
        self._sample_count = 0
        self._stream = self.classifier.stream(
            sample_rate,
            self.channel,
            patient=self.smoothing,
            on_segment=self._on_segment,
            detectors=self._detectors,
        )

    def _process_block(self, block: AudioBlock) -> None:
        """Switch to a reloaded model if there is one, feed it the block, and add its decisions."""
        if not self._sample_count:
            self._handle_discontinuity(block)
        assert self._stream, "a source begins with a StreamStart"
        if self.reloader and self.reloader.poll_classifier() is not self.classifier:
            self.classifier = self.reloader.classifier
            self._stream.switch_classifier(self.classifier)
        self._sample_count += len(block.samples)
        self._last_capture_time = block.time
        try:
            self._add_decisions(self._stream.feed(block.samples))
        except NonFiniteAudioError as error:
            self._handle_unusable_audio(error)
            self._start_stream(self._sample_rate)

    def _handle_discontinuity(self, first_block: AudioBlock) -> None:
        """Tell the detectors what lies between the previous stream and the current one.

        The wall clock only decides whether there is a gap, and adds nothing to a duration.
        """
        if self._sleep_seconds is not None:
            self._detectors.start_stream(self._sleep_seconds)
            self._sleep_seconds = None
        elif self._last_capture_time:
            start_time = first_block.time - len(first_block.samples) / self._sample_rate
            lost_seconds = abs(start_time - self._last_capture_time)
            if lost_seconds >= self.classifier.metadata.segment_seconds:
                self._reset_detectors()
                self._start_stream(self._sample_rate)

    def _reset_detectors(self) -> None:
        """End the open events at a gap, and give the next stream new detectors."""
        self._publish_pending()
        self._end_open_events("gap")
        self._detectors = EventDetectorBank()
        self._sleep_seconds = None

    def _finish_stream(self) -> None:
        """Add the current stream's last decisions and discard it, if there is one."""
        if self._stream is None:
            return
        try:
            self._add_decisions(self._stream.finish())
        except NonFiniteAudioError as error:
            self._handle_unusable_audio(error)
        self._stream = None

    def _handle_unusable_audio(self, error: EdgeAscError) -> None:
        """Raise `error` if `strict`. Otherwise reset the detectors, and tell the sinks to wait."""
        if self.strict:
            raise error
        if isinstance(error, NonFiniteAudioError):
            # Store a new error, because the original's traceback keeps the audio in memory.
            error = NonFiniteAudioError(
                "the samples are NaN or infinite", "check the microphone and its driver"
            )
            self._non_finite_error = error
        self._reset_detectors()
        for sink in self.sinks:
            sink.on_waiting(str(error))

    def _on_segment(self, segment: ScoredSegment) -> None:
        """Log each distinct signal warning once, and pass the segment to the enroller."""
        if segment.warning and segment.warning not in self._logged_warnings:
            self._logged_warnings.add(segment.warning)
            log_warning(f"Note: {segment.warning}")
        if self.enroller:
            self.enroller.add_segment(segment, self._compute_timestamp(segment.end_seconds))

    def _compute_timestamp(self, stream_seconds: float) -> float:
        """Return the Unix time of a position in the current stream.

        It is counted back from the newest block, because a sound card's clock drifts.
        """
        age_seconds = self._sample_count / self._sample_rate - stream_seconds
        return self._last_capture_time - age_seconds

    def _add_decisions(self, decisions: list[Decision]) -> None:
        """Timestamp and publish decisions or, if `windowed`, merge them into the pending one."""
        for decision in decisions:
            timestamp = self._compute_timestamp(decision.seconds)
            combined = replace(decision, seconds=self._stream_offset_seconds + decision.seconds)
            if self._pending:
                combined = merge_decisions([self._pending.decision, combined])
            self._pending = _TimedDecision(combined, timestamp)
            if not self.windowed:
                self._publish_pending()

    def _publish_pending(self) -> None:
        """Send any pending decision and its on and off events to the sinks.

        This also updates `_open_events`.
        """
        published = self._pending
        if published is None:
            return
        self._pending = None
        self._last_published = published
        for sink in self.sinks:
            sink.on_decision(published.decision, published.timestamp)
        for event in published.decision.events:
            if event.change == "off":
                del self._open_events[event.sound]
            else:
                self._open_events[event.sound] = event
            if event.change:
                for sink in self.sinks:
                    sink.on_sound_event(event, published.decision, published.timestamp)

    def _end_open_events(self, reason: EndReason) -> None:
        """Send the sinks an interruption and an "off" event for each sound that is still on."""
        if not self._open_events:
            return
        assert self._last_published
        events = [
            event._replace(change="off", end_reason=reason) for event in self._open_events.values()
        ]
        last_decision, timestamp = self._last_published
        decision = replace(
            last_decision,
            sounds=[],
            sounds_on=[],
            events=events,
            sounds_unknown=(*last_decision.sounds_unknown, *self._open_events),
        )
        self._open_events = {}
        # Each sink gets every event before the next one is called, since the console may block.
        for sink in self.sinks:
            sink.on_interruption(decision, timestamp, reason)
            for event in events:
                sink.on_sound_event(event, decision, timestamp)
