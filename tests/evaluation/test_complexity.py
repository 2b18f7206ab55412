import pytest

from edge_asc.evaluation.complexity import Complexity
from edge_asc.evaluation.graph_layers import list_graph_layers
from edge_asc.model.container import BUNDLED_MODEL, read_model
from tests.support.checkout import CHECKOUT


@pytest.mark.parametrize(
    ("complexity", "is_within_limits", "verdict_end"),
    [
        (
            Complexity(128_000, "int8", 128_000, 30_000_000),
            True,
            "30,000,000 multiply-accumulates a second",
        ),
        (
            Complexity(128_001, "int8", 128_001, 30_000_000),
            False,
            "over the limit of 128,000 parameter bytes",
        ),
        (
            Complexity(100, "int8", 100, 30_000_001),
            False,
            "over the limit of 30,000,000 multiply-accumulates a second",
        ),
        (
            Complexity(400_000, "float32", 100_000, 1),
            False,
            "only in int8, which edge-asc quantize makes",
        ),
    ],
)
def test_verdict_names_the_limit_that_is_exceeded(complexity, is_within_limits, verdict_end):
    assert complexity.is_within_limits == is_within_limits
    assert complexity.format_verdict().endswith(verdict_end)


@pytest.mark.parametrize("path", [BUNDLED_MODEL, CHECKOUT / "tests/model/format-3/taught.tflite"])
def test_tflite_layer_costs_sum_to_approximately_the_counts_from_pytorch(path):
    model_file = read_model(path)
    layers = list_graph_layers(model_file)
    assert sum(layer.macs for layer in layers) == pytest.approx(model_file.metadata.macs, rel=0.01)
    # Folding a batch norm into a convolution leaves one parameter of its two for each channel.
    parameter_count = sum(layer.parameters for layer in layers)
    assert parameter_count == pytest.approx(model_file.metadata.parameters, rel=0.03)
    assert parameter_count < sum(layer.parameter_bytes for layer in layers) < len(model_file.graph)
