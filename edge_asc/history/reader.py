"""Streams the entries of log files, optionally restricted to a time range."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from io import BufferedIOBase
from math import inf
from pathlib import Path

from more_itertools import split_after

from edge_asc.history.schema import (
    LogEntry,
    SceneEntry,
    is_blank_or_comment,
    parse_entry,
    validate_log_header,
)
from edge_asc.history.times import SECONDS_PER_DAY
from edge_asc.utils.errors import EdgeAscError, log_warning

_CHUNK_BYTES = 1 << 20
_GZIP_FIRST_BYTE = b"\x1f"
_DATE_LENGTH = len("2027-01-31")
_MONTH_PREFIX_LENGTH = len("2027-01-")
# Covers the offset of the writer's time zone from UTC, plus the duration of one entry.
_DATE_MARGIN = timedelta(days=2)
# A range up to this long, with its margins, touches at most two calendar months.
_MAX_TWO_MONTH_RANGE_SECONDS = 20 * SECONDS_PER_DAY


def read_logs(
    paths: Sequence[Path], since: float = -inf, until: float = inf
) -> Iterator[Iterator[LogEntry]]:
    """Read several logs with `read_log`, and omit from each what it repeats of an earlier one.

    A log may be a full or partial copy of another, such as a backup.

    Yields:
        The entries of each log, which the caller must consume before it requests the next log.
    """
    if len(paths) == 1:
        yield read_log(paths[0], since, until)
        return
    earlier_hashes: set[int] = set()
    for path in paths:
        yield _drop_repeated_entries(read_log(path, since, until), earlier_hashes)


def read_log(path: Path, since: float = -inf, until: float = inf) -> Iterator[LogEntry]:
    """Read the entries that overlap a time range. Malformed lines are counted in one warning.

    Args:
        path: A plain or gzipped log, a pipe, or "-" for standard input.
        since: Unix time of the start of the range.
        until: Unix time of the end of the range.

    Yields:
        The entries in file order, cropped to the range.

    Raises:
        EdgeAscError: If the file is unreadable, is not a log, or is a damaged gzip file.
    """
    malformed_count = 0
    for lines in _read_line_batches(path, since, until):
        for line in lines:
            entry = parse_entry(line)
            if entry is None:
                if not is_blank_or_comment(line):
                    malformed_count += 1
            elif since <= entry.start < entry.end <= until:
                yield entry
            else:
                start = max(entry.start, since)
                end = min(entry.end, until)
                if start < end:
                    yield entry.crop(start, end)
    if malformed_count:
        log_warning(f"{path}: damaged lines left out: {malformed_count}")


def _drop_repeated_entries(
    entries: Iterable[LogEntry], earlier_hashes: set[int]
) -> Iterator[LogEntry]:
    """Yield the entries that no earlier log has, and then add them to `earlier_hashes`.

    A scene entry is compared together with the sound entries that were written with it, because
    the logs of two rooms can have an identical sound entry by chance.
    """
    new_hashes = []
    for group in split_after(entries, lambda entry: isinstance(entry, SceneEntry)):
        group_hash = hash(repr(group))
        if group_hash not in earlier_hashes:
            new_hashes.append(group_hash)
            yield from group
    earlier_hashes.update(new_hashes)


def _read_line_batches(path: Path, since: float, until: float) -> Iterator[list[bytes]]:
    """Open the log, decompressing it if necessary, and yield its candidate lines."""
    import gzip
    import zlib

    source_path = Path("/dev/stdin") if str(path) == "-" else path
    try:
        with source_path.open("rb") as file:
            is_gzipped = file.peek(1).startswith(_GZIP_FIRST_BYTE)
            stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
            yield from _filter_lines_by_date(stream, path, since, until)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise EdgeAscError(f"{path} is a damaged gzip file", "copy it again") from error
    except OSError as error:
        remedy = "run this with sudo" if isinstance(error, PermissionError) else "name a log file"
        raise EdgeAscError(f"cannot read {path}: {error.strerror}", remedy) from error


def _filter_lines_by_date(
    stream: BufferedIOBase, path: Path, since: float, until: float
) -> Iterator[list[bytes]]:
    """Yield, for each chunk, the lines whose date prefix is near the range, without parsing them.

    The whole stream is scanned, because a clock adjustment can leave the lines unsorted.
    """
    first_date = b"" if since == -inf else _encode_date_bound(since, -_DATE_MARGIN)
    last_date = b"\xff" if until == inf else _encode_date_bound(until, _DATE_MARGIN)
    first_month = first_date[:_MONTH_PREFIX_LENGTH]
    last_month = last_date[:_MONTH_PREFIX_LENGTH]
    is_long_range = until - since > _MAX_TWO_MONTH_RANGE_SECONDS

    chunk = stream.read(_CHUNK_BYTES)
    validate_log_header(chunk, path)
    while chunk:
        chunk += stream.readline(_CHUNK_BYTES)  # Complete the last line.
        # Skipping the chunks that mention neither month makes one day of a long log fast.
        if is_long_range or first_month in chunk or last_month in chunk:
            lines = chunk.splitlines()
            yield [line for line in lines if first_date <= line[:_DATE_LENGTH] <= last_date]
        chunk = stream.read(_CHUNK_BYTES)


def _encode_date_bound(unix_time: float, margin: timedelta) -> bytes:
    """Return the UTC date of `unix_time` + `margin` as b"YYYY-MM-DD", to compare with lines.

    Lines start with a local date, so the signed `margin` widens the search to any time zone.
    """
    moment = datetime.fromtimestamp(unix_time, UTC) + margin
    return moment.date().isoformat().encode()
