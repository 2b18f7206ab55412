"""The schema of the TOML config file: its keys, and the type of each key's value.

The value types are click parameter types. The command-line option with the same name uses the
same type, so both accept the same values and report the same errors.
"""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from edge_asc.utils.labels import normalise_label


class Threshold(NamedTuple):
    """One value of `--threshold` or of the config key `threshold`.

    Attributes:
        sound: The sound that the threshold applies to, or None for the scene.
        value: A probability from 0 to 1. For the sound `loud`, a rise in dB.
    """

    sound: str | None
    value: float


class _ThresholdType(click.ParamType):
    name = "threshold"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> Threshold:
        """Parse `P` or `SOUND=P`. A sound's range is checked with its other detector settings."""
        if isinstance(value, Threshold):
            return value
        sound, _, number_text = value.rpartition("=")
        try:
            number = float(number_text)
        except ValueError:
            raise click.BadParameter(f"{value!r} is not like 0.7 or dog=0.97") from None
        if sound:
            return Threshold(sound=normalise_label(sound), value=number)
        if not 0 <= number <= 1:
            raise click.BadParameter(f"{number:g} is not from 0 to 1; for 70%, write 0.7")
        return Threshold(sound=None, value=number)


# Click's own checks of a path print a usage block; ours name the cause and the remedy.
PATH = click.Path(readable=False, path_type=Path)


class ValueRole(enum.Enum):
    """What a value refers to, which determines how a relative path in it is resolved."""

    PLAIN = enum.auto()  # not a path
    INPUT_FILE = enum.auto()  # relative to the config file's directory
    OUTPUT_FILE = enum.auto()  # relative to the state directory
    AUDIO_INPUT = enum.auto()  # like INPUT_FILE, unless it is a URL or "-"
    COMMAND = enum.auto()  # a leading ./ or ../ is relative to the config file's directory


@dataclass(frozen=True)
class ConfigKey:
    """The definition of one top-level key of the config file.

    Attributes:
        type: Converts and validates the value.
        role: How a relative path in the value is resolved.
        accepts_list: Whether the value may also be a list of values.
        is_negatable: Whether `no_KEY = true` is accepted for `KEY = false`.
        description: User documentation for a key that has no command-line option. Every other
            key is documented by the help of the `listen` option with the same name.
    """

    type: click.ParamType = click.STRING
    role: ValueRole = ValueRole.PLAIN
    accepts_list: bool = False
    is_negatable: bool = False
    description: str = ""


# The key of the [sounds.NAME] tables, whose own keys are the fields of DetectorConfig.
SOUNDS_KEY = "sounds"

CONFIG_KEYS = {
    # Source
    "device": ConfigKey(),
    "channel": ConfigKey(click.IntRange(min=0)),
    "rate": ConfigKey(click.IntRange(8_000, 384_000)),
    "channels": ConfigKey(click.IntRange(1, 64)),
    "input": ConfigKey(role=ValueRole.AUDIO_INPUT),
    # Passwords have no options, because other users can read a command line with `ps`.
    "input_password": ConfigKey(
        description="The password of the network stream that `input` names. The environment "
        "variable EDGE_ASC_INPUT_PASSWORD takes precedence over it."
    ),
    "demo": ConfigKey(click.BOOL),
    "wait": ConfigKey(click.BOOL, is_negatable=True),
    # Model
    "model": ConfigKey(PATH, ValueRole.INPUT_FILE, accepts_list=True),
    "vote": ConfigKey(click.Choice(["mean", "weighted"], case_sensitive=False)),
    "correction": ConfigKey(PATH, ValueRole.INPUT_FILE),
    "threads": ConfigKey(click.IntRange(1, 64)),
    "threshold": ConfigKey(_ThresholdType(), accepts_list=True),
    "smoothing": ConfigKey(click.BOOL, is_negatable=True),
    "learn": ConfigKey(PATH, ValueRole.OUTPUT_FILE),
    # Schedule
    "once": ConfigKey(click.BOOL),
    "every": ConfigKey(click.IntRange(1, 7 * 86_400)),
    # Outputs
    "json": ConfigKey(click.BOOL, is_negatable=True),
    "changes": ConfigKey(click.BOOL, is_negatable=True),
    "on_change": ConfigKey(role=ValueRole.COMMAND),
    "on_sound": ConfigKey(role=ValueRole.COMMAND),
    "log": ConfigKey(PATH, ValueRole.OUTPUT_FILE),
    # MQTT
    "mqtt": ConfigKey(),
    "mqtt_name": ConfigKey(),
    "mqtt_ca": ConfigKey(PATH, ValueRole.INPUT_FILE),
    "mqtt_password": ConfigKey(
        description="The password of the user that the `mqtt` URL names. The environment "
        "variable EDGE_ASC_MQTT_PASSWORD takes precedence over it."
    ),
}

# Maps `no_KEY` to `KEY`.
NEGATED_KEYS = {f"no_{name}": name for name, key in CONFIG_KEYS.items() if key.is_negatable}
