"""A real MQTT broker on the loopback interface, and a subscriber that records its messages."""

import getpass
import json
import signal
import socket
import subprocess

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.processes import wait_until

USER = "pi@home"
PASSWORD = "pass: wörd/#1"


def find_free_port():
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_port_open(port):
    """Return True if a server accepts connections on this loopback port."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def create_certificate_authority(directory, name):
    """Write NAME.key and NAME.crt, and return the certificate's path.

    As in brokers' tutorials, it has no key usage, which Python 3.13's default context rejects.
    """
    _create_certificate(directory, name, "-subj", f"/CN={name}")
    return directory / f"{name}.crt"


def _create_certificate(directory, name, *options):
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    file_options = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    command = ["openssl", "req", "-x509", *key_options, *file_options, *options]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


class Mosquitto:
    """A Mosquitto process, which runs inside a `with` block.

    Attributes:
        directory: Holds its configuration and certificates.
        port: Accepts anonymous clients, at `url`.
        tls_port: Requires USER and PASSWORD, at `tls_url`. Its certificate is for 127.0.0.1.
        ca_path: The certificate of the authority that signed the broker's.
    """

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.tls_port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.tls_url = f"mqtts://{USER}@127.0.0.1:{self.tls_port}"
        self.ca_path = create_certificate_authority(directory, "ca")
        signing = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
        _create_certificate(directory, "broker", "-subj", "/CN=broker", *signing)
        subprocess.run(
            ["mosquitto_passwd", "-c", "-b", directory / "users", USER, PASSWORD], check=True
        )
        (directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file users\n"
            "certfile broker.crt\nkeyfile broker.key\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        )
        self._subscribers = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start the broker. It has no persistence, so it starts with no retained messages."""
        command = ["/usr/sbin/mosquitto", "-c", "mosquitto.conf"]
        self._process = subprocess.Popen(command, cwd=self.directory, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_port_open(self.port))

    def stop(self):
        """Kill the broker, and close its subscribers."""
        self._process.kill()
        self._process.wait()
        while self._subscribers:
            self._subscribers.pop().close()

    def suspend(self):
        """Make the broker unresponsive, while its connections stay open."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        """Undo `suspend`."""
        self._process.send_signal(signal.SIGCONT)

    def create_subscriber(self):
        """Return a new client that is subscribed to every topic."""
        subscriber = Subscriber(self.port)
        self._subscribers.append(subscriber)
        return subscriber


class Subscriber:
    """A client that is subscribed to every topic.

    Attributes:
        messages: The (topic, payload text) pairs that it has received, in order.
    """

    def __init__(self, port):
        self.messages = []
        acknowledgements = []
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_message = self._on_message
        self._client.on_subscribe = lambda *_: acknowledgements.append(True)
        self._client.connect("127.0.0.1", port)
        self._client.subscribe("#")
        self._client.loop_start()
        wait_until(lambda: acknowledgements)

    def _on_message(self, _client, _userdata, message):
        self.messages.append((message.topic, message.payload.decode(errors="replace")))

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic, payload, retain=False):
        self._client.publish(topic, payload, retain=retain)

    def get_payloads(self, topic_suffix):
        """Return the payloads received so far on topics that end in `topic_suffix`."""
        return [payload for topic, payload in list(self.messages) if topic.endswith(topic_suffix)]

    def get_states(self):
        """Return the parsed payloads received so far on listeners' state topics."""
        return [json.loads(payload) for payload in self.get_payloads("/state")]

    def wait_for_availability(self, expected):
        """Wait until the newest availability message is `expected`."""
        wait_until(lambda: self.get_payloads("/availability")[-1:] == [expected])

    def wait_for_scene(self, expected):
        """Wait until the newest state has the scene `expected`."""
        wait_until(lambda: [state["scene"] for state in self.get_states()[-1:]] == [expected])
