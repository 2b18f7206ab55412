"""Set each sound's threshold from its false events, and tabulate the result beside YAMNet's."""

import zlib
from collections.abc import Mapping, Sequence

from benchmarks.scoring.detection import (
    HeldOutScores,
    ScoredAudio,
    count_clips,
    count_false_events,
)
from benchmarks.scoring.trials import Table
from edge_asc.inference.detector_config import DetectorConfig

# The sounds that people want to be notified of, so that a false event costs the most.
ALERT_SOUNDS = ("alarm", "doorbell", "siren", "glass", "baby", "dog")

_MAX_FALSE_ALERTS_PER_HOUR = 0.15  # for each of those six, so that together they stay under 1
_MAX_FALSE_EVENTS_PER_HOUR = 0.5
# In training, no absent sound has a target above 0.5. An alert keeps a margin beyond that, because
# homes have sounds that the held-out audio lacks.
_MIN_THRESHOLD_PERCENT = 50
_MIN_ALERT_THRESHOLD_PERCENT = 60


def choose_threshold(
    name: str, sound_index: int, config: DetectorConfig, audio: Sequence[ScoredAudio]
) -> float:
    """Return the lowest threshold at which the sound's false events are within their limit."""
    is_alert = name in ALERT_SOUNDS
    limit = _MAX_FALSE_ALERTS_PER_HOUR if is_alert else _MAX_FALSE_EVENTS_PER_HOUR
    for percent in range(_MIN_ALERT_THRESHOLD_PERCENT if is_alert else _MIN_THRESHOLD_PERCENT, 100):
        threshold = percent / 100
        false_events = count_false_events(audio, sound_index, config._replace(threshold=threshold))
        if false_events.per_hour <= limit:
            break
    return threshold


def cross_validate_false_events(
    name: str, sound_index: int, config: DetectorConfig, audio: Sequence[ScoredAudio]
) -> float:
    """Return false events an hour, where each quarter gets the other recordings' threshold."""
    quarters = [zlib.crc32(each.recording.encode()) % 4 for each in audio]
    event_count = 0
    hours = 0.0
    for quarter in range(4):
        tested = [each for each, own in zip(audio, quarters, strict=True) if own == quarter]
        others = [each for each, own in zip(audio, quarters, strict=True) if own != quarter]
        threshold = choose_threshold(name, sound_index, config, others)
        false_events = count_false_events(tested, sound_index, config._replace(threshold=threshold))
        event_count += false_events.event_count
        hours += false_events.hours
    return event_count / hours


def find_best_f1_threshold(clips: Sequence[ScoredAudio], sound_index: int) -> float:
    """Return the threshold with the highest F1 on these very clips. Only YAMNet is given it."""
    positives = [clip for clip in clips if clip.targets[sound_index] == 1]
    candidates = [float(clip.scores[:, sound_index].max()) for clip in positives]
    return max(candidates, key=lambda value: count_clips(clips, sound_index, value).f1, default=1)


def build_detection_table(
    configs: Mapping[str, DetectorConfig], own: HeldOutScores, peer: HeldOutScores
) -> Table:
    """Choose the thresholds, and return a row of figures for each sound.

    Args:
        configs: The detector settings of each sound, in the order of the scores.
        own: The model's scores.
        peer: YAMNet's scores for the same audio, less the scenes.
    """
    negatives = own.clean + own.streams
    table: Table = {}
    for index, (name, config) in enumerate(configs.items()):
        threshold = choose_threshold(name, index, config, negatives)
        false_events = count_false_events(negatives, index, config._replace(threshold=threshold))
        clean = count_clips(own.clean, index, threshold)
        peer_threshold = find_best_f1_threshold(peer.clean, index)
        peer_config = config._replace(threshold=peer_threshold)
        peer_false_events = count_false_events(peer.clean + peer.streams, index, peer_config)
        row = table[name] = {
            "threshold": threshold,
            "clips": clean.positive_count,
            "hours": false_events.hours,
            "false/h": false_events.per_hour,
            "cross-validated": cross_validate_false_events(name, index, config, negatives),
        }
        if not clean.positive_count:
            continue
        row["YAMNet false/h"] = peer_false_events.per_hour
        row["recall"] = clean.recall
        row["F1"] = clean.f1
        row["YAMNet F1"] = count_clips(peer.clean, index, peer_threshold).f1
        if name != "speech":
            row["F1 in talk"] = count_clips(own.under_speech, index, threshold).f1
            row["YAMNet in talk"] = count_clips(peer.under_speech, index, peer_threshold).f1
    return table
