"""Measure the time and memory that this computer needs to turn 48 kHz samples into decisions.

Requires only the runtime install, plus the train extra for an .onnx model. docs/performance.md
describes the method.

Example: python benchmarks/latency.py --peer yamnet.tflite
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np

from benchmarks.reporting import (
    channels_option,
    convert_to_click_errors,
    json_option,
    print_table,
    report_machine_and_save,
)
from benchmarks.timing.measurement import compute_median_cost, measure_process, time_interleaved
from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE, generate_noise, split_into_blocks
from benchmarks.timing.stages import STAGES, measure_stage_costs
from benchmarks.timing.yamnet import PEER_NAME, Yamnet
from edge_asc import Classifier
from edge_asc.audio.sources.events import BLOCK_SECONDS
from edge_asc.model.container import BUNDLED_MODEL

API_METHODS = ("classify", "stream")

_PERCENTILES = {"median": 50, "p95": 95, "p99": 99}
_COLD_START_COUNT = 3
_FIRST_DECISION_SCRIPT = f"""
import sys, numpy, edge_asc
stream = edge_asc.Classifier(sys.argv[1], threads=int(sys.argv[2])).stream({CAPTURE_SAMPLE_RATE})
block = numpy.sin(numpy.arange({CAPTURE_SAMPLE_RATE * BLOCK_SECONDS}, dtype="float32") ** 2)
while not stream.feed(block):
    pass
"""

Job = Callable[[], float]  # Returns the seconds of audio that its decisions covered.
ResultsByModel = dict[str, dict[str, Any]]  # The value of "models" in the JSON output.


def _create_jobs(classifier: Classifier, samples: np.ndarray) -> dict[str, Job]:
    """Return a job for each of `API_METHODS`. A job returns the seconds that it classified."""
    blocks = split_into_blocks(samples, BLOCK_SECONDS)

    def run_classify() -> float:
        return classifier.classify(samples, CAPTURE_SAMPLE_RATE).seconds

    def run_stream() -> float:
        stream = classifier.stream(CAPTURE_SAMPLE_RATE)
        decisions = []
        for block in blocks:
            decisions += stream.feed(block)
        decisions += stream.finish()
        return decisions[-1].seconds

    return {"classify": run_classify, "stream": run_stream}


def _create_peer_jobs(peer: Yamnet, samples: np.ndarray) -> dict[str, Job]:
    """Return YAMNet's job for each of `API_METHODS`. Each returns the seconds classified."""
    blocks = split_into_blocks(samples, BLOCK_SECONDS)
    return {
        "classify": partial(peer.classify_blocks, [samples], CAPTURE_SAMPLE_RATE),
        "stream": partial(peer.classify_blocks, blocks, CAPTURE_SAMPLE_RATE),
    }


def measure_speeds(jobs: Mapping[str, Mapping[str, Job]], round_count: int) -> ResultsByModel:
    """Time the jobs, relative to the seconds of audio that each one covers.

    Args:
        jobs: Jobs by model name, and then by each of `API_METHODS`.
        round_count: The number of measured rounds.

    Returns:
        For each model and method, "cpu_ms_per_second" and "real_time_factor". If `PEER_NAME` is
        one of the models, also "times_peer", the speed relative to it.
    """
    flat_jobs = {(name, method): jobs[name][method] for method in API_METHODS for name in jobs}
    audio_seconds = {key: job() for key, job in flat_jobs.items()}
    results: ResultsByModel = {name: {} for name in jobs}
    for (name, method), timing in time_interleaved(flat_jobs, round_count).items():
        results[name][method] = {
            "cpu_ms_per_second": 1000 * timing.cpu_seconds / audio_seconds[name, method],
            "real_time_factor": timing.wall_seconds / audio_seconds[name, method],
        }
    if PEER_NAME in results:
        for name, method in flat_jobs:
            speed = results[name][method]
            peer_cpu_ms = results[PEER_NAME][method]["cpu_ms_per_second"]
            speed["times_peer"] = peer_cpu_ms / speed["cpu_ms_per_second"]
    return results


def measure_stage_latencies(
    classifiers: Mapping[str, Classifier], samples: np.ndarray, round_count: int
) -> ResultsByModel:
    """Return percentiles of the milliseconds per decision, by model and then by stage."""
    blocks = split_into_blocks(samples, BLOCK_SECONDS)
    seconds_by_model = defaultdict(list)
    for _ in range(round_count):
        for name, classifier in classifiers.items():
            stream = classifier.stream(CAPTURE_SAMPLE_RATE)
            seconds_by_model[name].append(measure_stage_costs(stream, blocks, perf_counter))
    results = {}
    for name, rounds in seconds_by_model.items():
        milliseconds = 1000 * np.concatenate(rounds)
        columns = dict(zip(STAGES, milliseconds.T, strict=True), total=milliseconds.sum(axis=1))
        results[name] = {stage: _compute_percentiles(column) for stage, column in columns.items()}
    return results


def _compute_percentiles(values: np.ndarray) -> dict[str, float]:
    return {name: float(np.percentile(values, rank)) for name, rank in _PERCENTILES.items()}


def measure_cold_start(model_path: Path, thread_count: int) -> dict[str, float]:
    """Return the wall time and peak memory of a new process that makes one decision and exits."""
    command = (sys.executable, "-c", _FIRST_DECISION_SCRIPT, model_path, thread_count)
    cost = compute_median_cost([measure_process(*command) for _ in range(_COLD_START_COUNT)])
    return {"cold_start_seconds": cost.wall_seconds, "peak_mb": cost.peak_mb}


def _print_results(results: ResultsByModel) -> None:
    stage_rows = []
    cold_start_rows = []
    for name, result in results.items():
        if name == PEER_NAME:
            continue
        for stage, percentiles in result["stages_ms"].items():
            stage_rows.append([name, stage, *percentiles.values()])
        cold_start_rows.append([name, result["cold_start_seconds"], result["peak_mb"]])

    speed_headings = ["model", "way", "CPU ms a second of audio", "real-time factor"]
    if PEER_NAME in results:
        speed_headings.append(f"times {PEER_NAME}'s speed")
    speed_rows = []
    for method in API_METHODS:
        speed_rows += [[name, method, *result[method].values()] for name, result in results.items()]

    print_table(["model", "stage", *(f"{name}, ms" for name in _PERCENTILES)], stage_rows)
    print_table(speed_headings, speed_rows)
    print_table(["model", "cold start, s", "peak memory, MB"], cold_start_rows)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--model",
    "model_paths",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Time this model instead of the bundled one. Repeat it to compare several.",
)
@click.option(
    "--peer",
    "peer_path",
    type=click.Path(path_type=Path),
    help="Also time this int8 YAMNet .tflite file.",
)
@click.option(
    "--threads",
    "thread_count",
    type=click.IntRange(1),
    default=1,
    help="Run edge-asc's networks on this many threads.",
)
@channels_option
@click.option(
    "--seconds",
    type=click.IntRange(11, 3600),
    default=60,
    help="Classify this many seconds of audio in each round.",
)
@click.option(
    "--rounds", "round_count", type=click.IntRange(1), default=15, help="Time this many rounds."
)
@json_option
@convert_to_click_errors()
def main(
    model_paths: tuple[Path, ...],
    peer_path: Path | None,
    thread_count: int,
    channel_count: int,
    seconds: int,
    round_count: int,
    json_path: Path | None,
) -> None:
    """Measure each model, and print the tables."""
    paths = {str(path): path for path in model_paths} or {"bundled": BUNDLED_MODEL}
    samples = generate_noise(seconds, channel_count=channel_count)
    classifiers = {name: Classifier(path, threads=thread_count) for name, path in paths.items()}
    jobs = {name: _create_jobs(classifier, samples) for name, classifier in classifiers.items()}
    if peer_path:
        jobs[PEER_NAME] = _create_peer_jobs(Yamnet(peer_path), samples)
    results = measure_speeds(jobs, round_count)
    for name, latencies in measure_stage_latencies(classifiers, samples, round_count).items():
        results[name] |= {"stages_ms": latencies, **measure_cold_start(paths[name], thread_count)}
    _print_results(results)
    settings = {
        "threads": thread_count,
        "channels": channel_count,
        "seconds": seconds,
        "rounds": round_count,
    }
    report_machine_and_save({**settings, "models": results}, json_path)


if __name__ == "__main__":
    main()
