"""The address and the credentials of an MQTT broker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from edge_asc.utils.errors import EdgeAscError, require_extra, translate_errors

with require_extra("mqtt"):
    from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    """How to connect and log in to a broker.

    Attributes:
        host: An IP address, or a host name in ASCII.
        port: The TCP port.
        tls: Whether to use TLS, which always verifies the certificate and the host name.
        user: The user name, or None for an anonymous login.
        password: The user's password.
        ca_path: The PEM file of a private certificate authority, or None for the system's.
    """

    host: str
    port: int
    tls: bool
    user: str | None
    password: str | None = field(repr=False)
    ca_path: Path | None

    @classmethod
    def from_url(cls, url: str, password: str | None = None, ca_path: Path | None = None) -> Self:
        """Parse `[mqtt[s]://][USER@]HOST[:PORT]`.

        Raises:
            EdgeAscError: If `url` is malformed or contains a password, or if `password` or
                `ca_path` does not apply to it. No error quotes `url` or chains an error that
                does, because it may contain a password.
        """
        try:
            parts = urlsplit(url.strip() if "://" in url else f"mqtt://{url.strip()}")
            host = (parts.hostname or "").encode("idna").decode()
            port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            if parts.scheme not in _DEFAULT_PORTS or not host or not port or " " in host:
                raise ValueError
            if parts.path.strip("/") or parts.query or parts.fragment:
                raise ValueError
        except (KeyError, ValueError):
            raise EdgeAscError(
                "the MQTT address is not a valid URL",
                "write mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS, with no password in it",
            ) from None
        user = unquote(parts.username or "") or None
        tls = parts.scheme == "mqtts"
        if parts.password is not None:
            raise EdgeAscError(
                "a password in the MQTT address would show in the process list",
                "move it to EDGE_ASC_MQTT_PASSWORD or to mqtt_password in the config file",
            )
        if password and not user:
            raise EdgeAscError("the MQTT password needs a user name", "write mqtt://USER@HOST")
        if ca_path and not tls:
            raise EdgeAscError("--mqtt-ca is for TLS", "begin the MQTT address with mqtts://")
        return cls(
            host=host, port=port, tls=tls, user=user, password=password or None, ca_path=ca_path
        )

    def __str__(self) -> str:
        is_ipv6 = ":" in self.host
        return f"[{self.host}]:{self.port}" if is_ipv6 else f"{self.host}:{self.port}"

    def create_client(self, client_id: str, use_mqtt5: bool = False) -> Client:
        """Return a paho client that is configured for this broker, but not yet connected.

        Args:
            client_id: The MQTT client identifier.
            use_mqtt5: Whether to use MQTT 5 instead of MQTT 3.1.1.

        Raises:
            EdgeAscError: If the credentials are not UTF-8, or `ca_path` cannot be loaded.
        """
        protocol = MQTTv5 if use_mqtt5 else MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol)
        with translate_errors(
            UnicodeError, "the MQTT user or password is not UTF-8", "type it again"
        ):
            client.username_pw_set(self.user, self.password)
        if self.tls:
            remedy = "give --mqtt-ca the PEM certificate of the authority that signed the broker's"
            with translate_errors(OSError, f"cannot load {self.ca_path}:", remedy):
                client.tls_set(str(self.ca_path) if self.ca_path else None)
        return client
