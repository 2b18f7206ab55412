"""Household sounds under realistic conditions: with speech or music, narrowband, and very short."""

from collections.abc import Iterator

import numpy as np
import soxr

from benchmarks.scoring.disturbances import DisturbanceGenerator
from benchmarks.scoring.folds import Fold
from benchmarks.scoring.home import MASKER_RATIO_RANGES_DB
from benchmarks.scoring.waveforms import SAMPLE_RATE, SEGMENT_SAMPLES, db_to_amplitude, load_mono
from edge_asc.datasets.clips import Clip
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy

# The conditions. Their values appear in row labels.
CLEAN = "clean"
UNDER_SPEECH = "under a voice"
UNDER_MUSIC = "under music"
G711 = "8 kHz G.711"
ENROLLMENT = "example"
MASKER_BY_CONDITION = {UNDER_SPEECH: "speech", UNDER_MUSIC: "music"}
BARK_START_SECONDS = {"inside a segment": 2.8, "across two": 1.8, "in a file's last seconds": 4.8}

TARGET_SOUNDS = ("dog", "baby", "water", "birds")  # Also tested with maskers and through G.711.
CHORE_LABELS = (
    "brushing_teeth", "clock_alarm", "clock_tick", "door_wood_knock", "footsteps",
    "keyboard_typing", "pouring_water", "snoring", "toilet_flush", "vacuum_cleaner",
    "washing_machine",
)  # fmt: skip

_BARK_SECONDS = 0.4
_BARK_FILE_SECONDS = 5.9
_BARK_BACKGROUND_RMS = 0.002
_BARK_SNR_DB = 27.0
_G711_SAMPLE_RATE = 8000
_G711_INPUT_RMS = 0.03


def is_washroom_clip(clip: Clip) -> bool:
    """Return True if the clip is from the washroom dataset."""
    return "washrooms" in clip.path.parts


def generate_household_audio(
    fold: Fold, taxonomy: SoundTaxonomy
) -> Iterator[tuple[str, Clip, np.ndarray]]:
    """Yield a condition, a clip and its samples, for every sound clip that a fold holds out.

    The fold's training washroom clips are also yielded, under `ENROLLMENT`, as the examples from
    which the held-out activities are retrieved.
    """
    disturbances = DisturbanceGenerator(fold)
    target_indices = [list(taxonomy.sounds).index(name) for name in TARGET_SOUNDS]
    backgrounds = [load_mono(clip.path) for clip in fold.test_home if clip.label == "quiet"]
    for clip in filter(is_washroom_clip, fold.training_home):
        yield ENROLLMENT, clip, load_mono(clip.path)
    for index, clip in enumerate(fold.test_sounds + fold.test_home):
        samples = load_mono(clip.path)
        if len(samples) < SEGMENT_SAMPLES:
            continue
        yield CLEAN, clip, samples
        targets = taxonomy.get_clip_targets(clip.accepted_labels)
        has_target_sound = any(targets[target_index] == 1 for target_index in target_indices)
        if has_target_sound or clip.label in CHORE_LABELS or is_washroom_clip(clip):
            for condition, masker in MASKER_BY_CONDITION.items():
                masked = disturbances.add_masker(samples, masker, MASKER_RATIO_RANGES_DB[masker])
                yield condition, clip, masked
        if has_target_sound:
            yield G711, clip, _apply_mu_law_codec(samples)
        if clip.label == "dog" and backgrounds:
            background = backgrounds[index % len(backgrounds)]
            for condition, start_seconds in BARK_START_SECONDS.items():
                yield condition, clip, _mix_single_bark(samples, background, start_seconds)


def _apply_mu_law_codec(samples: np.ndarray) -> np.ndarray:
    narrowband = soxr.resample(samples, SAMPLE_RATE, _G711_SAMPLE_RATE)
    narrowband *= _G711_INPUT_RMS / samples.std()
    codes = np.rint(127 * np.log1p(255 * np.abs(narrowband).clip(max=1)) / np.log(256))
    decoded = np.sign(narrowband) * (256 ** (codes / 127) - 1) / 255
    return soxr.resample(decoded, _G711_SAMPLE_RATE, SAMPLE_RATE)


def _mix_single_bark(dog: np.ndarray, background: np.ndarray, start_seconds: float) -> np.ndarray:
    """Mix the loudest `_BARK_SECONDS` of `dog` into `background`, at `start_seconds`."""
    length = round(_BARK_SECONDS * SAMPLE_RATE)
    cumulative_energy = np.cumsum(np.square(dog, dtype=np.float64))
    loudest_start = int((cumulative_energy[length:] - cumulative_energy[:-length]).argmax())
    bark = dog[loudest_start : loudest_start + length] * np.hanning(length) ** 0.2
    bark = bark / bark.std() * _BARK_BACKGROUND_RMS * db_to_amplitude(_BARK_SNR_DB)
    samples = np.resize(background, round(_BARK_FILE_SECONDS * SAMPLE_RATE))
    samples *= _BARK_BACKGROUND_RMS / background.std()
    start = round(start_seconds * SAMPLE_RATE)
    samples[start : start + length] += bark
    return samples
