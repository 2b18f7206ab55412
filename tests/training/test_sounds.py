"""Training on everyday sounds: targets, losses, taxonomies and the teacher."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.corpora import debian
from benchmarks.corpora.signals import GENERATORS
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.loading import load_dataset
from edge_asc.model.container import BUNDLED_MODEL, read_model
from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET, merge_sound_targets
from edge_asc.training.recipe import load_recipe
from edge_asc.training.sound_events.excerpts import ExcerptSampler
from edge_asc.training.sound_events.losses import compute_sound_loss, compute_weak_scene_loss
from edge_asc.training.sound_events.soft_targets import calibrate_teacher_logits, soften_targets
from edge_asc.training.sound_events.source_bank import compute_clip_shares
from edge_asc.training.sound_events.taxonomy import (
    SoundDefinition,
    SoundTaxonomy,
    load_taxonomy,
    read_taxonomy,
)
from edge_asc.training.sound_events.teacher import Teacher, reduce_teacher_embeddings
from edge_asc.utils.errors import EdgeAscError
from tests.support.scenes import generate_scene, write_scene_dataset
from tests.support.signals import write_wav
from tests.support.tiny_recipe import (
    TINY_OPTIONS,
    TONE_FREQUENCIES_HZ,
    format_set_options,
    generate_pulsed_tone,
)


def write_tone_dataset(directory):
    rows = ["filename,label,identifier"]
    for name in TONE_FREQUENCIES_HZ:
        for seed in range(3):
            write_wav(directory / f"{name}{seed}.wav", generate_pulsed_tone(name, 4, seed))
            rows.append(f"{name}{seed}.wav,{name},{name}{seed}")
    (directory / "meta.csv").write_text("\n".join(rows))
    return directory


def test_model_trained_with_sounds_detects_them_after_quantization(run_cli, tmp_path):
    scenes_path = write_scene_dataset(tmp_path / "scenes", seconds=16)
    sounds_path = write_tone_dataset(tmp_path / "sounds")
    run_path = tmp_path / "run"
    model_path = tmp_path / "model.tflite"
    overrides = ["epochs=25", "mixtures=200", "copies=16", "microphone=0.2", "learning_rate=0.01"]
    options = [*TINY_OPTIONS, *format_set_options(overrides)]
    result = run_cli("train", scenes_path, "--sounds", sounds_path, "-o", run_path, *options)
    assert result.returncode == 0, result.stderr
    result = run_cli("quantize", run_path, "-o", model_path, "--max-loss", "100")
    assert result.returncode == 0, result.stderr

    scene = generate_scene("ticks", 4, 9)
    paths = [write_wav(tmp_path / "scene.wav", scene)]
    for name in TONE_FREQUENCIES_HZ:
        mixture = scene / 4 + generate_pulsed_tone(name, 4, 9)
        paths.append(write_wav(tmp_path / f"{name}.wav", mixture))
    lines = run_cli("classify", "--json", "--model", model_path, *paths).stdout.splitlines()
    assert [json.loads(line)["sounds"] for line in lines] == [[], ["beep"], ["whistle"]]


def test_merge_sound_targets_prefers_present_then_unknown():
    first = torch.tensor([1, 0.75, 0, 0.25, UNKNOWN_TARGET])
    second = torch.tensor([0, UNKNOWN_TARGET, 0, UNKNOWN_TARGET, UNKNOWN_TARGET])
    expected = [1, 0.75, 0, UNKNOWN_TARGET, UNKNOWN_TARGET]
    assert merge_sound_targets(first, second).tolist() == expected


def test_sound_loss_has_no_gradient_for_unknown_target():
    logits = torch.zeros(1, 3, requires_grad=True)
    compute_sound_loss(logits, torch.tensor([[1, 0, UNKNOWN_TARGET]])).backward()
    assert logits.grad.sign().tolist() == [[-1, 1, 0]]


def compute_single_scene_loss(logits, possible_scenes=(False,) * 3, is_scene_independent=False):
    loss = compute_weak_scene_loss(
        torch.tensor([logits], dtype=torch.float32),
        torch.tensor([possible_scenes]),
        torch.tensor([is_scene_independent]),
    )
    return loss.item()


def test_weak_scene_loss_accepts_any_possible_scene():
    possible_scenes = [True, True, False]
    possible_loss = compute_single_scene_loss([9, 0, 0], possible_scenes)
    uniform_loss = compute_single_scene_loss([0, 0, 0], possible_scenes)
    impossible_loss = compute_single_scene_loss([0, 0, 9], possible_scenes)
    assert possible_loss < 0.01 < uniform_loss < impossible_loss


def test_weak_scene_loss_requires_uniform_output_for_scene_independent_sound():
    uniform_loss = compute_single_scene_loss([0, 0, 0], is_scene_independent=True)
    assert uniform_loss == pytest.approx(0, abs=1e-6)
    assert compute_single_scene_loss([9, 0, 0], is_scene_independent=True) > 1


def test_weak_scene_loss_is_zero_when_scene_is_unknown():
    assert compute_single_scene_loss([0, 0, 9]) == pytest.approx(0, abs=1e-6)


def test_clip_shares_grow_slowly_with_clip_count_and_in_proportion_to_weight(tmp_path):
    labels = ["big"] * 100 + ["small", "weighted"]
    clips = [Clip(tmp_path, label, str(index), "") for index, label in enumerate(labels)]
    taxonomy = SoundTaxonomy({"weighted": SoundDefinition(("weighted",), weight=3)})
    *big_shares, small_share, weighted_share = compute_clip_shares(clips, taxonomy)
    assert sum(big_shares) + small_share + weighted_share == pytest.approx(1)
    assert sum(big_shares) == pytest.approx(100**0.35 * small_share)
    assert weighted_share == pytest.approx(3 * small_share)


@given(st.floats(0, 1))
def test_soft_target_is_above_one_half_only_if_present_and_equals_the_teacher_if_unknown(
    probability,
):
    present, absent, unknown = soften_targets(np.array([1, 0, UNKNOWN_TARGET]), probability)
    assert 0 <= absent <= 0.5 < present <= 1
    assert unknown == probability


def test_teacher_calibration_recovers_logistic_curve_and_ignores_unknown_targets():
    rng = np.random.default_rng(0)
    logits = rng.uniform(-10, 2, 5000)
    expected = 1 / (1 + np.exp(-2 * (logits + 4)))
    targets = np.where(rng.random(5000) < 0.3, UNKNOWN_TARGET, rng.random(5000) < expected)
    np.testing.assert_allclose(calibrate_teacher_logits(logits, targets), expected, atol=0.05)


@given(st.integers(0, 2**32), st.integers(0, 159_000), st.booleans())
def test_excerpt_contains_the_only_sound_of_a_clip(seed, start, single_event):
    rng = np.random.default_rng(seed)
    samples = np.zeros(160_000, np.float32)
    samples[start : start + 800] = rng.normal(size=800)
    excerpt = ExcerptSampler(samples, 16_000, 32_000, []).sample_excerpt(rng, single_event)
    assert excerpt.shape == (32_000,)
    # The noise floor is at least 22 dB down, and would be all there is without the sound.
    assert excerpt.std() == pytest.approx(1, abs=0.1)
    assert excerpt.reshape(20, -1).std(axis=1).max() > 2


def test_built_in_taxonomy_leaves_out_sounds_without_clips(caplog):
    assert list(load_taxonomy("everyday", ["speech", "dog", "pig"]).sounds) == ["speech", "dog"]
    assert "left out: music, water" in caplog.text


def test_built_in_taxonomy_has_the_bundled_models_sounds_and_thresholds():
    assert read_taxonomy("everyday").thresholds == read_model(BUNDLED_MODEL).metadata.sounds


def test_recipe_for_second_stage_opens_as_recipe_for_whole_network(tmp_path, caplog):
    path = tmp_path / "mine.toml"
    path.write_text('base = "edge-heads"\n[heads]\ncovers = ["speech"]\n[training]\nepochs = 3')
    recipe = load_recipe(str(path))
    assert (recipe.training.epochs, recipe.sounds.taxonomy) == (3, "everyday")
    assert "the whole network is trained" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[sounds.dog]\nlabel = ["dog"]', "unknown field `label`"),
        ('[sounds.dog]\nlabels = ["dog"]\nthreshold = 70', "threshold"),
        ('[sounds.cat]\nlabels = ["cat"]', "no clip of --sounds has a label of the sound cat"),
        ('[sounds."My Dog"]\nlabels = ["dog"]', "use my_dog"),
        ("[sounds", "cannot read the guide"),
    ],
)
def test_load_taxonomy_rejects_invalid_file(tmp_path, text, message):
    (tmp_path / "guide.toml").write_text(text)
    with pytest.raises(EdgeAscError, match=message):
        load_taxonomy(str(tmp_path / "guide.toml"), ["dog"])


def test_built_in_taxonomy_uses_only_existing_labels_and_scenes(shared_data):
    labels = [path.stem.partition("-fs")[0] for path in shared_data.glob("kitchen/audio/*")]
    for name in ("everyday", "washrooms"):
        labels += load_dataset(shared_data / name).labels
    manifest = tomllib.loads(Path(debian.__file__).with_suffix(".toml").read_text())
    labels += [selection["label"] for part in manifest.values() for selection in part]
    labels += [*GENERATORS, "generated_singing", "generated_instrument"]
    scenes = load_dataset(shared_data / "tut2016").labels

    taxonomy = load_taxonomy("everyday", labels)

    assert {*taxonomy.scene_independent_labels, *taxonomy.exact_labels} <= set(labels)
    for sound in taxonomy.sounds.values():
        assert set(sound.ambiguous_labels) <= set(labels)
    for entry in (*taxonomy.sounds.values(), *taxonomy.scene_hints):
        assert set(entry.labels) <= set(labels)
        assert set(entry.scenes) <= set(scenes)


def test_reduced_teacher_embeddings_separate_two_sounds(shared_data):
    teacher = Teacher(shared_data / "yamnet" / "yamnet.tflite")
    beep_embeddings = teacher.predict(generate_pulsed_tone("beep", 6, 0)).embeddings
    tick_embeddings = teacher.predict(generate_scene("ticks", 6)).embeddings
    reduced = reduce_teacher_embeddings(np.concatenate([beep_embeddings, tick_embeddings]), 4)
    cosines = reduced @ reduced.T
    assert cosines[:6, :6].mean() > 0.3
    assert cosines[:6, 6:].mean() < 0


def test_teacher_rejects_file_that_is_not_yamnet(tmp_path):
    (tmp_path / "yamnet.tflite").write_text("no model")
    with pytest.raises(EdgeAscError, match="is not YAMNet"):
        Teacher(tmp_path / "yamnet.tflite")
