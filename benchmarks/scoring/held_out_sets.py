"""Build one fold's test sets, as log-mel for its model and as trials of the peer.

Nothing here depends on the trained network.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import soxr
from more_itertools import map_reduce

from benchmarks.scoring.disturbances import SPEECH_RATIO_RANGE_DB, DisturbanceGenerator
from benchmarks.scoring.folds import Fold, load_optional_clips
from benchmarks.scoring.microphones import MAX_GAIN_DB, MicrophoneSimulator
from benchmarks.scoring.peer import Peer, PeerTrial
from benchmarks.scoring.waveforms import (
    SAMPLE_RATE,
    SEGMENT_SAMPLES,
    db_to_amplitude,
    load_mono,
    resynthesize_mono,
)
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
from edge_asc.features.pipeline import compute_recording_log_mel
from edge_asc.features.settings import FrontEndConfig

# Each item of the "talk" set is a scene alone, and then the scene with speech.
SPEECH_START_SECONDS = 30
SPEECH_SECONDS = 60

_MICROPHONES_PER_CLIP = 3

_SetItems = Iterator[tuple[str, Clip, np.ndarray]]  # A set's name, a clip, and its data.


@dataclass
class HeldOutSets:
    """The test sets of one fold. Each attribute is keyed by the name of the set.

    Attributes:
        clips: The clips. One clip may occur several times, with different disturbances.
        log_mels: The (frames, bands) float16 log-mel of each of those clips.
        peer_trials: The peer's output, for the sets that exist as waveforms.
    """

    clips: dict[str, list[Clip]] = field(default_factory=lambda: defaultdict(list))
    log_mels: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    peer_trials: dict[str, list[PeerTrial]] = field(default_factory=lambda: defaultdict(list))

    def add_clip(self, set_name: str, clip: Clip, log_mel: np.ndarray) -> None:
        """Append a clip and its log-mel to a set."""
        self.clips[set_name].append(clip)
        self.log_mels[set_name].append(log_mel.astype(np.float16))


def build_held_out_sets(
    data_directory: Path, fold: Fold, frontend: FrontEndConfig, peer: Peer | None
) -> HeldOutSets:
    """Build every test set of a fold, reproducibly.

    Args:
        data_directory: The directory that docs/accuracy.md describes.
        fold: The fold whose held-out data is used.
        frontend: The front end of the fold's model.
        peer: Scores the waveforms, unless it is None.
    """
    sets = HeldOutSets()
    disturbances = DisturbanceGenerator(fold)
    microphones = MicrophoneSimulator(fold.test_microphones, frontend, seed=fold.number)
    scenes = dict(zip(fold.test_scenes, load_features(fold.test_scenes, frontend), strict=True))
    for set_name, clip, log_mel in chain(
        _generate_clip_log_mels(scenes, microphones),
        _generate_recording_log_mels(fold, scenes, frontend, microphones, disturbances),
    ):
        sets.add_clip(set_name, clip, log_mel)
    for set_name, clip, samples in chain(
        _generate_resynthesized_waveforms(fold, scenes, frontend, disturbances),
        _generate_recorded_waveforms(fold, disturbances),
        _generate_excerpt_waveforms(data_directory, fold, disturbances),
    ):
        sets.add_clip(set_name, clip, compute_recording_log_mel([samples], SAMPLE_RATE, frontend))
        if peer:
            sets.peer_trials[set_name].append(peer.score_clip(clip, samples))
    return sets


def _generate_clip_log_mels(
    scenes: Mapping[Clip, np.ndarray], microphones: MicrophoneSimulator
) -> _SetItems:
    for clip, log_mel in scenes.items():
        yield "own microphone", clip, log_mel
        for _ in range(_MICROPHONES_PER_CLIP):
            yield "unheard microphones", clip, microphones.apply(log_mel)


def _generate_recording_log_mels(
    fold: Fold,
    scenes: Mapping[Clip, np.ndarray],
    frontend: FrontEndConfig,
    microphones: MicrophoneSimulator,
    disturbances: DisturbanceGenerator,
) -> _SetItems:
    """Rejoin the clips into whole recordings, and add speech to parts of those."""
    rng = np.random.default_rng(fold.number)
    part_frames = round((SPEECH_START_SECONDS + SPEECH_SECONDS) / frontend.frame_seconds) + 1
    speech_start = SPEECH_START_SECONDS * SAMPLE_RATE
    # A clip's file name ends with its first and its last second in the recording.
    ordered_clips = sorted(scenes, key=lambda clip: int(clip.path.stem.split("_")[-1]))
    for clips in map_reduce(ordered_clips, lambda clip: clip.recording).values():
        recording = np.concatenate([scenes[clip] for clip in clips])
        yield "recordings", clips[0], microphones.apply(recording)
        if not fold.test_sounds:
            continue
        for start in range(0, len(recording) - part_frames + 1, part_frames):
            samples = resynthesize_mono(recording[start : start + part_frames], frontend, rng)
            samples[speech_start:] = disturbances.add_masker(
                samples[speech_start:], "speech", SPEECH_RATIO_RANGE_DB
            )
            log_mel = compute_recording_log_mel([samples], SAMPLE_RATE, frontend)
            yield "talk", clips[0], microphones.apply(log_mel)


def _generate_resynthesized_waveforms(
    fold: Fold,
    scenes: Mapping[Clip, np.ndarray],
    frontend: FrontEndConfig,
    disturbances: DisturbanceGenerator,
) -> _SetItems:
    """Disturb the TUT 2016 clips, which are stored as log-mel and so must be resynthesized."""
    rng = np.random.default_rng(fold.number)
    for clip, log_mel in scenes.items():
        samples = resynthesize_mono(log_mel, frontend, rng)
        for set_name, variant in disturbances.generate_variants(samples):
            yield set_name, clip, variant


def _generate_recorded_waveforms(fold: Fold, disturbances: DisturbanceGenerator) -> _SetItems:
    clips_by_set = {
        "others": fold.test_external,
        "kitchen": fold.test_kitchen,
        "sounds": fold.test_sounds,
    }
    for set_name, clips in clips_by_set.items():
        for clip in clips:
            samples = load_mono(clip.path)
            if len(samples) < SEGMENT_SAMPLES:
                continue
            yield set_name, clip, samples
            if clip.label == "speech":
                yield "voices", clip, samples
                yield "voices", clip, disturbances.apply_room(samples)


def _generate_excerpt_waveforms(
    data_directory: Path, fold: Fold, disturbances: DisturbanceGenerator
) -> _SetItems:
    """Disturb the excerpts of TUT 2016 that exist as real audio."""
    test_recordings = {clip.recording for clip in fold.test_scenes}
    for clip in load_optional_clips(data_directory / "tut2016-audio"):
        if clip.recording not in test_recordings:
            continue
        samples = load_mono(clip.path)
        yield "excerpts", clip, samples
        for gain_db in (-MAX_GAIN_DB, MAX_GAIN_DB):
            yield f"excerpts at {gain_db:+.0f} dB", clip, samples * db_to_amplitude(gain_db)
        narrowband = soxr.resample(samples, SAMPLE_RATE, 8000)
        yield "excerpts at 8 kHz", clip, soxr.resample(narrowband, 8000, SAMPLE_RATE)
        if fold.test_microphones:
            for _ in range(_MICROPHONES_PER_CLIP):
                yield "excerpts, convolved", clip, disturbances.apply_microphone(samples)
