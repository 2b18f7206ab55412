"""Waveform degradations that imitate microphones, headsets, codecs and faulty cables.

Each degradation takes mono float32 samples at the front end's rate, draws its parameters from
`rng`, and returns the same number of samples.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

import av
import av.filter
import numpy as np
import soxr

from edge_asc.features.settings import FrontEndConfig
from edge_asc.training.augmentation.waveforms import (
    apply_impulse_response,
    choose_item,
    compute_rms,
    compute_stft,
    invert_stft,
    scale_to_level,
)

Degradation = Callable[[np.ndarray, FrontEndConfig, np.random.Generator], np.ndarray]

_OPUS_INPUT_SAMPLE_RATE = 16_000
_OPUS_OUTPUT_SAMPLE_RATE = 48_000


def apply_microphone(
    samples: np.ndarray, sample_rate: int, responses: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Apply a measured impulse response or a high-pass filter, and add a noise floor.

    A real filter removes sub-bass, which a gain for each mel band can only attenuate.

    Args:
        samples: Mono float32 samples.
        sample_rate: Their rate in Hz.
        responses: Measured impulse responses at that rate. If any, one is used half of the time.
        rng: Draws the filter and the noise.
    """
    if responses and rng.random() < 0.5:
        response = choose_item(responses, rng)
    else:
        response = _sample_high_pass_response(sample_rate, rng)
    filtered = scale_to_level(apply_impulse_response(samples, response), 0)
    noise = rng.standard_normal(len(filtered), np.float32)
    snr_db = rng.uniform(18, 60)
    return filtered + scale_to_level(noise, -snr_db)


def _sample_high_pass_response(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return 0.5 s of the impulse response of one to four cascaded first-order filters."""
    frequencies_hz = np.maximum(np.fft.rfftfreq(sample_rate // 2, 1 / sample_rate), 1e-3)
    cutoff_hz = np.exp(rng.uniform(np.log(25), np.log(300)))
    order = rng.integers(1, 5)
    transfer_function = (1 + cutoff_hz / (1j * frequencies_hz)) ** -order
    return np.fft.irfft(transfer_function).astype(np.float32)


def _create_audio_frame(samples: np.ndarray, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
    frame.sample_rate = sample_rate
    frame.time_base = Fraction(1, sample_rate)
    frame.pts = 0
    return frame


def _run_ffmpeg_filter(
    samples: np.ndarray, sample_rate: int, filter_name: str, options: str
) -> np.ndarray:
    """Apply one FFmpeg audio filter to mono samples, and resize the result to their length."""
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_abuffer(sample_rate=sample_rate, format="flt", layout="mono"),
        graph.add(filter_name, options),
        graph.add("aformat", "sample_fmts=flt"),
        graph.add("abuffersink"),
    ).configure()
    graph.push(_create_audio_frame(samples, sample_rate))
    graph.push(None)
    blocks = []
    try:
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    except EOFError:
        return np.resize(np.concatenate(blocks), len(samples))


def apply_fft_denoiser(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Suppress noise with FFmpeg's `afftdn` filter."""
    level_dbfs = rng.uniform(-55, -25)
    noise_floor_db = np.clip(level_dbfs + rng.uniform(-20, 20), -80, -20)
    reduction_db = rng.uniform(8, 40)
    track_noise = rng.integers(2)
    options = f"nr={reduction_db}:nf={noise_floor_db}:tn={track_noise}"
    scaled = scale_to_level(samples, level_dbfs)
    return _run_ffmpeg_filter(scaled, frontend.sample_rate, "afftdn", options)


def apply_spectral_subtraction(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Suppress noise by spectral subtraction, whose artefacts differ from those of `afftdn`."""
    spectrum = compute_stft(samples, frontend)
    power = spectrum.real**2 + spectrum.imag**2 + 1e-20
    noise_power = np.median(power, axis=0) * rng.uniform(0.7, 4)
    min_gain = 10 ** -rng.uniform(1, 3)
    exponent = rng.choice([0.5, 1])
    gains = np.maximum(1 - noise_power / power, min_gain) ** exponent
    return np.resize(invert_stft(spectrum * gains.astype(np.float32), frontend), len(samples))


def apply_noise_gate(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Apply FFmpeg's `agate` filter, with a threshold near the signal's level."""
    threshold = 10 ** (rng.uniform(-34, -22) / 20)
    min_gain = 10 ** -rng.uniform(0.6, 3)
    ratio = 10 ** rng.uniform(0.3, 1.5)
    attack_ms = rng.uniform(1, 25)
    release_ms = rng.uniform(30, 300)
    options = (
        f"threshold={threshold}:range={min_gain}:ratio={ratio}"
        f":attack={attack_ms}:release={release_ms}"
    )
    return _run_ffmpeg_filter(scale_to_level(samples, -30), frontend.sample_rate, "agate", options)


def apply_opus_codec(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Encode as Opus at 6 to 16 kbit/s, and decode again."""
    encoder = av.AudioCodecContext.create("libopus", "w")
    encoder.sample_rate = _OPUS_INPUT_SAMPLE_RATE
    encoder.layout = "mono"
    encoder.format = "flt"
    encoder.bit_rate = int(rng.choice([6, 8, 8, 10, 12, 16])) * 1000
    encoder.options = {
        "application": str(rng.choice(["voip", "audio"])),
        "compression_level": str(rng.choice([2, 4, 8])),
    }
    scaled = scale_to_level(samples, rng.uniform(-50, -22))
    encoder_input = soxr.resample(scaled, frontend.sample_rate, _OPUS_INPUT_SAMPLE_RATE)
    packets = encoder.encode(_create_audio_frame(encoder_input, _OPUS_INPUT_SAMPLE_RATE))
    packets += encoder.encode(None)

    decoder = av.AudioCodecContext.create("opus", "r")
    decoder.layout = "mono"
    blocks = []
    for packet in packets:
        blocks += [frame.to_ndarray()[0] for frame in decoder.decode(packet)]
    decoded = soxr.resample(np.concatenate(blocks), _OPUS_OUTPUT_SAMPLE_RATE, frontend.sample_rate)
    return np.resize(decoded, len(samples))


def reduce_bit_depth(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Quantize to few levels, as in 8-bit audio or very quiet 16-bit audio."""
    step = np.float32(compute_rms(samples) * 10 ** rng.uniform(-1.3, 0.3))
    return np.rint(samples / step) * step


def add_clicks(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Add 0.5 to 20 clicks a second, at regular or random times."""
    interval_samples = frontend.sample_rate / 10 ** rng.uniform(-0.3, 1.3)
    first_position = rng.uniform(0, interval_samples)
    positions = np.arange(first_position, len(samples), interval_samples).astype(int)
    if rng.random() >= 0.5:
        positions = rng.integers(len(samples), size=len(positions))
    impulses = np.zeros_like(samples)
    impulses[positions] = compute_rms(samples) * 10 ** rng.uniform(0.7, 2.3)
    if rng.random() < 0.5:
        impulses[positions] *= rng.uniform(-1, 1, len(positions))
    click_length = rng.choice([1, 1, 3, 8, 24])
    click = rng.standard_normal(click_length, np.float32)
    return samples + np.convolve(impulses, click / np.abs(click).max(), "same")


def add_dropouts(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Replace random blocks of 2 to 160 ms with zeros, as lost packets do."""
    block_length = round(frontend.sample_rate * 10 ** rng.uniform(-2.7, -0.8))
    dropouts_per_second = 10 ** rng.uniform(-0.3, 1)
    drop_probability = min(0.25, block_length / frontend.sample_rate * dropouts_per_second)
    is_block_kept = rng.random(len(samples) // block_length + 1) > drop_probability
    is_sample_kept = np.repeat(is_block_kept, block_length)[: len(samples)]
    return np.where(is_sample_kept, samples, 0)


DEGRADATION_PROBABILITIES: dict[Degradation, float] = {
    apply_fft_denoiser: 0.2,
    apply_spectral_subtraction: 0.06,
    apply_noise_gate: 0.16,
    apply_opus_codec: 0.22,
    reduce_bit_depth: 0.1,
    add_clicks: 0.13,
    add_dropouts: 0.13,
}


def degrade_audio(
    samples: np.ndarray, frontend: FrontEndConfig, rng: np.random.Generator
) -> np.ndarray:
    """Apply one degradation, drawn according to `DEGRADATION_PROBABILITIES`."""
    degradations = list(DEGRADATION_PROBABILITIES)
    index = rng.choice(len(degradations), p=list(DEGRADATION_PROBABILITIES.values()))
    return degradations[index](samples, frontend, rng)
