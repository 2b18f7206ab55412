"""The settings of the event detectors: their defaults, validation and precedence."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_type_hints

from msgspec import Meta

from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import DetectorSettings
from edge_asc.model.validation import Probability, validate_setting
from edge_asc.utils.errors import EdgeAscError

# The built-in detector of a sudden rise in level. Its score and threshold are not probabilities,
# but decibels above the background's median peak.
LOUD = "loud"

# Unvalidated user settings, by sound name and then by field of DetectorConfig.
DetectorOverrides = Mapping[str, Mapping[str, Any]]

_Duration = Annotated[float, Meta(ge=0, le=86_400, extra={"expected": "seconds from 0 to 86400"})]
_LevelDbfs = Annotated[float, Meta(le=0, extra={"expected": "dBFS up to 0, such as -60"})]
_Flag = Annotated[bool, Meta(extra={"expected": "true or false"})]
_LoudThreshold = Annotated[
    float, Meta(ge=1, le=140, extra={"expected": "decibels above the background, such as 25"})
]


class DetectorConfig(NamedTuple):
    """The settings of one event detector.

    The fields are the keys of a `[sounds.NAME]` table. Their annotations validate the user's
    values, and their descriptions are written for the manual.
    """

    threshold: Annotated[
        Probability,
        Meta(
            description="The probability, from 0 to 1, at which the sound is detected. For `loud`, "
            "it is the rise above the background level, from 1 to 140 dB."
        ),
    ]
    min_level_db: Annotated[
        _LevelDbfs,
        Meta(description="The sound is ignored in a segment whose peak is below this many dBFS."),
    ] = FLOOR_DBFS
    min_seconds: Annotated[
        _Duration,
        Meta(description="The sensor turns on once the sound is detected for this many seconds."),
    ] = 0.0
    hold_seconds: Annotated[
        _Duration,
        Meta(description="The sensor turns off once the sound is absent for this many seconds."),
    ] = 30.0
    enabled: Annotated[
        _Flag,
        Meta(description="If this is false, the sound has a probability but no sensor."),
    ] = True
    mean_seconds: Annotated[
        _Duration,
        Meta(
            description="The probability is averaged over this many seconds before it is compared "
            "with the threshold. With 0, each segment is compared alone."
        ),
    ] = 0.0
    release: Annotated[
        Probability,
        Meta(
            description="While the sensor is on, the threshold is multiplied by this number from 0 "
            "to 1, so that a dip in the probability does not turn it off."
        ),
    ] = 1.0


# Most false positives last one segment, which `min_seconds` rejects. Each `hold_seconds` covers
# most pauses of its sound. A pause shorter than that does not reset the count of `min_seconds`.
_DEFAULT_SETTINGS: dict[str, DetectorSettings] = {
    "speech": {"min_seconds": 4, "hold_seconds": 60},
    "music": {"min_seconds": 4, "hold_seconds": 60},
    "appliance": {"min_seconds": 4},
    "birds": {"min_seconds": 4},
    "water": {"min_seconds": 4, "hold_seconds": 20},
    "alarm": {"min_seconds": 4},
    "siren": {"min_seconds": 4},
    "baby": {"min_seconds": 4},
    "snoring": {"min_seconds": 4, "hold_seconds": 60},
    "rain": {"min_seconds": 4, "hold_seconds": 60},
    "dishes": {"min_seconds": 4},
    "traffic": {"hold_seconds": 60},
    "doorbell": {"hold_seconds": 10},
    "knock": {"hold_seconds": 10},
    "glass": {"hold_seconds": 10},
    "cough": {"hold_seconds": 10},
    "sneeze": {"hold_seconds": 10},
    "scream": {"hold_seconds": 10},
    "horn": {"hold_seconds": 10},
    "clapping": {"hold_seconds": 10},
    LOUD: {"hold_seconds": 10},
}
_TRANSIENT_SOUNDS = frozenset(
    {"cat", "clapping", "cough", "dog", "doorbell", "glass", "horn", "knock", "scream", "sneeze"}
)
_DEFAULT_LOUD_THRESHOLD_DB = 25.0


def is_transient_sound(metadata: Metadata, name: str) -> bool:
    """Return True if a sound is brief, like a knock. A custom sound's own kind takes precedence."""
    if name in metadata.custom_sounds:
        return not metadata.custom_sounds[name].is_stationary
    return name == LOUD or name in _TRANSIENT_SOUNDS


def resolve_detector_configs(
    metadata: Metadata, overrides: DetectorOverrides | None = None
) -> dict[str, DetectorConfig]:
    """Combine the user's settings with the model's, or with the defaults where it has none.

    Args:
        metadata: The metadata of the model.
        overrides: The user's settings. Those of sounds that the model lacks are only validated.

    Returns:
        The config of each enabled detector: the model's sounds in order, followed by LOUD.

    Raises:
        EdgeAscError: If an override has an unknown key or an invalid value.
    """
    overrides = overrides or {}
    for name, user_settings in overrides.items():
        _validate_user_settings(name, user_settings)
    configs = {}
    for name in (*metadata.sounds, LOUD):
        threshold = metadata.sounds.get(name, _DEFAULT_LOUD_THRESHOLD_DB)
        default_settings = {} if name in metadata.custom_sounds else _DEFAULT_SETTINGS.get(name, {})
        model_settings = metadata.detector_settings.get(name, default_settings)
        settings: dict[str, Any] = {
            "threshold": threshold,
            **model_settings,
            **overrides.get(name, {}),
        }
        config = DetectorConfig(**settings)
        if config.enabled:
            configs[name] = config
    return configs


def _validate_user_settings(name: str, settings: object) -> None:
    if not isinstance(settings, Mapping):
        raise EdgeAscError(f"sounds.{name} is {settings!r}", "use a table of settings")
    constraints = get_type_hints(DetectorConfig, include_extras=True)
    if name == LOUD:
        constraints["threshold"] = _LoudThreshold
    for key, value in settings.items():
        if key not in constraints:
            valid_keys = ", ".join(constraints)
            raise EdgeAscError(f"sounds.{name}.{key} is not a setting", f"use {valid_keys}")
        validate_setting(f"sounds.{name}.{key}", value, constraints[key])
