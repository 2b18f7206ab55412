"""Compiles examples/micro and the manual's C++ against TFLite Micro, and runs them on real clips.

The first run compiles the library, and keeps its objects in the user's cache directory.
"""

import hashlib
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soxr

from benchmarks.timing.environment import CACHE_ROOT
from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from tests.support.checkout import CHECKOUT
from tests.support.exports import (
    SAMPLE_RATE,
    add_custom_sounds,
    compute_first_segments,
    generate_tone_clips,
)

EXAMPLE_DIRECTORY = CHECKOUT / "examples/micro"
FIVE_SCENES = ("airport", "bus", "park", "street_traffic", "tram")
AVERAGED_SEGMENT_COUNT = 5
MIN_AGREEMENT = 0.95
MAX_TINY_FLASH_BYTES = 192_000
MAX_TINY_RAM_BYTES = 96_000


def convert_to_pcm(samples):
    return np.round(np.asarray(samples) * 32768).clip(-32768, 32767).astype(np.int16)


class PrintedDecision(NamedTuple):
    scene: str
    nearest: str
    sounds: list[str]


class Build(NamedTuple):
    model_path: Path
    directory: Path

    def run_program(self, samples, name="classify_pcm"):
        """Run a program on float samples at SAMPLE_RATE, and return the `CompletedProcess`."""
        pcm = convert_to_pcm(samples).tobytes()
        return subprocess.run([self.directory / name], input=pcm, capture_output=True, check=True)

    def classify_samples(self, samples):
        """Return the example's decision after each segment."""
        rows = [line.split("\t") for line in self.run_program(samples).stdout.decode().splitlines()]
        return [PrintedDecision(scene, nearest, sounds) for scene, nearest, _, *sounds in rows]


@pytest.fixture(scope="module")
def make_program(shared_data):
    """A function that compiles the program NAME.cc for the export in a directory, into it."""
    archive_path = shared_data / "tflite-micro.tar.xz"
    # The Makefile has the compiler's flags.
    build_inputs = archive_path.read_bytes() + (EXAMPLE_DIRECTORY / "Makefile").read_bytes()
    cache = CACHE_ROOT / "edge-asc-micro" / hashlib.sha256(build_inputs).hexdigest()[:16]
    source_directory = cache / "tflite-micro"
    if not source_directory.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging, tarfile.open(archive_path) as tar:
            tar.extractall(staging, filter="data")
            Path(staging, "tflite-micro").rename(source_directory)

    def run_make(directory, name):
        variables = {
            "TFLITE_MICRO": source_directory,
            "LIBRARY_BUILD": cache / "objects",
            "MODEL": directory,
            "BUILD": directory,
            "VPATH": directory,
        }
        assignments = [f"{key}={value}" for key, value in variables.items()]
        command = ["nice", "make", "--silent", *assignments, directory / name]
        result = subprocess.run(command, cwd=EXAMPLE_DIRECTORY, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")

    return run_make


@pytest.fixture(scope="module")
def run_command(run_cli):
    def run_and_assert_success(*arguments):
        result = run_cli(*arguments)
        assert result.returncode == 0, result.stderr

    return run_and_assert_success


@pytest.fixture(scope="module")
def build_example(run_command, make_program, tmp_path_factory):
    """A function that exports a model, compiles the example for it, and returns the `Build`."""

    def export_and_compile(model_path):
        directory = tmp_path_factory.mktemp("board")
        run_command("export", "--for", "micro", "--model", model_path, "-o", directory)
        make_program(directory, "classify_pcm")
        return Build(model_path, directory)

    return export_and_compile


@pytest.fixture(scope="module")
def clip_paths(shared_data):
    return sorted((shared_data / "tau-sample/audio").iterdir())


@pytest.fixture(scope="module")
def five_scene_dataset(clip_paths, tmp_path_factory):
    directory = tmp_path_factory.mktemp("five")
    for path in clip_paths:
        scene = path.name.partition("-")[0]
        if scene in FIVE_SCENES:
            (directory / scene).mkdir(exist_ok=True)
            shutil.copy(path, directory / scene)
    return directory


@pytest.fixture(scope="module")
def bundled_build(build_example):
    return build_example(BUNDLED_MODEL)


@pytest.fixture(scope="module")
def tiny_build(build_example, run_command, five_scene_dataset, tmp_path_factory):
    """`edge-tiny` after a short training run, which suffices for sizes and agreement."""
    run_path = tmp_path_factory.mktemp("tiny") / "run"
    options = ("--recipe", "edge-tiny", "--set", "epochs=40", "--all")
    run_command("train", five_scene_dataset, *options, "-o", run_path)
    run_command("quantize", run_path, "--max-loss", "100")
    return build_example(run_path / "model.tflite")


@pytest.fixture(scope="module")
def taught_build(build_example, run_command, five_scene_dataset, tmp_path_factory):
    """The bundled network with five taught places instead of its own scenes."""
    model_path = tmp_path_factory.mktemp("taught") / "places.tflite"
    run_command("teach", five_scene_dataset, "-o", model_path)
    return build_example(model_path)


def test_tiny_export_with_five_scenes_fits_flash_and_ram(tiny_build):
    flash_bytes = sum(path.stat().st_size for path in tiny_build.directory.glob("*.tflite"))
    report = tiny_build.run_program([]).stderr.decode()
    ram_bytes, used_arena_bytes, arena_bytes = map(int, re.findall(r"\d+", report))
    print(f"Flash: {flash_bytes} bytes. {report}")
    assert flash_bytes <= MAX_TINY_FLASH_BYTES
    assert used_arena_bytes <= arena_bytes < ram_bytes <= MAX_TINY_RAM_BYTES


@pytest.mark.parametrize("build_name", ["bundled_build", "tiny_build", "taught_build"])
def test_example_agrees_with_classify_on_real_clips(request, build_name, clip_paths):
    build = request.getfixturevalue(build_name)
    classifier = Classifier(build.model_path)
    window_seconds = AVERAGED_SEGMENT_COUNT * classifier.metadata.segment_seconds
    matches = []
    for path in clip_paths:
        samples, rate = read_audio(path)
        mono = samples.mean(axis=1)
        resampled = soxr.resample(mono, rate, SAMPLE_RATE)
        actual = build.classify_samples(resampled)[-1]
        # That decision is on the last five segments, which may not be the whole clip.
        from_file = classifier.classify(mono[-round(window_seconds * rate) :], rate)
        # Conversion to 16-bit PCM at SAMPLE_RATE can itself swap two uncertain scenes, so the
        # most probable scene is compared on the samples that the example received.
        pcm = convert_to_pcm(resampled[-round(window_seconds * SAMPLE_RATE) :])
        from_pcm = classifier.classify(pcm, SAMPLE_RATE)
        matches.append((actual.nearest == from_pcm.nearest, actual.scene == from_file.scene))

    nearest_agreement, scene_agreement = np.mean(matches, axis=0)
    print(f"{build_name}: best scene {nearest_agreement:.1%}, decision {scene_agreement:.1%}")
    assert nearest_agreement >= MIN_AGREEMENT
    assert scene_agreement >= MIN_AGREEMENT


def test_example_applies_sound_thresholds_and_reports_silence(build_example, tmp_path):
    beep, hum, background = generate_tone_clips([3000, 400, 0])
    model = read_model(BUNDLED_MODEL)
    beep_segment, hum_segment = compute_first_segments([beep, hum], model.metadata)
    model = add_custom_sounds(model, {"beep": beep_segment, "hum": hum_segment})
    model.metadata.detector_settings["hum"] = {"mean_seconds": 6}
    write_model(tmp_path / "sounds.tflite", model)
    silence = np.zeros_like(background)
    segments = [background, beep, background, hum, hum, background, silence]

    decisions = build_example(tmp_path / "sounds.tflite").classify_samples(np.concatenate(segments))

    assert ["beep" in decision.sounds for decision in decisions] == [0, 1, 0, 0, 0, 0, 0]
    assert ["hum" in decision.sounds for decision in decisions] == [0, 0, 0, 0, 1, 1, 0]
    assert [decision.scene == "silence" for decision in decisions] == [0, 0, 0, 0, 0, 0, 1]


def test_manual_snippets_compile_and_run(bundled_build, make_program):
    manual = (CHECKOUT / "docs/exporting.md").read_text()
    streaming_source, test_vector_source = re.findall(r"```cpp\n(.*?)```", manual, re.DOTALL)
    for name, source in (("streaming", streaming_source), ("test_vector", test_vector_source)):
        (bundled_build.directory / f"{name}.cc").write_text(source)
        make_program(bundled_build.directory, name)

    assert bundled_build.run_program(np.zeros(2 * SAMPLE_RATE), "streaming").stdout == b"silence\n"
    assert bundled_build.run_program([], "test_vector").returncode == 0
