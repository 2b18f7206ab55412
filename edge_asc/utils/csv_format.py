"""Formatting and encoding of CSV that spreadsheets and pandas both read correctly."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from edge_asc.utils.text import escape_unprintable

_FORMULA_PREFIXES = ("=", "+", "-", "@")
# Control characters, line separators, and the surrogates that stand for a path's undecodable bytes.
# Every other character is kept, so that a path in a cell still names its file.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def format_csv(rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    """Format rows, with control characters escaped and with `'` before text that is a formula."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    for row in rows:
        writer.writerow(_escape_cell(cell) if isinstance(cell, str) else cell for cell in row)
    return output.getvalue()


def encode_csv(text: str) -> bytes:
    """Encode a table as UTF-8, with a byte order mark if it has non-ASCII characters.

    Excel reads a file without the mark in the locale's legacy encoding. An ASCII file does not need
    it, and is better off without it for scripts that would take it for part of the first heading.
    """
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _escape_cell(text: str) -> str:
    """Escape control characters, and put `'` before text that a spreadsheet would evaluate."""
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        text = f"'{text}"
    return _UNSAFE_CHARACTER.sub(lambda match: escape_unprintable(match[0]), text)
