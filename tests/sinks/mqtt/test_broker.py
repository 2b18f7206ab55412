"""Parsing and validation of the MQTT broker's settings."""

import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.utils.errors import EdgeAscError


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://broker.test", ("broker.test", 1883, False, None)),
        (" MQTT://Broker.test:1884/ ", ("broker.test", 1884, False, None)),
        ("broker.test:1884", ("broker.test", 1884, False, None)),
        ("mqtts://pi@broker.test", ("broker.test", 8883, True, "pi")),
        ("mqtt://pi@home@[::1]:5", ("::1", 5, False, "pi@home")),
        ("mqtt://my%20pi@broker.test", ("broker.test", 1883, False, "my pi")),
    ],
)
def test_from_url_parses_host_port_tls_and_user(url, expected):
    broker = Broker.from_url(url)
    assert (broker.host, broker.port, broker.tls, broker.user) == expected


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mqtt://",
        "http://a.test:80",
        "mqtt://a.test:x",
        "mqtt://a.test:0",
        "mqtt://a..test",
        "mqtt://a.test:70000",
        "mqtt://a.test/topic",
        "mqtt://[::1",
        "mqtt://a b",
    ],
)
def test_from_url_rejects_a_malformed_url(url):
    with pytest.raises(EdgeAscError, match="write mqtt://"):
        Broker.from_url(url)


@given(st.sampled_from(["mqtt://", "mqtts://", "mqtt:/", "tcp://", ""]), st.text("1a:/@#?[]% ℀"))
def test_from_url_rejects_an_embedded_password_without_quoting_it(scheme, password_prefix):
    url = f"{scheme}pi:{password_prefix}hunter2@broker.test"
    with pytest.raises(EdgeAscError) as raised:
        Broker.from_url(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_broker_str_and_repr_omit_the_password():
    broker = Broker.from_url("mqtt://pi@broker.test", "hunter2")
    assert "hunter2" not in f"{broker} {broker!r}"


def test_from_url_rejects_a_password_without_user_and_a_ca_without_tls():
    with pytest.raises(EdgeAscError, match="needs a user name"):
        Broker.from_url("mqtt://broker.test", "hunter2")
    with pytest.raises(EdgeAscError, match="mqtts://"):
        Broker.from_url("mqtt://broker.test", ca_path=Path("ca.crt"))


@pytest.mark.parametrize("content", [None, b"", b"not a certificate"])
def test_create_client_rejects_a_missing_or_invalid_ca_path(tmp_path, content):
    if content is not None:
        (tmp_path / "ca.crt").write_bytes(content)
    with pytest.raises(EdgeAscError, match="PEM certificate"):
        Broker.from_url("mqtts://broker.test", ca_path=tmp_path / "ca.crt").create_client("test")
