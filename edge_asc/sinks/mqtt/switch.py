"""The Listening switch in Home Assistant, which pauses and resumes the listener."""

from collections.abc import Callable

from edge_asc.sinks.mqtt.client import Message
from edge_asc.sinks.mqtt.discovery import Entity, build_discovery_messages
from edge_asc.sinks.mqtt.sink import MqttSink

_ON = "ON"
_OFF = "OFF"


def add_listening_switch(
    sink: MqttSink, is_paused: bool, set_paused: Callable[[bool], None]
) -> None:
    """Announce the switch, and serve its commands. Retained and malformed ones change nothing.

    Args:
        sink: The sink whose client carries the switch. It must not have been entered yet.
        is_paused: The initial state.
        set_paused: Receives the state that each command asks for, on the client's thread.
    """
    state_topic = sink.identity.get_topic("listening")
    command_topic = f"{state_topic}/set"

    def handle_command(message: Message) -> None:
        payload = message.payload.decode(errors="replace")
        if not message.retain and payload in (_ON, _OFF):
            set_paused(payload == _OFF)
            sink.publish({state_topic: payload})

    switch = Entity(
        platform="switch",
        key="listening",
        state_topic=state_topic,
        command_topic=command_topic,
        icon="mdi:microphone",
        is_always_available=True,  # a paused listener is offline
    )
    sink.client.subscribe(command_topic, handle_command)
    sink.publish(build_discovery_messages(sink.identity, [switch]))
    sink.publish({state_topic: _OFF if is_paused else _ON})
