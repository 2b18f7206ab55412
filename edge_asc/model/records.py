"""The records that a model's metadata stores for custom scenes, custom sounds and enrollments.

`field(name=...)` gives the stored key where it differs from the attribute. Fields are written in
the order of their declaration, and `bytes` are written as base64. `edge_asc.model.schema` combines
these records into the stored metadata.
"""

from typing import Any, Literal, TypedDict

import numpy as np
from msgspec import Struct, field

STORED_DTYPE = np.dtype("<f2")  # Of every array that is stored as bytes.

# "place" is a custom scene, "sound" a custom sound, and "not" a counterexample of a custom sound.
EnrollmentKind = Literal["place", "sound", "not"]
# A "brief" sound is transient, like a doorbell, and a "lasting" one stationary, like a dishwasher.
SoundNature = Literal["brief", "lasting"]


def to_rounded_list(array: np.ndarray) -> list[Any]:
    """Convert an array to nested lists of floats with the stored precision of four decimals."""
    return array.astype(np.float64).round(4).tolist()


class DetectorSettings(TypedDict, total=False):
    """The settings in which one sound's event detector differs from the defaults.

    `edge_asc.inference.detector_config.DetectorConfig` describes the keys.
    """

    threshold: float
    min_level_db: float
    min_seconds: float
    hold_seconds: float
    enabled: bool
    mean_seconds: float
    release: float


class EmbeddingStatistics(Struct, frozen=True):
    """The distribution of a network's embeddings, and of spectral signatures, over general audio.

    Attributes:
        whitening: STORED_DTYPE values: the mean of the L2-normalised embeddings, followed by the
            upper triangle of the symmetric whitening matrix in row-major order.
        signature_whitening: The same for the spectral signatures; empty before format 4.
    """

    whitening: bytes
    signature_whitening: bytes = b""


class SceneLevelModel(Struct, frozen=True):
    """The distribution of each custom scene's level, in the decibels of a feature row.

    Attributes:
        means_db: The mean level of each scene.
        spread_db: The standard deviation of the level within a scene.
        ranges_db: The [minimum, maximum] of each scene. Other levels are out of distribution.
    """

    means_db: list[float] = field(name="means")
    spread_db: float = field(name="spread")
    ranges_db: list[list[float]] = field(name="ranges")

    def compute_logits(self, level_db: float) -> np.ndarray:
        """Return the (scenes,) log-likelihoods of a level, up to a constant."""
        # Student's t with two degrees of freedom has heavy tails, so an outlying level cannot
        # outweigh the embedding.
        z_scores = (level_db - np.array(self.means_db)) / self.spread_db
        return -1.5 * np.log1p(z_scores**2 / 2)


class CustomSceneRecord(Struct, frozen=True, kw_only=True):
    """The stored form of a `CustomSceneClassifier`, which describes the fields."""

    labels: tuple[str, ...]
    weights: list[list[float]]
    biases: list[float]
    prototypes: list[list[list[float]]]
    level_model: SceneLevelModel | None = field(name="levels")
    radii: tuple[float, ...]
    temperature: float = 1.0
    speech_radius_growth: float = field(name="talk_stretch", default=0.0)
    kept_labels: tuple[str, ...]


class CustomSoundRecord(Struct, frozen=True, kw_only=True):
    """A logistic classifier for one custom sound, or for one false detection of a network's sound.

    Attributes:
        weights: The (embedding_size,) coefficients of the whitened embedding.
        bias: The intercept.
        nature: "brief" for a transient sound, or "lasting" for a stationary one.
        detector_settings: The settings of the sound's event detector.
        enrollment_count: The number of enrollments that the classifier was fitted to.
        signature_weights: The (bands,) coefficients of the whitened spectral signature. It is
            empty if the classifier uses the embedding alone, as all did before format 4.
        is_exclusive: Whether the sound yields to an exclusive sound of the same nature that
            matches a segment better. It is False before format 4.
    """

    weights: list[float]
    bias: float
    nature: SoundNature = "brief"
    detector_settings: DetectorSettings = field(name="sensor", default_factory=DetectorSettings)
    enrollment_count: int = field(name="lessons", default=0)
    signature_weights: list[float] = field(default_factory=list)
    is_exclusive: bool = field(name="exclusive", default=False)

    @property
    def is_stationary(self) -> bool:
        """Whether the sound is stationary rather than transient."""
        return self.nature == "lasting"


class ReplacedSoundRecord(Struct, frozen=True):
    """The settings of a network's sound, kept while a custom sound of the same name replaces it.

    Attributes:
        threshold: Its detection threshold, as a probability.
        detector_settings: Its event detector settings, or None if it has the defaults.
    """

    threshold: float
    detector_settings: DetectorSettings | None = field(name="sensor", default=None)


class EnrollmentRecord(Struct, frozen=True, kw_only=True):
    """One labelled example of a custom scene or sound. It holds features, and never audio.

    Attributes:
        label: The name of the scene or sound.
        features: A row-major STORED_DTYPE matrix with one feature row for each segment (see
            `edge_asc.model.feature_rows`).
        recording_id: Enrollments that share this are held out together in cross-validation.
        fingerprint: A digest of the features, which identifies audio that is enrolled again.
        device: The recording device, or "" if it is unknown.
        is_live: Whether the audio came from a running listener rather than from a file.
        is_undoable: Whether an undo may remove this enrollment.
        kind: What the audio is an example of.
        detector_settings: The event detector settings that this example of a sound implies.
        fitted_sound: The sound's classifier as it was fitted with this enrollment. An undo
            restores it, because the background audio that the fit used is not stored.
        segment_count: The number of rows in `features`.
        signatures: A row-major STORED_DTYPE matrix with the spectral signature of each row of
            `features`, in dB. It is empty for a scene, and before format 4.
    """

    label: str
    features: bytes
    recording_id: str = field(name="recording")
    fingerprint: str
    device: str = ""
    is_live: bool = field(name="live", default=False)
    is_undoable: bool = field(name="undoable", default=False)
    kind: EnrollmentKind = "place"
    detector_settings: DetectorSettings = field(name="sensor", default_factory=DetectorSettings)
    fitted_sound: CustomSoundRecord | None = field(name="fit", default=None)
    segment_count: int = field(name="segments")
    signatures: bytes = b""
