"""Simulate a home from real recordings: a quiet background, running water, speech and music."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.scoring.folds import load_washroom_clips
from benchmarks.scoring.waveforms import SAMPLE_RATE, concatenate_random_clips, load_mono_cached
from edge_asc.audio.discovery import find_audio_files
from edge_asc.datasets.clips import Clip
from edge_asc.training.augmentation.waveforms import (
    apply_impulse_response,
    choose_item,
    scale_to_level,
)

ACTIVITIES = ("tap_water_running", "handwashing", "utensil_cleaning")
BACKGROUND_LEVEL_DBFS = -58.0
SOUND_LEVEL_DBFS = -36.0
# The level of a masker relative to the sound that it masks.
MASKER_RATIO_RANGES_DB = {"speech": (-3.0, 6.0), "music": (-3.0, 3.0)}

_MASKER_SECONDS = 60


class HomeSimulator:
    """Generates mono float32 audio at `SAMPLE_RATE`."""

    def __init__(self, data_directory: Path, everyday_clips: Sequence[Clip], seed: int) -> None:
        """List the recordings to mix.

        Args:
            data_directory: Contains "washrooms" and "rooms".
            everyday_clips: Clips that include the speech and music to play.
            seed: Seeds every random draw.
        """
        self._rng = np.random.default_rng(seed)
        self._everyday_clips = everyday_clips
        self._washroom_clips = load_washroom_clips(data_directory)
        self._room_paths = find_audio_files(data_directory / "rooms")

    def generate_background(self, seconds: int) -> np.ndarray:
        """Return a quiet room at `BACKGROUND_LEVEL_DBFS`."""
        clips = [clip for clip in self._washroom_clips if clip.label == "quiet"]
        return self.concatenate_clips(clips, seconds, BACKGROUND_LEVEL_DBFS)

    def generate_activity(
        self, activity: str, run_indices: Sequence[int], seconds: int
    ) -> np.ndarray:
        """Return a washroom activity at `SOUND_LEVEL_DBFS`.

        Args:
            activity: A label of the washroom clips.
            run_indices: The runs of `load_washroom_clips` to draw from.
            seconds: The duration of the result.
        """
        recordings = {f"{activity}/{index}" for index in run_indices}
        clips = [clip for clip in self._washroom_clips if clip.recording in recordings]
        return self.concatenate_clips(clips, seconds, SOUND_LEVEL_DBFS)

    def add_maskers(self, samples: np.ndarray) -> np.ndarray:
        """Return a copy of `samples` with reverberant speech or music in every second minute."""
        rng = self._rng
        mixture = samples.copy()
        masker_length = _MASKER_SECONDS * SAMPLE_RATE
        for start in range(masker_length, len(mixture), 2 * masker_length):
            label = str(rng.choice(list(MASKER_RATIO_RANGES_DB)))
            clips = [clip for clip in self._everyday_clips if clip.label == label]
            dry = self.concatenate_clips(clips, _MASKER_SECONDS, level_dbfs=0)
            response = load_mono_cached(choose_item(self._room_paths, rng))
            masker = apply_impulse_response(dry, response)[: len(mixture) - start]
            level_dbfs = SOUND_LEVEL_DBFS + rng.uniform(*MASKER_RATIO_RANGES_DB[label])
            mixture[start : start + len(masker)] += scale_to_level(masker, level_dbfs)
        return mixture

    def concatenate_clips(
        self, clips: Sequence[Clip], seconds: int, level_dbfs: float
    ) -> np.ndarray:
        """Return `seconds` of clips that are drawn with replacement, each at `level_dbfs`."""

        def load_scaled(path: Path) -> np.ndarray:
            return scale_to_level(load_mono_cached(path), level_dbfs)

        return concatenate_random_clips(clips, seconds * SAMPLE_RATE, self._rng, load_scaled)
