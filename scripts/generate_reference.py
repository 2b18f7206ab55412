"""Generate docs/reference.md from the commands' help, the config schema and the bundled model."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_type_hints

import click

from edge_asc.cli import edge_asc as root_command
from edge_asc.config.schema import CONFIG_KEYS, PATH, ConfigKey
from edge_asc.inference.detector_config import DetectorConfig, resolve_detector_configs
from edge_asc.model.container import BUNDLED_MODEL, read_model

REFERENCE_PATH = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
REGENERATE_COMMAND = ".venv/bin/python scripts/generate_reference.py"

INFO_KEY_DESCRIPTIONS = {
    "file": "The path of the model file.",
    "format": "`tflite` or `onnx`.",
    "bytes": "The size of the file.",
    "recipe": "The name of the recipe that trained the network.",
    "taught": "`true` if the model has taught places or sounds.",
    "parameters": "The number of parameters in the network.",
    "macs": "The number of multiply-accumulate operations for each segment.",
    "parameter_bytes": "The size of the parameters, as DCASE counts it.",
    "macs_per_second": "The number of multiply-accumulate operations for each second of audio.",
    "within_dcase_limits": "`true` if both of those are within DCASE's complexity limits.",
    "segment_seconds": "The duration of the audio that the network scores at once.",
    "labels": "The scenes, in the order of their probabilities.",
    "groups": "Each scene's group: `indoor`, `outdoor`, `vehicle` or `null`.",
    "sounds": "The probability at which each sound is detected.",
    "lessons": "The number of lessons of each taught place or sound.",
    "validation_accuracy": "The accuracy from 0 to 1, or `null` if it was not measured.",
    "devices": "The recording devices of the training clips.",
    "terms": "The model's terms of use, as a list of texts.",
    "upgrade": "What moving to a newer bundled network would cost, or `null` if there is none.",
    "doubt": "The [decision settings](recipes.md#doubt).",
    "frontend": "The [front-end settings](recipes.md#frontend-and-input).",
}

_LINE_WIDTH = 100
# An option or an environment variable in help text. Both are shown as code.
_IDENTIFIER_PATTERN = re.compile(r"((?<![\w-])--?[a-z][a-z-]*|EDGE_ASC_[A-Z_]+)")

_INTRODUCTION = f"""# Reference

<!-- Do not edit this page. Regenerate it with: {REGENERATE_COMMAND} -->

This page lists every command and option, the [config keys](#config-keys), the
[sensor settings](#sensor-settings) and [the JSON keys of `info`](#the-json-keys-of-info).
`edge-asc COMMAND --help` prints the same text for one command, and `edge-asc --version` prints the
version. Square brackets after an option's description give its default and its valid range.
The keys of a training recipe are in [Recipes](recipes.md)."""

_CONFIG_INTRODUCTION = """## Config keys

These are the top-level keys of the TOML [config file](listening.md#the-config-file) that `--config`
reads. A key that has the name of an option of [`listen`](#edge-asc-listen) has that option's
meaning and default, and a placeholder such as NAME or FILE stands for the key's value. Keys are
case-insensitive, and may be written with dashes instead of underscores."""

_SENSOR_INTRODUCTION = """## Sensor settings

A `[sounds.NAME]` table in the config file adjusts the [sensor](listening.md#sounds) of the sound
`NAME`. Put these tables after all top-level keys."""

_SENSOR_DEFAULTS_INTRODUCTION = """These are the defaults for the bundled model. A taught sound's
defaults are [computed from its lessons](teaching.md#sounds)."""

_INFO_INTRODUCTION = """## The JSON keys of info

`edge-asc info --json` prints one object with these keys."""


def build_reference() -> str:
    """Return the Markdown text of the reference page."""
    root_context = click.Context(root_command, info_name="edge-asc")
    contexts = {}
    for name in root_command.list_commands(root_context):
        command = root_command.get_command(root_context, name)
        assert command is not None
        contexts[name] = click.Context(command, parent=root_context, info_name=name)

    blocks = [_INTRODUCTION, _format_command_index(contexts)]
    for context in contexts.values():
        blocks.extend(_format_command(context))
    blocks += [
        _CONFIG_INTRODUCTION,
        _format_config_keys(contexts["listen"].command),
        _SENSOR_INTRODUCTION,
        _format_sensor_keys(),
        _SENSOR_DEFAULTS_INTRODUCTION,
        _format_sensor_defaults(),
        _INFO_INTRODUCTION,
        _format_table(
            ("Key", "Value"), [(f"`{key}`", text) for key, text in INFO_KEY_DESCRIPTIONS.items()]
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = []
    for cells in (headings, ["---"] * len(headings), *rows):
        escaped_cells = [cell.replace("|", r"\|") for cell in cells]
        lines.append(f"| {' | '.join(escaped_cells)} |")
    return "\n".join(lines)


def _convert_to_markdown(help_text: str) -> str:
    """Return plain help text as one line of Markdown."""
    line = " ".join(help_text.split()).replace("<", "&lt;").replace("*", r"\*")
    return _IDENTIFIER_PATTERN.sub(r"`\1`", line)


def _list_options(command: click.Command) -> list[click.Option]:
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def _format_command_index(contexts: dict[str, click.Context]) -> str:
    rows = [
        (f"[`{name}`](#edge-asc-{name})", context.command.get_short_help_str(_LINE_WIDTH))
        for name, context in contexts.items()
    ]
    return _format_table(("Command", "Purpose"), rows)


def _format_command(context: click.Context) -> Iterator[str]:
    """Yield the Markdown blocks of one command: its usage, description, options and examples."""
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {context.command_path}"
    yield f"```text\n{usage}\n```"
    yield from _format_paragraphs(command.help)
    help_records = filter(
        None, (option.get_help_record(context) for option in _list_options(command))
    )
    rows = [(f"`{names}`", _convert_to_markdown(text)) for names, text in help_records]
    yield _format_table(("Option", "Meaning"), rows)
    yield from _format_paragraphs(command.epilog)


def _format_paragraphs(help_text: str | None) -> Iterator[str]:
    """Yield each paragraph of click help text. Examples and verbatim text become code."""
    for paragraph in filter(None, inspect.cleandoc(help_text or "").split("\n\n")):
        if paragraph.startswith("\b\n"):
            verbatim_text = paragraph.removeprefix("\b\n")
            yield f"```text\n{verbatim_text}\n```"
        elif paragraph.startswith("Example:"):
            yield f"```text\n{paragraph}\n```"
        else:
            yield textwrap.fill(
                _convert_to_markdown(paragraph), _LINE_WIDTH, break_on_hyphens=False
            )


def _format_config_keys(listen_command: click.Command) -> str:
    options_by_key = {
        flag.removeprefix("--").replace("-", "_"): option
        for option in _list_options(listen_command)
        for flag in option.opts
    }
    rows = []
    for name, key in CONFIG_KEYS.items():
        description = key.description or options_by_key[name].help or ""
        values = _describe_config_values(name, key)
        rows.append((f"`{name}`", values, _convert_to_markdown(description)))
    return _format_table(("Key", "Value", "Meaning"), rows)


def _describe_config_values(name: str, key: ConfigKey) -> str:
    match key.type:
        case click.IntRange(min=minimum, max=None):
            text = f"an integer from {minimum}"
        case click.IntRange(min=minimum, max=maximum):
            text = f"an integer from {minimum} to {maximum}"
        case click.Choice(choices=choices):
            text = " or ".join(f'`"{choice}"`' for choice in choices)
        case click.BOOL:
            text = "`true` or `false`"
        case click.STRING:
            text = "text"
        case _:
            text = "a path" if key.type is PATH else f"a {key.type.name}"
    if key.accepts_list:
        text += ", or a list of them"
    if key.is_negatable:
        text += f"; `no_{name}` is the opposite"
    return text


def _format_sensor_keys() -> str:
    rows = []
    for name, hint in get_type_hints(DetectorConfig, include_extras=True).items():
        constraint, *_, documentation = hint.__metadata__
        rows.append((f"`{name}`", constraint.extra["expected"], documentation.description))
    return _format_table(("Key", "Value", "Meaning"), rows)


def _format_sensor_defaults() -> str:
    configs = resolve_detector_configs(read_model(BUNDLED_MODEL).metadata)
    rows = [(f"`{sound}`", *map(_format_toml_value, config)) for sound, config in configs.items()]
    return _format_table(("Sound", *(f"`{name}`" for name in DetectorConfig._fields)), rows)


def _format_toml_value(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), encoding="utf-8")
