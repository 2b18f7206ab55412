"""One connection to an RTSP or HTTP stream, and the classification of its failures."""

import errno
import math
import time
from collections.abc import Iterator

import av
from av.container import InputContainer

from edge_asc.audio.decoding import containers
from edge_asc.audio.decoding.blocks import AudioReader
from edge_asc.audio.sources.events import BLOCK_SECONDS, AudioSource, StreamStart, timestamp_blocks
from edge_asc.audio.urls import PASSWORD_VARIABLE
from edge_asc.utils.errors import EdgeAscError

OPEN_TIMEOUT_SECONDS = 15.0  # A restreaming server may first have to wake its camera.
READ_TIMEOUT_SECONDS = 5.0

_MAX_TRAILER_BYTES = 4 << 20  # What a download may contain after its last packet.
_NETWORK_REMEDY = "check the camera and the network"


class StreamUnavailableError(EdgeAscError):
    """The stream cannot be read now. A later retry may succeed."""


class AuthenticationError(StreamUnavailableError):
    """The server rejected the user name or password."""


class CertificateError(StreamUnavailableError):
    """The certificate may be untrusted. An unknown host and a redirect have the same errno."""


def read_connection(url: str, name: str, options: dict[str, str], had_audio: bool) -> AudioSource:
    """Connect once, and read the stream. The generator returns only at the end of a download.

    Args:
        url: The full URL, with any credentials.
        name: The redacted URL, for messages.
        options: FFmpeg options.
        had_audio: Whether an earlier connection delivered audio, which means the stream is live.

    Yields:
        A `StreamStart`, then blocks.

    Raises:
        StreamUnavailableError: The connection failed, or a live stream stalled or ended.
        EdgeAscError: The URL is a file that cannot be decoded without seeking.
    """
    start_time = time.monotonic()
    try:
        timeouts = (OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
        container = containers.open_container(url, options, timeouts)
    except av.FFmpegError as error:
        # The error is not chained, because its text contains the URL with the password.
        if time.monotonic() - start_time >= OPEN_TIMEOUT_SECONDS:
            raise create_stall_error(name) from None
        raise _translate_open_error(error, name) from None
    with container:
        is_live = had_audio or url.startswith("rtsp")
        open_seconds = math.inf if is_live else time.monotonic() - start_time
        frames = _decode_frames(container, name, open_seconds)
        blocks = containers.join_frames(frames, BLOCK_SECONDS)
        first_block = next(blocks, None)
        if first_block is None:
            raise create_stall_error(name)
        audio = AudioReader(first_block, blocks)
        yield StreamStart(name, audio.rate, audio.channels)
        yield from timestamp_blocks(audio.iterate_blocks(), audio.rate, start_time)


def create_stall_error(name: str) -> StreamUnavailableError:
    """Return the error for the stream called `name` when it delivers no audio."""
    return StreamUnavailableError(f"no audio is arriving from {name}", _NETWORK_REMEDY)


def _decode_frames(
    container: InputContainer, name: str, open_seconds: float
) -> Iterator[containers.GapAndFrame]:
    """Yield each frame with a gap of 0, and raise an error at the end unless it was a download.

    A download either declares its size and reaches it, or declares none and arrives at over twice
    real time. `open_seconds` counts towards that time, and is infinite for a known live stream.
    """
    stream = containers.find_audio_stream(container)
    if not stream:
        raise StreamUnavailableError(f"{name} sends no audio", "turn on the camera's microphone")
    declared_bytes = container.size or 0
    received_bytes = 0
    decoded_seconds = 0.0
    total_wait_seconds = open_seconds
    read_error: av.FFmpegError | None = None
    request_time = time.monotonic()
    try:
        for packet in container.demux():
            received_bytes = packet.pos or received_bytes
            wait_seconds = time.monotonic() - request_time
            frames = containers.decode_packet(packet, stream) if packet.stream is stream else None
            if frames:
                for frame in frames:
                    yield 0.0, frame
                decoded_seconds += sum(frame.samples / frame.sample_rate for frame in frames)
                total_wait_seconds += wait_seconds
                request_time = time.monotonic()
            elif wait_seconds > READ_TIMEOUT_SECONDS:  # Only video packets are still arriving.
                raise create_stall_error(name)
    except av.FFmpegError as error:
        read_error = error

    if declared_bytes > 0:
        is_download = declared_bytes < received_bytes + _MAX_TRAILER_BYTES
    else:
        is_download = decoded_seconds > 2 * total_wait_seconds
    has_format_error = read_error and not isinstance(read_error, OSError | av.ExitError)
    has_trailing_index = container.format.name.startswith("mov") and not decoded_seconds
    if (is_download and has_format_error) or has_trailing_index:
        raise EdgeAscError(
            f"{name} sends a file that cannot be decoded as it arrives, such as an M4A with its "
            "index at the end, or a chained Ogg",
            "save it, and give the file",
        )
    # If no size is declared, FFmpeg reports the server's closing of the connection as EIO.
    ended_cleanly = read_error is None or (declared_bytes <= 0 and read_error.errno == errno.EIO)
    if not (is_download and ended_cleanly):
        raise create_stall_error(name)


def _translate_open_error(error: av.FFmpegError, name: str) -> StreamUnavailableError:
    """Return the user-facing error for a failed connection. Its subclass selects the retry."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return AuthenticationError(
            f"{name} refused the user name or password, or accepts only SHA-256 digests",
            f"write USER@HOST, set {PASSWORD_VARIABLE} or input_password in the config file, "
            "and let the camera accept MD5 digests",
        )
    if isinstance(error, av.HTTPNotFoundError):
        return StreamUnavailableError(f"{name} has no such stream", "check the path in the URL")
    if isinstance(error, ValueError | av.HTTPClientError):
        return StreamUnavailableError(
            f"{name} sends no audio that can be read", "give the stream's own URL, not a playlist's"
        )
    cause = f"cannot hear {name}: {error.strerror}"
    if error.errno == errno.EIO:
        return CertificateError(cause, "check its host name and certificate, and any redirect")
    return StreamUnavailableError(cause, _NETWORK_REMEDY)
