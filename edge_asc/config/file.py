"""Reads and validates config files.

No error quotes the value of a text key, because it may be a password.
"""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from edge_asc.audio.urls import is_url
from edge_asc.config import locations
from edge_asc.config.schema import CONFIG_KEYS, NEGATED_KEYS, PATH, SOUNDS_KEY, ConfigKey, ValueRole
from edge_asc.utils.errors import EdgeAscError, prefix_errors
from edge_asc.utils.labels import normalise_label

_MAX_FILE_BYTES = 1 << 20
_TOP_LEVEL_KEYS = CONFIG_KEYS.keys() | NEGATED_KEYS.keys()


def read_config(path: Path) -> dict[str, Any]:
    """Read a config file and validate it against `CONFIG_KEYS`.

    Keys are case-insensitive, and may be written like options, with dashes.

    Args:
        path: The TOML file.

    Returns:
        The converted values by option name, with relative paths resolved. `sounds` maps each
        sound to its table of detector settings. The config of the service edge-asc@NAME has
        NAME as its default `mqtt_name`.

    Raises:
        EdgeAscError: If the file cannot be read, or has an unknown key or an invalid value.
    """
    table = _read_toml(path)
    values: dict[str, Any] = {}
    service_name = locations.get_service_name(path)
    if service_name:
        values["mqtt_name"] = service_name
    with prefix_errors(path):
        sound_tables = table.pop(SOUNDS_KEY, {})
        _validate_keys(table)
        values[SOUNDS_KEY] = _normalise_sound_tables(sound_tables)
        for written_name, raw_value in table.items():
            name = NEGATED_KEYS.get(written_name, written_name)
            try:
                value = _convert_value(CONFIG_KEYS[name], raw_value, path)
            except click.BadParameter as error:
                raise EdgeAscError(f"{written_name}: {error.message}") from None
            values[name] = not value if written_name in NEGATED_KEYS else value
    return values


def find_service_learn_files() -> list[Path]:
    """Return the `learn` file of this user's own service, or else those of the system services.

    The configs' other keys are not validated.

    Raises:
        EdgeAscError: If a config file exists but cannot be read.
    """
    user_files = _read_learn_paths([locations.get_user_config_path()])
    return user_files or _read_learn_paths(locations.list_system_config_paths())


def _read_learn_paths(config_paths: Iterable[Path]) -> list[Path]:
    """Return the resolved `learn` path of each config file that exists and has that key."""
    learn_paths = []
    for config_path in config_paths:
        learn = _read_toml(config_path).get("learn") if config_path.exists() else None
        if learn:
            learn_paths.append(_resolve_path(Path(str(learn)), ValueRole.OUTPUT_FILE, config_path))
    return learn_paths


def _read_toml(path: Path) -> dict[str, Any]:
    """Parse the file, and normalise the spelling of its top-level keys."""
    import tomllib

    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            limit_mb = _MAX_FILE_BYTES >> 20
            raise EdgeAscError(f"{path} is over {limit_mb} MB, so it is not a config file")
        table = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        remedy = "run this with sudo" if isinstance(error, PermissionError) else "check --config"
        raise EdgeAscError(f"cannot read {path}: {error.strerror}", remedy) from error
    except UnicodeDecodeError:
        raise EdgeAscError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = 'write key = "text", key = 2 or key = true'
        raise EdgeAscError(f"{path} is not valid TOML: {error}", remedy) from None
    with prefix_errors(path):
        return _rename_keys(table, _normalise_key)


def _normalise_key(key: str) -> str:
    """Convert a spelling such as `--On-Change` to `on_change`."""
    return key.lower().lstrip("-").replace("-", "_")


def _rename_keys(table: dict[str, Any], normalise: Callable[[str], str]) -> dict[str, Any]:
    """Return a copy of `table` with normalised keys, or raise EdgeAscError if two collide."""
    renamed: dict[str, Any] = {}
    for written_key, value in table.items():
        key = normalise(written_key)
        if key in renamed:
            raise EdgeAscError(f"{written_key} is set twice", "remove one")
        renamed[key] = value
    return renamed


def _validate_keys(table: dict[str, Any]) -> None:
    for key, value in table.items():
        if isinstance(value, dict):
            remedy = "write flat key = value lines, then a [sounds.NAME] for each sound"
            raise EdgeAscError(f"unknown section {key!r}", remedy)
        if key not in _TOP_LEVEL_KEYS:
            raise EdgeAscError(f"unknown key {key!r}", f"use {', '.join(sorted(_TOP_LEVEL_KEYS))}")


def _normalise_sound_tables(tables: object) -> dict[str, dict[str, Any]]:
    """Normalise the names and keys of [sounds.NAME]. The classifier validates the values."""
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise EdgeAscError("a sound's settings need a table", "put a line like [sounds.dog] first")
    normalised = {}
    for sound, written_table in _rename_keys(tables, normalise_label).items():
        table = _rename_keys(written_table, _normalise_key)
        # TOML assigns every line below a table's header to that table.
        misplaced_keys = [key for key in table if key in _TOP_LEVEL_KEYS and key != "threshold"]
        if misplaced_keys:
            cause = f"[sounds.{sound}] contains {', '.join(misplaced_keys)}"
            raise EdgeAscError(cause, "move that above the tables")
        normalised[sound] = table
    return normalised


def _convert_value(key: ConfigKey, raw_value: object, config_path: Path) -> Any:
    """Convert a TOML value. A key that accepts a list always gives a tuple."""
    if not key.accepts_list:
        return _convert_scalar(key, raw_value, config_path)
    items = raw_value if isinstance(raw_value, list) else [raw_value]
    return tuple(_convert_scalar(key, item, config_path) for item in items)


def _convert_scalar(key: ConfigKey, raw_value: object, config_path: Path) -> Any:
    """Convert a TOML value as if its text had been typed on the command line."""
    text = str(raw_value)
    if not isinstance(raw_value, str | int | float) or "\0" in text:
        raise click.BadParameter('write "text", a number, true or false')
    if key.type is PATH and isinstance(raw_value, bool):
        raise click.BadParameter("write the name of a file, in quotes")
    value = key.type.convert(text, None, None)
    # Relative paths do not depend on the working directory, so a service and a shell agree.
    if key.type is PATH:
        return _resolve_path(value, key.role, config_path)
    if key.role is ValueRole.AUDIO_INPUT and text not in ("", "-") and not is_url(text):
        return str(_resolve_path(Path(text), key.role, config_path))
    if key.role is ValueRole.COMMAND and text.startswith(("./", "../")):
        return f"{shlex.quote(str(config_path.parent))}/{text}"
    return value


def _resolve_path(path: Path, role: ValueRole, config_path: Path) -> Path:
    """Expand `~`. A relative output is in the state directory, and an input beside the config."""
    if role is ValueRole.OUTPUT_FILE:
        return locations.get_state_directory(config_path) / path.expanduser()
    return config_path.parent / path.expanduser()
