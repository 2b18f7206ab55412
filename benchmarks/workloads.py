"""Time the commands and API calls other than `listen`, on small and large synthetic inputs.

NAMES selects workloads; the default is all of them. They need 2 GB in the temporary directory.
The `quantize` workload runs only with --run.

Example: python benchmarks/workloads.py wav history --scale 0.1
"""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median_high
from typing import NamedTuple, Self

import click
import msgspec
import numpy as np

from benchmarks.reporting import json_option, print_table, report_machine_and_save
from benchmarks.timing.measurement import (
    EDGE_ASC_COMMAND,
    SINGLE_THREAD_BLAS_ENV,
    ProcessCost,
    compute_median_cost,
    measure_process,
    time_call,
    time_interleaved,
)
from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE, split_into_blocks
from benchmarks.timing.workload_files import (
    LOOP_SECONDS,
    generate_pcm_loop,
    write_dataset,
    write_log,
    write_mp3,
    write_sound_dataset,
    write_wav,
)
from edge_asc import Classifier

_DECODE_SCRIPT = """
import sys, pathlib
from edge_asc.audio.discovery import find_audio_files
from edge_asc.audio.files import open_audio
path = pathlib.Path(sys.argv[1])
for file in find_audio_files(path) if path.is_dir() else [path]:
    with open_audio(file) as audio:
        for block in audio.iterate_blocks():
            pass
"""
_FEATURES_SCRIPT = """
import sys, pathlib, edge_asc
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
clips = [Clip(file, "bus", file.name, "a") for file in pathlib.Path(sys.argv[1]).glob("*/*")]
load_features(clips, edge_asc.Classifier().metadata.frontend)
"""


class WorkloadResult(msgspec.Struct):
    """One row of the output.

    Attributes:
        description: What was measured.
        wall_seconds: Its wall time.
        cpu_seconds: Its CPU time.
        peak_mb: Its peak resident memory, if it ran in a separate process.
        baseline: What it is compared with, if anything.
        baseline_ratio: Its CPU time divided by the baseline's.
    """

    description: str = msgspec.field(name="work")
    wall_seconds: float = msgspec.field(name="wall")
    cpu_seconds: float = msgspec.field(name="cpu")
    peak_mb: float | None = None
    baseline: str = msgspec.field(default="", name="floor")
    baseline_ratio: float | None = msgspec.field(default=None, name="times_floor")

    @classmethod
    def from_cost(
        cls,
        description: str,
        cost: ProcessCost,
        baseline: str = "",
        baseline_ratio: float | None = None,
    ) -> Self:
        """Create a result from the cost of a process."""
        return cls(
            description=description,
            wall_seconds=cost.wall_seconds,
            cpu_seconds=cost.cpu_seconds,
            peak_mb=cost.peak_mb,
            baseline=baseline,
            baseline_ratio=baseline_ratio,
        )


class WorkloadContext(NamedTuple):
    """The environment of one workload.

    Attributes:
        directory: An empty directory for its files and its feature cache.
        scale: A factor for the size of every input.
        run_directory: A training run to quantize, if the user gave one.
    """

    directory: Path
    scale: float
    run_directory: Path | None

    def scale_size(self, full_size: int, minimum: int = LOOP_SECONDS) -> int:
        """Return `full_size` multiplied by `scale`, but at least `minimum`."""
        return max(minimum, round(full_size * self.scale))

    def measure_python(self, script: str, path: Path) -> ProcessCost:
        """Return the cost of running Python source code with `path` as its argument."""
        return self._measure_process(sys.executable, "-c", script, path)

    def measure_cli(self, *arguments: object) -> ProcessCost:
        """Return the cost of running `edge-asc` with `arguments`."""
        return self._measure_process(*EDGE_ASC_COMMAND, *arguments)

    def measure_classify(
        self, description: str, path: Path, api_job: Callable[[], object], round_count: int = 1
    ) -> WorkloadResult:
        """Compare `edge-asc classify` with a process that only decodes, plus the Python API.

        Args:
            description: The row label.
            path: The file or directory to classify.
            api_job: Classifies the same audio from memory.
            round_count: The number of rounds whose median is reported.
        """
        costs = []
        ratios = []
        for _ in range(round_count):
            cost = self.measure_cli("classify", path)
            baseline_seconds = self.measure_python(_DECODE_SCRIPT, path).cpu_seconds
            baseline_seconds += time_call(api_job).cpu_seconds
            costs.append(cost)
            ratios.append(cost.cpu_seconds / baseline_seconds)
        return WorkloadResult.from_cost(
            description, compute_median_cost(costs), "decoding + API", median_high(ratios)
        )

    def _measure_process(self, *command: object) -> ProcessCost:
        environment = {"XDG_CACHE_HOME": str(self.directory), **SINGLE_THREAD_BLAS_ENV}
        return measure_process(*command, env=environment)


def _create_api_job(
    seconds: int, sample_rate: int = CAPTURE_SAMPLE_RATE, channel_count: int = 2
) -> Callable[[], object]:
    """Return a function that classifies `seconds` of noise from memory, with a loaded model."""
    blocks = [generate_pcm_loop(sample_rate, channel_count)] * math.ceil(seconds / LOOP_SECONDS)
    return partial(Classifier().classify_blocks, blocks, sample_rate)


def _measure_wav(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time `classify` on WAV files of 6 and 60 minutes, at full scale."""
    for seconds in (context.scale_size(360), context.scale_size(3600)):
        path = write_wav(context.directory / "long.wav", seconds)
        description = f"classify {seconds / 60:g} min of WAV"
        yield context.measure_classify(description, path, _create_api_job(seconds), round_count=3)


def _measure_timeline(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time `classify --timeline`, relative to plain `classify`."""
    seconds = context.scale_size(3600)
    path = write_wav(context.directory / "long.wav", seconds)
    plain_costs = []
    timeline_costs = []
    for _ in range(5):
        plain_costs.append(context.measure_cli("classify", path))
        timeline_costs.append(context.measure_cli("classify", path, "--timeline"))
    cost = compute_median_cost(timeline_costs)
    ratio = cost.cpu_seconds / compute_median_cost(plain_costs).cpu_seconds
    description = f"classify --timeline, {seconds / 60:g} min"
    yield WorkloadResult.from_cost(description, cost, "classify", ratio)


def _measure_mp3(context: WorkloadContext) -> Iterator[WorkloadResult]:
    seconds = context.scale_size(36_000)
    path = write_mp3(context.directory / "long.mp3", seconds, 44_100)
    description = f"classify {seconds / 3600:.3g} h of MP3"
    yield context.measure_classify(description, path, _create_api_job(seconds, 44_100))


def _measure_multichannel(context: WorkloadContext) -> Iterator[WorkloadResult]:
    seconds = context.scale_size(600)
    path = write_wav(context.directory / "multichannel.wav", seconds, 96_000, 8)
    description = f"classify {seconds / 60:g} min of 96 kHz, 8 channels"
    yield context.measure_classify(description, path, _create_api_job(seconds, 96_000, 8))


def _measure_short_files(context: WorkloadContext) -> Iterator[WorkloadResult]:
    file_count = context.scale_size(1000, minimum=2)
    path = write_dataset(context.directory / "clips", file_count, clip_seconds=3)
    classifier = Classifier()
    stereo = generate_pcm_loop()[: 3 * CAPTURE_SAMPLE_RATE]
    clips = [stereo[:, 0].copy(), stereo] * (file_count // 2)
    yield context.measure_classify(
        f"classify {file_count:,} files of 3 s",
        path,
        lambda: [classifier.classify(clip, CAPTURE_SAMPLE_RATE) for clip in clips],
    )


def _measure_short_blocks(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time a stream that is fed 10 ms blocks, relative to one that is fed 0.5 s blocks."""
    loop_count = context.scale_size(600) // LOOP_SECONDS
    classifier = Classifier()

    def stream_blocks(blocks: Sequence[np.ndarray]) -> None:
        stream = classifier.stream(CAPTURE_SAMPLE_RATE)
        for block in blocks:
            stream.feed(block)

    jobs = {
        seconds: partial(
            stream_blocks, split_into_blocks(generate_pcm_loop(), seconds) * loop_count
        )
        for seconds in (0.01, 0.5)
    }
    timing, baseline_timing = time_interleaved(jobs, round_count=3).values()
    yield WorkloadResult(
        description=f"stream {loop_count * LOOP_SECONDS / 60:g} min in 10 ms blocks",
        wall_seconds=timing.wall_seconds,
        cpu_seconds=timing.cpu_seconds,
        baseline="0.5 s blocks",
        baseline_ratio=timing.cpu_seconds / baseline_timing.cpu_seconds,
    )


def _measure_features(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time feature extraction for a dataset, with an empty cache and then a full one."""
    clip_count = context.scale_size(20_000, minimum=2)
    path = write_dataset(context.directory / "clips", clip_count, 10, 44_100)
    for description in (f"features of {clip_count:,} clips of 10 s", "the same, cached"):
        yield WorkloadResult.from_cost(description, context.measure_python(_FEATURES_SCRIPT, path))


def _measure_evaluate(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time `evaluate`, with an empty feature cache and then a full one."""
    clip_count = context.scale_size(3000, minimum=2)
    path = write_dataset(context.directory / "clips", clip_count, 10, 44_100)
    for description in (f"evaluate {clip_count:,} clips of 10 s", "the same, cached"):
        yield WorkloadResult.from_cost(description, context.measure_cli("evaluate", path))


def _measure_teach(context: WorkloadContext) -> Iterator[WorkloadResult]:
    recording_count = context.scale_size(60, minimum=4)
    path = write_dataset(context.directory / "recordings", recording_count, clip_seconds=60)
    cost = context.measure_cli("teach", path, "-o", context.directory / "custom.tflite")
    yield WorkloadResult.from_cost(f"teach from {recording_count} recordings of 1 min", cost)
    cost = context.measure_cli("teach", path, "--keep", "-o", context.directory / "kept.tflite")
    yield WorkloadResult.from_cost("the same with --keep, cached", cost)


def _measure_teach_sounds(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time `teach --sounds` for two numbers of sounds, and then the commands that use the model."""
    for sound_count in (context.scale_size(20, minimum=2), context.scale_size(200, minimum=3)):
        path = write_sound_dataset(context.directory / f"sounds-{sound_count}", sound_count)
        model_path = path.with_suffix(".tflite")
        cost = context.measure_cli("teach", path, "--sounds", "-o", model_path)
        yield WorkloadResult.from_cost(f"teach {sound_count} sounds", cost)
    seconds = context.scale_size(3600)
    audio_path = write_wav(context.directory / "long.wav", seconds)
    cost = context.measure_cli("classify", audio_path, "--model", model_path)
    yield WorkloadResult.from_cost(f"classify {seconds / 60:g} min with those sounds", cost)
    cost = context.measure_cli("info", model_path, "--verbose")
    yield WorkloadResult.from_cost("info --verbose of that model", cost)


def _measure_export(context: WorkloadContext) -> Iterator[WorkloadResult]:
    for target, name in (("mediapipe", "scenes.tflite"), ("micro", "board")):
        cost = context.measure_cli("export", "--for", target, "-o", context.directory / name)
        yield WorkloadResult.from_cost(f"export --for {target}", cost)


def _measure_label(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time the first and the last of many `label` commands to one listener.

    The listener process performs the enrollment, so only the wall time includes it.
    """
    enrollment_count = context.scale_size(100, minimum=2)
    learn_option = ("--learn", str(context.directory / "live.tflite"))
    input_options = ("--input", "-", "--rate", str(CAPTURE_SAMPLE_RATE))
    costs = []
    with subprocess.Popen(
        [*EDGE_ASC_COMMAND, "listen", *input_options, *learn_option],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as listener:
        assert listener.stdin
        for index in range(enrollment_count):
            listener.stdin.write(generate_pcm_loop(channel_count=1).tobytes() * 4)
            costs.append(context.measure_cli("label", f"place_{index % 10}", *learn_option))
    yield WorkloadResult.from_cost("label, lesson 1", costs[0])
    yield WorkloadResult.from_cost(f"label, lesson {enrollment_count}", costs[-1])


def _measure_history(context: WorkloadContext) -> Iterator[WorkloadResult]:
    day_count = context.scale_size(365, minimum=2)
    log_path = write_log(context.directory / "log", day_count)
    options_by_description: dict[str, tuple[object, ...]] = {
        f"history of one day in {day_count}": ("--day", "yesterday"),
        "the same as a plot": ("--day", "yesterday", "-o", context.directory / "day.png"),
        f"history of all {day_count} days": (),
    }
    for description, options in options_by_description.items():
        cost = context.measure_cli("history", log_path, *options)
        yield WorkloadResult.from_cost(description, cost)


def _measure_quantize(context: WorkloadContext) -> Iterator[WorkloadResult]:
    """Time `quantize`, or yield nothing if no run directory was given."""
    if context.run_directory:
        output_path = context.directory / "model.tflite"
        cost = context.measure_cli("quantize", context.run_directory, "-o", output_path)
        yield WorkloadResult.from_cost("quantize", cost)


def _measure_help(context: WorkloadContext) -> Iterator[WorkloadResult]:
    costs = [context.measure_cli("--help") for _ in range(5)]
    yield WorkloadResult.from_cost("--help", compute_median_cost(costs))


WORKLOADS = {
    "wav": _measure_wav,
    "timeline": _measure_timeline,
    "mp3": _measure_mp3,
    "channels": _measure_multichannel,
    "files": _measure_short_files,
    "blocks": _measure_short_blocks,
    "features": _measure_features,
    "evaluate": _measure_evaluate,
    "teach": _measure_teach,
    "sounds": _measure_teach_sounds,
    "export": _measure_export,
    "label": _measure_label,
    "history": _measure_history,
    "quantize": _measure_quantize,
    "usage": _measure_help,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", type=click.Choice(list(WORKLOADS)), nargs=-1)
@click.option(
    "--scale",
    type=click.FloatRange(0, 3),
    default=1.0,
    help="Multiply the size of every input by this factor.",
)
@click.option(
    "--run",
    "run_directory",
    type=click.Path(exists=True, path_type=Path),
    help="Quantize this output directory of `edge-asc train`.",
)
@json_option
def main(
    names: tuple[str, ...], scale: float, run_directory: Path | None, json_path: Path | None
) -> None:
    """Run each workload in an empty directory, and print a table."""
    results: list[WorkloadResult] = []
    for name in names or WORKLOADS:
        with tempfile.TemporaryDirectory() as directory:
            results += WORKLOADS[name](WorkloadContext(Path(directory), scale, run_directory))
    print_table(
        ["work", "wall, s", "CPU, s", "peak, MB", "against", "times its CPU"],
        [msgspec.structs.astuple(result) for result in results],
    )
    report_machine_and_save({"workloads": msgspec.to_builtins(results)}, json_path)


if __name__ == "__main__":
    main()
