"""The requests that the user interfaces build and pass to `api.submit_request`."""

from pathlib import Path
from typing import Literal, NamedTuple

MAX_NAME_LENGTH = 64
RECENT_AUDIO_SECONDS = 30.0  # What a request labels if it gives neither a start nor a duration.

# These values are also the last level of the MQTT command topics.
EnrollmentAction = Literal["teach", "sound", "not", "undo", "forget"]
SoundKind = Literal["brief", "lasting"]  # The user's terms for transient and stationary.


class EnrollmentRequest(NamedTuple):
    """A request from `label` or the MQTT controls. `ipc` sends the fields in this order.

    Attributes:
        action: "teach" enrolls a scene, or adds to a custom sound that already has the name.
            "sound" enrolls a sound, and "not" a counterexample of one. "undo" removes the newest
            live enrollment, and "forget" all enrollments of one label.
        name: The label as the user typed it. "undo" ignores it.
        start_time: When the audio starts, in a form that `clock.resolve_time_range` accepts, such
            as "14:10". Empty selects the most recent audio.
        duration_seconds: Length of the audio, or 0 for the default.
        sound_kind: The kind of the sound, or None to infer it from the audio.
    """

    action: EnrollmentAction
    name: str = ""
    start_time: str = ""
    duration_seconds: float = 0.0
    sound_kind: SoundKind | None = None

    @property
    def needs_audio(self) -> bool:
        """Whether the request labels audio, which only a running listener has."""
        return self.action not in ("undo", "forget")


class DatasetRequest(NamedTuple):
    """A request from `teach` to enroll every label of a dataset.

    Attributes:
        dataset_path: The labelled recordings.
        base_model_path: The model to start from. None selects the output file if that is a
            custom model whose scenes are kept, and otherwise the bundled model.
        keep_scenes: Whether the result also has the scenes of the base model.
        as_sounds: Whether the labels are sounds instead of scenes. This implies `keep_scenes`.
        force: Whether to overwrite the output even if that loses edits or enrollments.
        sound_kind: The kind of every sound in the dataset, or None to infer each from its audio.
    """

    dataset_path: Path
    base_model_path: Path | None = None
    keep_scenes: bool = False
    as_sounds: bool = False
    force: bool = False
    sound_kind: SoundKind | None = None
