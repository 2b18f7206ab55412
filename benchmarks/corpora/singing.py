"""Turns speech into singing with a vocoder, as a hard negative for alarms, sirens and crying."""

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage, signal

from benchmarks.corpora.signals import sample_log_uniform, synthesize_harmonics
from benchmarks.corpora.writer import SAMPLE_RATE

_FRAME_SAMPLES = 512
_HOP_SAMPLES = 128
_CEPSTRAL_ORDER = 28  # low enough to remove the speaker's harmonics from the spectral envelope
_FRAME_COUNT = 6 * SAMPLE_RATE // _HOP_SAMPLES
MAJOR_SCALE_SEMITONES = (0, 2, 4, 5, 7, 9, 11, 12, 14, 16)


def sample_melody(rng: Generator, note_count: int) -> np.ndarray:
    """Draw a random walk on the major scale, in semitones from its key."""
    degrees = np.cumsum(rng.choice([-3, -2, -1, -1, 0, 1, 1, 2, 3], note_count))
    top = len(MAJOR_SCALE_SEMITONES) - 1
    return np.take(MAJOR_SCALE_SEMITONES, np.abs(degrees % (2 * top) - top))


def _sample_pitch_contour(rng: Generator, key_hz: float, sample_count: int) -> np.ndarray:
    """Draw a sung melody in Hz for each sample, with portamento, drift and vibrato."""
    time = np.arange(sample_count) / SAMPLE_RATE
    note_ends = np.cumsum(rng.uniform(0.2, 0.5) * rng.choice([1, 1, 2, 2, 3, 5], 40))
    semitones = sample_melody(rng, 41)[np.searchsorted(note_ends, time)].astype(float)
    glide_samples = round(rng.uniform(0.04, 0.16) * SAMPLE_RATE)
    semitones = ndimage.uniform_filter1d(semitones, glide_samples)
    semitones += rng.uniform(0.05, 0.8) * np.sin(2 * np.pi * rng.uniform(4.5, 6.8) * time)
    semitones += signal.resample(rng.normal(0, rng.uniform(0.05, 0.3), 60), sample_count)
    return key_hz * 2 ** (semitones / 12)


def convert_speech_to_singing(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Return 6 s in which the vowels of `speech` are lengthened and follow a random melody."""
    window = signal.get_window("hann", _FRAME_SAMPLES)
    transform = signal.ShortTimeFFT(window, _HOP_SAMPLES, SAMPLE_RATE)
    magnitude = np.abs(transform.stft(speech)) + 1e-5
    cepstrum = fft.irfft(np.log(magnitude), axis=0)
    cepstrum[_CEPSTRAL_ORDER:-_CEPSTRAL_ORDER] = 0
    envelope = np.exp(fft.rfft(cepstrum, axis=0).real)

    power = np.square(magnitude)
    low_power = power[transform.f < 1500].sum(axis=0)
    is_voiced = (low_power > 0.6 * power.sum(axis=0)) & (low_power > 0.15 * low_power.mean())
    stretched = np.repeat(np.arange(len(is_voiced)), np.where(is_voiced, rng.integers(3, 9), 1))
    frames = np.resize(np.roll(stretched, rng.integers(len(stretched))), _FRAME_COUNT)

    key_hz = sample_log_uniform(rng, 100, 420)
    # Higher voices, of women and children, have shorter vocal tracts and so higher formants.
    formant_scale = (key_hz / 170) ** 0.2 * rng.uniform(0.92, 1.1)
    bins = np.minimum(np.arange(len(envelope)) / formant_scale, len(envelope) - 1).astype(int)
    envelope = ndimage.uniform_filter1d(envelope[bins][:, frames], 7, axis=1)
    envelope /= np.linalg.norm(envelope, axis=0) ** rng.uniform(0.1, 0.45)  # singing is more level

    sample_count = _FRAME_COUNT * _HOP_SAMPLES
    pulses = synthesize_harmonics(_sample_pitch_contour(rng, key_hz, sample_count), np.ones(45))
    voicing = ndimage.uniform_filter1d(is_voiced[frames].repeat(_HOP_SAMPLES) * 1.0, 256)
    breath = rng.normal(size=sample_count) * (0.5 * (1 - voicing) + rng.uniform(0.02, 0.2))
    excitation = transform.stft(pulses / pulses.std() * voicing + breath)
    padding = excitation.shape[1] - _FRAME_COUNT
    envelope = np.pad(envelope, ((0, 0), (-transform.p_min, padding + transform.p_min)), "edge")
    return transform.istft(excitation * envelope, k1=sample_count)
