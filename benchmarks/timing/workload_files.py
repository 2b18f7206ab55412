"""Write synthetic recordings, datasets and logs for timing. They say nothing about accuracy."""

import math
import time
import wave
from pathlib import Path

import av
import numpy as np

from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE, convert_to_int16, generate_noise
from edge_asc.history.schema import LOG_HEADER, SceneEntry, format_entry

LOOP_SECONDS = 10

_LOG_ENTRY_SECONDS = 30
_DAY_SECONDS = 86_400


def generate_pcm_loop(sample_rate: int = CAPTURE_SAMPLE_RATE, channel_count: int = 2) -> np.ndarray:
    """Return `LOOP_SECONDS` of 16-bit noise with shape (frames, channels)."""
    return convert_to_int16(generate_noise(LOOP_SECONDS, sample_rate, channel_count))


def write_wav(
    path: Path, seconds: int, sample_rate: int = CAPTURE_SAMPLE_RATE, channel_count: int = 2
) -> Path:
    """Write looped noise as a 16-bit WAV file, and return `path`."""
    loop = generate_pcm_loop(sample_rate, channel_count)
    with wave.open(str(path), "wb") as file:
        file.setparams((channel_count, loop.itemsize, sample_rate, 0, "NONE", ""))
        for remaining_seconds in range(seconds, 0, -LOOP_SECONDS):
            file.writeframes(loop[: remaining_seconds * sample_rate].tobytes())
    return path


def write_mp3(path: Path, seconds: int, sample_rate: int = CAPTURE_SAMPLE_RATE) -> Path:
    """Write looped noise as a stereo MP3 file at 128 kbit/s, and return `path`.

    Headerless MP3 frames can be concatenated, so only one loop is encoded. The duration is
    rounded up to a multiple of `LOOP_SECONDS`.
    """
    interleaved_samples = generate_pcm_loop(sample_rate).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved_samples, "s16", "stereo")
    frame.sample_rate = sample_rate
    no_headers = {"write_xing": "0", "id3v2_version": "0"}
    with av.open(str(path), "w", container_options=no_headers) as container:
        stream = container.add_stream("mp3", sample_rate, bit_rate=128_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    encoded_loop = path.read_bytes()
    with path.open("wb") as file:
        file.writelines([encoded_loop] * math.ceil(seconds / LOOP_SECONDS))
    return path


def write_dataset(
    directory: Path, clip_count: int, clip_seconds: int, sample_rate: int = CAPTURE_SAMPLE_RATE
) -> Path:
    """Write a dataset with one mono class and one stereo class, and return `directory`.

    The clips of a class are hard links to one file, so they use little disk space.
    """
    for label, channel_count in (("bus", 1), ("park", 2)):
        (directory / label).mkdir(parents=True)
        first_path = directory / label / f"{label}0.wav"
        write_wav(first_path, clip_seconds, sample_rate, channel_count)
        for index in range(1, clip_count // 2):
            first_path.with_stem(f"{label}{index}").hardlink_to(first_path)
    return directory


def write_sound_dataset(directory: Path, sound_count: int) -> Path:
    """Write three recordings of 5 s for each of `sound_count` beeps, and return `directory`."""
    rng = np.random.default_rng(0)
    seconds = np.arange(5 * CAPTURE_SAMPLE_RATE) / CAPTURE_SAMPLE_RATE
    for sound_index, frequency_hz in enumerate(np.geomspace(300, 6000, sound_count)):
        beep = 0.2 * np.sin(2 * np.pi * frequency_hz * seconds) * (np.abs(seconds - 2.5) < 0.4)
        sound_directory = directory / f"beep_{sound_index}"
        sound_directory.mkdir(parents=True)
        for index in range(3):
            samples = convert_to_int16(beep + rng.normal(0, 0.002, len(beep)))
            with wave.open(str(sound_directory / f"take{index}.wav"), "wb") as file:
                file.setparams((1, samples.itemsize, CAPTURE_SAMPLE_RATE, 0, "NONE", ""))
                file.writeframes(samples.tobytes())
    return directory


def write_log(path: Path, day_count: int) -> Path:
    """Write a scene log that ends now and has an entry every 30 s, and return `path`."""
    scenes = ("home", "office", "uncertain")
    end_time = round(time.time())
    start_times = range(end_time - day_count * _DAY_SECONDS, end_time, _LOG_ENTRY_SECONDS)
    with path.open("wb") as file:
        file.write(LOG_HEADER)
        for index, start_time in enumerate(start_times):
            scene = scenes[index % len(scenes)]
            sounds = {"speech": 8.0} if index % 4 else {}
            entry = SceneEntry(start_time, _LOG_ENTRY_SECONDS, scene, "indoor", sounds, -45)
            file.write(format_entry(entry))
    return path
