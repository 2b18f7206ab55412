"""A synthetic soundscape that demonstrates the listener on a machine with no microphone."""

from collections.abc import Iterator

import numpy as np

from edge_asc.audio.sources.events import AudioSource, StreamStart
from edge_asc.audio.sources.inputs import play_recordings

_RATE_HZ = 32_000
_SCENE_SECONDS = 12
_RMS_AMPLITUDE = 0.03  # About -30 dBFS.


def open_demo_source(paced: bool) -> AudioSource:
    """Play 12 s each of a synthetic engine, birdsong and surf; in real time if `paced`."""
    return play_recordings(_generate_recordings(), paced)


def _generate_recordings() -> Iterator[tuple[StreamStart, list[np.ndarray]]]:
    """Yield the format and the single (frames, 1) block of each synthetic scene."""
    rng = np.random.default_rng(0)
    times = np.arange(_RATE_HZ * _SCENE_SECONDS) / _RATE_HZ
    generators = {
        "engine": _generate_engine,
        "birdsong": _generate_birdsong,
        "surf": _generate_surf,
    }
    for name, generate in generators.items():
        samples = generate(rng, times)
        samples = samples * _RMS_AMPLITUDE / samples.std()
        start = StreamStart(name=f"synthetic {name}", rate=_RATE_HZ, channels=1)
        yield start, [samples[:, None]]


def _generate_noise(rng: np.random.Generator, cutoff_hz: float, order: float) -> np.ndarray:
    """Return unit-power noise, flat up to `cutoff_hz`, then falling 6 * `order` dB per octave."""
    sample_count = _RATE_HZ * _SCENE_SECONDS
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / _RATE_HZ)
    spectrum = np.fft.rfft(rng.standard_normal(sample_count))
    noise = np.fft.irfft(spectrum / (1 + (frequencies_hz / cutoff_hz) ** 2) ** (order / 2))
    return noise / noise.std()


def _generate_engine(rng: np.random.Generator, times: np.ndarray) -> np.ndarray:
    firing_hz = 38 + 9 * np.sin(2 * np.pi * times / 11)
    phase = 2 * np.pi * np.cumsum(firing_hz) / _RATE_HZ
    harmonics = sum(
        np.sin(harmonic * phase + rng.uniform(0, 2 * np.pi)) / harmonic**1.5
        for harmonic in range(1, 9)
    )
    rumble = _generate_noise(rng, cutoff_hz=50, order=1.6)
    road_noise = _generate_noise(rng, cutoff_hz=900, order=2.5)
    return harmonics + rumble + 0.05 * road_noise


def _generate_birdsong(rng: np.random.Generator, times: np.ndarray) -> np.ndarray:
    samples = _generate_noise(rng, cutoff_hz=60, order=0.9)
    for onset_seconds in rng.uniform(0, _SCENE_SECONDS - 1.5, 16):
        note_times = times[: round(rng.uniform(0.05, 0.14) * _RATE_HZ)]
        start_hz = rng.uniform(3000, 5500)
        sweep_hz = rng.uniform(-1500, 1500)
        frequencies_hz = start_hz + sweep_hz * note_times / note_times[-1]
        phase = 2 * np.pi * np.cumsum(frequencies_hz) / _RATE_HZ
        chirp = np.sin(phase) * np.hanning(len(note_times))
        phrase = np.tile(np.pad(chirp, (0, len(chirp) // 2)), rng.integers(2, 7))
        onset = round(onset_seconds * _RATE_HZ)
        samples[onset : onset + len(phrase)] += rng.uniform(0.3, 1.5) * phrase
    return samples


def _generate_surf(rng: np.random.Generator, times: np.ndarray) -> np.ndarray:
    wave_envelope = np.sin(np.pi * times / 4.3) ** 4
    splash_times = np.arange(0, _SCENE_SECONDS, 0.04)
    splash_envelope = np.interp(times, splash_times, rng.lognormal(0, 0.35, _SCENE_SECONDS * 25))
    low_noise = _generate_noise(rng, cutoff_hz=450, order=1.2)
    high_noise = _generate_noise(rng, cutoff_hz=2500, order=1.2)
    return (0.8 + wave_envelope) * low_noise + wave_envelope * splash_envelope * high_noise / 2
