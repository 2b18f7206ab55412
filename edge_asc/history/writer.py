"""Appends whole lines to a log file, under an exclusive lock."""

import fcntl
import os
from io import FileIO
from pathlib import Path

from edge_asc.history.schema import HEADER_SEARCH_BYTES, LOG_HEADER, validate_log_header
from edge_asc.utils.errors import translate_errors


def open_locked_log(path: Path) -> FileIO:
    """Open or create a log for appending. Closing the returned file releases the lock.

    Raises:
        EdgeAscError: If the file is not a log, or another process has locked it.
        OSError: If the file cannot be opened.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = FileIO(path, "a+")
    try:
        validate_log_header(os.pread(file.fileno(), HEADER_SEARCH_BYTES, 0), path)
        cause = f"another listener or classify command logs to {path}"
        with translate_errors(BlockingIOError, cause, "name a new file"):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException:
        file.close()
        raise
    return file


def append_log_lines(file: FileIO, lines: bytes) -> None:
    """Append all of `lines` and sync them to the disk. An empty file gets the header first.

    Raises:
        OSError: If the write fails. The file is then truncated to its previous size.
    """
    original_size = file.seek(0, os.SEEK_END)
    if original_size == 0:
        prefix = LOG_HEADER
    elif os.pread(file.fileno(), 1, original_size - 1) != b"\n":
        prefix = b"\n"  # Ends a line that a power cut truncated.
    else:
        prefix = b""
    remaining = memoryview(prefix + lines)
    try:
        while remaining:
            written_bytes = file.write(remaining)
            remaining = remaining[written_bytes:]
        os.fsync(file.fileno())
    except OSError:
        if file.tell() > original_size:
            file.truncate(original_size)
        raise
