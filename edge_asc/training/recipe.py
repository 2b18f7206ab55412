"""Loading a recipe from TOML files, with inheritance and command-line overrides."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edge_asc.training.recipe_tables import (
    NETWORK_TABLES,
    RecipeTables,
    decode_recipe,
    encode_recipe,
    list_recipe_keys,
)
from edge_asc.training.schema import Recipe
from edge_asc.utils.errors import EdgeAscError, log_warning, translate_errors

RECIPE_DIRECTORY = Path(__file__).resolve().parents[1] / "recipes"


class _Override(NamedTuple):
    table_name: str
    key: str
    value: Any


def load_recipe(
    name_or_file: str, overrides: Sequence[str] = (), pretrained_recipe: Recipe | None = None
) -> Recipe:
    """Read a recipe and its bases, apply overrides, and validate the result.

    Args:
        name_or_file: The name of a built-in recipe, or the path of a TOML file.
        overrides: Each is `table.key=value`, or `key=value` if only one table has that key.
        pretrained_recipe: The recipe of the weights to fine-tune. It supplies `NETWORK_TABLES`.

    Raises:
        EdgeAscError: A file, key or value is invalid, or the user's files or overrides contradict
            `pretrained_recipe`.
    """
    tables, user_tables = _read_recipe_tables(name_or_file, directory=Path(), derived_paths=())
    fixed_tables: RecipeTables = {}
    if pretrained_recipe:
        pretrained_tables = encode_recipe(pretrained_recipe)
        fixed_tables = {name: pretrained_tables[name] for name in NETWORK_TABLES}
    tables |= fixed_tables

    for override in overrides:
        table_name, key, value = _parse_override(override, tables)
        user_tables.setdefault(table_name, {})[key] = value
        if table_name not in fixed_tables:
            tables.setdefault(table_name, {})[key] = value

    _reject_changes_to_fixed_tables(user_tables, fixed_tables)
    return decode_recipe(Path(name_or_file).name.removesuffix(".toml"), tables)


def _find_recipe_file(name_or_file: str, directory: Path) -> Path:
    """Return a built-in recipe's file, or else the file at that path relative to `directory`."""
    built_in_paths = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}
    path = built_in_paths.get(name_or_file.lower(), directory / name_or_file).resolve()
    if not path.is_file():
        raise EdgeAscError(
            f"no recipe {name_or_file!r}",
            f"name a TOML file or one of {', '.join(built_in_paths)}",
        )
    return path


def _read_recipe_tables(
    name_or_file: str, directory: Path, derived_paths: tuple[Path, ...]
) -> tuple[RecipeTables, RecipeTables]:
    """Read a recipe file, and merge its tables over those of its `base`.

    Args:
        name_or_file: The name of a built-in recipe, or a path relative to `directory`.
        directory: The directory of the file that refers to this one.
        derived_paths: The files that inherit from this one, to detect a cycle.

    Returns:
        The merged tables, and the values among them that come from files that are not built in.
    """
    path = _find_recipe_file(name_or_file, directory)
    if path in derived_paths:
        raise EdgeAscError(f"the recipe {path} is its own base", "change its base")
    with translate_errors(ValueError, f"{path} is not UTF-8 TOML:", "correct it"):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))

    tables: RecipeTables = {}
    user_tables: RecipeTables = {}
    _migrate_two_stage_recipe(document, path)
    base = document.pop("base", None)
    if base is not None:
        tables, user_tables = _read_recipe_tables(str(base), path.parent, (*derived_paths, path))

    for table_name, values in document.items():
        if not isinstance(values, dict):
            raise EdgeAscError(
                f"{path}: {table_name} belongs under a table, such as [training]", "move it"
            )
        inherited_values = tables.get(table_name, {})
        # Another `network.kind` has other keys, so it inherits none.
        is_same_kind = values.get("kind") in (None, inherited_values.get("kind"))
        tables[table_name] = inherited_values | values if is_same_kind else values
        if path.parent != RECIPE_DIRECTORY:
            user_tables.setdefault(table_name, {}).update(values)
    return tables, user_tables


def _migrate_two_stage_recipe(document: dict[str, Any], path: Path) -> None:
    """Convert, in place, a recipe for release 0.3.0's second stage to one for the whole network."""
    has_heads_table = document.pop("heads", None) is not None
    has_heads_base = str(document.get("base")).lower() == "edge-heads"
    if has_heads_base:
        document["base"] = "edge-sounds"
    if has_heads_table or has_heads_base:
        log_warning(
            f"{path}: [heads] and edge-heads are gone, so the whole network is trained; "
            "remove them, and set masker and brief in the guide"
        )


def _parse_override(override: str, tables: RecipeTables) -> _Override:
    """Parse `[table.]key=value`. A value that is not valid TOML is taken as a string."""
    name, separator, value_text = override.partition("=")
    if not separator:
        raise EdgeAscError(
            f"--set {override} has no value", "write it as key=value, such as training.epochs=25"
        )
    name = name.strip()
    if "." not in name:
        name = _qualify_key(name, tables)
    table_name, _, key = name.partition(".")

    value_text = value_text.strip()
    try:
        value = tomllib.loads(f"value = {value_text}")["value"]
    except tomllib.TOMLDecodeError:
        value = value_text  # a word or a path needs no quotes
    return _Override(table_name, key, value)


def _qualify_key(key: str, tables: RecipeTables) -> str:
    """Return `table.key` for the only table that has `key`."""
    valid_keys = list_recipe_keys(tables)
    matches = [valid_key for valid_key in valid_keys if valid_key.endswith(f".{key}")]
    if len(matches) != 1:
        raise EdgeAscError(
            f"--set {key} does not match exactly one key",
            f"use one of {', '.join(matches or valid_keys)}",
        )
    return matches[0]


def _reject_changes_to_fixed_tables(user_tables: RecipeTables, fixed_tables: RecipeTables) -> None:
    for table_name, fixed_values in fixed_tables.items():
        for key, value in user_tables.get(table_name, {}).items():
            if key in fixed_values and _canonicalize(value) == _canonicalize(fixed_values[key]):
                continue
            raise EdgeAscError(
                f"--from takes [{table_name}] from the starting weights, so {table_name}.{key} "
                f"cannot be {value!r}",
                "leave out that setting, or --from",
            )


def _canonicalize(value: Any) -> bytes | float:
    """Return a form in which lists equal tuples, and "none" equals None."""
    if isinstance(value, int | float):
        return value
    return msgspec.json.encode(None if value == "none" else value)
