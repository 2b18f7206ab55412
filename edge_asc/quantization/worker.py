"""Runs the TensorFlow converter in a subprocess.

TensorFlow writes to stderr from C++, reserves GPUs and never releases its memory. The subprocess
keeps all of that away from a caller that goes on to train or to listen.

The parent pickles the arguments to the child's stdin. The child pickles its result, a flatbuffer or
an `EdgeAscError`, to the file that its command line names.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from edge_asc.utils.errors import EdgeAscError, require_extra

_MAX_CAUSE_CHARACTERS = 200


def convert_in_subprocess(onnx_graph: bytes, calibration_inputs: np.ndarray) -> bytes:
    """Call `convert.convert_onnx_to_int8` in a subprocess.

    Args:
        onnx_graph: The serialized ONNX model.
        calibration_inputs: Normalised network inputs, shape (segments, frames, bands, channels).

    Returns:
        The TFLite flatbuffer.

    Raises:
        EdgeAscError: The conversion raised one, or the subprocess crashed.
    """
    with tempfile.TemporaryDirectory(prefix="edge-asc-") as directory:
        result_path = Path(directory, "result.pickle")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TMPDIR": directory,  # the converter does not delete its temporary files
            "CUDA_VISIBLE_DEVICES": "-1",
        }
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(result_path)],
            input=pickle.dumps((onnx_graph, calibration_inputs)),
            env=environment,
            capture_output=True,
        )
        if process.returncode != 0:
            raise EdgeAscError(
                f"TensorFlow's converter failed ({_describe_failure(process)})",
                "see Troubleshooting in docs/quantizing.md",
            )
        result = pickle.loads(result_path.read_bytes())
    if isinstance(result, EdgeAscError):
        raise result
    return result


def _describe_failure(process: subprocess.CompletedProcess[bytes]) -> str:
    """Name the signal that killed the process, or return the last line of its stderr."""
    if process.returncode < 0:
        return f"killed by signal {-process.returncode}, possibly out of memory"
    last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line[:_MAX_CAUSE_CHARACTERS]


def _convert_from_stdin() -> bytes | EdgeAscError:
    """Convert the pickled graph and inputs on stdin, and return the flatbuffer or the error."""
    try:
        with require_extra("export"):
            from edge_asc.quantization.convert import convert_onnx_to_int8
        onnx_graph, calibration_inputs = pickle.load(sys.stdin.buffer)
        return convert_onnx_to_int8(onnx_graph, calibration_inputs)
    except EdgeAscError as error:
        return error


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(_convert_from_stdin()))
