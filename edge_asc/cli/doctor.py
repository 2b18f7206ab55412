"""The `edge-asc doctor` command."""

import click

from edge_asc.cli.config_option import config_option, resolve_settings
from edge_asc.cli.process import manage_audio_process
from edge_asc.cli.shared_options import (
    input_option,
    is_from_command_line,
    microphone_options,
    model_options,
)
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import escape_unprintable

_COLOUR_BY_STATUS = {"ok": "green", "warn": "yellow", "fail": "red"}

_EXAMPLES = """\b
Examples:
  edge-asc doctor --device USB
  edge-asc doctor --config config.toml --no-microphone
"""


@click.command("doctor", epilog=_EXAMPLES)
@microphone_options
@input_option
@click.option(
    "--no-microphone",
    is_flag=True,
    help="Skip the test recording from the microphone or --input, and run the other checks.",
)
@model_options
@config_option(
    help="Check the audio source, model and MQTT settings in this config file of edge-asc listen. "
    "Options on the command line override the file."
)
@click.pass_context
def command(context: click.Context, /, no_microphone: bool, **_options: object) -> None:
    """Check the installation, the model and the microphone.

    The command records five seconds from the microphone or --input, and recommends changes. The
    exit status is 1 if edge-asc listen could not work, and 0 if there are at most warnings.
    """
    with manage_audio_process():
        from edge_asc.diagnostics.doctor import run_checks

        settings = resolve_settings(context)
        # Reading a pipe that only the config names would take audio from the running listener.
        is_pipe = settings.source.is_live and not settings.source.can_reopen
        is_listener_pipe = is_pipe and not is_from_command_line(context, "input")
        check_audio = not (no_microphone or is_listener_pipe)
        failed_subjects = []
        try:
            for status, subject, message in run_checks(settings, check_audio):
                styled_status = click.style(f"{status:<4}", fg=_COLOUR_BY_STATUS[status], bold=True)
                click.echo(f"{styled_status}  {subject:<10}  {escape_unprintable(message)}")
                if status == "fail":
                    failed_subjects.append(subject)
        except KeyboardInterrupt:
            raise EdgeAscError("interrupted before every check had run") from None
        if failed_subjects:
            raise EdgeAscError(f"failed: {', '.join(failed_subjects)}", "see the remedy above")
