import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import papers
from benchmarks.scoring.paper_devices import DeviceSimulation
from edge_asc.datasets.features import load_features
from edge_asc.datasets.recordings import find_parallel_pairs

pytestmark = pytest.mark.slow


def test_device_simulation_has_parallel_scarce_clips_and_disjoint_test_recordings(
    shared_data, tmp_path
):
    simulation = DeviceSimulation.create(shared_data, tmp_path)
    clips = simulation.training_clips
    assert Counter(clip.device for clip in clips) == {"a": 880, "b": 79, "c": 79}
    assert {clip.label for clip in clips if clip.device == "b"} == set(simulation.labels)
    test_recordings = {clip.recording for clip in simulation.test_clips}
    assert test_recordings.isdisjoint(clip.recording for clip in clips)
    pairs = find_parallel_pairs(clips, "a")
    assert len(pairs) == 2 * 79
    for pair in (pairs[0], pairs[-1]):
        reference, simulated = load_features(pair, simulation.frontend)
        expected_offset = simulation.log_mel_offsets[pair[1].device]
        assert np.abs(simulated - reference - expected_offset).max() < 0.02


def test_papers_trains_one_variant_and_reports_it_with_finished_runs(shared_data, tmp_path):
    def run_papers():
        arguments = [shared_data, "--work", tmp_path, "--clips-per-class", 1, "--epochs", 1]
        arguments += ["--json", tmp_path / "report.json", "--only", "spectrum-correction"]
        result = CliRunner().invoke(papers.main, [str(argument) for argument in arguments])
        assert result.exit_code == 0, result.output
        rows = json.loads((tmp_path / "report.json").read_text())["results"]
        return {row["system"]: row["accuracy"] for row in rows}, result.output

    first_report, output = run_papers()
    assert "Training" in output
    assert list(first_report["spectrum-correction"]) == [*"abcdef", "b+c", "unheard"]

    # Save known results for the other variants. On device b, two are correct with high scores, and
    # two are incorrect with lower scores. All are incorrect on the other devices.
    correct = np.eye(15) * 100
    incorrect = np.roll(np.eye(15), 1, axis=1) * 60
    for index, variant in enumerate(list(papers.SLIM_VARIANTS)[:4]):
        run_path = tmp_path / "1" / f"{variant}-1-epochs" / "0"
        run_path.mkdir(parents=True)
        scores = dict.fromkeys("acdef", incorrect) | {"b": correct if index < 2 else incorrect}
        np.savez(run_path / "probabilities.npz", **scores)
    report, output = run_papers()
    assert "Training" not in output
    assert report["spectrum-correction"] == first_report["spectrum-correction"]
    assert (report["stage-1"]["b"], report["0-experts"]["b"]) == (1, 0)
    assert (report["stage-1"]["b+c"], report["stage-1"]["unheard"]) == (0.5, 0)
    ensemble = report["ensemble of the 5 slim variants"]
    assert (ensemble["a"], ensemble["b"]) == (0, 1)
