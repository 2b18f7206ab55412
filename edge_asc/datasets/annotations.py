"""Matching label tracks to recordings, and splitting the recordings into labelled spans."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from more_itertools import map_reduce

from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip
from edge_asc.datasets.tables import ClipRow
from edge_asc.datasets.tracks import TRACK_SUFFIXES, Mark, MarkKind, read_track
from edge_asc.utils.errors import EdgeAscError, log_warning
from edge_asc.utils.text import format_truncated_list

# What a track's name may add to its recording's: day_labels.txt, day.Table.1.selections.txt,
# day.BirdNET.results.csv.
_TRACK_NAME_SUFFIX = re.compile(
    r"([\W_]+(labels?|track|timeline|annotations?|corrected|raven|table\W?\d*|selections?"
    r"|birdnet|results?|detections?))+$"
)
_AUDACITY_DEFAULT_NAME = re.compile(r"labels?( track)?( ?\d+)?")
_OVERLAP_TOLERANCE_SECONDS = 2.0

_RecordingsByName = dict[str, list[Path]]


class TrackIndex:
    """The label tracks in the directories of some recordings, and each recording's marks.

    A track that matches no recording is skipped with a warning.

    Args:
        recordings: The audio files to find tracks for.
        excluded_table: The dataset's table, which must not be read as a track.

    Attributes:
        tracks: The tracks that contributed marks.
        empty_tracks: Text files that are named after a recording but contain no marks.
        marks: The marks of each recording that has any.

    Raises:
        EdgeAscError: A track that is named after a recording is invalid.
    """

    def __init__(self, recordings: Iterable[Path], excluded_table: Path | None = None) -> None:
        self.tracks: list[Path] = []
        self.empty_tracks: list[Path] = []
        self.marks: dict[Path, list[Mark]] = defaultdict(list)
        for directory, siblings in map_reduce(recordings, lambda path: path.parent).items():
            text_files = list_visible_files(directory, TRACK_SUFFIXES)
            candidates = [path for path in text_files if path != excluded_table and path.is_file()]
            recordings_by_name = _index_by_name(siblings) if candidates else {}
            for track in candidates:
                self._add_track(track, recordings_by_name)
        if self.empty_tracks:
            names = format_truncated_list([path.name for path in self.empty_tracks])
            log_warning(f"Found no spans, as START END LABEL, in {names}")

    def list_sound_clips(self) -> list[Clip]:
        """Return a clip, without a recording ID, for each label of each `sound:` mark."""
        clips: list[Clip] = []
        for path, marks in self.marks.items():
            for mark in marks:
                if mark.kind == "sound":
                    clips.extend(
                        Clip(path, label, recording="", device=UNKNOWN_DEVICE, span=mark.span)
                        for label in mark.labels
                    )
        return clips

    def split_rows(self, root: Path, rows: Sequence[ClipRow], kind: MarkKind) -> list[ClipRow]:
        """Replace each row whose recording has marks by one row for each labelled span.

        A span without text inherits its recording's label. For scenes, a row is kept unchanged if
        it already has a span, or if its recording has no scene span.

        Args:
            root: The directory that the rows' file names are relative to.
            rows: The rows to split.
            kind: The kind of mark to use. If this is "sound" and no recording has a `sound:` mark,
                the plain labels are used instead.
        """
        marks_by_row = [
            self.marks.get(root / row.filename, []) if self.marks else [] for row in rows
        ]
        if not any(mark.kind == kind for marks in marks_by_row for mark in marks):
            kind = "scene"
        output_rows: list[ClipRow] = []
        span_count_by_file: dict[str, int] = {}
        skipped_count = 0
        for row, row_marks in zip(rows, marks_by_row, strict=True):
            marks = [mark for mark in dict.fromkeys(row_marks) if mark.kind == kind]
            intervals = [mark for mark in marks if mark.span.end > mark.span.start]
            if kind == "scene" and (row.span or not intervals):
                skipped_count += len(marks) - len(intervals)
                output_rows.append(row)
                continue
            span_rows = [
                replace(row, span=mark.span, labels=mark.labels or row.labels)
                for mark in intervals
                if mark.labels or row.labels
            ]
            skipped_count += len(marks) - len(span_rows)
            distinct_rows = set(span_rows)
            output_rows += sorted(distinct_rows, key=lambda row: (row.span, row.labels))
            span_count_by_file[row.filename] = len(distinct_rows)
        _log_span_usage(span_count_by_file, skipped_count, kind)
        return output_rows

    def _add_track(self, track: Path, recordings_by_name: _RecordingsByName) -> None:
        """Read a label track, and add its marks to the recordings that it names or is named after.

        An invalid track is an error if it is named after a recording, and otherwise a warning.
        """
        name_matches = _match_track_name(track, recordings_by_name)
        try:
            marks = read_track(track) or []
        except EdgeAscError as error:
            if name_matches:
                raise
            log_warning(f"Left out {error}")  # The file may be unrelated to the dataset.
            return
        if name_matches and not marks:
            self.empty_tracks.append(track)
        marks_by_filename = map_reduce(marks, lambda mark: mark.filename.lower())
        # A recording and its track may both have been renamed since the track was saved.
        fallback_recordings = name_matches if len(marks_by_filename) == 1 else []
        for filename, file_marks in marks_by_filename.items():
            recordings = recordings_by_name.get(filename) or fallback_recordings
            if not recordings:
                reason = (
                    f"marks {filename}, which is not there"
                    if filename
                    else "has no recording's name"
                )
                log_warning(f"{track} {reason}; left it out")
                continue
            for recording in recordings:
                self.marks[recording] += file_marks
            if track not in self.tracks:
                self.tracks.append(track)


def describe_overlaps(rows: Iterable[ClipRow]) -> Iterator[str]:
    """Yield a description of each position where spans with different labels overlap."""
    # For each file, the end in seconds and the label of the span that reaches furthest so far.
    furthest_by_file: dict[str, tuple[float, str]] = {}
    spans = sorted((row.filename, row.span, row.labels[0]) for row in rows if row.span)
    for filename, span, label in spans:
        previous_end, previous_label = furthest_by_file.get(filename, (0.0, ""))
        overlap_seconds = min(previous_end, span.end) - span.start
        if overlap_seconds > _OVERLAP_TOLERANCE_SECONDS and previous_label != label:
            yield f"{previous_label} and {label} at {span.start:.10g} s of {filename}"
        if span.end > previous_end:
            furthest_by_file[filename] = (span.end, label)


def list_visible_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the sorted, non-hidden files directly in `directory` that have one of `suffixes`."""
    if not directory.is_dir():
        return []
    matches = (path for path in directory.iterdir() if path.name.lower().endswith(suffixes))
    return sorted(path for path in matches if not path.name.startswith(".") and not path.is_dir())


def _log_span_usage(span_count_by_file: dict[str, int], skipped_count: int, kind: MarkKind) -> None:
    unused_files = [filename for filename, count in span_count_by_file.items() if not count]
    if unused_files:
        log_warning(
            f"Left out, having no labelled span of a {kind}: {format_truncated_list(unused_files)}"
        )
    counts = [f"{count:,} of {filename}" for filename, count in span_count_by_file.items() if count]
    if counts:
        log_warning(f"Using marked spans: {format_truncated_list(counts)}")
    if skipped_count:
        log_warning(f"Left out marks that are points or have no label: {skipped_count:,}")


def _match_track_name(track: Path, recordings_by_name: _RecordingsByName) -> list[Path]:
    """Return the recordings that the track is named after.

    Audacity's default track name matches a recording that is the only one in its directory.
    """
    name = track.stem.lower()
    base_name = _TRACK_NAME_SUFFIX.sub("", name)
    matches = recordings_by_name.get(name) or recordings_by_name.get(base_name)
    if matches:
        return matches
    if not _AUDACITY_DEFAULT_NAME.fullmatch(name):
        return []
    recordings = {path for paths in recordings_by_name.values() for path in paths}
    return list(recordings) if len(recordings) == 1 else []


def _index_by_name(recordings: list[Path]) -> _RecordingsByName:
    """Index recordings by their lower-case file names, both with and without the suffix."""
    distinct_recordings = list(dict.fromkeys(recordings))
    by_stem = map_reduce(distinct_recordings, lambda path: path.stem.lower())
    by_filename = map_reduce(distinct_recordings, lambda path: path.name.lower())
    return by_stem | by_filename
