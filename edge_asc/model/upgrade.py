"""Tells the owner of a model with an earlier bundled network what the current one offers."""

from edge_asc.model.container import BUNDLED_MODEL, ModelFile, read_model
from edge_asc.utils.text import escape_unprintable


def describe_network_upgrade(model_file: ModelFile) -> str:
    """Return sentences on moving to the current bundled network, or "" if that does not apply.

    It applies only to a model whose graph is that of an earlier release's bundled model.
    """
    if not model_file.has_outdated_network:
        return ""
    metadata = model_file.metadata
    network = metadata.strip_customisation()
    bundled_sounds = read_model(BUNDLED_MODEL).metadata.sounds
    sentences = ["This model has the network of an earlier release, and keeps working as it is."]
    added_sounds = [name for name in bundled_sounds if name not in network.sounds]
    if added_sounds:
        sentences.append(f"The bundled network is newer, and adds {', '.join(added_sounds)}.")
    else:
        sentences.append("The bundled network is newer.")
    custom_labels = {label for layer in metadata.custom_scenes for label in layer.labels}
    custom_labels.update(metadata.enrolled_labels)
    if custom_labels:
        sentences.append(
            "Lessons have no audio and cannot move to it, so you would have to teach "
            f"{', '.join(sorted(custom_labels))} again. To move, give teach -o or listen --learn "
            "a new file, and leave out --model."
        )
    else:
        sentences.append("To move to it, leave out --model.")
    return escape_unprintable(" ".join(sentences))
