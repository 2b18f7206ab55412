"""Writing the table of `classify -o FILE.csv`, which has one row for each recording."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edge_asc.batch.runner import ClassificationResult
from edge_asc.datasets.cells import open_table_writer
from edge_asc.model.metadata import Metadata
from edge_asc.sinks.formats import build_decision_record
from edge_asc.utils.outputs import OutputFile

# The keys of a decision's JSON record that are copied into columns of the same name.
_DECISION_COLUMNS = ("seconds", "scene", "confidence", "group", "level_db")


@contextmanager
def open_result_table(
    output: OutputFile, metadata: Metadata
) -> Iterator[Callable[[ClassificationResult], None]]:
    """Write a table of results atomically.

    Args:
        output: The `.csv` or `.tsv` file.
        metadata: The model's metadata. Each of its scenes and sounds gets a probability column.

    Yields:
        A function that appends one recording's row.
    """
    header = [
        "file",
        "start",
        *_DECISION_COLUMNS,
        "sounds",
        *(f"p_{label}" for label in metadata.labels),
        *(f"p_sound_{sound}" for sound in metadata.sounds),
    ]
    with output.guard_write() as path, open_table_writer(path, header) as write_row:
        yield lambda result: write_row(_build_row(result))


def _build_row(result: ClassificationResult) -> list[object]:
    record = build_decision_record(result.decision)
    return [
        str(result.file),
        result.start_time.isoformat() if result.start_time else None,
        *(record[column] for column in _DECISION_COLUMNS),
        " ".join(record["sounds"]),
        *record["probabilities"].values(),
        *record["sound_probabilities"].values(),
    ]
