"""Generators of alarms, doorbells, sirens, knocks and taps, for which real recordings are scarce.

Each takes a random generator and returns mono samples at `SAMPLE_RATE`. They are for training
only: synthetic audio yields no accuracy figure.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy import signal

from benchmarks.corpora.writer import SAMPLE_RATE

_SECONDS = 5.0
_TIME = np.arange(round(_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
_MAX_HZ = 0.48 * SAMPLE_RATE
# The frequency ratios of the modes of a free bar, a clamped rod, a bell and a harmonic tone.
_MODE_RATIOS = (
    (1, 2.76, 5.4, 8.93),
    (1, 6.27, 17.55),
    (1, 2, 2.4, 3, 4.1, 5.4),
    (1, 2, 3, 4, 5, 6, 7),
    (1, 3, 5, 7, 9),
)
_WESTMINSTER_SEMITONES = (4, 0, 2, -5, -5, 2, 4, 0)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform between those of `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def synthesize_harmonics(pitch_hz: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Sum the harmonics of a (samples,) pitch contour, leaving out those that would alias."""
    phase = 2 * np.pi * np.cumsum(pitch_hz) / SAMPLE_RATE
    samples = np.zeros(len(pitch_hz))
    for number, amplitude in enumerate(amplitudes, 1):
        if number * pitch_hz.min() < _MAX_HZ:
            samples += amplitude * np.sin(number * phase) * (number * pitch_hz < _MAX_HZ)
    return samples


def _sample_timbre(rng: Generator, count: int, slope: tuple[float, float]) -> np.ndarray:
    """Draw harmonic amplitudes that fall as a power of the harmonic's number."""
    numbers = np.arange(1, count + 1)
    amplitudes = numbers ** -rng.uniform(*slope) * rng.lognormal(0, 0.5, count)
    if rng.random() < 0.5:  # a square wave has weak even harmonics
        amplitudes[1::2] *= sample_log_uniform(rng, 0.01, 0.5)
    return amplitudes


def _add_resonances(samples: np.ndarray, rng: Generator, low_hz: float = 400) -> np.ndarray:
    """Colour the samples with the resonances of a small loudspeaker or housing."""
    coloured = samples * rng.uniform(0.05, 0.6)
    for _ in range(rng.integers(1, 5)):
        centre_hz = sample_log_uniform(rng, low_hz, 5000)
        resonator = signal.iirpeak(centre_hz, rng.uniform(2, 12), SAMPLE_RATE)
        coloured += signal.lfilter(*resonator, samples)
    return coloured


def _create_gate(rng: Generator, on: float, off: float, count: int, pause: float) -> np.ndarray:
    """Return the envelope of repeating groups of `count` pulses. All lengths are in seconds."""
    group_seconds = count * (on + off)
    position = _TIME % (group_seconds + pause)
    gate = (position < group_seconds) & (position % (on + off) < on)
    decay = np.exp(-1 / (sample_log_uniform(rng, 0.001, 0.01) * SAMPLE_RATE))
    return signal.lfilter([1 - decay], [1, -decay], gate)


def _strike(
    rng: Generator, onset: float, modes_hz: np.ndarray, gains: np.ndarray, decay_seconds: np.ndarray
) -> np.ndarray:
    """Return decaying sinusoids that begin `onset` seconds into a clip."""
    samples = np.zeros(len(_TIME))
    start = round(onset * SAMPLE_RATE)
    for hz, gain, decay in zip(modes_hz, gains, decay_seconds, strict=True):
        time = _TIME[: max(0, min(len(_TIME) - start, round(9 * decay * SAMPLE_RATE)))]
        if hz < _MAX_HZ:
            mode = np.sin(2 * np.pi * hz * time + rng.uniform(0, 0.5)) * np.exp(-time / decay)
            samples[start : start + len(time)] += gain * mode
    return samples


def generate_smoke_alarm(rng: Generator) -> np.ndarray:
    """A piezo sounder near 3 kHz: the T3 or T4 pattern, fast pulses, or a repeating sweep."""
    pitch_hz = np.full(len(_TIME), rng.uniform(2700, 3900))
    tempo = rng.uniform(0.85, 1.15)
    pattern = rng.choice(["t3", "t3", "t4", "pulses", "pulses", "sweep"])
    if pattern == "t3":
        gate = _create_gate(rng, 0.5 * tempo, 0.5 * tempo, 3, tempo)
    elif pattern == "t4":
        gate = _create_gate(rng, 0.1 * tempo, 0.1 * tempo, 4, rng.uniform(1, 5))
    elif pattern == "pulses":
        period, duty = sample_log_uniform(rng, 0.09, 0.8), rng.uniform(0.4, 0.85)
        gate = _create_gate(rng, period * duty, period * (1 - duty), 1, 0)
    else:
        gate = np.ones(len(_TIME))
    if pattern == "sweep" or rng.random() < 0.2:
        sweep = signal.sawtooth(2 * np.pi * rng.uniform(1, 12) * _TIME, rng.choice([0, 0.5, 1]))
        pitch_hz *= 1 + rng.uniform(0.04, 0.2) * sweep
    return synthesize_harmonics(pitch_hz, _sample_timbre(rng, 2, (1, 5))) * gate


def generate_beeper_alarm(rng: Generator) -> np.ndarray:
    """An alarm clock, timer or fire sounder: groups of beeps from 0.5 to 4.5 kHz."""
    pitch_hz = np.full(len(_TIME), sample_log_uniform(rng, 500, 4500))
    if rng.random() < 0.2:  # two alternating tones
        pitch_hz *= 1 + rng.uniform(0.05, 0.15) * signal.square(rng.uniform(8, 30) * _TIME)
    on = sample_log_uniform(rng, 0.04, 0.55)
    count = int(rng.choice([1, 1, 2, 3, 4, 4, 5])) if on < 0.2 else 1
    pause = rng.uniform(0.2, 0.7) if count > 1 else 0
    gate = _create_gate(rng, on, on * rng.uniform(0.3, 1.3), count, pause)
    tone = synthesize_harmonics(pitch_hz, _sample_timbre(rng, 14, (0.3, 3)))
    return _add_resonances(tone * gate, rng)


def _ring_bell(rng: Generator, gate: np.ndarray) -> np.ndarray:
    """A gong that a hammer strikes 12 to 50 times a second while `gate` is open."""
    ratios = np.cumprod(np.append(1, rng.uniform(1.15, 1.9, 7)))
    modes_hz = sample_log_uniform(rng, 700, 3000) * ratios
    decay_seconds = rng.uniform(0.08, 0.6) / np.sqrt(ratios)
    response = _strike(rng, 0, modes_hz, rng.lognormal(0, 0.7, len(ratios)), decay_seconds)
    response[:80] += rng.normal(0, rng.uniform(0.2, 2), 80)
    onsets = np.cumsum(rng.normal(1, 0.04, 300)) * SAMPLE_RATE / rng.uniform(12, 50)
    strikes = np.zeros(len(_TIME))
    strikes[onsets[onsets < len(_TIME)].astype(int)] = 1
    return signal.fftconvolve(strikes * gate, response)[: len(_TIME)]


def generate_bell_alarm(rng: Generator) -> np.ndarray:
    """A fire bell or a mechanical alarm clock, ringing without a pause."""
    return _ring_bell(rng, np.ones(len(_TIME)))


def generate_beep(rng: Generator) -> np.ndarray:
    """One short beep of a keypad, a scanner or an appliance, which is not an alarm."""
    pitch_hz = np.full(len(_TIME), sample_log_uniform(rng, 600, 4500))
    gate = _create_gate(rng, sample_log_uniform(rng, 0.03, 0.2), _SECONDS, 1, 0)
    return synthesize_harmonics(pitch_hz, _sample_timbre(rng, 8, (0.5, 3))) * gate


def sample_chime_melody(rng: Generator) -> tuple[Sequence[float], np.ndarray]:
    """Draw a doorbell's notes, as semitones from its key and as onsets in seconds."""
    kind = rng.random()
    semitones: Sequence[float]
    if kind < 0.6:  # ding-dong, which may repeat
        interval = float(rng.choice([3, 4, 4, 4, 5, rng.uniform(2, 7)]))
        semitones = [interval, 0] * int(rng.choice([1, 1, 1, 2]))
    elif kind < 0.75:
        semitones = _WESTMINSTER_SEMITONES[: rng.choice([4, 8])]
    elif kind < 0.9:  # a falling triad
        semitones = [7, 4, 0]
    else:
        semitones = rng.choice([0, 2, 4, 5, 7, 9, 12], rng.integers(1, 7)).tolist()
    step_seconds = min(sample_log_uniform(rng, 0.22, 1.1), 4 / len(semitones))
    steps = step_seconds * rng.normal(1, 0.05, len(semitones))
    return semitones, np.cumsum(steps) - steps[0]


def generate_chime(rng: Generator) -> np.ndarray:
    """A mechanical or electronic door chime: struck notes with decaying partials."""
    semitones, onsets = sample_chime_melody(rng)
    ratios = np.array(_MODE_RATIOS[rng.integers(len(_MODE_RATIOS))], float)
    gains = ratios ** -rng.uniform(0.2, 2.2) * rng.lognormal(0, 0.7, len(ratios))
    decay_seconds = sample_log_uniform(rng, 0.2, 1.4) / ratios ** rng.uniform(0, 0.9)
    key_hz = float(np.clip(rng.lognormal(np.log(620), 0.4), 300, 1800))
    click_gain = rng.choice([0, sample_log_uniform(rng, 0.05, 1.5)])
    is_monophonic = rng.random() < 0.3  # in a simple electronic chime, each note ends the last
    samples = np.zeros(len(_TIME))
    for semitone, onset in zip(semitones, onsets, strict=True):
        start = round(onset * SAMPLE_RATE)
        if is_monophonic:
            samples[start:] = 0
        modes_hz = key_hz * 2 ** (semitone / 12) * ratios
        samples += _strike(rng, onset, modes_hz, gains, decay_seconds) * rng.lognormal(0, 0.25)
        samples[start : start + 320] += (
            click_gain * rng.normal(size=320) * np.geomspace(1, 0.01, 320)
        )
    if rng.random() < 0.25:  # an overdriven loudspeaker
        samples = np.tanh(samples * rng.uniform(1, 5) / np.abs(samples).max())
    return _add_resonances(samples, rng)


def _create_press_gate(rng: Generator) -> np.ndarray:
    """Return the envelope of one to three presses of a button."""
    on = sample_log_uniform(rng, 0.35, 1.4)
    return _create_gate(rng, on, rng.uniform(0.15, 0.7), int(rng.choice([1, 1, 2, 3])), _SECONDS)


def generate_buzzer(rng: Generator) -> np.ndarray:
    """An intercom's buzzer, at the mains frequency or an electronic one, or an electric bell."""
    gate = _create_press_gate(rng)
    if rng.random() < 0.25:
        return _ring_bell(rng, gate)
    pitch_hz = rng.choice([50, 60, 100, 120, 100, 120, *rng.uniform(130, 480, 4)])
    jitter = signal.resample(rng.normal(0, rng.uniform(0, 0.006), 200), len(_TIME))
    timbre = _sample_timbre(rng, min(70, int(_MAX_HZ / pitch_hz)), (0, 0.8))
    buzz = synthesize_harmonics(pitch_hz * (1 + jitter), timbre)
    buzz += np.abs(buzz) * rng.normal(0, rng.uniform(0, 0.4), len(buzz))  # the armature rattles
    return _add_resonances(buzz * gate, rng, low_hz=300)


def generate_ringer(rng: Generator) -> np.ndarray:
    """An entry phone's warble: two or three tones that alternate 8 to 30 times a second."""
    tones_hz = sample_log_uniform(rng, 450, 1800) * np.cumprod([1, *rng.uniform(1.15, 1.35, 2)])
    tone_indices = (_TIME * rng.uniform(16, 50)).astype(int) % rng.integers(2, 4)
    warble = synthesize_harmonics(tones_hz[tone_indices], _sample_timbre(rng, 12, (0.4, 2)))
    return _add_resonances(warble * _create_press_gate(rng), rng)


def generate_siren(rng: Generator) -> np.ndarray:
    """An emergency vehicle's wail, yelp or two-tone horn, with Doppler shift and echoes."""
    pattern = rng.choice(["wail", "wail", "yelp", "two-tone", "two-tone"])
    offset = rng.uniform(0, 2 * np.pi)
    if pattern == "two-tone":
        drive = signal.square(2 * np.pi * _TIME / rng.uniform(0.7, 2.2) + offset) > 0
        pitch_hz = rng.uniform(360, 800) * rng.uniform(1.15, 1.5) ** drive
    else:
        period = rng.uniform(2.5, 9) if pattern == "wail" else rng.uniform(0.18, 0.5)
        ramp = signal.sawtooth(2 * np.pi * _TIME / period + offset, rng.uniform(0.25, 0.6))
        contour = (0.5 + ramp / 2) ** rng.uniform(0.5, 1.2)
        pitch_hz = rng.uniform(380, 800) * (1 + rng.uniform(0.7, 1.5) * contour)
    doppler = 1 - rng.uniform(0, 0.04) * np.tanh((_TIME - rng.uniform(0, _SECONDS)) * 2)
    direct = synthesize_harmonics(pitch_hz * doppler, _sample_timbre(rng, 10, (0.5, 3)))
    samples = direct.copy()
    for delay in rng.integers(200, SAMPLE_RATE // 2, rng.integers(0, 8)):
        samples[delay:] += rng.uniform(0.1, 0.7) * direct[:-delay]
    air_absorption = signal.butter(1, sample_log_uniform(rng, 900, 7000), fs=SAMPLE_RATE)
    return signal.lfilter(*air_absorption, _add_resonances(samples, rng))


def generate_knock(rng: Generator) -> np.ndarray:
    """Two to six knocks on a wooden panel."""
    modes_hz = sample_log_uniform(rng, 60, 200) * np.exp(np.sort(rng.uniform(0, 3.6, 40)))
    gains = rng.lognormal(0, 0.7, 40) / (1 + (modes_hz / sample_log_uniform(rng, 250, 1400)) ** 2)
    decay_seconds = rng.uniform(0.015, 0.06) * (150 / modes_hz) ** rng.uniform(0.4, 0.8)
    intervals = rng.uniform(0.13, 0.3) * rng.normal(1, 0.07, rng.integers(2, 7))
    samples = np.zeros(len(_TIME))
    for onset in np.cumsum(intervals):
        variation = rng.lognormal(0, 0.25, 40) * rng.lognormal(0, 0.2)
        samples += _strike(rng, onset, modes_hz, gains * variation, decay_seconds)
    return samples


def generate_tap(rng: Generator) -> np.ndarray:
    """Water that runs into a sink: a fluctuating hiss, and the rising chirps of bubbles."""
    bubbles = np.zeros(len(_TIME) + 1200)
    lowest_hz = sample_log_uniform(rng, 400, 1500)
    bubble_count = round(sample_log_uniform(rng, 600, 5000))
    for start in rng.integers(len(_TIME), size=bubble_count):
        hz = sample_log_uniform(rng, lowest_hz, 6500)
        damping = 0.043 * hz + 0.0014 * hz**1.5  # per second, for a spherical bubble in water
        time = _TIME[: min(1200, round(5 * SAMPLE_RATE / damping))]
        chirp = np.sin(2 * np.pi * hz * time * (1 + 0.05 * damping * time))
        bubbles[start : start + len(time)] += rng.lognormal() * chirp * np.exp(-damping * time)
    bubbles = bubbles[: len(_TIME)]
    high_pass = signal.butter(1, sample_log_uniform(rng, 300, 4000), "highpass", fs=SAMPLE_RATE)
    flutter = signal.resample(rng.lognormal(0, rng.uniform(0.1, 0.4), 400), len(_TIME))
    hiss = signal.lfilter(*high_pass, rng.normal(size=len(_TIME))) * flutter
    samples = bubbles / bubbles.std() * sample_log_uniform(rng, 0.4, 3) + hiss / hiss.std()
    return _add_resonances(samples, rng, low_hz=200) + rng.uniform(0.2, 1) * samples


# Each label's generator, and the number of clips to make.
GENERATORS: dict[str, tuple[Callable[[Generator], np.ndarray], int]] = {
    "generated_smoke_alarm": (generate_smoke_alarm, 600),
    "generated_beeper_alarm": (generate_beeper_alarm, 800),
    "generated_bell_alarm": (generate_bell_alarm, 150),
    "generated_beep": (generate_beep, 150),
    "generated_chime": (generate_chime, 1500),
    "generated_buzzer": (generate_buzzer, 500),
    "generated_ringer": (generate_ringer, 250),
    "generated_siren": (generate_siren, 600),
    "generated_knock": (generate_knock, 200),
    "generated_tap": (generate_tap, 200),
}
