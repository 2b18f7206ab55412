"""Measure the whole `edge-asc listen` process on a real-time microphone, against a bare loop.

Requires Debian's pulseaudio, pulseaudio-utils, libasound2-plugins and libportaudio2.
docs/performance.md describes the method.

Example: python benchmarks/listener_cost.py --rounds 1 --every 0
"""

import compileall
import ctypes
import os
import subprocess
import sys
import tempfile
import termios
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

import edge_asc
from benchmarks.reporting import json_option, print_table, report_machine_and_save
from benchmarks.timing.measurement import (
    EDGE_ASC_COMMAND,
    PIPE_READ_BYTES,
    SINGLE_THREAD_BLAS_ENV,
    read_peak_memory_mb,
    wait_until_readable,
)
from benchmarks.timing.pulse_rig import PulseRig, is_rig_installed
from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE
from benchmarks.timing.workload_files import write_wav

_LISTEN_COMMAND = (
    *EDGE_ASC_COMMAND,
    "listen",
    "--rate",
    str(CAPTURE_SAMPLE_RATE),
    "--channels",
    "2",
)
_JSON_COMMAND = (*_LISTEN_COMMAND, "--json")
_BARE_LOOP_COMMAND = (sys.executable, str(Path(__file__).parent / "timing/capture_loop.py"))
_IMPORTS_SCRIPT = "import numpy, ai_edge_litert.interpreter, sounddevice; print('Listening')"
_STARTUP_COMMANDS = {"imports": (sys.executable, "-c", _IMPORTS_SCRIPT), "json": _JSON_COMMAND}
_STARTUPS_PER_ROUND = 5
_TIMEOUT_SECONDS = 60
# The bare loop busy-waits until the first audio arrives, which a null sink can delay by 2 s. The
# warm-up ends between two blocks, so that the measured interval contains whole blocks.
_WARM_UP_SECONDS = 2.75


class SteadyStateCase(NamedTuple):
    """A command to measure while it is capturing.

    Attributes:
        command: The program and its arguments.
        ready_marker: Output that shows that the command has finished starting.
        seconds: The length of the measured interval.
    """

    command: Sequence[str]
    ready_marker: bytes
    seconds: int


class ListenerCosts(NamedTuple):
    """Medians by the name of the command. The field names are the JSON keys."""

    cpu_ms_per_second: dict[str, float]
    peak_mb: dict[str, float]
    start_seconds: dict[str, float]


@contextmanager
def _run_in_terminal(
    command: Sequence[str], ready_marker: bytes, audio_server: PulseRig
) -> Iterator[tuple[int, int]]:
    """Yield the command's PID and its pty's master descriptor once it prints `ready_marker`."""
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (30, 100))
    environment = {**audio_server.env, **SINGLE_THREAD_BLAS_ENV, "TERM": "xterm-256color"}
    with subprocess.Popen(command, stdout=slave, stderr=slave, env=environment) as process:
        try:
            output = b""
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while ready_marker not in output:
                if wait_until_readable(master, 1):
                    output += os.read(master, PIPE_READ_BYTES)
                elif process.poll() is not None or time.monotonic() > deadline:
                    raise click.ClickException(f"{command} did not start: {output.decode()}")
            yield process.pid, master
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all of a process's threads.

    The process's CPU clock has nanosecond resolution, whereas /proc/PID/stat has 10 ms.
    """
    clock_id = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock_id)):
        raise click.ClickException(f"process {pid} exited during the measurement")
    return time.clock_gettime(clock_id.value)


def read_process_tree_peak_mb(pid: int) -> float:
    """Return the sum of the peak resident memory of a process and its descendants."""
    total_mb = read_peak_memory_mb(pid)
    for children_path in Path(f"/proc/{pid}/task").glob("*/children"):
        for child_pid in children_path.read_text().split():
            total_mb += read_process_tree_peak_mb(int(child_pid))
    return total_mb


def measure_steady_state(case: SteadyStateCase, audio_server: PulseRig) -> tuple[float, float]:
    """Return a command's CPU time in milliseconds per second, and its peak memory in MB."""
    with _run_in_terminal(case.command, case.ready_marker, audio_server) as (pid, master):
        time.sleep(_WARM_UP_SECONDS)
        start_cpu_seconds = read_cpu_seconds(pid)
        deadline = time.monotonic() + case.seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if wait_until_readable(master, remaining_seconds):
                os.read(master, PIPE_READ_BYTES)  # A full terminal would block the command.
        cpu_seconds = read_cpu_seconds(pid) - start_cpu_seconds
        peak_mb = read_process_tree_peak_mb(pid)
        if not peak_mb:
            raise click.ClickException(f"{case.command} exited during the measurement")
        return 1000 * cpu_seconds / case.seconds, peak_mb


def measure_startup_seconds(command: Sequence[str], audio_server: PulseRig) -> float:
    """Return the wall time until a command prints "Listening"."""
    start_time = time.perf_counter()
    with _run_in_terminal(command, b"Listening", audio_server):
        return time.perf_counter() - start_time


def measure_listener(
    seconds: int, round_count: int, period_seconds: int, low_latency: bool
) -> ListenerCosts:
    """Run the commands one at a time, in round-robin order, while noise plays into the server.

    Args:
        seconds: The length of each measured interval.
        round_count: The number of rounds.
        period_seconds: The value of `listen --every`, or 0 to skip that command.
        low_latency: The `PulseRig` parameter of that name.
    """
    cases = {
        "loop": SteadyStateCase(_BARE_LOOP_COMMAND, b"Listening", seconds),
        "json": SteadyStateCase(_JSON_COMMAND, b'"scene"', seconds),
        "view": SteadyStateCase(_LISTEN_COMMAND, b"%", seconds),
    }
    if period_seconds:  # Measure one whole period, from its first decision.
        periodic_command = (*_JSON_COMMAND, "--every", str(period_seconds))
        cases["every"] = SteadyStateCase(periodic_command, b'"scene"', period_seconds)
    cpu_readings = defaultdict(list)
    memory_readings = defaultdict(list)
    startup_readings = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as directory,
        PulseRig(CAPTURE_SAMPLE_RATE, channel_count=2, low_latency=low_latency) as audio_server,
    ):
        noise_seconds = max(seconds, period_seconds) + _TIMEOUT_SECONDS
        noise_path = write_wav(Path(directory, "noise.wav"), noise_seconds)
        for _ in range(round_count):
            for name, case in cases.items():
                audio_server.play(noise_path)
                cpu_ms, peak_mb = measure_steady_state(case, audio_server)
                cpu_readings[name].append(cpu_ms)
                memory_readings[name].append(peak_mb)
            for name in list(_STARTUP_COMMANDS) * _STARTUPS_PER_ROUND:
                startup_readings[name].append(
                    measure_startup_seconds(_STARTUP_COMMANDS[name], audio_server)
                )
    return ListenerCosts(
        cpu_ms_per_second=_compute_medians(cpu_readings),
        peak_mb=_compute_medians(memory_readings),
        start_seconds=_compute_medians(startup_readings),
    )


def _compute_medians(readings: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: median(values) for name, values in readings.items()}


def _print_costs(costs: ListenerCosts, period_seconds: int) -> None:
    cpu_ms, peak_mb, start_seconds = costs
    comparisons = [
        ("CPU of listen --json, ms a second", cpu_ms["json"], cpu_ms["loop"]),
        ("CPU of the live view, ms a second", cpu_ms["view"], cpu_ms["loop"]),
        ("start until listening, s", start_seconds["json"], start_seconds["imports"]),
    ]
    if period_seconds:
        label = f"CPU of --every {period_seconds}, against --json"
        comparisons.append((label, cpu_ms["every"], cpu_ms["json"]))
    rows = [
        [label, value, baseline, f"{value / baseline:.2f}x"]
        for label, value, baseline in comparisons
    ]
    extra_memory = f"{peak_mb['json'] - peak_mb['loop']:+.1f} MB"
    rows.append(
        ["peak memory of listen --json, MB", peak_mb["json"], peak_mb["loop"], extra_memory]
    )
    print_table(["", "edge-asc", "baseline", "against it"], rows)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--seconds",
    type=click.IntRange(2, 600),
    default=20,
    help="Measure each command for this many seconds. Use an even number.",
)
@click.option(
    "--rounds",
    "round_count",
    type=click.IntRange(1),
    default=3,
    help="Report the median of this many rounds.",
)
@click.option(
    "--every",
    "period_seconds",
    type=click.IntRange(0, 600),
    default=60,
    help="Also measure `listen --every` with this period in seconds. Give 0 to skip it.",
)
@click.option(
    "--prompt",
    "low_latency",
    is_flag=True,
    help="Use a microphone that delivers audio immediately, in small blocks.",
)
@json_option
def main(
    seconds: int, round_count: int, period_seconds: int, low_latency: bool, json_path: Path | None
) -> None:
    """Measure the listener and its baselines, and print a table."""
    if not is_rig_installed():
        raise click.ClickException(
            "PulseAudio is missing; run: sudo apt install pulseaudio pulseaudio-utils "
            "libasound2-plugins"
        )
    # An installed package has cached bytecode, so compilation must not count as startup time.
    compileall.compile_dir(Path(edge_asc.__file__).parent, quiet=1)
    costs = measure_listener(seconds, round_count, period_seconds, low_latency)
    _print_costs(costs, period_seconds)
    report_machine_and_save(costs._asdict(), json_path)


if __name__ == "__main__":
    main()
