"""Overwrite protection and atomic writes."""

import errno
import os
import pickle
import stat

import pytest

from edge_asc.utils.atomic import atomic_write, write_file_atomically
from edge_asc.utils.errors import EdgeAscError, WriteError
from edge_asc.utils.outputs import OutputFile


def write_output(path, content="new", kind="timeline", **options):
    with OutputFile(path, kind, **options).guard_write():
        write_file_atomically(path, content)


def test_output_file_replaces_its_own_unedited_output_but_not_a_copy(tmp_path):
    write_output(tmp_path / "a.txt", "one")
    write_output(tmp_path / "a.txt", "two")
    (tmp_path / "backup.txt").write_text("two")
    with pytest.raises(EdgeAscError, match="--force"):
        write_output(tmp_path / "backup.txt", "three")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"two"}


@pytest.mark.parametrize("case", ["edited", "another kind", "an input", "read-only"])
def test_output_file_requires_force_for_any_other_file(tmp_path, case):
    path = tmp_path / "a.txt"
    write_output(path, f"old, {case}", kind="model" if case == "another kind" else "timeline")
    if case == "edited":
        path.write_text("corrected")
    if case == "read-only":
        path.chmod(0o444)
    (tmp_path / "alias").symlink_to(path)
    inputs = [None, tmp_path / ("alias" if case == "an input" else "absent")]
    original_text = path.read_text()
    with pytest.raises(EdgeAscError, match=r"a\.txt .*--force"):
        write_output(path, inputs=inputs)
    assert path.read_text() == original_text
    write_output(path, inputs=inputs, force=True)
    assert path.read_text() == "new"


def test_guard_write_rejects_a_file_created_after_the_first_check(tmp_path):
    output = OutputFile(tmp_path / "a.txt", "timeline")
    output.path.write_text("typed meanwhile")
    with pytest.raises(EdgeAscError, match="--force"), output.guard_write():
        pass


def test_output_file_replaces_an_empty_file_but_never_a_directory(tmp_path):
    (tmp_path / "a.txt").touch()
    write_output(tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "new"
    with pytest.raises(EdgeAscError, match="is a directory"):
        write_output(tmp_path, force=True)


def test_atomic_write_preserves_a_symlink_and_the_file_mode(tmp_path):
    target = tmp_path / "target"
    link = tmp_path / "link.txt"
    link.symlink_to(target)
    write_output(link, "one")
    target.chmod(0o640)
    with atomic_write(link) as temporary_path:
        assert (
            temporary_path.suffix == ".txt" and stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
        )
        temporary_path.write_text("two")
    assert link.is_symlink() and target.read_text() == "two"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_atomic_write_writes_a_pipe_in_place(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_output(pipe)
        assert pipe.is_fifo() and reader.read() == "new"


def test_write_error_names_the_file_and_what_was_kept(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(WriteError) as raised, atomic_write(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert str(pickle.loads(pickle.dumps(raised.value))) == (
        f"cannot write {path}: No space left on device (the earlier file is kept); "
        "make room on that disk"
    )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
