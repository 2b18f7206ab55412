"""Inferring from their paths which clips share a recording.

Ambiguous clips are grouped together, so that a recording cannot leak from training into validation.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from more_itertools import ilen, longest_common_prefix, map_reduce

from edge_asc.datasets import names
from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip


class DeviceIndependentKey(NamedTuple):
    """What parallel recordings from several devices have in common.

    Attributes:
        label: The clip's label.
        directories: The components of its directory, except any that is the device's name.
        name: Its file name, after `normalise_stem`.
    """

    label: str
    directories: tuple[str, ...]
    name: str


def get_device_independent_key(clip: Clip) -> DeviceIndependentKey:
    """Return the clip's label and path with every mention of its device removed."""
    device = None if clip.device == UNKNOWN_DEVICE else clip.device
    return DeviceIndependentKey(
        label=clip.label,
        directories=tuple(part for part in clip.path.parts[:-1] if part.lower() != device),
        name=names.normalise_stem(clip.path.stem, clip.device),
    )


def assign_recording_ids(
    clips: Sequence[Clip], root: Path, has_class_directories: bool
) -> list[Clip]:
    """Fill in each empty `recording`, and merge the IDs that file names show to be one recording.

    Args:
        clips: The clips, with the recording IDs that their table states, if any.
        root: The dataset directory.
        has_class_directories: Whether each subdirectory of `root` is a class.

    Returns:
        Copies of the clips with their final IDs, in the same order.
    """
    candidate_ids: dict[Clip, list[str]] = {}
    whole_files = []
    for clip in clips:
        if clip.recording:
            candidate_ids[clip] = [clip.recording]
        elif clip.span:
            candidate_ids[clip] = [_infer_span_recording_id(clip, root)]
        else:
            whole_files.append(clip)
    class_depth = len(root.parts) + 1 if has_class_directories else None
    for class_clips in map_reduce(whole_files, lambda clip: clip.label).values():
        candidate_ids.update(_infer_candidate_ids(class_clips, class_depth))
    id_groups = list(candidate_ids.values())
    # These groups override a table, whose identifier column may only number its rows.
    for related_clips in _group_related_clips(clips):
        if len(related_clips) > 1:
            id_groups.append([candidate_ids[clip][0] for clip in related_clips])
    canonical_ids = merge_id_groups(id_groups)
    return [replace(clip, recording=canonical_ids[candidate_ids[clip][0]]) for clip in clips]


def merge_id_groups(groups: list[list[str]]) -> dict[str, str]:
    """Merge overlapping groups of IDs with a union-find.

    Args:
        groups: Non-empty lists of IDs that denote the same recording.

    Returns:
        For each ID, the alphabetically first ID of its connected component.
    """
    parents = {name: name for group in groups for name in group}

    def find_root(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for group in groups:
        roots = [find_root(name) for name in group]
        parents.update(dict.fromkeys(roots, min(roots)))
    return {name: find_root(name) for name in parents}


def _infer_span_recording_id(clip: Clip, root: Path) -> str:
    """Return the relative path of a span's file, without its file suffix or chunk suffix."""
    name = names.normalise_stem(clip.path.stem, clip.device)
    source_name = names.strip_chunk_suffix(name) or clip.path.stem
    return os.path.relpath(clip.path.with_name(source_name), root)


def _infer_candidate_ids(clips: list[Clip], class_depth: int | None) -> dict[Clip, list[str]]:
    """Return, for each whole-file clip of one class, the IDs of recordings that it may belong to.

    Args:
        clips: Clips with the same label.
        class_depth: The number of path components up to and including the class directory. If
            None, the clips' deepest common directory takes its role.
    """
    keys = [get_device_independent_key(clip) for clip in clips]
    if class_depth is None:
        class_depth = ilen(longest_common_prefix([key.directories for key in keys]))
    all_names = {key.name for key in keys}
    candidate_ids = {}
    for clip, key in zip(clips, keys, strict=True):
        location_id = names.parse_location_id(clip.path.stem)
        if location_id:
            candidate_ids[clip] = [location_id]
            continue
        subdirectory = "/".join(key.directories[class_depth:])
        title = names.strip_numbering(key.name)
        is_generic = names.is_generic_numbered_name(key.name, clip.label) and title not in all_names
        if not subdirectory:
            candidates = [key.name if is_generic else title]
        elif title and not is_generic:
            # The same title in two subdirectories is one recording, but `take-1` in both is not.
            candidates = [f"{subdirectory}/", title]
        else:
            candidates = [f"{subdirectory}/"]
        candidate_ids[clip] = [f"{clip.label}/{candidate}" for candidate in candidates]
    return candidate_ids


def _group_related_clips(clips: Sequence[Clip]) -> Iterator[list[Clip]]:
    """Yield groups of clips that share a file, an official location ID, or all but the device."""
    yield from map_reduce(clips, lambda clip: clip.path).values()
    by_location = map_reduce(
        clips, lambda clip: (clip.label, names.parse_location_id(clip.path.stem))
    )
    for (_, location_id), group in by_location.items():
        if location_id:
            yield group
    for key, group in map_reduce(clips, get_device_independent_key).items():
        if len(group) > 1 and not names.is_generic_numbered_name(key.name, key.label):
            yield group
