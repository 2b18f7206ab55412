"""An MQTT client that reconnects, and keeps the newest message of each topic retained."""

import os
import select
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.sinks.mqtt.identity import Identity
from edge_asc.utils.errors import log_info, log_warning, require_extra

with require_extra("mqtt"):
    from paho.mqtt.client import MQTTMessage as Message
    from paho.mqtt.client import SubscribeOptions

KEEPALIVE_SECONDS = 30
MAX_RETRY_DELAY_SECONDS = 16
CLOSE_TIMEOUT_SECONDS = 2
URGENT_LIFETIME_SECONDS = 5

ONLINE = "online"
OFFLINE = "offline"

_MAX_URGENT_SNAPSHOTS = 200


class _Snapshot(NamedTuple):
    """The payload that each topic should hold, until a monotonic time.

    Attributes:
        payloads: The retained payload of each topic.
        expires_at: The monotonic time.
        unretained_messages: (topic, payload) pairs that are published once, after `payloads`.
    """

    payloads: dict[str, str]
    expires_at: float
    unretained_messages: Sequence[tuple[str, str]] = ()


class _DuplicateDetector:
    """Detects a second listener with our client ID, which in MQTT looks like a bad network.

    Each connection publishes a new retained token. A token that we find on reconnecting, and that
    is neither ours nor the one found at our first connection, comes from another listener.
    """

    def __init__(self) -> None:
        self._token_prefix = os.urandom(4).hex().encode()
        self._connection_count = 0
        self._initial_token = b""
        self._detected_at = -inf

    @property
    def has_recent_duplicate(self) -> bool:
        """Whether another listener with this identity was detected within the last few retries."""
        return monotonic() - self._detected_at < 4 * MAX_RETRY_DELAY_SECONDS

    def create_token(self) -> bytes:
        """Return the token for a new connection."""
        self._connection_count += 1
        return b"%s-%d" % (self._token_prefix, self._connection_count)

    def check_token(self, token: bytes) -> bool:
        """Record a received token, and return True if it comes from another listener."""
        if token.startswith(self._token_prefix) or token in (b"", self._initial_token):
            return False
        if self._connection_count == 1:
            self._initial_token = token
            return False
        self._detected_at = monotonic()
        return True


class MqttClient:
    """Publishes on a thread. Only the newest messages are kept, so a slow broker costs no memory.

    It drives paho from its own loop, because paho's thread would queue without limit, wake every
    second, and open a listening port to create its wake-up sockets.
    """

    def __init__(self, broker: Broker, identity: Identity, use_mqtt5: bool = False) -> None:
        """Create the client, without connecting.

        Args:
            broker: The broker to connect to.
            identity: Determines the client ID and the topic of the will message.
            use_mqtt5: Whether to use MQTT 5. Only then does a message that is published as
                retained while we are subscribed arrive with its retain flag set.

        Raises:
            EdgeAscError: If the broker's credentials or certificate file are invalid.
        """
        self._broker = broker
        self._use_mqtt5 = use_mqtt5
        self._availability_topic = identity.get_topic("availability")
        self._token_topic = identity.get_topic("connection")
        self._paho = broker.create_client(f"edgeasc{identity.id}", use_mqtt5)
        self._paho.will_set(self._availability_topic, OFFLINE, qos=1, retain=True)
        self._paho.on_connect = self._on_connect
        self._topic_filters: list[str] = []
        self._duplicate_detector = _DuplicateDetector()
        self.subscribe(self._token_topic, self._on_token)
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._snapshot_lock = threading.Lock()  # guards the next two attributes
        self._latest_snapshot = _Snapshot(payloads={}, expires_at=0.0)
        self._urgent_snapshots: deque[_Snapshot] = deque(maxlen=_MAX_URGENT_SNAPSHOTS)
        self._sent_payloads: dict[str, str] = {}
        self._refusal_reason: str | None = None
        self._logged_status = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_until_closed, name="mqtt", daemon=True)

    def subscribe(self, topic_filter: str, handler: Callable[[Message], None]) -> None:
        """Call `handler`, on the client's thread, for each matching message. Call before `open`."""
        self._topic_filters.append(topic_filter)
        self._paho.message_callback_add(
            topic_filter, lambda _client, _userdata, message: handler(message)
        )

    def republish_all(self) -> None:
        """Publish every message again. Call it only from a subscription's handler."""
        self._sent_payloads.clear()

    def delete_retained(self, topic: str) -> None:
        """Delete the retained message of `topic`. Call it only from a subscription's handler."""
        self._paho.publish(topic, "", retain=True)

    def open(self) -> None:
        """Start connecting in the background. Connection failures are logged and retried."""
        self._thread.start()

    def set_messages(
        self,
        payloads: dict[str, str],
        lifetime_seconds: float,
        urgent: bool = False,
        unretained_messages: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Replace the set of messages that the broker should retain. It does not block.

        Args:
            payloads: The payload of each topic, in publishing order. Unchanged ones are not resent.
            lifetime_seconds: The time after which the availability becomes "offline", unless this
                method is called again.
            urgent: Whether these messages are still sent, in order, if they are replaced within
                URGENT_LIFETIME_SECONDS.
            unretained_messages: (topic, payload) pairs to publish once, after `payloads`. They are
                dropped if they cannot be sent within URGENT_LIFETIME_SECONDS.
        """
        with self._snapshot_lock:
            now = monotonic()
            self._latest_snapshot = _Snapshot(payloads, expires_at=now + lifetime_seconds)
            if urgent or unretained_messages:
                snapshot = _Snapshot(payloads, now + URGENT_LIFETIME_SECONDS, unretained_messages)
                self._urgent_snapshots.append(snapshot)
        with suppress(OSError):  # the socket is full of earlier wake-ups, or is closed
            self._wake_sender.send(b"!")

    def close(self) -> None:
        """Send the pending messages and then "offline", waiting at most CLOSE_TIMEOUT_SECONDS."""
        self._closing.set()
        self._wake_sender.close()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _run_until_closed(self) -> None:
        """Connect repeatedly, with exponential backoff."""
        retry_delay_seconds = 1
        with self._wake_receiver:
            while True:
                started_at = monotonic()
                failure = self._run_connection()
                if failure:
                    self._log_status(log_warning, failure)
                if monotonic() - started_at > 2 * KEEPALIVE_SECONDS:
                    retry_delay_seconds = 1
                if self._closing.wait(retry_delay_seconds):
                    return
                retry_delay_seconds = min(2 * retry_delay_seconds, MAX_RETRY_DELAY_SECONDS)

    def _run_connection(self) -> str | None:
        """Run one connection until it ends, and return the failure to log, if there is one."""
        self._refusal_reason = None
        was_accepted = False
        try:
            self._paho.connect(self._broker.host, self._broker.port, KEEPALIVE_SECONDS)
            while self._paho.socket():
                was_accepted |= self._paho.is_connected()
                if self._paho.is_connected() and not self._paho.want_write():
                    if self._closing.is_set():
                        self._disconnect_gracefully()
                        return None
                    self._publish_changes()
                self._poll_network()
        except ssl.SSLCertVerificationError as error:
            return (
                f"has a certificate that is not trusted ({error.verify_message}); use the host "
                "name that it was made for, and give its authority to --mqtt-ca"
            )
        except OSError as error:
            return f"cannot be reached ({error.strerror or error}); check the address"
        return self._describe_disconnection(was_accepted)

    def _describe_disconnection(self, was_accepted: bool) -> str | None:
        """Return the status to log, or None if a duplicate listener explains the disconnection."""
        refusal = self._refusal_reason
        if refusal and self._use_mqtt5 and "protocol" in refusal:
            return "does not support MQTT 5, which --learn needs; upgrade it"
        if refusal:
            return f"refused the login ({refusal}); check the user name and password"
        if not was_accepted:
            return "does not answer in MQTT; check the port, and mqtt:// against mqtts://"
        if self._duplicate_detector.has_recent_duplicate:
            return None  # the duplicate has been logged, and is the cause
        return "was lost; reconnecting"

    def _publish_changes(self) -> None:
        """Publish the unexpired urgent snapshots and then the latest, skipping unchanged payloads.

        The availability becomes "offline" if the client is closing or the latest has expired.
        """
        with self._snapshot_lock:
            now = monotonic()
            snapshots = [each for each in self._urgent_snapshots if now < each.expires_at]
            self._urgent_snapshots.clear()
            latest = self._latest_snapshot
        if self._closing.is_set() or now > latest.expires_at:
            latest = latest._replace(payloads=latest.payloads | {self._availability_topic: OFFLINE})
        for snapshot in (*snapshots, latest):
            for topic, payload in snapshot.payloads.items():
                if self._sent_payloads.get(topic) != payload:
                    self._paho.publish(topic, payload, retain=True)
                    self._sent_payloads[topic] = payload
            for topic, payload in snapshot.unretained_messages:
                self._paho.publish(topic, payload)

    def _disconnect_gracefully(self) -> None:
        """Publish the pending messages and "offline", wait for its receipt, and disconnect."""
        self._publish_changes()
        # Closing before the broker's acknowledgement could reset the connection and lose messages.
        receipt = self._paho.publish(self._availability_topic, OFFLINE, qos=1, retain=True)
        while self._paho.socket() and not receipt.is_published():
            self._poll_network()
        self._paho.disconnect()

    def _poll_network(self) -> None:
        """Block until there is network I/O, a wake-up or possibly a ping to send, and handle it."""
        connection = self._paho.socket()
        if connection is None:
            return
        # select() does not report bytes that TLS has already decrypted.
        has_buffered_data = isinstance(connection, ssl.SSLSocket) and connection.pending()
        readers = [connection] if self._closing.is_set() else [connection, self._wake_receiver]
        writers = [connection] if self._paho.want_write() else []
        timeout_seconds = 0 if has_buffered_data else KEEPALIVE_SECONDS / 6
        readable, writable, _ = select.select(readers, writers, [], timeout_seconds)
        if self._wake_receiver in readable:
            self._wake_receiver.recv(4096)
        if has_buffered_data or connection in readable:
            self._paho.loop_read()
        if writable:
            self._paho.loop_write()
        self._paho.loop_misc()

    def _on_connect(
        self, client: Any, _userdata: Any, _flags: Any, reason_code: Any, _properties: Any
    ) -> None:
        """Record a refusal, or else subscribe, publish a token, and mark every topic unsent."""
        if reason_code.is_failure:
            self._refusal_reason = str(reason_code).lower()
            return
        self._sent_payloads.clear()
        options = SubscribeOptions(retainAsPublished=True) if self._use_mqtt5 else None
        for topic_filter in self._topic_filters:  # at QoS 0, so that no command arrives twice
            client.subscribe(topic_filter, options=options)
        client.publish(self._token_topic, self._duplicate_detector.create_token(), retain=True)
        if not self._duplicate_detector.has_recent_duplicate:
            self._log_status(log_info, "is connected")

    def _on_token(self, message: Message) -> None:
        """Log a warning if the connection token is from another listener with this identity."""
        if self._duplicate_detector.check_token(bytes(message.payload)):
            cause = "has another listener with this name, and each disconnects the other"
            self._log_status(log_warning, f"{cause}; give each its own --mqtt-name")

    def _log_status(self, log: Callable[[str], None], status: str) -> None:
        """Log `status`, a predicate about the broker, unless it was the last one logged."""
        if status != self._logged_status:
            self._logged_status = status
            log(f"The MQTT broker at {self._broker} {status}")
