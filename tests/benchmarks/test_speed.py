"""The speed benchmarks measure the work that they claim to. No test depends on elapsed time."""

import itertools
import json
import sys
from functools import partial
from xml.etree import ElementTree

import click
import pytest

from benchmarks import latency
from benchmarks.chart import draw_chart
from benchmarks.timing.machine import format_throttling_flags
from benchmarks.timing.measurement import Timing, measure_process, time_interleaved
from benchmarks.timing.signals import CAPTURE_SAMPLE_RATE, generate_noise, split_into_blocks
from benchmarks.timing.stages import STAGES, measure_stage_costs
from benchmarks.timing.workload_files import write_mp3, write_wav
from benchmarks.timing.yamnet import PEER_NAME, Yamnet
from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.model.container import BUNDLED_MODEL
from tests.support.benchmark_scripts import run_benchmark


def test_yamnet_classifies_each_window_once_for_any_block_size(shared_data):
    peer = Yamnet(shared_data / "yamnet" / "yamnet.tflite")
    samples = generate_noise(5, channel_count=2)
    for blocks in ([samples], split_into_blocks(samples, 0.5)):
        assert peer.classify_blocks(blocks, CAPTURE_SAMPLE_RATE) == pytest.approx(5 * 0.975)


@pytest.mark.parametrize("peer_path", ["missing.tflite", BUNDLED_MODEL], ids=["missing", "other"])
def test_latency_rejects_a_peer_that_is_not_yamnet(peer_path):
    process = run_benchmark("latency.py", "--peer", peer_path)
    assert process.returncode == 1
    assert "is not YAMNet" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


def test_measure_speeds_divides_by_the_classified_duration(monkeypatch):
    timing = Timing(cpu_seconds=0.06, wall_seconds=0.12)
    monkeypatch.setattr(latency, "time_interleaved", lambda jobs, _: dict.fromkeys(jobs, timing))
    jobs = {
        "ours": dict.fromkeys(latency.API_METHODS, lambda: 60),
        PEER_NAME: dict.fromkeys(latency.API_METHODS, lambda: 20),
    }
    assert latency.measure_speeds(jobs, round_count=1)["ours"]["stream"] == pytest.approx(
        {"cpu_ms_per_second": 1, "real_time_factor": 0.002, "times_peer": 3}
    )


def test_measure_stage_costs_charges_every_stage_for_every_decision():
    blocks = split_into_blocks(generate_noise(9), 0.5)
    stream = Classifier().stream(CAPTURE_SAMPLE_RATE)
    costs = measure_stage_costs(stream, blocks, clock=partial(next, itertools.count()))
    assert costs.shape == (4, len(STAGES))
    assert costs.min() >= 1


def test_time_interleaved_alternates_jobs_after_a_warm_up_round():
    calls = []
    time_interleaved({name: partial(calls.append, name) for name in "ab"}, round_count=2)
    assert "".join(calls) == "ababab"


def test_measure_process_raises_with_the_stderr_of_a_failed_command():
    # The script joins the message, so that the command line itself does not match.
    with pytest.raises(click.ClickException, match="expected failure"):
        measure_process(sys.executable, "-c", "exit('expected ' + 'failure')")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (0, "none"),
        (0x50000, "under-voltage since boot, throttled since boot"),
        (0x80008, "soft temperature limit now"),
    ],
)
def test_format_throttling_flags_names_each_condition(flags, expected):
    assert format_throttling_flags(flags) == expected


def test_workload_files_have_the_requested_duration(tmp_path):
    wav_samples, _ = read_audio(write_wav(tmp_path / "a.wav", 23, 8000, 3))
    mp3_samples, mp3_sample_rate = read_audio(write_mp3(tmp_path / "a.mp3", 30))
    assert wav_samples.shape == (23 * 8000, 3)
    assert len(mp3_samples) / mp3_sample_rate == pytest.approx(30, rel=0.01)


def test_chart_plots_accuracy_against_each_systems_instruction_count(tmp_path):
    scores = {"accuracy": 0.61, "low": 0.5, "high": 0.7, "YAMNet": 0.33}
    accuracy = {"whole clips": {"others": scores, "unheard microphones": scores}}
    counts = {"millions": {"cortex-a76": {"YAMNet": {"total": 3.0}, "edge": {"total": 0.5}}}}
    panels = draw_chart(accuracy, counts).axes
    assert len(panels) == 2
    for axes in panels:
        points = [error_bar[0].get_xydata().tolist() for error_bar in axes.containers]
        assert points == [[[0.5, 0.61]], [[3.0, 0.33]]]

    accuracy_path = tmp_path / "accuracy.json"
    accuracy_path.write_text(json.dumps(accuracy))
    counts_path = tmp_path / "instructions.json"
    counts_path.write_text(json.dumps(counts))
    run_benchmark("chart.py", accuracy_path, counts_path, "-o", tmp_path / "chart.svg")
    assert "61%" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
