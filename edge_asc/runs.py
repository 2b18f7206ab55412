"""The run directory that `train` writes and `quantize` reads, and the schemas of its JSON files.

The files are written with the standard `json` module, not with `msgspec.json`, because a span's
end may be `Infinity` and a file name may contain surrogate escapes.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from edge_asc.datasets.clips import Clip, Dataset, Span
from edge_asc.datasets.recordings import Fingerprint, match_fingerprints
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, WriteError, translate_errors
from edge_asc.utils.text import format_truncated_list

FORMAT_VERSION = 2
DAMAGED_RUN_REMEDY = "copy the whole run directory again, or run edge-asc train again"

_OTHER_DIRECTORY_REMEDY = "choose another directory"


class HeldOutClip(NamedTuple):
    """A validation or test clip. `split.json` stores it as an array in this field order.

    Format 1 stored only `file`, so the other fields have their defaults there.

    Attributes:
        file: Path of the clip's file, relative to the dataset directory.
        labels: The labels that count as correct, with the training label first.
        span: The interval of the file that the clip covers, or None for the whole file.
        digest: Digest of the file's bytes, which detects a later change to the file.
    """

    file: str
    labels: tuple[str, ...] = ()
    span: Span | None = None
    digest: str = ""

    @classmethod
    def from_clip(cls, clip: Clip, root: Path, digest: str) -> Self:
        """Create the record of a clip.

        Args:
            clip: The held-out clip.
            root: The dataset directory.
            digest: The result of `compute_file_digest` for the clip's file.
        """
        return cls(
            file=os.path.relpath(clip.path, root),
            labels=clip.accepted_labels,
            span=clip.span,
            digest=digest,
        )


@dataclass(frozen=True)
class DataSplit:
    """The data that a run's final weights were trained on, and the clips that can score them.

    Attributes:
        dataset: The dataset directory.
        validation: Clips that may reject an int8 model and set the model's ensemble weight.
        test: The test clips of an official fold. Their scores are reported and decide nothing.
        training_recordings: IDs of the recordings that the weights were trained on.
        fingerprints: Fingerprints of the training clips, including those of the initial weights.
        format_version: Version of the stored file. Version 1 has no fingerprints, and lists the
            test clips under `validation`.
    """

    dataset: Path
    validation: list[HeldOutClip]
    test: list[HeldOutClip] = field(default_factory=list)
    training_recordings: list[str] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    format_version: int = FORMAT_VERSION

    def match_training_clips(
        self, clips: Sequence[Clip], fingerprints: Mapping[Clip, Fingerprint]
    ) -> list[bool]:
        """Return, for each clip, whether the weights were trained on its recording.

        Args:
            clips: The clips to check.
            fingerprints: The fingerprint of each of `clips`.
        """
        if self.format_version == 1:
            training_recordings = set(self.training_recordings)
            return [clip.recording in training_recordings for clip in clips]
        return match_fingerprints([fingerprints[clip] for clip in clips], self.fingerprints)


class _SplitSchema(msgspec.Struct):
    """The keys of `split.json`. In format 1, a held-out clip is only its file name."""

    dataset: str
    validation: list[HeldOutClip | str]
    test: list[HeldOutClip | str] = []
    training_recordings: list[str] = msgspec.field(name="heard", default_factory=list)
    fingerprints: list[Fingerprint] = []
    format_version: int = 1

    @classmethod
    def from_split(cls, split: DataSplit) -> Self:
        return cls(
            dataset=str(split.dataset),
            validation=list(split.validation),
            test=list(split.test),
            training_recordings=split.training_recordings,
            fingerprints=split.fingerprints,
            format_version=split.format_version,
        )

    def to_split(self) -> DataSplit:
        return DataSplit(
            dataset=Path(self.dataset),
            validation=[_migrate_held_out_clip(clip) for clip in self.validation],
            test=[_migrate_held_out_clip(clip) for clip in self.test],
            training_recordings=self.training_recordings,
            fingerprints=self.fingerprints,
            format_version=self.format_version,
        )


def _migrate_held_out_clip(stored: HeldOutClip | str) -> HeldOutClip:
    """Convert a bare file name, as an older `split.json` stores it, to a record."""
    return HeldOutClip(file=stored) if isinstance(stored, str) else stored


class ClipIdentity(msgspec.Struct, frozen=True):
    """The schema of one clip in `run.json`.

    Attributes:
        name: Path relative to the dataset, followed by the span if there is one.
        audio: Digest of the file, followed by the span if there is one.
        label: The accepted labels, joined by `|`.
        device: Name of the recording device.
        part: The subset that the clip belongs to, such as `train` or `validation`.
    """

    name: str
    audio: str
    label: str
    device: str
    part: str


class RunIdentity(msgspec.Struct, kw_only=True):
    """The schema of `run.json`: everything that must be unchanged for a run to be resumed.

    Attributes:
        format_version: Version of the stored file. Runs of version 1 cannot be resumed.
        settings: The seed, and each recipe value under its `table.key` name, as JSON values.
        contents: Digests of the other input files, by the setting that names them.
        clips: Every clip of the run, in order.
    """

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    contents: dict[str, str]
    clips: list[ClipIdentity]


class EpochRecord(msgspec.Struct, omit_defaults=True):
    """The schema of one element of `history.json`.

    Attributes:
        epoch: The epoch number, counted from 1.
        loss: Mean training loss of the epoch.
        accuracy: Held-out accuracy from 0 to 1, or None if the epoch was not scored.
    """

    epoch: int
    loss: float
    accuracy: float | None = None


class RunDirectory:
    """The paths, the lock and the stored records of one training run.

    Attributes:
        path: The directory itself, which need not exist yet.
        float_model: The exported float32 model.
        int8_model: The model that `quantize` writes.
        weights: The final PyTorch weights.
        history: Loss and held-out accuracy by epoch.
        curves: The plot of `history`.
        checkpoint: The state from which training resumes.
        retraining_checkpoint: The same for the second fit, which includes the validation clips.
        calibration: Training segments from which int8 quantization takes its ranges.
        split: The stored `DataSplit`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.float_model = path / "model.onnx"
        self.int8_model = path / "model.tflite"
        self.weights = path / "weights.pt"
        self.history = path / "history.json"
        self.curves = path / "curves.png"
        self.checkpoint = path / "checkpoint.pt"
        self.retraining_checkpoint = path / "checkpoint-retraining.pt"
        self.calibration = path / "calibration.npy"
        self.split = path / "split.json"
        self._identity = path / "run.json"

    @property
    def is_trained(self) -> bool:
        """Whether all results exist, except perhaps the export. The weights are written last."""
        results = (self.calibration, self.split, self.history, self.curves, self.weights)
        return all(path.exists() for path in results)

    def require_empty_or_run(self) -> None:
        """Check that writing a run here cannot overwrite unrelated files.

        Raises:
            EdgeAscError: The path is a file, or a directory with visible files and no `run.json`.
        """
        if not self.path.exists() or self._identity.exists():
            return
        if self.path.is_dir() and all(entry.name.startswith(".") for entry in self.path.iterdir()):
            return
        raise EdgeAscError(f"{self.path} is not empty and is not a run", _OTHER_DIRECTORY_REMEDY)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and hold its exclusive lock for the duration of the block.

        The operating system releases the lock if the process is killed.

        Raises:
            EdgeAscError: The directory has unrelated files, or another process holds the lock.
            WriteError: A write failed. If a checkpoint exists, the message says how to resume.
        """
        self.require_empty_or_run()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock_file = (self.path / ".lock").open("ab")
        except OSError as error:
            raise WriteError(self.path, error) from error
        with lock_file:
            cause = f"another edge-asc train is writing to {self.path}"
            with translate_errors(
                BlockingIOError, cause, "wait for it, or choose another directory"
            ):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield
            except WriteError as failure:
                if not self.checkpoint.exists():
                    raise
                note = "the last checkpoint is kept, and the same command resumes from it"
                raise WriteError(failure.path, failure.error, note) from failure

    def read_run_identity(self) -> RunIdentity | None:
        """Return the settings and data of the existing run, or None if it has made no progress.

        Raises:
            EdgeAscError: `run.json` is damaged, or has another format version.
        """
        progress_files = (self.checkpoint, self.weights, self.float_model)
        has_progress = any(path.exists() for path in progress_files)
        if not has_progress or not self._identity.exists():
            return None
        with _open_versioned_json(self._identity, _OTHER_DIRECTORY_REMEDY) as stored:
            if stored["format_version"] < FORMAT_VERSION:
                raise EdgeAscError(
                    f"{self.path} is from an earlier edge-asc, which kept no record of its audio",
                    "choose another directory; if it finished, quantize and --from still accept it",
                )
            return msgspec.convert(stored, RunIdentity)

    def write_run_identity(self, identity: RunIdentity) -> None:
        """Write `identity` to `run.json`, which marks the directory as a run."""
        _write_json(self._identity, identity)

    def write_history(self, history: Sequence[EpochRecord]) -> None:
        """Write one record for each epoch to `history.json`."""
        _write_json(self.history, list(history))

    def read_split(self) -> DataSplit:
        """Read `split.json` in any supported format version.

        Raises:
            EdgeAscError: The file is missing, damaged, or from a newer release.
        """
        with _open_versioned_json(self.split, DAMAGED_RUN_REMEDY) as stored:
            return msgspec.convert(stored, _SplitSchema).to_split()

    def write_split(self, split: DataSplit) -> None:
        """Write `split` to `split.json`."""
        _write_json(self.split, _SplitSchema.from_split(split))

    def find_held_out_clips(self, dataset: Dataset) -> list[Clip]:
        """Return the run's test clips or, if it has none, its validation clips.

        Args:
            dataset: The dataset that the run was trained on. The result has its clip order.

        Raises:
            EdgeAscError: The run held out no clips, or `dataset` lacks some of them.
        """
        split = self.read_split()
        held_out_keys = {(clip.file, clip.span) for clip in split.test or split.validation}
        if not held_out_keys:
            raise EdgeAscError(f"{self.path} held no clips out", "score it on new recordings")
        clip_by_key = {
            (os.path.relpath(clip.path, dataset.root), clip.span): clip for clip in dataset.clips
        }
        missing_files = sorted({file for file, _ in held_out_keys - clip_by_key.keys()})
        if missing_files:
            raise EdgeAscError(
                f"{dataset.root} lacks clips that the run held out "
                f"({format_truncated_list(missing_files)})",
                "name the dataset that it was trained on",
            )
        return [clip for key, clip in clip_by_key.items() if key in held_out_keys]

    def read_calibration(self) -> np.ndarray:
        """Read the training log-mel from which int8 quantization takes its ranges.

        Returns:
            A float32 array of shape (segments, frames, bands).

        Raises:
            EdgeAscError: The file is missing or damaged.
        """
        cause = f"{self.calibration} is missing or damaged"
        with translate_errors(Exception, cause, DAMAGED_RUN_REMEDY):
            return np.array(np.lib.format.open_memmap(self.calibration, "r"), np.float32)


def _write_json(path: Path, record: object) -> None:
    write_file_atomically(path, json.dumps(msgspec.to_builtins(record)))


@contextmanager
def _open_versioned_json(path: Path, remedy: str) -> Iterator[dict[str, Any]]:
    """Yield a file's JSON object, and report any error in the block as a damaged file."""
    with translate_errors(Exception, f"{path} is missing or damaged", remedy):
        stored = {"format_version": 1} | json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise EdgeAscError(f"{path} was made by a newer edge-asc", "upgrade to open it")
        yield stored
