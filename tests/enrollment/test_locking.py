"""The lock that excludes other writers of a model file."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from edge_asc import EdgeAscError
from edge_asc.enrollment.locking import lock_model_file
from edge_asc.utils.atomic import write_file_atomically

NOBODY_UID = 65534
HOLD_LOCK_SCRIPT = """
import pathlib, sys
from edge_asc.enrollment.locking import lock_model_file
with lock_model_file(pathlib.Path(sys.argv[1]), 0):
    print("locked", flush=True)
    sys.stdin.read()
"""


@contextmanager
def switch_user(user_id):
    os.seteuid(user_id)
    try:
        yield
    finally:
        os.seteuid(0)


def assert_locked(path):
    with pytest.raises(EdgeAscError, match="another command"), lock_model_file(path, 0):
        pass


def test_lock_survives_creation_and_atomic_replacement_and_leaves_no_file(tmp_path):
    path = tmp_path / "new" / "model.tflite"
    with lock_model_file(path, 0):
        for content in ("created", "replaced"):
            write_file_atomically(path, content)
            assert_locked(path)
    with lock_model_file(path, 0):
        assert list(path.parent.iterdir()) == [path]


def test_lock_covers_a_symbolic_link_from_another_directory(tmp_path):
    path = tmp_path / "models" / "model.tflite"
    link_path = tmp_path / "link.tflite"
    link_path.symlink_to(path)
    with lock_model_file(path, 0):
        assert_locked(link_path)


def test_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    path = tmp_path / "model.tflite"
    command = [sys.executable, "-c", HOLD_LOCK_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        assert_locked(path)
        holder.kill()
    with lock_model_file(path, 0):
        assert_locked(path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_lock_held_by_root_excludes_the_service_user_and_is_then_available_to_it():
    # The parents of `tmp_path` are private to root.
    with tempfile.TemporaryDirectory() as state_directory:
        os.chown(state_directory, NOBODY_UID, -1)
        path = Path(state_directory) / "model.tflite"
        with lock_model_file(path, 0), switch_user(NOBODY_UID):
            assert_locked(path)
        with switch_user(NOBODY_UID), lock_model_file(path, 0):
            assert_locked(path)


def test_lock_reports_a_directory_that_cannot_be_created(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(EdgeAscError, match="cannot write"),
        lock_model_file(tmp_path / "file" / "model.tflite", 0),
    ):
        pass
