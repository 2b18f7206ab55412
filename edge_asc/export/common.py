"""What the MediaPipe and TFLite Micro exports share: preconditions, labels and terms of use."""

from edge_asc.model.container import ModelFile
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import SOUND_PREFIX, UNCERTAIN

LABELS_FILE_NAME = "labels.txt"

_UNKNOWN_TERMS = (
    "This model records no terms of use. Those of its training data, and of any network that it "
    "was fine-tuned from, still apply."
)


def validate_exportable(model: ModelFile) -> None:
    """Check that the exported graphs can represent `model`.

    Raises:
        EdgeAscError: The model is a float model.
    """
    if not model.is_tflite:
        raise EdgeAscError(
            "cannot export a float model",
            "run edge-asc quantize on the directory that train wrote, and export its model.tflite",
        )


def has_uncertain_output(metadata: Metadata) -> bool:
    """Return whether audio can be out of distribution, which is then the last exported score."""
    return any(not record.kept_labels for record in metadata.custom_scenes)


def list_output_labels(metadata: Metadata) -> list[str]:
    """Return the distinct label of each exported score: the scenes, the sounds, and `uncertain`.

    A sound that has the name of a scene gets `SOUND_PREFIX`, as in a label track.
    """
    sounds = [SOUND_PREFIX + name if name in metadata.labels else name for name in metadata.sounds]
    states = [UNCERTAIN] if has_uncertain_output(metadata) else []
    return [*metadata.labels, *sounds, *states]


def format_labels_file(metadata: Metadata) -> str:
    """Return the content of labels.txt, which has one output label on each line."""
    return "".join(f"{label}\n" for label in list_output_labels(metadata))


def format_terms(metadata: Metadata) -> str:
    """Return the model's terms of use, with a paragraph for each notice."""
    return "\n\n".join(metadata.terms) or _UNKNOWN_TERMS
