"""A pseudo-terminal, and a minimal emulation of its screen."""

import os
import re
import termios
import threading
from contextlib import suppress

_CURSOR_MOVE = r"\x1b\[(\d+)H"
_STYLE_OR_ERASE_LINE = r"\x1b\[[\d;]*[mK]"
_ERASE_BELOW = "\x1b[J"


class Terminal:
    """A pseudo-terminal whose output is collected on a thread.

    Attributes:
        file: The end that the program under test writes to.
        received: The raw bytes written so far.
    """

    def __init__(self, columns=80, lines=24):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (lines, columns))
        self.file = os.fdopen(slave, "w", encoding="utf-8")
        self.received = b""
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    def _read_output(self):
        with suppress(OSError):
            while data := os.read(self._master, 1 << 16):
                self.received += data
        os.close(self._master)

    def close(self):
        """Close the terminal, and wait until all of its output has been collected."""
        self.file.close()
        self._reader_thread.join(30)

    def get_screen_text(self):
        """Return the text that is visible now, without colours."""
        text_by_row = {}
        parts = re.split(_CURSOR_MOVE, self.received.decode(errors="replace"))
        for row_digits, text in zip(parts[1::2], parts[2::2], strict=True):
            cursor_row = int(row_digits)
            if text.startswith(_ERASE_BELOW):
                text_by_row = {row: line for row, line in text_by_row.items() if row < cursor_row}
            else:
                text_by_row[cursor_row] = re.sub(_STYLE_OR_ERASE_LINE, "", text)
        return "\n".join(text_by_row[row] for row in sorted(text_by_row))
