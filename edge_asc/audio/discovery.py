"""Recursive search of a directory for audio and video files, by file name suffix."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from edge_asc.utils.errors import EdgeAscError, log_warning
from edge_asc.utils.text import format_truncated_list

AUDIO_SUFFIXES = (
    ".wav", ".wave", ".bwf", ".w64", ".rf64", ".flac", ".mp3", ".mp2", ".ogg", ".oga", ".opus",
    ".spx", ".m4a", ".m4b", ".aac", ".ac3", ".eac3", ".aif", ".aiff", ".aifc", ".au", ".snd",
    ".caf", ".wma", ".wv", ".ape", ".tta", ".amr", ".awb", ".mka", ".weba", ".3ga",
    # Video containers, whose audio track is used.
    ".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".ogv", ".avi", ".ts", ".mts",
    ".m2ts", ".mpg", ".mpeg", ".vob", ".flv", ".wmv", ".asf", ".mxf", ".dav",
)  # fmt: skip

ErrorHandler = Callable[[EdgeAscError], None]


class DirectoryContents(NamedTuple):
    """The files under a directory, sorted by path.

    Attributes:
        recordings: The files with one of `AUDIO_SUFFIXES`, in any letter case.
        other_files: All other files.
    """

    recordings: list[Path]
    other_files: list[Path]


def scan_directory(directory: Path, on_error: ErrorHandler | None = None) -> DirectoryContents:
    """List the files under a directory. Hidden entries are skipped, and symbolic links followed.

    Args:
        directory: The root of the search.
        on_error: If given, receives the error for each directory that cannot be listed.

    Returns:
        The recordings and the other files.

    Raises:
        EdgeAscError: A directory cannot be listed, and `on_error` is None.
    """

    def handle_walk_error(cause: OSError) -> None:
        error = EdgeAscError(
            f"cannot list {cause.filename}: {cause.strerror}", "check its permissions"
        )
        if on_error is None:
            raise error from cause
        on_error(error)

    recordings = []
    other_files = []
    walk = os.walk(directory, onerror=handle_walk_error, followlinks=True)
    for parent_name, subdirectory_names, file_names in walk:
        parent = Path(parent_name)
        # Following a link to an ancestor would loop forever.
        ancestors = {path.resolve() for path in (parent, *parent.parents)}
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and (parent / name).resolve() not in ancestors
        ]
        for name in file_names:
            if name.startswith("."):
                continue
            if name.lower().endswith(AUDIO_SUFFIXES):
                recordings.append(parent / name)
            else:
                other_files.append(parent / name)
    return DirectoryContents(recordings=sorted(recordings), other_files=sorted(other_files))


def log_skipped_files(directory: Path, skipped_files: Sequence[Path]) -> None:
    """Log one warning that counts `skipped_files`, if any, named relative to `directory`."""
    if not skipped_files:
        return
    count = "1 file" if len(skipped_files) == 1 else f"{len(skipped_files):,} files"
    names = format_truncated_list([os.path.relpath(path, directory) for path in skipped_files])
    log_warning(f"{directory}: left out {count} not named as audio or video: {names}")


def find_audio_files(directory: Path, on_error: ErrorHandler | None = None) -> list[Path]:
    """Return the recordings that `scan_directory` finds, and log a warning about other files."""
    contents = scan_directory(directory, on_error)
    log_skipped_files(directory, contents.other_files)
    return contents.recordings
