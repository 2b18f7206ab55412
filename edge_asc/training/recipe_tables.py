"""Conversion between a `Recipe` and its stored form, a dictionary of TOML tables."""

import math
from contextlib import suppress
from typing import Any, get_type_hints

import msgspec
from msgspec import inspect

from edge_asc.training.schema import ARCHITECTURES, Recipe
from edge_asc.utils.errors import EdgeAscError

NETWORK_TABLES = ("frontend", "input", "network")
"""The tables that a set of weights depends on, and that fine-tuning therefore cannot change."""

RecipeTables = dict[str, dict[str, Any]]
"""Values by table name and TOML key."""

_KIND_BY_CONFIG_TYPE = {config_type: kind for kind, config_type in ARCHITECTURES.items()}


def encode_recipe(recipe: Recipe) -> RecipeTables:
    """Return the recipe's tables as plain data, with every key present."""
    tables = msgspec.to_builtins(recipe)
    del tables["name"]
    tables["network"]["kind"] = _KIND_BY_CONFIG_TYPE[type(recipe.network)]
    return tables


def decode_recipe(name: str, tables: RecipeTables) -> Recipe:
    """Validate `tables`, and return them as a recipe called `name`.

    Raises:
        EdgeAscError: A table or key is unknown, a required key is missing, or a value is invalid.
    """
    table_types = _get_table_types(tables)
    _reject_unknown_names(tables, table_types, "table")
    configs = {
        table_name: _decode_table(table_name, table_type, tables.get(table_name, {}))
        for table_name, table_type in table_types.items()
    }
    return Recipe(name, **configs)


def list_recipe_keys(tables: RecipeTables) -> list[str]:
    """Return every valid `table.key`, given the `network.kind` in `tables`.

    Raises:
        EdgeAscError: `network.kind` is missing or invalid.
    """
    keys = []
    for table_name, table_type in _get_table_types(tables).items():
        keys += [f"{table_name}.{key}" for key in _get_fields_by_key(table_type)]
    return keys


def _get_table_types(tables: RecipeTables) -> dict[str, Any]:
    """Return each table's config class by name. `network.kind` selects that of `network`."""
    kind = tables.get("network", {}).get("kind")
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise EdgeAscError(f"recipe: network.kind is {kind!r}", f"use {', '.join(ARCHITECTURES)}")
    table_types = get_type_hints(Recipe) | {"network": ARCHITECTURES[kind]}
    del table_types["name"]
    return table_types


def _get_fields_by_key(table_type: type) -> dict[str, inspect.Field]:
    type_info = inspect.type_info(table_type)
    assert isinstance(type_info, inspect.StructType | inspect.DataclassType)
    return {field.encode_name: field for field in type_info.fields}


def _reject_unknown_names(actual: dict[str, Any], valid: dict[str, Any], description: str) -> None:
    for name in actual:
        if name not in valid:
            raise EdgeAscError(
                f"recipe: unknown {description} {name!r}", f"valid: {', '.join(valid)}"
            )


def _decode_table(table_name: str, table_type: type, values: dict[str, Any]) -> Any:
    """Build one table's config. Keys are converted singly, so that errors can quote the value."""
    if table_name == "network":  # `kind` has already selected `table_type`
        values = {key: value for key, value in values.items() if key != "kind"}
    fields = _get_fields_by_key(table_type)
    _reject_unknown_names(values, fields, f"[{table_name}] key")
    for key, field in fields.items():
        if field.required and key not in values:
            raise EdgeAscError(f"recipe: {table_name}.{key} is missing", "add it")

    annotations = get_type_hints(table_type, include_extras=True)
    arguments = {}
    for key, value in values.items():
        attribute = fields[key].name
        arguments[attribute] = _decode_value(f"{table_name}.{key}", value, annotations[attribute])
    return table_type(**arguments)


def _decode_value(key: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to `annotation`, or raise EdgeAscError. "none" gives an optional's None."""
    expected_type = inspect.type_info(annotation)
    is_optional = isinstance(expected_type, inspect.UnionType) and expected_type.includes_none
    if value == "none" and is_optional:  # TOML has no null
        return None
    if not isinstance(value, float) or math.isfinite(value):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, annotation)
    raise EdgeAscError(f"recipe: {key} is {value!r}", f"use {_describe_type(expected_type)}")


def _describe_type(type_info: inspect.Type) -> str:
    """Return the accepted values in words, such as "a number from 0 to 1"."""
    match type_info:
        case inspect.IntType():
            return "a whole number" + _describe_range(type_info.ge, type_info.le)
        case inspect.FloatType():
            return "a number" + _describe_range(type_info.ge, type_info.le)
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType(values=choices):
            return " or ".join(str(choice) for choice in choices)
        case inspect.VarTupleType(item_type=item_type):
            return f"a list in square brackets, each item {_describe_type(item_type)}"
        case inspect.NoneType():
            return "none"
        case inspect.UnionType(types=member_types):
            return ", or ".join(_describe_type(member_type) for member_type in member_types)
    return "text"


def _describe_range(minimum: float | None, maximum: float | None) -> str:
    """Return a suffix such as " from 0 to 1", or "" if there is no minimum."""
    if minimum is None:
        return ""
    if maximum is None:
        return f" of at least {minimum}"
    return f" from {minimum} to {maximum}"
