"""Command-line options, errors and output that the benchmark scripts share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.timing.machine import describe_machine
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError

data_directory_argument = click.argument(
    "data_directory", metavar="DATA", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
channels_option = click.option(
    "--channels",
    "channel_count",
    type=click.IntRange(1, 8),
    default=1,
    help="Feed audio with this many channels.",
)
overrides_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a key of the recipe. It may be repeated.",
)
json_option = click.option(
    "--json",
    "json_path",
    type=click.Path(path_type=Path),
    help="Also write the results to this JSON file.",
)


@contextmanager
def convert_to_click_errors() -> Iterator[None]:
    """Re-raise an `EdgeAscError` so that click prints it as one line and exits with status 1."""
    try:
        yield
    except EdgeAscError as error:
        raise click.ClickException(str(error)) from error


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table whose columns are also aligned in a terminal."""
    lines = [list(headings)]
    for row in rows:
        lines.append([_format_cell(value) for value in row])
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        padded_cells = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        click.echo(f"| {' | '.join(padded_cells)} |")
    click.echo()


def _format_cell(value: object) -> str:
    """Format None as "", and a float to three significant digits or, from 100, as an integer."""
    if value is None:
        return ""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def save_results(results: Mapping[str, object], json_path: Path | None) -> None:
    """Write `results` to `json_path` as JSON, unless `json_path` is None."""
    if json_path:
        write_file_atomically(json_path, json.dumps(results, indent=1) + "\n")


def report_machine_and_save(results: Mapping[str, object], json_path: Path | None) -> None:
    """Print the machine's description, and save it with `results` under the key "machine".

    Call this after the measurements, so that it reports any throttling that they caused.
    """
    machine = describe_machine()
    for name, value in machine.items():
        click.echo(f"{name}: {value}")
    save_results({"machine": machine, **results}, json_path)
