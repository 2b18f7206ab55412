"""Run the benchmark scripts as the manual shows them."""

import subprocess
import sys

from tests.support.checkout import CHECKOUT

BENCHMARKS_DIRECTORY = CHECKOUT / "benchmarks"


def run_benchmark(script, *arguments, python_options=()):
    """Run `python benchmarks/SCRIPT`, and return the completed process with its text output."""
    command = [sys.executable, *python_options, BENCHMARKS_DIRECTORY / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)
