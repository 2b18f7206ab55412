"""The progress bar that all commands use."""

import sys
from collections.abc import Iterable
from typing import Any

import click


def create_progress_bar(label: str, length: int, items: Iterable[Any] | None = None) -> Any:
    """Create a progress bar on stderr. It is hidden unless stderr is a terminal and `length` > 1.

    Args:
        label: The text before the bar.
        length: The total number of steps.
        items: If given, iterating over the bar yields these and advances it.

    Returns:
        A click progress bar, to use as a context manager. Iterate over it, or call `update(steps)`.
    """
    is_hidden = length < 2 or not sys.stderr.isatty()
    return click.progressbar(items, length, label, file=sys.stderr, hidden=is_hidden)


def clear_progress_bar() -> None:
    """Erase the progress bar's line. The bar is redrawn at its next update."""
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)


def print_above_progress_bar(line: str) -> None:
    """Print `line` on stdout without mixing it with the progress bar."""
    clear_progress_bar()
    click.echo(line)
