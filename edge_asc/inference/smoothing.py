"""The scene of a live stream: a mean over a ring buffer of segments, followed by hysteresis."""

import math
from collections import deque
from functools import reduce

import numpy as np

from edge_asc.inference.decision import (
    Decision,
    DecisionPolicy,
    ProbabilityByLabel,
    SceneProbabilities,
)
from edge_asc.inference.events import DetectionResult
from edge_asc.inference.segments import ScoredSegment, ScoredSpan
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import ScenePrediction, Scorer, SegmentScores

RING_BUFFER_SECONDS = 10.0  # Five segments of 2 s.

_MASKER_SOUNDS = ("speech", "music")
_MIN_SEGMENT_WEIGHT = 0.03  # Of a segment that is full of maskers and shows no scene.
_GAIN_PER_PATIENCE = 0.4  # The total gain of the segments in `DecisionConfig.patience` seconds.
# In log odds above the threshold. The cap keeps a long-lasting scene from delaying a change.
_MAX_MARGIN = 2.0
# Added to the held label's probability, so that a single segment cannot release it.
_PROBABILITY_OFFSET = 0.003


def get_ring_buffer_length(metadata: Metadata) -> int:
    """Return the number of segments that a live decision averages."""
    return max(1, round(RING_BUFFER_SECONDS / metadata.segment_seconds))


def _to_log_odds(probability: float) -> float:
    return math.log((probability + 1e-6) / (1 - probability + 1e-6))


class LogOddsHysteresis:
    """Holds a label for as long as its accumulated log odds stay at or above a threshold.

    A label is acquired when its mean probability over the ring buffer reaches the threshold, and
    its log odds start from that probability. Each segment then raises them if the label is more
    probable there than chance, and than any other label whose mean reaches the threshold.
    Otherwise it lowers them. Once they fall below the threshold, the mean decides again.

    Args:
        threshold: The probability at which a label is acquired. Values below 0.5 count as 0.5.
        gain: The factor on each segment's log-likelihood ratio.
    """

    def __init__(self, threshold: float, gain: float) -> None:
        self._threshold_logit = _to_log_odds(max(threshold, 0.5))
        self._gain = gain
        self._held_label = ""
        self._margin = 0.0  # In log odds above the threshold.

    def update(
        self, mean: ProbabilityByLabel, newest: ProbabilityByLabel, segment_weight: float
    ) -> ProbabilityByLabel:
        """Process one segment.

        Args:
            mean: The probabilities of the ring buffer's mean.
            newest: The probabilities of the newest segment alone.
            segment_weight: How informative that segment is, from 0 to 1.

        Returns:
            The held label with its confidence, or an empty dict if the mean decides.
        """
        best_label = max(mean, key=mean.__getitem__, default="")
        best_margin = _to_log_odds(mean.get(best_label, 0.0)) - self._threshold_logit
        if self._held_label:
            has_competitor = best_margin >= 0 and best_label != self._held_label
            competitor_probability = newest[best_label] if has_competitor else 0.0
            baseline = max(competitor_probability, 1 / len(mean))
            ratio = (newest[self._held_label] + _PROBABILITY_OFFSET) / baseline
            increment = self._gain * segment_weight * math.log(ratio)
            self._margin = min(_MAX_MARGIN, self._margin + increment)
            if self._margin >= 0:
                confidence = 1 / (1 + math.exp(-self._threshold_logit - self._margin))
                return {self._held_label: confidence}
        self._held_label = best_label if best_margin >= 0 else ""
        self._margin = min(_MAX_MARGIN, best_margin)
        return {}


class SceneSmoother:
    """Makes live decisions from the mean scene scores of the latest segments.

    Args:
        scorer: The model that scored the segments.
        patient: Whether to ignore short digital silences and, once the ring buffer is full, to
            apply a `LogOddsHysteresis` to the scene and another to the group.
    """

    def __init__(self, scorer: Scorer, patient: bool = True) -> None:
        metadata = scorer.metadata
        buffer_length = get_ring_buffer_length(metadata)
        self._scorer = scorer
        self._policy = DecisionPolicy(metadata)
        self._masker_indices = [
            index for index, name in enumerate(metadata.sounds) if name in _MASKER_SOUNDS
        ]
        self._ring_buffer: deque[np.ndarray] = deque(maxlen=buffer_length)
        self._patience_segments = 0.0
        self._max_silent_segments = 0
        if patient:
            self._patience_segments = metadata.doubt.patience / metadata.segment_seconds
            # A change to silence takes about as long as any other change.
            self._max_silent_segments = buffer_length // 2 + round(self._patience_segments)
        self._silent_segment_count = 0
        self._reset()

    def _reset(self) -> None:
        config = self._scorer.metadata.doubt
        gain = _GAIN_PER_PATIENCE / (self._patience_segments or 1)
        self._ring_buffer.clear()
        self._scene_hysteresis = LogOddsHysteresis(config.threshold, gain)
        self._group_hysteresis = LogOddsHysteresis(config.group_threshold, gain)
        self._prediction: ScenePrediction | None = None  # None during silence.
        self._smoothed: SceneProbabilities | None = None

    def update(self, span: ScoredSpan, detections: DetectionResult | None = None) -> Decision:
        """Add a segment to the ring buffer, and return the decision at its end.

        Args:
            span: The next segment, or the stream's tail, which leaves the scene unchanged.
            detections: The event detectors' output for it, to be copied into the decision.
        """
        if isinstance(span, ScoredSegment):
            if span.scores is not None:
                self._add_scores(span.scores)
            else:
                self._add_silence()
        return self._policy.make_decision(self._prediction, span, detections, self._smoothed)

    def _add_scores(self, scores: SegmentScores) -> None:
        """Append to the ring buffer, update the prediction, and smooth it once it is full."""
        self._silent_segment_count = 0
        self._ring_buffer.append(scores.scenes)
        count = len(self._ring_buffer)
        self._prediction = self._scorer.predict_scene(reduce(np.add, self._ring_buffer) / count)
        if self._patience_segments and count == self._ring_buffer.maxlen:
            mean = self._policy.compute_probabilities(self._prediction)
            self._smoothed = self._apply_hysteresis(mean, scores)

    def _add_silence(self) -> None:
        """Count a silent segment, and reset the scene after `_max_silent_segments` in a row."""
        self._silent_segment_count += 1
        if self._silent_segment_count > self._max_silent_segments:
            self._reset()

    def _apply_hysteresis(
        self, mean: SceneProbabilities, scores: SegmentScores
    ) -> SceneProbabilities:
        """Smooth the ring buffer's `mean`, given the `scores` of its newest segment."""
        newest = self._policy.compute_probabilities(self._scorer.predict_scene(scores.scenes))
        mean_scenes = mean.scenes
        newest_scenes = newest.scenes
        if not mean.is_in_distribution:
            mean_scenes = newest_scenes = dict.fromkeys(mean_scenes, 0.0)

        # Speech and music carry no information about the scene, unless a scene is clear despite
        # them. The exponents discount middling probabilities, which other sounds also get.
        masker_probability = max(
            [float(scores.sounds[index]) for index in self._masker_indices], default=0.0
        )
        masked_weight = max(_MIN_SEGMENT_WEIGHT, max(newest_scenes.values()) ** 3)
        segment_weight = 1 - masker_probability**4 * (1 - masked_weight)

        held_scene = self._scene_hysteresis.update(mean_scenes, newest_scenes, segment_weight)
        held_group = self._group_hysteresis.update(mean.groups, newest.groups, segment_weight)
        return SceneProbabilities(
            scenes=held_scene or mean.scenes,
            groups=held_group or mean.groups,
            is_in_distribution=mean.is_in_distribution or bool(held_scene),
        )
