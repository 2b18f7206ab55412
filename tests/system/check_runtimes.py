"""Checks fresh installs with pip, outside the checkout, on each supported version of Python.

The interpreters are python3.11, python3.13 and python3.14 on PATH, unless PYTHON_3_11, PYTHON_3_13
or PYTHON_3_14 gives another path. EDGE_ASC_CHECK_PYTEST_OPTIONS holds options for the runtime's
tests, such as --quick.
"""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.checkout import CHECKOUT, build_wheel, install_in_new_venv
from tests.support.processes import parse_json_lines
from tests.support.scenes import SCENES, generate_scene, write_scene_dataset
from tests.support.signals import write_wav

TRIXIE_PYTHON_VERSION = "3.13"
PI_PYTHON_VERSIONS = ("3.11", TRIXIE_PYTHON_VERSION)  # 3.11 is Bookworm's
PYTHON_VERSIONS = (*PI_PYTHON_VERSIONS, "3.14")
NON_RUNTIME_TEST_DIRECTORIES = {"benchmarks", "export", "firmware_host", "quantization", "training"}
# Matches a test file that imports a training library, or runs a command that needs one.
TRAINING_TEST_PATTERN = re.compile(
    r'(import|from) (torch|tensorflow|edge_asc\.training)\b|run_cli\(\s*"(train|quantize)"'
)
# What the runtime's tests import. TensorFlow and librosa are omitted, because they would make pip
# select an older NumPy than a Pi gets.
TEST_REQUIREMENTS = ("pytest", "hypothesis", "jinja2", "onnx", "onnxruntime", "pooch", "scipy")
# The packages and modules that need an extra. Other modules must import them lazily.
EXTRA_MODULE_PREFIXES = (
    "edge_asc.datasets.download",
    "edge_asc.datasets.terms",
    "edge_asc.quantization",
    "edge_asc.sinks.mqtt",
    "edge_asc.training",
)


def find_python(version):
    variable = "PYTHON_" + version.replace(".", "_")
    python = shutil.which(os.environ.get(variable, f"python{version}"))
    assert python, f"put python{version} on PATH, or set {variable} to its path"
    return python


def run_installed(executable, *arguments, cwd):
    """Return a command's output. Without PYTHONPATH, it cannot import from the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    output = subprocess.check_output([executable, *arguments], cwd=cwd, env=environment, text=True)
    print(output)
    return output


def assert_python_version(bin_directory, version):
    output = run_installed(bin_directory / "python", "--version", cwd=bin_directory)
    assert output.startswith(f"Python {version}.")


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def full_bin_directory(wheel_path, tmp_path_factory):
    """The `bin` of a venv on Trixie's Python, with the extras at their newest allowed releases."""
    directory = tmp_path_factory.mktemp("venv")
    python = find_python(TRIXIE_PYTHON_VERSION)
    yield install_in_new_venv(python, directory, f"{wheel_path}[train,export,mqtt]")
    shutil.rmtree(directory)  # PyTorch's CUDA build takes several GB


@pytest.fixture(scope="module", params=PYTHON_VERSIONS)
def plain_bin_directory(request, wheel_path, tmp_path_factory):
    """The `bin` of a venv that has the wheel without extras."""
    directory = tmp_path_factory.mktemp("venv")
    bin_directory = install_in_new_venv(find_python(request.param), directory, wheel_path)
    assert_python_version(bin_directory, request.param)
    return bin_directory


def list_runtime_modules():
    paths = [path.relative_to(CHECKOUT) for path in sorted(CHECKOUT.glob("edge_asc/**/*.py"))]
    modules = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    excluded_prefixes = (*EXTRA_MODULE_PREFIXES, "edge_asc.__main__")
    return [module for module in modules if not module.startswith(excluded_prefixes)]


def test_runtime_modules_import_without_extras(plain_bin_directory, tmp_path):
    modules = list_runtime_modules()
    assert "edge_asc.cli" in modules
    code = f"import {', '.join(modules)}"
    run_installed(plain_bin_directory / "python", "-c", code, cwd=tmp_path)


def test_wheel_classifies_real_clip_as_checkout_does(
    plain_bin_directory, shared_data, run_cli, tmp_path
):
    arguments = ["classify", "--json", shared_data / "parity/a001_0_10.wav"]
    (expected,) = parse_json_lines(run_cli(*arguments).stdout)

    output = run_installed(plain_bin_directory / "edge-asc", *arguments, cwd=tmp_path)

    (actual,) = parse_json_lines(output)
    assert actual["scene"] == expected["scene"]
    assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=0.02)


def test_train_quantize_and_listen_work_on_trixie_python(full_bin_directory, tmp_path):
    def run_executable(name, *arguments):
        return run_installed(full_bin_directory / name, *arguments, cwd=tmp_path)

    assert_python_version(full_bin_directory, TRIXIE_PYTHON_VERSION)
    run_executable("pip", "list", "--format=freeze")
    write_scene_dataset(tmp_path / "scenes", seconds=16)
    recipe_overrides = ["--set", "epochs=12", "--set", "outliers=0"]
    run_executable("edge-asc", "train", "scenes", "-o", "run", *recipe_overrides)
    run_executable("python", CHECKOUT / "export/quantize.py", "run", "-o", "model.tflite")

    for scene in SCENES:
        write_wav(tmp_path / "clip.wav", generate_scene(scene, seconds=10, seed=9))
        output = run_executable(
            "edge-asc", "listen", "--model", "model.tflite", "--input", "clip.wav", "--json"
        )
        probabilities = parse_json_lines(output)[-1]["probabilities"]
        assert max(probabilities, key=probabilities.get) == scene


def find_runtime_test_files():
    tests_directory = CHECKOUT / "tests"
    return [
        path
        for path in sorted(tests_directory.glob("*/**/test_*.py"))
        if path.relative_to(tests_directory).parts[0] not in NON_RUNTIME_TEST_DIRECTORIES
        and not TRAINING_TEST_PATTERN.search(path.read_text())
    ]


@pytest.mark.parametrize("version", PI_PYTHON_VERSIONS)
def test_runtime_tests_pass_on_pi_python(version, wheel_path, nested_pytest_options, tmp_path):
    bin_directory = install_in_new_venv(
        find_python(version), tmp_path / "venv", f"{wheel_path}[mqtt,plot]", *TEST_REQUIREMENTS
    )
    assert_python_version(bin_directory, version)
    run_installed(bin_directory / "pip", "list", "--format=freeze", cwd=tmp_path)
    # Python shows a FutureWarning to users, so the runtime's own modules must not trigger one.
    warning_filter = "filterwarnings=error::FutureWarning:edge_asc"
    options = ["--quiet", "--tb=short", "--override-ini", warning_filter, *nested_pytest_options]
    command = [bin_directory / "pytest", *options, *find_runtime_test_files()]
    assert subprocess.run(command, cwd=CHECKOUT).returncode == 0
