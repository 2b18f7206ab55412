import pytest

from edge_asc.enrollment.updates import initialize_model_file


@pytest.fixture
def model_path(tmp_path):
    """A writable copy of the bundled model."""
    path = tmp_path / "custom.tflite"
    initialize_model_file(path)
    return path
