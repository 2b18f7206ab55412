"""Running a model's event detectors over whole files, as `classify` does."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from more_itertools import chunked

from edge_asc.audio.files import open_audio
from edge_asc.config.settings import ModelSettings
from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
from edge_asc.datasets.precomputed import is_precomputed
from edge_asc.inference.classifier import Classifier
from edge_asc.inference.events import EventDetectorBank
from edge_asc.inference.segments import ScoredSegment, score_clips
from edge_asc.utils.errors import TooShortError
from edge_asc.utils.parallel import capture_warnings, parallel_map
from edge_asc.utils.progress import create_progress_bar

_FILES_PER_JOB = 16  # Each job loads the model once.

# The end of a segment in seconds, and the sounds that are detected in it.
_SegmentSounds = tuple[float, list[str]]


class Detections(NamedTuple):
    """The sounds that are detected in each segment of one file. The last may be a shorter tail.

    Attributes:
        start_seconds: (segments,) start of each segment.
        end_seconds: (segments,) end of each segment.
        is_detected: Boolean (segments, sounds) matrix.
    """

    start_seconds: np.ndarray
    end_seconds: np.ndarray
    is_detected: np.ndarray


def detect_sounds(
    settings: ModelSettings, names: Sequence[str], paths: Sequence[Path]
) -> dict[Path, Detections]:
    """Detect sounds in files, on every core.

    Args:
        settings: The model and the spectrum correction.
        names: The sounds to report, in the order of the columns.
        paths: Readable files of audio or of precomputed log-mel.

    Returns:
        The detections in each file. A file that is shorter than a segment has no segments.
    """
    jobs = list(chunked(paths, _FILES_PER_JOB))
    results = chain.from_iterable(parallel_map(partial(_detect_in_files, settings, names), jobs))
    with create_progress_bar("Detecting sounds", len(paths), results) as tracked_results:
        return {path: result for result, path in zip(tracked_results, paths, strict=True)}


def _detect_in_files(
    settings: ModelSettings, names: Sequence[str], paths: list[Path]
) -> list[Detections]:
    """Load the model, and return the detections in each file. Warnings are discarded."""
    results = []
    with capture_warnings():  # Loading the features has already logged each file's warnings.
        classifier = settings.load_classifier()
        for path in paths:
            detect = _detect_in_log_mel if is_precomputed(path) else _detect_in_audio
            results.append(_build_detections(detect(classifier, path), names))
    return results


def _detect_in_audio(classifier: Classifier, path: Path) -> Iterator[_SegmentSounds]:
    """Yield the end time and the detected sounds of each segment, and of a scored tail."""
    with open_audio(path) as audio, suppress(TooShortError):
        stream = classifier.stream(audio.rate, patient=False)
        for span, decision in stream.run(audio.iterate_blocks()):
            if isinstance(span, ScoredSegment) or span.boundary_scores is not None:
                yield span.end_seconds, decision.sounds


def _detect_in_log_mel(classifier: Classifier, path: Path) -> Iterator[_SegmentSounds]:
    """Yield the end time and the detected sounds of each segment of precomputed log-mel.

    There are no boundary windows, because they need the levels that only audio has.
    """
    store = load_features(
        [Clip(path, label="", recording="", device="")], classifier.metadata.frontend
    )
    detectors = EventDetectorBank()
    detectors.configure(classifier.metadata, classifier.detector_configs)
    for segment in chain.from_iterable(score_clips(classifier.scorer, store.get_frame_views())):
        # A peak at full scale passes any `min_level_db`.
        result = detectors.update(msgspec.structs.replace(segment, peak_db=0.0))
        yield segment.end_seconds, result.sounds


def _build_detections(segments: Iterable[_SegmentSounds], names: Sequence[str]) -> Detections:
    """Convert consecutive (end time, sounds) pairs to a (segments, names) matrix with times."""
    bounds_seconds = [0.0]
    rows = []
    for end_seconds, sounds in segments:
        bounds_seconds.append(end_seconds)
        rows.append([name in sounds for name in names])
    return Detections(
        start_seconds=np.array(bounds_seconds[:-1]),
        end_seconds=np.array(bounds_seconds[1:]),
        is_detected=np.array(rows, bool).reshape(len(rows), len(names)),
    )
