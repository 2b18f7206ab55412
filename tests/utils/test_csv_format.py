"""Tests of the CSV that every command writes."""

import codecs
import csv

import pytest

from edge_asc.utils.csv_format import encode_csv, format_csv


@pytest.mark.parametrize("character", '\u3000\u00a0\u202f\u200f\u00ad\uf022ê,"')
def test_path_in_a_cell_is_unchanged(character):
    path = f"a{character}b.wav"
    text = encode_csv(format_csv([[path, 1.5]])).decode("utf-8-sig")
    assert list(csv.reader([text])) == [[path, "1.5"]]


def test_control_characters_undecodable_bytes_and_formulas_are_escaped():
    assert format_csv([["\x1b[0m\n", "\udce9", " =1", -1]]) == "\\x1b[0m\\n,\\udce9,' =1,-1\n"


def test_only_non_ascii_text_gets_a_byte_order_mark():
    assert encode_csv("file\nforest\n") == b"file\nforest\n"
    assert encode_csv("file\nforêt\n") == codecs.BOM_UTF8 + "file\nforêt\n".encode()
