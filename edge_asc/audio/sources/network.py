"""An RTSP or HTTP stream as an audio source that reconnects after a stall or a server restart."""

import os
import re
import ssl
import time
import warnings
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote

import av

from edge_asc.audio.decoding.containers import WAV_OPTIONS
from edge_asc.audio.sources import connection, events
from edge_asc.audio.sources.connection import (
    AuthenticationError,
    CertificateError,
    StreamUnavailableError,
)
from edge_asc.audio.sources.events import AudioSource, SourceUnavailable
from edge_asc.audio.urls import PASSWORD_VARIABLE, UrlParts, redact_url, split_url
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_duration

RETRY_INTERVAL_SECONDS = 1.0
# Exponential backoff after a rejected login. Cameras lock an account after five in half an hour.
_INITIAL_BACKOFF_SECONDS = 30
_BACKOFF_FACTOR = 4
_MAX_BACKOFF_SECONDS = 1800

_COMMON_OPTIONS = {"analyzeduration": "1000000"}  # In microseconds. The default is 5 s.
_RTSP_OPTIONS = _COMMON_OPTIONS | {
    "format_whitelist": "rtsp,mpegts",
    "rtsp_transport": "tcp+udp",
    "rtsp_flags": "prefer_tcp+filter_src",
    "allowed_media_types": "audio",  # The camera then sends no video.
    "max_ts_probe": "0",  # Opening then does not wait for a camera that sends nothing.
}
_HTTP_OPTIONS = _COMMON_OPTIONS | {
    "max_redirects": "0",
    "seekable": "0",
    "icy": "0",
    "max_probe_packets": "1",  # Otherwise FFmpeg buffers minutes of a WAV to probe its codec.
    **WAV_OPTIONS,
}
_OPTIONS_BY_SCHEME = {
    "rtsp": _RTSP_OPTIONS | {"protocol_whitelist": "tcp,udp,rtp"},
    "rtsps": _RTSP_OPTIONS | {"protocol_whitelist": "tcp,tls", "tls_verify": "1"},
    "http": _HTTP_OPTIONS | {"protocol_whitelist": "http,tcp"},
    "https": _HTTP_OPTIONS | {"protocol_whitelist": "https,tcp,tls", "tls_verify": "1"},
}

# The format of an HTTP stream is unknown until it is open. This filter matches only when the WAV
# options are the sole unused ones, so an ignored `tls_verify` is still reported.
warnings.filterwarnings(
    "ignore", f".*: {re.escape(str(WAV_OPTIONS))}$", av.error.UnusedOptionWarning
)


def open_network_stream(url: str, password: str | None, wait: bool) -> AudioSource:
    """Create a source for a network stream. Messages show only its scheme, host and port.

    Args:
        url: An rtsp, rtsps, http or https URL.
        password: Overrides a password in `url`. `PASSWORD_VARIABLE` overrides both.
        wait: Whether to retry a stream that is unavailable at the start, instead of failing.
            A stream that is lost later is always retried.

    Returns:
        The source, which connects when it is first iterated.

    Raises:
        EdgeAscError: The URL is invalid or unsupported, or has a password but no user name.
    """
    parts = split_url(url)
    name = redact_url(url)
    has_valid_location = parts.location and parts.location.isprintable()
    if parts.scheme not in _OPTIONS_BY_SCHEME or not has_valid_location:
        raise EdgeAscError(f"cannot listen to {name}", "give an rtsp(s):// or http(s):// URL")
    options = dict(_OPTIONS_BY_SCHEME[parts.scheme])
    if "tls_verify" in options:
        ca_file = ssl.get_default_verify_paths().cafile
        if ca_file:
            options["ca_file"] = ca_file  # PyAV's FFmpeg does not find the system's CA bundle.
    source = _read_with_retries(_build_url(parts, password), name, options, wait)
    # Longer than two rounds of FFmpeg's timeouts, whose errors are more specific. It is still
    # needed, because a DNS lookup has no timeout.
    stall_seconds = 2 * (connection.OPEN_TIMEOUT_SECONDS + connection.READ_TIMEOUT_SECONDS)
    stall_reason = str(connection.create_stall_error(name))
    return events.read_in_background(source, stall_seconds, stall_reason)


def _build_url(parts: UrlParts, password: str | None) -> str:
    """Return the URL for FFmpeg, with the effective credentials percent-encoded."""
    password = os.environ.get(PASSWORD_VARIABLE) or password or unquote(parts.password)
    if not parts.user:
        if password:
            remedy = f"write {parts.scheme}://USER@HOST"
            raise EdgeAscError("the stream's password needs a user name", remedy)
        return f"{parts.scheme}://{parts.location}"
    encoded_user = quote(unquote(parts.user), safe="", errors="surrogateescape")
    encoded_password = quote(password, safe="", errors="surrogateescape")
    return f"{parts.scheme}://{encoded_user}:{encoded_password}@{parts.location}"


def _read_with_retries(url: str, name: str, options: dict[str, str], wait: bool) -> AudioSource:
    """Yield the stream's events, and reconnect after a failure, with backoff for a bad login.

    `SourceUnavailable` is yielded between attempts. A failure before any audio is raised instead,
    unless `wait` is set.
    """
    attempt_options = options
    rejected_login_count = 0
    had_audio = False
    while True:
        attempt_had_audio = False
        try:
            for event in connection.read_connection(url, name, attempt_options, had_audio):
                attempt_had_audio = True
                had_audio = True
                rejected_login_count = 0
                yield event
            return
        except StreamUnavailableError as error:
            if not attempt_had_audio:
                fallback_options = _get_fallback_options(error, attempt_options)
                if fallback_options != attempt_options:
                    attempt_options = fallback_options
                    continue
            if not (wait or had_audio):
                raise
            attempt_options = options
            reason = str(error)
            delay_seconds = RETRY_INTERVAL_SECONDS
            if isinstance(error, AuthenticationError):
                backoff_seconds = _INITIAL_BACKOFF_SECONDS * _BACKOFF_FACTOR**rejected_login_count
                delay_seconds = min(backoff_seconds, _MAX_BACKOFF_SECONDS)
                rejected_login_count += 1
                reason += f" (trying again in {format_duration(delay_seconds)})"
        for _ in range(round(delay_seconds / RETRY_INTERVAL_SECONDS)):
            yield SourceUnavailable(reason)
            time.sleep(RETRY_INTERVAL_SECONDS)


def _get_fallback_options(error: StreamUnavailableError, options: dict[str, str]) -> dict[str, str]:
    """Return the options for an immediate retry after `error`, or `options` if there is none."""
    if isinstance(error, CertificateError) and "ca_file" in options:
        # A CA file with one certificate pins a camera's own, which is then valid at any address.
        if Path(options["ca_file"]).read_bytes().count(b"BEGIN CERTIFICATE") == 1:
            return options | {"verifyhost": _read_certificate_host_name(options["ca_file"])}
    elif "allowed_media_types" in options and not isinstance(error, AuthenticationError):
        # Some cameras send nothing unless the video track is requested too.
        return options | {"allowed_media_types": "audio+video"}
    return options


def _read_certificate_host_name(path: str) -> str:
    """Return the first DNS name of a PEM certificate, else its common name, else ""."""
    certificate = ssl._ssl._test_decode_cert(path)  # type: ignore[attr-defined]
    for field, value in chain(certificate.get("subjectAltName", ()), *certificate["subject"]):
        if field in ("DNS", "commonName"):
            return value
    return ""
