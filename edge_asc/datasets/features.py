"""Loading clips as log-mel features, through the feature cache, or as samples."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from edge_asc.audio.decoding.blocks import convert_to_float32
from edge_asc.audio.files import NoAudioError, open_audio
from edge_asc.audio.preprocessing import preprocess_audio
from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.feature_cache import (
    FEATURE_DTYPE,
    CacheEntry,
    get_feature_cache_directory,
    translate_cache_errors,
    update_entries,
)
from edge_asc.datasets.precomputed import create_converter, find_frontend_file, is_precomputed
from edge_asc.datasets.recordings import compute_fingerprints, merge_duplicate_recordings
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError, log_warning, prefix_errors
from edge_asc.utils.text import format_truncated_list

# A span that was dragged to the end of a file in an editor may pass the end slightly.
_MAX_SPAN_OVERRUN_SECONDS = 1.0
# More empty clips than this suggests a failed copy, and results on the rest would mislead.
_MAX_EMPTY_FRACTION = 1 / 3
_MAX_LISTED_EMPTY_CLIPS = 50
_MAX_HEADER_BYTES = 128
_CONTAINER_SIGNATURES = (b"RIFF", b"fLaC", b"OggS")
_READ_BLOCK_BYTES = 1 << 20

# A file's warning appears once, however many spans it has and however often it is loaded.
_log_warning_once = cache(log_warning)


def load_features(
    clips: Sequence[Clip], frontend: FrontEndConfig, bin_gains: np.ndarray | None = None
) -> FeatureStore:
    """Load the log-mel of each clip, computing only what the cache lacks.

    Args:
        clips: The clips, in the order that the store should have.
        frontend: The log-mel settings.
        bin_gains: A microphone correction with one gain for each FFT bin. It requires audio.

    Raises:
        EdgeAscError: A file is unreadable, or a span starts after the end of its file.
    """
    entries = _prepare_cache_entries(clips, frontend, bin_gains, skip_empty=False)
    offsets = np.zeros(len(clips) + 1, np.int64)
    # The file is anonymous, so its space is freed with the last reference, even after a kill.
    # It is in the cache directory because the system's temporary directory may be in memory.
    with (
        translate_cache_errors(),
        tempfile.TemporaryFile(dir=get_feature_cache_directory()) as store_file,
    ):
        for index, clip in enumerate(clips):
            file_frames, warnings = entries[clip.path].read_features(frontend.bands)
            for warning in warnings:
                _log_warning_once(warning)
            clip_frames = _crop_to_span(clip, file_frames, frontend.frame_seconds)
            store_file.write(clip_frames.data)
            offsets[index + 1] = offsets[index] + len(clip_frames)
        store_file.write(b"\0")  # An empty file cannot be memory-mapped.
        store_file.flush()
        frames = np.memmap(store_file, FEATURE_DTYPE, "r", shape=(int(offsets[-1]), frontend.bands))
    return FeatureStore(frames=frames, starts=offsets[:-1], lengths=np.diff(offsets), clips=clips)


def load_usable_features(
    clips: Sequence[Clip],
    frontend: FrontEndConfig,
    allow_many_empty: bool = False,
) -> tuple[list[Clip], FeatureStore]:
    """Drop the empty clips, give duplicates one recording ID, and load the features.

    Args:
        clips: The candidate clips.
        frontend: The log-mel settings.
        allow_many_empty: Whether to accept that over a third of the clips are empty.

    Returns:
        The usable clips with their updated recording IDs, and a store of the same clips.
    """
    usable_clips = filter_usable_clips(clips, frontend, allow_many_empty=allow_many_empty)
    store = load_features(usable_clips, frontend)
    merged_clips = merge_duplicate_recordings(store.clips, compute_fingerprints(store))
    return merged_clips, replace(store, clips=merged_clips)


def filter_usable_clips(
    clips: Sequence[Clip],
    frontend: FrontEndConfig,
    bin_gains: np.ndarray | None = None,
    allow_many_empty: bool = False,
) -> list[Clip]:
    """Fill the cache, and drop with a warning the empty files that recorders leave behind.

    Args:
        clips: The candidate clips.
        frontend: The log-mel settings.
        bin_gains: A microphone correction with one gain for each FFT bin. It requires audio.
        allow_many_empty: Whether to accept that over a third of the clips are empty.

    Raises:
        EdgeAscError: All or too many of the clips are empty, or a non-empty file is unreadable.
    """
    entries = _prepare_cache_entries(clips, frontend, bin_gains, skip_empty=True)
    usable_clips = [clip for clip in clips if clip.path in entries]
    empty_clips = [clip for clip in clips if clip.path not in entries]
    if not empty_clips:
        return usable_clips
    empty_names = list(dict.fromkeys(clip.display_name for clip in empty_clips))
    has_many_empty = len(empty_names) > _MAX_EMPTY_FRACTION * len(clips)
    if not usable_clips or (has_many_empty and not allow_many_empty):
        raise EdgeAscError(
            f"{len(empty_names):,} of {len(clips):,} clips contain no audio: "
            f"{format_truncated_list(empty_names)}",
            "copy them again, or delete them",
        )
    listed_names = format_truncated_list(empty_names, _MAX_LISTED_EMPTY_CLIPS)
    log_warning(f"Left out, having no audio: {listed_names}")
    return usable_clips


def require_segments(
    store: FeatureStore,
    labels: Sequence[str],
    frontend: FrontEndConfig,
    segment_frames: int,
    noun: str = "clip",
) -> None:
    """Check that each label has a clip of at least one segment.

    Args:
        store: The clips and their frame counts.
        labels: The labels that need a clip.
        frontend: The log-mel settings, which give the duration of a frame.
        segment_frames: The frame count of one segment.
        noun: The word for a clip in the error message.

    Raises:
        EdgeAscError: A label has no clip, or only shorter ones.
    """
    max_frames_by_label = dict.fromkeys(labels, 0)
    for clip, frame_count in zip(store.clips, store.lengths, strict=True):
        max_frames_by_label[clip.label] = max(max_frames_by_label.get(clip.label, 0), frame_count)
    missing_labels = [label for label in labels if not max_frames_by_label[label]]
    if missing_labels:
        raise EdgeAscError(
            f"there is no {noun} of {format_truncated_list(missing_labels)}",
            "add recordings of each",
        )
    short_labels = [label for label in labels if max_frames_by_label[label] < segment_frames]
    if short_labels:
        max_frames = max(max_frames_by_label[label] for label in short_labels)
        raise EdgeAscError(
            f"clips need {segment_frames * frontend.frame_seconds:.3g} s, and no {noun} of "
            f"{format_truncated_list(short_labels)} lasts over "
            f"{max_frames * frontend.frame_seconds:.2g} s",
            "give longer ones",
        )


def read_clip_samples(clip: Clip, rate: int) -> np.ndarray:
    """Decode a clip and preprocess it as `listen` would. Only its span is held in memory.

    Args:
        clip: A clip of an audio file.
        rate: The output sample rate in Hz.

    Returns:
        Mono float32 samples of shape (samples,).
    """
    start_seconds, end_seconds = clip.span or (0, math.inf)
    span_blocks = []
    position = 0
    with open_audio(clip.path) as audio:
        start_sample = round(start_seconds * audio.rate)
        end_sample = end_seconds * audio.rate  # It may be infinite, so it cannot be rounded yet.
        for block in audio.iterate_blocks():
            start_index = max(start_sample - position, 0)
            end_index = round(min(end_sample - position, len(block)))
            span_blocks.append(convert_to_float32(block[start_index:end_index]))
            position += len(block)
            if position >= end_sample:
                break
    samples = np.concatenate(span_blocks)
    return np.concatenate(list(preprocess_audio([samples], audio.rate, rate)))


def _prepare_cache_entries(
    clips: Sequence[Clip], frontend: FrontEndConfig, bin_gains: np.ndarray | None, skip_empty: bool
) -> dict[Path, CacheEntry]:
    """Fill the cache, and return each file's entry. With `skip_empty`, empty files are omitted.

    A file is cached whole, so that editing its spans does not require decoding it again.
    """
    feature_directories = {clip.path.parent for clip in clips if is_precomputed(clip.path)}
    if feature_directories and bin_gains is not None:
        raise EdgeAscError("a correction needs audio, not precomputed log-mel", "leave it out")
    converters = {
        directory: create_converter(find_frontend_file(directory.absolute()), frontend)
        for directory in feature_directories
    }
    entries = {}
    for path in dict.fromkeys(clip.path for clip in clips):
        extractor = converters[path.parent] if is_precomputed(path) else frontend
        entries[path] = CacheEntry(path, extractor, bin_gains)
    errors = update_entries(entries)
    fatal_errors = {
        path: error
        for path, error in errors.items()
        if not (skip_empty and _is_empty_recording(path, error))
    }
    if fatal_errors:
        _raise_first_error(fatal_errors)
    return {path: entry for path, entry in entries.items() if path not in errors}


def _raise_first_error(errors: Mapping[Path, EdgeAscError]) -> None:
    """Raise the first file's error, extended with the names of the other unreadable files."""
    first_path, *other_paths = errors
    error = errors[first_path]
    cause = error.cause
    if other_paths:
        cause += f" (unreadable too: {format_truncated_list([path.name for path in other_paths])})"
    with nullcontext() if first_path.name in error.cause else prefix_errors(first_path):
        raise EdgeAscError(cause, error.remedy)


def _is_empty_recording(path: Path, error: EdgeAscError) -> bool:
    """Return whether a file that raised `error` has only a header, part of one, or zero bytes."""
    if isinstance(error, NoAudioError):
        return True
    with suppress(OSError), path.open("rb") as file:
        is_header_sized = path.stat().st_size < _MAX_HEADER_BYTES
        if is_header_sized and file.peek().startswith(_CONTAINER_SIGNATURES):
            return True
        blocks = iter(lambda: file.read(_READ_BLOCK_BYTES), b"")
        return not any(block.strip(b"\0") for block in blocks)
    return False


def _crop_to_span(clip: Clip, file_frames: np.ndarray, frame_seconds: float) -> np.ndarray:
    """Return the clip's part of its file's (frames, bands) log-mel; all of it without a span.

    A span that runs past the end of the file logs a warning. One that starts there is an error.
    """
    if clip.span is None:
        return file_frames
    start_seconds, end_seconds = clip.span
    file_seconds = len(file_frames) * frame_seconds
    if start_seconds >= file_seconds:
        raise EdgeAscError(
            f"the span {clip.span} starts after {clip.path} ends, at {file_seconds:.0f} s",
            "give seconds from the start of that file",
        )
    if file_seconds + _MAX_SPAN_OVERRUN_SECONDS < end_seconds < math.inf:
        _log_warning_once(f"{clip.display_name} runs past the file's end, at {file_seconds:.0f} s")
    start_frame = round(start_seconds / frame_seconds)
    frame_count = round(min((end_seconds - start_seconds) / frame_seconds, len(file_frames)))
    return file_frames[start_frame : start_frame + frame_count]
