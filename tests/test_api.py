"""The names that `edge_asc` exports."""

import subprocess
import sys

LISTING_SCRIPT = """
import sys
import edge_asc

names = [name for name in dir(edge_asc) if not name.startswith("_")]
assert "numpy" not in sys.modules
assert all(getattr(edge_asc, name).__doc__ for name in names)
assert "torch" not in sys.modules
print(*names)

sys.modules["torch"] = None
try:
    edge_asc.load_network()
except edge_asc.EdgeAscError as error:
    print(error)
"""


def test_dir_lists_the_public_api_without_importing_pytorch():
    result = subprocess.run([sys.executable, "-c", LISTING_SCRIPT], capture_output=True, text=True)
    assert result.stderr == ""
    names, error = result.stdout.splitlines()
    expected_functions = ["build_network", "compute_log_mel", "evaluate", "load_network", "train"]
    assert names.split() == [
        "Classifier",
        "Decision",
        "EdgeAscError",
        "Stream",
        *expected_functions,
    ]
    assert "pip install '.[train]'" in error
