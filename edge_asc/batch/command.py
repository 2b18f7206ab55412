"""Running a whole `classify` command: from its paths to its printed lines, table and log."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_asc.audio.discovery import ErrorHandler
from edge_asc.batch.log import open_result_log
from edge_asc.batch.paths import expand_input_paths, resolve_timeline_paths
from edge_asc.batch.runner import BatchClassifier, ClassificationJob, ClassificationResult
from edge_asc.batch.table import open_result_table
from edge_asc.config.settings import ModelSettings
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.progress import print_above_progress_bar

_TABLE_SUFFIXES = (".csv", ".tsv")

_ResultWriter = Callable[[ClassificationResult], None]


class NoResultsError(Exception):
    """No recording could be classified. Each cause has already been passed to `on_error`."""


class BatchSummary(NamedTuple):
    """The totals of a batch.

    Attributes:
        file_count: The number of input files.
        classified_count: The number of them that were classified.
    """

    file_count: int
    classified_count: int


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The options of `classify`.

    Attributes:
        model_settings: The model and its thresholds.
        channel: The index of the only audio channel to use, or None to use all working channels.
        time_zone: The time zone of the recorder's clock, as `resolve_start_time` takes it.
        as_json: Whether to print JSON lines instead of text.
        print_timeline: Whether to print each recording's timeline.
        output_path: A table, a directory for timelines, or one recording's timeline.
        log_path: The history log to append to.
        force: Whether to overwrite output files that were edited or written by something else.
    """

    model_settings: ModelSettings
    channel: int | None
    time_zone: tzinfo | None
    as_json: bool
    print_timeline: bool
    output_path: Path | None
    log_path: Path | None
    force: bool

    @property
    def table_path(self) -> Path | None:
        """The output path if it is a table, and otherwise None."""
        if self.output_path and self.output_path.suffix.lower() in _TABLE_SUFFIXES:
            return self.output_path
        return None

    @property
    def model_files(self) -> list[Path | None]:
        """The model and correction files, which no output may overwrite."""
        settings = self.model_settings
        return [*settings.model_paths, settings.learn_path, settings.correction_path]


def classify_paths(
    paths: Sequence[Path], options: BatchOptions, on_error: ErrorHandler
) -> BatchSummary:
    """Classify every recording in `paths`, and write the outputs that `options` selects.

    Args:
        paths: Recordings, and directories of recordings.
        options: The model and the outputs.
        on_error: Called with each error that affects only one path. The batch then continues.

    Raises:
        EdgeAscError: The options conflict, the model cannot load, or an output is protected.
        NoResultsError: No recording was classified. An existing table is then kept.
    """
    files = list(expand_input_paths(paths, on_error))
    _validate_outputs(options)
    timeline_paths = {}
    if options.output_path and not options.table_path:
        timeline_paths = resolve_timeline_paths(options.output_path, paths, files)
    jobs = [_create_job(file, timeline_paths.get(file), options) for file in files]
    batch = BatchClassifier(
        model_settings=options.model_settings,
        channel=options.channel,
        time_zone=options.time_zone,
        as_json=options.as_json,
        with_timeline=options.print_timeline or bool(timeline_paths),
        with_log=options.log_path is not None,
        has_multiple_files=len(files) > 1,
    )
    classified_count = 0
    with ExitStack() as stack:
        writers = _open_writers(stack, options, files, batch.classifier.metadata)
        for result in stack.enter_context(closing(batch.run_jobs(jobs))):
            if isinstance(result, EdgeAscError):
                on_error(result)
                continue
            classified_count += 1
            try:
                for write_result in writers:
                    write_result(result)
            except EdgeAscError as error:
                on_error(error)
        if not classified_count:
            raise NoResultsError  # Raised inside the block, it aborts the table's write.
    return BatchSummary(file_count=len(files), classified_count=classified_count)


def _validate_outputs(options: BatchOptions) -> None:
    """Reject `--timeline` with only a table as output, and `-o` naming the same file as `--log`."""
    if options.table_path and options.print_timeline and not options.as_json:
        remedy = "leave out --timeline, or save the timelines in a directory by giving -o its name"
        raise EdgeAscError("a table has no timelines", remedy)
    output_path = options.output_path
    log_path = options.log_path
    if output_path and log_path and output_path.resolve() == log_path.resolve():
        raise EdgeAscError(f"-o and --log both name {log_path}", "choose two names")


def _create_job(file: Path, timeline_path: Path | None, options: BatchOptions) -> ClassificationJob:
    if timeline_path is None:
        return ClassificationJob(file)
    input_files = [file, *options.model_files]
    create_output = partial(OutputFile, timeline_path, "timeline", options.force, input_files)
    return ClassificationJob(file, create_timeline_output=create_output)


def _open_writers(
    stack: ExitStack, options: BatchOptions, files: list[Path], metadata: Metadata
) -> list[_ResultWriter]:
    """Return a writer for each selected output. Closing `stack` commits their files."""
    input_files = [*files, *options.model_files]
    writers: list[_ResultWriter] = []
    if options.as_json or not options.table_path:
        has_output_files = bool(options.output_path or options.log_path)
        writers.append(partial(_print_result, ignore_closed_pipe=has_output_files))
    if options.table_path:
        table = OutputFile(options.table_path, "table of recordings", options.force, input_files)
        writers.append(stack.enter_context(open_result_table(table, metadata)))
    if options.log_path:
        writers.append(stack.enter_context(open_result_log(options.log_path)))
    return writers


def _print_result(result: ClassificationResult, ignore_closed_pipe: bool) -> None:
    """Print a result. With `ignore_closed_pipe`, the batch outlives a reader such as `head`."""
    try:
        print_above_progress_bar(result.output_text)
    except BrokenPipeError:
        if not ignore_closed_pipe:
            raise
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())
