"""Checks the offline bundle on emulated Pis. Emulation verifies results, but not timings.

EDGE_ASC_CHECK_MODEL selects another model, and EDGE_ASC_CHECK_CLIPS another directory of clips.
"""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.timing.arm import CORES, prepare_sysroot, run_emulated_python
from edge_asc.audio.discovery import find_audio_files
from edge_asc.model.container import BUNDLED_MODEL
from tests.support.checkout import SHARED_DATA
from tests.support.debian import SUITES
from tests.support.processes import parse_json_lines
from tests.system import delegation

MODEL_PATH = Path(os.environ.get("EDGE_ASC_CHECK_MODEL", BUNDLED_MODEL)).resolve()
CLIP_DIRECTORY = Path(os.environ.get("EDGE_ASC_CHECK_CLIPS", SHARED_DATA / "tut2016-audio"))
MAX_CLIP_COUNT = 15  # emulation is slow


@pytest.fixture(scope="module")
def bundle_directory(build_bundle):
    archive_path = build_bundle("--model", MODEL_PATH)
    subprocess.run(["tar", "-xf", archive_path, "-C", archive_path.parent], check=True)
    return archive_path.parent / "edge-asc-bundle"


@pytest.fixture(scope="module", params=SUITES)
def run_on_arm(request, bundle_directory, tmp_path_factory):
    """A function that runs the Debian release's ARM Python on a core, with the bundle installed.

    That release's own pip selects the wheels, so a missing or incompatible wheel fails here.
    """
    sysroot = prepare_sysroot(request.param)
    site_directory = tmp_path_factory.mktemp("site")
    (pip_wheel,) = sysroot.glob("usr/share/python-wheels/pip-*.whl")
    options = ["--quiet", "--no-compile", "--root-user-action=ignore", "--target", site_directory]
    offline_options = ["--isolated", "--no-index", "--find-links", bundle_directory / "wheels"]
    command = ["-m", "pip", "install", *options, *offline_options, "edge-asc[mqtt]"]
    run_emulated_python(sysroot, "cortex-a53", command, {"PYTHONPATH": pip_wheel})

    def run_python(core, *arguments):
        return run_emulated_python(sysroot, core, arguments, {"PYTHONPATH": site_directory})

    return run_python


@pytest.fixture(scope="module")
def clip_paths():
    assert CLIP_DIRECTORY.is_dir(), "set EDGE_ASC_CHECK_CLIPS to a directory of 5 s or longer clips"
    paths = find_audio_files(CLIP_DIRECTORY.resolve())
    return paths[:: math.ceil(len(paths) / MAX_CLIP_COUNT)]


@pytest.mark.parametrize("core", CORES)
def test_arm_decisions_match_x86(clip_paths, run_on_arm, core, bundle_directory, run_cli):
    options = ["--json", "--model", bundle_directory / "model.tflite"]
    commands = [["classify", *options, *clip_paths], ["listen", *options, "--input", clip_paths[0]]]
    max_difference = 0.0
    for command in commands:
        x86_decisions = parse_json_lines(run_cli(*command).stdout)
        arm_decisions = parse_json_lines(run_on_arm(core, "-m", "edge_asc", *command))
        x86_scenes = [decision["scene"] for decision in x86_decisions]
        assert len(x86_scenes) >= 2
        assert [decision["scene"] for decision in arm_decisions] == x86_scenes
        for x86_decision, arm_decision in zip(x86_decisions, arm_decisions, strict=True):
            for label, probability in x86_decision["probabilities"].items():
                difference = abs(arm_decision["probabilities"][label] - probability)
                max_difference = max(max_difference, difference)
        print(f"\n{command[0]}: {len(x86_scenes)} scenes agree, {len(set(x86_scenes))} distinct")

    print(f"largest difference in a probability: {max_difference:.4f}")
    print("on x86:", json.dumps(delegation.describe_delegation(MODEL_PATH)))
    print(f"on {core}:", run_on_arm(core, delegation.__file__, MODEL_PATH))
    assert max_difference < 0.05
