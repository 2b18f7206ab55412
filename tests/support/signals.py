"""Synthetic signals, audio file writers, and a scorer that classifies by frequency band."""

import struct
from dataclasses import replace

import numpy as np

from edge_asc import Classifier
from edge_asc.features.normalisation import Normalisation
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.scoring import ScenePrediction, SegmentScores

RATE = 16_000
BANDS_HZ = {"bus": (100, 600), "office": (1100, 2200), "park": (3200, 3900)}

_CODEC_BY_SUFFIX = {".flac": "flac", ".mp3": "libmp3lame", ".ogg": "libopus", ".m4a": "aac"}
_LAYOUT_BY_CHANNEL_COUNT = {1: "mono", 2: "stereo", 8: "7.1"}


def generate_noise(seconds, seed=0, rate=RATE):
    """Return mono float32 white noise at -26 dBFS."""
    return np.random.default_rng(seed).normal(0, 0.05, round(seconds * rate)).astype(np.float32)


def generate_band_noise(low_hz, high_hz, seconds, rate=RATE, seed=0):
    """Return mono float32 noise at -26 dBFS, limited to a frequency band."""
    sample_count = round(seconds * rate)
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(sample_count))
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / rate)
    is_in_band = (low_hz <= frequencies_hz) & (frequencies_hz <= high_hz)
    samples = np.fft.irfft(spectrum * is_in_band, sample_count)
    return (0.05 * samples / samples.std()).astype(np.float32)


def generate_scene_audio(scene, seconds, rate=RATE):
    """Return audio that `PitchScorer` classifies as `scene`: a key of `BANDS_HZ`, or "silence"."""
    if scene == "silence":
        return np.zeros(round(seconds * rate), np.float32)
    return generate_band_noise(*BANDS_HZ[scene], seconds, rate)


def generate_background_noise(seconds, rate=RATE):
    """Return wideband noise with strong low frequencies, as input for a real model."""
    rumble = generate_band_noise(50, 400, seconds, rate)
    hiss = generate_band_noise(50, 7900, seconds, rate, seed=1)
    return rumble + 0.2 * hiss


class PitchScorer:
    """A scorer whose probability for each scene is the fraction of power in its band.

    Args:
        segment_frames: The segment length in frames of 20 ms.
        sounds: Thresholds by sound name. The nth sound has the score of the nth scene.
    """

    def __init__(self, segment_frames=100, sounds=None):
        self.metadata = Metadata(
            labels=tuple(BANDS_HZ),
            frontend=FrontEndConfig(RATE, 640, 640, 320, n_mels=42, f_max=7400),
            segment_frames=segment_frames,
            normalisation=Normalisation(),
            parameters=0,
            macs=0,
            sounds=sounds or {},
        )

    def compute_scores(self, log_mel):
        """Score each segment by the fraction of its power in the low, middle and high bands."""
        power = np.exp2(log_mel).reshape(len(log_mel), -1, 3, 14).sum(axis=(1, 3))
        fractions = power / power.sum(axis=1, keepdims=True)
        sound_scores = fractions[:, : len(self.metadata.sounds)]
        return SegmentScores(scenes=fractions, sounds=sound_scores, embeddings=fractions)

    def predict_scene(self, mean_scene_scores):
        return ScenePrediction(mean_scene_scores)


def create_pitch_classifier(segment_frames=100, sounds=None):
    """Return a `Classifier` that uses a `PitchScorer`."""
    return Classifier(PitchScorer(segment_frames, sounds))


def write_bundled_variant(path, threshold=0.0, **changes):
    """Write the bundled model with changed metadata. At threshold 0 it is never uncertain."""
    model = read_model(BUNDLED_MODEL)
    decision_config = replace(model.metadata.doubt, threshold=threshold)
    metadata = replace(model.metadata, doubt=decision_config, **changes)
    write_model(path, replace(model, metadata=metadata))
    return path


def encode_pcm(samples, encoding="s16"):
    """Encode floats with full scale 1 as little-endian u8, s16, s24, s32, f32 or f64."""
    bits = int(encoding[1:])
    if encoding.startswith("f"):
        return samples.astype(f"<f{bits // 8}").tobytes()
    values = np.rint(samples.astype(np.float64) * 2 ** (bits - 1))
    if encoding == "u8":
        values += 128
    sample_bytes = values.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)
    return sample_bytes[:, : bits // 8].tobytes()


def encode_wav(samples, rate=RATE, encoding="s16", length=None, extensible=False, extra=b""):
    """Return the bytes of a WAV file.

    Args:
        samples: Floats in the range -1 to just under 1, shape (frames,) or (frames, channels).
        rate: The sample rate in Hz.
        encoding: The sample format; see `encode_pcm`.
        length: The data size in bytes that the header declares. The default is the true size.
        extensible: Whether to use WAVE_FORMAT_EXTENSIBLE.
        extra: Chunks to insert before the data chunk.
    """
    channel_count = 1 if samples.ndim == 1 else samples.shape[1]
    bits = int(encoding[1:])
    format_tag = 3 if encoding.startswith("f") else 1
    frame_bytes = channel_count * bits // 8
    format_fields = struct.pack(
        "<HIIHH", channel_count, rate, rate * frame_bytes, frame_bytes, bits
    )
    if extensible:
        guid = struct.pack("<H", format_tag) + bytes.fromhex("000000001000800000aa00389b71")
        format_fields += struct.pack("<HHI", 22, bits, 0) + guid
        format_tag = 0xFFFE
    data = encode_pcm(samples, encoding)
    chunks = b"fmt " + struct.pack("<IH", len(format_fields) + 2, format_tag) + format_fields
    chunks += extra
    chunks += b"data" + struct.pack("<I", len(data) if length is None else length) + data
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WAVE" + chunks


def write_wav(path, samples, rate=RATE, encoding="s16", **header_options):
    """Write the result of `encode_wav`, creating parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_wav(samples, rate, encoding, **header_options))
    return path


def write_compressed(path, samples, rate=48_000):
    """Encode float32 `samples` with PyAV, in the format of the suffix of `path`, and return it."""
    import av

    frames = samples.reshape(len(samples), -1)
    layout = _LAYOUT_BY_CHANNEL_COUNT[frames.shape[1]]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(_CODEC_BY_SUFFIX[path.suffix], rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(frames.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate = rate
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
