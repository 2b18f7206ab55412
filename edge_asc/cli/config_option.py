"""The `--config` option, which supplies a config file's values as click's `default_map`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_asc.cli.shared_options import file_option, is_from_command_line
from edge_asc.config.file import read_config

if TYPE_CHECKING:
    from edge_asc.config.settings import Settings

# An option on the command line overrides every config key in its group.
_EXCLUSIVE_GROUPS = (("device", "input", "demo"), ("once", "every"))
# Synthetic scenes must not reach the log, the custom model or the hooks of a real listener.
_KEYS_IGNORED_BY_DEMO = ("log", "learn", "on_change", "on_sound")


def config_option(help: str) -> Callable[[Any], Any]:
    """Return a decorator that adds `--config`. The command then calls `resolve_settings`."""
    return file_option(
        "--config", is_eager=True, expose_value=False, callback=_load_default_map, help=help
    )


def _load_default_map(context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    """Read the `--config` file, if any, and make its values the defaults of the options."""
    if path is None:
        return
    defaults = read_config(path)
    for option in context.command.params:
        # --device and --input are `multiple` only so that a repetition can be rejected.
        if option.multiple and option.name and isinstance(defaults.get(option.name), str):
            defaults[option.name] = (defaults[option.name],)
    context.default_map = defaults


def resolve_settings(context: click.Context) -> "Settings":
    """Build the settings of a command that has `config_option`.

    Args:
        context: The command's context. Config keys for which the command has no option, such as
            the passwords, are taken from its `default_map`.

    Raises:
        EdgeAscError: If two options conflict.
    """
    from edge_asc.config.settings import Settings

    options = {**(context.default_map or {}), **context.params}
    given_names = {name for name in options if is_from_command_line(context, name)}
    enabled_names = {name for name in given_names if options[name]}
    overridden_names: set[str] = set()
    for group in _EXCLUSIVE_GROUPS:
        if enabled_names.intersection(group):
            overridden_names.update(group)
    if "demo" in enabled_names:
        overridden_names.update(_KEYS_IGNORED_BY_DEMO)
    for name in overridden_names - given_names:
        options.pop(name, None)
    return Settings.from_options(options)
