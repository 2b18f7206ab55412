"""The code that runs in the host process. The functions of `hosts` describe the parameters.

Usage: `python -m benchmarks.timing.host_worker FILE`. FILE holds a pickled function and its
arguments, and is overwritten with the pickled result. The host libraries are imported inside the
functions, because the parent process imports this module without them.
"""

import pickle
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def score_with_mediapipe(
    model_path: Path, clips: Sequence[tuple[np.ndarray, int]]
) -> tuple[list[str], list[np.ndarray]]:
    """Classify (samples, rate) clips, and return the labels and each clip's scores.

    The scores have shape (segments, labels).
    """
    from mediapipe.tasks.python import audio
    from mediapipe.tasks.python.components.containers import AudioData

    classifier = audio.AudioClassifier.create_from_model_path(str(model_path))
    labels: list[str] = []
    clip_scores = []
    for samples, sample_rate in clips:
        segment_scores = []
        for result in classifier.classify(AudioData.create_from_array(samples, sample_rate)):
            categories = sorted(
                result.classifications[0].categories, key=lambda category: category.index
            )
            labels = [category.category_name for category in categories]
            segment_scores.append([category.score for category in categories])
        clip_scores.append(np.array(segment_scores))
    return labels, clip_scores


def time_mediapipe(
    model_paths: Sequence[Path], samples: np.ndarray, round_count: int
) -> list[float]:
    """Return each model's median seconds to classify the 16 kHz `samples` in MediaPipe."""
    from mediapipe.tasks.python import BaseOptions, audio
    from mediapipe.tasks.python.components.containers import AudioData

    classifiers = []
    for path in model_paths:
        options = audio.AudioClassifierOptions(BaseOptions(str(path)), max_results=1)
        classifiers.append(audio.AudioClassifier.create_from_options(options))
    clip = AudioData.create_from_array(samples, 16_000)
    seconds = np.empty((round_count, len(classifiers)))
    for round_index in range(round_count):
        for model_index, classifier in enumerate(classifiers):
            start_time = time.perf_counter()
            classifier.classify(clip)
            seconds[round_index, model_index] = time.perf_counter() - start_time
    return np.median(seconds, axis=0).tolist()


class _MicroGraph:
    """A graph in the TensorFlow Lite Micro interpreter, of which input 0 and output 0 are used."""

    def __init__(self, path: Path, arena_bytes: int) -> None:
        from tflite_micro.python.tflite_micro.runtime import Interpreter

        self._interpreter = Interpreter.from_file(str(path), arena_size=arena_bytes)

    def invoke(self, values: np.ndarray) -> np.ndarray:
        """Run the graph on `values`, and return a copy of its output without the batch axis."""
        self._interpreter.set_input(np.ascontiguousarray(values), 0)
        self._interpreter.invoke()
        return self._interpreter.get_output(0)[0].copy()


def score_with_micro(export_directory: Path, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each clip's (segments, labels) scores from the export's two graphs in Micro."""
    header = (export_directory / "edge_asc_model.h").read_text()
    constants = dict(re.findall(r"#define EDGE_ASC_(\w+) (\d+)", header))
    frame_samples = int(constants["FRAME_SAMPLES"])
    hop_samples = int(constants["HOP_SAMPLES"])
    segment_frames = int(constants["SEGMENT_FRAMES"])
    frame_graph = _MicroGraph(
        export_directory / "frame.tflite", int(constants["FRAME_ARENA_BYTES"])
    )
    segment_graph = _MicroGraph(
        export_directory / "segment.tflite", int(constants["SEGMENT_ARENA_BYTES"])
    )
    clip_scores = []
    for samples in clips:
        frames = [
            frame_graph.invoke(samples[None, start : start + frame_samples])
            for start in range(0, len(samples) - frame_samples + 1, hop_samples)
        ]
        segment_scores = [
            segment_graph.invoke(np.array(frames[start : start + segment_frames]))
            for start in range(0, len(frames) - segment_frames + 1, segment_frames)
        ]
        clip_scores.append(np.array(segment_scores))
    return clip_scores


def main(exchange_path: Path) -> None:
    """Replace the pickled call in `exchange_path` with its pickled result."""
    function, arguments = pickle.loads(exchange_path.read_bytes())
    exchange_path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
