"""Formats decisions as JSON and as text, and levels as bars, identically for every command."""

import sys
from typing import Any

import msgspec
from click import style

from edge_asc.audio.preprocessing import FLOOR_DBFS
from edge_asc.inference.decision import Decision
from edge_asc.sinks.schema import DecisionRecord
from edge_asc.utils.labels import SILENCE, UNCERTAIN
from edge_asc.utils.text import escape_unprintable

_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"  # indexed by eighths of a character cell
_ASCII_REPLACEMENTS = str.maketrans("█▏▎▍▌▋▊▉▆▃▁·…", "#===#####-_..")
# RMS levels. Peaks are about 10 dB higher.
_METER_FLOOR_DBFS = -80.0
_METER_YELLOW_DBFS = -18.0
_METER_RED_DBFS = -9.0

# By `SoundEvent.end_reason`, for an event that was cut short.
INTERRUPTION_TEXTS: dict[str | None, str] = {
    "gap": "gap in the audio",
    "stopped": "listening stopped",
}


def build_decision_record(
    decision: Decision, timestamp: float | None = None, synthetic: bool = False
) -> dict[str, Any]:
    """Return a decision as a JSON-serialisable dict with the keys of `DecisionRecord`.

    Args:
        decision: The decision.
        timestamp: The Unix time of capture, or None to omit the key `time`.
        synthetic: Whether the audio is the demo's.
    """
    return msgspec.to_builtins(DecisionRecord.from_decision(decision, timestamp, synthetic))


def format_decision_details(decision: Decision) -> str:
    """Return the confidence and the group, as in `82%, outdoor`.

    For an uncertain scene, the text also names the most probable label.
    """
    if decision.scene == SILENCE:
        return "no signal" if decision.level_db <= FLOOR_DBFS else "too little signal for a scene"
    details = f"{decision.confidence:.0%}"
    if decision.unfamiliar:
        details = "unfamiliar: unlike anything taught"
    elif decision.scene == UNCERTAIN:
        details = f"nearest is {escape_unprintable(decision.nearest)}, {details}"
    if decision.group in (None, UNCERTAIN):
        return details
    return f"{details}, {decision.group}"


def format_decision(decision: Decision) -> str:
    """Return a decision as one line, as in `office (82%, indoor) with speech, typing`."""
    sounds = f" with {', '.join(decision.sounds)}" if decision.sounds else ""
    return escape_unprintable(f"{decision.scene} ({format_decision_details(decision)}){sounds}")


def adapt_to_terminal_encoding(text: str) -> str:
    """Replace block characters with ASCII, unless standard output is encoded as UTF-8."""
    if sys.stdout.encoding.lower() == "utf-8":
        return text
    return text.translate(_ASCII_REPLACEMENTS)


def format_bar(fraction: float, width: int, colour: str | int) -> str:
    """Return a horizontal bar, with ANSI colours.

    Args:
        fraction: The filled part, clamped to the range 0 to 1.
        width: The bar's width in characters.
        colour: A colour's name, or its index in the 256-colour palette.
    """
    clamped_fraction = min(max(fraction, 0.0), 1.0)
    full_cells, eighths = divmod(round(clamped_fraction * width * 8), 8)
    filled = "█" * full_cells + _PARTIAL_BLOCKS[eighths].strip()
    empty = "·" * (width - len(filled))
    return adapt_to_terminal_encoding(style(filled, fg=colour) + style(empty, dim=True))


def format_level_meter(level_db: float, width: int) -> str:
    """Return a bar of `width` characters for an RMS level in dBFS, followed by the number."""
    if level_db > _METER_RED_DBFS:
        colour = "red"
    elif level_db > _METER_YELLOW_DBFS:
        colour = "yellow"
    else:
        colour = "green"
    reading = f"{level_db:4.0f} dBFS" if level_db > FLOOR_DBFS else " no signal"
    return f"{format_bar(1 - level_db / _METER_FLOOR_DBFS, width, colour)} {reading}"
