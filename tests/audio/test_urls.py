"""URL parsing, and the protection of passwords in URLs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import EdgeAscError
from edge_asc.audio.urls import is_url, redact_url, reject_url_password, split_url
from tests.support.processes import assert_one_line_error


@given(password=st.text("ab1:/?#@%= ", min_size=1), path=st.sampled_from(["", "/a", "/a?b=c"]))
def test_password_with_any_delimiters_is_parsed_redacted_and_rejected(password, path):
    url = f"RTSP://admin:x{password}@camera:554{path}"
    assert split_url(url) == ("rtsp", "admin", f"x{password}", f"camera:554{path}")
    assert redact_url(url) == "rtsp://camera:554"
    with pytest.raises(EdgeAscError, match="process list"):
        reject_url_password(url)


@pytest.mark.parametrize(
    "path_and_query",
    ["/flv?user=me&password=p@ss", "/user=admin&password=x&channel=1", "?usr=a&pwd=b"],
)
def test_password_in_a_parameter_is_redacted_and_rejected(path_and_query):
    assert redact_url(f"http://camera:80{path_and_query}") == "http://camera:80"
    with pytest.raises(EdgeAscError, match="process list"):
        reject_url_password(f"http://camera:80{path_and_query}")


def test_reject_url_password_accepts_text_without_a_password():
    for text in ("rtsp://admin@camera:554/a", "http://[::1]:80/?bypass=1", "12:30@home.wav", "-"):
        reject_url_password(text)
    assert not is_url("notes: a/b.wav")


@pytest.mark.parametrize(
    "command",
    [["listen", "--input"], ["doctor", "--input"], ["record", "a", "b", "--input"], ["classify"]],
    ids=lambda command: command[0],
)
def test_commands_reject_a_url_password_without_printing_it(run_cli, command):
    result = run_cli(*command, "rtsp://admin:hunter2@127.0.0.1:0/live")
    assert_one_line_error(result, "URL")
    assert "hunter2" not in result.stdout + result.stderr
