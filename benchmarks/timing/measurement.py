"""Measure the CPU time, wall time and peak memory of functions and of processes."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click
import numpy as np

EDGE_ASC_COMMAND = (sys.executable, "-m", "edge_asc")
# `edge-asc` sets this for itself. Baselines get it too, so that they do not pay for idle threads.
SINGLE_THREAD_BLAS_ENV = {"OPENBLAS_NUM_THREADS": "1"}
PIPE_READ_BYTES = 1 << 16

_POLL_SECONDS = 0.01

_Key = TypeVar("_Key")


class Timing(NamedTuple):
    """The duration of a function call. `cpu_seconds` is summed over all threads."""

    cpu_seconds: float
    wall_seconds: float


class ProcessCost(NamedTuple):
    """The resources that a process used.

    Attributes:
        cpu_seconds: User and system time, including that of its children.
        wall_seconds: Time from start to exit.
        peak_mb: Peak resident memory, excluding its children.
    """

    cpu_seconds: float
    wall_seconds: float
    peak_mb: float


def time_call(function: Callable[[], object]) -> Timing:
    """Call `function` once and return its duration."""
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    function()
    return Timing(
        cpu_seconds=time.process_time() - cpu_start, wall_seconds=time.perf_counter() - wall_start
    )


def time_interleaved(
    jobs: Mapping[_Key, Callable[[], object]], round_count: int
) -> dict[_Key, Timing]:
    """Time jobs in round-robin order, so that a temporary slowdown affects all of them.

    Args:
        jobs: The functions to time.
        round_count: The number of measured rounds, after one warm-up round.

    Returns:
        Each job's median duration.
    """
    rounds = []
    for _ in range(1 + round_count):
        rounds.append([time_call(job) for job in jobs.values()])
    medians = np.median(rounds[1:], axis=0).tolist()
    return {key: Timing(*median) for key, median in zip(jobs, medians, strict=True)}


def read_peak_memory_mb(pid: int) -> float:
    """Return a process's peak resident memory so far, or 0 once it is exiting.

    Unlike `ru_maxrss`, this value is not inherited from the parent process.
    """
    return _read_status_mb(pid, "VmHWM")


def read_anonymous_memory_mb(pid: int) -> float:
    """Return a process's resident anonymous memory, or 0 once it is exiting.

    This excludes mapped files, whose pages the kernel may drop and thereby hide a leak.
    """
    return _read_status_mb(pid, "RssAnon")


def _read_status_mb(pid: int, field: str) -> float:
    """Return a memory field of /proc/PID/status, or 0 if the field is absent."""
    match = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 / 1e6 if match else 0.0


def measure_process(*command: object, env: Mapping[str, str] = {}) -> ProcessCost:
    """Run a command to completion, discard its stdout, and return its cost.

    Args:
        *command: The program and its arguments.
        env: Variables to add to this process's environment.

    Raises:
        click.ClickException: If the command exits with a non-zero status.
    """
    arguments = [str(argument) for argument in command]
    peak_mb = 0.0
    stderr = b""
    start_time = time.perf_counter()
    start_cpu_seconds = get_children_cpu_seconds()
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env={**os.environ, **env}
    ) as process:
        assert process.stderr
        while True:
            peak_mb = max(peak_mb, read_peak_memory_mb(process.pid))
            if wait_until_readable(process.stderr.fileno(), _POLL_SECONDS):
                data = os.read(process.stderr.fileno(), PIPE_READ_BYTES)
                if not data:
                    break
                stderr += data
    wall_seconds = time.perf_counter() - start_time
    if process.returncode:
        raise click.ClickException(f"{' '.join(arguments)} failed:\n{stderr.decode()}")
    return ProcessCost(
        cpu_seconds=get_children_cpu_seconds() - start_cpu_seconds,
        wall_seconds=wall_seconds,
        peak_mb=peak_mb,
    )


def get_children_cpu_seconds() -> float:
    """Return the total CPU time of this process's children that have been waited for."""
    times = os.times()
    return times.children_user + times.children_system


def wait_until_readable(descriptor: int, timeout_seconds: float) -> bool:
    """Return True if a file descriptor becomes readable before the timeout."""
    readable, _, _ = select.select([descriptor], [], [], timeout_seconds)
    return bool(readable)


def compute_median_cost(costs: Sequence[ProcessCost]) -> ProcessCost:
    """Return the median of each field."""
    return ProcessCost(*np.median(costs, axis=0).tolist())
