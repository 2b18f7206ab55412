"""The log file format: its header, its entries, and the writer and parser of one line.

A log is UTF-8 text with one tab-separated line for each entry:

    start  seconds  scene        group        sound=seconds ...  level
    start  seconds  sound: NAME  probability  peak

Format 1 has only scene lines. Format 2 added the sound lines, so one parser reads both. Readers of
either format skip comments. `classify --log` ends the entries of each recording with the comment:

    # recording  ID  file name
"""

import codecs
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from edge_asc.history.times import SECONDS_PER_DAY, to_local_datetime
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.labels import SOUND_PREFIX
from edge_asc.utils.text import escape_unprintable

LOG_HEADER = (
    b"# edge-asc log 2\n"
    b"# start\tseconds\tscene\tgroup\tsounds\tlevel\n"
    b"# start\tseconds\tsound\tprobability\tpeak\n"
)
MAX_ENTRY_SECONDS = SECONDS_PER_DAY  # The parser rejects a longer entry.
HEADER_SEARCH_BYTES = 4096

_SIGNATURE = b"# edge-asc log"
_FORMAT_1_FIRST_LINE = b"# edge-asc log 1"
_RECORDING_COMMENT_PREFIX = b"# recording\t"
_EMPTY_CELL = "-"
# The unit terminates every line, so a line that a power cut truncated does not parse.
_LEVEL_UNIT = "dB"


@dataclass(slots=True)
class _TimedEntry:
    start: float
    seconds: float

    @property
    def end(self) -> float:
        """The Unix time at which the entry ends."""
        return self.start + self.seconds


@dataclass(slots=True)
class SceneEntry(_TimedEntry):
    """An interval with one scene and one group.

    Attributes:
        start: Unix time of the start.
        seconds: Duration, counted in samples, so that a clock adjustment does not change it.
        scene: The scene label, or `uncertain` or `silence`.
        group: The scene's group, or None if the model has no groups.
        sounds: Seconds for which each sound was detected in the interval.
        level_db: RMS level of the interval, in dBFS.
    """

    scene: str
    group: str | None
    sounds: dict[str, float] = field(default_factory=dict)
    level_db: float = 0.0

    def crop(self, start: float, end: float) -> Self:
        """Return the part between two Unix times, with each sound's seconds scaled to match."""
        fraction = (end - start) / self.seconds
        sounds = {sound: seconds * fraction for sound, seconds in self.sounds.items()}
        return replace(self, start=start, seconds=end - start, sounds=sounds)


@dataclass(slots=True)
class SoundEntry(_TimedEntry):
    """A sound event, or one fragment of an event that spans several lines.

    Attributes:
        start: Unix time of the start.
        seconds: Duration, counted in samples, so that a clock adjustment does not change it.
        sound: The sound label.
        probability: Probability at the event's onset. None marks a continuation fragment.
        peak_db: Peak level, in dBFS.
    """

    sound: str
    probability: float | None
    peak_db: float

    def crop(self, start: float, end: float) -> Self:
        """Return the part between two Unix times. It is a continuation if it omits the onset."""
        probability = self.probability if start == self.start else None
        return replace(self, start=start, seconds=end - start, probability=probability)


LogEntry = SceneEntry | SoundEntry


def format_entry(entry: LogEntry) -> bytes:
    """Return the log line of `entry`, including the newline. `parse_entry` is the inverse."""
    details: tuple[str | None, ...]
    if isinstance(entry, SoundEntry):
        probability = None if entry.probability is None else f"{entry.probability:.2f}"
        details = (SOUND_PREFIX + entry.sound, probability)
        level_db = entry.peak_db
    else:
        sounds = " ".join(f"{sound}={seconds:g}" for sound, seconds in entry.sounds.items())
        details = (entry.scene, entry.group, sounds)
        level_db = entry.level_db
    start = to_local_datetime(entry.start).isoformat()
    cells = (start, f"{entry.seconds:g}", *details, f"{level_db:.0f}{_LEVEL_UNIT}")
    line = "\t".join(escape_unprintable(cell or _EMPTY_CELL) for cell in cells)
    return line.encode() + b"\n"


def parse_entry(line: bytes) -> LogEntry | None:
    """Parse one log line.

    Args:
        line: The line, with or without surrounding whitespace.

    Returns:
        The entry, or None if the line is blank, a comment, truncated or otherwise malformed.
    """
    try:
        start_cell, seconds_cell, label, *details, level_cell = line.decode().strip().split("\t")
        if not level_cell.endswith(_LEVEL_UNIT):
            return None
        start = datetime.fromisoformat(start_cell).timestamp()
        seconds = _parse_duration(seconds_cell)
        level_db = float(level_cell.removesuffix(_LEVEL_UNIT))
        # The arguments are positional because this runs for each line of a year's log.
        if label.startswith(SOUND_PREFIX):
            (probability_cell,) = details
            probability = None if probability_cell == _EMPTY_CELL else float(probability_cell)
            sound = label.removeprefix(SOUND_PREFIX)
            return SoundEntry(start, seconds, sound, probability, level_db)
        group_cell, sounds_cell = details
        group = None if group_cell == _EMPTY_CELL else group_cell
        sounds = {} if sounds_cell == _EMPTY_CELL else _parse_sound_durations(sounds_cell)
        return SceneEntry(start, seconds, label, group, sounds, level_db)
    except (ValueError, OverflowError):
        return None


def format_recording_comment(recording_id: str, filename: str) -> bytes:
    """Return the line which records that a log has all entries of a recording."""
    return _RECORDING_COMMENT_PREFIX + f"{recording_id}\t{escape_unprintable(filename)}\n".encode()


def parse_recording_id(line: bytes) -> str | None:
    """Return the ID in a line of `format_recording_comment`, or None for any other line."""
    if not line.startswith(_RECORDING_COMMENT_PREFIX):
        return None
    return line.split(b"\t")[1].decode(errors="replace")


def is_blank_or_comment(line: bytes) -> bool:
    """Return True if `line` is valid in a log but contains no entry."""
    return not line.strip() or line.removeprefix(codecs.BOM_UTF8).startswith(b"#")


def validate_log_header(first_bytes: bytes, path: Path) -> None:
    """Check that a file is empty or is a log in a supported format.

    Args:
        first_bytes: The start of the file. Only the first 4096 bytes are examined.
        path: The file's path, for the error message.

    Raises:
        EdgeAscError: If the file is not a log, or has a newer format.
    """
    text = first_bytes[:HEADER_SEARCH_BYTES].removeprefix(codecs.BOM_UTF8)
    # A power cut can leave NUL bytes where the first lines were being written.
    lines = text.strip(b"\0 \r\n").splitlines()
    first_line = lines[0].strip(b"\0 \t") if lines else b""
    if LOG_HEADER.startswith(first_line) or first_line == _FORMAT_1_FIRST_LINE:
        return
    if first_line.startswith(_SIGNATURE):
        raise EdgeAscError(f"{path} is a log of a newer edge-asc", "upgrade edge-asc to read it")
    # A log whose oldest lines were removed has entries but no header.
    if not any(parse_entry(line) for line in lines):
        remedy = "name a file that --log has written, or give --log a new file"
        raise EdgeAscError(f"{path} is not a log", remedy)


def _parse_sound_durations(cell: str) -> dict[str, float]:
    """Parse a cell such as `dog=4 speech=8` into seconds by sound."""
    seconds_by_sound = {}
    for item in cell.split(" "):
        sound, _, seconds_text = item.rpartition("=")
        seconds_by_sound[sound] = _parse_duration(seconds_text)
    return seconds_by_sound


def _parse_duration(text: str) -> float:
    """Parse seconds from 0 to `MAX_ENTRY_SECONDS`, or raise ValueError."""
    seconds = float(text)
    if not 0 <= seconds <= MAX_ENTRY_SECONDS:
        raise ValueError(f"duration {text} is outside 0 to {MAX_ENTRY_SECONDS} s")
    return seconds
