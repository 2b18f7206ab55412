"""The schemas of the MQTT payloads: the listener's state, and Home Assistant's discovery.

Users' automations and Home Assistant read these keys, so they must not change.
"""

import json

import msgspec


class StatePayload(msgspec.Struct, kw_only=True):
    """The payload of `edge-asc/ID/state`. The discovery templates read its keys.

    Attributes:
        scene: The scene, as `format_scene_state` gives it.
        group: The scene's group, or None if the model has no groups.
        confidence: The scene's probability, from 0 to 1.
        level_db: The RMS level in dBFS.
        peak_db: The highest peak level since the previous payload, in dBFS.
        unfamiliar: Whether the audio is unlike every enrolled scene.
        sounds_on: The sounds whose detectors are on, sorted.
        onset_probabilities: For each current event, the sound's probability at its start.
        timestamp: The Unix time of capture.
        sounds_unknown: The sounds whose detectors are neither on nor off yet, sorted.
    """

    scene: str
    group: str | None
    confidence: float
    level_db: float
    peak_db: float
    unfamiliar: bool
    sounds_on: list[str] = msgspec.field(name="sounds")
    onset_probabilities: dict[str, float]
    timestamp: float = msgspec.field(name="time")
    sounds_unknown: list[str]


class OnsetPayload(msgspec.Struct, kw_only=True):
    """The payload of `edge-asc/ID/event/KEY`, sent for each onset of a transient sound.

    Attributes:
        event_type: "ring" for the doorbell, as Home Assistant requires, and otherwise "detected".
        sound: The name of the sound.
        timestamp: The Unix time of the decision that reported the onset.
    """

    event_type: str
    sound: str
    timestamp: float = msgspec.field(name="time")


class DeviceInfo(msgspec.Struct, kw_only=True):
    """The device under which Home Assistant groups a listener's entities."""

    identifiers: list[str]
    name: str
    model: str
    sw_version: str


class OriginInfo(msgspec.Struct, kw_only=True):
    """The program that published a discovery message."""

    name: str
    sw_version: str


class DiscoveryPayload(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The configuration of one entity, with the keys of Home Assistant's MQTT discovery.

    A field that is None is omitted.
    """

    name: str
    unique_id: str
    state_topic: str | None = None
    availability_topic: str | None = None
    device: DeviceInfo
    origin: OriginInfo
    command_topic: str | None = None
    value_template: str | None = None
    max_length: int | None = msgspec.field(default=None, name="max")
    icon: str | None = None
    device_class: str | None = None
    options: list[str] | None = None
    event_types: list[str] | None = None
    state_class: str | None = None
    unit_of_measurement: str | None = None
    suggested_display_precision: int | None = None
    json_attributes_template: str | None = None
    json_attributes_topic: str | None = None


def encode_payload(payload: msgspec.Struct) -> str:
    """Return a payload as JSON text that contains only ASCII characters."""
    return json.dumps(msgspec.to_builtins(payload))
