"""Measure what `edge-asc export` writes, in MediaPipe, TensorFlow Lite Micro and Arm's Vela.

CLIPS are directories of recordings. The first 10 s of each recording is used to compare the hosts
with `classify`. The first run installs the hosts from PyPI into ~/.cache/edge-asc-hosts.

Example: python benchmarks/exports.py recordings --peer yamnet.tflite
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import soxr

from benchmarks.reporting import json_option, print_table, report_machine_and_save
from benchmarks.timing import hosts, yamnet
from benchmarks.timing.measurement import EDGE_ASC_COMMAND, measure_process
from benchmarks.timing.signals import generate_noise
from edge_asc import Classifier
from edge_asc.audio.discovery import AUDIO_SUFFIXES
from edge_asc.audio.files import read_audio
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.container import BUNDLED_MODEL, read_model

_CLIP_SECONDS = 10
_TIMED_SECONDS = 78  # Whole windows of both models: 39 of edge-asc's, 80 of YAMNet's.
_TIMED_ROUNDS = 15
_EXISTING_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


def measure_sizes(export_directory: Path) -> dict[str, float]:
    """Return the file sizes of the exports, and Micro's arena sizes, in KB."""
    sizes = {"MediaPipe: KB": (export_directory / "mediapipe").stat().st_size / 1000}
    for graph_path in sorted(export_directory.glob("micro/*.tflite")):
        sizes[f"{graph_path.name}: KB of flash"] = graph_path.stat().st_size / 1000
        sizes[f"{graph_path.name}: KB of arena"] = hosts.measure_micro_arena(graph_path) / 1000
    return sizes


def measure_agreement(
    model_path: Path, export_directory: Path, audio_paths: Sequence[Path]
) -> dict[str, float]:
    """Measure how often each host's top scene is the same as that of `Classifier.classify`.

    Args:
        model_path: The model that was exported.
        export_directory: Contains the exports "mediapipe" and "micro".
        audio_paths: The recordings to classify.

    Returns:
        Clip counts and percentages, by row label.
    """
    classifier = Classifier(model_path)
    clips = []
    for path in audio_paths:
        samples, sample_rate = read_audio(path)
        clips.append((samples[: _CLIP_SECONDS * sample_rate].mean(axis=1), sample_rate))
    decisions = [classifier.classify(samples, sample_rate) for samples, sample_rate in clips]
    expected = np.argmax([list(decision.probabilities.values()) for decision in decisions], axis=1)
    is_named = np.array([decision.scene in classifier.labels for decision in decisions])

    results: dict[str, float] = {
        "clips": len(clips),
        "clips that classify names": int(is_named.sum()),
    }
    frontend = read_model(model_path).metadata.frontend
    for host, clip_scores in _score_in_hosts(export_directory, clips, frontend).items():
        predicted = [_find_top_scene(scores, len(classifier.labels)) for scores in clip_scores]
        agrees = expected == predicted
        results[f"{host}: % with the same best scene"] = 100 * float(agrees.mean())
        results[f"{host}: % of those named"] = 100 * float(agrees[is_named].mean())
    return results


def _score_in_hosts(
    export_directory: Path, clips: Sequence[tuple[np.ndarray, int]], frontend: FrontEndConfig
) -> dict[str, list[np.ndarray]]:
    """Return each clip's (segments, labels) scores, by the name of the host configuration."""
    resampled_clips = [
        (soxr.resample(samples, sample_rate, frontend.sample_rate), frontend.sample_rate)
        for samples, sample_rate in clips
    ]
    # A board does not reflect-pad its input, so it needs half a frame more for as many segments.
    padded = [np.pad(samples, frontend.n_fft // 2, "reflect") for samples, _ in resampled_clips]
    _, resampled_scores = hosts.score_with_mediapipe(
        export_directory / "mediapipe", resampled_clips
    )
    _, native_rate_scores = hosts.score_with_mediapipe(export_directory / "mediapipe", clips)
    return {
        "MediaPipe": resampled_scores,
        "MediaPipe, resampling by itself": native_rate_scores,
        "Micro": hosts.score_with_micro(export_directory / "micro", padded),
    }


def _find_top_scene(segment_scores: np.ndarray, scene_count: int) -> int:
    """Return the index of the scene with the highest log probability over non-silent segments."""
    is_nonsilent = segment_scores[:, :scene_count].any(axis=1)
    probabilities = segment_scores[is_nonsilent, :scene_count]
    return int(np.log(probabilities + 1e-12).sum(axis=0).argmax())


def compare_mediapipe_speed(model_path: Path, peer_path: Path) -> dict[str, float]:
    """Time an exported model and YAMNet in MediaPipe, and return the figures by row label."""
    samples = generate_noise(_TIMED_SECONDS, yamnet.SAMPLE_RATE)[:, 0]
    own_seconds, peer_seconds = hosts.time_mediapipe(
        [model_path, peer_path], samples, _TIMED_ROUNDS
    )
    return {
        "MediaPipe: ms for 2 s, ours": 2000 * own_seconds / _TIMED_SECONDS,
        "MediaPipe: ms for 2 s, YAMNet": 2000 * peer_seconds / _TIMED_SECONDS,
        "MediaPipe: times faster than YAMNet": peer_seconds / own_seconds,
    }


def compile_with_vela(graph_path: Path, output_directory: Path) -> list[str]:
    """Compile a graph for an Ethos-U55-128, and return Vela's memory and operator summary."""
    report = hosts.run_host_python(
        "-m",
        "ethosu.vela",
        "--accelerator-config=ethos-u55-128",
        "--optimise=Size",
        f"--output-dir={output_directory}",
        graph_path,
    )
    pattern = r"^(?:Total .* used|[CN]PU operators|Neural network macs).*"
    return [" ".join(line.split()) for line in re.findall(pattern, report, re.MULTILINE)]


@click.command(help=__doc__)
@click.argument("clip_directories", metavar="[CLIPS]...", type=_EXISTING_PATH, nargs=-1)
@click.option(
    "--model",
    "model_path",
    type=_EXISTING_PATH,
    default=BUNDLED_MODEL,
    help="Export this model instead of the bundled one.",
)
@click.option(
    "--peer",
    "peer_path",
    type=_EXISTING_PATH,
    help="Time the export against this int8 YAMNet .tflite file in MediaPipe.",
)
@json_option
def main(
    clip_directories: tuple[Path, ...],
    model_path: Path,
    peer_path: Path | None,
    json_path: Path | None,
) -> None:
    """Export the model for both hosts, and print the measurements."""
    audio_paths: list[Path] = []
    for clip_directory in clip_directories:
        paths = sorted(clip_directory.rglob("*"))
        audio_paths += [path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES]
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_directory = Path(temporary_directory)
        for host in ("mediapipe", "micro"):
            options = ("--for", host, "--model", model_path, "-o", export_directory / host)
            measure_process(*EDGE_ASC_COMMAND, "export", *options)
        results = measure_sizes(export_directory)
        if audio_paths:
            results |= measure_agreement(model_path, export_directory, audio_paths)
        if peer_path:
            results |= compare_mediapipe_speed(export_directory / "mediapipe", peer_path)
        vela_lines = compile_with_vela(export_directory / "micro/segment.tflite", export_directory)
    print_table([model_path.name, ""], results.items())
    click.echo("\n".join(["Vela, on segment.tflite for an Ethos-U55-128:", *vela_lines, ""]))
    report_machine_and_save({"figures": results, "vela": vela_lines}, json_path)


if __name__ == "__main__":
    main()
