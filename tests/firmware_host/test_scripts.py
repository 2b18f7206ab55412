"""Tests of what the shell scripts do before they modify the system. tests/system runs the rest."""

import os
import re
import subprocess

import pytest

from tests.support.checkout import copy_checkout


def write_stub(path, shell_code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{shell_code}\n")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "my checkout")


@pytest.fixture
def run_script(tmp_path, checkout):
    """A function that runs a script of the checkout, with `tmp_path/bin` first on PATH.

    Every package appears to be missing and apt fails, so a script that gets past its validation
    cannot modify the system.
    """
    stub_directory = tmp_path / "bin"
    for program in ("dpkg-query", "apt-get", "sudo", "ssh"):
        write_stub(stub_directory / program, "exit 1")

    def run_with_stubs(script, *arguments, **options):
        return subprocess.run(
            [checkout / script, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{stub_directory}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            **options,
        )

    return run_with_stubs


def assert_one_line_error(result, pattern):
    assert result.returncode == 1
    assert re.fullmatch(f"Error: .*{pattern}.*\n", result.stderr), result.stderr


def test_install_rejects_32_bit_userland_on_64_bit_kernel(run_script, tmp_path):
    write_stub(tmp_path / "bin/getconf", "echo 32")
    write_stub(tmp_path / "bin/uname", "echo aarch64")
    assert_one_line_error(run_script("firmware_host/install.sh"), "32-bit.*64-bit Raspberry Pi OS")


def test_listen_rejects_32_bit_userland_before_running_uv(run_script, tmp_path):
    write_stub(tmp_path / "bin/getconf", "echo 32")
    write_stub(tmp_path / "bin/dpkg-query", "echo installed")
    write_stub(tmp_path / "bin/uv", "echo uv ran; exit 1")
    assert_one_line_error(run_script("scripts/listen"), "32-bit.*64-bit Raspberry Pi OS")


@pytest.mark.parametrize(
    ("script", "arguments", "pattern"),
    [
        ("install.sh", ["--modle", "m"], "--help"),
        ("install.sh", ["--model"], "--help"),
        ("install.sh", ["--model", ""], "cannot read"),
        ("install.sh", ["--model", "missing.tflite"], "cannot read"),
        ("install.sh", ["--model", "model.onnx"], "not a .tflite"),
        ("bundle.sh", ["--modle", "m"], "not an option"),
        ("bundle.sh", ["--model", "model.onnx"], "not a .tflite"),
        ("bundle.sh", ["--output"], "lacks its value"),
        ("bundle.sh", ["--output", "model.onnx"], "ends in .tar"),
        ("bundle.sh", ["--machine", "armv7l"], "aarch64"),
        ("deploy.sh", [], "name the Pi"),
        ("deploy.sh", ["-p", "22"], "name the Pi"),
        ("deploy.sh", ["pi@127.0.0.1"], "bundle.sh"),
        ("deploy.sh", ["--bundle", "model.onnx", "pi@127.0.0.1"], "not a complete bundle"),
    ],
)
def test_scripts_reject_invalid_arguments_in_one_line(
    run_script, tmp_path, script, arguments, pattern
):
    (tmp_path / "model.onnx").write_bytes(bytes(range(256)))
    assert_one_line_error(run_script(f"firmware_host/{script}", *arguments), pattern)


def test_listen_names_missing_packages_when_apt_fails(run_script):
    result = run_script("scripts/listen")
    assert result.returncode == 1
    assert result.stderr.endswith("apt-get install python3 python3-venv libportaudio2\n")


def test_listen_syncs_runtime_only_and_forwards_arguments_and_stdin(run_script, checkout, tmp_path):
    write_stub(tmp_path / "bin/dpkg-query", "echo installed")
    write_stub(tmp_path / "bin/uv", 'cat; echo uv "$@" "into $UV_PROJECT_ENVIRONMENT"')
    write_stub(checkout / ".venv/bin/edge-asc", 'pwd -P; printf "[%s]" "$@"; cat')

    result = run_script("scripts/listen", "--device", "My $mic *", input="audio")

    assert result.stdout == f"{tmp_path}\n[listen][--device][My $mic *]audio"
    assert result.stderr.startswith("uv sync ")
    assert result.stderr.endswith(f" --extra mqtt into {checkout}/.venv\n")
