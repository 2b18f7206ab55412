"""User-facing errors and log messages."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_asc.utils.text import escape_unprintable

LOGGER = logging.getLogger("edge_asc")


class EdgeAscError(Exception):
    """Bad input or a missing prerequisite. `str()` gives one line: "cause; remedy".

    Attributes:
        cause: What went wrong.
        remedy: What the user can do about it. May be empty.
    """

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}" if self.remedy else self.cause


class NonFiniteAudioError(EdgeAscError):
    """The samples contain NaN, infinity, or values that would overflow the spectrum."""


class TooShortError(EdgeAscError):
    """The audio ended before one segment was complete."""

    def __init__(self, segment_seconds: float) -> None:
        super().__init__("the audio is too short", f"give at least {segment_seconds:.3g} s")


class WriteError(EdgeAscError):
    """A file could not be written.

    Args:
        path: The file.
        error: The underlying error.
        kept: A phrase that tells the user which data survives. By default, the message says that
            the earlier file is kept, if there is one.
    """

    def __init__(self, path: Path, error: OSError, kept: str = "") -> None:
        if not kept and os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
            kept = "the earlier file is kept"
        cause = f"cannot write {path}: {error.strerror or error}"
        if kept:
            cause += f" ({kept})"
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
        remedy = "make room on that disk" if is_disk_full else "choose a path that you can write to"
        super().__init__(cause, remedy)
        self.path = path
        self.error = error
        self.args = (path, error, kept)  # Unpickling passes `args` to the constructor.


def log_warning(message: object) -> None:
    """Log a warning, with control characters escaped."""
    LOGGER.warning(escape_unprintable(message))


def log_info(message: object) -> None:
    """Log a status message, with control characters escaped. Only `listen` and `record` show it."""
    LOGGER.info(escape_unprintable(message))


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix the cause of any EdgeAscError from the block with `subject`, such as a path."""
    try:
        yield
    except EdgeAscError as error:
        raise EdgeAscError(f"{subject}: {error.cause}", error.remedy) from error


@contextmanager
def translate_errors(
    exception_types: type[Exception] | tuple[type[Exception], ...], cause: str, remedy: str = ""
) -> Iterator[None]:
    """Convert exceptions from the block to EdgeAscError. An EdgeAscError passes unchanged.

    Args:
        exception_types: The exceptions to convert. Callers of parsers pass `Exception`, because a
            damaged file can make a parser raise any type.
        cause: The new error's cause. If it ends in a colon, the original message is appended.
        remedy: The new error's remedy.
    """
    try:
        yield
    except EdgeAscError:
        raise
    except exception_types as error:
        if cause.endswith(":"):
            cause += f" {getattr(error, 'strerror', None) or error}"
        raise EdgeAscError(cause, remedy) from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an EdgeAscError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EdgeAscError(
            f"{error.name} is not installed",
            f"in the edge-asc checkout, run: pip install '.[{extra}]'",
        ) from error
