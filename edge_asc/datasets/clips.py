"""Records for a labelled clip, a dataset of clips, and the clips' log-mel features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_asc.features.settings import FrontEndConfig

UNKNOWN_DEVICE = "unknown"


class Span(NamedTuple):
    """A time interval within a file.

    Attributes:
        start: Seconds from the start of the file.
        end: Seconds from the start of the file. Infinity means the end of the file.
    """

    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.start:.10g}-{self.end:.10g} s"


@dataclass(frozen=True)
class Clip:
    """A labelled file, or a labelled span of a file.

    Attributes:
        path: The audio file, or the file of precomputed log-mel.
        label: The class that the clip is trained as.
        recording: ID of the source recording. A validation split keeps all clips with the same
            ID on the same side.
        device: Name of the recording device, or `UNKNOWN_DEVICE`.
        also_accepted: Other labels that evaluation counts as correct.
        span: The interval of the file that the clip covers, or None for the whole file.
        root: The dataset directory within which `recording` is unique. Equality ignores it.
    """

    path: Path
    label: str
    recording: str
    device: str
    also_accepted: tuple[str, ...] = ()
    span: Span | None = None
    root: Path | None = field(default=None, compare=False)

    @property
    def accepted_labels(self) -> tuple[str, ...]:
        """All labels that evaluation counts as correct, with `label` first."""
        return (self.label, *self.also_accepted)

    @property
    def display_name(self) -> str:
        """A short name for messages, such as `park/walk.wav 0-30 s`.

        The path starts at the class directory or, without one, at the file's parent directory.
        """
        parts = self.path.parts
        first_index = -2
        for index, part in enumerate(parts):
            if part.lower().replace(" ", "_") == self.label:
                first_index = index
        short_path = Path(*parts[first_index:])
        return f"{short_path} {self.span}" if self.span else str(short_path)


@dataclass(frozen=True)
class Dataset:
    """The labelled clips of one dataset directory.

    Attributes:
        root: The directory that the dataset's file names are relative to.
        clips: The labelled clips.
        labels: The distinct labels of `clips`, sorted.
        frontend: The front end that produced the precomputed clips, or None if all are audio.
        annotation_files: The tables and label tracks that describe the clips.
        sound_clips: The spans that the label tracks mark with the `sound:` prefix.
    """

    root: Path
    clips: list[Clip]
    labels: tuple[str, ...]
    frontend: FrontEndConfig | None
    annotation_files: list[Path] = field(default_factory=list)
    sound_clips: list[Clip] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        """The annotation files, followed by each clip's file, without duplicates."""
        clip_files = dict.fromkeys(clip.path for clip in self.clips)
        return [*self.annotation_files, *clip_files]


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """The log-mel of many clips, concatenated in one memory-mapped array.

    Indexing and iteration return a clip's log-mel as a (frames, bands) float32 copy.

    Attributes:
        frames: Read-only float16 array of shape (total frames, bands).
        starts: Index in `frames` of each clip's first frame, shape (clips,).
        lengths: Frame count of each clip, shape (clips,).
        clips: The clips, in the order of `starts`.
    """

    frames: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    clips: Sequence[Clip] = ()

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> np.ndarray:
        start = self.starts[index]
        end = start + self.lengths[index]
        return np.array(self.frames[start:end], np.float32)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def get_frame_views(self) -> list[np.ndarray]:
        """Return a (frames, bands) float16 view for each clip, without loading it from disk."""
        return [
            self.frames[start : start + length]
            for start, length in zip(self.starts, self.lengths, strict=True)
        ]

    def select_clips(self, clips: Sequence[Clip]) -> "FeatureStore":
        """Return a store of a subset of the clips that shares this store's frames.

        Args:
            clips: Clips of this store, in the order that the new store should have.
        """
        index_by_clip = {clip: index for index, clip in enumerate(self.clips)}
        indices = [index_by_clip[clip] for clip in clips]
        return FeatureStore(
            frames=self.frames,
            starts=self.starts[indices],
            lengths=self.lengths[indices],
            clips=clips,
        )
