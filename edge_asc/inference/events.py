"""Sound event detection. Each sound's on or off state is decided here, and outputs only report it.

The manual calls an event detector a sensor.
"""

import math
from collections import deque
from collections.abc import Mapping
from itertools import compress
from operator import ge
from typing import Literal, NamedTuple

from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.inference.detector_config import LOUD, DetectorConfig, is_transient_sound
from edge_asc.inference.segments import ScoredSegment, ScoredSpan
from edge_asc.model.metadata import Metadata

_BACKGROUND_SEGMENT_COUNT = 15  # The background level is the median peak of this many segments.
# After a sleep, a sound must be absent from this much audio (or from `hold_seconds`, if that is
# less) before its detector turns off.
_MIN_ABSENCE_AFTER_SLEEP_SECONDS = 10.0
_TIME_TOLERANCE_SECONDS = 1e-3  # Absorbs rounding errors where two durations are compared.
_DISABLED_CONFIG = DetectorConfig(threshold=math.inf, enabled=False)

# Why an event is over: the sound was absent for its hold time, the audio has a gap, or the
# listener or the detector was stopped.
EndReason = Literal["ended", "gap", "stopped"]


class SoundEvent(NamedTuple):
    """One occurrence of a sound, as of the current decision.

    Attributes:
        sound: The name of the sound.
        change: "on" or "off" if the detector changed at this decision, or None if it stays on.
        age: The seconds from the event's start to this decision.
        seconds: The event's duration so far, excluding the hold time.
        probability: The score when the detector turned on, capped at 1.
        peak_db: The highest peak level during the event, in dBFS.
        onset_count: How often the sound has started within the event. Two rings that are less than
            `hold_seconds` apart are one event with two onsets.
        end_reason: Why the event is over, if `change` is "off".
    """

    sound: str
    change: Literal["on", "off"] | None
    age: float
    seconds: float
    probability: float
    peak_db: float
    onset_count: int = 1
    end_reason: EndReason | None = None


class DetectionResult(NamedTuple):
    """The output of all detectors for one segment. `Decision` has the same fields.

    Attributes:
        sounds: The model's sounds that are detected in the segment.
        sound_probabilities: The probability of each of the model's sounds.
        sounds_on: The detectors that are on.
        events: An event for each detector that is on or has just turned off.
        sounds_unknown: The detectors that have had too little audio to be either on or off.
    """

    sounds: list[str]
    sound_probabilities: dict[str, float]
    sounds_on: list[str]
    events: list[SoundEvent]
    sounds_unknown: tuple[str, ...] = ()


class EventDetector:
    """The on or off state of one sound.

    An event is a run of segments in which the sound is detected, including any pauses that are
    shorter than `hold_seconds`.

    Args:
        name: The name of the sound.
        config: The settings, which may be replaced between updates.
        segment_seconds: The duration of one segment.

    Attributes:
        is_detected: Whether the latest segment reached the threshold.
        is_on: Whether an event is in progress and has reached `min_seconds`.
        superseded_event: The end of the previous event, if the latest update started a new one
            while the detector stayed on (see `resume_after_sleep`).
    """

    def __init__(self, name: str, config: DetectorConfig, segment_seconds: float) -> None:
        self.name = name
        self.config = config
        self.is_detected = False
        self.is_on = False
        self.superseded_event: SoundEvent | None = None
        self._resume_seconds = -math.inf  # When the audio last resumed after a sleep.
        self._has_slept_through_hold = False
        self._segment_seconds = segment_seconds
        # The (end time, score) of each segment in the moving average.
        self._recent_scores: deque[tuple[float, float]] = deque()
        # The current event. `_detected_seconds` excludes pauses, and is 0 between events.
        self._start_seconds = 0.0
        self._end_seconds = 0.0
        self._detected_seconds = 0.0
        self._onset_probability = 0.0
        self._onset_count = 0
        self._peak_db = FLOOR_DBFS

    @property
    def has_event(self) -> bool:
        """Whether an event is in progress, even one that has not reached `min_seconds`."""
        return self._detected_seconds > 0

    @property
    def min_relevant_score(self) -> float:
        """The score below which `update` would change nothing, so that it need not be called."""
        if self._detected_seconds or self.config.mean_seconds:
            return -math.inf
        return self.config.threshold

    def update(self, score: float, peak_db: float, now_seconds: float) -> SoundEvent | None:
        """Process one segment.

        Args:
            score: The sound's score in the segment.
            peak_db: The segment's peak level in dBFS.
            now_seconds: When the segment ends.

        Returns:
            The event if the detector is on or has just turned off, and otherwise None.
        """
        if score < self.min_relevant_score:
            return None
        config = self.config
        was_detected = self.is_detected
        is_audible = peak_db >= config.min_level_db and peak_db > FLOOR_DBFS
        mean_score = self._update_moving_average(score if is_audible else 0.0, now_seconds)
        threshold = config.threshold * config.release if self.is_on else config.threshold
        self.is_detected = mean_score >= threshold and mean_score > 0
        self.superseded_event = None
        if not self.is_detected:
            if self._detected_seconds and self._has_hold_expired(now_seconds):
                return self._end_event(now_seconds, "ended")
            return self._build_event(None, now_seconds) if self.is_on else None

        if self.is_on and self._has_slept_through_hold:
            self.superseded_event = self._build_event("off", now_seconds, "gap")
            self.is_on = False
        self._extend_event(min(threshold, mean_score), peak_db, now_seconds)
        if self.is_on:
            self._onset_count += not was_detected
            return self._build_event(None, now_seconds)
        min_seconds = config.min_seconds - _TIME_TOLERANCE_SECONDS
        if self._detected_seconds < min_seconds:
            return None
        self.is_on = True
        self._onset_probability = min(mean_score, 1.0)
        self._onset_count = 1
        return self._build_event("on", now_seconds)

    def interrupt(self, now_seconds: float, reason: EndReason) -> SoundEvent | None:
        """Discard all state, and return the end of the event if the detector was on."""
        self._recent_scores.clear()
        self.is_detected = False
        return self._end_event(now_seconds, reason)

    def resume_after_sleep(self, now_seconds: float) -> None:
        """Continue after a scheduled sleep, which counts towards the hold time.

        The detector stays on until there is audio to show that the sound has ended. But no event
        spans a sleep in which its hold time expired: the next detection starts a new one.
        """
        self._resume_seconds = now_seconds
        self.is_detected = False
        hold_seconds = self.config.hold_seconds - _TIME_TOLERANCE_SECONDS
        self._has_slept_through_hold = now_seconds - self._end_seconds >= hold_seconds

    def _end_event(self, now_seconds: float, reason: EndReason) -> SoundEvent | None:
        """Turn the detector off, and return its "off" event, or None if it was not on."""
        event = self._build_event("off", now_seconds, reason) if self.is_on else None
        self.is_on = False
        self._detected_seconds = 0.0
        return event

    def _build_event(
        self,
        change: Literal["on", "off"] | None,
        now_seconds: float,
        end_reason: EndReason | None = None,
    ) -> SoundEvent:
        return SoundEvent(
            sound=self.name,
            change=change,
            age=now_seconds - self._start_seconds,
            seconds=self._end_seconds - self._start_seconds,
            probability=self._onset_probability,
            peak_db=self._peak_db,
            onset_count=self._onset_count,
            end_reason=end_reason,
        )

    def _update_moving_average(self, score: float, now_seconds: float) -> float:
        """Record `score`, and return the mean of the scores within the last `mean_seconds`."""
        recent_scores = self._recent_scores
        max_age_seconds = self.config.mean_seconds - self._segment_seconds / 2
        while recent_scores and now_seconds - recent_scores[0][0] > max_age_seconds:
            recent_scores.popleft()
        recent_scores.append((now_seconds, score))
        return sum([recent_score for _, recent_score in recent_scores]) / len(recent_scores)

    def _extend_event(self, min_score: float, peak_db: float, now_seconds: float) -> None:
        """Start or extend the event.

        A moving average lags, so the event's bounds are those of the recent segments whose own
        score reaches `min_score`.
        """
        end_times = [end for end, score in self._recent_scores if score >= min_score]
        end_times = end_times or [now_seconds]
        if not self._detected_seconds or self._has_slept_through_hold:
            self._start_seconds = end_times[0] - self._segment_seconds
            self._peak_db = FLOOR_DBFS
            self._has_slept_through_hold = False
        self._end_seconds = end_times[-1]
        self._peak_db = max(self._peak_db, peak_db)
        self._detected_seconds += self._segment_seconds

    def _has_hold_expired(self, now_seconds: float) -> bool:
        """Return whether the sound has been absent for its hold time.

        After a scheduled sleep, the absence must also have been observed for a minimum time.
        """
        hold_seconds = self.config.hold_seconds
        min_absence_seconds = min(hold_seconds, _MIN_ABSENCE_AFTER_SLEEP_SECONDS)
        expiry_seconds = max(
            self._end_seconds + hold_seconds, self._resume_seconds + min_absence_seconds
        )
        return now_seconds >= expiry_seconds - _TIME_TOLERANCE_SECONDS


class EventDetectorBank:
    """The detectors of all sounds. A bank can outlive a stream, as it does for `--every`.

    A detector is unknown from its creation until it turns on or its warm-up time has passed. Its
    sound may have been in a pause at the start, so that time is at least the hold time. A transient
    sound has no pauses to wait for.
    """

    def __init__(self) -> None:
        self._sound_names: tuple[str, ...] = ()  # In the order of `SegmentScores.sounds`.
        # One for each of those sounds, followed by the detector of LOUD.
        self._detectors: list[EventDetector] = []
        self._min_relevant_scores: list[float] = []  # Of each detector.
        self._warm_up_ends: dict[EventDetector, float] = {}  # Of the detectors that are unknown.
        self._removed_detectors: list[EventDetector] = []  # They turn off at the next segment.
        self._recent_peaks_db: deque[float] = deque(maxlen=_BACKGROUND_SEGMENT_COUNT)
        # The bank's clock counts audio and scheduled sleeps, and runs on across streams.
        self._now_seconds = 0.0
        self._stream_start_seconds = 0.0

    def configure(self, metadata: Metadata, configs: Mapping[str, DetectorConfig]) -> None:
        """Set up the detectors for a model.

        An existing detector keeps its state if `configs` has its name, and otherwise turns off
        at the next segment.

        Args:
            metadata: The metadata of the model.
            configs: The result of `resolve_detector_configs` for it.
        """
        kept_detectors = {}
        for detector in self._detectors:
            if detector.name in configs and detector.config.enabled:
                kept_detectors[detector.name] = detector
                detector.config = configs[detector.name]
            else:
                self._warm_up_ends.pop(detector, None)
                self._removed_detectors.append(detector)

        self._sound_names = tuple(metadata.sounds)
        self._detectors = [
            kept_detectors.get(name) or self._create_detector(metadata, name, configs.get(name))
            for name in (*self._sound_names, LOUD)
        ]
        self._min_relevant_scores = [detector.min_relevant_score for detector in self._detectors]

    def start_stream(self, sleep_seconds: float = 0.0) -> None:
        """Continue with a stream whose positions count from 0 again.

        Args:
            sleep_seconds: The scheduled sleep since the previous stream. After any other gap in
                the audio, use a new bank.
        """
        self._now_seconds += sleep_seconds
        self._stream_start_seconds = self._now_seconds
        if sleep_seconds > _TIME_TOLERANCE_SECONDS:
            for detector in self._detectors:
                detector.resume_after_sleep(self._now_seconds)

    def update(self, span: ScoredSpan) -> DetectionResult:
        """Update the detectors with the current stream's next segment, or with its tail."""
        now_seconds = self._stream_start_seconds + span.end_seconds
        self._now_seconds = now_seconds
        peak_db = span.peak_db
        probabilities = self._get_probabilities(span)
        scores = [*probabilities, self._measure_rise_db(peak_db)]
        detected_sounds = []
        events = self._stop_removed_detectors() if self._removed_detectors else []
        # An idle detector costs one comparison, and no Python bytecode.
        for index in compress(range(len(scores)), map(ge, scores, self._min_relevant_scores)):
            detector = self._detectors[index]
            event = detector.update(scores[index], peak_db, now_seconds)
            self._min_relevant_scores[index] = detector.min_relevant_score
            if detector.superseded_event:
                events.append(detector.superseded_event)
            if event:
                events.append(event)
            if detector.is_detected and index < len(probabilities):
                detected_sounds.append(detector.name)
        return DetectionResult(
            sounds=detected_sounds,
            sound_probabilities=dict(zip(self._sound_names, probabilities, strict=True)),
            sounds_on=[event.sound for event in events if event.change != "off"],
            events=events,
            sounds_unknown=self._update_warm_ups() if self._warm_up_ends else (),
        )

    def _create_detector(
        self, metadata: Metadata, name: str, config: DetectorConfig | None
    ) -> EventDetector:
        """Create a detector, and register the end of its warm-up. A None `config` disables it."""
        detector = EventDetector(name, config or _DISABLED_CONFIG, metadata.segment_seconds)
        if config:
            warm_up_seconds = config.min_seconds + config.mean_seconds
            if not is_transient_sound(metadata, name):
                warm_up_seconds = max(warm_up_seconds, config.hold_seconds)
            self._warm_up_ends[detector] = self._now_seconds + warm_up_seconds
        return detector

    def _update_warm_ups(self) -> tuple[str, ...]:
        """Drop the warm-ups that have ended, and return the sounds whose state is still unknown."""
        now_seconds = self._now_seconds + _TIME_TOLERANCE_SECONDS
        self._warm_up_ends = {
            detector: end_seconds
            for detector, end_seconds in self._warm_up_ends.items()
            if not detector.is_on and (now_seconds < end_seconds or detector.has_event)
        }
        return tuple(detector.name for detector in self._warm_up_ends)

    def _stop_removed_detectors(self) -> list[SoundEvent]:
        """Discard the removed detectors, and return an "off" event for each one that was on."""
        events = [
            detector.interrupt(self._now_seconds, "stopped") for detector in self._removed_detectors
        ]
        self._removed_detectors = []
        return [event for event in events if event]

    def _get_probabilities(self, span: ScoredSpan) -> list[float]:
        """Return each sound's maximum over the segment and its boundary window; 0 in silence."""
        scores = span.scores if isinstance(span, ScoredSegment) else None
        boundary_scores = span.boundary_scores
        if scores and boundary_scores:
            return list(map(max, scores.sounds.tolist(), boundary_scores.sounds.tolist()))
        only_scores = scores or boundary_scores
        return only_scores.sounds.tolist() if only_scores else [0.0] * len(self._sound_names)

    def _measure_rise_db(self, peak_db: float) -> float:
        """Return a peak's height above the background, and add it to the background.

        Digital silence is not part of the background.
        """
        if peak_db == FLOOR_DBFS:
            return 0.0
        sorted_peaks_db = sorted(self._recent_peaks_db or [peak_db])
        self._recent_peaks_db.append(peak_db)
        return peak_db - sorted_peaks_db[len(sorted_peaks_db) // 2]
