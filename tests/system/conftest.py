"""Fixtures that several system checks share."""

import os
import shlex
import subprocess
from dataclasses import replace

import pytest

from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from tests.support.checkout import CHECKOUT


@pytest.fixture(scope="session")
def nested_pytest_options():
    """The options in EDGE_ASC_CHECK_PYTEST_OPTIONS, for a check that runs the test suite."""
    return shlex.split(os.environ.get("EDGE_ASC_CHECK_PYTEST_OPTIONS", ""))


@pytest.fixture(scope="session")
def build_bundle(tmp_path_factory):
    """A function that runs bundle.sh with the given options, and returns the archive's path."""

    def run_bundle_script(*options):
        bundle_path = tmp_path_factory.mktemp("bundle") / "bundle.tar"
        command = [CHECKOUT / "firmware_host/bundle.sh", "-o", bundle_path, *options]
        subprocess.run(command, check=True)
        return bundle_path

    return run_bundle_script


@pytest.fixture(scope="session")
def relabelled_model_path(tmp_path_factory):
    """The bundled model with "own_" before each label, so that output shows which model runs."""
    model = read_model(BUNDLED_MODEL)
    labels = tuple(f"own_{label}" for label in model.metadata.labels)
    path = tmp_path_factory.mktemp("model") / "own.tflite"
    write_model(path, replace(model, metadata=replace(model.metadata, labels=labels)))
    return path
