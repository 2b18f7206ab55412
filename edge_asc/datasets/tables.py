"""Reading a DCASE-style table of clips."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edge_asc.datasets.cells import ColumnIndices, TextRow, TextTable, find_columns
from edge_asc.datasets.clips import Span
from edge_asc.datasets.times import TIME_COLUMNS, SpanParser, is_time
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import normalise_label

FILE_HEADINGS = ("filename", "file", "path", "filepath")
LABEL_HEADINGS = ("scenelabel", "acceptedlabels", "label", "scene", "class", "eventlabel")

# The keys are in the column order of a table without a header.
_CLIP_COLUMNS = {
    "filename": FILE_HEADINGS,
    "labels": LABEL_HEADINGS,
    "identifier": ("identifier", "recording"),
    "device": ("sourcelabel", "device", "deviceid"),
}
# The column order of DCASE's sound event lists, which have no header.
_EVENT_LIST_COLUMNS = ("filename", "start", "end", "labels")
_SEPARATORS = "\t,;|"
_FILENAME = re.compile(r".+\.[a-z]\w{1,3}", re.IGNORECASE)
# A line that starts with a file name, inside a cell: the result of an unclosed quote.
_ROW_INSIDE_CELL = re.compile(r"\n.*\.[a-z]\w{1,3}[\t,;|]", re.IGNORECASE)


@dataclass(frozen=True)
class ClipRow:
    """What a table, a directory name or a label track states about a clip.

    Attributes:
        filename: Path relative to the dataset directory, with forward slashes.
        labels: The normalised labels, with the training label first. May be empty.
        span: The interval of the file, or None for the whole file.
        identifier: The recording ID in lower case, or an empty string.
        device: The device name in lower case, or an empty string.
        line_number: The row's line in its table, or 0 if it does not come from a table.
    """

    filename: str
    labels: tuple[str, ...]
    span: Span | None = None
    identifier: str = ""
    device: str = ""
    line_number: int = 0


class _TableLayout(NamedTuple):
    separator: str
    columns: ColumnIndices
    first_data_line: int
    header: list[str]  # Empty if the table has no header.


def read_table(path: Path, require_labels: bool = True) -> list[ClipRow]:
    """Read a table of clips, detecting its encoding, separator and columns.

    Args:
        path: The table.
        require_labels: Whether a header with several columns must have a label column.

    Raises:
        EdgeAscError: The table is empty, invalid or ambiguous. The message names the line.
    """
    table = TextTable(path, _SEPARATORS)
    layout = _detect_layout(table, require_labels)
    records = table.build_records(layout.header, layout.columns, _read_data_rows(table, layout))
    if not records:
        raise EdgeAscError(f"{path} lists no clips", "add a row for each")
    span_parser = SpanParser(records.values())
    rows = []
    for line_number, record in records.items():
        with table.prefix_line_errors(line_number):
            rows.append(_parse_record(record, span_parser, line_number))
    return rows


def parse_labels(cell: str) -> tuple[str, ...]:
    """Return the distinct normalised labels of a cell such as `park|forest path`.

    Raises:
        EdgeAscError: A label is invalid or reserved.
    """
    labels = [normalise_label(part) for part in cell.split("|") if part.strip()]
    return tuple(dict.fromkeys(labels))


def _read_data_rows(table: TextTable, layout: _TableLayout) -> list[TextRow]:
    """Return the rows that are not titles, comments or repetitions of the header."""
    rows = []
    for row in table.iterate_rows(layout.separator):
        is_comment = row.cells[0].startswith("#") and not _FILENAME.fullmatch(row.cells[0])
        if row.line_number < layout.first_data_line or is_comment or row.cells == layout.header:
            continue
        if any(_ROW_INSIDE_CELL.search(cell) for cell in row.cells if "\n" in cell):
            with table.prefix_line_errors(row.line_number):
                raise EdgeAscError("an unclosed quote runs on to here", "close it")
        rows.append(row)
    return rows


def _parse_record(record: Mapping[str, str], span_parser: SpanParser, line_number: int) -> ClipRow:
    filename = record.get("filename", "").replace("\\", "/")
    if not filename:
        raise EdgeAscError("the filename is empty", "fill it in or delete the row")
    return ClipRow(
        filename=filename,
        labels=parse_labels(record.get("labels", "")),
        span=span_parser.parse_span(record),
        identifier=record.get("identifier", "").lower(),
        device=record.get("device", "").lower(),
        line_number=line_number,
    )


def _detect_layout(table: TextTable, require_labels: bool) -> _TableLayout:
    """Return the separator, columns and first data line, or raise EdgeAscError if none fit."""
    layout = (
        _detect_layout_with_header(table, {"filename", "labels"})
        or _detect_headerless_layout(table)
        or _detect_filename_list_layout(table)
    )
    if layout is None and not require_labels:
        layout = _detect_layout_with_header(table, {"filename"})
    if layout is None:
        raise EdgeAscError(
            f"{table.path} has no columns named filename and scene_label",
            "put them in a header row, separated by tabs, commas or semicolons",
        )
    return layout


def _detect_layout_with_header(table: TextTable, required_columns: set[str]) -> _TableLayout | None:
    """Return the layout from the first leading row that has `required_columns`, or None."""
    for separator, rows in table.leading_rows.items():
        for line_number, cells in rows:
            columns = find_columns(cells, _CLIP_COLUMNS | TIME_COLUMNS)
            if required_columns <= columns.keys():
                with table.prefix_line_errors(line_number):
                    _validate_time_columns(columns)
                return _TableLayout(
                    separator, columns, first_data_line=line_number + 1, header=cells
                )
    return None


def _detect_headerless_layout(table: TextTable) -> _TableLayout | None:
    """Return positional columns if the first row of several cells starts with a file name."""
    for separator, rows in table.leading_rows.items():
        # Only the first row with several filled cells is considered. If that is a header with
        # unknown headings, the order of the columns is unknown too.
        first_row = next((row for row in rows if sum(bool(cell) for cell in row.cells) > 1), None)
        if first_row is None or not _FILENAME.fullmatch(first_row.cells[0]):
            continue
        cells = first_row.cells
        has_spans = len(cells) > 3 and is_time(cells[1]) and is_time(cells[2])
        column_order = _EVENT_LIST_COLUMNS if has_spans else _CLIP_COLUMNS
        columns = {name: index for index, name in enumerate(column_order)}
        return _TableLayout(separator, columns, first_data_line=first_row.line_number, header=[])
    return None


def _detect_filename_list_layout(table: TextTable) -> _TableLayout | None:
    """Detect a single column of file names, which may follow one heading."""
    for line_number, cells in table.leading_rows["\t"][:2]:
        if len(cells) == 1 and _FILENAME.fullmatch(cells[0]):
            return _TableLayout("\t", {"filename": 0}, first_data_line=line_number, header=[])
    return None


def _validate_time_columns(columns: ColumnIndices) -> None:
    """Reject an end column without a start, and a start column without an end or a duration."""
    names = {column.removesuffix("_ms") for column in columns}
    has_start = "start" in names
    has_end = "end" in names
    if has_start == has_end or (has_start and "duration" in names):
        return
    present, missing = ("start", "end") if has_start else ("end", "start")
    raise EdgeAscError(
        f"it has a column for where spans {present}, and none for where they {missing}",
        "name the two start and end, or rename the column if it is not about spans",
    )
