"""Cutting one segment of audio from a sound clip, at a random speed and in a random room."""

from collections.abc import Sequence

import numpy as np
import soxr
from numpy.random import Generator
from scipy import fft

from edge_asc.training.augmentation.waveforms import (
    apply_impulse_response,
    choose_item,
    scale_to_level,
)

_MAX_LOG_SPEED = 0.165  # about 18% faster or slower
_ANCHOR_MARGIN = 0.05  # the fraction at each end of a segment in which its anchor never lies
_LEAD_IN_SECONDS = 0.25  # so that a segment begins with the reverberation of what came before
_BLOCK_SECONDS = 0.02
_EVENT_RANGE_SECONDS = (0.25, 0.9)
_REVERB_PROBABILITY = 0.5
_MEASURED_ROOM_PROBABILITY = 0.6
_DECAY_RANGE_SECONDS = (0.2, 0.9)  # to fall by 60 dB
_NOISE_FLOOR_RANGE_DB = (-65.0, -22.0)


class ExcerptSampler:
    """Draws segments of one clip, each around an anchor that is drawn in proportion to amplitude.

    Args:
        samples: The mono clip.
        sample_rate: Its rate in Hz.
        segment_samples: The length of each excerpt.
        rooms: Measured impulse responses. Without any, all reverberation is synthetic.
    """

    def __init__(
        self,
        samples: np.ndarray,
        sample_rate: int,
        segment_samples: int,
        rooms: Sequence[np.ndarray],
    ) -> None:
        self._sample_rate = sample_rate
        self._segment_samples = segment_samples
        self._rooms = rooms
        self._block_samples = round(_BLOCK_SECONDS * sample_rate)
        self._samples = np.pad(samples, (0, -len(samples) % self._block_samples))
        amplitudes = self._samples.reshape(-1, self._block_samples).std(axis=1, dtype=float) + 1e-12
        self._anchor_probabilities = amplitudes / amplitudes.sum()

    def sample_excerpt(self, rng: Generator, single_event: bool) -> np.ndarray:
        """Return a segment with an RMS near 1, over a noise floor.

        Args:
            rng: Draws everything.
            single_event: Whether to keep only a fraction of a second around the anchor, as when a
                dog barks once.
        """
        speed = np.exp(rng.uniform(-_MAX_LOG_SPEED, _MAX_LOG_SPEED))
        lead_in_samples = round(_LEAD_IN_SECONDS * self._sample_rate)
        length = lead_in_samples + self._segment_samples
        anchor_fraction = rng.uniform(_ANCHOR_MARGIN, 1 - _ANCHOR_MARGIN)
        anchor_position = lead_in_samples + round(anchor_fraction * self._segment_samples)

        anchor_block = rng.choice(len(self._anchor_probabilities), p=self._anchor_probabilities)
        start = round((anchor_block + 0.5) * self._block_samples - anchor_position * speed)
        indices = np.arange(start, start + round(length * speed))
        is_inside = (indices >= 0) & (indices < len(self._samples))
        excerpt = self._samples.take(indices, mode="clip") * is_inside
        excerpt = soxr.resample(excerpt, self._sample_rate * speed, self._sample_rate, "LQ")
        excerpt = np.resize(excerpt, length)

        if single_event:
            excerpt *= self._create_event_envelope(length, anchor_position, rng)
        if rng.random() < _REVERB_PROBABILITY:
            excerpt = apply_impulse_response(excerpt, self._sample_room(rng))
        return scale_to_level(excerpt[lead_in_samples:], 0) + self._sample_noise_floor(rng)

    def _create_event_envelope(self, length: int, centre: int, rng: Generator) -> np.ndarray:
        """Return gains that are 1 around `centre`, with a fast attack and a slower release."""
        seconds = (np.arange(length, dtype=np.float32) - centre) / self._sample_rate
        seconds_outside = np.maximum(np.abs(seconds) - rng.uniform(*_EVENT_RANGE_SECONDS) / 2, 0)
        fade_seconds = np.where(seconds < 0, 0.01, rng.uniform(0.02, 0.12))
        return np.exp(-np.minimum(seconds_outside / fade_seconds, 20))

    def _sample_room(self, rng: Generator) -> np.ndarray:
        """Return a measured response, or decaying noise about as strong as the direct sound."""
        if self._rooms and rng.random() < _MEASURED_ROOM_PROBABILITY:
            return choose_item(self._rooms, rng)
        length = round(rng.uniform(*_DECAY_RANGE_SECONDS) * self._sample_rate)
        tail = rng.standard_normal(length) * np.geomspace(1, 1e-3, length)
        response = tail / np.linalg.norm(tail) * rng.uniform(0.5, 2)
        response[0] = 1
        return response.astype(np.float32)

    def _sample_noise_floor(self, rng: Generator) -> np.ndarray:
        """Return noise whose colour lies between white and brown."""
        spectrum = fft.rfft(rng.standard_normal(self._segment_samples, np.float32))
        frequencies_hz = fft.rfftfreq(self._segment_samples, 1 / self._sample_rate)
        spectrum *= np.maximum(frequencies_hz, 60) ** -rng.uniform(0, 1)
        noise = fft.irfft(spectrum, self._segment_samples)
        return scale_to_level(noise, rng.uniform(*_NOISE_FLOOR_RANGE_DB))
