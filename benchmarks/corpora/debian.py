"""Builds two datasets from the sounds in Debian's packages: `debian` and `debian-held-out`.

debian.toml lists the packages. They are downloaded with apt-get and unpacked, never installed.
"""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import soxr
from more_itertools import map_reduce

from benchmarks.corpora.writer import SAMPLE_RATE, TableRow, write_clip, write_table
from edge_asc.audio.discovery import AUDIO_SUFFIXES
from edge_asc.audio.files import read_audio
from edge_asc.training.augmentation.waveforms import scale_to_level
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.parallel import parallel_map

_CLIP_SAMPLES = 10 * SAMPLE_RATE
_MIN_SAMPLES = SAMPLE_RATE // 5
_PAUSE_SECONDS = (0.05, 0.5)


class Selection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The files of one package that get one label.

    Attributes:
        package: The Debian package.
        pattern: A regular expression that is searched for in each audio file's path.
        label: The label of the resulting clips.
        speaker: A regular expression whose group names the speaker in a path. Each speaker's files
            are joined, with pauses, into one recording. Without it, each file is a recording.
        minutes: The most audio to keep of each recording, as evenly spaced clips of 10 s.
    """

    package: str
    pattern: str
    label: str
    speaker: str = ""
    minutes: float = 0.5


def unpack_package(package: str, cache_directory: Path) -> Path:
    """Download and unpack `package` once, and return the directory that holds its files."""
    directory = cache_directory / package
    root = directory / "root"
    if not root.exists():
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "download", package], cwd=directory, check=True)
        (archive,) = directory.glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", archive, directory / "partial"], check=True)
        archive.unlink()
        (directory / "partial").rename(root)
    return root


def _read_mono_files(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        with suppress(EdgeAscError):  # a few packages ship empty or undecodable files
            samples, rate = read_audio(path)
            if samples.std() > 1e-4:
                yield scale_to_level(soxr.resample(samples.mean(axis=1), rate, SAMPLE_RATE), -26)


def _join_files(paths: Sequence[Path], max_samples: int) -> np.ndarray:
    """Concatenate the files in random order, with short pauses, until `max_samples` is reached."""
    rng = np.random.default_rng(0)
    pieces = [np.empty(0, np.float32)]
    sample_count = 0
    for samples in _read_mono_files([paths[index] for index in rng.permutation(len(paths))]):
        pause_samples = round(rng.uniform(*_PAUSE_SECONDS) * SAMPLE_RATE)
        pieces.append(np.pad(samples, (0, pause_samples)))
        sample_count += len(pieces[-1])
        if sample_count >= max_samples:
            break
    return np.concatenate(pieces)


def _write_recording(directory: Path, job: tuple[Selection, str, list[Path]]) -> list[TableRow]:
    selection, name, paths = job
    max_samples = round(selection.minutes * 60 * SAMPLE_RATE)
    samples = _join_files(paths, max_samples)
    if len(samples) < _MIN_SAMPLES:
        return []
    clip_count = max(1, min(len(samples), max_samples) // _CLIP_SAMPLES)
    clips = [part[:_CLIP_SAMPLES] for part in np.array_split(samples, clip_count)]
    identifier = re.sub(r"[^a-z0-9]+", "-", f"{selection.package}-{name}".lower())
    rows = []
    for index, clip in enumerate(clips):
        filename = f"{selection.label}/{identifier}-part{index:03}.opus"
        write_clip(directory / filename, clip)
        rows.append(TableRow(filename, selection.label, identifier))
    return rows


def _list_recordings(
    selections: Sequence[Selection], cache_directory: Path
) -> Iterator[tuple[Selection, str, list[Path]]]:
    """Yield each recording's selection, name and files. No file is used twice."""
    used: set[Path] = set()
    for selection in selections:
        root = unpack_package(selection.package, cache_directory)
        named_paths = []
        for path in sorted(root.rglob("*")):
            text = str(path.relative_to(root))
            is_audio = path.suffix.lower() in AUDIO_SUFFIXES and not path.is_symlink()
            name = re.search(selection.speaker or r"([^/]+/[^/]+)\.\w+$", text)
            if is_audio and name and path not in used and re.search(selection.pattern, text):
                used.add(path)
                named_paths.append((name[1], path))
        paths_by_name = map_reduce(named_paths, lambda pair: pair[0], lambda pair: pair[1])
        for recording_name, paths in paths_by_name.items():
            yield selection, recording_name, paths


def build_debian_corpora(output_directory: Path, cache_directory: Path) -> None:
    """Write the datasets `debian` and `debian-held-out` under `output_directory`."""
    manifest = Path(__file__).with_suffix(".toml").read_bytes()
    selections = msgspec.toml.decode(manifest, type=dict[str, list[Selection]])
    for part, name in (("training", "debian"), ("held-out", "debian-held-out")):
        directory = output_directory / name
        if (directory / "meta.csv").exists():
            continue
        jobs = list(_list_recordings(selections[part], cache_directory))
        row_lists = parallel_map(partial(_write_recording, directory), jobs)
        write_table(directory, [row for rows in row_lists for row in rows])
