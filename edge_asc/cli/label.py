"""The `label` command, which enrolls audio that a running listener has captured."""

import re
import shlex
from pathlib import Path
from typing import get_args

import click

from edge_asc.cli.shared_options import file_option
from edge_asc.config.file import find_service_learn_files
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.requests import (
    MAX_NAME_LENGTH,
    EnrollmentAction,
    EnrollmentRequest,
    SoundKind,
)
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.text import escape_unprintable

_SECONDS_BY_UNIT = {"h": 3600, "m": 60, "s": 1}
_MAX_DURATION_SECONDS = 24 * 3600
# A number and its unit, such as "90m" or "1.5 hours". A duration is one or more of these.
_DURATION_TERM_PATTERN = (
    r"(\d+(?:\.\d+)?) ?(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
)
# The H:MM:SS in which `history` shows the length of an event.
_CLOCK_DURATION_PATTERN = r"^(\d+):([0-5]\d):([0-5]\d)$"
_EXAMPLES = """\b
Examples:
  edge-asc label workshop --learn mine.tflite
  edge-asc label doorbell --sound
  edge-asc label dishwasher --sound --at 14:10 --for 90m
  edge-asc label dishwasher --not --at 18:40
  edge-asc label --undo
"""


@click.command("label", epilog=_EXAMPLES)
@click.argument("name_words", metavar="[NAME]", nargs=-1)
@click.option(
    "--sound",
    "is_sound",
    is_flag=True,
    help="Teach NAME as a sound, such as a doorbell, instead of as a place.",
)
@click.option(
    "--kind",
    "sound_kind",
    type=click.Choice(get_args(SoundKind)),
    help="Treat the sound as brief, like a doorbell, or as lasting, like a dishwasher. A "
    "brief sound turns its sensor on at once, and a lasting one is averaged over time. This "
    "implies --sound.  [default: decided when the sound is first taught]",
)
@click.option(
    "--not",
    "is_counterexample",
    is_flag=True,
    help="Correct a false detection: the audio was not the sound NAME, which may be taught or "
    "built in.",
)
@click.option(
    "--at",
    "start_time",
    default="",
    metavar="TIME",
    help="Label the audio that starts at this time, such as 14:10, within the last 24 hours. It "
    "accepts the times that label and history --events print.  [default: the most recent audio]",
)
@click.option(
    "--for",
    "duration_text",
    metavar="LENGTH",
    help="Label this much audio, such as 20s, 90m or 2h.  [default: 30s, or 1m with --at]",
)
@click.option("--undo", is_flag=True, help="Remove the lesson that label added most recently.")
@click.option(
    "--forget",
    "name_to_forget",
    metavar="NAME",
    help="Remove a taught place or sound with all of its lessons. This cannot be undone.",
)
@file_option(
    "--learn",
    "model_path",
    help="Change this model, which is the file that was given to listen --learn.  "
    "[default: the installed service's model]",
)
def command(
    name_words: tuple[str, ...],
    is_sound: bool,
    sound_kind: SoundKind | None,
    is_counterexample: bool,
    start_time: str,
    duration_text: str | None,
    undo: bool,
    name_to_forget: str | None,
    model_path: Path | None,
) -> None:
    """Teach a running listener what it has just heard.

    The listener, started with listen --learn, learns its last 30 seconds of audio as the place or
    sound NAME, and recognises it from then on. Each such command adds one lesson to the model.
    --undo and --forget also work while no listener is running.

    A place is a scene of your own, such as your kitchen. A lesson is one labelled example that the
    model stores, as features and never as audio.
    """
    if [bool(name_words), undo, name_to_forget is not None].count(True) != 1:
        raise EdgeAscError("label does one thing at a time", "give a NAME, --undo or --forget NAME")
    if is_counterexample and sound_kind:
        raise EdgeAscError("--not does not change the kind of a sound", "leave out --kind")
    if name_words:
        action: EnrollmentAction = "sound" if is_sound or sound_kind else "teach"
        request = EnrollmentRequest(
            action="not" if is_counterexample else action,
            name=_parse_name(name_words),
            start_time=start_time,
            duration_seconds=0.0 if duration_text is None else _parse_duration(duration_text),
            sound_kind=sound_kind,
        )
    elif is_counterexample or sound_kind or start_time or duration_text:
        raise EdgeAscError("--not, --kind, --at and --for go with a NAME", "leave them out")
    elif name_to_forget is not None:
        request = EnrollmentRequest(action="forget", name=normalise_label(name_to_forget))
    else:
        request = EnrollmentRequest(action="undo")
    reply = submit_request(model_path or _find_service_model(), request)
    click.echo(escape_unprintable(reply))


def _parse_name(words: tuple[str, ...]) -> str:
    """Join the words into one normalised label, and reject one over `MAX_NAME_LENGTH`."""
    name = normalise_label(" ".join(words))
    if len(name) > MAX_NAME_LENGTH:
        raise EdgeAscError(f"the name is over {MAX_NAME_LENGTH} characters", "shorten it")
    return name


def _parse_duration(text: str) -> float:
    """Return the seconds in a duration such as "90m", "1h 30m" or "1:30:00"."""
    normalised = re.sub(_CLOCK_DURATION_PATTERN, r"\1h \2m \3s", text.lower().strip())
    terms = re.findall(_DURATION_TERM_PATTERN, normalised)
    seconds = sum(float(number) * _SECONDS_BY_UNIT[unit[0]] for number, unit in terms)
    is_well_formed = re.fullmatch(f"({_DURATION_TERM_PATTERN})+", normalised)
    if not is_well_formed or not 0 < seconds <= _MAX_DURATION_SECONDS:
        raise EdgeAscError(f"--for is {text!r}", "give up to 24h with its unit, as 90m or 20s")
    return seconds


def _find_service_model() -> Path:
    """Return the `learn` file of the only installed service that has one."""
    paths = find_service_learn_files()
    if not paths:
        remedy = "add it there, or give --learn the file of a listener that you started"
        raise EdgeAscError("no service has `learn` in its config", remedy)
    if len(paths) > 1:
        choices = " or ".join(f"--learn {shlex.quote(str(path))}" for path in paths)
        raise EdgeAscError("several services learn", f"choose one with {choices}")
    return paths[0]
