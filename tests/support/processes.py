"""Helpers for tests that run the `edge-asc` command, and fake ALSA microphones for it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from benchmarks.timing.pulse_rig import is_rig_installed

TIMEOUT_SECONDS = 60  # only a failing test waits this long

needs_portaudio = pytest.mark.skipif(
    not is_rig_installed(), reason="needs pulseaudio, libasound2-plugins and libportaudio2"
)


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Call `condition` until it returns a true value, and return that. Fail after the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.02)
    return result


def parse_json_lines(text):
    """Return the JSON value on each line of `text`."""
    return [json.loads(line) for line in text.splitlines()]


def assert_one_line_error(result, *fragments):
    """Assert that a process exited with status 1, and one error line containing `fragments`."""
    error_lines = result.stderr.splitlines()
    assert result.returncode == 1, result.stderr
    assert len(error_lines) == 1, result.stderr
    for fragment in fragments:
        assert fragment in error_lines[0]


def create_alsa_environment(directory, **devices):
    """Return environment variables that make ALSA see only `devices`, and not the machine's own.

    Args:
        directory: Where the ALSA configuration is written.
        **devices: The body of each PCM definition, by device name.
    """
    # PortAudio 19.6 asserts that at least one device fails to open.
    definitions = ["pcm.broken { type none }"]
    definitions += [f"pcm.{name} {{ {body} }}" for name, body in devices.items()]
    config_path = directory / "alsa.conf"
    config_path.write_text("\n".join(definitions))
    return {"ALSA_CONFIG_PATH": str(config_path), "PULSE_SERVER": f"unix:{directory}/none"}


def define_unpaced_device(raw_path, slave="type null"):
    """Return an ALSA device that reads float32 from a file, far faster than real time."""
    return f'type file; slave.pcm {{ {slave} }}; file "/dev/null"; infile "{raw_path}"; format raw'


class RunningCommand:
    """An `edge-asc` subprocess. Leaving the `with` block kills it, and fails on a traceback.

    Attributes:
        process: The `subprocess.Popen` object.
        stdout_lines: The lines of standard output so far.
        stderr_lines: The lines of standard error so far.
    """

    def __init__(self, *arguments, env=None, read_stdout=True, **popen_options):
        """Start the command. Without `read_stdout`, its output pipe is left to fill up."""
        command = [Path(sys.executable).with_name("edge-asc"), *map(str, arguments)]
        popen_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen_options
        self.process = subprocess.Popen(command, env=os.environ | (env or {}), **popen_options)
        self.stdout_lines = []
        self.stderr_lines = []
        self._reader_threads = []
        self._next_message_index = 0
        if self.process.stderr:
            self._start_reader(self.process.stderr, self.stderr_lines)
        if read_stdout and self.process.stdout:
            self.start_reading_stdout()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(*self.stderr_lines, sep="\n")
        assert not any("Traceback" in line or "Fatal" in line for line in self.stderr_lines)

    def _start_reader(self, pipe, lines):
        def read_lines():
            with pipe:
                for line in pipe:
                    lines.append(line.decode().rstrip("\n"))

        thread = threading.Thread(target=read_lines, daemon=True)
        thread.start()
        self._reader_threads.append(thread)

    def start_reading_stdout(self):
        """Start to collect `stdout_lines`, for a command started with `read_stdout=False`."""
        self._start_reader(self.process.stdout, self.stdout_lines)

    def write_stdin(self, data):
        """Write bytes to a command that was started with `stdin=subprocess.PIPE`."""
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def wait_for_message(self, text):
        """Return the first line of standard error that contains `text`, after the last match."""

        def find_matching_indices():
            indices = range(self._next_message_index, len(self.stderr_lines))
            return [index for index in indices if text in self.stderr_lines[index]]

        index = wait_until(find_matching_indices)[0]
        self._next_message_index = index + 1
        return self.stderr_lines[index]

    def wait_for_decisions(self, count=1):
        """Return the next `count` JSON lines that the command prints from now on."""
        start = len(self.stdout_lines)
        wait_until(lambda: len(self.stdout_lines) >= start + count)
        return [json.loads(line) for line in self.stdout_lines[start : start + count]]

    def wait(self):
        """Wait for the process to exit and its output to be read, and return its exit status."""
        exit_status = self.process.wait(TIMEOUT_SECONDS)
        for thread in self._reader_threads:
            thread.join(TIMEOUT_SECONDS)
        return exit_status

    def stop(self, signal_number=signal.SIGTERM):
        """Send a signal, wait for the process to exit, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.wait()
