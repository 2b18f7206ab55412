"""Opening a dataset: a table of clips, a directory for each class, or recordings with tracks."""

from pathlib import Path
from typing import NamedTuple

from edge_asc.audio.discovery import AUDIO_SUFFIXES, log_skipped_files, scan_directory
from edge_asc.datasets.annotations import TrackIndex, describe_overlaps, list_visible_files
from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip, Dataset, Span
from edge_asc.datasets.grouping import assign_recording_ids
from edge_asc.datasets.names import parse_device
from edge_asc.datasets.precomputed import find_frontend_file, is_precomputed, read_frontend_file
from edge_asc.datasets.tables import ClipRow, read_table
from edge_asc.datasets.tracks import MarkKind
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError, log_warning, prefix_errors
from edge_asc.utils.labels import normalise_label
from edge_asc.utils.text import format_truncated_list

_TABLE_FILENAMES = ("meta.csv", "meta.tsv", "meta.txt", "clips.csv")
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
_IGNORED_DIRECTORY_PREFIXES = (".", "__MACOSX", "lost+found")


class _Listing(NamedTuple):
    """The labelled rows of a dataset, and the files that they were read from."""

    root: Path
    rows: list[ClipRow]
    track_index: TrackIndex
    table: Path | None = None
    has_class_directories: bool = False


def load_dataset(
    path: str | Path,
    check_files: bool = True,
    sounds: bool = False,
    require_clips: bool = True,
) -> Dataset:
    """Open a dataset without decoding its audio. Skipped files and marks are logged.

    Args:
        path: A dataset's directory, its table, or one recording with a label track beside it.
        check_files: Whether every file that a table lists must exist.
        sounds: Whether to take the `sound:` spans of label tracks instead of their scene spans.
        require_clips: Whether a dataset without clips is an error.

    Raises:
        EdgeAscError: The path is not a dataset, or its annotations are invalid or ambiguous.
    """
    path = Path(path)
    listing = _list_dataset(path, "sound" if sounds else "scene", check_files)
    if not listing.rows and require_clips:
        raise EdgeAscError(f"{path} has no labelled spans", "mark spans, and label each")
    overlaps = [] if sounds else list(describe_overlaps(listing.rows))
    if overlaps:
        log_warning(f"Spans overlap, and both labels are used: {format_truncated_list(overlaps)}")
    clips = [_create_clip(listing.root, row) for row in listing.rows]
    clips = assign_recording_ids(clips, listing.root, listing.has_class_directories)
    tables = [listing.table] if listing.table else []
    return Dataset(
        root=listing.root,
        clips=clips,
        labels=tuple(sorted({clip.label for clip in clips})),
        frontend=_read_precomputed_frontend(clips),
        annotation_files=tables + listing.track_index.tracks,
        sound_clips=listing.track_index.list_sound_clips(),
    )


def load_metadata_only_dataset(path: Path) -> Dataset | None:
    """Open a dataset that has a table but none of the files that the table lists.

    Args:
        path: A dataset's directory or its table.

    Returns:
        The dataset, or None if `path` has no table or any of its clips exists.
    """
    table = find_table(path) if path.is_dir() else path
    if not table or not table.is_file() or _has_audio_suffix(table):
        return None
    has_clips = any((table.parent / row.filename).exists() for row in read_table(table))
    return None if has_clips else load_dataset(table, check_files=False)


def _list_dataset(path: Path, kind: MarkKind, check_files: bool) -> _Listing:
    """Return the rows and label tracks of `path`: a recording, a table or a directory."""
    if not path.exists():
        raise EdgeAscError(f"{path} does not exist", "name a dataset's directory or its table")
    if path.is_file() and _has_audio_suffix(path):
        return _list_recording(path.parent.resolve() / path.name, kind)
    table = find_table(path) if path.is_dir() else path
    if table:
        return _list_table(table.parent.resolve() / table.name, kind, check_files)
    return _list_directory(path.resolve(), kind)


def _has_audio_suffix(path: Path) -> bool:
    return path.name.lower().endswith(AUDIO_SUFFIXES)


def _create_clip(root: Path, row: ClipRow) -> Clip:
    path = root / row.filename
    return Clip(
        path=path,
        label=row.labels[0],
        recording=row.identifier,
        device=row.device or parse_device(path.stem) or UNKNOWN_DEVICE,
        also_accepted=row.labels[1:],
        span=row.span,
        root=root,
    )


def _read_precomputed_frontend(clips: list[Clip]) -> FrontEndConfig | None:
    """Return the front end of the first precomputed clip, or None if all clips are audio."""
    for clip in clips:
        if is_precomputed(clip.path):
            return read_frontend_file(find_frontend_file(clip.path.parent))
    return None


def find_table(directory: Path) -> Path | None:
    """Return the table in `directory` or in its only subdirectory, or None if there is none.

    An archive unpacks into such a subdirectory.

    Raises:
        EdgeAscError: Several subdirectories have a table.
    """
    table = _find_direct_table(directory)
    if table:
        return table
    subdirectories = _list_subdirectories(directory)
    candidates = [_find_direct_table(subdirectory) for subdirectory in subdirectories]
    nested_tables = [table for table in candidates if table]
    if len(nested_tables) > 1:
        names = format_truncated_list([table.parent.name for table in nested_tables])
        raise EdgeAscError(f"{directory} contains several datasets ({names})", "name one of them")
    return candidates[0] if len(candidates) == 1 else None


def _find_direct_table(directory: Path) -> Path | None:
    """Return the first of `_TABLE_FILENAMES` directly in `directory`, in any case, or None."""
    path_by_name = {child.name.lower(): child for child in directory.iterdir()}
    return next((path_by_name[name] for name in _TABLE_FILENAMES if name in path_by_name), None)


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories, except those with `_IGNORED_DIRECTORY_PREFIXES`."""
    return sorted(
        child
        for child in directory.iterdir()
        if child.is_dir() and not child.name.startswith(_IGNORED_DIRECTORY_PREFIXES)
    )


def _list_recording(recording: Path, kind: MarkKind) -> _Listing:
    """Return the labelled spans of one recording, or raise EdgeAscError if it has no marks."""
    root = recording.parent
    # Tracks are matched against all sibling recordings, so that theirs cause no warning.
    track_index = TrackIndex(list_visible_files(root, AUDIO_SUFFIXES))
    rows = track_index.split_rows(root, [ClipRow(filename=recording.name, labels=())], kind)
    if recording not in track_index.marks:
        raise EdgeAscError(
            f"{recording} has no labels", f"save a label track beside it, as {recording.stem}.txt"
        )
    track_index.marks = {recording: track_index.marks[recording]}
    return _Listing(root=root, rows=[row for row in rows if row.labels], track_index=track_index)


def _list_table(table: Path, kind: MarkKind, check_files: bool) -> _Listing:
    """Return a table's distinct rows, split into spans where a file has a label track."""
    root = table.parent
    table_rows = _deduplicate_rows(table, read_table(table))
    whole_files = [root / row.filename for row in table_rows if not row.span]
    track_index = TrackIndex(whole_files, excluded_table=table)
    rows = track_index.split_rows(root, table_rows, kind)
    for row in rows:
        if not row.labels:
            raise EdgeAscError(
                f"{table}, line {row.line_number}: {row.filename} has no scene_label",
                "fill it in or delete the row",
            )
    if check_files:
        _require_listed_files(table, table_rows)
    return _Listing(root=root, rows=rows, track_index=track_index, table=table)


def _require_listed_files(table: Path, rows: list[ClipRow]) -> None:
    root = table.parent
    missing_files = [
        f"{row.filename} (line {row.line_number})"
        for row in rows
        if not (root / row.filename).is_file()
    ]
    if missing_files:
        raise EdgeAscError(
            f"{table} names files that are missing: {format_truncated_list(missing_files)}",
            "restore the files or delete the rows",
        )


def _deduplicate_rows(table: Path, rows: list[ClipRow]) -> list[ClipRow]:
    """Keep one row for each file or span, and raise EdgeAscError if duplicates disagree."""
    row_by_key: dict[tuple[Path, Span | None], ClipRow] = {}
    for row in rows:
        first = row_by_key.setdefault((Path(row.filename), row.span), row)
        if (first.labels, first.identifier, first.device) != (
            row.labels,
            row.identifier,
            row.device,
        ):
            raise EdgeAscError(
                f"{table}: lines {first.line_number} and {row.line_number} disagree about "
                f"{row.filename}",
                "keep one, with a|b for a clip that has two labels",
            )
    return list(row_by_key.values())


def _list_directory(root: Path, kind: MarkKind) -> _Listing:
    """Return rows labelled by class directories and label tracks, and warn of what is left out."""
    scans = {directory: scan_directory(directory) for directory in _list_subdirectories(root)}
    files_by_class = {
        directory: scan.recordings for directory, scan in scans.items() if scan.recordings
    }
    top_level_files = list_visible_files(root, AUDIO_SUFFIXES)
    class_files = [path for paths in files_by_class.values() for path in paths]
    track_index = TrackIndex(top_level_files + class_files)
    file_rows = [ClipRow(filename=path.name, labels=()) for path in top_level_files]
    file_rows += _create_class_rows(root, files_by_class)
    rows = track_index.split_rows(root, file_rows, kind)
    labelled_rows = [row for row in rows if row.labels]
    if not track_index.marks and not labelled_rows:
        raise EdgeAscError(
            f"{root} is not a dataset",
            "give it a directory of audio for each class, a meta.csv, or a label track named for "
            "each recording",
        )

    tracks = {*track_index.tracks, *track_index.empty_tracks}
    other_files = [path for scan in scans.values() for path in scan.other_files]
    log_skipped_files(root, [path for path in other_files if path not in tracks])
    empty_directories = [directory.name for directory in scans if directory not in files_by_class]
    if empty_directories:
        log_warning(f"{root}: no recordings, and so no class, in {', '.join(empty_directories)}")
    unlabelled_files = [row.filename for row in rows if not row.labels]
    if unlabelled_files:
        log_warning(
            f"{root}: left out, having no class directory or label track: "
            f"{format_truncated_list(unlabelled_files)}"
        )
    return _Listing(
        root=root, rows=labelled_rows, track_index=track_index, has_class_directories=True
    )


def _create_class_rows(root: Path, files_by_class: dict[Path, list[Path]]) -> list[ClipRow]:
    """Label each file with the name of its top-level directory."""
    names = {directory.name.lower() for directory in files_by_class}
    if len(names) > 1 and names <= _SPLIT_NAMES:
        raise EdgeAscError(
            f"{root} contains splits ({', '.join(sorted(names))}), not classes", "name one of those"
        )
    rows = []
    for directory, paths in files_by_class.items():
        # A single directory named `audio` is a container for recordings, not a class.
        is_class = len(files_by_class) > 1 or directory.name.lower() != "audio"
        with prefix_errors(directory):
            labels = (normalise_label(directory.name),) if is_class else ()
        for path in paths:
            rows.append(ClipRow(filename=path.relative_to(root).as_posix(), labels=labels))
    return rows
