"""Quantizes a training run: converts its model, measures the loss and writes the result."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from edge_asc.datasets.clips import Clip
from edge_asc.datasets.features import load_features
from edge_asc.evaluation.scores import predict_clip_probabilities, score_predictions
from edge_asc.features.normalisation import Normaliser
from edge_asc.model.container import ModelFile, read_model, write_model
from edge_asc.model.metadata import Metadata
from edge_asc.model.runners import NetworkOutputs
from edge_asc.model.scoring import NetworkScorer, softmax
from edge_asc.quantization.comparison import (
    AccuracyComparison,
    enforce_max_loss,
    measure_output_losses,
    measure_scene_agreement,
)
from edge_asc.quantization.held_out import HeldOutSets, load_held_out_sets
from edge_asc.quantization.report import QuantizationReport
from edge_asc.quantization.worker import convert_in_subprocess
from edge_asc.runs import DAMAGED_RUN_REMEDY, RunDirectory
from edge_asc.utils.errors import EdgeAscError, require_extra

_BATCH_SIZE_SEGMENTS = 8
_MAX_FLOAT_THREAD_COUNT = 4


def quantize_run(
    run: Path,
    output: Path,
    *,
    max_loss: float | None = None,
    dataset: Path | None = None,
    validate: bool = True,
) -> QuantizationReport:
    """Convert a run's float model to full int8, and write it if its loss is within the limit.

    Args:
        run: The directory that `edge-asc train` wrote.
        output: The `.tflite` file to write. An existing file is replaced.
        max_loss: The limit on every measure of the loss, in percentage points. None selects the
            default of `comparison.enforce_max_loss`.
        dataset: The current path of the run's dataset, if it has moved since training.
        validate: Whether to score the run's held-out clips, which requires the dataset.

    Returns:
        The file sizes and the measured losses.

    Raises:
        EdgeAscError: The run is incomplete or damaged, the conversion fails, or a loss exceeds the
            limit. `output` is then unchanged.
    """
    if output.suffix.lower() != ".tflite" or output.is_dir():
        raise EdgeAscError(f"cannot write to {output}", "name a file that ends in .tflite")
    with require_extra("export"):
        import_module("onnxruntime")  # otherwise the scorer's error would name the train extra

    run_directory = RunDirectory(run)
    float_model = _read_float_model(run_directory)
    metadata = float_model.metadata
    segments = _read_calibration_segments(run_directory, metadata)
    held_out = load_held_out_sets(run_directory, dataset) if validate else HeldOutSets()

    normaliser = Normaliser(metadata.normalisation, metadata.frontend.db_per_unit, np)
    calibration_inputs = np.stack(normaliser(segments), axis=-1)
    int8_graph = convert_in_subprocess(float_model.graph, calibration_inputs)

    thread_count = min(os.cpu_count() or 1, _MAX_FLOAT_THREAD_COUNT)
    float_scorer = NetworkScorer(float_model, threads=thread_count)
    int8_scorer = _load_int8_scorer(ModelFile(int8_graph, metadata))
    float_outputs = _run_in_batches(float_scorer, segments)
    int8_outputs = _run_in_batches(int8_scorer, segments)
    agreement = measure_scene_agreement(
        softmax(float_outputs.logits), softmax(int8_outputs.logits), metadata.labels
    )
    output_losses = measure_output_losses(float_outputs, int8_outputs, list(metadata.sounds))
    validation = _compare_accuracy(held_out.validation, float_scorer, int8_scorer)
    test = _compare_accuracy(held_out.test, float_scorer, int8_scorer)
    max_loss_points = enforce_max_loss(agreement, output_losses, validation, max_loss)

    if validation:
        metadata = replace(metadata, validation_accuracy=validation.int8_report.accuracy)
    write_model(output, ModelFile(int8_graph, metadata))
    return QuantizationReport(
        output_path=output,
        float_size_bytes=run_directory.float_model.stat().st_size,
        int8_size_bytes=output.stat().st_size,
        max_loss_points=max_loss_points,
        agreement=agreement,
        output_losses=output_losses,
        validation=validation,
        test=test,
    )


def _read_float_model(run_directory: RunDirectory) -> ModelFile:
    path = run_directory.float_model
    if not path.is_file():
        raise EdgeAscError(
            f"{run_directory.path} is not a directory that contains {path.name}",
            "name the output directory of a finished edge-asc train",
        )
    model = read_model(path)
    if model.is_tflite:
        raise EdgeAscError(f"{path} contains an int8 model, not a float one", DAMAGED_RUN_REMEDY)
    return model


def _read_calibration_segments(run_directory: RunDirectory, metadata: Metadata) -> np.ndarray:
    """Return the run's validated calibration log-mel, shape (segments, frames, bands)."""
    path = run_directory.calibration
    segments = run_directory.read_calibration()
    expected_shape = (metadata.segment_frames, metadata.frontend.bands)
    if segments.shape[1:] != expected_shape:
        raise EdgeAscError(
            f"{path} has segments of shape {segments.shape[1:]}, "
            f"but the model's input has shape {expected_shape}",
            DAMAGED_RUN_REMEDY,
        )
    if len(segments) == 0 or not np.isfinite(segments).all():
        raise EdgeAscError(f"{path} is empty or contains NaN or infinity", DAMAGED_RUN_REMEDY)
    return segments


def _load_int8_scorer(model: ModelFile) -> NetworkScorer:
    """Load the converted model, and raise EdgeAscError if LiteRT rejects it."""
    try:
        return NetworkScorer(model)
    except RuntimeError as error:
        one_line_cause = " ".join(str(error).split())
        raise EdgeAscError(
            f"LiteRT cannot run the int8 model ({one_line_cause})",
            "a layer may have collapsed, so train again with a lower learning rate",
        ) from error


def _run_in_batches(scorer: NetworkScorer, segments: np.ndarray) -> NetworkOutputs:
    batches = [
        scorer.run_network(segments[start : start + _BATCH_SIZE_SEGMENTS])
        for start in range(0, len(segments), _BATCH_SIZE_SEGMENTS)
    ]
    return NetworkOutputs(
        logits=np.concatenate([batch.logits for batch in batches]),
        embeddings=np.concatenate([batch.embeddings for batch in batches]),
        sounds=np.concatenate([batch.sounds for batch in batches]),
    )


def _compare_accuracy(
    clips: list[Clip], float_scorer: NetworkScorer, int8_scorer: NetworkScorer
) -> AccuracyComparison | None:
    """Evaluate both models on `clips`, or return None if there are no clips."""
    if not clips:
        return None
    metadata = float_scorer.metadata
    features = load_features(clips, metadata.frontend)
    float_probabilities = predict_clip_probabilities(float_scorer, features)
    int8_probabilities = predict_clip_probabilities(int8_scorer, features)
    return AccuracyComparison(
        float_report=score_predictions(clips, float_probabilities, metadata.labels),
        int8_report=score_predictions(clips, int8_probabilities, metadata.labels),
    )
