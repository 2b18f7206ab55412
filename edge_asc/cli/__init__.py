"""The `edge-asc` command. Each subcommand is the `command` attribute of the module of its name.

Those modules import heavy libraries inside the command function, so that `--help` stays fast.
"""

import io
import os
import sys
from importlib import import_module

import click

from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import escape_unprintable

_COMMAND_NAMES = (
    "listen",
    "classify",
    "devices",
    "doctor",
    "info",
    "history",
    "label",
    "record",
    "teach",
    "calibrate",
    "download",
    "train",
    "quantize",
    "evaluate",
    "export",
)

_DESCRIPTION = """Recognise where a microphone is, and which sounds it hears.

edge-asc classifies audio from a microphone, a network camera or a recording. It reports the scene,
which is the kind of place, such as an office or a park, and sounds such as speech or a barking dog.
It includes a trained model, and runs offline on computers as small as a Raspberry Pi. You can also
teach it your own places and sounds, or train a new model.

Run edge-asc COMMAND --help for the options of a command.

\b
Examples:
  edge-asc listen --demo      Try it without a microphone.
  edge-asc listen             Listen to the default microphone.
  edge-asc classify walk.wav  Classify a recording.
"""


class _LazyGroup(click.Group):
    """A command group that imports a subcommand's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_NAMES:
            return None
        return import_module(f"{__name__}.{cmd_name}").command


@click.group(
    cls=_LazyGroup, help=_DESCRIPTION, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="edge-asc")
def edge_asc() -> None:
    """Dispatch to a subcommand."""


def print_error(error: object) -> None:
    """Print `error` to standard error as one line, with control characters escaped."""
    click.echo(f"Error: {escape_unprintable(error)}", err=True)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit. An expected error prints one line and gives status 1.

    Args:
        arguments: The arguments after the program's name, or None for those of the process.
    """
    if sys.platform == "win32":
        print_error("edge-asc does not run on Windows; use Linux, such as Raspberry Pi OS or WSL")
        sys.exit(1)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # Idle BLAS threads busy-wait, and our matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # PyTorch's threads busy-wait too, which stalls training as soon as another program uses a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        edge_asc(arguments, prog_name="edge-asc")
    except (EdgeAscError, OSError) as error:
        print_error(error)
        sys.exit(1)
