"""Checks the README's commands as an ordinary user, on a Debian that has no Python yet.

Two optional environment variables replace downloads:

- EDGE_ASC_CHECK_PYTHON_DIRECTORY is the prefix of a self-contained Python of the version in
  .python-version. Without it, uv downloads one from GitHub.
- EDGE_ASC_CHECK_UV_CACHE is a uv cache directory to reuse. The container's user owns it while the
  check runs, and its owner is restored afterwards.

EDGE_ASC_CHECK_PYTEST_OPTIONS holds options for scripts/test, such as --quick.
"""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.checkout import CHECKOUT
from tests.support.debian import SUITES, boot_container
from tests.support.processes import parse_json_lines
from tests.support.signals import generate_noise, write_wav

PYTHON_DIRECTORY = os.environ.get("EDGE_ASC_CHECK_PYTHON_DIRECTORY")
CONTAINER_UV_CACHE = "/srv/uv-cache"


@pytest.fixture(scope="module")
def uv_cache_directory(tmp_path_factory):
    """The host directory that the containers share as their uv cache."""
    directory = Path(os.environ.get("EDGE_ASC_CHECK_UV_CACHE") or tmp_path_factory.mktemp("uv"))
    directory.mkdir(parents=True, exist_ok=True)
    status = directory.stat()
    yield directory.resolve()
    subprocess.run(["chown", "-R", f"{status.st_uid}:{status.st_gid}", directory], check=True)


@pytest.fixture(scope="module", params=SUITES)
def laptop(request, uv_cache_directory, tmp_path_factory):
    """A container in which the user `pi` has noise.wav and a clone of the last commit."""
    mounts = [
        f"--bind-ro={CHECKOUT}/.git:/srv/edge-asc.git",
        f"--bind={uv_cache_directory}:{CONTAINER_UV_CACHE}",
    ]
    if PYTHON_DIRECTORY:
        # Mounted at its own path, which may be compiled into the interpreter.
        mounts.append(f"--bind-ro={PYTHON_DIRECTORY}")

    root = tmp_path_factory.mktemp("fresh") / "laptop"
    with boot_container(request.param, root, *mounts) as container:
        (root / "etc/profile.d/uv.sh").write_text(f"export UV_CACHE_DIR={CONTAINER_UV_CACHE}\n")
        container.run_script(f"chown -R pi: {CONTAINER_UV_CACHE}")
        if PYTHON_DIRECTORY:
            # Only the versioned name goes on PATH, so the system still has no `python3`.
            name = "python" + (CHECKOUT / ".python-version").read_text().strip()
            (root / "usr/local/bin" / name).symlink_to(Path(PYTHON_DIRECTORY, "bin", name))
        container.run_script(
            "apt-get -qq update && apt-get -qq install --no-install-recommends git"
        )
        container.run_script("git config --system safe.directory '*'; rm -r /var/lib/apt/lists/*")
        container.run_script("! command -v python3 && git clone /srv/edge-asc.git", user="pi")
        write_wav(root / "home/pi/noise.wav", generate_noise(6, rate=48_000), 48_000)
        yield container


def test_listen_script_installs_runtime_and_classifies_stdin(laptop):
    laptop.run_script(
        "cat noise.wav | edge-asc/scripts/listen --json --input - > decisions.jsonl", user="pi"
    )
    decisions = parse_json_lines((laptop.root / "home/pi/decisions.jsonl").read_text())
    assert len(decisions) >= 2
    assert all("scene" in decision for decision in decisions)
    (site_packages,) = laptop.root.glob("home/pi/edge-asc/.venv/lib/python*/site-packages")
    assert (site_packages / "numpy").is_dir()
    assert not (site_packages / "torch").exists()
    assert not (site_packages / "tensorflow").exists()


def test_listen_script_installs_nothing_on_second_run_and_loads_portaudio(laptop):
    result = laptop.run_script("edge-asc/scripts/listen", user="pi", check=False)
    # The container has no microphone. Without PortAudio, the error would name libportaudio2.
    assert result.returncode == 1
    assert "microphone" in result.stdout
    assert "Installing" not in result.stdout
    assert "libportaudio2" not in result.stdout


def test_pip_installs_from_git_url_on_system_python(laptop):
    laptop.run_script(
        "python3 -m venv venv && venv/bin/pip install -q git+file:///srv/edge-asc.git", user="pi"
    )
    for command in ("classify", "listen --input"):
        result = laptop.run_script(f"venv/bin/edge-asc {command} noise.wav --json", user="pi")
        assert '"scene"' in result.stdout


def test_test_script_installs_dependencies_and_passes(laptop, nested_pytest_options):
    command = shlex.join(["edge-asc/scripts/test", *nested_pytest_options])
    assert " passed" in laptop.run_script(command, user="pi").stdout
