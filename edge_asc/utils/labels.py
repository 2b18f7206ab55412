"""Label normalisation and validation, reserved labels, and the groups of the standard scenes."""

import re
import unicodedata

from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import JOINERS, escape_unprintable

# States that are reported instead of a scene, and are therefore reserved.
SILENCE = "silence"
UNCERTAIN = "uncertain"
SOUND_PREFIX = "sound: "  # Distinguishes a sound from a scene in a label track.

# The grouping of the TUT 2016 and TAU 2020 datasets.
_SCENES_BY_GROUP = {
    "indoor": "airport cafe_restaurant grocery_store home library metro_station office "
    "shopping_mall",
    "outdoor": "beach city_center forest_path park public_square residential_area "
    "street_pedestrian street_traffic",
    "vehicle": "bus car metro train tram",
}
GROUP_BY_SCENE = {
    scene: group for group, scenes in _SCENES_BY_GROUP.items() for scene in scenes.split()
}


def normalise_label(text: str) -> str:
    """Return `text` in lower case and Unicode NFC, with underscores for whitespace and slashes.

    Raises:
        EdgeAscError: The label is empty, unprintable or reserved, or starts with a dot.
    """
    lower_case = unicodedata.normalize("NFC", text).strip().lower()
    label = re.sub(r"[\s/\\]+", "_", lower_case)
    if not label.strip(JOINERS) or label.startswith(".") or escape_unprintable(label) != label:
        raise EdgeAscError(f"{text!r} cannot be a label", "use printable text with no leading dot")
    if label in (SILENCE, UNCERTAIN):
        raise EdgeAscError(f"{label!r} is a state that edge-asc reports", "choose another label")
    return label


def validate_custom_label(label: str) -> None:
    """Check that `label` survives a round trip through a label track.

    Raises:
        EdgeAscError: It contains `|` or `"`, or starts with `SOUND_PREFIX`.
    """
    if "|" in label or '"' in label or label.startswith(SOUND_PREFIX.strip()):
        remedy = 'choose a name with no | or ", which does not start with sound:'
        raise EdgeAscError(f"{label} would not read back from a label track", remedy)
