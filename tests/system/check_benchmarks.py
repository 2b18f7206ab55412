"""Checks that each speed benchmark runs at its smallest size and reports the expected rows."""

import json
import shutil

import pytest

from benchmarks.timing.arm import ARM_CACHE_DIRECTORY
from benchmarks.timing.pulse_rig import is_rig_installed
from tests.support.benchmark_scripts import run_benchmark

NON_RUNTIME_MODULES = {"torch", "tensorflow", "scipy", "onnxruntime", "matplotlib", "librosa"}


@pytest.fixture
def collect_results(tmp_path):
    """A function that runs a benchmark, and returns its JSON results and its finished process."""

    def run_with_json_output(script, *arguments, **options):
        json_path = tmp_path / "results.json"
        process = run_benchmark(script, *arguments, "--json", json_path, **options)
        assert process.returncode == 0, process.stderr
        return json.loads(json_path.read_text()), process

    return run_with_json_output


def test_latency_reports_every_stage_and_imports_only_the_runtime(collect_results):
    results, process = collect_results(
        "latency.py", "--seconds", 11, "--rounds", 1, python_options=["-X", "importtime"]
    )
    assert {"cpu", "governor", "throttling"} <= results["machine"].keys()
    model_results = results["models"]["bundled"]
    assert list(model_results["stages_ms"]) == [
        "conditioning",
        "resampler",
        "log-mel",
        "planes",
        "network",
        "decision",
        "total",
    ]
    for percentiles in model_results["stages_ms"].values():
        assert list(percentiles) == ["median", "p95", "p99"]
    assert {"classify", "stream", "cold_start_seconds", "peak_mb"} <= model_results.keys()
    assert "real-time factor" in process.stdout
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "soxr" in imported_modules
    assert not imported_modules & NON_RUNTIME_MODULES


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and list(ARM_CACHE_DIRECTORY.glob("numpy*"))),
    reason="needs qemu-user, and a first run of benchmarks/instructions.py",
)
def test_instruction_counts_of_stages_sum_to_total(collect_results):
    results, _ = collect_results("instructions.py", "--core", "cortex-a76")
    (count_by_stage,) = results["millions"]["cortex-a76"].values()
    total = count_by_stage.pop("total")
    assert min(count_by_stage.values()) > 0
    assert sum(count_by_stage.values()) == pytest.approx(total, rel=0.05)


def test_workloads_reports_rows_for_every_workload(collect_results):
    workloads = ["files", "blocks", "features", "teach", "label", "history"]
    results, _ = collect_results("workloads.py", *workloads, "--scale", 0)
    rows = results["workloads"]
    first_words = " ".join(row["work"].split()[0].strip(",") for row in rows)
    assert first_words == "classify stream features the teach the label label history the history"
    assert [row["floor"] for row in rows[:2]] == ["decoding + API", "0.5 s blocks"]


def test_frontend_cost_compares_with_librosa(collect_results):
    results, _ = collect_results("frontend_cost.py", "--seconds", 1, "--rounds", 1)
    assert list(results["cpu_ms_per_second"]["edge"]) == ["ours", "melspectrogram", "stft"]


@pytest.mark.skipif(not is_rig_installed(), reason="needs PulseAudio")
def test_listener_cost_reports_listener_and_baselines(collect_results):
    results, _ = collect_results("listener_cost.py", "--seconds", 2, "--rounds", 1, "--every", 0)
    assert list(results["cpu_ms_per_second"]) == ["loop", "json", "view"]
    assert list(results["peak_mb"]) == ["loop", "json", "view"]
    assert list(results["start_seconds"]) == ["imports", "json"]
