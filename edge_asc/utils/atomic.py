"""Atomic file writes: after a kill, power cut or full disk, the old or the new file is intact."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from edge_asc.utils.errors import WriteError
from edge_asc.utils.signals import defer_stop_signals, handle_fatal_signals

_DEFAULT_MODE = 0o666
_OWNER_ONLY_MODE = 0o600

# The temporary files of this process. A forked child must not delete those of its parent.
_temporary_paths: set[Path] = set()
os.register_at_fork(after_in_child=_temporary_paths.clear)


class _StagedFile(NamedTuple):
    """A temporary file that will replace `target`, whose status was `previous_stat`."""

    temporary_path: Path
    target: Path
    previous_stat: os.stat_result | None

    def sync(self) -> None:
        """Copy the owner and mode of the replaced file, and flush the content to the disk."""
        with self.temporary_path.open("rb") as file:
            if self.previous_stat:
                _copy_owner_and_mode(self.previous_stat, file.fileno())
            os.fsync(file.fileno())

    def commit(self) -> None:
        """Replace the target."""
        self.temporary_path.replace(self.target)


@contextmanager
def atomic_write(path: Path, is_private: bool = False) -> Iterator[Path]:
    """Provide a temporary file that replaces `path` if the block succeeds.

    Symbolic links are followed, missing parent directories are created, and a replaced file keeps
    its mode and owner. An exception, SIGTERM or SIGHUP deletes the temporary file.

    Args:
        path: The destination.
        is_private: Whether a new file gets mode 0600 instead of the umask's default.

    Yields:
        A temporary path with the suffix of `path`, or `path` itself if it is a pipe or a device.

    Raises:
        WriteError: An OSError occurred, here or inside the block. A BrokenPipeError from the block
            passes unchanged unless `path` is a pipe, because it belongs to another stream.
    """
    with _translate_write_errors(path):
        if _is_special_file(path):
            yield path
            return
        with _stage_file(path, is_private) as staged_file:
            yield staged_file.temporary_path
            staged_file.sync()
            staged_file.commit()


def write_file_atomically(path: Path, content: bytes | str) -> None:
    """Write `content` to `path` with `atomic_write`. Text is encoded as UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(_encode_content(content))


def write_files_atomically(content_by_path: Mapping[Path, bytes | str]) -> None:
    """Write several files, so that a full disk or a stop signal leaves all old or all new.

    Every file is complete on the disk before the first is renamed, and stop signals are deferred
    until the last has been. Only SIGKILL or a power cut between two renames can mix the two sets.

    Args:
        content_by_path: The content of each file. Text is encoded as UTF-8.

    Raises:
        WriteError: A file cannot be written.
    """
    with ExitStack() as stack:
        staged_files = {}
        for path, content in content_by_path.items():
            with _translate_write_errors(path):
                if _is_special_file(path):
                    path.write_bytes(_encode_content(content))
                    continue
                staged_file = stack.enter_context(_stage_file(path, is_private=False))
                staged_file.temporary_path.write_bytes(_encode_content(content))
                staged_file.sync()
                staged_files[path] = staged_file
        with defer_stop_signals():
            for path, staged_file in staged_files.items():
                with _translate_write_errors(path):
                    staged_file.commit()


def delete_temporary_files() -> None:
    """Delete the files of every thread's unfinished writes, before an exit that does not unwind."""
    for temporary_path in tuple(_temporary_paths):
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def _stage_file(path: Path, is_private: bool) -> Iterator[_StagedFile]:
    """Create an empty temporary file beside `path`, and delete it unless it is committed."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_name = f".{target.stem[:40]}.{os.urandom(4).hex()}.part{path.suffix}"
    temporary_path = target.with_name(temporary_name)
    previous_stat = target.stat() if target.exists() else None
    mode = _OWNER_ONLY_MODE if previous_stat or is_private else _DEFAULT_MODE
    with handle_fatal_signals(delete_temporary_files):
        try:
            _temporary_paths.add(temporary_path)
            temporary_path.touch(mode, exist_ok=False)
            yield _StagedFile(temporary_path, target, previous_stat)
        finally:
            temporary_path.unlink(missing_ok=True)
            _temporary_paths.discard(temporary_path)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to WriteError, except a broken pipe that cannot be `path`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) and not _is_special_file(path):
            raise
        raise WriteError(path, error) from error


def _is_special_file(path: Path) -> bool:
    """Return whether `path` exists and is not a regular file, as for a pipe or a device."""
    return path.exists() and not path.is_file()


def _encode_content(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _copy_owner_and_mode(source_stat: os.stat_result, descriptor: int) -> None:
    """Copy the owner and the permissions to an open file. Failures are ignored."""
    with suppress(OSError):  # Only root can change a file's owner.
        os.fchown(descriptor, source_stat.st_uid, source_stat.st_gid)
    with suppress(OSError):  # FAT file systems have no modes.
        os.fchmod(descriptor, stat.S_IMODE(source_stat.st_mode))
