"""The enrollment in memory, and its conversion to the record in a model file.

A model file stores embeddings, and never audio or file names.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from more_itertools import map_reduce

from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip
from edge_asc.enrollment.features import compute_digest, compute_fingerprint
from edge_asc.model.metadata import Metadata
from edge_asc.model.records import (
    STORED_DTYPE,
    CustomSoundRecord,
    DetectorSettings,
    EnrollmentKind,
    EnrollmentRecord,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Enrollment:
    """The labelled features of one recording, or of a part of what a listener captured.

    Instances compare and hash by identity.

    Attributes:
        label: The custom scene or sound.
        features: Feature rows in time order, with shape (segments, embedding width + 2). There
            is at least one.
        signatures: The (segments, bands) spectral signatures of a sound or a counterexample, in
            dB. It is None for a scene, and for an enrollment from before format 4.
        recording_id: Enrollments that share this are held out together in cross-validation.
        fingerprint: A digest of the audio's features, so that the same audio is stored once.
        device: The recording device, or "" if it is unknown.
        is_live: Whether the audio came from a running listener.
        is_undoable: Whether `label --undo` may remove this enrollment.
        kind: "place" for a scene, "sound" for a sound, or "not" for a sound's counterexample.
        detector_settings: For a sound, the event detector settings that its audio suggests.
        fitted_sound: The sound as it was fitted when this was its newest enrollment. It is stored
            because the fit also used background audio, which is not.
        display_name: The recording's name, for reports. It is not stored, so that a shared model
            reveals no file names.
    """

    label: str
    features: np.ndarray
    signatures: np.ndarray | None = None
    recording_id: str
    fingerprint: str
    device: str = ""
    is_live: bool = False
    is_undoable: bool = False
    kind: EnrollmentKind = "place"
    detector_settings: DetectorSettings = field(default_factory=DetectorSettings)
    fitted_sound: CustomSoundRecord | None = None
    display_name: str = ""

    @property
    def is_scene(self) -> bool:
        """Whether this enrolls a scene, and not a sound or a counterexample."""
        return self.kind == "place"

    def select_segments(self, indices: np.ndarray) -> Self:
        """Return a copy with only some of the segments."""
        signatures = None if self.signatures is None else self.signatures[indices]
        return replace(self, features=self.features[indices], signatures=signatures)

    def to_record(self) -> EnrollmentRecord:
        """Return the record to store in a model file, with the features in float16."""
        return EnrollmentRecord(
            label=self.label,
            features=_encode_matrix(self.features),
            signatures=b"" if self.signatures is None else _encode_matrix(self.signatures),
            segment_count=len(self.features),
            recording_id=self.recording_id,
            fingerprint=self.fingerprint,
            device=self.device,
            is_live=self.is_live,
            is_undoable=self.is_undoable,
            kind=self.kind,
            detector_settings=self.detector_settings,
            fitted_sound=self.fitted_sound,
        )

    @classmethod
    def from_record(cls, record: EnrollmentRecord) -> Self:
        """Return the enrollment that a stored record holds, with the features in float32."""
        row_count = record.segment_count
        return cls(
            label=record.label,
            features=_decode_matrix(record.features, row_count),
            signatures=_decode_matrix(record.signatures, row_count) if record.signatures else None,
            recording_id=record.recording_id,
            fingerprint=record.fingerprint,
            device=record.device,
            is_live=record.is_live,
            is_undoable=record.is_undoable,
            kind=record.kind,
            detector_settings=record.detector_settings,
            fitted_sound=record.fitted_sound,
        )


def create_scene_enrollment(label: str, rows: np.ndarray) -> Enrollment:
    """Return a scene enrollment of all of `rows`, which counts as a recording of its own.

    Args:
        label: The custom scene.
        rows: Enrollment rows, with shape (segments,).
    """
    fingerprint = compute_fingerprint(rows)
    return Enrollment(
        label=label,
        features=rows["features"].astype(np.float32),
        recording_id=fingerprint,
        fingerprint=fingerprint,
    )


def attach_clip(enrollment: Enrollment, clip: Clip) -> Enrollment:
    """Return an enrollment with the recording, the device and the name of its dataset's clip."""
    return replace(
        enrollment,
        recording_id=compute_digest(clip.recording.encode(errors="surrogateescape")),
        device="" if clip.device == UNKNOWN_DEVICE else clip.device,
        display_name=clip.display_name,
    )


def load_enrollments(metadata: Metadata) -> list[Enrollment]:
    """Return the enrollments that a model stores, oldest first."""
    return [Enrollment.from_record(record) for record in metadata.enrollments]


def group_by_label(enrollments: Iterable[Enrollment]) -> dict[str, list[Enrollment]]:
    """Return the enrollments of each label, with the labels in order of first appearance."""
    return map_reduce(enrollments, lambda enrollment: enrollment.label)


def count_segments(enrollments: Iterable[Enrollment]) -> int:
    """Return the total number of segments in `enrollments`."""
    return sum(len(enrollment.features) for enrollment in enrollments)


def _encode_matrix(matrix: np.ndarray) -> bytes:
    return matrix.astype(STORED_DTYPE).tobytes()


def _decode_matrix(content: bytes, row_count: int) -> np.ndarray:
    return np.frombuffer(content, STORED_DTYPE).reshape(row_count, -1).astype(np.float32)
