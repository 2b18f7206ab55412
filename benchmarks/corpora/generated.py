"""Builds the dataset `generated`, from the signal generators and from vocoded singing."""

import zlib
from functools import partial
from pathlib import Path

import numpy as np
from more_itertools import map_reduce

from benchmarks.corpora.signals import GENERATORS
from benchmarks.corpora.singing import convert_speech_to_singing
from benchmarks.corpora.writer import SAMPLE_RATE, TableRow, write_clip, write_table
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import read_clip_samples
from edge_asc.datasets.loading import load_dataset
from edge_asc.utils.parallel import parallel_map

_SINGING_CLIPS_PER_SPEAKER = 6
_NOISE_FLOOR = 1e-4  # of the signal's RMS, so that no clip holds digital silence


def _write_generated_clip(directory: Path, job: tuple[str, int, Clip | None]) -> TableRow:
    label, index, speech_clip = job
    name = f"{label}-{index:04}"
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if speech_clip:
        samples = convert_speech_to_singing(read_clip_samples(speech_clip, SAMPLE_RATE), rng)
    else:
        samples = GENERATORS[label][0](rng)
    samples = samples + rng.normal(0, _NOISE_FLOOR * samples.std(), len(samples))
    write_clip(directory / label / f"{name}.opus", samples)
    # Singing keeps its speaker's identifier, so that it is held out together with the speaker.
    return TableRow(f"{label}/{name}.opus", label, speech_clip.recording if speech_clip else name)


def build_generated_corpus(directory: Path, speech_directory: Path) -> None:
    """Write the dataset. The voices that sing are the `speech` clips of `speech_directory`."""
    jobs: list[tuple[str, int, Clip | None]] = [
        (label, index, None) for label, (_, count) in GENERATORS.items() for index in range(count)
    ]
    speech_clips = [clip for clip in load_dataset(speech_directory).clips if clip.label == "speech"]
    for clips in map_reduce(speech_clips, lambda clip: clip.recording).values():
        for clip in clips[:_SINGING_CLIPS_PER_SPEAKER]:
            jobs.append(("generated_singing", len(jobs), clip))
    write_table(directory, list(parallel_map(partial(_write_generated_clip, directory), jobs)))
