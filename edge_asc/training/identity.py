"""Deciding whether a plan may resume an existing run, and describing any difference."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.recordings import compute_file_digest
from edge_asc.runs import ClipIdentity, RunDirectory, RunIdentity
from edge_asc.training.augmentation.impulse_responses import (
    find_microphone_responses,
    find_room_responses,
)
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.recipe_tables import encode_recipe
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.text import format_truncated_list

_DIGEST_LENGTH = 20
# These are hashed only where they are set, because runs of release 0.3.0 were hashed without them.
_OPTIONAL_TAXONOMY_KEYS = ("masker", "brief", "exact", "unlabelled")


def verify_run_identity(plan: TrainingPlan, run: RunDirectory) -> RunIdentity:
    """Return the plan's identity, after checking that `run` is new or has the same identity.

    Raises:
        EdgeAscError: `run` contains unrelated files, or a run with other settings or data. The
            message names the differences.
    """
    run.require_empty_or_run()
    stored = run.read_run_identity()
    current = compute_run_identity(plan)
    differences = _describe_differences(stored, current) if stored else ""
    if differences:
        raise EdgeAscError(
            f"{run.path} contains a run with {differences}",
            "choose another directory, or undo that change to resume it",
        )
    return current


def compute_run_identity(plan: TrainingPlan) -> RunIdentity:
    """Return the plan's settings and data. Files are identified by content, so they may move."""
    contents = _compute_content_digests(plan)
    tables = encode_recipe(plan.recipe)
    del tables["doubt"]  # it is only copied into the model, so it may change after training
    settings: dict[str, Any] = {"seed": plan.seed}
    for table_name, table in tables.items():
        for key, value in table.items():
            if f"{table_name}.{key}" not in contents:
                settings[f"{table_name}.{key}"] = value

    clips = []
    for split_name, split_clips in (plan.clips_by_split | {"sounds": plan.sound_clips}).items():
        clips += [_compute_clip_identity(plan, split_name, clip) for clip in split_clips]
    # The round trip turns tuples into lists, so that they compare equal to the stored values.
    return RunIdentity(settings=json.loads(json.dumps(settings)), contents=contents, clips=clips)


def _compute_content_digests(plan: TrainingPlan) -> dict[str, str]:
    """Hash the response files, the teacher, the taxonomy and the initial weights, by setting."""
    recipe = plan.recipe
    teacher_paths = []
    if plan.taxonomy and recipe.sounds.teacher_path:
        teacher_paths.append(Path(recipe.sounds.teacher_path).expanduser())
    weights_paths = [plan.initial_weights.path] if plan.initial_weights else []
    return {
        "augment.responses": _hash_files(find_microphone_responses(recipe)),
        "sounds.rooms": _hash_files(find_room_responses(recipe)),
        "sounds.teacher": _hash_files(teacher_paths),
        "sounds.guide": _hash_taxonomy(plan.taxonomy),
        "starting weights": _hash_files(weights_paths),
    }


def _compute_clip_identity(plan: TrainingPlan, split_name: str, clip: Clip) -> ClipIdentity:
    span_suffix = f" {clip.span}" if clip.span else ""
    return ClipIdentity(
        name=os.path.relpath(clip.path, clip.root or plan.root) + span_suffix,
        audio=plan.fingerprints[clip].file_digest + span_suffix,
        label="|".join(clip.accepted_labels),
        device=clip.device,
        part=split_name,
    )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def _hash_files(paths: Sequence[Path]) -> str:
    return _hash_text(" ".join(compute_file_digest(path) for path in paths))


def _hash_taxonomy(taxonomy: SoundTaxonomy | None) -> str:
    """Hash the taxonomy without its thresholds, which may change after training."""
    stored = msgspec.to_builtins(taxonomy) or {"sounds": {}}
    for sound in stored["sounds"].values():
        del sound["threshold"]
    for table in (stored, *stored["sounds"].values()):
        for key in _OPTIONAL_TAXONOMY_KEYS:
            if not table.get(key, True):
                del table[key]
    return _hash_text(json.dumps(stored))


def _describe_differences(stored: RunIdentity, current: RunIdentity) -> str:
    """Return a phrase that lists the differences, or an empty string if there are none."""
    differences = []
    # A key that a later release added is ignored, because its default keeps the old behaviour.
    for key, stored_value in stored.settings.items():
        # Release 0.3.0 stored a `[heads]` table, which had no effect while its `segments` was 0.
        if key.startswith("heads.") and not stored.settings["heads.segments"]:
            continue
        current_value = current.settings.get(key)
        if current_value != stored_value:
            differences.append(f"another {key} ({stored_value}, not {current_value})")
    for key, stored_digest in stored.contents.items():
        if current.contents[key] != stored_digest:
            differences.append(f"other {key}")
    if differences:  # these may have changed the split too, so the clips are not compared
        return format_truncated_list(differences)
    if _remove_names(stored.clips) == _remove_names(current.clips):
        return ""
    return f"other data: {_describe_clip_differences(stored.clips, current.clips)}"


def _remove_names(clips: list[ClipIdentity]) -> list[ClipIdentity]:
    """Return copies with empty names, so that a renamed file compares equal."""
    return [msgspec.structs.replace(clip, name="") for clip in clips]


def _describe_clip_differences(stored: list[ClipIdentity], current: list[ClipIdentity]) -> str:
    """List the new, missing and changed clips or, if there are none, those in another split."""
    stored_by_audio = {clip.audio: clip for clip in stored}
    stored_names = {clip.name for clip in stored}
    changes = []
    split_changes = []  # usually a consequence of `changes`, so only reported without those
    for clip in current:
        stored_clip = stored_by_audio.get(clip.audio)
        if stored_clip is None:
            change = "has other audio" if clip.name in stored_names else "is new"
            changes.append(f"{clip.name} {change}")
        elif stored_clip.label != clip.label:
            changes.append(f"{clip.name} had the label {stored_clip.label}")
        elif stored_clip.device != clip.device:
            changes.append(f"{clip.name} had the device {stored_clip.device}")
        elif stored_clip.part != clip.part:
            split_changes.append(f"{clip.name} was in {stored_clip.part}, not {clip.part}")

    current_audio = {clip.audio for clip in current}
    current_names = {clip.name for clip in current}
    for clip in stored:
        if clip.audio not in current_audio and clip.name not in current_names:
            changes.append(f"{clip.name} is missing")
    description = format_truncated_list(changes or split_changes)
    return description or "the clips are repeated or ordered differently"
