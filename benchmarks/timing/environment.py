"""Import paths and cached libraries for the child interpreters that benchmarks start."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

CACHE_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def install_libraries(directory: Path, pip_arguments: Sequence[str]) -> Path:
    """Install libraries into a directory with pip, unless the directory already exists.

    Args:
        directory: The install target. It appears atomically, so it is never incomplete.
        pip_arguments: Options and requirements for `pip install`.

    Returns:
        `directory`, for use in `PYTHONPATH`.

    Raises:
        subprocess.CalledProcessError: If pip fails.
    """
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        target = Path(temporary_directory, "site")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={target}"]
        subprocess.run([*pip, *pip_arguments], check=True)
        if not directory.exists():  # A concurrent process may have finished first.
            target.rename(directory)
    return directory


@contextmanager
def expose_packages(*package_names: str) -> Iterator[Path]:
    """Yield a temporary directory for `PYTHONPATH` that links to the named packages only.

    The directory that contains a package would also expose everything next to it.
    """
    with tempfile.TemporaryDirectory() as directory:
        for name in package_names:
            package_directory = Path(import_module(name).__path__[0]).resolve()
            Path(directory, name).symlink_to(package_directory)
        yield Path(directory)
