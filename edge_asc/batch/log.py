"""Appending to the history log of `classify --log`, in which each moment is counted only once."""

import hashlib
import os
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from edge_asc.batch.runner import ClassificationResult
from edge_asc.history.reader import read_log
from edge_asc.history.schema import format_recording_comment, parse_recording_id
from edge_asc.history.totals import Totals
from edge_asc.history.writer import append_log_lines, open_locked_log
from edge_asc.utils.errors import EdgeAscError, WriteError, log_warning, translate_errors
from edge_asc.utils.signals import defer_stop_signals
from edge_asc.utils.text import format_truncated_list

# Start times are rounded, and a recorder's sample rate drifts.
_OVERLAP_TOLERANCE_SECONDS = 2.0
_ID_PREFIX_BYTES = 1 << 16
_ID_DIGEST_BYTES = 8


class _CoveredInterval(NamedTuple):
    start_time: float  # Unix time.
    end_time: float
    description: str  # What covers the interval, for error messages.


class _ResultLog:
    """An open log, with the recordings and the times that it covers.

    Attributes:
        repeated_files: The recordings that were not appended because the log has them.
    """

    def __init__(self, path: Path, file: FileIO) -> None:
        self.repeated_files: list[Path] = []
        self._path = path
        self._file = file
        with path.open("rb") as lines:
            self._recording_ids = {parse_recording_id(line) for line in lines}
        self._sorted_intervals = [
            _CoveredInterval(start, end, f"a time that {path} already covers")
            for start, end in Totals(read_log(path)).list_covered_intervals()
        ]

    def append_result(self, result: ClassificationResult) -> None:
        """Append a recording's entries, or add it to `repeated_files` if it is already logged.

        Raises:
            EdgeAscError: It has no start time, overlaps a logged time, or cannot be written.
        """
        if result.start_time is None:
            raise EdgeAscError(
                f"{result.file} is left out of the log: neither its header nor its name gives "
                "its start time",
                "name it like 20260601_050000.wav",
            )
        recording_id = _compute_recording_id(result.file)
        if recording_id in self._recording_ids:
            self.repeated_files.append(result.file)
            return
        start_time = result.start_time.timestamp()
        end_time = start_time + result.decision.seconds
        interval = _CoveredInterval(start_time, end_time, str(result.file))
        index = self._find_free_index(interval)
        # The comment comes last, so that it is never in the log without its entries.
        lines = result.log_lines + format_recording_comment(recording_id, result.file.name)
        try:
            with defer_stop_signals():
                append_log_lines(self._file, lines)
        except OSError as error:
            raise WriteError(self._path, error, f"{result.file} is left out") from error
        self._recording_ids.add(recording_id)
        self._sorted_intervals.insert(index, interval)

    def _find_free_index(self, new: _CoveredInterval) -> int:
        """Return the interval's index in time order, or raise EdgeAscError if it overlaps."""
        index = bisect(self._sorted_intervals, new)
        for neighbour in self._sorted_intervals[max(0, index - 1) : index + 1]:
            overlap_start = max(neighbour.start_time, new.start_time)
            overlap_end = min(neighbour.end_time, new.end_time)
            if overlap_end - overlap_start > _OVERLAP_TOLERANCE_SECONDS:
                raise EdgeAscError(
                    f"{new.description} is left out of the log: it overlaps "
                    f"{neighbour.description}",
                    "give each recorder its own log, and check --zone",
                )
        return index


@contextmanager
def open_result_log(path: Path) -> Iterator[Callable[[ClassificationResult], None]]:
    """Open or create a history log, and lock it for the duration of the block.

    Args:
        path: The log file. Its existing lines are never changed.

    Yields:
        A function that appends one recording's entries, unless the log has that recording. It
        raises EdgeAscError, and appends nothing, if the recording has no start time, overlaps a
        time that the log covers, or cannot be written.

    Raises:
        EdgeAscError: `path` is not a log, is locked, or is not writable.
    """
    try:
        file = open_locked_log(path)
    except OSError as error:
        raise WriteError(path, error) from error
    with file:
        log = _ResultLog(path, file)
        yield log.append_result
    if log.repeated_files:
        log_warning(
            f"{path} already has {format_truncated_list(log.repeated_files)}, and keeps those "
            "entries; to log them with other settings, name a new log"
        )


def _compute_recording_id(path: Path) -> str:
    """Return a digest of a file's name, size and first bytes, which moving it does not change."""
    with (
        translate_errors(OSError, f"cannot read {path}:", "classify it again"),
        path.open("rb") as file,
    ):
        description = f"{path.name}/{os.fstat(file.fileno()).st_size}/"
        content = os.fsencode(description) + file.read(_ID_PREFIX_BYTES)
    return hashlib.blake2b(content, digest_size=_ID_DIGEST_BYTES).hexdigest()
