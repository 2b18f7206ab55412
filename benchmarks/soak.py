"""Pipe days of audio through the real `edge-asc listen`, as fast as it can process them.

The listener runs with --log, --on-change and --learn, and is taught a place or a sound each day.
The test fails if its memory grows by 2 MB after the first hour, if a decision is missing, if the
timestamps drift from the sample count, if the log misses time or exceeds 1 MB a day, or if the
hook misses the last change. The audio is synthetic, and says nothing about accuracy. Options after
-- are passed to `listen`.

Example: python benchmarks/soak.py --days 7
"""

import fcntl
import json
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import click
import numpy as np

from benchmarks.timing.measurement import (
    EDGE_ASC_COMMAND,
    get_children_cpu_seconds,
    read_anonymous_memory_mb,
)
from benchmarks.timing.signals import convert_to_int16
from edge_asc.audio.sources.demo import open_demo_source
from edge_asc.audio.sources.events import AudioBlock, StreamStart
from edge_asc.history.reader import read_log
from edge_asc.history.totals import Totals

MAX_GROWTH_MB = 2.0
MAX_DRIFT_SECONDS = 0.05
MAX_LOG_MB_PER_DAY = 1.0
WARM_UP_SECONDS = 3600
# The first enrollment of each kind imports code and fills caches.
WARM_UP_ENROLLMENT_COUNT = 5

_HOUR_SECONDS = 3600
_DAY_SECONDS = 86_400
_PIPE_BUFFER_BYTES = 1 << 20
_LABEL_ARGUMENTS = ("hall", "bell --sound --for 30s", "porch", "washer --sound --for 9m", "shed")


@dataclass
class ListenerStats:
    """What was observed of a running listener.

    Attributes:
        decision_count: The number of decisions that it printed.
        segment_seconds: The audio position of its first decision.
        max_drift_seconds: The largest error in a decision's timestamp or audio position.
        hourly_memory_mb: Its anonymous memory once per hour of audio, from the end of the warm-up.
        scene_counts: The number of decisions for each scene.
        last_scene: The scene of its last decision.
        enrollment_count: The number of enrollments that were requested.
    """

    decision_count: int = 0
    segment_seconds: float = 0.0
    max_drift_seconds: float = 0.0
    hourly_memory_mb: list[float] = field(default_factory=list)
    scene_counts: Counter[str] = field(default_factory=Counter)
    last_scene: str = ""
    enrollment_count: int = 0


@dataclass(frozen=True)
class ListenerFiles:
    """The files that the listener writes.

    Attributes:
        log: The scene log of --log.
        hook_output: One line for each scene that the --on-change hook received.
        model: The custom model of --learn.
    """

    log: Path
    hook_output: Path
    model: Path


def generate_audio_loop() -> tuple[np.ndarray, int]:
    """Return 16-bit mono samples of the demo sounds and a silence, and their sample rate.

    The length is not a multiple of a segment, so each repetition is segmented differently.
    """
    events = list(open_demo_source(paced=False))
    sample_rate = next(event.rate for event in events if isinstance(event, StreamStart))
    blocks = [event.samples[:, 0] for event in events if isinstance(event, AudioBlock)]
    silence = np.zeros(15 * sample_rate + 137)
    return convert_to_int16(np.concatenate([*blocks, *blocks, silence])), sample_rate


def _write_looped(pipe: IO[bytes], loop: bytes, total_bytes: int) -> None:
    """Write `loop` repeatedly, up to `total_bytes` or a broken pipe, and close `pipe`."""
    with suppress(BrokenPipeError), pipe:
        for remaining_bytes in range(total_bytes, 0, -len(loop)):
            pipe.write(memoryview(loop)[:remaining_bytes])


def _request_enrollment(model_path: Path, arguments: str) -> None:
    """Run `edge-asc label` with the space-separated `arguments`, and wait for it."""
    command = [*EDGE_ASC_COMMAND, "label", *arguments.split(), "--learn", str(model_path)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def _get_enrollment_due_seconds(index: int) -> float:
    """Return the position in the audio at which enrollment `index` is due.

    The first enrollments are spread over the warm-up. After that, there is one per day of audio.
    """
    if index < WARM_UP_ENROLLMENT_COUNT:
        return (index + 1) * WARM_UP_SECONDS / (WARM_UP_ENROLLMENT_COUNT + 1)
    return (index - WARM_UP_ENROLLMENT_COUNT + 0.5) * _DAY_SECONDS


def monitor_listener(
    json_lines: Iterable[bytes], pid: int, enroll: Callable[[str], None], total_seconds: float
) -> ListenerStats:
    """Read a listener's decisions to the end, while sampling its memory and enrolling labels.

    Args:
        json_lines: The output of `listen --json`.
        pid: The listener's process ID.
        enroll: Called with the arguments for `edge-asc label` when an enrollment is due.
        total_seconds: The duration of the audio that the listener receives.
    """
    stats = ListenerStats()
    start_time = 0.0
    next_reading_seconds = WARM_UP_SECONDS
    for line in json_lines:
        decision = json.loads(line)
        if not stats.decision_count:
            stats.segment_seconds = decision["seconds"]
            start_time = decision["time"] - decision["seconds"]
        stats.decision_count += 1
        stats.last_scene = decision["scene"]
        stats.scene_counts[stats.last_scene] += 1

        audio_seconds = stats.decision_count * stats.segment_seconds
        timestamp_error = abs(decision["time"] - start_time - audio_seconds)
        position_error = abs(decision["seconds"] - audio_seconds)
        stats.max_drift_seconds = max(stats.max_drift_seconds, timestamp_error, position_error)

        # During the last hour, the listener may exit before it can answer a request.
        due_seconds = _get_enrollment_due_seconds(stats.enrollment_count)
        if due_seconds <= audio_seconds < total_seconds - _HOUR_SECONDS:
            enroll(_LABEL_ARGUMENTS[stats.enrollment_count % len(_LABEL_ARGUMENTS)])
            stats.enrollment_count += 1

        if audio_seconds < next_reading_seconds:
            continue
        memory_mb = read_anonymous_memory_mb(pid)
        if memory_mb:
            next_reading_seconds += _HOUR_SECONDS
            stats.hourly_memory_mb.append(memory_mb)
            if len(stats.hourly_memory_mb) % 24 == 0:
                click.echo(f"day {audio_seconds / _DAY_SECONDS:.0f}: {memory_mb:.2f} MB", err=True)
    return stats


def run_listener(
    total_seconds: int, files: ListenerFiles, listen_options: Iterable[str]
) -> ListenerStats:
    """Pipe `total_seconds` of audio through `edge-asc listen`, and monitor it.

    Raises:
        click.ClickException: If the listener fails, or exits before two memory readings.
    """
    hook = shlex.join(["sh", "-c", 'echo "$EDGE_ASC_SCENE" >>"$0"', str(files.hook_output)])
    loop, sample_rate = generate_audio_loop()
    command = [*EDGE_ASC_COMMAND, "listen", "--json", "--input", "-", "--rate", str(sample_rate)]
    command += ["--log", str(files.log), "--on-change", hook, "--learn", str(files.model)]
    command += listen_options
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        assert listener.stdin and listener.stdout
        fcntl.fcntl(listener.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)
        total_bytes = loop.itemsize * sample_rate * total_seconds
        write_audio = partial(_write_looped, listener.stdin, loop.tobytes(), total_bytes)
        threading.Thread(target=write_audio, daemon=True).start()
        enroll = partial(_request_enrollment, files.model)
        try:
            stats = monitor_listener(listener.stdout, listener.pid, enroll, total_seconds)
        except BaseException:
            listener.kill()
            raise
    if listener.returncode or len(stats.hourly_memory_mb) < 2:
        raise click.ClickException(f"the listener exited early, with status {listener.returncode}")
    return stats


def run_soak_test(
    total_seconds: int, directory: Path, listen_options: Iterable[str]
) -> dict[str, object]:
    """Run the listener with its files in `directory`, and check the results against the limits.

    Returns:
        The JSON report. Its key "failed" lists the names of the checks that failed.
    """
    files = ListenerFiles(
        log=directory / "log", hook_output=directory / "changes", model=directory / "model.tflite"
    )
    start_time = time.monotonic()
    stats = run_listener(total_seconds, files, listen_options)

    day_count = total_seconds / _DAY_SECONDS
    growth_mb = max(stats.hourly_memory_mb) - stats.hourly_memory_mb[0]
    expected_decision_count = int(total_seconds / stats.segment_seconds)
    logged_seconds = sum(Totals(read_log(files.log)).seconds_by_scene.values())
    is_log_complete = abs(logged_seconds - expected_decision_count * stats.segment_seconds) < 1
    log_mb_per_day = files.log.stat().st_size / 1e6 / max(1, day_count)
    hook_scenes = files.hook_output.read_text().splitlines()
    checks = {
        "memory": growth_mb < MAX_GROWTH_MB,
        "drift": stats.max_drift_seconds < MAX_DRIFT_SECONDS,
        "decisions": stats.decision_count == expected_decision_count,
        "log": is_log_complete and log_mb_per_day < MAX_LOG_MB_PER_DAY,
        "hook": hook_scenes[-1] == stats.last_scene,
    }
    return {
        "days": round(day_count, 3),
        "decisions": stats.decision_count,
        "decisions_expected": expected_decision_count,
        "scenes": stats.scene_counts,
        "memory_mb": round(stats.hourly_memory_mb[0], 2),
        "growth_mb": round(growth_mb, 2),
        "drift_seconds": round(stats.max_drift_seconds, 4),
        "logged_seconds": logged_seconds,
        "log_mb_a_day": round(log_mb_per_day, 3),
        "hook_runs": len(hook_scenes),
        "lessons": stats.enrollment_count,
        "model_mb": round(files.model.stat().st_size / 1e6, 3),
        "times_real_time": round(total_seconds / (time.monotonic() - start_time)),
        "cpu_seconds": round(get_children_cpu_seconds(), 1),
        "failed": [name for name, passed in checks.items() if not passed],
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--days",
    type=click.FloatRange(3 * WARM_UP_SECONDS / _DAY_SECONDS),
    default=7.0,
    help="Pipe this many days of audio.",
)
@click.argument("listen_options", nargs=-1)
def main(days: float, listen_options: tuple[str, ...]) -> None:
    """Run the soak test, print its report, and exit with status 1 if a check failed."""
    with tempfile.TemporaryDirectory() as directory:
        report = run_soak_test(round(days * _DAY_SECONDS), Path(directory), listen_options)
    passed = not report["failed"]
    click.echo(json.dumps({**report, "passed": passed}, indent=2))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
