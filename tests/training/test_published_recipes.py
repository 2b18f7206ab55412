"""The published recipes, from training to listening on real audio."""

import json

import pytest

CLIP_NAME = "audio/park-lyon-1012-43196-a.flac"


@pytest.mark.parametrize(
    ("recipe", "decision_count"), [("nguyen2019", 5), ("wang2020-small", 1), ("wang2020-large", 1)]
)
def test_published_recipe_trains_quantizes_and_listens(
    recipe, decision_count, shared_data, run_cli, tmp_path
):
    def run_checked(*arguments):
        result = run_cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    dataset = shared_data / "tau-sample"
    run_path = tmp_path / "run"
    model_path = tmp_path / "model.tflite"
    # After one epoch, the large network's int8 embedding error is close to quantize's limit.
    epochs = 4 if recipe == "wang2020-large" else 1
    run_checked("train", dataset, "--recipe", recipe, "--set", f"epochs={epochs}", "-o", run_path)
    run_checked("quantize", run_path, "-o", model_path)
    lines = run_checked(
        "listen", "--json", "--model", model_path, "--input", dataset / CLIP_NAME
    ).splitlines()
    assert len(lines) == decision_count  # in ten seconds, by the model's own segment length
    for line in lines:
        probabilities = json.loads(line)["probabilities"]
        assert len(probabilities) == 10
        assert sum(probabilities.values()) == pytest.approx(1, abs=0.01)
