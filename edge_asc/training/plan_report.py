"""The summary of a plan that `train` prints before it starts."""

from textwrap import shorten

import torch

from edge_asc.datasets.names import parse_location_id
from edge_asc.datasets.splits import describe_merged_recordings, format_split_table
from edge_asc.evaluation.complexity import Complexity, format_layer_table
from edge_asc.features.normalisation import INPUT_CHANNEL_COUNTS
from edge_asc.training.api import build_network
from edge_asc.training.module_layers import list_module_layers
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.weights import SceneNetwork
from edge_asc.utils.text import escape_unprintable, format_truncated_list

_MAX_MERGED_RECORDINGS_SHOWN = 2
_MAX_NOTICE_CHARACTERS = 200


def describe_plan(plan: TrainingPlan, with_layers: bool = False) -> str:
    """Return the split by device and class, the limits of its scores, and the network's size.

    Args:
        plan: The plan to describe.
        with_layers: Whether to add a table of each layer's size and computation.

    Raises:
        EdgeAscError: The recipe's network cannot be built.
    """
    unofficial_clips = [
        clip for clip in (*plan.train, *plan.validation) if not parse_location_id(clip.path.stem)
    ]
    lines = describe_merged_recordings(unofficial_clips, _MAX_MERGED_RECORDINGS_SHOWN)
    lines += _describe_scoring_limits(plan)
    if plan.sound_thresholds:
        sound_names = ", ".join(plan.sound_thresholds)
        lines.append(f"Sounds, from {len(plan.sound_clips):,} clips: {sound_names}")
    lines += [
        f"Terms: {shorten(notice, _MAX_NOTICE_CHARACTERS, placeholder=' ...')}"
        for notice in plan.terms
    ]
    network = build_network(plan.recipe, plan.labels, sounds=plan.sound_thresholds)
    lines += _describe_complexity(network)

    nonempty_splits = {name: clips for name, clips in plan.clips_by_split.items() if clips}
    escaped_lines = [escape_unprintable(line) for line in lines]
    paragraphs = [format_split_table(nonempty_splits), "\n".join(escaped_lines)]
    if with_layers:
        paragraphs.append(_format_layers(network))
    return "\n\n".join(paragraphs)


def _describe_scoring_limits(plan: TrainingPlan) -> list[str]:
    """Return caveats on unvalidated scenes, and on initial weights of unknown training data."""
    lines = []
    validated_labels = {clip.label for clip in plan.validation}
    unvalidated_labels = [label for label in plan.labels if label not in validated_labels]
    if unvalidated_labels and plan.recipe.training.validation_fraction and not plan.test:
        lines.append(
            "Not validated, as a recording and its spans are never split: "
            f"{format_truncated_list(unvalidated_labels)}."
        )
    if plan.initial_weights and plan.held_out_clips and not plan.initial_weights.split:
        lines.append(
            "The starting weights do not list their training clips. Score them on new audio."
        )
    return lines


def _describe_complexity(network: SceneNetwork) -> list[str]:
    metadata = network.metadata
    complexity = Complexity.from_float_network(metadata)
    return [
        f"{metadata.recipe}: {metadata.parameters:,} parameters, "
        f"{metadata.macs:,} multiply-accumulates a segment",
        f"Memory: {complexity.format_memory()}",
        f"Cost: {complexity.macs_per_second:,} multiply-accumulates a second",
        f"DCASE: {complexity.format_verdict()}",
    ]


def _format_layers(network: SceneNetwork) -> str:
    metadata = network.metadata
    channel_count = INPUT_CHANNEL_COUNTS[metadata.normalisation.kind]
    example = torch.zeros(1, channel_count, metadata.segment_frames, metadata.frontend.bands)
    return format_layer_table(list_module_layers(network.module, example), metadata.segment_seconds)
