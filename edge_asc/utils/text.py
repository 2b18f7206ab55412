"""Escaping and formatting of text for terminals."""

import unicodedata
from collections.abc import Sequence

# Zero-width non-joiner and joiner. Persian, Indic scripts and emoji need them, so they are kept.
JOINERS = "\u200c\u200d"

_ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")  # Combining marks and format characters.


def escape_unprintable(text: object) -> str:
    """Return `str(text)` with unprintable characters as backslash escapes.

    `JOINERS` and spaces of any width, such as U+00A0 and U+3000, count as printable.
    """
    return "".join(
        character
        if character.isprintable()
        or character in JOINERS
        or unicodedata.category(character) == "Zs"
        else ascii(character)[1:-1]
        for character in str(text)
    )


def get_display_width(text: str) -> int:
    """Return the width in terminal columns: 2 per CJK character, 0 per combining mark or joiner."""
    width = 0
    for character in text:
        if unicodedata.category(character) not in _ZERO_WIDTH_CATEGORIES:
            width += 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
    return width


def format_truncated_list(items: Sequence[object], max_items: int = 3) -> str:
    """List the first `max_items` items and count the rest, as in "a, b, c and 2 more"."""
    text = ", ".join(str(item) for item in items[:max_items])
    if len(items) > max_items:
        text += f" and {len(items) - max_items:,} more"
    return text


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Format a table, with the first column aligned left and the others right.

    Args:
        rows: Rows of equal length. An empty row becomes a blank line. Cells are escaped.

    Returns:
        The lines, without a final newline.
    """
    escaped_rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    columns = zip(*(row for row in escaped_rows if row), strict=True)
    column_widths = [max(get_display_width(cell) for cell in column) for column in columns]
    lines = []
    for row in escaped_rows:
        padded_cells = []
        for index, cell in enumerate(row):
            padding = " " * (column_widths[index] - get_display_width(cell))
            padded_cells.append(cell + padding if index == 0 else padding + cell)
        lines.append("  ".join(padded_cells).rstrip())
    return "\n".join(lines)


def format_duration(seconds: float) -> str:
    """Format a duration as H:MM:SS, rounded to the nearest second."""
    total_minutes, remaining_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}:{minutes:02}:{remaining_seconds:02}"
