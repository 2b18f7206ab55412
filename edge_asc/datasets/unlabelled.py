"""Opening a table that lists files without labels, such as a DCASE evaluation set."""

from pathlib import Path

from edge_asc.audio.discovery import AUDIO_SUFFIXES
from edge_asc.datasets.annotations import TrackIndex
from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip, Dataset
from edge_asc.datasets.loading import find_table
from edge_asc.datasets.splits import FOLD_DIRECTORY
from edge_asc.datasets.tables import read_table
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.parallel import capture_warnings
from edge_asc.utils.text import format_truncated_list


def load_unlabelled_dataset(path: Path) -> Dataset | None:
    """Open a dataset whose table has no label in any row.

    Args:
        path: The table, or the directory that has it as `meta.csv` or as
            `evaluation_setup/fold1_test.csv`. The file names of a table in `evaluation_setup` are
            relative to the directory above it.

    Returns:
        A dataset with one clip for each file, whose label is empty. It is None if there is no
        table, or if the table or label tracks beside its recordings give labels.

    Raises:
        EdgeAscError: The table is invalid, or lists files that are missing.
    """
    table = path
    if path.is_dir():
        table = find_table(path) or _find_test_table(path)
    if not table.is_file() or table.name.lower().endswith(AUDIO_SUFFIXES):
        return None
    rows = read_table(table, require_labels=False)
    if any(row.labels for row in rows):
        return None
    root = table.parent.resolve()
    if root.name == FOLD_DIRECTORY:
        root = root.parent
    filenames = list(dict.fromkeys(row.filename for row in rows))
    missing_files = [filename for filename in filenames if not (root / filename).is_file()]
    if missing_files:
        raise EdgeAscError(
            f"{table} names files that are not in {root}: {format_truncated_list(missing_files)}",
            "restore the files or delete the rows",
        )
    paths = [root / filename for filename in filenames]
    with capture_warnings():  # If there are tracks, `load_dataset` logs their warnings.
        if TrackIndex(paths, excluded_table=root / table.name).marks:
            return None
    clips = [Clip(file, label="", recording="", device=UNKNOWN_DEVICE) for file in paths]
    return Dataset(root=root, clips=clips, labels=(), frontend=None, annotation_files=[table])


def _find_test_table(directory: Path) -> Path:
    """Return the path of an evaluation set's list of files, or `directory` if it has folds."""
    fold_directory = directory / FOLD_DIRECTORY
    has_training_table = any(fold_directory.glob("fold*_train.*"))
    return directory if has_training_table else fold_directory / "fold1_test.csv"
