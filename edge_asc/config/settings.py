"""The settings of `listen`, grouped by what they configure. Other commands use single groups.

Each group's `from_options` takes a mapping from option names, which are also the config keys, to
converted values. It ignores other names, and uses defaults for missing ones. No `repr` contains a
value that may hold a password.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from edge_asc.audio.sources.events import AudioSource
from edge_asc.audio.sources.inputs import is_live_input, open_input
from edge_asc.audio.sources.microphone import Microphone
from edge_asc.audio.urls import is_url
from edge_asc.config.schema import SOUNDS_KEY
from edge_asc.inference.classifier import Classifier
from edge_asc.inference.detector_config import LOUD
from edge_asc.model.loading import load_scorer
from edge_asc.utils.errors import EdgeAscError, log_warning

if TYPE_CHECKING:
    from edge_asc.sinks.mqtt.broker import Broker


@dataclass(frozen=True)
class SourceSettings:
    """Where the audio comes from: a microphone, unless `input` or `demo` is set.

    Attributes:
        device: Part of a microphone's name, or None for the default microphone.
        channel: The index of the only channel to use, or None to average the working channels.
        sample_rate: The rate in Hz of raw input, or the rate to request from the microphone.
        channel_count: The channel count of raw input, or the count to request.
        input: A file path, a URL, or "-" for standard input.
        input_password: The password of the stream that `input` names.
        demo: Whether to use the synthetic demo soundscape.
        wait: Whether to wait for a microphone or a stream that is unavailable at the start.
    """

    device: str | None = None
    channel: int | None = None
    sample_rate: int | None = None
    channel_count: int | None = None
    input: str | None = field(default=None, repr=False)
    input_password: str | None = field(default=None, repr=False)
    demo: bool = False
    wait: bool = False

    def __post_init__(self) -> None:
        selected_sources = [source for source in (self.device, self.input, self.demo) if source]
        if len(selected_sources) > 1:
            raise EdgeAscError("--device, --input and --demo each name the source", "give one")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from option values, by option name."""
        return cls(
            device=options.get("device"),
            channel=options.get("channel"),
            sample_rate=options.get("rate"),
            channel_count=options.get("channels"),
            input=options.get("input"),
            input_password=options.get("input_password"),
            demo=options.get("demo", cls.demo),
            wait=options.get("wait", cls.wait),
        )

    @property
    def is_live(self) -> bool:
        """Whether the source is a microphone, a stream or a pipe, and not a file or the demo."""
        return is_live_input(self.input) if self.input else not self.demo

    @property
    def can_reopen(self) -> bool:
        """Whether the source can be closed and opened again: a microphone or a network stream."""
        return is_url(self.input) if self.input else not self.demo

    def create_microphone(self) -> Microphone:
        """Return the configured microphone, without opening it."""
        return Microphone(
            self.device, self.sample_rate, self.channel_count, self.channel, self.wait
        )

    def open_source(self, paced: bool = False, microphone: Microphone | None = None) -> AudioSource:
        """Open the configured source.

        Args:
            paced: Whether a file or the demo plays in real time instead of at full speed.
            microphone: A microphone from `create_microphone` to reuse, if the source is one.

        Returns:
            A generator of source events. Closing it releases the device or the connection.
        """
        if self.demo:
            from edge_asc.audio.sources.demo import open_demo_source

            return open_demo_source(paced)
        if not self.input:
            return iter(microphone or self.create_microphone())
        return open_input(
            self.input,
            rate=self.sample_rate,
            channels=self.channel_count,
            password=self.input_password,
            wait=self.wait,
            paced=paced,
        )


@dataclass(frozen=True)
class ModelSettings:
    """Which model runs, and how its scores become decisions.

    Attributes:
        model_paths: The model files: none for the bundled model, or several for an ensemble.
        vote: How an ensemble combines its members' predictions.
        correction_path: A microphone correction file.
        thread_count: The number of inference threads.
        scene_threshold: The probability below which the scene is `uncertain`, or None for the
            model's own threshold.
        sound_overrides: Detector settings by sound, then by key.
        smoothing: Whether live scene decisions are smoothed over time.
        learn_path: The custom model that live enrollment updates.
        allow_unknown_sounds: Whether an override for a sound that the model lacks is a warning
            instead of an error.
    """

    model_paths: tuple[Path, ...] = ()
    vote: Literal["mean", "weighted"] = "mean"
    correction_path: Path | None = None
    thread_count: int = 1
    scene_threshold: float | None = None
    sound_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    smoothing: bool = True
    learn_path: Path | None = None
    allow_unknown_sounds: bool = False

    def __post_init__(self) -> None:
        if self.learn_path and len(self.model_paths) > 1:
            raise EdgeAscError("--learn cannot teach an ensemble", "give one --model")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from option values, by option name.

        A later `threshold` overrides an earlier one, and the threshold in a sound's table.
        """
        scene_threshold = None
        sound_tables = options.get(SOUNDS_KEY, {})
        sound_overrides = {sound: dict(table) for sound, table in sound_tables.items()}
        for threshold in options.get("threshold", ()):
            if threshold.sound is None:
                scene_threshold = threshold.value
            else:
                sound_overrides.setdefault(threshold.sound, {})["threshold"] = threshold.value
        return cls(
            model_paths=options.get("model", cls.model_paths),
            vote=options.get("vote", cls.vote),
            correction_path=options.get("correction"),
            thread_count=options.get("threads", cls.thread_count),
            scene_threshold=scene_threshold,
            sound_overrides=sound_overrides,
            smoothing=options.get("smoothing", cls.smoothing),
            learn_path=options.get("learn"),
            # The sound may be enrolled later, or be in a `learn` file that the demo ignores.
            allow_unknown_sounds=bool(options.get("learn") or options.get("demo")),
        )

    def load_classifier(self) -> Classifier:
        """Load the model at `learn_path` if that file exists, and otherwise `model_paths`.

        Raises:
            EdgeAscError: If a file cannot be loaded, or `sound_overrides` is invalid.
        """
        paths = self.model_paths
        if self.learn_path and self.learn_path.exists():
            paths = (self.learn_path,)
        classifier = Classifier(
            load_scorer(paths, self.vote, self.thread_count),
            correction=self.correction_path,
            threshold=self.scene_threshold,
            sounds=self.sound_overrides,
        )
        if classifier.unknown_sounds:
            unknown_sounds = ", ".join(classifier.unknown_sounds)
            cause = f"there are settings for {unknown_sounds}, which the model lacks"
            if not self.allow_unknown_sounds:
                known_sounds = ", ".join([*classifier.metadata.sounds, LOUD])
                raise EdgeAscError(cause, f"it has {known_sounds}")
            log_warning(f"{cause} so far")
        return classifier


@dataclass(frozen=True)
class ScheduleSettings:
    """When the listener decides. By default it decides continuously, once per segment.

    Attributes:
        once: Whether to make one decision and exit.
        period_seconds: The interval between periodic decisions.
    """

    once: bool = False
    period_seconds: int | None = None

    def __post_init__(self) -> None:
        if self.once and self.period_seconds:
            raise EdgeAscError("--once and --every each set the schedule", "give one")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from option values, by option name."""
        return cls(once=options.get("once", cls.once), period_seconds=options.get("every"))

    @property
    def is_windowed(self) -> bool:
        """Whether each decision covers a separate window of audio."""
        return self.once or bool(self.period_seconds)


@dataclass(frozen=True)
class OutputSettings:
    """The local outputs of the listener.

    Attributes:
        as_json: Whether to print JSON lines instead of text.
        changes_only: Whether to print only changes of the scene, the group or a sound.
        scene_command: The command to run when the scene or the group changes.
        sound_command: The command to run when a sound event starts or ends.
        log_path: The history log to append to.
    """

    as_json: bool = False
    changes_only: bool = False
    scene_command: str | None = field(default=None, repr=False)
    sound_command: str | None = field(default=None, repr=False)
    log_path: Path | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from option values, by option name."""
        return cls(
            as_json=options.get("json", cls.as_json),
            changes_only=options.get("changes", cls.changes_only),
            scene_command=options.get("on_change"),
            sound_command=options.get("on_sound"),
            log_path=options.get("log"),
        )


@dataclass(frozen=True)
class MqttSettings:
    """The MQTT broker that the listener publishes to.

    Attributes:
        url: The broker's URL, or None to disable MQTT.
        device_name: The device's name in Home Assistant, or None for the host name.
        ca_path: The PEM certificate of the authority that signed the broker's certificate.
        password: The password from the config file. EDGE_ASC_MQTT_PASSWORD overrides it.
    """

    url: str | None = field(default=None, repr=False)
    device_name: str | None = None
    ca_path: Path | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from option values, by option name."""
        return cls(
            url=options.get("mqtt"),
            device_name=options.get("mqtt_name"),
            ca_path=options.get("mqtt_ca"),
            password=options.get("mqtt_password"),
        )

    def create_broker(self) -> "Broker | None":
        """Return the broker's address and credentials, or None if MQTT is disabled.

        Raises:
            EdgeAscError: If the settings are invalid, or the `mqtt` extra is not installed.
        """
        if not self.url:
            return None
        from edge_asc.sinks.mqtt.broker import Broker

        password = os.environ.get("EDGE_ASC_MQTT_PASSWORD") or self.password
        return Broker.from_url(self.url, password, self.ca_path)


@dataclass(frozen=True)
class Settings:
    """Every group of settings of a listener."""

    source: SourceSettings = field(default_factory=SourceSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    outputs: OutputSettings = field(default_factory=OutputSettings)
    mqtt: MqttSettings = field(default_factory=MqttSettings)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build every group from option values, by option name.

        Raises:
            EdgeAscError: If two options conflict.
        """
        return cls(
            source=SourceSettings.from_options(options),
            schedule=ScheduleSettings.from_options(options),
            model=ModelSettings.from_options(options),
            outputs=OutputSettings.from_options(options),
            mqtt=MqttSettings.from_options(options),
        )
