"""`--on-change` and `--on-sound`: runs a command at each scene change or sound event."""

import os
import shlex
import shutil
import signal
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import ClassVar, NamedTuple, Self, TextIO

import msgspec

from edge_asc.inference.decision import Decision
from edge_asc.inference.events import SoundEvent
from edge_asc.sinks.base import Sink
from edge_asc.sinks.schema import HookVariables
from edge_asc.utils.errors import EdgeAscError, log_warning, prefix_errors, translate_errors

STALE_SECONDS = 1.0  # a scene change queued for this long is dropped if a newer one is queued
RUN_TIMEOUT_SECONDS = 60.0  # an older process is killed as soon as another change is queued
SHUTDOWN_TIMEOUT_SECONDS = 1.5  # replaces RUN_TIMEOUT_SECONDS after an interrupt or an error

_POLL_SECONDS = 0.25
_MAX_QUEUE_LENGTH = 10_000
_EXCLUDED_VARIABLES = ("EDGE_ASC_MQTT_PASSWORD", "EDGE_ASC_INPUT_PASSWORD", "NOTIFY_SOCKET")


class _QueuedRun(NamedTuple):
    queued_at: float  # monotonic seconds
    variables: HookVariables


def _parse_command(command: str) -> list[str]:
    """Split `command` into arguments at unquoted spaces, unless it names a program as a whole.

    Raises:
        EdgeAscError: If the command is malformed, or its program is not executable.
    """
    with translate_errors(ValueError, "there is an unclosed quote", "close it"):
        arguments = [command] if shutil.which(command) else shlex.split(command)
    if not arguments:
        raise EdgeAscError("the command is empty", "name a program")
    program = os.path.expanduser(arguments[0])  # noqa: PTH111 (Path would drop a leading ./)
    if not shutil.which(program):
        if Path(program).is_file():
            remedy = "chmod +x it, and give its directory or ./"
            raise EdgeAscError(f"cannot run {program}", remedy)
        raise EdgeAscError(f"there is no program {program}", "give its full path")
    return [program, *arguments[1:]]


class _Hook(Sink):
    """Runs a command on a worker thread, one run at a time and in order.

    A run's failure is logged, and never raised.
    """

    option_name: ClassVar[str]
    drops_stale_runs: ClassVar[bool] = False

    def __init__(self, command: str, output: TextIO | None, synthetic: bool = False) -> None:
        """Validate the command.

        Args:
            command: The program and its arguments. No shell interprets it.
            output: Receives the program's standard output and error. None discards them.
            synthetic: Whether the audio is the demo's.

        Raises:
            EdgeAscError: If the command cannot be run.
        """
        with prefix_errors(self.option_name):
            self._arguments = _parse_command(command)
        self._output = output or subprocess.DEVNULL
        self._base_environment = {
            name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES
        }
        self._synthetic = synthetic
        self._queue: deque[_QueuedRun] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._is_closing = False
        self._timeout_seconds = RUN_TIMEOUT_SECONDS
        self._wake_worker = threading.Event()
        self._worker_done = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._process_queue, name="hook", daemon=True).start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        """Drain the queue. If the last run exceeds the timeout, it is left running."""
        try:
            self._drain_queue(SHUTDOWN_TIMEOUT_SECONDS if exception_type else RUN_TIMEOUT_SECONDS)
        except KeyboardInterrupt:
            self._drain_queue(SHUTDOWN_TIMEOUT_SECONDS)
            raise

    def _drain_queue(self, timeout_seconds: float) -> None:
        """Block until the worker has finished the queue, with `timeout_seconds` for each run."""
        self._timeout_seconds = timeout_seconds
        self._is_closing = True
        self._wake_worker.set()
        self._worker_done.wait()

    def _enqueue_run(self, variables: HookVariables) -> None:
        self._queue.append(_QueuedRun(queued_at=monotonic(), variables=variables))
        self._wake_worker.set()

    def _process_queue(self) -> None:
        """Run the queued commands until closed, skipping stale ones if `drops_stale_runs`."""
        while not self._is_closing or self._queue:
            if not self._queue:
                self._wake_worker.wait()
                self._wake_worker.clear()
                continue
            run = self._queue.popleft()
            is_interrupted = self._timeout_seconds == SHUTDOWN_TIMEOUT_SECONDS
            is_stale = is_interrupted or monotonic() - run.queued_at > STALE_SECONDS
            if self.drops_stale_runs and is_stale and self._queue:
                continue
            try:
                self._run_command(run.variables)
            except (OSError, ValueError) as error:
                log_warning(f"{self.option_name} could not start {self._arguments[0]}: {error}")
        self._worker_done.set()

    def _run_command(self, variables: HookVariables) -> None:
        """Run the command and wait for it. A non-zero exit status is logged.

        After the timeout, it is killed if another run is queued, or abandoned if the hook is
        closing.
        """
        program = self._arguments[0]
        started_at = monotonic()
        # In its own session, Ctrl-C does not reach it, and its children can be killed with it.
        process = subprocess.Popen(
            self._arguments,
            env=self._base_environment | msgspec.to_builtins(variables),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            if process.returncode is None and monotonic() - started_at > self._timeout_seconds:
                if self._queue:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                    log_warning(f"{self.option_name}: killed {program} for a newer change")
                    return
                if self._is_closing:
                    return
        if process.returncode:
            log_warning(f"{self.option_name}: {program} ended with status {process.returncode}")


class SceneHook(_Hook):
    """Runs a command at the first decision, and whenever the scene or the group changes.

    After a slow run, only the newest queued change is run.
    """

    option_name = "--on-change"
    drops_stale_runs = True
    _previous_scene = ""
    _previous_group = ""

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Queue a run if the scene or the group differs from the previous decision's."""
        group = decision.group or ""
        if decision.scene == self._previous_scene and group == self._previous_group:
            return
        variables = HookVariables.from_decision(decision, timestamp, self._synthetic)
        variables.previous_scene = self._previous_scene
        variables.previous_group = self._previous_group
        self._previous_scene = decision.scene
        self._previous_group = group
        self._enqueue_run(variables)


class SoundHook(_Hook):
    """Runs a command at the start and at the end of every sound event."""

    option_name = "--on-sound"

    def on_sound_event(self, event: SoundEvent, decision: Decision, timestamp: float) -> None:
        """Queue a run for the event."""
        variables = HookVariables.from_decision(decision, timestamp, self._synthetic)
        variables.sound = event.sound
        variables.state = str(event.change)
        variables.reason = event.end_reason or ""
        variables.duration = f"{event.seconds:.1f}"
        variables.peak_db = f"{event.peak_db:.1f}"
        self._enqueue_run(variables)
