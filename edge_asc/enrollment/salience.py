"""Finds the event in a recording by its level, and classifies it as transient or stationary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_asc.enrollment.descriptors import DescriptorSpace
from edge_asc.enrollment.recording_windows import Recording
from edge_asc.model.feature_rows import get_speech_flags
from edge_asc.model.records import SoundNature
from edge_asc.model.scoring import l2_normalize

# A window's rise is its power above the recording's background: this quantile of its floors.
_BACKGROUND_QUANTILE = 0.1
_MIN_RISE_DB = 12.0
_MIN_NOVEL_RISE_DB = 5.0  # Enough for a window that is unlike the recording's quiet windows.
_QUIET_WINDOW_QUANTILE = 0.3
_MIN_RELATED_SIMILARITY = 0.3  # Windows that are less similar hold different sounds.
_SPEECH_PENALTY_DB = (
    10.0  # Speech is more often beside the sound than the sound, but may be either.
)
_EXAMPLE_RANGE_DB = 10.0
_QUIET_RANGE_DB = 15.0  # A window this far below the loudest is background, however it fluctuates.

_MIN_SUSTAINED_RISE_DB = 6.0  # Of a window's floor: the sound never pauses within that window.
_MIN_SUSTAINED_SECONDS = 20.0
_MIN_SUSTAINED_FRACTION = 0.2
_LONG_RECORDING_SECONDS = 60.0  # In a longer recording, some window is novel by chance.
_MAX_TRANSIENT_SECONDS = 120.0
_MIN_ROOM_RISE_DB = 3.0
_MIN_ROOM_SIMILARITY = 0.5
# Speech is dropped from a stationary sound's examples if more than this fraction has none.
# Otherwise speech alone would come to match the sound.
_MIN_SPEECH_FREE_FRACTION = 0.25


class Room(NamedTuple):
    """The quiet state of the location where the recordings were made.

    Attributes:
        power_db: Its level, comparable with the `power_db` of enrollment rows.
        direction: The mean direction of its descriptors.
    """

    power_db: float
    direction: np.ndarray


class RecordingAnalysis(NamedTuple):
    """The levels and descriptors of a recording's windows.

    Attributes:
        recording: The recording, which has at least one window.
        descriptors: (windows, descriptor_size).
        rise_db: (windows,) power above the recording's background, less a penalty for speech.
        is_salient: A (windows,) mask of those that stand out from the background.
        is_quiet: A (windows,) mask of those that hold only the background.
    """

    recording: Recording
    descriptors: np.ndarray
    rise_db: np.ndarray
    is_salient: np.ndarray
    is_quiet: np.ndarray


def measure_room(rows: np.ndarray, space: DescriptorSpace) -> Room | None:
    """Describe the quietest of some enrollment rows, or return None if there are none."""
    if not len(rows):
        return None
    floor_db = _measure_background_db(rows["floor_db"])
    quiet_rows = rows[rows["floor_db"].astype(np.float32) <= floor_db]
    direction = l2_normalize(space.describe_rows(quiet_rows).mean(axis=0))
    return Room(_measure_background_db(rows["power_db"]), direction)


def analyse_recording(
    recording: Recording, space: DescriptorSpace, room: Room | None = None
) -> RecordingAnalysis:
    """Find the windows of a non-empty recording that stand out from its background and the room."""
    descriptors = space.describe_rows(recording.rows)
    power_db = recording.rows["power_db"].astype(np.float32)
    rise_db = power_db - _measure_background_db(recording.rows["floor_db"])
    is_salient = rise_db >= _MIN_RISE_DB
    if recording.seconds <= _LONG_RECORDING_SECONDS:
        is_quietest = power_db <= np.quantile(power_db, _QUIET_WINDOW_QUANTILE)
        quiet_similarities = descriptors @ l2_normalize(descriptors[is_quietest].mean(axis=0))
        is_salient |= (rise_db >= _MIN_NOVEL_RISE_DB) & (
            quiet_similarities < _MIN_RELATED_SIMILARITY
        )
    if room is not None:
        is_louder = power_db >= room.power_db + _MIN_NOVEL_RISE_DB
        is_salient &= is_louder | (descriptors @ room.direction < _MIN_ROOM_SIMILARITY)
    is_quiet = rise_db < max(_MIN_NOVEL_RISE_DB, rise_db.max() - _QUIET_RANGE_DB)
    rise_db -= _SPEECH_PENALTY_DB * _has_speech(recording)
    return RecordingAnalysis(recording, descriptors, rise_db, is_salient, is_quiet)


def infer_nature(analyses: Sequence[RecordingAnalysis], room: Room | None) -> SoundNature:
    """Decide by a majority of a sound's recordings whether it is transient. A tie is transient."""
    stationary_count = sum(_is_stationary(analysis, room) for analysis in analyses)
    return "lasting" if 2 * stationary_count > len(analyses) else "brief"


def differs_from_room(analysis: RecordingAnalysis, room: Room | None) -> bool:
    """Return True if most windows are louder than the room or unlike it, or `room` is None."""
    if room is None:
        return True
    is_louder = analysis.recording.rows["floor_db"] >= room.power_db + _MIN_ROOM_RISE_DB
    is_unlike = analysis.descriptors @ room.direction < _MIN_ROOM_SIMILARITY
    return bool(is_louder.mean() >= 0.5 or is_unlike.mean() >= 0.5)


def drop_background_recordings(analyses: Sequence[RecordingAnalysis]) -> list[RecordingAnalysis]:
    """Omit the recordings that only resemble the background around the events of the others.

    The level cannot identify them, because a fluctuating room stands out from its own floor.
    """
    backgrounds = {
        each.recording: each.descriptors[each.is_quiet]
        for each in analyses
        if each.is_salient.any() and each.is_quiet.any()
    }
    if not backgrounds:
        return list(analyses)
    direction = l2_normalize(np.concatenate(list(backgrounds.values())).mean(axis=0))
    return [
        each
        for each in analyses
        if each.recording in backgrounds
        or np.median(each.descriptors @ direction) < _MIN_ROOM_SIMILARITY
    ]


def select_transient_examples(analysis: RecordingAnalysis, is_candidate: np.ndarray) -> np.ndarray:
    """Return a mask of the loudest candidates, without those that are unlike the others.

    Args:
        analysis: The recording.
        is_candidate: A (windows,) mask with at least one True.
    """
    is_example = _find_loudest_windows(analysis, is_candidate)
    centroid = l2_normalize(analysis.descriptors[is_example].mean(axis=0))
    similarities = analysis.descriptors @ centroid
    min_similarity = min(_MIN_RELATED_SIMILARITY, similarities[is_example].max())
    return is_example & (similarities >= min_similarity)


def select_stationary_examples(analysis: RecordingAnalysis, room: Room | None) -> np.ndarray:
    """Return a mask of the windows in which the sound is present, preferably without speech."""
    rows = analysis.recording.rows
    is_example = rows["power_db"] >= np.median(rows["power_db"]) - _EXAMPLE_RANGE_DB
    # A recording may begin before the sound, or include its pauses. Those are no examples.
    if _is_sustained(analysis, room):
        is_example = rows["power_db"] >= _get_reference_db(analysis, room) + _MIN_ROOM_RISE_DB
    is_speech_free = ~_has_speech(analysis.recording)
    if is_speech_free[is_example].mean() > _MIN_SPEECH_FREE_FRACTION:
        return is_example & is_speech_free
    return is_example


def _is_stationary(analysis: RecordingAnalysis, room: Room | None) -> bool:
    """Return whether a recording is steady throughout, or holds a sound that goes on for long."""
    if not analysis.is_salient.any() or _is_sustained(analysis, room):
        return True
    loud_count = _find_loudest_windows(analysis, analysis.is_salient).sum()
    return bool(loud_count * analysis.recording.hop_seconds > _MAX_TRANSIENT_SECONDS)


def _is_sustained(analysis: RecordingAnalysis, room: Room | None) -> bool:
    """Return whether the level stays above the background, without pauses, for long enough."""
    recording = analysis.recording
    min_floor_db = _get_reference_db(analysis, room) + _MIN_SUSTAINED_RISE_DB
    is_sustained = (recording.rows["floor_db"] >= min_floor_db) & ~_has_speech(recording)
    if recording.seconds <= _LONG_RECORDING_SECONDS:
        # In a short recording, a much louder event is what the user means, and not a chance noise.
        is_sustained &= _find_loudest_windows(analysis, np.ones(len(recording.rows), bool))
    min_seconds = max(_MIN_SUSTAINED_SECONDS, _MIN_SUSTAINED_FRACTION * recording.seconds)
    return bool(is_sustained.sum() * recording.hop_seconds >= min_seconds)


def _find_loudest_windows(analysis: RecordingAnalysis, is_candidate: np.ndarray) -> np.ndarray:
    """Return a mask of the candidates within `_EXAMPLE_RANGE_DB` of the loudest one."""
    loudest_db = analysis.rise_db[is_candidate].max()
    return is_candidate & (analysis.rise_db >= loudest_db - _EXAMPLE_RANGE_DB)


def _get_reference_db(analysis: RecordingAnalysis, room: Room | None) -> float:
    """Return the power without the sound. A long recording may have the sound throughout."""
    own_db = _measure_background_db(analysis.recording.rows["power_db"])
    if room is None or analysis.recording.seconds <= _LONG_RECORDING_SECONDS:
        return own_db
    return min(own_db, room.power_db)


def _measure_background_db(levels_db: np.ndarray) -> float:
    return float(np.quantile(levels_db.astype(np.float32), _BACKGROUND_QUANTILE))


def _has_speech(recording: Recording) -> np.ndarray:
    """Return a (windows,) mask of the windows in which speech is detected."""
    return get_speech_flags(recording.rows["features"]) != 0
