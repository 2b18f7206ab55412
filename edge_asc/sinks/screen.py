"""Draws lines of text on a terminal, rewriting only those that have changed.

A layout library would use more CPU than listening does. No terminal mode stays set after a draw,
so there is nothing to restore if the process is killed.
"""

import os
from typing import TextIO

from edge_asc.sinks.formats import adapt_to_terminal_encoding

_DEFAULT_SIZE = os.terminal_size((80, 24))  # for serial consoles, which report a size of 0
_WRAP_OFF = "\x1b[?7l"
_WRAP_ON = "\x1b[?7h"
_ERASE_LINE = "\x1b[2K"
_ERASE_BELOW = "\x1b[J"


class Screen:
    """A terminal, and the lines that are currently shown on it.

    Attributes:
        size: The terminal's size at the last call of `update_size`.
        has_drawn: Whether `draw_lines` has been called.
    """

    def __init__(self, terminal: TextIO) -> None:
        self.size = _DEFAULT_SIZE
        self.has_drawn = False
        self._terminal = terminal
        self._shown_lines: list[str] = []

    def update_size(self) -> bool:
        """Read the terminal's size. If it has changed, invalidate the screen and return True."""
        size = os.get_terminal_size(self._terminal.fileno())
        if not (size.columns and size.lines):
            size = _DEFAULT_SIZE
        if size == self.size:
            return False
        self.size = size
        self.invalidate()
        return True

    def invalidate(self) -> None:
        """Make the next draw rewrite every line."""
        self._shown_lines = []

    def draw_lines(self, lines: list[str]) -> None:
        """Show `lines` from the top row, cropped to the screen, and leave the cursor below them."""
        row_count = self.size.lines - 1
        lines = lines[:row_count]
        # The first draw scrolls the shell's text into the scrollback instead of erasing it.
        output = "" if self.has_drawn else "\n" * row_count
        for index, line in enumerate(lines):
            if index >= len(self._shown_lines) or line != self._shown_lines[index]:
                output += f"{_format_cursor_move(index)}{_ERASE_LINE}{line}"
        self.has_drawn = True
        self._shown_lines = lines
        if output:
            output = adapt_to_terminal_encoding(output)
            erase_rest = _format_cursor_move(len(lines)) + _ERASE_BELOW
            self._terminal.write(f"{_WRAP_OFF}{output}{erase_rest}{_WRAP_ON}")
            self._terminal.flush()


def _format_cursor_move(row_index: int) -> str:
    return f"\x1b[{row_index + 1}H"
