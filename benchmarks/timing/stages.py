"""Profile the stages of a real `Stream` with any clock, by wrapping the stages' methods."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from soxr import ResampleStream

from edge_asc.audio.preprocessing import AudioPreprocessor
from edge_asc.features.downsampling import Downsampler
from edge_asc.features.logmel import LogMelStream
from edge_asc.features.normalisation import Normaliser
from edge_asc.inference.classifier import Stream
from edge_asc.model.runners import OnnxRunner, TfliteRunner

# These names are row labels and JSON keys in the benchmarks' output.
STAGES = ("preprocessing", "resampler", "log-mel", "normalisation", "network", "decision")

# A stage is charged for its methods' exclusive cost: calls to other methods in this table are
# subtracted. So "normalisation" includes quantizing the input, and "decision" is everything outside
# these methods, such as segmentation.
_PROFILED_METHODS = (
    ("preprocessing", AudioPreprocessor, "feed"),
    ("resampler", ResampleStream, "resample_chunk"),
    ("resampler", Downsampler, "resample_chunk"),
    ("log-mel", LogMelStream, "feed"),
    ("normalisation", Normaliser, "__call__"),
    ("normalisation", TfliteRunner, "__call__"),
    ("network", Interpreter, "invoke"),
    ("network", OnnxRunner, "__call__"),
)

Clock = Callable[[], float]


@contextmanager
def profile_stages(clock: Clock) -> Iterator[dict[str, float]]:
    """Attribute the cost of the code inside the context to `STAGES`.

    Args:
        clock: A monotonic counter, such as seconds or executed instructions.

    Yields:
        Each stage's cost in the clock's unit. The values are complete when the context exits.
    """
    costs = dict.fromkeys(STAGES, 0.0)
    stage_stack = ["decision"]
    last_reading = clock()

    def charge_current_stage() -> None:
        nonlocal last_reading
        reading = clock()
        costs[stage_stack[-1]] += reading - last_reading
        last_reading = reading

    def wrap_method(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            charge_current_stage()
            stage_stack.append(stage)
            result = method(*args, **kwargs)
            if stage == "preprocessing":
                result = list(result)  # A generator does its work when it is consumed.
            charge_current_stage()
            stage_stack.pop()
            return result

        return wrapper

    with ExitStack() as patches:
        for stage, owner, method_name in _PROFILED_METHODS:
            method = getattr(owner, method_name)
            patches.callback(setattr, owner, method_name, method)
            setattr(owner, method_name, wrap_method(stage, method))
        last_reading = clock()
        yield costs
        charge_current_stage()


def measure_stage_costs(stream: Stream, blocks: Iterable[np.ndarray], clock: Clock) -> np.ndarray:
    """Feed audio to a stream, and measure each stage's cost for each decision.

    Args:
        stream: The stream to profile.
        blocks: Blocks of samples, each shorter than a segment.
        clock: A monotonic counter.

    Returns:
        Costs in the clock's unit, with shape (decisions, len(STAGES)).
    """
    rows: list[list[float]] = []
    remaining_blocks = iter(blocks)
    while True:
        with profile_stages(clock) as costs:
            has_decision = any(stream.feed(block) for block in remaining_blocks)
        if not has_decision:
            return np.array(rows).reshape(-1, len(STAGES))
        rows.append(list(costs.values()))
