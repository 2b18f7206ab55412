"""Resolving the input files of `classify`, and the output path of each file's timeline."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_asc.audio.discovery import ErrorHandler, find_audio_files
from edge_asc.batch.timeline import TRACK_SUFFIX
from edge_asc.history.plot import PLOT_SUFFIXES, validate_plot_path
from edge_asc.utils.errors import EdgeAscError


def expand_input_paths(paths: Sequence[Path], on_error: ErrorHandler) -> Iterator[Path]:
    """Yield each file in `paths`, and the audio files under each directory in `paths`.

    Args:
        paths: The command's arguments.
        on_error: Called for `-`, for an unreadable directory, and for one without audio files.
    """
    for path in paths:
        if str(path) == "-":
            remedy = "for a pipe, use edge-asc listen --input -"
            on_error(EdgeAscError("classify reads files", remedy))
        elif not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise PermissionError)
            yield path
        else:
            files = find_audio_files(path, on_error)
            if not files:
                remedy = "name a recording or its directory"
                on_error(EdgeAscError(f"{path} contains no audio files", remedy))
            yield from files


def resolve_timeline_paths(
    output: Path, input_paths: Sequence[Path], files: Sequence[Path]
) -> dict[Path, Path]:
    """Return the output path of each file's timeline.

    Args:
        output: A directory for label tracks, or the label track or plot of a single recording. A
            path without a suffix is taken to be a directory.
        input_paths: The command's arguments. An output directory mirrors the tree under their
            deepest common directory.
        files: The result of `expand_input_paths`.

    Raises:
        EdgeAscError: `output` has an unsupported suffix, or is one file for several recordings.
    """
    if output.is_dir() or not output.suffix:
        return _mirror_directory_tree(output, input_paths, files)
    if output.suffix.lower() not in (TRACK_SUFFIX, *PLOT_SUFFIXES):
        raise EdgeAscError(
            f"cannot save as {output}",
            "end it in .txt, .png, .svg, .pdf or .csv, or create it as a directory",
        )
    if len(files) > 1:
        raise EdgeAscError(
            f"{output} can store only one recording's timeline",
            "give -o a directory, or a .csv file",
        )
    if output.suffix.lower() != TRACK_SUFFIX:
        validate_plot_path(output)
    return dict.fromkeys(files, output)


def _mirror_directory_tree(
    output_directory: Path, input_paths: Sequence[Path], files: Sequence[Path]
) -> dict[Path, Path]:
    """Map each file to a label track at the same relative path under `output_directory`.

    Files that differ only by their suffix keep it, as in `walk.wav.txt` and `walk.mp3.txt`.
    """
    input_directories = [path if path.is_dir() else path.parent for path in input_paths]
    # Unlike Path.resolve, abspath does not follow symbolic links, which matches relpath below.
    absolute_directories = [os.path.abspath(path) for path in input_directories]  # noqa: PTH100
    common_directory = os.path.commonpath(absolute_directories)
    stem_counts = Counter(file.with_suffix("") for file in set(files))
    track_paths = {}
    for file in files:
        stem_path = file.with_suffix("")
        # Recordings that differ only by suffix keep it, as in day.wav.txt and day.mp3.txt.
        base_path = file if stem_counts[stem_path] > 1 else stem_path
        relative_path = os.path.relpath(base_path, common_directory)
        track_paths[file] = output_directory / (relative_path + TRACK_SUFFIX)
    return track_paths
