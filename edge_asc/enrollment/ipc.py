"""Transport of requests to a running listener, over a Unix datagram socket beside its model file.

A request is a JSON array of the fields of `EnrollmentRequest`. The reply is a JSON object with
either `outcome`, or `cause` and `remedy`. Each request carries one end of a socket pair for its
reply. The listener therefore opens no port, never calls listen(2), which the service's sandbox
forbids, and needs no access to the client's directories.
"""

import json
import os
import shlex
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.utils.errors import EdgeAscError, WriteError, log_warning, translate_errors

_REPLY_TIMEOUT_SECONDS = 90.0
_MAX_REQUEST_BYTES = 1 << 14
_MAX_ADDRESS_BYTES = 100  # A little under the size of sockaddr_un.sun_path on Linux and macOS.


class NoListenerError(EdgeAscError):
    """No running listener learns in the model file."""


def send_request(model_path: Path, request: EnrollmentRequest) -> str:
    """Send a request to the listener that learns in `model_path`, and wait for its reply.

    Returns:
        The listener's description of the change.

    Raises:
        NoListenerError: If there is no such listener.
        EdgeAscError: If the listener rejects the request or does not reply.
    """
    reply_reader, reply_writer = socket.socketpair()
    with reply_reader:
        with reply_writer, _connect_to_listener(model_path) as connection:
            socket.send_fds(connection, [json.dumps(request).encode()], [reply_writer.fileno()])
        reply_reader.settimeout(_REPLY_TIMEOUT_SECONDS)
        remedy = f"edge-asc info --model {shlex.quote(str(model_path))} shows its labels"
        with (
            translate_errors((OSError, ValueError), "the listener did not answer", remedy),
            reply_reader.makefile("rb") as stream,
        ):
            reply = json.load(stream)
    if "cause" in reply:
        raise EdgeAscError(reply["cause"], reply["remedy"])
    return reply["outcome"]


class RequestServer:
    """A context manager that serves requests for one model file on a daemon thread.

    Args:
        model_path: The model file. Whoever may write it may send requests.
        handle_request: Applies a request, and returns the reply or raises EdgeAscError.

    Raises:
        EdgeAscError: If another listener learns in `model_path`, or the socket cannot be created.
    """

    def __init__(
        self, model_path: Path, handle_request: Callable[[EnrollmentRequest], str]
    ) -> None:
        self._handle_request = handle_request
        self._socket_path = _get_socket_path(model_path)
        with suppress(NoListenerError), _connect_to_listener(model_path):
            raise EdgeAscError(f"another listener learns in {model_path}", "give each its own file")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            if self._socket_path.is_socket():  # A killed listener leaves its socket file behind.
                self._socket_path.unlink()
            with _open_socket_address(self._socket_path) as address:
                self._socket.bind(address)
            self._socket_path.chmod(model_path.stat().st_mode & 0o666)
        except OSError as error:
            raise WriteError(self._socket_path, error) from error

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve_forever, name="label", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._socket_path.unlink(missing_ok=True)

    def _serve_forever(self) -> None:
        """Handle each datagram, and write the JSON reply to the descriptor that came with it."""
        while True:
            payload, descriptors, _, _ = socket.recv_fds(self._socket, _MAX_REQUEST_BYTES, 1)
            for descriptor in descriptors:
                try:
                    os.write(descriptor, json.dumps(self._build_reply(payload)).encode())
                except (OSError, ValueError, TypeError) as error:
                    log_warning(f"A request from edge-asc label got no answer: {error}")
                finally:
                    os.close(descriptor)

    def _build_reply(self, payload: bytes) -> dict[str, str]:
        """Handle a request, and return its `outcome`, or the `cause` and `remedy` of its error."""
        request = _decode_request(payload)
        try:
            return {"outcome": self._handle_request(request)}
        except EdgeAscError as error:
            return {"cause": error.cause, "remedy": error.remedy}


def _decode_request(payload: bytes) -> EnrollmentRequest:
    """Parse a datagram. Raises ValueError if it is malformed."""
    import msgspec  # Only the listener needs it.

    return msgspec.convert(json.loads(payload), EnrollmentRequest)


def _get_socket_path(model_path: Path) -> Path:
    """Return the hidden socket beside the model file, after following symbolic links."""
    real_path = Path(os.path.realpath(model_path))
    return real_path.with_name(f".{real_path.name}.socket")


@contextmanager
def _open_socket_address(socket_path: Path) -> Iterator[str]:
    """Yield an address for `socket_path`. A long path is shortened through /proc (Linux only)."""
    if len(bytes(socket_path)) < _MAX_ADDRESS_BYTES:
        yield str(socket_path)
        return
    directory_descriptor = os.open(socket_path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory_descriptor}/{socket_path.name}"
    finally:
        os.close(directory_descriptor)


def _connect_to_listener(model_path: Path) -> socket.socket:
    """Return a socket connected to the model's listener, or raise NoListenerError."""
    socket_path = _get_socket_path(model_path)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        with _open_socket_address(socket_path) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            cause = f"{model_path} belongs to another user"
            raise EdgeAscError(cause, "run this with sudo") from None
        remedy = f"start one with: edge-asc listen --learn {shlex.quote(str(model_path))}"
        raise NoListenerError(f"no listener learns in {model_path}", remedy) from None
    return connection
