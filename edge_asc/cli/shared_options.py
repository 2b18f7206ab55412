"""Options that several commands have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from edge_asc.audio.urls import reject_url_password
from edge_asc.config.schema import CONFIG_KEYS, PATH, Threshold
from edge_asc.utils.errors import EdgeAscError

_Decorator = Callable[[Any], Any]

file_option = partial(click.option, type=PATH, metavar="FILE")


def is_from_command_line(context: click.Context, name: str) -> bool:
    """Return True if the parameter `name` was typed, and is not a default or a config value."""
    return context.get_parameter_source(name) is ParameterSource.COMMANDLINE


def require_single_value(
    _context: click.Context, option: click.Parameter, values: tuple[Any, ...]
) -> Any:
    """Reject a repeated option, of which click would silently keep the last value.

    Use it as the callback of an option that is declared with `multiple=True`.

    Returns:
        The option's only value, or None if it is not given.

    Raises:
        EdgeAscError: If the option is given more than once.
    """
    if len(values) > 1:
        cause = f"{option.opts[0]} is given {len(values)} times"
        raise EdgeAscError(cause, "run one command for each source")
    return values[0] if values else None


def _combine_options(*options: _Decorator) -> _Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _prepend_config_thresholds(
    context: click.Context, _option: click.Parameter, thresholds: tuple[Threshold, ...]
) -> tuple[Threshold, ...]:
    """Keep the config's thresholds, so that `--threshold dog=0.9` overrides only that sound's."""
    config_thresholds = context.lookup_default("threshold") or ()
    return (*config_thresholds, *thresholds)


def _validate_input(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> str | None:
    """Return the only `--input` or None. A typed one must not be empty or have a password."""
    # A URL in the config file may contain a password, because `ps` does not show it.
    if is_from_command_line(context, "input"):
        for value in values:
            reject_url_password(value)
        if "" in values:
            raise EdgeAscError("--input is empty", "name a file, a URL, or - for a pipe")
    return require_single_value(context, option, values)


threshold_option = click.option(
    "--threshold",
    type=CONFIG_KEYS["threshold"].type,
    multiple=True,
    callback=_prepend_config_thresholds,
    metavar="[SOUND=]P",
    help="Report the scene as uncertain unless its probability is at least P, from 0 to 1. With "
    "a sound's name, as in dog=0.97, set the probability at which that sound is detected. Repeat "
    "the option to set several thresholds.  [default: the model's thresholds]",
)

input_option = click.option(
    "--input",
    multiple=True,
    callback=_validate_input,
    metavar="FILE|URL",
    help="Read audio from a file, from standard input (-), or from an rtsp:// or http:// stream "
    "instead of a microphone. Put a stream's password in the environment variable "
    "EDGE_ASC_INPUT_PASSWORD or in the config key input_password.",
)

channel_option = click.option(
    "--channel",
    type=CONFIG_KEYS["channel"].type,
    metavar="N",
    help="Use only audio channel N, counting from 0.  [default: the average of the channels "
    "that carry a signal]",
)

microphone_options = _combine_options(
    click.option(
        "--device",
        multiple=True,
        callback=require_single_value,
        metavar="NAME",
        help="Use the microphone whose name contains NAME. Run edge-asc devices to list the "
        "names.  [default: the system's default microphone]",
    ),
    channel_option,
    click.option(
        "--rate",
        type=CONFIG_KEYS["rate"].type,
        metavar="HZ",
        help="Open the microphone at this sample rate instead of its default rate. With --input, "
        "this is the sample rate of raw 16-bit audio that has no header.",
    ),
    click.option(
        "--channels",
        type=CONFIG_KEYS["channels"].type,
        metavar="COUNT",
        help="Open the microphone with this many channels instead of its default number. With "
        "--input, this is the number of channels of raw audio, which is 1 by default.",
    ),
)

model_options = _combine_options(
    file_option(
        "--model",
        multiple=True,
        help="Use this .tflite or .onnx model instead of the bundled one. Repeat the option to "
        "combine several models into an ensemble.",
    ),
    click.option(
        "--vote",
        type=CONFIG_KEYS["vote"].type,
        default="mean",
        show_default=True,
        help="Choose how an ensemble combines its models: mean averages their probabilities, and "
        "weighted weights each model's vote by its validation accuracy.",
    ),
    file_option(
        "--correction",
        help="Correct the microphone's frequency response with this file, which edge-asc "
        "calibrate writes.",
    ),
    click.option(
        "--threads",
        type=CONFIG_KEYS["threads"].type,
        default=1,
        show_default=True,
        metavar="N",
        help="Run the neural network on N CPU threads.",
    ),
)

force_option = click.option(
    "--force",
    is_flag=True,
    help="Overwrite the output file even if it has been edited, or was not written by this "
    "command.",
)
