"""Measure the smoothed live scene: within one scene, after a scene change, and during speech."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from benchmarks.scoring.calibration import summarise_decisions
from benchmarks.scoring.held_out_sets import SPEECH_START_SECONDS
from benchmarks.scoring.trials import Trial
from edge_asc.inference.decision import Decision
from edge_asc.inference.segments import ScoredSegment
from edge_asc.inference.smoothing import SceneSmoother, get_ring_buffer_length
from edge_asc.model.scoring import NetworkScorer, SegmentScores
from edge_asc.utils.labels import UNCERTAIN

_RECORDING_PAIR_COUNT = 600
_SEGMENTS_PER_SIDE = 45  # Before and after a scene change.


def measure_stability(model: NetworkScorer, recordings: Sequence[Trial]) -> dict[str, float]:
    """Return the coverage, precision and rate of changes within recordings of one scene each.

    Decisions count from the first one with a full ring buffer.
    """
    warm_up_count = get_ring_buffer_length(model.metadata) - 1
    clips = []
    decisions = []
    change_count = 0
    named_change_count = 0
    for trial in recordings:
        trial_decisions = _run_smoother(model, trial)[warm_up_count:]
        clips += [trial.clip] * len(trial_decisions)
        decisions += trial_decisions
        scenes = [decision.scene for decision in trial_decisions]
        change_count += _count_changes(scenes)
        named_change_count += _count_changes([scene for scene in scenes if scene != UNCERTAIN])
    hours = len(decisions) * model.metadata.segment_seconds / 3600
    confidences = [decision.confidence for decision in decisions if decision.scene != UNCERTAIN]
    return summarise_decisions(clips, decisions) | {
        "flips an hour": change_count / hours,
        "of those, to another scene": named_change_count / hours,
        "least confidence shown": min(confidences, default=1.0),
    }


def measure_change_delays(model: NetworkScorer, recordings: Sequence[Trial]) -> dict[str, float]:
    """Return the median delays after one recording is followed by one of another scene.

    A random pair counts only if the first recording is named correctly at its end.
    """
    segment_seconds = model.metadata.segment_seconds
    drop_delays = []
    name_delays = []
    rng = np.random.default_rng(0)
    pairs = rng.integers(len(recordings), size=(_RECORDING_PAIR_COUNT, 2)).tolist()
    for old_index, new_index in pairs:
        old = recordings[old_index].slice_segments(-_SEGMENTS_PER_SIDE, None)
        new = recordings[new_index].slice_segments(None, _SEGMENTS_PER_SIDE)
        scenes = [decision.scene for decision in _run_smoother(model, old, new)]
        scene_before, *scenes_after = scenes[old.segment_count - 1 :]
        if scene_before != old.clip.label or new.clip.label == old.clip.label:
            continue
        is_dropped = [scene != old.clip.label for scene in scenes_after]
        is_named = [scene == new.clip.label for scene in scenes_after]
        drop_delays.append(_count_until_true(is_dropped) * segment_seconds)
        name_delays.append(_count_until_true(is_named) * segment_seconds)
    return {
        "median s to drop the old scene": float(np.median(drop_delays)),
        "median s to name the new": float(np.median(name_delays)),
    }


def measure_speech_robustness(model: NetworkScorer, trials: Sequence[Trial]) -> dict[str, float]:
    """Return how often a scene that is correct when speech starts is held until the speech ends."""
    last_clean_index = round(SPEECH_START_SECONDS / model.metadata.segment_seconds) - 1
    is_held = []
    for trial in trials:
        scenes = [decision.scene for decision in _run_smoother(model, trial)]
        scene_before, *scenes_during = scenes[last_clean_index:]
        if scene_before == trial.clip.label:
            is_held.append(set(scenes_during) == {scene_before})
    return {"kept through a minute of talk": sum(is_held) / max(1, len(is_held))}


def _run_smoother(model: NetworkScorer, *trials: Trial) -> list[Decision]:
    """Return the decision after each segment, with the trials played as one stream."""
    smoother = SceneSmoother(model)
    decisions = []
    for trial in trials:
        for vectors in zip(*trial.scores, strict=True):
            segment = ScoredSegment(end_seconds=0.0, scores=SegmentScores(*vectors))
            decisions.append(smoother.update(segment))
    return decisions


def _count_changes(scenes: Sequence[str]) -> int:
    return sum(previous != current for previous, current in pairwise(scenes))


def _count_until_true(flags: list[bool]) -> float:
    """Return the 1-based position of the first True, or infinity if there is none."""
    return flags.index(True) + 1 if any(flags) else np.inf
