"""The `edge-asc record` command."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import click

from edge_asc.cli.config_option import config_option, resolve_settings
from edge_asc.cli.process import manage_audio_process
from edge_asc.cli.shared_options import PATH, input_option, microphone_options
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.text import escape_unprintable

_EXAMPLES = """\b
Example:
  edge-asc record kitchen places --seconds 120
"""


@click.command("record", epilog=_EXAMPLES)
@click.argument("label")
@click.argument("directory", metavar="DIR", type=PATH)
@click.option(
    "--seconds",
    type=click.IntRange(min=1),
    default=60,
    show_default=True,
    metavar="N",
    help="Stop recording after N seconds.",
)
@microphone_options
@input_option
@config_option(
    help="Record from the audio source in this config file of edge-asc listen. Options on the "
    "command line override the file."
)
@click.pass_context
def command(
    context: click.Context, /, label: str, directory: Path, seconds: int, **_options: object
) -> None:
    """Record an example of a place or sound for teach.

    LABEL names a sound or a place, which is a scene of your own, such as your kitchen. Each run
    saves a new WAV file in the directory DIR/LABEL, so that edge-asc teach DIR can learn LABEL from
    it. Ctrl-C ends the recording early and keeps it.
    """
    with manage_audio_process():
        from edge_asc.diagnostics.record import Recorder
        from edge_asc.sinks.messages import attach_log_handler

        source_settings = replace(resolve_settings(context).source, wait=False, demo=False)
        recorder = Recorder(
            directory=directory / normalise_label(label),
            max_seconds=seconds,
            channel=source_settings.channel,
            meter_output=sys.stderr,
        )
        attach_log_handler(logging.StreamHandler())
        source = source_settings.open_source()
        file = recorder.record_source(source)
        click.echo(f"Saved {file.duration_seconds:g} s to {escape_unprintable(file.path)}")
