"""The `Decision` record, and the thresholds that turn probabilities into one."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.inference.events import DetectionResult, SoundEvent
from edge_asc.inference.segments import AudioSpan
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import ScenePrediction
from edge_asc.utils.labels import GROUP_BY_SCENE, SILENCE, UNCERTAIN

_EMPTY_SPAN = AudioSpan(end_seconds=0.0)

ProbabilityByLabel = dict[str, float]


@dataclass(frozen=True)
class Decision:
    """The scene and the sounds at one moment of a stream, or of a whole recording.

    Attributes:
        scene: A label, "uncertain" (below the threshold, or unfamiliar) or "silence".
        confidence: The probability of `nearest`, smoothed in a patient stream; 1 for silence.
        probabilities: The probability of each label, never smoothed; all 0 for silence.
        group: "indoor", "outdoor", "vehicle", "uncertain" or "silence"; None for a model whose
            scenes have no groups.
        seconds: The position in the audio.
        level_db: The RMS level in dBFS.
        sounds: The sounds that are detected in the newest segment, or anywhere in a recording.
        sound_probabilities: Each sound's maximum probability in that audio.
        sounds_on: The event detectors that are on, or that turned on in a recording.
        events: An event for each detector that is on or has turned off.
        peak_db: The RMS level of the loudest 0.1 s, in dBFS.
        nearest: The most probable label, even if the scene is uncertain; None for silence.
        unfamiliar: Whether the audio is unlike everything that the custom scenes were fitted to.
        sounds_unknown: The event detectors that have had too little of a stream to be on or off.
    """

    scene: str
    confidence: float
    probabilities: dict[str, float]
    group: str | None
    seconds: float = 0.0
    level_db: float = FLOOR_DBFS
    sounds: list[str] = field(default_factory=list)
    sound_probabilities: dict[str, float] = field(default_factory=dict)
    sounds_on: list[str] = field(default_factory=list)
    events: list[SoundEvent] = field(default_factory=list)
    peak_db: float = FLOOR_DBFS
    nearest: str | None = None
    unfamiliar: bool = False
    sounds_unknown: tuple[str, ...] = ()


class SceneProbabilities(NamedTuple):
    """The probabilities of scenes and of scene groups, before or after smoothing.

    Attributes:
        scenes: By label. After smoothing it may contain only the scene that is being held.
        groups: The same by group. It is empty for a model without groups.
        is_in_distribution: False if the audio is unlike every custom scene.
    """

    scenes: ProbabilityByLabel
    groups: ProbabilityByLabel
    is_in_distribution: bool


class DecisionPolicy:
    """Selects the most probable scene, unless it is below the threshold or out of distribution.

    Args:
        metadata: The metadata of the model, for its labels and thresholds.
    """

    def __init__(self, metadata: Metadata) -> None:
        self._labels = metadata.labels
        self._config = metadata.doubt
        self._groups = sorted(set(GROUP_BY_SCENE.values())) if metadata.has_groups else []
        membership = [
            [GROUP_BY_SCENE.get(label) == group for group in self._groups] for label in self._labels
        ]
        self._group_membership = np.array(membership, np.float32)  # (scenes, groups)

    def compute_probabilities(self, prediction: ScenePrediction) -> SceneProbabilities:
        """Label a prediction's probabilities, and sum them by group.

        The groups are normalised over the scenes that have a group.
        """
        scenes = dict(zip(self._labels, prediction.probabilities.tolist(), strict=True))
        group_totals = np.dot(prediction.probabilities, self._group_membership).tolist()
        grouped_total = sum(group_totals) or 1
        groups = {
            group: total / grouped_total
            for group, total in zip(self._groups, group_totals, strict=True)
        }
        return SceneProbabilities(scenes, groups, prediction.is_in_distribution)

    def make_decision(
        self,
        prediction: ScenePrediction | None,
        span: AudioSpan = _EMPTY_SPAN,
        detections: DetectionResult | None = None,
        smoothed: SceneProbabilities | None = None,
    ) -> Decision:
        """Apply the thresholds, and assemble a decision.

        Args:
            prediction: The scorer's prediction, or None for digital silence.
            span: The audio, for its position and levels.
            detections: The output of the event detectors, if they ran.
            smoothed: If given, these select the scene and the group instead of `prediction`,
                which still supplies `Decision.probabilities`.
        """
        if prediction is None:
            probabilities = dict.fromkeys(self._labels, 0.0)
            scene = SILENCE
            group = SILENCE if self._groups else None
            nearest = None
            confidence = 1.0
            is_in_distribution = True
        else:
            probabilities = dict(zip(self._labels, prediction.probabilities.tolist(), strict=True))
            scenes, groups, is_in_distribution = smoothed or self.compute_probabilities(prediction)
            nearest = max(scenes, key=scenes.__getitem__)
            confidence = scenes[nearest]
            is_confident = is_in_distribution and confidence >= self._config.threshold
            scene = nearest if is_confident else UNCERTAIN
            group = self._select_group(scene, groups, is_in_distribution)

        if detections is None:
            detections = DetectionResult(sounds=[], sound_probabilities={}, sounds_on=[], events=[])
        return Decision(
            scene=scene,
            confidence=confidence,
            probabilities=probabilities,
            group=group,
            seconds=span.end_seconds,
            level_db=span.level_db,
            sounds=detections.sounds,
            sound_probabilities=detections.sound_probabilities,
            sounds_on=detections.sounds_on,
            events=detections.events,
            peak_db=span.peak_db,
            nearest=nearest,
            unfamiliar=not is_in_distribution,
            sounds_unknown=detections.sounds_unknown,
        )

    def _select_group(
        self, scene: str, groups: ProbabilityByLabel, is_in_distribution: bool
    ) -> str | None:
        """Return the scene's own group, or else the most probable one if it is confident."""
        if not groups:
            return None
        if scene in GROUP_BY_SCENE:
            return GROUP_BY_SCENE[scene]
        best_group = max(groups, key=groups.__getitem__)
        is_confident = is_in_distribution and groups[best_group] >= self._config.group_threshold
        return best_group if is_confident else UNCERTAIN


def merge_decisions(decisions: Iterable[Decision]) -> Decision:
    """Summarise consecutive decisions of one stream.

    Args:
        decisions: At least one decision, in order.

    Returns:
        The last decision, with every sound that was detected, each sound's maximum probability,
        the maximum peak, and every on or off event. `sounds_on` also lists each detector that
        turned on at any point. Event ages are relative to the last decision.
    """
    max_probabilities: dict[str, float] = {}
    detected_sounds: set[str] = set()
    timed_changes: list[tuple[float, SoundEvent]] = []
    peak_db = FLOOR_DBFS
    for decision in decisions:
        max_probabilities = {
            name: max(probability, max_probabilities.get(name, 0.0))
            for name, probability in decision.sound_probabilities.items()
        }
        detected_sounds.update(decision.sounds)
        timed_changes += [(decision.seconds, event) for event in decision.events if event.change]
        peak_db = max(peak_db, decision.peak_db)

    last = decision
    changes = [
        event._replace(age=event.age + last.seconds - change_seconds)
        for change_seconds, event in timed_changes
    ]
    turned_on = [event.sound for event in changes if event.change == "on"]
    ongoing_events = [event for event in last.events if not event.change]
    return replace(
        last,
        sounds=[name for name in max_probabilities if name in detected_sounds],
        sound_probabilities=max_probabilities,
        sounds_on=list(dict.fromkeys(last.sounds_on + turned_on)),
        events=changes + ongoing_events,
        peak_db=peak_db,
    )
