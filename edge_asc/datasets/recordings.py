"""Matching clips of the same recording: copies by their fingerprints, and parallel devices.

A fingerprint detects a copy under any name or format, but not an excerpt that starts later.
"""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import chunked

from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.grouping import get_device_independent_key, merge_id_groups
from edge_asc.datasets.names import get_public_id
from edge_asc.utils.parallel import parallel_map
from edge_asc.utils.progress import create_progress_bar

_FILE_DIGEST_CHARACTERS = 20
# The hash uses a grid of time blocks by bands. Differences along both axes give 16 x 16 bits.
_HASH_GRID_SIZE = 17
_HASH_BITS = (_HASH_GRID_SIZE - 1) ** 2
_HASH_BLOCK_FRAMES = 5
# The grid's range, as fractions of the band count. Codecs and low sample rates remove top bands.
_HASH_BAND_RANGE = (0.1, 0.7)
# A clip has no hash if over this fraction of its differences is below this log-mel magnitude.
# Digital silence would otherwise give the same hash in unrelated clips.
_MAX_FLAT_FRACTION = 0.25
_FLAT_DIFFERENCE = 0.02
# A 64 kbit/s MP3 of a clip differs in about 15 bits, and distinct TUT 2016 clips in over 86.
_MAX_HAMMING_DISTANCE = 48
_COMPARISON_BATCH_SIZE = 256


class Fingerprint(NamedTuple):
    """Three keys that identify a clip's recording. Two clips match if any one key matches.

    `split.json` stores a fingerprint as an array in this field order.

    Attributes:
        file_digest: Digest of the file's bytes.
        perceptual_hash: Hexadecimal hash of the clip's first frames, which survives a change of
            format, sample rate or gain. Empty if the clip is too short or starts with silence.
        public_id: An ID that denotes the same recording in every dataset, or an empty string.
    """

    file_digest: str
    perceptual_hash: str
    public_id: str


def compute_file_digest(path: Path) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_FILE_DIGEST_CHARACTERS]


def compute_fingerprints(store: FeatureStore) -> dict[Clip, Fingerprint]:
    """Return the fingerprint of each clip in `store`. The files are hashed in parallel."""
    paths = list(dict.fromkeys(clip.path for clip in store.clips))
    results = parallel_map(compute_file_digest, paths)
    with create_progress_bar("Checking files", len(paths), results) as digests:
        digest_by_path = {path: digest for digest, path in zip(digests, paths, strict=True)}
    return {
        clip: Fingerprint(
            file_digest=digest_by_path[clip.path],
            perceptual_hash=_compute_perceptual_hash(log_mel),
            public_id=get_public_id(clip.path.stem, clip.recording),
        )
        for clip, log_mel in zip(store.clips, store.get_frame_views(), strict=True)
    }


def match_fingerprints(
    queries: Sequence[Fingerprint], references: Sequence[Fingerprint]
) -> list[bool]:
    """Return, for each of `queries`, whether it has the same recording as any of `references`."""
    return [bool(indices) for indices in _find_matching_indices(queries, references)]


def merge_duplicate_recordings(
    clips: Sequence[Clip], fingerprints: Mapping[Clip, Fingerprint]
) -> list[Clip]:
    """Give one ID to all recordings that contain clips with matching fingerprints.

    Args:
        clips: The clips to compare with each other.
        fingerprints: The fingerprint of each clip.

    Returns:
        Copies of the clips with their merged recording IDs, in the same order.
    """
    ordered_fingerprints = [fingerprints[clip] for clip in clips]
    matches = _find_matching_indices(ordered_fingerprints, ordered_fingerprints)
    id_groups = []
    for clip, indices in zip(clips, matches, strict=True):
        matching_ids = {clips[index].recording for index in indices}
        id_groups.append([clip.recording, *matching_ids])
    canonical_ids = merge_id_groups(id_groups)
    return [replace(clip, recording=canonical_ids[clip.recording]) for clip in clips]


def find_parallel_pairs(clips: Sequence[Clip], reference_device: str) -> list[tuple[Clip, Clip]]:
    """Pair each clip of another device with the simultaneous clip of the reference device.

    Parallel clips have the same label, recording and span. Their paths differ only by the device's
    name, which is a directory or the start or end of the file name.

    Args:
        clips: Clips from all devices.
        reference_device: The name of the reference device, in any case.

    Returns:
        A (reference clip, other clip) tuple for each pair, in the order of the other clips.
    """
    reference_device = reference_device.lower()
    references = {_get_pairing_key(clip): clip for clip in clips if clip.device == reference_device}
    pairs = []
    for clip in clips:
        if clip.device != reference_device:
            reference = references.get(_get_pairing_key(clip))
            if reference:
                pairs.append((reference, clip))
    return pairs


def _get_pairing_key(clip: Clip) -> Hashable:
    """Return a key that simultaneous clips from different devices have in common."""
    return clip.recording, clip.span, get_device_independent_key(clip)


def _find_matching_indices(
    queries: Sequence[Fingerprint], references: Sequence[Fingerprint]
) -> Iterator[list[int]]:
    """Yield, for each query, indices into `references`.

    They include every reference with a similar hash, and one reference for each equal key.
    """
    index_by_digest = {reference.file_digest: index for index, reference in enumerate(references)}
    index_by_public_id = {
        reference.public_id: index
        for index, reference in enumerate(references)
        if reference.public_id
    }
    hashed_indices = np.flatnonzero([bool(reference.perceptual_hash) for reference in references])
    reference_signs = _unpack_hash_signs([references[int(index)] for index in hashed_indices])
    # Each differing bit lowers the dot product of two sign vectors by 2.
    min_dot_product = _HASH_BITS - 2 * _MAX_HAMMING_DISTANCE
    for batch in chunked(queries, _COMPARISON_BATCH_SIZE):
        similarity_masks = _unpack_hash_signs(batch) @ reference_signs.T >= min_dot_product
        for query, is_similar in zip(batch, similarity_masks, strict=True):
            indices = list(hashed_indices[is_similar])
            if query.file_digest in index_by_digest:
                indices.append(index_by_digest[query.file_digest])
            if query.public_id in index_by_public_id:
                indices.append(index_by_public_id[query.public_id])
            yield indices


def _compute_perceptual_hash(log_mel: np.ndarray) -> str:
    """Hash the start of a (frames, bands) log-mel, or return an empty string if it has no hash.

    Each bit tells whether the slope between two adjacent grid bands rises from one time block to
    the next.
    """
    frame_count = _HASH_GRID_SIZE * _HASH_BLOCK_FRAMES
    if len(log_mel) < frame_count:
        return ""
    band_indices = (np.linspace(*_HASH_BAND_RANGE, _HASH_GRID_SIZE) * log_mel.shape[1]).astype(int)
    frames = np.asarray(log_mel[:frame_count], np.float32)[:, band_indices]
    grid = frames.reshape(_HASH_GRID_SIZE, _HASH_BLOCK_FRAMES, _HASH_GRID_SIZE).mean(axis=1)
    differences = np.diff(np.diff(grid, axis=0), axis=1)
    if np.mean(np.abs(differences) < _FLAT_DIFFERENCE) > _MAX_FLAT_FRACTION:
        return ""
    return np.packbits(differences > 0).tobytes().hex()


def _unpack_hash_signs(fingerprints: Sequence[Fingerprint]) -> np.ndarray:
    """Return a (fingerprints, bits) array of 1 and -1, with a row of zeros for a missing hash."""
    signs = np.zeros((len(fingerprints), _HASH_BITS), np.float32)
    for index, fingerprint in enumerate(fingerprints):
        if fingerprint.perceptual_hash:
            packed_bits = np.frombuffer(bytes.fromhex(fingerprint.perceptual_hash), np.uint8)
            signs[index] = np.unpackbits(packed_bits) * 2.0 - 1
    return signs
