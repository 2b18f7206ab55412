"""The sink that publishes decisions over MQTT, as sensors that Home Assistant discovers."""

import threading
from collections.abc import Sequence
from time import monotonic
from typing import Self

from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.inference.decision import Decision
from edge_asc.inference.detector_config import DetectorOverrides
from edge_asc.model.metadata import Metadata
from edge_asc.sinks.base import Sink
from edge_asc.sinks.mqtt.broker import Broker
from edge_asc.sinks.mqtt.client import OFFLINE, ONLINE, Message, MqttClient
from edge_asc.sinks.mqtt.discovery import (
    build_discovery_messages,
    build_model_entities,
    build_onset_entities,
    format_scene_state,
    get_onset_event_type,
    get_onset_topic,
)
from edge_asc.sinks.mqtt.identity import Identity
from edge_asc.sinks.mqtt.schema import OnsetPayload, StatePayload, encode_payload
from edge_asc.sinks.schema import round_float
from edge_asc.utils.labels import SILENCE, UNCERTAIN

HEARTBEAT_SECONDS = 60.0


class MqttSink(Sink):
    """Publishes the state when the scene, the group or a detector changes, and at each heartbeat.

    No method blocks on the broker. Connection failures are logged, and never raised.

    Attributes:
        identity: The listener's ID and topics.
        client: The connection to the broker. Subscribe before entering the sink.
    """

    def __init__(
        self,
        broker: Broker,
        identity: Identity,
        metadata: Metadata,
        period_seconds: float = 0.0,
        accepts_commands: bool = False,
        overrides: DetectorOverrides | None = None,
    ) -> None:
        """Create the sink. It connects when it is entered.

        Args:
            broker: The broker to publish to.
            identity: The listener's ID and topics.
            metadata: The model whose sensors are announced.
            period_seconds: The value of `--every`, or 0. With one, every decision is published.
            accepts_commands: Whether enrollment commands will be subscribed to. That needs MQTT 5.
            overrides: The user's detector settings, which may disable sounds.

        Raises:
            EdgeAscError: If the broker's credentials or certificate file are invalid.
        """
        self.identity = identity
        self.client = MqttClient(broker, identity, use_mqtt5=accepts_commands)
        self.client.subscribe("homeassistant/status", self._on_home_assistant_status)
        self.client.subscribe(identity.get_discovery_topic("+", "+"), self._on_discovery_message)
        self._period_seconds = period_seconds
        self._overrides = overrides
        self._lock = threading.RLock()  # enrollment publishes from other threads
        self._payloads: dict[str, str] = {}
        self._availability = OFFLINE
        self._model_topics: list[str] = []  # the discovery topics that depend on the model
        self._announced_scenes: set[str] = set()  # as `format_scene_state` gives them
        self._onset_counts: dict[str, int] = {}  # published so far, by transient sound
        self._state_payload: StatePayload | None = None
        # The scene, the group, and the sounds that are on and unknown.
        self._published_state: tuple[str, str | None, list[str], tuple[str, ...]] | None = None
        self._heartbeat_due_at = 0.0
        self._peak_db = FLOOR_DBFS  # since the last published state
        self.announce_model(metadata)

    def __enter__(self) -> Self:
        self.client.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def announce_model(self, metadata: Metadata) -> None:
        """Publish a model's discovery messages, and delete those that it lacks. Thread-safe."""
        onset_entities = build_onset_entities(self.identity, metadata, self._overrides)
        entities = [*build_model_entities(metadata, self._overrides), *onset_entities.values()]
        messages = build_discovery_messages(self.identity, entities)
        with self._lock:
            self._announced_scenes = {*map(format_scene_state, metadata.labels), UNCERTAIN, SILENCE}
            self._onset_counts = {
                sound: self._onset_counts.get(sound, 0) for sound in onset_entities
            }
            # Home Assistant raises an error if a sensor's state is not among its new options.
            if self._state_payload and self._state_payload.scene not in self._announced_scenes:
                self.publish(self._encode_state(self._state_payload), urgent=True)
                self._published_state = None
            self.publish(dict.fromkeys(self._model_topics, "") | messages)
            self._model_topics = list(messages)

    def publish(
        self,
        payloads: dict[str, str],
        availability: str | None = None,
        urgent: bool = False,
        unretained_messages: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Publish retained messages, now and after each reconnection. It is thread-safe.

        Args:
            payloads: The new payload of each topic. An empty one deletes the retained message.
            availability: ONLINE or OFFLINE, or None to keep the current value.
            urgent: Whether the messages are sent even if newer ones replace them at once.
            unretained_messages: (topic, payload) pairs that are sent only now, or not at all.
        """
        with self._lock:
            self._payloads |= payloads
            self._availability = availability or self._availability
            # Availability is sent last, so that the sensors never come online with an old scene.
            # It expires when heartbeats stop, which a hung listener could not report itself.
            self.client.set_messages(
                self._payloads | {self.identity.get_topic("availability"): self._availability},
                lifetime_seconds=2 * HEARTBEAT_SECONDS + self._period_seconds,
                urgent=urgent,
                unretained_messages=unretained_messages,
            )

    def on_decision(self, decision: Decision, timestamp: float) -> None:
        """Publish the state if it has changed or a heartbeat is due, and each new onset."""
        now = monotonic()
        sounds_on = sorted(decision.sounds_on)
        state = (decision.scene, decision.group, sounds_on, decision.sounds_unknown)
        self._peak_db = max(self._peak_db, decision.peak_db)
        is_due = self._period_seconds or now >= self._heartbeat_due_at
        onsets = self._build_onset_messages(decision, timestamp) if decision.events else []
        if state == self._published_state and not (is_due or onsets):
            return
        payload = StatePayload(
            scene=format_scene_state(decision.scene),
            group=decision.group,
            confidence=round_float(decision.confidence, 3),
            level_db=round_float(decision.level_db, 1),
            peak_db=round_float(self._peak_db, 1),
            unfamiliar=decision.unfamiliar,
            sounds_on=sounds_on,
            onset_probabilities={
                event.sound: round_float(event.probability, 3) for event in decision.events
            },
            timestamp=round_float(timestamp, 3),
            sounds_unknown=sorted(decision.sounds_unknown),
        )
        self._published_state = state
        self._heartbeat_due_at = now + HEARTBEAT_SECONDS
        self._peak_db = FLOOR_DBFS
        with self._lock:
            self.publish(
                self._encode_state(payload),
                availability=ONLINE,
                urgent=any(event.change for event in decision.events),
                unretained_messages=onsets,
            )

    def on_waiting(self, reason: str) -> None:
        """Mark the sensors as unavailable until the next decision."""
        self._published_state = None
        self.publish({}, availability=OFFLINE)

    def _encode_state(self, payload: StatePayload) -> dict[str, str]:
        """Store `payload` as the current state, and return its message. Hold the lock to call it.

        A scene that the announced model lacks becomes uncertain.
        """
        if payload.scene not in self._announced_scenes:
            payload.scene = UNCERTAIN
            payload.confidence = 0.0
        self._state_payload = payload
        return {self.identity.get_topic("state"): encode_payload(payload)}

    def _build_onset_messages(self, decision: Decision, timestamp: float) -> list[tuple[str, str]]:
        """Return a (topic, payload) pair for each onset of a transient sound that is new."""
        messages: list[tuple[str, str]] = []
        with self._lock:
            for event in decision.events:
                if event.sound not in self._onset_counts:
                    continue
                published_count = 0 if event.change == "on" else self._onset_counts[event.sound]
                self._onset_counts[event.sound] = event.onset_count
                for _ in range(published_count, event.onset_count):
                    payload = OnsetPayload(
                        event_type=get_onset_event_type(event.sound),
                        sound=event.sound,
                        timestamp=round_float(timestamp, 3),
                    )
                    topic = get_onset_topic(self.identity, event.sound)
                    messages.append((topic, encode_payload(payload)))
        return messages

    def _on_home_assistant_status(self, message: Message) -> None:
        """Publish every message again when Home Assistant comes online."""
        if message.payload == b"online":  # Home Assistant has restarted
            self.client.republish_all()

    def _on_discovery_message(self, message: Message) -> None:
        """Delete an entity that an earlier run announced, with another model or with --learn."""
        if message.retain and message.payload and message.topic not in self._payloads:
            self.client.delete_retained(message.topic)
