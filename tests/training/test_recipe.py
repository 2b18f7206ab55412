"""Loading and validating recipes."""

import json
import re

import pytest

from edge_asc.cli.train import command
from edge_asc.training.recipe import RECIPE_DIRECTORY, load_recipe
from edge_asc.training.recipe_tables import decode_recipe, encode_recipe
from edge_asc.utils.errors import EdgeAscError


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml")))
def test_built_in_recipe_round_trips_through_json(name):
    recipe = load_recipe(name)
    assert decode_recipe(name, json.loads(json.dumps(encode_recipe(recipe)))) == recipe


def test_recipe_option_help_lists_exactly_the_built_in_recipes():
    (option,) = (parameter for parameter in command.params if parameter.name == "recipe_name")
    listed_names = re.split(", | and ", re.search(r"recipes are (.*?)\.", option.help)[1])
    assert sorted(listed_names) == sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def test_load_recipe_merges_base_file_and_overrides(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('\ufeffbase = "edge"\r\n[training]\r\nepochs = 7\r\nbatch_size = 9\r\n')
    recipe = load_recipe(str(path), ["epochs=3", "network.growth=[8, 8]", "responses=my irs"])
    assert (recipe.name, recipe.training.epochs, recipe.training.batch_size) == ("mine", 3, 9)
    assert recipe.network.growth_rates == (8, 8)
    assert recipe.augment.microphone_response_directory == ("my irs")
    assert recipe.frontend == load_recipe("edge").frontend


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=3", "unknown .* 'epoch'; valid: epochs, batch_size"),
        ("trainig.epochs=3", "unknown table 'trainig'; valid: frontend"),
        ("epoch=3", "training.epochs"),
        ("epochs", "key=value"),
        ("epochs=0", "at least 1"),
        ("epochs=2.5", "whole number"),
        ("epochs=true", "whole number"),
        ("learning_rate=nan", "number"),
        ("microphone=2", "from 0 to 1"),
        ("schedule=linear", "constant or cosine"),
        ("growth=16", "a list"),
        ("network.kind=resnet", "slim_clique"),
    ],
)
def test_load_recipe_rejects_invalid_override_and_lists_choices(override, message):
    with pytest.raises(EdgeAscError, match=message):
        load_recipe("edge", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [('base = "r.toml"', "its own base"), ("[training", "TOML"), ("epochs = 3", "under a table")],
)
def test_load_recipe_rejects_invalid_file(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(EdgeAscError, match=message):
        load_recipe(str(tmp_path / "r.toml"))


@pytest.mark.parametrize(
    "override", ["doubt.temperature=0", "doubt.threshold=66", "l2=-1", "l2=inf"]
)
def test_load_recipe_rejects_number_out_of_range(override):
    with pytest.raises(EdgeAscError, match=override.partition("=")[0]):
        load_recipe("edge", [override])


@pytest.mark.parametrize(
    "override", ["growth=[4]", "segment_frames=50", "frontend.hop_length=160", "network.kind=vgg"]
)
def test_load_recipe_rejects_override_of_pretrained_tables(override):
    pretrained_recipe = load_recipe("edge", ["growth=[8, 8]"])
    compatible_overrides = ["growth=[8, 8]", "f_min=0", "mel_norm=none", "epochs=3"]
    assert (
        load_recipe("edge-finetune", compatible_overrides, pretrained_recipe).network
        == pretrained_recipe.network
    )
    with pytest.raises(EdgeAscError, match=f"--from takes .*{override.partition('=')[0]} cannot"):
        load_recipe("edge-finetune", [override], pretrained_recipe)


def test_load_recipe_rejects_file_that_changes_pretrained_network(tmp_path):
    (tmp_path / "r.toml").write_text('base = "edge"\n[network]\nexperts = 3\n')
    with pytest.raises(EdgeAscError, match=r"network\.experts cannot be 3"):
        load_recipe(str(tmp_path / "r.toml"), [], load_recipe("edge"))


def test_load_recipe_rejects_removed_margin_key(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "edge"\n[doubt]\nmargin = 0.35\npatience = 6\n')
    with pytest.raises(EdgeAscError, match=r"unknown \[doubt\] key 'margin'"):
        load_recipe(str(path))
