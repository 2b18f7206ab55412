"""A network's parameter memory and computation, and DCASE's low-complexity limits on them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from edge_asc.model.metadata import Metadata
from edge_asc.utils.text import format_table

MAX_PARAMETER_BYTES = 128_000
MAX_MACS_PER_SECOND = 30_000_000
FLOAT32_BYTES = 4


class LayerCost(NamedTuple):
    """The size and the computation of one layer.

    Attributes:
        name: The layer's name in its module or graph.
        weight_shape: The shape of its largest parameter tensor; empty if it has none.
        parameters: The number of values in its parameter tensors.
        parameter_bytes: The size of those tensors.
        macs: Its multiply-accumulates for one segment.
    """

    name: str
    weight_shape: tuple[int, ...]
    parameters: int
    parameter_bytes: int
    macs: int


class Complexity(NamedTuple):
    """The two figures that DCASE limits.

    Attributes:
        parameter_bytes: The size of the parameters at `precision`.
        precision: "int8" or "float32".
        int8_parameter_bytes: The same after quantization. For a float network it is an estimate
            of one byte for each parameter.
        macs_per_second: The multiply-accumulates for one second of audio.
    """

    parameter_bytes: int
    precision: str
    int8_parameter_bytes: int
    macs_per_second: int

    @classmethod
    def from_float_network(cls, metadata: Metadata) -> Self:
        """Return the complexity of a float32 network."""
        return cls(
            parameter_bytes=FLOAT32_BYTES * metadata.parameters,
            precision="float32",
            int8_parameter_bytes=metadata.parameters,
            macs_per_second=round(metadata.macs / metadata.segment_seconds),
        )

    @classmethod
    def from_int8_layers(cls, metadata: Metadata, layers: Sequence[LayerCost]) -> Self:
        """Return the complexity of a quantized network, whose biases have 32 bits."""
        parameter_bytes = sum(layer.parameter_bytes for layer in layers)
        return cls.from_float_network(metadata)._replace(
            parameter_bytes=parameter_bytes, precision="int8", int8_parameter_bytes=parameter_bytes
        )

    @property
    def is_within_limits(self) -> bool:
        """Whether the network meets both limits at its own precision."""
        return (
            self.parameter_bytes <= MAX_PARAMETER_BYTES
            and self.macs_per_second <= MAX_MACS_PER_SECOND
        )

    def format_memory(self) -> str:
        """Return a phrase such as "95,000 parameter bytes in int8"."""
        text = f"{self.parameter_bytes:,} parameter bytes in {self.precision}"
        if self.precision != "int8":
            text += f", about {self.int8_parameter_bytes:,} in int8"
        return text

    def format_verdict(self) -> str:
        """Return a phrase that states DCASE's limits, and which of them the network exceeds."""
        memory_limit = f"{MAX_PARAMETER_BYTES:,} parameter bytes"
        macs_limit = f"{MAX_MACS_PER_SECOND:,} multiply-accumulates a second"
        exceeded_limits = []
        if self.int8_parameter_bytes > MAX_PARAMETER_BYTES:
            exceeded_limits.append(memory_limit)
        if self.macs_per_second > MAX_MACS_PER_SECOND:
            exceeded_limits.append(macs_limit)
        if exceeded_limits:
            return f"over the limit of {', and of '.join(exceeded_limits)}"
        verdict = f"within the limits of {memory_limit} and {macs_limit}"
        if self.is_within_limits:
            return verdict
        return f"{verdict} only in int8, which edge-asc quantize makes"


def build_layer_records(
    layers: Sequence[LayerCost], segment_seconds: float
) -> list[dict[str, object]]:
    """Convert layers to the `layers` key of `info --json --verbose`."""
    return [
        {
            "name": layer.name,
            "weight_shape": layer.weight_shape,
            "parameters": layer.parameters,
            "parameter_bytes": layer.parameter_bytes,
            "macs_per_second": round(layer.macs / segment_seconds),
        }
        for layer in layers
    ]


def format_layer_table(layers: Sequence[LayerCost], segment_seconds: float) -> str:
    """Format a text table with a row for each layer, and one for their total."""
    total = LayerCost(
        name="total",
        weight_shape=(),
        parameters=sum(layer.parameters for layer in layers),
        parameter_bytes=sum(layer.parameter_bytes for layer in layers),
        macs=sum(layer.macs for layer in layers),
    )
    rows = [["layer", "weights", "parameters", "bytes", "MACs a second"]]
    for layer in (*layers, total):
        counts = (layer.parameters, layer.parameter_bytes, round(layer.macs / segment_seconds))
        shape = "x".join(str(size) for size in layer.weight_shape)
        rows.append([layer.name, shape, *(f"{count:,}" for count in counts)])
    return format_table(rows)
