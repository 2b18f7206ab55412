"""Label normalisation, and the escaping and alignment of users' text."""

from unicodedata import category

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.text import JOINERS, escape_unprintable, format_table


def test_normalise_label_uses_lower_case_and_underscores():
    assert normalise_label(" Cafe/Restaurant ") == "cafe_restaurant"
    assert normalise_label("Living  Room") == "living_room"


@pytest.mark.parametrize("text", ["", "..", "Silence", "uncertain", "red\x1b[31m"])
def test_normalise_label_rejects_invalid_or_reserved_text(text):
    with pytest.raises(EdgeAscError):
        normalise_label(text)


def is_kept(character):
    return character.isprintable() or character in JOINERS or category(character) == "Zs"


@given(st.text(st.characters() | st.sampled_from(JOINERS + "\n\x1b\u202e\u3000")))
def test_escape_unprintable_changes_only_unprintable_characters(text):
    escaped = escape_unprintable(text)
    assert all(is_kept(character) for character in escaped)
    for character in text:
        if is_kept(character):
            assert escape_unprintable(character) == character
        else:
            assert escape_unprintable(character) == character.encode("unicode_escape").decode()
    assert escaped == "".join(escape_unprintable(character) for character in text)


def test_escape_unprintable_writes_backslash_escapes():
    assert escape_unprintable("café\n\x1b[31m\u202e") == r"café\n\x1b[31m\u202e"


@pytest.mark.parametrize("label", ["آشپز\u200cخانه", "👩\u200d🍳", "台所"])  # noqa: RUF001
def test_labels_in_any_script_are_kept_unchanged(label):
    assert escape_unprintable(normalise_label(label)) == label


def test_normalise_label_rejects_a_lone_joiner():
    with pytest.raises(EdgeAscError):
        normalise_label("\u200d")


def test_format_table_aligns_wide_characters():
    assert format_table([["台所", 1], ["hall", 22]]) == "台所   1\nhall  22"
