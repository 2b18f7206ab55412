"""URL detection and parsing, and removal of credentials from URLs in messages."""

import re
from typing import NamedTuple

from edge_asc.utils.errors import EdgeAscError

PASSWORD_VARIABLE = "EDGE_ASC_INPUT_PASSWORD"

# One slash after the scheme is accepted, because `Path` collapses "//" to "/".
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+]+):/+", re.IGNORECASE)
# Matches up to the last "@", because users do not escape / ? # and @ in their passwords.
_CREDENTIALS = re.compile(r"(?P<user>[^:/]*)(?::(?P<password>.*))?@", re.DOTALL)
_AT_SIGN_IN_PARAMETER = re.compile(r"[^:/@]*:\d+[/?][^@]*=")  # As in host:80/live?user=me@home.
# Some cameras take their password as a parameter, in the query or in the path.
_PASSWORD_PARAMETER = re.compile(r"(?<![a-z])(pass(word|wd)?|pwd|loginpas)=[^&]", re.IGNORECASE)


class UrlParts(NamedTuple):
    """The components of a URL, with percent escapes unchanged.

    Attributes:
        scheme: In lower case, without "://".
        user: Empty if absent.
        password: Empty if absent.
        location: The host and everything after it.
    """

    scheme: str
    user: str
    password: str
    location: str


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme, and so is not a file path."""
    return bool(_SCHEME.match(text))


def split_url(url: str) -> UrlParts:
    """Split a URL for which `is_url` is true. The password may contain unescaped delimiters."""
    scheme_match = _SCHEME.match(url)
    assert scheme_match, "callers must check is_url first"
    scheme = scheme_match[1].lower()
    remainder = url[scheme_match.end() :].strip()
    credentials = _CREDENTIALS.match(remainder)
    if not credentials or _AT_SIGN_IN_PARAMETER.match(remainder):
        return UrlParts(scheme=scheme, user="", password="", location=remainder)
    return UrlParts(
        scheme=scheme,
        user=credentials["user"],
        password=credentials["password"] or "",
        location=remainder[credentials.end() :],
    )


def redact_url(url: str) -> str:
    """Return only the scheme, host and port. A path or query may contain a password or token."""
    parts = split_url(url)
    host_and_port = re.split("[/?#]", parts.location)[0]
    return f"{parts.scheme}://{host_and_port}"


def reject_url_password(text: str) -> None:
    """Raise EdgeAscError if the command-line argument `text` is a URL that contains a password."""
    if is_url(text) and (split_url(text).password or _PASSWORD_PARAMETER.search(text)):
        raise EdgeAscError(
            "a password in the URL would show in the process list",
            f"write USER@HOST and set {PASSWORD_VARIABLE}, or give the whole URL as input in the "
            "config file",
        )
