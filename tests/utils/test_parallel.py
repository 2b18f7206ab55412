"""Tests of `parallel_map` and its worker processes."""

import os
import signal
import subprocess
import sys

import pytest

from edge_asc.utils.parallel import count_usable_cores, parallel_map

LONG_RUNNING_SCRIPT = """
import time
from edge_asc.utils.parallel import parallel_map
for _ in parallel_map(time.sleep, [0.01] * 50_000):
    print(flush=True)
"""


class CallCounter:
    def __init__(self):
        self.call_count = 0

    def __call__(self, _job):
        self.call_count += 1
        return os.getpid(), self.call_count


def test_parallel_map_keeps_the_state_of_its_function_in_each_worker():
    results = list(parallel_map(CallCounter(), range(500)))
    assert len(set(results)) == 500


@pytest.mark.skipif(count_usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_parallel_map_workers_exit_with_their_parent(signal_number):
    command = [sys.executable, "-c", LONG_RUNNING_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.send_signal(signal_number)
        parent.communicate(timeout=60)  # This returns only when no worker holds the pipes.
    assert parent.returncode == -signal_number
