"""The intervals of the scenes and sounds in a recording, as JSON, a label track or a plot."""

from collections import deque
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from edge_asc.history.plot import draw_timeline
from edge_asc.inference.decision import Decision
from edge_asc.inference.segments import ScoredSegment, ScoredSpan
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.model.scoring import Scorer
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.labels import SILENCE, SOUND_PREFIX, UNCERTAIN
from edge_asc.utils.text import escape_unprintable

TRACK_SUFFIX = ".txt"

# The smoothed scene follows a change in the audio within this many ring buffer lengths.
_LOOKBACK_RING_BUFFERS = 2
# A segment fits `uncertain` better than it fits a scene with a lower probability than this.
_UNCERTAIN_SCORE = 0.3


@dataclass
class TimelineInterval:
    """The time during which one scene or sound was detected.

    Attributes:
        start: Seconds from the start of the recording.
        end: Seconds from the start of the recording.
        label: The name of the scene or sound.
    """

    start: float
    end: float
    label: str


class Timeline:
    """Builds the scene and sound intervals of a recording from its live decisions.

    Smoothing delays each scene change, so the timeline moves the boundary back to the segment at
    which the audio changed.

    Args:
        scorer: The scorer that produced the decisions.

    Attributes:
        scenes: The scenes that `listen` would report, in the same order. They cover the recording
            without gaps or overlaps.
        sounds: The sound events, in the order in which they were detected. They may overlap.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.scenes: list[TimelineInterval] = []
        self.sounds: list[TimelineInterval] = []
        self._scorer = scorer
        self._segment_seconds = scorer.metadata.segment_seconds
        lookback_segments = _LOOKBACK_RING_BUFFERS * get_ring_buffer_length(scorer.metadata)
        self._recent_spans: deque[ScoredSpan] = deque(maxlen=lookback_segments)
        self._latest_event_by_sound: dict[str, TimelineInterval] = {}

    def add_step(self, span: ScoredSpan, decision: Decision) -> None:
        """Extend the timeline by the next pair that `Stream.run` yields."""
        self._recent_spans.append(span)
        end_seconds = span.end_seconds
        if not self.scenes:
            self.scenes.append(TimelineInterval(0.0, end_seconds, decision.scene))
        elif decision.scene != self.scenes[-1].label:
            boundary_seconds = self._backdate_scene_change(decision.scene, end_seconds)
            self.scenes.append(TimelineInterval(boundary_seconds, end_seconds, decision.scene))
        self.scenes[-1].end = end_seconds
        for event in decision.events:
            onset_seconds = end_seconds - event.age
            if event.change == "on":
                interval = TimelineInterval(max(0.0, onset_seconds), end_seconds, event.sound)
                self._latest_event_by_sound[event.sound] = interval
                self.sounds.append(interval)
            self._latest_event_by_sound[event.sound].end = onset_seconds + event.seconds

    def to_json_record(self) -> dict[str, object]:
        """Return the `timeline` and `sound_timeline` keys of `classify --json`."""
        return {
            "timeline": [
                {"start": scene.start, "end": scene.end, "scene": scene.label}
                for scene in self.scenes
            ],
            "sound_timeline": [
                {"start": sound.start, "end": sound.end, "sound": sound.label}
                for sound in self.sounds
            ],
        }

    def format_label_track(self) -> str:
        """Return the scenes, then the sounds, as text for Audacity's File > Import > Labels."""
        sounds = [replace(sound, label=SOUND_PREFIX + sound.label) for sound in self.sounds]
        return "".join(
            f"{interval.start:.6f}\t{interval.end:.6f}\t{escape_unprintable(interval.label)}\n"
            for interval in self.scenes + sounds
        )

    def save(self, path: Path, title: str) -> None:
        """Write the timeline to a file.

        Args:
            path: A `.txt` file for a label track, or an image file for a plot.
            title: The plot's title.
        """
        if path.suffix.lower() == TRACK_SUFFIX:
            write_file_atomically(path, self.format_label_track())
            return
        scenes = [astuple(scene) for scene in self.scenes]
        sounds = [astuple(sound) for sound in self.sounds]
        draw_timeline(path, title, scenes, sounds, limits=(0, self.scenes[-1].end))

    def _backdate_scene_change(self, new_scene: str, end_seconds: float) -> float:
        """End the last interval where `new_scene` most likely began, and return that time.

        Every interval keeps at least one segment.
        """
        segment_seconds = self._segment_seconds
        last = self.scenes[-1]
        previous = self.scenes[-2] if len(self.scenes) > 1 else last
        # `uncertain` between two scenes may only mean that the ring buffer held both. The new scene
        # may then take the whole interval, which in turn takes one segment from the previous scene.
        can_take_whole_interval = (
            last.label == UNCERTAIN and last.start - previous.start > 1.5 * segment_seconds
        )
        max_segments = round((end_seconds - last.start) / segment_seconds)
        if not can_take_whole_interval:
            max_segments -= 1
        newest_first = list(reversed(self._recent_spans))[:max_segments]
        margins = [self._compute_margin(span, new_scene, last.label) for span in newest_first]
        moved_segments = int(np.cumsum(margins).argmax()) + 1
        last.end = end_seconds - moved_segments * segment_seconds
        if last.end - last.start < segment_seconds / 2:
            last.start = last.end - segment_seconds
            previous.end = last.start
        return last.end

    def _compute_margin(self, span: ScoredSpan, new_scene: str, old_scene: str) -> float:
        """Return how much better one unsmoothed segment fits the new scene than the old one."""
        score_by_scene = {UNCERTAIN: _UNCERTAIN_SCORE, SILENCE: 1.0}
        if isinstance(span, ScoredSegment) and span.scores is not None:
            score_by_scene[SILENCE] = -1.0
            prediction = self._scorer.predict_scene(span.scores.scenes)
            if prediction.is_in_distribution:
                labels = self._scorer.metadata.labels
                score_by_scene.update(zip(labels, prediction.probabilities, strict=True))
        return score_by_scene.get(new_scene, 0.0) - score_by_scene.get(old_scene, 0.0)
