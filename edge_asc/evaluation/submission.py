"""The submission file of DCASE's scene classification task.

It is tab-separated, although its name ends in `.csv`. The header is `filename`, `scene_label` and
the scenes in alphabetical order. Each file has a row with its most probable scene and every scene's
probability. File names lack the leading `audio/` that the dataset's table has.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import filter_usable_clips, load_features
from edge_asc.evaluation.scores import predict_clip_probabilities, require_answers
from edge_asc.inference.classifier import Classifier
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.csv_format import format_csv
from edge_asc.utils.errors import log_warning
from edge_asc.utils.text import format_truncated_list


def predict_every_clip(classifier: Classifier, clips: Sequence[Clip]) -> dict[Clip, np.ndarray]:
    """Return the (scenes,) probabilities of each clip.

    A submission needs a row for every file, so a clip that is empty, silent or shorter than a
    segment gets equal probabilities, with a warning.

    Raises:
        EdgeAscError: That applies to every clip, or a file is unreadable.
    """
    metadata = classifier.metadata
    usable_clips = filter_usable_clips(clips, metadata.frontend, classifier.bin_gains)
    store = load_features(usable_clips, metadata.frontend, classifier.bin_gains)
    rows = predict_clip_probabilities(classifier.scorer, store)
    require_answers(rows, metadata.segment_seconds)
    answers = {clip: row for clip, row in zip(usable_clips, rows, strict=True) if row.any()}
    unanswered_names = [clip.display_name for clip in clips if clip not in answers]
    if unanswered_names:
        log_warning(
            "Given equal probabilities, being empty, silent or shorter than a segment: "
            + format_truncated_list(unanswered_names)
        )
    uniform_row = np.full(len(metadata.labels), 1 / len(metadata.labels), np.float32)
    return {clip: answers.get(clip, uniform_row) for clip in clips}


def write_submission(
    path: Path, dataset_root: Path, probabilities: Mapping[Clip, np.ndarray], labels: Sequence[str]
) -> None:
    """Write a submission file atomically.

    Args:
        path: The output file.
        dataset_root: The directory that the file names are relative to.
        probabilities: The result of `predict_every_clip`.
        labels: The model's scenes, in the order of the probabilities.
    """
    column_order = np.argsort(labels)
    sorted_labels = [labels[index] for index in column_order]
    rows = [["filename", "scene_label", *sorted_labels]]
    for clip, clip_probabilities in probabilities.items():
        filename = os.path.relpath(clip.path, dataset_root).removeprefix("audio/")
        sorted_probabilities = clip_probabilities[column_order]
        cells = [f"{probability:.6g}" for probability in sorted_probabilities]
        rows.append([filename, sorted_labels[sorted_probabilities.argmax()], *cells])
    write_file_atomically(path, format_csv(rows, separator="\t"))
