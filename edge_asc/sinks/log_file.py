"""Appends to the history log on disk, surviving rotation, full disks and power cuts."""

import errno
import os
from collections import deque
from contextlib import suppress
from io import FileIO
from pathlib import Path

from edge_asc.history.writer import append_log_lines, open_locked_log
from edge_asc.utils.errors import EdgeAscError, WriteError, log_warning

_MAX_PENDING_WRITES = 2000  # about a day's entries, held in memory while the disk is full
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LogFile:
    """Appends whole lines and syncs them to disk. It holds an exclusive lock on the file."""

    def __init__(self, path: Path) -> None:
        """Open or create the log. A full disk is only a warning.

        Raises:
            EdgeAscError: If `path` is not a log, is locked by another process, or is not writable.
        """
        self._path = path
        self._is_failing = False
        self._file: FileIO | None = None
        self._pending: deque[bytes] = deque(maxlen=_MAX_PENDING_WRITES)
        try:
            self._write_pending()
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise WriteError(path, error) from error
            self._warn_once(error)

    def append(self, lines: bytes) -> None:
        """Write whole lines. A failed write is logged, and retried at the next call."""
        self._pending.append(lines)
        try:
            self._write_pending()
        except (OSError, EdgeAscError) as error:
            self._warn_once(error)
            return
        if self._is_failing:
            self._is_failing = False
            log_warning(f"Writing to {self._path} again")

    def _get_locked_file(self) -> FileIO:
        """Return the file that is at the path now, reopening it if the log was rotated."""
        with suppress(FileNotFoundError):
            if self._file and os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
                return self._file
        # Dropping the previous file closes it, and releases its lock.
        self._file = open_locked_log(self._path)
        return self._file

    def _write_pending(self) -> None:
        """Write all pending lines, or on an error none of them."""
        append_log_lines(self._get_locked_file(), b"".join(self._pending))
        self._pending.clear()

    def _warn_once(self, error: OSError | EdgeAscError) -> None:
        """Log `error` unless a failure was already logged since the last successful write."""
        if not self._is_failing:
            self._is_failing = True
            message = WriteError(self._path, error) if isinstance(error, OSError) else error
            log_warning(f"{message}. Listening continues.")
