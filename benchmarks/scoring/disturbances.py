"""Disturb held-out waveforms with maskers, microphone responses and degradations.

Apart from resynthesis, convolution and level scaling, this shares no code with the training
augmentation, whose effect it measures.
"""

import subprocess
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from more_itertools import map_reduce

from benchmarks.scoring.folds import Fold
from benchmarks.scoring.microphones import MAX_GAIN_DB, SNR_RANGE_DB
from benchmarks.scoring.waveforms import (
    SAMPLE_RATE,
    concatenate_random_clips,
    db_to_amplitude,
    load_mono_cached,
    scale_relative_to,
)
from edge_asc.training.augmentation.waveforms import apply_impulse_response, choose_item

# The level of a masker relative to the scene.
SPEECH_RATIO_RANGE_DB = (0.0, 15.0)
MUSIC_RATIO_RANGE_DB = (-5.0, 10.0)
DEGRADATIONS = ("noise suppression", "gate", "opus", "coarse samples", "ticks", "dropouts")

_DEGRADATION_INPUT_RMS = 0.02
_TICKS_PER_SECOND = 4
_TICK_AMPLITUDE = 40 * _DEGRADATION_INPUT_RMS
_DROPOUTS_PER_SECOND = 2
_DROPOUT_SAMPLES = SAMPLE_RATE // 25
_RAW_FORMAT = ["-f", "f32le", "-ar", str(SAMPLE_RATE), "-ac", "1"]


def _run_ffmpeg(stdin: bytes, *arguments: str) -> bytes:
    command = ["ffmpeg", "-v", "error", "-threads", "1", *arguments, "-"]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def _apply_ffmpeg_filter(samples: np.ndarray, graph: str) -> np.ndarray:
    filtered = _run_ffmpeg(samples.tobytes(), *_RAW_FORMAT, "-i", "-", "-af", graph, *_RAW_FORMAT)
    return np.frombuffer(filtered, "<f4")


def _apply_opus_codec(samples: np.ndarray) -> np.ndarray:
    codec_options = ("-c:a", "libopus", "-b:a", "8k", "-f", "ogg")
    encoded = _run_ffmpeg(samples.tobytes(), *_RAW_FORMAT, "-i", "-", *codec_options)
    return np.frombuffer(_run_ffmpeg(encoded, "-i", "-", *_RAW_FORMAT), "<f4")


class DisturbanceGenerator:
    """Disturbs mono waveforms with the microphones, rooms, speech and music that a fold holds out.

    Its random draws are seeded by the fold's number.
    """

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._rng = np.random.default_rng(fold.number)
        self._clips_by_label = map_reduce(fold.test_sounds, lambda clip: clip.label)
        self._degradations = cycle(DEGRADATIONS)

    def generate_variants(self, samples: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each test set, and the scene's waveform for that set.

        Each call applies only one degradation, the next in `DEGRADATIONS`.
        """
        degradation = next(self._degradations)
        yield "resynthesised", samples
        if self._fold.test_microphones:
            yield "convolved", self.apply_microphone(samples)
        if self._fold.test_sounds:
            yield "under a voice", self.add_masker(samples, "speech", SPEECH_RATIO_RANGE_DB)
            yield "under music", self.add_masker(samples, "music", MUSIC_RATIO_RANGE_DB)
        yield f"mistreated: {degradation}", self.degrade_audio(samples, degradation)

    def apply_microphone(self, samples: np.ndarray) -> np.ndarray:
        """Apply a random microphone's response, white noise and a gain, and clip to [-1, 1]."""
        rng = self._rng
        response = load_mono_cached(choose_item(self._fold.test_microphones, rng))
        output = scale_relative_to(apply_impulse_response(samples, response), samples, 0)
        noise = rng.normal(size=len(output)) * output.std()
        output += noise / db_to_amplitude(rng.uniform(*SNR_RANGE_DB))
        gain = db_to_amplitude(rng.uniform(-MAX_GAIN_DB, MAX_GAIN_DB))
        return (output * gain).clip(-1, 1).astype(np.float32)

    def add_masker(
        self, samples: np.ndarray, label: str, ratio_range_db: tuple[float, float]
    ) -> np.ndarray:
        """Return `samples` mixed with consecutive clips of one label, played in one room.

        Args:
            samples: The target waveform.
            label: The label of the masker's clips, such as "speech".
            ratio_range_db: The range of the masker's level relative to the target.
        """
        dry = concatenate_random_clips(self._clips_by_label[label], len(samples), self._rng)
        masker = self.apply_room(dry)
        return samples + scale_relative_to(masker, samples, self._rng.uniform(*ratio_range_db))

    def apply_room(self, samples: np.ndarray) -> np.ndarray:
        """Convolve `samples` with a random room response, if the fold holds out any."""
        if not self._fold.test_rooms:
            return samples
        response = load_mono_cached(choose_item(self._fold.test_rooms, self._rng))
        return apply_impulse_response(samples, response)

    def degrade_audio(self, samples: np.ndarray, degradation: str) -> np.ndarray:
        """Scale `samples` to a fixed level, and apply one of `DEGRADATIONS`."""
        seconds = len(samples) // SAMPLE_RATE
        samples = (samples * (_DEGRADATION_INPUT_RMS / samples.std())).astype(np.float32)
        if degradation == "noise suppression":
            return _apply_ffmpeg_filter(samples, "afftdn=nr=20:nf=-35")
        if degradation == "gate":
            graph = f"agate=threshold={_DEGRADATION_INPUT_RMS}:ratio=10:range=0.03"
            return _apply_ffmpeg_filter(samples, graph)
        if degradation == "opus":
            return _apply_opus_codec(samples)
        if degradation == "coarse samples":
            return np.rint(samples * 128) / 128  # Quantize to 8 bits.
        if degradation == "ticks":
            indices = self._rng.integers(len(samples), size=_TICKS_PER_SECOND * seconds)
            samples[indices] += _TICK_AMPLITUDE
            return samples
        for start in self._rng.integers(len(samples), size=_DROPOUTS_PER_SECOND * seconds):
            samples[start : start + _DROPOUT_SAMPLES] = 0
        return samples
