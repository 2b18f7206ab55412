"""Enrollment controls for Home Assistant: a name field, buttons, and a sensor for the reply."""

import json
import queue
import textwrap
import threading
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import NamedTuple

from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.live import LiveEnroller
from edge_asc.enrollment.requests import (
    MAX_NAME_LENGTH,
    RECENT_AUDIO_SECONDS,
    EnrollmentAction,
    EnrollmentRequest,
)
from edge_asc.sinks.mqtt.client import Message
from edge_asc.sinks.mqtt.discovery import Entity, build_discovery_messages, format_template
from edge_asc.sinks.mqtt.sink import MqttSink
from edge_asc.utils.errors import EdgeAscError, log_warning, translate_errors

_PRESS_PAYLOAD = b"PRESS"  # What Home Assistant publishes for a button.
_MAX_STATE_LENGTH = 255  # Home Assistant's limit.
_MAX_QUEUED_PRESSES = 16
_BUSY_REPLY = "Working…"
_INITIAL_REPLY = "Type a name, then press Teach or Teach sound"
_DUPLICATE_NOTE = f" (The same press within {RECENT_AUDIO_SECONDS:g} s is ignored.)"


class _Press(NamedTuple):
    request: EnrollmentRequest
    monotonic_time: float


class _Button(NamedTuple):
    action: EnrollmentAction
    name: str
    icon: str


_BUTTONS = (
    _Button(action="teach", name="Teach", icon="mdi:school"),
    _Button(action="sound", name="Teach sound", icon="mdi:bell-plus"),
    _Button(action="not", name="Not that", icon="mdi:bell-cancel"),
    _Button(action="undo", name="Undo", icon="mdi:undo"),
    _Button(action="forget", name="Forget", icon="mdi:eraser"),
)


class TeachingControls:
    """Turns MQTT commands into enrollment requests, and publishes the replies.

    Requests run in order on a worker thread, so that the client's thread goes on sending states
    and keep-alives. Retained, duplicate and malformed commands change nothing.

    Args:
        sink: The sink whose client carries the controls. It must not have been entered yet.
        enroller: The listener's enroller.
    """

    def __init__(self, sink: MqttSink, enroller: LiveEnroller) -> None:
        self._sink = sink
        self._enroller = enroller
        self._state_topic = sink.identity.get_topic("lesson")
        self._name = ""
        self._reply = _INITIAL_REPLY
        self._last_request: EnrollmentRequest | None = None
        self._last_request_time = -inf  # On the monotonic clock.
        self._presses: queue.Queue[_Press] = queue.Queue(_MAX_QUEUED_PRESSES)
        self._publish_lock = threading.Lock()  # An older state must not overwrite a newer one.

        sink.client.subscribe(self._get_command_topic("name"), self._on_name_message)
        for button in _BUTTONS:
            handler = partial(self._on_button_message, button.action)
            sink.client.subscribe(self._get_command_topic(button.action), handler)
        sink.publish(build_discovery_messages(sink.identity, self._build_entities()))
        enroller.observers.append(self._on_model_change)
        self._publish_state()
        threading.Thread(target=self._handle_presses, name="controls", daemon=True).start()

    def _get_command_topic(self, command: str) -> str:
        return f"{self._state_topic}/{command}"

    def _build_entities(self) -> list[Entity]:
        name_field = Entity(
            platform="text",
            key="place",
            name="Name",
            command_topic=self._get_command_topic("name"),
            state_topic=self._state_topic,
            value_template=format_template("value_json.name"),
            max_length=MAX_NAME_LENGTH,
            icon="mdi:rename",
        )
        reply_sensor = Entity(
            platform="sensor",
            key="lesson",
            state_topic=self._state_topic,
            value_template=format_template("value_json.outcome"),
            icon="mdi:message-text",
        )
        buttons = [
            Entity(
                platform="button",
                key=button.action,
                name=button.name,
                command_topic=self._get_command_topic(button.action),
                icon=button.icon,
            )
            for button in _BUTTONS
        ]
        return [name_field, reply_sensor, *buttons]

    def _on_name_message(self, message: Message) -> None:
        """Store and publish the Name field, or clear it if invalid. Retained ones are ignored."""
        if message.retain:
            return
        # An invalid name clears the field. Otherwise the next press would use the previous name.
        self._name = ""
        with suppress(UnicodeDecodeError):
            name = message.payload.decode()
            if len(name) <= MAX_NAME_LENGTH:
                self._name = name
        self._publish_state()

    def _on_button_message(self, action: EnrollmentAction, message: Message) -> None:
        """Queue a request with the current name, if the message is an unretained press."""
        if message.retain or message.payload != _PRESS_PAYLOAD:
            return
        request = EnrollmentRequest(action=action, name="" if action == "undo" else self._name)
        try:
            self._presses.put_nowait(_Press(request, monotonic()))
        except queue.Full:
            log_warning(f"Ignored a button press, because {_MAX_QUEUED_PRESSES} others are waiting")

    def _handle_presses(self) -> None:
        while True:
            self._handle_press(self._presses.get())

    def _handle_press(self, press: _Press) -> None:
        """Submit the request and publish its reply, unless it repeats the last successful one."""
        request = press.request
        elapsed_seconds = press.monotonic_time - self._last_request_time
        if request == self._last_request and elapsed_seconds < RECENT_AUDIO_SECONDS:
            reply = self._reply.removesuffix(_DUPLICATE_NOTE)
            max_length = _MAX_STATE_LENGTH - len(_DUPLICATE_NOTE)
            self._publish_reply(_shorten_reply(reply, max_length) + _DUPLICATE_NOTE)
            return
        try:
            if request.action != "undo" and not request.name.strip():
                raise EdgeAscError("the Name field is empty", "type a name there first")
            self._publish_reply(_BUSY_REPLY)
            # No exception may end the worker. On success, `_on_model_change` publishes the reply.
            with translate_errors(Exception, "the request failed:"):
                submit_request(self._enroller.model_path, request, self._enroller)
        except EdgeAscError as error:
            self._publish_reply(f"Error: {error}")
        else:
            self._last_request = request
            self._last_request_time = monotonic()

    def _on_model_change(self, reply: str) -> None:
        """Publish the reply of a successful request. This also runs for requests from `label`."""
        self._last_request = None
        self._publish_reply(reply)

    def _publish_reply(self, reply: str) -> None:
        self._reply = reply
        self._publish_state()

    def _publish_state(self) -> None:
        with self._publish_lock:
            state = {"name": self._name, "outcome": _shorten_reply(self._reply)}
            self._sink.publish({self._state_topic: json.dumps(state)})


def _shorten_reply(reply: str, max_length: int = _MAX_STATE_LENGTH) -> str:
    """Drop whole words to fit `reply` into `max_length`, so that no time is cut short."""
    if len(reply) <= max_length:
        return reply
    return textwrap.shorten(reply, max_length, placeholder=" …")
