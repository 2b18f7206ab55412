"""The lock that a process holds from reading a model file until it has written the changed one.

It is an advisory flock(2) on the file's directory. Unlike the file, the directory exists before
the first write, and keeps its inode when the file is replaced atomically. Unlike a separate lock
file, it needs no ownership or cleanup: every user who can read the directory can take the lock,
and the kernel releases it when its holder exits or is killed.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic, sleep

from edge_asc.utils.errors import EdgeAscError, WriteError, log_warning

_POLL_SECONDS = 0.05
_WARNING_DELAY_SECONDS = 3.0


@contextmanager
def lock_model_file(model_path: Path, timeout_seconds: float) -> Iterator[None]:
    """Exclude every other writer of `model_path`, in any thread or process, during the block.

    The lock is not reentrant. Readers need no lock, because each write is atomic.

    Args:
        model_path: The model file, which need not exist. Symbolic links are followed, and missing
            parent directories are created.
        timeout_seconds: How long to wait for another writer. It may be infinite.

    Raises:
        EdgeAscError: If the directory cannot be opened, or the timeout expires.
    """
    directory = Path(os.path.realpath(model_path)).parent
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            is_locked = _acquire_lock(descriptor, min(timeout_seconds, _WARNING_DELAY_SECONDS))
            if not is_locked:
                log_warning(f"Waiting for another command that is changing a model in {directory}")
                is_locked = _acquire_lock(descriptor, timeout_seconds - _WARNING_DELAY_SECONDS)
        except OSError as error:
            raise WriteError(model_path, error) from error
        if not is_locked:
            cause = f"another command is changing a model in {directory}"
            raise EdgeAscError(cause, "try again when it has finished")
        yield


def _acquire_lock(descriptor: int, timeout_seconds: float) -> bool:
    """Lock `descriptor` exclusively, and return False if the timeout expires first."""
    deadline = monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if monotonic() >= deadline:
                return False
            sleep(_POLL_SECONDS)
        else:
            return True
