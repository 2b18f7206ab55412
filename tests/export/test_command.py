"""Tests of the files of `edge-asc export`, in the real MediaPipe, TFLite Micro and g++."""

import re
import resource
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import soxr

from benchmarks.timing import hosts
from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.export.mediapipe import build_mediapipe_model
from edge_asc.export.micro import build_micro_export
from edge_asc.export.verification import compute_expected_scores
from edge_asc.features.silence import fill_silence_around_transient
from edge_asc.model.container import BUNDLED_MODEL, read_model, write_model
from edge_asc.model.loading import load_scorer
from tests.support.checkout import CHECKOUT
from tests.support.exports import (
    EXPORT_TARGETS,
    SAMPLE_RATE,
    add_custom_sounds,
    compute_first_segments,
    generate_tone_clips,
    score_clips_in_mediapipe,
    score_clips_in_micro,
)
from tests.support.scenes import SCENES as SYNTHETIC_SCENES
from tests.support.scenes import generate_scene

pytestmark = pytest.mark.slow

MODEL = read_model(BUNDLED_MODEL)
SCENES = MODEL.metadata.labels
LABELS = [*SCENES, *MODEL.metadata.sounds]
FROZEN_MODELS_DIRECTORY = CHECKOUT / "tests/model"
SEGMENT_SAMPLES = 2 * SAMPLE_RATE
CLIP_SAMPLES = 10 * SAMPLE_RATE
YAMNET_WINDOW_SECONDS = 0.975

PRINT_LICENSE_SCRIPT = """
import sys
from mediapipe.tasks.metadata import metadata_schema_py_generated, schema_py_generated

model = schema_py_generated.ModelT.InitFromPackedBuf(open(sys.argv[1], "rb").read())
metadata = bytes(model.buffers[model.metadata[0].buffer].data)
print(metadata_schema_py_generated.ModelMetadata.GetRootAs(metadata).License())
"""

# Writes each array to a file of the same name, prints the labels, and fails on misalignment.
DUMP_HEADERS_PROGRAM = """
#include <cstdint>
#include <cstdio>
#include "edge_asc_model.h"
#include "edge_asc_test.h"
#define SAVE(array) fwrite(array, sizeof array, 1, fopen(#array, "wb"))
int main() {
    SAVE(edge_asc_frame);
    SAVE(edge_asc_segment);
    SAVE(edge_asc_thresholds);
    SAVE(edge_asc_test_pcm);
    SAVE(edge_asc_test_scores);
    for (int i = 0; i < EDGE_ASC_SCENES + EDGE_ASC_SOUNDS; i++) puts(edge_asc_labels[i]);
    return (uintptr_t)edge_asc_segment % 16;
}
"""


def export_for_all_targets(run_cli, output_directory, *options):
    for target in EXPORT_TARGETS:
        result = run_cli("export", "--for", target, "-o", output_directory / target, *options)
        assert (result.returncode, result.stderr) == (0, "")
    return output_directory


@pytest.fixture(scope="module")
def export_directory(run_cli, tmp_path_factory):
    """A directory with the bundled model's export for each target, under the target's name."""
    return export_for_all_targets(run_cli, tmp_path_factory.mktemp("exported"))


def read_mono_recordings(shared_data, step):
    """Return the samples and the sample rate of every `step`th real recording."""
    recordings = []
    for path in sorted((shared_data / "tut2016-audio/audio").iterdir())[::step]:
        samples, sample_rate = read_audio(path)
        recordings.append((samples.mean(axis=1), sample_rate))
    return recordings


@pytest.fixture(scope="module", params=["noise", "recordings"])
def clips(request):
    """Mono clips of ten seconds at 16 kHz."""
    if request.param == "noise":
        white_noise = np.random.default_rng(0).normal(0, 0.01, CLIP_SAMPLES)
        filtered = [np.convolve(white_noise, np.hanning(size), "same") for size in (3, 5, 9)]
        return [np.float32(samples) + 0.1 for samples in filtered]
    recordings = read_mono_recordings(request.getfixturevalue("shared_data"), step=6)
    return [
        soxr.resample(samples, rate, SAMPLE_RATE)[:CLIP_SAMPLES] for samples, rate in recordings
    ]


def assert_scores_match_classifier(scores_by_clip, clips, tolerance):
    """Aggregate each clip's segments as the manual describes, and compare with `Classifier`."""
    max_errors = []
    for scores, clip in zip(scores_by_clip, clips, strict=True):
        assert scores.shape == (5, len(LABELS))
        scene_means = np.exp(np.log(scores[:, : len(SCENES)]).mean(axis=0))
        sound_maxima = scores[:, len(SCENES) :].max(axis=0)
        actual = np.append(scene_means / scene_means.sum(), sound_maxima)

        decision = Classifier().classify(clip, SAMPLE_RATE)
        expected = decision.probabilities | decision.sound_probabilities
        max_errors.append(np.abs(actual - [expected[label] for label in LABELS]).max())
        assert decision.scene in (SCENES[scene_means.argmax()], "uncertain")
    assert np.median(max_errors) < tolerance


def test_mediapipe_export_matches_classifier(export_directory, clips):
    labels, scores_by_clip = score_clips_in_mediapipe(export_directory / "mediapipe", clips)
    assert labels == LABELS
    assert_scores_match_classifier(scores_by_clip, clips, tolerance=0.1)


def test_micro_export_matches_classifier_within_arena_sizes(export_directory, clips):
    scores_by_clip = score_clips_in_micro(export_directory / "micro", clips)
    assert_scores_match_classifier(scores_by_clip, clips, tolerance=0.15)
    assert (export_directory / "micro/labels.txt").read_text().splitlines() == LABELS


def test_mediapipe_export_classifies_short_buffers_but_not_silence(export_directory, shared_data):
    recordings = read_mono_recordings(shared_data, step=3)
    full_buffers = [(samples[: 2 * rate], rate) for samples, rate in recordings]
    short_buffers = [
        (samples[: round(YAMNET_WINDOW_SECONDS * rate)], rate) for samples, rate in recordings
    ]
    buffers = [*full_buffers, *short_buffers, (np.zeros(SEGMENT_SAMPLES), SAMPLE_RATE)]

    _, scores_by_buffer = hosts.score_with_mediapipe(export_directory / "mediapipe", buffers)

    *audible_scores, silence_scores = [scores[0, : len(SCENES)] for scores in scores_by_buffer]
    np.testing.assert_allclose(np.sum(audible_scores, axis=1), 1, atol=1e-4)
    full_predictions, short_predictions = np.argmax(audible_scores, axis=1).reshape(2, -1)
    assert np.mean(full_predictions == short_predictions) >= 0.7
    assert not silence_scores.any()


def test_mediapipe_export_detects_sound_in_buffer_of_a_third_of_a_second(run_cli, tmp_path):
    tone, other_tone = generate_tone_clips([900, 3000])
    buffer = tone[: SAMPLE_RATE // 3]
    padded = np.pad(buffer, (0, SEGMENT_SAMPLES - len(buffer)))
    short_segment, other_segment = compute_first_segments([padded, other_tone], MODEL.metadata)
    example = fill_silence_around_transient(short_segment, MODEL.metadata.frontend)
    model = add_custom_sounds(MODEL, {"beep": example, "whistle": other_segment})
    write_model(tmp_path / "custom.tflite", model)
    run_cli("export", "--for", "mediapipe", "--model", "custom.tflite", "-o", "out", cwd=tmp_path)

    _, ((scores,),) = score_clips_in_mediapipe(tmp_path / "out", [buffer])

    assert scores[-2] > 0.9
    assert scores[-1] < 0.5
    assert not scores[: len(SCENES)].any()


def test_exports_of_bundled_model_embed_its_terms(export_directory):
    notice = hosts.run_host_python("-c", PRINT_LICENSE_SCRIPT, export_directory / "mediapipe")
    assert "non-commercial" in notice
    assert "non-commercial" in (export_directory / "micro/edge_asc_model.h").read_text()[:1000]


@pytest.mark.parametrize("terms", [(), ("Recordings by the Owl Trust.", "CC BY 4.0")])
def test_exports_of_other_model_embed_only_its_own_terms(terms):
    model = read_model(FROZEN_MODELS_DIRECTORY / "format-2/model.tflite")
    model = replace(model, metadata=replace(model.metadata, terms=terms))
    header = build_micro_export(model).files["edge_asc_model.h"]
    for content in (build_mediapipe_model(model), header.encode()):
        assert b"non-commercial" not in content
        assert all(notice.encode() in content for notice in terms)


def test_micro_headers_compile_and_test_vector_matches_micro(run_cli, tmp_path):
    labels = ('café_"1"', "台所*/", "what??)", *SCENES[3:])
    terms = ("See audio/*.wav, and */ C:\\\n/ #error\r#error\0",)
    relabelled_model = replace(MODEL, metadata=replace(MODEL.metadata, labels=labels, terms=terms))
    write_model(tmp_path / "custom.tflite", relabelled_model)
    run_cli("export", "--for", "micro", "--model", "custom.tflite", "-o", ".", cwd=tmp_path)
    (tmp_path / "main.cc").write_text(DUMP_HEADERS_PROGRAM)
    warning_flags = ["-Wall", "-Wextra", "-Wno-trigraphs", "-Werror"]
    subprocess.run(["g++", "-std=c++17", *warning_flags, "main.cc"], cwd=tmp_path, check=True)

    output = subprocess.check_output(["./a.out"], cwd=tmp_path, text=True)

    def read_array(name, dtype):
        return np.fromfile(tmp_path / f"edge_asc_{name}", dtype)

    assert output.splitlines() == [*labels, *MODEL.metadata.sounds]
    for name in ("frame", "segment"):
        assert read_array(name, np.uint8).tobytes() == (tmp_path / f"{name}.tflite").read_bytes()
    scene_thresholds = [MODEL.metadata.doubt.threshold] * len(labels)
    expected_thresholds = [*scene_thresholds, *MODEL.metadata.sounds.values()]
    assert read_array("thresholds", np.float32) == pytest.approx(expected_thresholds)
    samples = np.float32(read_array("test_pcm", np.int16) / 32768)
    ((scores,),) = hosts.score_with_micro(tmp_path, [samples])
    np.testing.assert_allclose(scores, read_array("test_scores", np.float32), atol=0.1)


def test_exports_include_custom_sounds_with_distinct_labels(tmp_path, run_cli):
    clips = generate_tone_clips([300, 600, 1000, 1500, 2500, 4000])
    segments = compute_first_segments(clips, MODEL.metadata)
    model = add_custom_sounds(MODEL, {"whistle": segments[1], SCENES[0]: segments[4]})
    model_path = tmp_path / "custom.tflite"
    write_model(model_path, model)
    expected = load_scorer([model_path]).compute_scores(segments).sounds[:, -2:]
    assert expected.argmax(axis=0).tolist() == [1, 4]

    export_for_all_targets(run_cli, tmp_path, "--model", model_path)

    labels, mediapipe_scores = score_clips_in_mediapipe(tmp_path / "mediapipe", clips)
    assert labels == [*LABELS, "whistle", f"sound: {SCENES[0]}"]
    assert (tmp_path / "micro/labels.txt").read_text().splitlines() == labels
    np.testing.assert_allclose(np.concatenate(mediapipe_scores)[:, -2:], expected, atol=0.05)
    # Micro's kernels round differently, so only the detections are compared.
    micro_scores = np.concatenate(score_clips_in_micro(tmp_path / "micro", clips))
    np.testing.assert_array_equal(micro_scores[:, -2:] >= 0.5, expected >= 0.5)


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_exports_include_custom_scenes(run_cli, tmp_path, format_version):
    model_path = FROZEN_MODELS_DIRECTORY / f"format-{format_version}/taught.tflite"
    model = read_model(model_path)
    clips = [generate_scene(name, seconds=2, seed=9) for name in SYNTHETIC_SCENES]
    expected = compute_expected_scores(model, compute_first_segments(clips, model.metadata))

    export_for_all_targets(run_cli, tmp_path, "--model", model_path)

    labels, mediapipe_scores = score_clips_in_mediapipe(tmp_path / "mediapipe", clips)
    assert set(model.metadata.custom_scenes[-1].labels) <= set(labels)
    np.testing.assert_allclose(np.concatenate(mediapipe_scores), expected, atol=0.05)
    # Micro's kernels round differently, so only the most probable label is compared.
    micro_scores = np.concatenate(score_clips_in_micro(tmp_path / "micro", clips))
    np.testing.assert_array_equal(micro_scores.argmax(axis=1), expected.argmax(axis=1))


@pytest.mark.parametrize("target", EXPORT_TARGETS)
@pytest.mark.parametrize(
    ("model_names", "expected_remedy"),
    [(["model.onnx"], "edge-asc quantize"), (["model.tflite", "taught.tflite"], "one model at a")],
)
def test_export_rejects_float_models_and_ensembles(
    run_cli, tmp_path, target, model_names, expected_remedy
):
    options = [f"--model={FROZEN_MODELS_DIRECTORY / 'format-2' / name}" for name in model_names]

    result = run_cli("export", "--for", target, *options, "-o", tmp_path / "output")

    assert result.returncode == 1
    assert expected_remedy in result.stderr
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("format_version", [1, 2])
def test_export_accepts_older_model_formats(run_cli, tmp_path, format_version):
    model_path = FROZEN_MODELS_DIRECTORY / f"format-{format_version}/model.tflite"
    export_for_all_targets(run_cli, tmp_path, "--model", model_path)
    assert (tmp_path / "mediapipe").is_file()
    assert (tmp_path / "micro/segment.tflite").is_file()


def test_micro_export_writes_nothing_if_any_file_was_edited(run_cli, tmp_path):
    command = ("export", "--for", "micro", "-o", tmp_path)
    assert run_cli(*command).returncode == 0
    assert run_cli(*command).returncode == 0  # unedited files are replaced
    (tmp_path / "frame.tflite").unlink()
    (tmp_path / "labels.txt").write_text("my own names")

    assert "labels.txt exists" in run_cli(*command).stderr

    assert (tmp_path / "labels.txt").read_text() == "my own names"
    assert not (tmp_path / "frame.tflite").exists()
    assert run_cli(*command, "--force").returncode == 0


def test_micro_export_keeps_previous_files_if_disk_is_full(run_cli, tmp_path):
    command = ("export", "--for", "micro", "-o", tmp_path)
    run_cli(*command, "--model", FROZEN_MODELS_DIRECTORY / "format-2/model.tflite")
    previous_files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(previous_files) == 5
    # The new graphs fit, but the header, which has several characters for each byte, does not.
    limit = (2 * len(MODEL.graph),) * 2

    result = run_cli(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))

    assert result.returncode == 1
    assert "edge_asc_model.h" in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == previous_files


def test_micro_export_states_flash_and_arenas_that_match_micro(run_cli, tmp_path):
    output = run_cli("export", "--for", "micro", "-o", tmp_path).stdout

    header = (tmp_path / "edge_asc_model.h").read_text()
    macros = {name: int(size) for name, size in re.findall(r"EDGE_ASC_(\w+)_BYTES (\d+)", header)}
    flash_bytes = sum(path.stat().st_size for path in tmp_path.glob("*.tflite"))
    ram_bytes = macros["ARENA"] + 2 * MODEL.metadata.segment_frames * MODEL.metadata.frontend.bands
    assert f"Flash: {flash_bytes / 1000:,.1f} KB" in output
    assert f"RAM: {ram_bytes / 1000:,.1f} KB" in output
    for name in ("frame", "segment"):
        measured_bytes = hosts.measure_micro_arena(tmp_path / f"{name}.tflite")
        assert measured_bytes <= macros[f"{name.upper()}_ARENA"] <= 1.1 * measured_bytes
