"""Parsing one label track: from Audacity, Raven or BirdNET, or a spreadsheet of spans."""

import re
from collections.abc import Iterable, Mapping
from itertools import dropwhile
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from edge_asc.datasets.cells import ColumnIndices, RecordsByLine, TextRow, TextTable, find_columns
from edge_asc.datasets.clips import Span
from edge_asc.datasets.tables import FILE_HEADINGS, LABEL_HEADINGS, parse_labels
from edge_asc.datasets.times import TIME_COLUMNS, SpanParser, is_time
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import SILENCE, SOUND_PREFIX, UNCERTAIN

TRACK_SUFFIXES = (".txt", ".tsv", ".csv")

_SEPARATORS = "\t; ,"
_TRACK_COLUMNS = TIME_COLUMNS | {
    "text": ("annotation", "annotations", *LABEL_HEADINGS, "tag", "tags", "commonname", "species"),
    "file": ("beginfile", "beginpath"),
    "own_file": FILE_HEADINGS,  # Unlike in Raven's tables, times count from this file's start.
    "file_offset": ("fileoffsets",),
}
_BIRDNET_COLUMNS = {"species": ("commonname",)}
# Raven's built-in columns. Most of its measurements have a unit in parentheses.
_RAVEN_HEADING = re.compile(
    r"selection|view|channel|occupancy|(begin|end|delta).*|.*\(.*\)|", re.IGNORECASE
)
_FRACTIONAL_NUMBER = re.compile(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", re.IGNORECASE)
# The confidence that a detector appends to a label: `bell (0.903)` or `bell [90%]`.
_CONFIDENCE_SUFFIX = re.compile(r"(?<=\S)\s?[(\[]([01][.,]\d+|\d+([.,]\d+)? ?%)[)\]]$")
_BIRDNET_NO_DETECTION = "nocall"
# A leading # starts a comment, except in a spreadsheet error such as #DIV/0! or #N/A.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")
_FIRST_MARK_SEARCH_ROWS = 5
_FILE_OFFSET_TOLERANCE_SECONDS = 0.01
_LABEL_COLUMN_REMEDY = "name the column of labels Annotation"

# `classify --timeline` writes the last two: a `sound:` label, and `silence` or `uncertain`.
MarkKind = Literal["scene", "sound", "state"]


class Mark(NamedTuple):
    """One entry of a label track: an interval of a recording, or a point in it.

    Attributes:
        span: The interval. For a point, the start equals the end.
        labels: The normalised labels. Empty for a point, a state, or a mark without text.
        kind: Whether the mark denotes a scene, a sound, or a state such as silence.
        filename: The recording's file name if the track states it, and otherwise empty.
    """

    span: Span
    labels: tuple[str, ...]
    kind: MarkKind
    filename: str


def read_track(path: Path) -> list[Mark] | None:
    """Read the marks of a label track, detecting its format.

    Returns:
        The marks in file order, or None if the file is not a label track.

    Raises:
        EdgeAscError: The file is a label track with an invalid row or ambiguous columns.
    """
    try:
        table = TextTable(path, _SEPARATORS)
    except EdgeAscError:
        return None
    for separator, rows in table.leading_rows.items():
        for row in rows:
            columns = find_columns(row.cells, _TRACK_COLUMNS)
            if separator == " " or not {"start", "end"} <= columns.keys():
                continue
            is_detector_table = "file" in columns or find_columns(row.cells, _BIRDNET_COLUMNS)
            if "own_file" in columns and not is_detector_table:
                return None  # A table of clips is used only when it is the dataset's own table.
            return _parse_marks(table, _read_records_after_header(table, row, separator))
    for separator, rows in table.leading_rows.items():
        if any(_is_audacity_row(row.cells, separator) for row in rows[:_FIRST_MARK_SEARCH_ROWS]):
            body = dropwhile(_is_title_row, table.iterate_rows(separator))
            return _parse_marks(table, _read_audacity_records(body, separator))
    return None


def _is_audacity_row(cells: list[str], separator: str) -> bool:
    """Return whether a row has two times and a label, as opposed to a logger's measurements."""
    start, end, label = [*cells, "", ""][:3]
    allows_numeric_label = len(cells) == 3 and (separator == "\t" or label.isdecimal())
    return is_time(start) and is_time(end) and (allows_numeric_label or not is_time(label))


def _is_title_row(row: TextRow) -> bool:
    """Return whether a row is a title. A row with a label and one valid time is a damaged mark."""
    time_count = sum(is_time(cell) for cell in row.cells[:2])
    has_label = len(row.cells) > 2
    return time_count < (1 if has_label else 2)


def _read_audacity_records(body: Iterable[TextRow], separator: str) -> RecordsByLine:
    """Return the `start`, `end` and `text` of each row, except comments and frequency ranges."""
    records = {}
    for line_number, cells in body:
        is_frequency_range = cells[0].startswith("\\")
        if is_frequency_range or _COMMENT.match(cells[0]):
            continue
        records[line_number] = {
            "start": cells[0],
            "end": cells[1] if len(cells) > 1 else "",
            "text": " ".join(cells[2:] if separator == " " else cells[2:3]),
        }
    return records


def _read_records_after_header(table: TextTable, header: TextRow, separator: str) -> RecordsByLine:
    """Return the named cells of each row below `header`, except comments.

    Raises:
        EdgeAscError: The table covers several files, and has no File Offset column.
    """
    rows = table.iterate_body_rows(header, separator)
    body = [row for row in rows if not _COMMENT.match(row.cells[0])]
    columns = _find_track_columns(table.path, header.cells, body)
    records = table.build_records(header.cells, columns, body)
    filenames = {record.get("file") for record in records.values()}
    if "file_offset" not in columns and len(filenames) > 1:
        raise EdgeAscError(
            f"{table.path} covers several files, and counts time from the start of the first",
            "in Raven, add the measurement File Offset",
        )
    return records


def _find_track_columns(path: Path, header: list[str], body: list[TextRow]) -> ColumnIndices:
    """Locate a track's columns.

    The label text is in a non-empty column with a label heading or, without such a heading, in
    the only column that the user added. A column of measurements does not count.
    """
    columns = find_columns(header, _TRACK_COLUMNS)
    filled_headings = [
        heading if _get_column_values(body, index) else "" for index, heading in enumerate(header)
    ]
    text_column = find_columns(filled_headings, {"text": _TRACK_COLUMNS["text"]})
    if text_column or "text" in columns:
        return columns | text_column
    user_indices = [
        index
        for index, heading in enumerate(header)
        if not _RAVEN_HEADING.fullmatch(heading) and index not in columns.values()
    ]
    if not user_indices:
        return columns
    text_indices = [index for index in user_indices if not _has_measurements(body, index)]
    user_indices = text_indices or user_indices
    if len(user_indices) > 1:
        headings = ", ".join(header[index] for index in user_indices)
        raise EdgeAscError(
            f"{path} does not say which of {headings} contains the labels", _LABEL_COLUMN_REMEDY
        )
    (text_index,) = user_indices
    values = _get_column_values(body, text_index)
    if values and all(is_time(value.lstrip("-")) for value in values):
        raise EdgeAscError(
            f"{path} has no labels: its {header[text_index]} contains numbers", _LABEL_COLUMN_REMEDY
        )
    return columns | {"text": text_index}


def _has_measurements(rows: list[TextRow], index: int) -> bool:
    """Return whether a column has a fractional number. Integers may be the IDs of classes."""
    return any(_FRACTIONAL_NUMBER.fullmatch(value) for value in _get_column_values(rows, index))


def _get_column_values(rows: list[TextRow], index: int) -> list[str]:
    """Return the non-empty cells of one column."""
    return [row.cells[index] for row in rows if index < len(row.cells) and row.cells[index]]


def _parse_marks(table: TextTable, records: RecordsByLine) -> list[Mark]:
    span_parser = SpanParser(records.values())
    marks = []
    for line_number, record in records.items():
        with table.prefix_line_errors(line_number):
            span = _parse_mark_span(record, span_parser)
            kind, label_text = _parse_mark_text(record.get("text", ""))
            labels = parse_labels(label_text) if span.end > span.start else ()
        filename = PureWindowsPath(record.get("file") or record.get("own_file", "")).name
        marks.append(Mark(span=span, labels=labels, kind=kind, filename=filename))
    return marks


def _parse_mark_span(record: Mapping[str, str], span_parser: SpanParser) -> Span:
    """Return the mark's span within its own file, applying Raven's File Offset if present."""
    span = span_parser.parse_span(record)
    if span is None or not (record.get("start") and record.get("end")):
        raise EdgeAscError("the start or the end is missing", "fill it in or delete the row")
    offset_span = span_parser.parse_span({"start": record.get("file_offset", "")})
    if offset_span is None:
        return span
    offset = offset_span.start
    if not record.get("file") and abs(offset - span.start) > _FILE_OFFSET_TOLERANCE_SECONDS:
        raise EdgeAscError(
            "File Offset counts from a recording that the table does not name",
            "in Raven, add the measurement Begin File",
        )
    return Span(start=offset, end=round(offset + span.end - span.start, 6))


def _parse_mark_text(text: str) -> tuple[MarkKind, str]:
    """Return the kind of the mark, and the part of the text that contains its labels."""
    if "\n" in text:
        raise EdgeAscError("an unclosed quote runs on to here", "close it")
    text = _CONFIDENCE_SUFFIX.sub("", text)
    prefix = SOUND_PREFIX.strip()
    if text.lower().startswith(prefix):
        return "sound", text[len(prefix) :]
    if text.lower() in (SILENCE, UNCERTAIN, _BIRDNET_NO_DETECTION):
        return "state", ""
    return "scene", text
