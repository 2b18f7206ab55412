"""The schemas of the listener's machine-readable outputs: JSON lines and hook variables.

Users' programs read these names, so they must not change. sinks/mqtt has the MQTT schemas.
"""

import msgspec
from msgspec import UNSET, UnsetType

from edge_asc.inference.decision import Decision


class DecisionRecord(msgspec.Struct, kw_only=True):
    """One line of `listen --json`, and the decision's part of a line of `classify --json`.

    An UNSET field is omitted. The fields that are not listed are those of `Decision`, rounded.

    Attributes:
        timestamp: The Unix time of capture. `classify` omits it.
        synthetic: True for the demo, and otherwise omitted.
        sounds_unknown: Omitted if there are none.
        interrupted: "gap" or "stopped" on the line that ends the open events, with `--changes`.
    """

    timestamp: float | UnsetType = msgspec.field(default=UNSET, name="time")
    synthetic: bool | UnsetType = UNSET
    scene: str
    confidence: float
    group: str | None
    level_db: float
    seconds: float
    probabilities: dict[str, float]
    unfamiliar: bool
    sounds: list[str]
    sound_probabilities: dict[str, float]
    sounds_on: list[str]
    peak_db: float
    sounds_unknown: tuple[str, ...] | UnsetType = UNSET
    interrupted: str | UnsetType = UNSET

    @classmethod
    def from_decision(
        cls, decision: Decision, timestamp: float | None = None, synthetic: bool = False
    ) -> "DecisionRecord":
        """Build the record of a decision, with its numbers rounded for printing."""
        return cls(
            timestamp=UNSET if timestamp is None else round_float(timestamp, 3),
            synthetic=True if synthetic else UNSET,
            scene=decision.scene,
            confidence=round_float(decision.confidence, 6),
            group=decision.group,
            level_db=round_float(decision.level_db, 1),
            seconds=round_float(decision.seconds, 3),
            probabilities=_round_probabilities(decision.probabilities),
            unfamiliar=decision.unfamiliar,
            sounds=decision.sounds,
            sound_probabilities=_round_probabilities(decision.sound_probabilities),
            sounds_on=decision.sounds_on,
            peak_db=round_float(decision.peak_db, 1),
            sounds_unknown=decision.sounds_unknown or UNSET,
        )


class HookVariables(msgspec.Struct, kw_only=True, rename=lambda name: f"EDGE_ASC_{name.upper()}"):
    """The environment variables of every hook command. The field `x` becomes `EDGE_ASC_X`.

    Attributes:
        scene: A label, `uncertain` or `silence`.
        group: The scene's group, or empty if the model has no groups.
        confidence: The scene's probability, from 0 to 1.
        sounds: The sounds detected in this decision, separated by spaces.
        level_db: The RMS level in dBFS.
        time: The Unix time of capture.
        seconds: The duration of the audio processed so far.
        synthetic: "1" for the demo, and otherwise empty.
        previous_scene: For `--on-change` only: the scene before, or empty at the first decision.
        previous_group: The same for the group.
        sound: For `--on-sound` only, like the rest: the sound's name.
        state: "on" or "off".
        reason: For "off", the event's `end_reason`. It is empty for "on".
        duration: The event's duration so far, in seconds.
        peak_db: The event's peak level in dBFS.
    """

    scene: str
    group: str
    confidence: str
    sounds: str
    level_db: str
    time: str
    seconds: str
    synthetic: str
    previous_scene: str | UnsetType = UNSET
    previous_group: str | UnsetType = UNSET
    sound: str | UnsetType = UNSET
    state: str | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    duration: str | UnsetType = UNSET
    peak_db: str | UnsetType = UNSET

    @classmethod
    def from_decision(
        cls, decision: Decision, timestamp: float, synthetic: bool
    ) -> "HookVariables":
        """Build the variables that both hooks receive."""
        return cls(
            scene=decision.scene,
            group=decision.group or "",
            confidence=f"{decision.confidence:.3f}",
            sounds=" ".join(decision.sounds),
            level_db=f"{decision.level_db:.1f}",
            time=f"{timestamp:.3f}",
            seconds=f"{decision.seconds:.3f}",
            synthetic="1" if synthetic else "",
        )


def round_float(value: float, digits: int) -> float:
    """Round to a built-in float. msgspec does not encode NumPy's scalars."""
    return float(round(value, digits))


def _round_probabilities(probabilities: dict[str, float]) -> dict[str, float]:
    return {name: round_float(probability, 6) for name, probability in probabilities.items()}
