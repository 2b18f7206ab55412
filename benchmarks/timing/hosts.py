"""Run exported models in the real host runtimes: MediaPipe and TensorFlow Lite Micro.

The hosts are installed in a separate directory, because MediaPipe pins an older flatbuffers. They
run in a child process that cannot import `edge_asc` and has no network, because MediaPipe sends
usage telemetry to Google. `host_worker` holds the code that runs in that process.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.timing import host_worker
from benchmarks.timing.environment import CACHE_ROOT, expose_packages, install_libraries

_MAX_ARENA_BYTES = 1 << 25
_REQUIREMENTS = ("mediapipe~=1.5", "tflite-micro>=0.dev20261023182759", "ethos-u-vela~=5.3")

_Result = TypeVar("_Result")


def run_host_python(*arguments: object) -> str:
    """Run Python with the host libraries, which the first call installs.

    Args:
        *arguments: Command-line arguments for the interpreter.

    Returns:
        The process's stdout followed by its stderr.

    Raises:
        RuntimeError: If the process exits with a non-zero status.
    """
    cache_key = "+".join([sys.implementation.cache_tag, *_REQUIREMENTS])
    libraries = install_libraries(
        CACHE_ROOT / "edge-asc-hosts" / cache_key, ["--no-warn-conflicts", *_REQUIREMENTS]
    )
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-SP", *map(str, arguments)]
    with expose_packages("benchmarks") as packages:
        environment = os.environ | {"PYTHONPATH": f"{libraries}:{packages}"}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return process.stdout + process.stderr


def score_with_mediapipe(
    model_path: Path, clips: Sequence[tuple[np.ndarray, int]]
) -> tuple[list[str], list[np.ndarray]]:
    """Classify clips with MediaPipe's `AudioClassifier`.

    Args:
        model_path: A model written by `edge-asc export --for mediapipe`.
        clips: The float samples and the sample rate in Hz of each clip.

    Returns:
        The labels, and each clip's scores with shape (segments, labels).
    """
    return _call_in_host(host_worker.score_with_mediapipe, model_path, clips)


def time_mediapipe(
    model_paths: Sequence[Path], samples: np.ndarray, round_count: int
) -> list[float]:
    """Time models in MediaPipe, in round-robin order.

    Args:
        model_paths: The models to compare.
        samples: Mono float samples at 16 kHz.
        round_count: How many times each model classifies `samples`.

    Returns:
        Each model's median time in seconds to give the top label of every window.
    """
    return _call_in_host(host_worker.time_mediapipe, model_paths, samples, round_count)


def score_with_micro(export_directory: Path, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Score each segment of clips in TensorFlow Lite Micro, with the arenas of the export's header.

    Args:
        export_directory: A directory written by `edge-asc export --for micro`.
        clips: Mono float samples at the model's sample rate.

    Returns:
        Each clip's scores with shape (segments, labels).
    """
    return _call_in_host(host_worker.score_with_micro, export_directory, clips)


def measure_micro_arena(model_path: Path) -> int:
    """Return the arena bytes that Micro's recording allocator uses, with 64-bit pointers."""
    code = (
        "import sys; from tflite_micro.python.tflite_micro.runtime import Interpreter\n"
        f"Interpreter.from_file(sys.argv[1], arena_size={_MAX_ARENA_BYTES}).print_allocations()"
    )
    report = run_host_python("-c", code, model_path)
    return int(re.findall(r"Arena allocation total (\d+)", report)[0])


def _call_in_host(function: Callable[..., _Result], *arguments: object) -> _Result:
    with tempfile.TemporaryDirectory() as directory:
        exchange_path = Path(directory, "exchange")
        exchange_path.write_bytes(pickle.dumps((function, arguments)))
        run_host_python("-m", host_worker.__name__, exchange_path)
        return pickle.loads(exchange_path.read_bytes())
