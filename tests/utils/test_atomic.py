"""Atomic writes of one file and of a set of files, under failures and signals."""

import signal
import stat
import subprocess
import sys
import textwrap

import pytest

from edge_asc.utils.atomic import atomic_write, write_files_atomically
from edge_asc.utils.errors import WriteError

PREAMBLE = """
import os, resource, signal, time
from pathlib import Path
from edge_asc.utils import parallel
from edge_asc.utils.atomic import atomic_write, write_files_atomically
"""


def run_script(source, directory):
    script = directory.parent / "script.py"
    script.write_text(PREAMBLE + textwrap.dedent(source))
    # Capturing the output also waits for the worker processes, which inherit the pipes.
    return subprocess.run(
        [sys.executable, script], cwd=directory, capture_output=True, text=True, timeout=120
    )


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "output"
    directory.mkdir()
    for name in "ab":
        (directory / name).write_text("old")
    return directory


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGHUP])
def test_stop_signal_deletes_temporary_files(directory, stop_signal):
    source = f"""
        signal.signal({stop_signal:d}, signal.SIG_DFL)
        with atomic_write(Path("a")) as first, atomic_write(Path("c")):
            first.write_text("new")
            signal.raise_signal({stop_signal:d})
    """
    assert run_script(source, directory).returncode == -stop_signal
    assert read_directory(directory) == {"a": "old", "b": "old"}


def test_workers_delete_temporary_files_when_the_parent_is_killed(directory):
    source = """
        def write_until_stopped(job):
            name, parent_id = job
            with atomic_write(Path(name)):
                if name == "a":
                    os.kill(parent_id, signal.SIGKILL)
                time.sleep(100)

        if __name__ == "__main__":
            parallel.count_usable_cores = lambda: 2
            list(parallel.parallel_map(write_until_stopped, [(n, os.getpid()) for n in "ab"]))
    """
    assert run_script(source, directory).returncode == -signal.SIGKILL
    assert read_directory(directory) == {"a": "old", "b": "old"}


def test_full_disk_keeps_every_file_of_a_set(directory):
    source = """
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        write_files_atomically({Path("a"): "new", Path("c"): "new", Path("b"): bytes(1000)})
    """
    assert "cannot write b: File too large" in run_script(source, directory).stderr
    assert read_directory(directory) == {"a": "old", "b": "old"}


def test_sigterm_between_renames_completes_the_set(directory):
    source = """
        replace = Path.replace
        Path.replace = lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGTERM))
        write_files_atomically({Path("a"): "new", Path("b"): b"new"})
    """
    assert run_script(source, directory).returncode == -signal.SIGTERM
    assert read_directory(directory) == {"a": "new", "b": "new"}


def test_directory_among_the_targets_keeps_the_other_files(directory):
    with pytest.raises(WriteError, match="Is a directory"):
        write_files_atomically({directory / "a": "new", directory.parent: "new"})
    assert read_directory(directory) == {"a": "old", "b": "old"}


def test_private_file_has_mode_0600_and_handlers_are_restored(directory):
    handler = signal.getsignal(signal.SIGTERM)
    with atomic_write(directory / "c", is_private=True):
        pass
    assert stat.S_IMODE((directory / "c").stat().st_mode) == 0o600
    assert signal.getsignal(signal.SIGTERM) == handler


def test_broken_pipe_of_another_stream_is_not_a_write_error(directory):
    with pytest.raises(BrokenPipeError), atomic_write(directory / "a"):
        raise BrokenPipeError
