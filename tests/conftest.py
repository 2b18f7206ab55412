"""The pytest configuration and the fixtures that every test directory shares."""

import os
import subprocess
import sys
from enum import IntEnum
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.checkout import CHECKOUT, SHARED_DATA
from tests.support.processes import needs_portaudio

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# The command sets this too. It only takes effect before torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

SLOW_DIRECTORIES = (CHECKOUT / "tests/quantization", CHECKOUT / "tests/training")
REALTIME_FIXTURES = {"broker", "camera", "web_server"}


class Tier(IntEnum):
    """The execution order, which keeps real-time tests from competing with slow ones for CPU."""

    REALTIME = 0
    QUICK = 1
    SLOW = 2


def is_in_slow_directory(path):
    return any(path.resolve().is_relative_to(directory) for directory in SLOW_DIRECTORIES)


def get_tier(item):
    if (
        item.get_closest_marker("realtime")
        or needs_portaudio.mark in item.iter_markers()
        or REALTIME_FIXTURES.intersection(item.fixturenames)
    ):
        return Tier.REALTIME
    if item.get_closest_marker("slow") or is_in_slow_directory(item.path):
        return Tier.SLOW
    return Tier.QUICK


def get_sort_key(item):
    # System checks depend on one another's state. With equal keys, the stable sort keeps them in
    # order.
    return Tier.QUICK if item.path.name.startswith("check_") else get_tier(item)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip slow and real-time tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "realtime: waits for a live microphone, stream or broker")
    config.addinivalue_line("markers", "slow: needs PyTorch, TensorFlow, PyPI or several seconds")


def pytest_ignore_collect(collection_path, config):
    """With --quick, skip the slow directories, whose collection imports PyTorch and TensorFlow."""
    if config.getoption("quick") and is_in_slow_directory(collection_path):
        return True
    return None  # False would override pytest's own ignore rules


def pytest_collection_modifyitems(config, items):
    """Sort the tests by tier. With --quick, keep only the quick tier."""
    items.sort(key=get_sort_key)
    if config.getoption("quick"):
        deselected = [item for item in items if get_tier(item) != Tier.QUICK]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if get_tier(item) == Tier.QUICK]


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real recordings. The test is skipped if it does not exist."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the recordings in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Redirects the user's cache directory to a temporary one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def edge_asc_command():
    """The argument list that starts the installed `edge-asc` executable."""
    return [str(Path(sys.executable).with_name("edge-asc"))]


@pytest.fixture(scope="session")
def run_cli(edge_asc_command):
    """A function that runs `edge-asc` to completion, and asserts that it printed no traceback.

    It returns the `CompletedProcess`, with text output. `env` extends the current environment, and
    other keyword arguments go to `subprocess.run`.
    """

    def run_command(*arguments, env=None, timeout=600, **options):
        result = subprocess.run(
            [*edge_asc_command, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | (env or {}),
            timeout=timeout,
            **options,
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run_command
