"""`evaluate`, which is both the command of that name and part of the public Python API."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from more_itertools import always_iterable

from edge_asc.config.settings import ModelSettings
from edge_asc.datasets.cells import TABLE_SEPARATORS
from edge_asc.datasets.clips import Clip, Dataset
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold
from edge_asc.datasets.unlabelled import load_unlabelled_dataset
from edge_asc.evaluation.confusion_plot import draw_confusion_matrix
from edge_asc.evaluation.evaluator import EvaluationResult, Evaluator
from edge_asc.evaluation.reporting import (
    build_json_record,
    format_comparison,
    format_result,
    write_predictions,
)
from edge_asc.evaluation.submission import predict_every_clip, write_submission
from edge_asc.history.plot import validate_plot_path
from edge_asc.model.ensemble import Vote
from edge_asc.runs import RunDirectory
from edge_asc.utils.errors import EdgeAscError, log_warning
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.text import format_truncated_list

_UNBIASED_SCORE_REMEDY = "Score new recordings, or a run's own with --held-out RUN."


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Its text is the tables that the command prints.

    Attributes:
        labels: The model's scenes, in the order of the probabilities.
        result: The scores of the model, or of the ensemble.
        member_results: The path and the scores of each member of an ensemble.
        training_clip_count: How many scored clips a model learnt from, or None if that is unknown.
    """

    labels: tuple[str, ...]
    result: EvaluationResult
    member_results: list[tuple[str, EvaluationResult]] = field(default_factory=list)
    training_clip_count: int | None = None

    @property
    def accuracy(self) -> float | None:
        """The scene accuracy from 0 to 1, or None if the dataset labels no scenes."""
        return self.result.scenes.accuracy if self.result.scenes else None

    @property
    def probabilities(self) -> dict[Clip, np.ndarray]:
        """The (scenes,) probabilities of each classified clip."""
        return self.result.probabilities

    def to_dict(self) -> dict[str, object]:
        """Return the scores under the keys of `evaluate --json`."""
        members = [
            {"model": name, **build_json_record(member_result)}
            for name, member_result in self.member_results
        ]
        return build_json_record(self.result) | {
            "learnt": self.training_clip_count,
            "models": members,
        }

    def __repr__(self) -> str:
        """Return the report that `edge-asc evaluate` prints."""
        if not (self.result.scenes or self.result.sounds):
            return f"Wrote the predictions for {len(self.probabilities):,} clips without labels."
        text = format_result(self.result)
        if not self.member_results:
            return text
        comparison = format_comparison([*self.member_results, ("ensemble", self.result)])
        return f"{comparison}\n\nThe ensemble:\n{text}"


def evaluate(
    dataset: str | Path,
    model: str | Path | Sequence[str | Path] | None = None,
    *,
    fold: int | None = None,
    held_out: str | Path | None = None,
    devices: str | Sequence[str] = (),
    vote: Vote = "mean",
    correction: str | Path | None = None,
    threads: int = 1,
    predictions: str | Path | None = None,
    confusion: str | Path | None = None,
    force: bool = False,
) -> Evaluation:
    """Score a model on labelled recordings, or write DCASE's submission file for unlabelled ones.

    Args:
        dataset: A dataset's directory or table.
        model: A model file, several for an ensemble, or None for the bundled model.
        fold: Score only the test clips of this official fold.
        held_out: Score only the clips that this run directory held out. Its model is the default.
        devices: Score only the clips of these recording devices.
        vote: How an ensemble combines its members: "mean" or "weighted".
        correction: A microphone's spectrum correction from `edge-asc calibrate`.
        threads: The number of threads for one inference.
        predictions: The `.csv` or `.tsv` file for each clip's prediction. A table without labels
            requires it, and gets DCASE's submission format.
        confusion: The `.png`, `.svg` or `.pdf` file for the confusion matrix.
        force: Whether to replace output files that were edited, or written by something else.

    Raises:
        EdgeAscError: An argument, the dataset or a model is invalid, or a file cannot be written.
    """
    predictions_path = Path(predictions) if predictions else None
    confusion_path = Path(confusion) if confusion else None
    _validate_output_paths(confusion_path, predictions_path)
    if held_out and fold is not None:
        raise EdgeAscError("--fold and --held-out both choose the clips", "give one of them")
    run = RunDirectory(Path(held_out)) if held_out else None
    model_paths = tuple(Path(path) for path in always_iterable(model))
    settings = ModelSettings(
        model_paths=model_paths or ((run.float_model,) if run else ()),
        vote=vote,
        correction_path=Path(correction) if correction else None,
        thread_count=threads,
    )

    unlabelled_dataset = load_unlabelled_dataset(Path(dataset))
    if unlabelled_dataset:
        if not predictions_path or fold is not None or run or devices or confusion_path:
            raise EdgeAscError(
                f"{dataset} has no labels to score",
                "add a scene_label column or, for a submission file, give --predictions "
                "output.csv without --fold, --held-out, --device or --confusion",
            )
        return _create_submission(unlabelled_dataset, settings, predictions_path, force)

    labelled_dataset = load_dataset(dataset, require_clips=False)
    clips = _select_clips(labelled_dataset, fold, run, list(always_iterable(devices)))
    # The outputs are checked before the scoring, which can take long.
    input_paths = _list_input_paths(labelled_dataset, settings)
    predictions_file = predictions_path and OutputFile(
        predictions_path, "table of predictions", force, input_paths
    )
    confusion_file = confusion_path and OutputFile(
        confusion_path, "confusion matrix", force, input_paths
    )
    evaluation = _score_models(labelled_dataset, clips, settings, is_held_out=run is not None)
    result = evaluation.result
    if predictions_file:
        with predictions_file.guard_write() as path:
            write_predictions(path, labelled_dataset.root, clips, result, evaluation.labels)
    if confusion_file:
        if not result.scenes:
            cause = f"{dataset} has no scenes for a confusion matrix"
            raise EdgeAscError(cause, "leave out --confusion")
        with confusion_file.guard_write() as path:
            draw_confusion_matrix(result.scenes, path)
    return evaluation


def _validate_output_paths(confusion_path: Path | None, predictions_path: Path | None) -> None:
    if confusion_path:
        validate_plot_path(confusion_path)
    if predictions_path and predictions_path.suffix.lower() not in TABLE_SEPARATORS:
        cause = f"cannot save predictions as {predictions_path}"
        raise EdgeAscError(cause, "end it in .csv or .tsv")


def _list_input_paths(dataset: Dataset, settings: ModelSettings) -> list[Path | None]:
    """Return the files that no output may overwrite. None stands for an absent correction."""
    return [*dataset.files, *settings.model_paths, settings.correction_path]


def _create_submission(
    dataset: Dataset, settings: ModelSettings, output_path: Path, force: bool
) -> Evaluation:
    """Classify unlabelled clips, write DCASE's submission file, and return the predictions."""
    input_paths = _list_input_paths(dataset, settings)
    output_file = OutputFile(output_path, "table of predictions", force, input_paths)
    classifier = settings.load_classifier()
    probabilities = predict_every_clip(classifier, dataset.clips)
    with output_file.guard_write() as path:
        write_submission(path, dataset.root, probabilities, classifier.labels)
    result = EvaluationResult(scenes=None, probabilities=probabilities, sounds={})
    return Evaluation(labels=classifier.labels, result=result)


def _select_clips(
    dataset: Dataset, fold: int | None, run: RunDirectory | None, devices: Sequence[str]
) -> list[Clip]:
    """Return the clips to score, which are `dataset.clips` itself if nothing limits them."""
    clips = dataset.clips
    if fold is not None:
        _, clips = load_official_fold(dataset, fold)
    elif run:
        clips = run.find_held_out_clips(dataset)
    if not devices:
        return clips
    selected_devices = {device.lower() for device in devices}
    available_devices = {clip.device for clip in clips}
    missing_devices = sorted(selected_devices - available_devices)
    if missing_devices:
        raise EdgeAscError(
            f"no clip to score is from the device {format_truncated_list(missing_devices)}",
            f"use {' or '.join([*sorted(available_devices), 'no --device'])}",
        )
    return [clip for clip in clips if clip.device in selected_devices]


def _score_models(
    dataset: Dataset, clips: list[Clip], settings: ModelSettings, is_held_out: bool
) -> Evaluation:
    """Score the model and any members, and warn if the clips may include training data."""
    classifier = settings.load_classifier()
    evaluator = Evaluator(dataset, clips, classifier.metadata, classifier.bin_gains)
    result = evaluator.score_model(settings)
    model_paths = settings.model_paths
    member_paths = model_paths if len(model_paths) > 1 else ()
    member_results = [
        (str(path), evaluator.score_model(replace(settings, model_paths=(path,))))
        for path in member_paths
    ]
    training_clip_count = evaluator.count_training_clips(model_paths)
    if model_paths:
        validation_accuracy = None if is_held_out else classifier.metadata.validation_accuracy
        _warn_of_training_clips(training_clip_count, validation_accuracy)
    return Evaluation(
        labels=classifier.labels,
        result=result,
        member_results=member_results,
        training_clip_count=training_clip_count,
    )


def _warn_of_training_clips(
    training_clip_count: int | None, validation_accuracy: float | None
) -> None:
    """Warn if the scored clips include training data, or if that cannot be ruled out.

    Args:
        training_clip_count: How many do, or None if that is unknown.
        validation_accuracy: An unbiased figure to quote if the count is unknown, or None.
    """
    if training_clip_count:
        log_warning(
            f"The model learnt from {training_clip_count:,} of these clips, so the scores are "
            f"too high. {_UNBIASED_SCORE_REMEDY}"
        )
    elif training_clip_count is None and validation_accuracy:
        log_warning(
            f"The model scored {validation_accuracy:.1%} in validation, and lists no training "
            f"clips. {_UNBIASED_SCORE_REMEDY}"
        )
