"""The `history` command, which summarises the logs of `listen --log`."""

import json
import os
import stat
import sys
from collections.abc import Iterable
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

import click

from edge_asc.cli.shared_options import PATH, file_option, force_option
from edge_asc.history.plot import LogPlot, validate_plot_path
from edge_asc.history.reader import read_logs
from edge_asc.history.rows import (
    PeriodUnit,
    Row,
    build_event_rows,
    build_period_rows,
    format_rows_as_csv,
    format_rows_as_table,
)
from edge_asc.history.schema import LogEntry
from edge_asc.history.times import parse_time_range
from edge_asc.history.totals import Totals
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.csv_format import encode_csv
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.text import escape_unprintable, format_truncated_list

_EXAMPLES = """\b
Examples:
  edge-asc history history.log --day yesterday -o day.png
  edge-asc history history.log --sound dog --from '2027-01-04 8:00'
  edge-asc history history.log.1.gz history.log --by hour --csv
"""


class _Summary(NamedTuple):
    """The rows to print or save, and the overall totals if the only row is their record."""

    rows: list[Row]
    totals: Totals | None = None


@click.command("history", epilog=_EXAMPLES)
@click.argument("log_paths", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option(
    "--day",
    metavar="DATE",
    help="Cover only this day, written as 2027-01-31, today or yesterday.",
)
@click.option(
    "--from",
    "from_text",
    metavar="WHEN",
    help="Start at this date, or at a local time such as '2027-01-31 18:00'.  "
    "[default: the start of the log]",
)
@click.option(
    "--to",
    "to_text",
    metavar="WHEN",
    help="Stop at the end of this date, or at a local time such as '2027-01-31 18:00'.  "
    "[default: the end of the log]",
)
@click.option(
    "--by",
    "period_unit",
    type=click.Choice(["hour", "day"], case_sensitive=False),
    help="Print a row of totals for each hour or each day, instead of the overall totals.",
)
@click.option(
    "--events",
    is_flag=True,
    help="List each time that a sound was detected, with its start, duration and peak in dBFS.",
)
@click.option(
    "--sound",
    metavar="NAME",
    help="List only the events of this sound. With --by, print only this sound's totals.",
)
@click.option(
    "--json", "output_format", flag_value="json", help="Print JSON, one object on each line."
)
@click.option(
    "--csv",
    "output_format",
    flag_value="csv",
    help="Print CSV, with durations in seconds. Without --by, --events or --sound, each row is "
    "one day.",
)
@file_option(
    "-o",
    "--output",
    "output_path",
    help="Save the rows to a .csv file, or a timeline plot to a .png, .svg or .pdf file.",
)
@force_option
def command(
    log_paths: tuple[Path, ...],
    day: str | None,
    from_text: str | None,
    to_text: str | None,
    period_unit: PeriodUnit | None,
    events: bool,
    sound: str | None,
    output_format: str | None,
    output_path: Path | None,
    force: bool,
) -> None:
    """Total the time of each scene and sound in a log.

    Each FILE is a log written by listen --log or classify --log, and may be gzipped. Give - to read
    standard input. An entry that is in several logs counts once. All times are local.
    """
    if period_unit and events:
        raise EdgeAscError("--by and --events cannot be combined", "give one of them")
    since, until = _parse_time_limits(day, from_text, to_text)
    sound = sound and normalise_label(sound)
    # A pipe that is named twice can be read only once.
    log_paths = tuple({path.resolve(): path for path in log_paths}.values())
    logs = read_logs(log_paths, since, until)

    saves_csv = output_path is not None and output_path.suffix.lower() == ".csv"
    plot = LogPlot()
    if output_path and not saves_csv:
        validate_plot_path(output_path)
        logs = map(plot.collect_entries, logs)
    output_file = output_path and OutputFile(output_path, "history", force, log_paths)

    entries = chain.from_iterable(logs)
    lists_events = not period_unit and bool(events or sound)
    if lists_events:
        summary = _Summary(build_event_rows(logs, sound))
    elif period_unit or saves_csv or output_format == "csv":
        summary = _Summary(build_period_rows(entries, period_unit or "day", sound))
    else:
        # Printed JSON has a record even for an empty log, so that a script can always parse it.
        summary = _summarise_totals(entries, allow_empty=bool(output_format and not output_path))

    if not summary.rows:
        subject = f"no {sound or 'sound'} events" if lists_events else "nothing"
        scope = " from that time" if day or from_text or to_text else ""
        message = f"{format_truncated_list(log_paths)} contains {subject}{scope}"
        if output_path:
            raise EdgeAscError(message, "so there is nothing to save")
        click.echo(escape_unprintable(message), err=bool(output_format))
        return

    if output_file:
        with output_file.guard_write() as path:
            if saves_csv:
                write_file_atomically(path, encode_csv(format_rows_as_csv(summary.rows)))
            else:
                log_names = format_truncated_list([log_path.name for log_path in log_paths])
                plot.save_plot(path, log_names, since, until)
    _print_summary(summary, output_format or (None if saves_csv else "table"))


def _parse_time_limits(
    day: str | None, from_text: str | None, to_text: str | None
) -> tuple[float, float]:
    """Return the Unix times that --day, --from and --to select. An open limit is infinite."""
    if day and (from_text or to_text):
        raise EdgeAscError("--day cannot be combined with --from or --to", "give one or the other")
    from_text = day or from_text
    to_text = day or to_text
    since = parse_time_range(from_text)[0] if from_text else -inf
    until = parse_time_range(to_text)[1] if to_text else inf
    if since >= until:
        remedy = "give --day a date alone" if day else "put the earlier one in --from"
        raise EdgeAscError(f"the range from {from_text!r} to {to_text!r} is empty", remedy)
    return since, until


def _summarise_totals(entries: Iterable[LogEntry], allow_empty: bool) -> _Summary:
    """Return the overall totals as one row, or as none if they are empty and not `allow_empty`."""
    totals = Totals(entries)
    rows = [totals.to_json_record()] if totals.seconds_by_scene or allow_empty else []
    return _Summary(rows=rows, totals=totals)


def _print_summary(summary: _Summary, output_format: str | None) -> None:
    """Print as "json", "csv" or "table". None prints nothing."""
    if output_format == "json":
        click.echo("\n".join(json.dumps(row) for row in summary.rows))
    elif output_format == "csv":
        text = format_rows_as_csv(summary.rows)
        stdout_stat = os.fstat(sys.stdout.fileno())
        is_new_file = stat.S_ISREG(stdout_stat.st_mode) and not stdout_stat.st_size
        click.echo(encode_csv(text) if is_new_file else text, nl=False)
    elif output_format == "table":
        totals = summary.totals
        click.echo(totals.format_table() if totals else format_rows_as_table(summary.rows))
