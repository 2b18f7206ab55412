"""Finding and reading the directories of impulse responses that a recipe names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soxr

from edge_asc.audio.discovery import find_audio_files
from edge_asc.audio.files import read_audio
from edge_asc.training.schema import Recipe
from edge_asc.utils.errors import EdgeAscError


def find_microphone_responses(recipe: Recipe) -> list[Path]:
    """Return the audio files in `augment.responses`, or none if that key is empty.

    Raises:
        EdgeAscError: The key is set, but not to a directory with audio files.
    """
    return _find_response_files(recipe.augment.microphone_response_directory, "augment.responses")


def find_room_responses(recipe: Recipe) -> list[Path]:
    """Return the audio files in `sounds.rooms`, or none if that key is empty.

    Raises:
        EdgeAscError: The key is set, but not to a directory with audio files.
    """
    return _find_response_files(recipe.sounds.room_response_directory, "sounds.rooms")


def read_impulse_responses(paths: Sequence[Path], sample_rate: int) -> list[np.ndarray]:
    """Return the first channel of each file, resampled to `sample_rate` Hz."""
    responses = []
    for path in paths:
        samples, file_sample_rate = read_audio(path)
        first_channel = np.ascontiguousarray(samples[:, 0])
        responses.append(soxr.resample(first_channel, file_sample_rate, sample_rate))
    return responses


def _find_response_files(directory: str, recipe_key: str) -> list[Path]:
    """Return the audio files in `directory`, or [] if it is "". Having none is an error."""
    if not directory:
        return []
    path = Path(directory).expanduser()
    files = find_audio_files(path) if path.is_dir() else []
    if not files:
        raise EdgeAscError(f"{recipe_key}: {path} is not a directory of impulse responses")
    return files
