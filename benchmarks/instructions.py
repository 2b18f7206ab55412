"""Count the instructions that `stream` executes on a Raspberry Pi's cores, under QEMU.

The input is the RECORDINGS, or noise if none are given. Counts are reproducible, but they are not
times. Requires Debian 12's qemu-user, gcc and debootstrap. The first run needs root privileges and
the network, and caches 400 MB in ~/.cache/edge-asc-arm. docs/performance.md describes the method.

Example: python benchmarks/instructions.py --peer yamnet.tflite
"""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import soxr

from benchmarks.reporting import channels_option, json_option, print_table, report_machine_and_save
from benchmarks.timing import instruction_worker
from benchmarks.timing.arm import ARM_CACHE_DIRECTORY, CORES, prepare_sysroot, run_emulated_python
from benchmarks.timing.environment import expose_packages, install_libraries
from benchmarks.timing.measurement import SINGLE_THREAD_BLAS_ENV
from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE
from benchmarks.timing.stages import STAGES
from benchmarks.timing.yamnet import PEER_NAME
from edge_asc.audio.files import read_audio
from edge_asc.model.container import BUNDLED_MODEL

_PLUGIN_SOURCE = Path(__file__).resolve().parent / "timing/count_instructions.c"
_DEBIAN_SUITE = "bookworm"
_PYTHON_VERSION = "3.11"
_GLIBC_MINOR_VERSION = 36
_LIBRARIES = ("numpy", "soxr", "ai-edge-litert", "click", "msgspec", "more-itertools")
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)

InstructionCounts = dict[str, dict[str, float]]  # In millions, by model and then by stage.


def install_arm_libraries() -> Path:
    """Return a cached directory with the runtime's libraries for the emulated Python.

    They are the newest releases that a Pi with Debian 12 gets, which can be older than those
    installed here. Delete the directory to update them.
    """
    # pip matches --platform literally, so every glibc version that a wheel may target is listed.
    tags = ["manylinux2014"]
    tags += [f"manylinux_2_{minor}" for minor in range(17, _GLIBC_MINOR_VERSION + 1)]
    options = [f"--platform={tag}_aarch64" for tag in tags]
    options += ["--only-binary=:all:", f"--python-version={_PYTHON_VERSION}"]
    directory = ARM_CACHE_DIRECTORY / "+".join(_LIBRARIES)
    return install_libraries(directory, [*options, *_LIBRARIES])


def count_instructions(core: str, worker_arguments: Sequence[object]) -> InstructionCounts:
    """Run `instruction_worker` on an emulated core, with the `edge_asc` that is imported here.

    Raises:
        subprocess.CalledProcessError: If the setup or the worker fails.
    """
    sysroot = prepare_sysroot(_DEBIAN_SUITE)
    with (
        tempfile.TemporaryDirectory() as directory,
        expose_packages("edge_asc", "benchmarks") as packages,
    ):
        plugin_path = Path(directory, "plugin.so")
        compile_command = ["gcc", "-O2", "-shared", "-fPIC", "-o", str(plugin_path)]
        subprocess.run([*compile_command, _PLUGIN_SOURCE], check=True)
        environment = {
            "PYTHONPATH": f"{install_arm_libraries()}:{packages}",
            "PYTHONHASHSEED": 0,
            "QEMU_PLUGIN": plugin_path,
            "INSTRUCTION_COUNTER": Path(directory, "counter"),
            **SINGLE_THREAD_BLAS_ENV,
        }
        arguments = ["-m", instruction_worker.__name__, *worker_arguments]
        return json.loads(run_emulated_python(sysroot, core, arguments, environment))


def concatenate_recordings(
    paths: Sequence[Path], sample_rate: int, channel_count: int
) -> np.ndarray:
    """Join the recordings' first channels, trimmed so that only whole segments are counted.

    Returns:
        Float samples at `sample_rate`, with shape (frames, channel_count).

    Raises:
        click.ClickException: If the recordings are too short in total.
    """
    parts = []
    for path in paths:
        samples, file_sample_rate = read_audio(path)
        parts.append(soxr.resample(samples[:, 0], file_sample_rate, sample_rate))
    mono = np.concatenate(parts).clip(-1, 1)
    if len(mono) < instruction_worker.MIN_AUDIO_SECONDS * sample_rate:
        raise click.ClickException(
            f"the recordings total {len(mono) / sample_rate:.1f} s; at least 21 s is required"
        )
    block_frames = sample_rate // 2
    segment_frames = instruction_worker.REPORTED_SECONDS * sample_rate
    segment_count = (len(mono) - block_frames) // segment_frames
    mono = mono[: segment_count * segment_frames + block_frames]
    return np.repeat(mono[:, None], channel_count, axis=1)


def _print_counts(core: str, counts: InstructionCounts) -> None:
    rows: list[list[object]] = []
    for stage in (*STAGES, "total"):
        rows.append([stage, *(costs.get(stage) for costs in counts.values())])
    if PEER_NAME in counts:
        ratios = [counts[PEER_NAME]["total"] / costs["total"] for costs in counts.values()]
        rows.append([f"times fewer than {PEER_NAME}", *ratios])
    print_table([f"{core}: millions for 2 s", *(Path(name).name for name in counts)], rows)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("recordings", type=_EXISTING_FILE, nargs=-1)
@click.option(
    "--model",
    "model_paths",
    type=_EXISTING_FILE,
    multiple=True,
    help="Count this .tflite model instead of the bundled one. Repeat it to compare several.",
)
@click.option(
    "--peer", "peer_path", type=_EXISTING_FILE, help="Also count this int8 YAMNet .tflite file."
)
@click.option(
    "--core",
    "cores",
    type=click.Choice(CORES),
    multiple=True,
    default=["cortex-a53", "cortex-a76"],
    help="Emulate this core. Repeat it to emulate several.",
)
@click.option(
    "--rate",
    "sample_rate",
    type=click.IntRange(8000, 192_000),
    default=CAPTURE_SAMPLE_RATE,
    help="Feed audio at this sample rate, in Hz.",
)
@channels_option
@click.option(
    "--type",
    "dtype",
    type=click.Choice(["float32", "int16"]),
    default="float32",
    help="Feed samples of this type.",
)
@json_option
def main(
    recordings: tuple[Path, ...],
    model_paths: tuple[Path, ...],
    peer_path: Path | None,
    cores: tuple[str, ...],
    sample_rate: int,
    channel_count: int,
    dtype: str,
    json_path: Path | None,
) -> None:
    """Count the instructions on each core, and print a table for each."""
    if not (shutil.which("qemu-aarch64") and shutil.which("gcc")):
        raise click.ClickException(
            "qemu-aarch64 or gcc is missing; run: sudo apt install qemu-user gcc debootstrap"
        )
    results = {}
    with tempfile.NamedTemporaryFile(suffix=".npy") as audio_file:
        if recordings:
            np.save(audio_file.name, concatenate_recordings(recordings, sample_rate, channel_count))
        audio_path = audio_file.name if recordings else ""
        arguments = [sample_rate, channel_count, dtype, audio_path, peer_path or ""]
        arguments += model_paths or [BUNDLED_MODEL]
        for core in cores:
            try:
                results[core] = count_instructions(core, arguments)
            except subprocess.CalledProcessError as error:
                raise click.ClickException(
                    f"{error.cmd[0]} failed; the first run needs root privileges and the network"
                ) from error
            _print_counts(core, results[core])
    settings = {"rate": sample_rate, "channels": channel_count, "type": dtype}
    report_machine_and_save({**settings, "millions": results}, json_path)


if __name__ == "__main__":
    main()
