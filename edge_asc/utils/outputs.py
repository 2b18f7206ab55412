"""Overwrite protection for output files that the user names.

Without --force, a command replaces only a file that the same command wrote and nobody has edited.
Formats such as label tracks and images cannot hold a signature, so each write stores a digest of
the content in the cache directory, under a hash of the path. A file without that digest is kept.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_asc.utils.errors import EdgeAscError


def get_cache_directory() -> Path:
    """Return edge-asc's directory in the user's cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edge-asc"


class OutputFile:
    """An output path that is safe to write. Create it before the work, so that errors come early.

    Args:
        path: The output file.
        kind: What is written, such as "timeline". It appears in messages and is part of the digest.
        force: Whether to replace any existing file.
        inputs: The files that the command reads. None entries are ignored.

    Raises:
        EdgeAscError: `path` is a directory, or a file that must not be replaced.
    """

    def __init__(
        self, path: Path, kind: str, force: bool = False, inputs: Iterable[Path | None] = ()
    ) -> None:
        self.path = path
        self._kind = kind
        self._force = force
        self._input_paths = [input_path for input_path in inputs if input_path]
        path_hash = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
        self._digest_path = get_cache_directory() / "outputs" / path_hash
        self._check_replaceable()

    @contextmanager
    def guard_write(self) -> Iterator[Path]:
        """Check the path again before the block, and store the file's digest after it.

        Yields:
            The path, which the block should write atomically.

        Raises:
            EdgeAscError: A file that must not be replaced has appeared since the first check.
        """
        self._check_replaceable()
        yield self.path
        if self.path.is_file():
            # Without a digest the output is still valid, but replacing it will need --force.
            with suppress(OSError):
                self._digest_path.parent.mkdir(parents=True, exist_ok=True)
                self._digest_path.write_bytes(self._compute_digest())

    def _check_replaceable(self) -> None:
        """Raise EdgeAscError for a directory or, without `force`, for a file that is protected.

        A file is protected if it is an input, is read-only, or is non-empty and differs from what
        this command last wrote.
        """
        if self.path.is_dir():
            raise EdgeAscError(f"{self.path} is a directory", f"name a file for the {self._kind}")
        if self._force or not self.path.is_file():
            return
        file_stat = self.path.stat()
        if any(path.exists() and path.samefile(self.path) for path in self._input_paths):
            cause = "is an input of this command"
        elif not file_stat.st_mode & stat.S_IWUSR:
            cause = "is read-only"
        elif file_stat.st_size and not self._matches_stored_digest():
            cause = f"exists, and is not an unedited {self._kind} from this command"
        else:
            return
        remedy = "choose another name, or replace it with --force"
        raise EdgeAscError(f"{self.path} {cause}", remedy)

    def _matches_stored_digest(self) -> bool:
        if not self._digest_path.is_file():
            return False
        return self._digest_path.read_bytes() == self._compute_digest()

    def _compute_digest(self) -> bytes:
        """Return the SHA-256 of the output's kind followed by the file's content."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(self._kind.encode())).digest()
