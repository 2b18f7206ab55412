"""Describes a listener's entities to Home Assistant, through MQTT discovery."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from edge_asc.inference.detector_config import (
    DetectorOverrides,
    is_transient_sound,
    resolve_detector_configs,
)
from edge_asc.model.metadata import Metadata
from edge_asc.sinks.mqtt.identity import Identity
from edge_asc.sinks.mqtt.schema import DeviceInfo, DiscoveryPayload, OriginInfo, encode_payload
from edge_asc.utils.labels import GROUP_BY_SCENE, SILENCE, UNCERTAIN

_RESERVED_STATES = ("unknown", "unavailable")  # Home Assistant gives them to every entity
_DOORBELL = "doorbell"  # both a sound's name and the device class of its event entity
_ICON_BY_SOUND = {
    "alarm": "mdi:alarm-bell",
    "appliance": "mdi:blender",
    "baby": "mdi:baby-face-outline",
    "birds": "mdi:bird",
    "cat": "mdi:cat",
    "clapping": "mdi:hand-clap",
    "cough": "mdi:emoticon-sick-outline",
    "dishes": "mdi:silverware-fork-knife",
    "dog": "mdi:dog",
    "doorbell": "mdi:doorbell",
    "glass": "mdi:glass-fragile",
    "horn": "mdi:bugle",
    "knock": "mdi:door",
    "laughter": "mdi:emoticon-lol-outline",
    "loud": "mdi:volume-high",
    "music": "mdi:music",
    "rain": "mdi:weather-pouring",
    "scream": "mdi:account-alert",
    "siren": "mdi:car-emergency",
    "sneeze": "mdi:face-mask-outline",
    "snoring": "mdi:sleep",
    "speech": "mdi:account-voice",
    "thunder": "mdi:weather-lightning",
    "traffic": "mdi:car-multiple",
    "typing": "mdi:keyboard",
    "water": "mdi:water",
}
_DEFAULT_SOUND_ICON = "mdi:ear-hearing"


@dataclass(frozen=True, kw_only=True)
class Entity:
    """The part of an entity's configuration that does not depend on the listener's identity.

    Attributes:
        platform: The kind of entity in Home Assistant.
        key: Identifies the entity within the device.
        name: The displayed name. The default is `key`, capitalised.
        state_topic: The topic that the templates read. The default is the listener's state topic,
            and a button has none.
        command_topic: The topic on which Home Assistant publishes the user's input.
        value_template: A Jinja template that extracts the state from a payload.
        attributes_template: A Jinja template that extracts the attributes from a payload.
        max_length: The maximum length of a text field, in characters.
        icon: The name of a Material Design icon.
        device_class: Home Assistant's device class.
        options: The possible states of an enum sensor.
        unit: The unit of a numeric sensor, which is then a measurement shown as an integer.
        event_types: The values of `event_type` that an event entity accepts.
        is_always_available: Whether the entity stays usable while the listener is offline.
    """

    platform: Literal["sensor", "binary_sensor", "text", "button", "switch", "event"]
    key: str
    name: str | None = None
    state_topic: str | None = None
    command_topic: str | None = None
    value_template: str | None = None
    attributes_template: str | None = None
    max_length: int | None = None
    icon: str | None = None
    device_class: str | None = None
    options: list[str] | None = None
    unit: str | None = None
    event_types: list[str] | None = None
    is_always_available: bool = False


def format_scene_state(scene: str) -> str:
    """Return the sensor state for a scene, with a suffix if Home Assistant reserves its label.

    Labels contain no spaces, so the result cannot collide with another label.
    """
    return f"{scene} (place)" if scene in _RESERVED_STATES else scene


def format_template(expression: str) -> str:
    """Return a Jinja template that prints `expression`."""
    return "{{ " + expression + " }}"


def build_model_entities(
    metadata: Metadata, overrides: DetectorOverrides | None = None
) -> list[Entity]:
    """Return the sensors for a model: scene, confidence, levels, group and each enabled sound.

    Args:
        metadata: The model's metadata.
        overrides: The user's detector settings, which may disable sounds.
    """
    confidence_percent = "(value_json.confidence * 100) | round"
    entities = [
        _build_enum_sensor("scene", "mdi:map-marker-radius", metadata.labels),
        _build_numeric_sensor("confidence", confidence_percent, "mdi:gauge", "%"),
        _build_numeric_sensor("level", "value_json.level_db", "mdi:waveform", "dBFS"),
        _build_numeric_sensor("peak", "value_json.peak_db", "mdi:waveform", "dBFS"),
    ]
    if metadata.has_groups:
        groups = sorted(set(GROUP_BY_SCENE.values()))
        entities.append(_build_enum_sensor("group", "mdi:shape", groups))
    for sound in resolve_detector_configs(metadata, overrides):
        entities.append(_build_sound_sensor(sound))
    return entities


def build_onset_entities(
    identity: Identity, metadata: Metadata, overrides: DetectorOverrides | None = None
) -> dict[str, Entity]:
    """Return an event entity for each enabled transient sound, by sound.

    Args:
        identity: The listener's topics.
        metadata: The model's metadata.
        overrides: The user's detector settings, which may disable sounds.
    """
    return {
        sound: Entity(
            platform="event",
            key=f"event_{_encode_sound_key(sound)}",
            name=_format_sound_name(sound),
            state_topic=get_onset_topic(identity, sound),
            icon=_ICON_BY_SOUND.get(sound, _DEFAULT_SOUND_ICON),
            device_class=_DOORBELL if sound == _DOORBELL else None,
            event_types=[get_onset_event_type(sound)],
        )
        for sound in resolve_detector_configs(metadata, overrides)
        if is_transient_sound(metadata, sound)
    }


def get_onset_topic(identity: Identity, sound: str) -> str:
    """Return the topic on which the onsets of a transient sound are published."""
    return identity.get_topic(f"event/{_encode_sound_key(sound)}")


def get_onset_event_type(sound: str) -> str:
    """Return the `event_type` of a sound's onsets. Home Assistant requires "ring" of a doorbell."""
    return "ring" if sound == _DOORBELL else "detected"


def build_discovery_messages(identity: Identity, entities: Iterable[Entity]) -> dict[str, str]:
    """Return the JSON discovery payload of each entity, by topic."""
    software_version = version("edge-asc")
    device = DeviceInfo(
        identifiers=[identity.node_id],
        name=identity.name,
        model="edge-asc",
        sw_version=software_version,
    )
    origin = OriginInfo(name="edge-asc", sw_version=software_version)
    availability_topic = identity.get_topic("availability")
    messages = {}
    for entity in entities:
        state_topic = entity.state_topic or identity.get_topic("state")
        payload = DiscoveryPayload(
            name=entity.name or entity.key.capitalize(),
            unique_id=f"{identity.node_id}_{entity.key}",
            state_topic=None if entity.platform == "button" else state_topic,
            availability_topic=None if entity.is_always_available else availability_topic,
            device=device,
            origin=origin,
            command_topic=entity.command_topic,
            value_template=entity.value_template,
            max_length=entity.max_length,
            icon=entity.icon,
            device_class=entity.device_class,
            options=entity.options,
            event_types=entity.event_types,
            state_class="measurement" if entity.unit else None,
            unit_of_measurement=entity.unit,
            suggested_display_precision=0 if entity.unit else None,
            json_attributes_template=entity.attributes_template,
            json_attributes_topic=state_topic if entity.attributes_template else None,
        )
        topic = identity.get_discovery_topic(entity.platform, entity.key)
        messages[topic] = encode_payload(payload)
    return messages


def _build_enum_sensor(key: str, icon: str, labels: Sequence[str]) -> Entity:
    states = [format_scene_state(label) for label in labels]
    return Entity(
        platform="sensor",
        key=key,
        value_template=format_template(f"value_json.{key}"),
        icon=icon,
        device_class="enum",
        # Home Assistant discards a state that is not among the options.
        options=[*states, UNCERTAIN, SILENCE],
    )


def _build_numeric_sensor(key: str, expression: str, icon: str, unit: str) -> Entity:
    return Entity(
        platform="sensor", key=key, value_template=format_template(expression), icon=icon, unit=unit
    )


def _encode_sound_key(sound: str) -> str:
    """Return `sound` if it has only a-z, 0-9 and _, and otherwise "-" and its UTF-8 in hex."""
    # A discovery topic allows only these characters and "-", so other names are hex-encoded.
    return sound if re.fullmatch("[a-z0-9_]+", sound) else f"-{sound.encode().hex()}"


def _format_sound_name(sound: str) -> str:
    """Convert a label such as `door_bell` to the display name `Door bell`."""
    return sound.replace("_", " ").capitalize()


def _build_sound_sensor(sound: str) -> Entity:
    quoted_sound = json.dumps(sound, ensure_ascii=False)
    state = (
        f"'ON' if {quoted_sound} in value_json.sounds "
        f"else 'None' if {quoted_sound} in value_json.get('sounds_unknown', []) else 'OFF'"
    )
    onset_probability = f"value_json.onset_probabilities.get({quoted_sound})"
    return Entity(
        platform="binary_sensor",
        key=f"sound_{_encode_sound_key(sound)}",
        name=_format_sound_name(sound),
        icon=_ICON_BY_SOUND.get(sound, _DEFAULT_SOUND_ICON),
        # Never "smoke" or "safety", which Home Assistant and voice assistants treat as an alarm.
        device_class="sound",
        value_template=format_template(state),
        attributes_template=format_template(f"{{'probability': {onset_probability}}} | tojson"),
    )
