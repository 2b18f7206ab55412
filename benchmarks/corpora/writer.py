"""Writes labelled audio as a dataset: Opus files and a `meta.csv` that lists them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from edge_asc.training.augmentation.waveforms import scale_to_level
from edge_asc.utils.atomic import write_file_atomically

SAMPLE_RATE = 16_000

# The same codec and bit rate as the `everyday` corpus, so that the codec is no cue to a label.
_BIT_RATE = 24_000
_LEVEL_DBFS = -26.0


class TableRow(NamedTuple):
    """One line of `meta.csv`.

    Attributes:
        filename: Path of the clip, relative to the dataset.
        label: The clip's class.
        identifier: The speaker or recording. A split never separates clips that share one.
    """

    filename: str
    label: str
    identifier: str


def write_clip(path: Path, samples: np.ndarray) -> None:
    """Encode mono `samples` at `SAMPLE_RATE` as Opus, at a fixed level and without clipping."""
    samples = scale_to_level(samples.astype(np.float32), _LEVEL_DBFS)
    samples /= max(1.0, np.abs(samples).max() / 0.9)
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"fflags": "+bitexact"}) as container:
        options = {"compression_level": "3"}
        stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        stream.codec_context.bit_rate = _BIT_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_table(directory: Path, rows: Iterable[TableRow]) -> None:
    """Write the `meta.csv` that makes `directory` a dataset."""
    lines = ["\t".join(row) + "\n" for row in (TableRow._fields, *rows)]
    write_file_atomically(directory / "meta.csv", "".join(lines))
