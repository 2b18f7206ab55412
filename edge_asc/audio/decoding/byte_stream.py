"""Sequential reading of a file or pipe, with look-ahead."""

import os
import select
from collections.abc import Iterator
from pathlib import Path

from edge_asc.audio.urls import is_url, redact_url
from edge_asc.utils.errors import EdgeAscError

STANDARD_INPUT = Path("-")

_PARTIAL_READ_TIMEOUT_SECONDS = 1.0


class ByteStream:
    """A forward-only byte reader.

    Attributes:
        path: A file, a pipe, a device, or `STANDARD_INPUT`.
        name: The stream's name in messages.
        position: The number of bytes consumed so far.
        is_terminal: Whether the stream is a terminal.
        is_file: Whether `path` is a regular file, which can be opened a second time.

    Raises:
        EdgeAscError: `path` cannot be opened.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.position = 0
        self._buffer = b""
        try:
            self._descriptor = os.dup(0) if path == STANDARD_INPUT else os.open(path, os.O_RDONLY)
        except OSError as error:
            raise self.create_read_error(error) from None
        self.is_terminal = os.isatty(self._descriptor)
        self.is_file = path != STANDARD_INPUT and path.is_file()
        self._poller = select.poll()
        self._poller.register(self._descriptor, select.POLLIN)

    def close(self) -> None:
        """Close the file descriptor."""
        os.close(self._descriptor)

    def create_read_error(self, error: OSError) -> EdgeAscError:
        """Return the user-facing error for a failed open or read. A URL in it is redacted."""
        if is_url(self.name):
            remedy = "give a file, or use listen --input"
            return EdgeAscError(f"{redact_url(self.name)} is a URL", remedy)
        return EdgeAscError(f"cannot read {self.name}: {error.strerror}", "give a recording")

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes without consuming them. Returns fewer only at the end."""
        self._fill_buffer(count, timeout_ms=None)
        return self._buffer[:count]

    def read(self, count: int) -> bytes:
        """Consume `count` bytes; fewer if a pipe's writer pauses for 1 s, none only at the end."""
        self._fill_buffer(count, timeout_ms=_PARTIAL_READ_TIMEOUT_SECONDS * 1000)
        data = self._buffer[:count]
        self._buffer = self._buffer[count:]
        self.position += len(data)
        return data

    def iterate_chunks(self, chunk_bytes: int = 4096) -> Iterator[bytes]:
        """Consume the rest of the stream, in chunks of at most `chunk_bytes`."""
        return iter(lambda: self.read(chunk_bytes), b"")

    def skip_to_end(self) -> int:
        """Discard the rest of the stream, and return its length in bytes."""
        return sum(len(chunk) for chunk in self.iterate_chunks(1 << 16))

    def _fill_buffer(self, count: int, timeout_ms: float | None) -> None:
        """Buffer up to `count` bytes. The timeout applies only once there is at least one."""
        chunks = [self._buffer] if self._buffer else []
        missing_bytes = count - len(self._buffer)
        while missing_bytes > 0 and self._poller.poll(timeout_ms if chunks else None):
            chunk = os.read(self._descriptor, missing_bytes)
            if not chunk:
                break
            chunks.append(chunk)
            missing_bytes -= len(chunk)
        self._buffer = b"".join(chunks)
