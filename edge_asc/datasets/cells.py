"""Reading delimited text tables as spreadsheets save them, and writing such tables."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from more_itertools import take

from edge_asc.utils.atomic import atomic_write
from edge_asc.utils.csv_format import encode_csv, format_csv
from edge_asc.utils.errors import EdgeAscError, prefix_errors

MAX_TABLE_BYTES = 128 << 20  # The table of TAU 2022, with 230,000 clips, has 16 MB.
TABLE_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}

# The header is searched for within both of these limits.
_HEADER_SEARCH_ROWS = 50
_HEADER_SEARCH_CHARACTERS = 100_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

ColumnIndices = dict[str, int]  # The index of each column, by its canonical name.
RecordsByLine = dict[int, dict[str, str]]  # For each line number, the cells by canonical name.


class TextRow(NamedTuple):
    """One non-empty row of a table.

    Attributes:
        line_number: The line on which the row ends, counted from 1.
        cells: The row's cells, without surrounding whitespace.
    """

    line_number: int
    cells: list[str]


class TextTable:
    """A decoded text file whose separator and header the caller has yet to detect.

    Args:
        path: The file, in UTF-8, UTF-16 or Windows-1252.
        separators: The candidate separators, one character each, in order of preference.

    Attributes:
        path: The file.
        leading_rows: For each candidate separator, the first rows, which may include a header.

    Raises:
        EdgeAscError: The file is too large, is not text, or is malformed.
    """

    def __init__(self, path: Path, separators: str) -> None:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise EdgeAscError(
                f"{path} is over {MAX_TABLE_BYTES >> 20} MB", "name a table of clips"
            )
        decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
        if decoded is None or "\0" in str(decoded):
            raise EdgeAscError(f"{path} is not a text table", "save it as CSV in UTF-8")
        self.path = path
        self._text = str(decoded).lstrip("\ufeff")
        self.leading_rows: dict[str, list[TextRow]] = {}
        for separator in separators:
            rows = self.iterate_rows(separator, _HEADER_SEARCH_CHARACTERS)
            self.leading_rows[separator] = take(_HEADER_SEARCH_ROWS, rows)

    def iterate_rows(self, separator: str, max_characters: int | None = None) -> Iterator[TextRow]:
        """Yield the non-empty rows within the first `max_characters`, or of the whole file.

        Raises:
            EdgeAscError: The CSV parser failed, usually because of an unclosed quote.
        """
        text = io.StringIO(self._text[:max_characters], newline=None)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        try:
            for raw_cells in reader:
                cells = [cell.strip() for cell in raw_cells]
                if any(cells):
                    yield TextRow(reader.line_num, cells)
        except csv.Error as error:
            with self.prefix_line_errors(reader.line_num):
                raise EdgeAscError(str(error), "look for an unclosed quote above it") from error

    def iterate_body_rows(self, header: TextRow, separator: str) -> Iterator[TextRow]:
        """Yield the rows after `header`, except those that repeat it."""
        headings = _normalise_headings(header.cells)
        for row in self.iterate_rows(separator):
            if row.line_number > header.line_number and _normalise_headings(row.cells) != headings:
                yield row

    def prefix_line_errors(self, line_number: int) -> AbstractContextManager[None]:
        """Return a context manager that prefixes an EdgeAscError with the path and line number."""
        return prefix_errors(f"{self.path}, line {line_number}")

    def build_records(
        self, header: list[str], columns: ColumnIndices, body: Iterable[TextRow]
    ) -> RecordsByLine:
        """Map each row's cells to column names. A short row lacks its trailing columns.

        Args:
            header: The header's cells, or an empty list for a table without a header.
            columns: The columns to extract.
            body: The data rows.

        Raises:
            EdgeAscError: A column's heading occurs twice, or a row has more cells than the header.
        """
        headings = _normalise_headings(header)
        for index in columns.values():
            if header and headings.count(headings[index]) > 1:
                raise EdgeAscError(
                    f"{self.path} has two columns named {header[index]}", "rename one"
                )
        records = {}
        for line_number, cells in body:
            if header and any(cells[len(header) :]):
                raise EdgeAscError(
                    f"{self.path}, line {line_number}: the row has more cells than the header",
                    "put quotes around any cell that contains a separator",
                )
            records[line_number] = {
                name: cells[index] for name, index in columns.items() if index < len(cells)
            }
        return records


def find_columns(header: list[str], aliases: Mapping[str, Sequence[str]]) -> ColumnIndices:
    """Locate known columns in a header, ignoring case, spaces and punctuation.

    Args:
        header: The header's cells.
        aliases: For each canonical column name, its accepted headings in order of preference.

    Returns:
        The index of each column that is present.
    """
    headings = _normalise_headings(header)
    columns = {}
    for name, accepted_headings in aliases.items():
        for heading in accepted_headings:
            if heading in headings:
                columns[name] = headings.index(heading)
                break
    return columns


@contextmanager
def open_table_writer(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Sequence[object]], None]]:
    """Write a table atomically. The file appears when the block ends without an error.

    Args:
        path: The output file. Its suffix selects the separator from `TABLE_SEPARATORS`.
        header: The column headings.

    Yields:
        A function that writes one row, escaping its text and padding it to the header's length.
    """
    separator = TABLE_SEPARATORS[path.suffix.lower()]
    rows = [list[object](header)]

    def write_row(row: Sequence[object]) -> None:
        rows.append([*row, *[""] * (len(header) - len(row))])

    with atomic_write(path) as temporary_path:
        yield write_row
        temporary_path.write_bytes(encode_csv(format_csv(rows, separator)))


def _normalise_headings(cells: list[str]) -> list[str]:
    """Convert each cell to lower case, and remove its spaces and punctuation."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
