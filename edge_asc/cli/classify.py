"""The `edge-asc classify` command."""

import sys
from pathlib import Path
from typing import Any

import click

from edge_asc.cli import print_error, shared_options
from edge_asc.cli.config_option import config_option
from edge_asc.cli.process import mute_native_messages
from edge_asc.cli.shared_options import PATH, is_from_command_line
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.progress import clear_progress_bar
from edge_asc.utils.text import escape_unprintable

_EXAMPLES = """\b
Examples:
  edge-asc classify recordings -o results.csv
  edge-asc classify walk.wav --timeline -o walk.png
  edge-asc classify week --log week.log
  edge-asc classify night.wav --timeline --config config.toml
"""


@click.command("classify", epilog=_EXAMPLES)
@click.argument("paths", metavar="FILE...", type=PATH, nargs=-1, required=True)
@shared_options.channel_option
@shared_options.model_options
@shared_options.threshold_option
@config_option(
    help="Use the model, correction, thresholds and [sounds.NAME] tables of a listener's config "
    "file, so that you can try them on recordings. Its other keys are ignored, and options on the "
    "command line override it."
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one line of JSON for each file instead of text."
)
@click.option(
    "--timeline",
    is_flag=True,
    help="Print the start and end, in seconds, of each scene and sound within a recording. The "
    "text is a label track that Audacity can import.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE|DIRECTORY",
    help="Save the results. A .csv or .tsv file gets one row for each recording. A directory "
    "gets each recording's timeline as a label track. For a single recording, a .txt file gets its "
    "label track, and a .png, .svg or .pdf file gets a plot of its timeline.",
)
@click.option(
    "--log",
    "log_path",  # not named `log`, which would default to the config's key
    type=PATH,
    metavar="FILE",
    help="Add the recordings to a log that edge-asc history can total by hour or day. A recording "
    "that the log already has is not added again. Each recording's header or name must give its "
    "start time, as in 20260601_050000.wav.",
)
@click.option(
    "--zone",
    help="Read the recorder's clock in this time zone, such as UTC, UTC+2 or Europe/Oslo. It "
    "overrides the offset in a header, but not one in a file name.  [default: the offset that the "
    "file states, or else local time]",
)
@shared_options.force_option
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[Path, ...],
    channel: int | None,
    as_json: bool,
    timeline: bool,
    output: Path | None,
    log_path: Path | None,
    zone: str | None,
    force: bool,
    **model_options: Any,
) -> None:
    """Identify the scene and the sounds in recordings.

    Each FILE is a recording, or a directory that is searched for recordings. An unreadable file is
    reported, the others are still classified, and the exit status is then 1.
    """
    mute_native_messages()
    from edge_asc.batch.command import BatchOptions, NoResultsError, classify_paths
    from edge_asc.config.settings import ModelSettings
    from edge_asc.datasets.start_times import parse_time_zone

    model_options = {**(context.default_map or {}), **model_options}
    if is_from_command_line(context, "model"):
        model_options.pop("learn", None)  # an existing `learn` file would replace the model
    if not is_from_command_line(context, "channel"):
        channel = None  # the config's channel is a microphone's
    options = BatchOptions(
        time_zone=parse_time_zone(zone) if zone else None,
        model_settings=ModelSettings.from_options(model_options),
        channel=channel,
        as_json=as_json,
        print_timeline=timeline,
        output_path=output,
        log_path=log_path,
        force=force,
    )
    errors: list[EdgeAscError] = []

    def report_error(error: EdgeAscError) -> None:
        clear_progress_bar()
        print_error(error)
        errors.append(error)

    try:
        summary = classify_paths(paths, options, on_error=report_error)
    except NoResultsError:
        sys.exit(1)
    if options.table_path and not as_json:
        click.echo(
            f"Wrote {escape_unprintable(options.table_path)}, with "
            f"{summary.classified_count:,} of {summary.file_count:,} files"
        )
    sys.exit(1 if errors else 0)
