"""The part of benchmarks/instructions.py that runs under QEMU.

Usage: `python -m benchmarks.timing.instruction_worker RATE CHANNELS TYPE AUDIO PEER MODEL...`

AUDIO is a .npy file with shape (frames, channels), or an empty string for noise. PEER is YAMNet's
.tflite file, or an empty string. The output is JSON: millions of instructions per 2 s of audio,
by model and then by stage.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.timing.signals import convert_to_int16, generate_noise, split_into_blocks
from benchmarks.timing.stages import STAGES, Clock, measure_stage_costs, profile_stages
from benchmarks.timing.yamnet import PEER_NAME, Yamnet
from edge_asc import Classifier
from edge_asc.audio.sources.events import BLOCK_SECONDS

REPORTED_SECONDS = 2
_WARM_UP_SECONDS = 12  # Long enough to fill the smoother's ring buffer.
_COUNTED_SECONDS = 8
MIN_AUDIO_SECONDS = _WARM_UP_SECONDS + _COUNTED_SECONDS + BLOCK_SECONDS
_PEER_WARM_UP_BLOCKS = 3


def create_instruction_clock() -> Clock:
    """Return a clock that reads millions of executed instructions from count_instructions.c."""
    descriptor = os.open(os.environ["INSTRUCTION_COUNTER"], os.O_RDONLY)

    def read_clock() -> float:
        os.getppid()  # This system call makes the plugin write its count.
        return int.from_bytes(os.pread(descriptor, 8, 0), "little") / 1e6

    return read_clock


def count_model_instructions(
    model_path: str, blocks: list[np.ndarray], sample_rate: int, clock: Clock
) -> dict[str, float]:
    """Return a model's cost per `REPORTED_SECONDS` of audio, by stage and as "total".

    The total is counted on a second stream, because profiling the stages adds instructions.
    """
    plain_stream = Classifier(model_path).stream(sample_rate)
    profiled_stream = Classifier(model_path).stream(sample_rate)
    warm_up_block_count = round(_WARM_UP_SECONDS / BLOCK_SECONDS) + 1
    for block in blocks[:warm_up_block_count]:
        plain_stream.feed(block)
        profiled_stream.feed(block)

    counted_blocks = blocks[warm_up_block_count:]
    start_count = clock()
    for block in counted_blocks:
        plain_stream.feed(block)
    total = clock() - start_count

    stage_totals = measure_stage_costs(profiled_stream, counted_blocks, clock).sum(axis=0)
    costs = dict(zip(STAGES, stage_totals, strict=True), total=total)
    counted_seconds = len(counted_blocks) * BLOCK_SECONDS
    return {stage: cost * REPORTED_SECONDS / counted_seconds for stage, cost in costs.items()}


def count_peer_instructions(
    peer_path: str, blocks: list[np.ndarray], sample_rate: int, clock: Clock
) -> dict[str, float]:
    """Return YAMNet's cost per `REPORTED_SECONDS` of audio, by stage and as "total".

    Its network includes its log-mel, and is charged only for the audio in its complete windows.
    """
    peer = Yamnet(Path(peer_path))
    peer.classify_blocks(blocks[:_PEER_WARM_UP_BLOCKS], sample_rate)
    counted_blocks = blocks[: round(_COUNTED_SECONDS / BLOCK_SECONDS)]
    with profile_stages(clock) as stage_totals:
        classified_seconds = peer.classify_blocks(counted_blocks, sample_rate)
    costs = {
        "resampler": stage_totals["resampler"] * REPORTED_SECONDS / _COUNTED_SECONDS,
        "network": stage_totals["network"] * REPORTED_SECONDS / classified_seconds,
        "decision": stage_totals["decision"] * REPORTED_SECONDS / _COUNTED_SECONDS,
    }
    return {**costs, "total": sum(costs.values())}


def main(
    sample_rate: int,
    channel_count: int,
    dtype: str,
    audio_path: str,
    peer_path: str,
    *model_paths: str,
) -> None:
    """Print the instruction counts. The module's docstring describes the arguments."""
    if audio_path:
        samples = np.load(audio_path)
    else:
        samples = generate_noise(MIN_AUDIO_SECONDS, sample_rate, channel_count)
    if dtype == "int16":
        samples = convert_to_int16(samples)
    blocks = split_into_blocks(samples, BLOCK_SECONDS, sample_rate)
    clock = create_instruction_clock()
    results = {
        path: count_model_instructions(path, blocks, sample_rate, clock) for path in model_paths
    }
    if peer_path:
        results[PEER_NAME] = count_peer_instructions(peer_path, blocks, sample_rate, clock)
    print(json.dumps(results))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
