"""Tests of `read_table` on the encodings and dialects that spreadsheets save."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets import cells
from edge_asc.datasets.tables import read_table
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import write_file

CANONICAL_TABLE = (
    "filename\tscene_label\tidentifier\tsource_label\n"
    "audio/one.wav\tcafé/restaurant\tr1\ta\n"
    "audio/two.wav\tpark|forest path\tr2\tb\n"
)
EXPECTED_ROWS = [
    ("audio/one.wav", ("café_restaurant",), "r1", "a"),
    ("audio/two.wav", ("park", "forest_path"), "r2", "b"),
]
HEADER, BODY = CANONICAL_TABLE.split("\n", 1)


def write_and_read_table(directory, content):
    """Write meta.csv, and return each row's (filename, labels, identifier, device)."""
    rows = read_table(write_file(directory / "meta.csv", content))
    return [(row.filename, row.labels, row.identifier, row.device) for row in rows]


TABLE_VARIANTS = {
    "as published": CANONICAL_TABLE,
    "commas": CANONICAL_TABLE.replace("\t", ","),
    "semicolons": CANONICAL_TABLE.replace("\t", ";"),
    "separator hint": "sep=;\n" + CANONICAL_TABLE.replace("\t", ";"),
    "spaces around cells": CANONICAL_TABLE.replace("\t", " , "),
    "windows line ends": CANONICAL_TABLE.replace("\n", "\r\n"),
    "old mac line ends": CANONICAL_TABLE.replace("\n", "\r"),
    "byte order mark": CANONICAL_TABLE.encode("utf-8-sig"),
    "utf-16": CANONICAL_TABLE.encode("utf-16"),
    "windows-1252": CANONICAL_TABLE.encode("cp1252"),
    "title and empty rows": "Clips, May\t\t\t\n\t\t\t\n" + CANONICAL_TABLE + "\t\t\t\n\n",
    "header in words": "File Name\tScene Label\tIDENTIFIER\tSource-Label\n" + BODY,
    "header repeated": CANONICAL_TABLE.replace("\naudio/two", f"\n{HEADER}\naudio/two"),
    "no header": BODY,
    "index column": "".join(
        f"{n or ''}\t{row}\n" for n, row in enumerate(CANONICAL_TABLE.splitlines())
    ),
    "backslashes": CANONICAL_TABLE.replace("audio/", "audio\\"),
    "capitals": CANONICAL_TABLE.replace("park", "Park").replace("\tr1\ta", "\tR1\tA"),
    "comment": CANONICAL_TABLE + "# checked in May\n",
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_read_table_gives_same_rows_for_every_variant(tmp_path, variant):
    assert write_and_read_table(tmp_path, TABLE_VARIANTS[variant]) == EXPECTED_ROWS


@given(
    names=st.lists(st.text("abc äöéñ,;\"'-_#1", min_size=1, max_size=12), min_size=1, max_size=5),
    separator=st.sampled_from("\t,;"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    label_first=st.booleans(),
)
def test_read_table_preserves_file_names_in_any_csv_dialect(
    tmp_path_factory, names, separator, encoding, quoting, label_first
):
    filenames = [f"{name}.wav".strip() for name in names]
    rows = [("filename", "scene_label"), *((name, "park") for name in filenames)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(
        row[::-1] if label_first else row for row in rows
    )
    parsed_rows = write_and_read_table(
        tmp_path_factory.mktemp("table"), text.getvalue().encode(encoding)
    )
    assert parsed_rows == [(name, ("park",), "", "") for name in filenames]


@pytest.mark.parametrize("name", ["кухня", "台所", "kuchyně", "Ã", "🚌", "π" * 80])
def test_read_table_does_not_misdetect_utf8(tmp_path, name):
    assert (
        write_and_read_table(tmp_path, f"filename,scene_label\n{name}.wav,park\n")[0][0]
        == f"{name}.wav"
    )


@pytest.mark.parametrize("header", ["", "filename\n"])
def test_read_table_accepts_single_column_of_file_names(tmp_path, header):
    assert [row[:2] for row in write_and_read_table(tmp_path, header + "a.wav\nb.wav\n")] == [
        ("a.wav", ()),
        ("b.wav", ()),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no columns named"),
        (HEADER, "lists no clips"),
        ("clip\tplace\tcity\na.wav\tx\ty\n", "no columns named"),
        ("filename,scene_label,Scene Label\na.wav,x,y\n", "two columns named"),
        (CANONICAL_TABLE + "\tpark\n", "line 4: the filename is empty"),
        (CANONICAL_TABLE + "c.wav\tsilence\n", "line 4: 'silence' is a state"),
        ('filename,scene_label,note\na.wav,park,"oops\nb.wav,bus,\n', "unclosed quote"),
        ("filename,scene_label\na.wav,park,north\n", "line 2: .*more cells than"),
        (b"PK\x03\x04\x00\x00" + bytes(range(256)), "save it as CSV"),
    ],
)
def test_read_table_rejects_invalid_table_with_its_cause(tmp_path, content, message):
    with pytest.raises(EdgeAscError, match=message):
        write_and_read_table(tmp_path, content)


def test_read_table_rejects_oversized_file(tmp_path):
    with (tmp_path / "meta.csv").open("wb") as file:
        file.truncate(cells.MAX_TABLE_BYTES + 1)
    with pytest.raises(EdgeAscError, match="is over 128 MB"):
        read_table(tmp_path / "meta.csv")


def test_header_without_a_label_column_is_accepted_only_on_request(tmp_path):
    table = tmp_path / "test.csv"
    table.write_text("filename\tdevice_id\naudio/0.wav\ts1\n")
    (row,) = read_table(table, require_labels=False)
    assert (row.filename, row.labels, row.device) == ("audio/0.wav", (), "s1")
    with pytest.raises(EdgeAscError, match="no columns named filename and scene_label"):
        read_table(table)
