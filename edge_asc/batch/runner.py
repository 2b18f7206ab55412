"""Classifying many recordings in parallel worker processes."""

import json
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from edge_asc.batch.timeline import Timeline
from edge_asc.config.settings import ModelSettings
from edge_asc.datasets.start_times import resolve_start_time
from edge_asc.inference.classifier import Classifier, DecisionSteps
from edge_asc.inference.decision import Decision
from edge_asc.sinks.formats import build_decision_record, format_decision
from edge_asc.sinks.log import LogSink
from edge_asc.utils.errors import EdgeAscError, log_warning
from edge_asc.utils.outputs import OutputFile
from edge_asc.utils.parallel import capture_warnings, parallel_map
from edge_asc.utils.progress import clear_progress_bar, create_progress_bar
from edge_asc.utils.text import escape_unprintable


class ClassificationJob(NamedTuple):
    """One recording to classify.

    Attributes:
        file: The recording.
        create_timeline_output: Creates the output file of the recording's timeline, or is None if
            no timeline is saved. The worker calls it, so that a protected file fails only this job.
    """

    file: Path
    create_timeline_output: Callable[[], OutputFile] | None = None


class ClassificationResult(NamedTuple):
    """The result of one job.

    Attributes:
        file: The recording.
        decision: The decision for the whole recording.
        start_time: The start time in the file's header or name, or None if neither has one.
        output_text: What to print for the recording, without a trailing newline.
        log_lines: The recording's entries for a history log. Empty unless they were requested.
    """

    file: Path
    decision: Decision
    start_time: datetime | None
    output_text: str
    log_lines: bytes


@dataclass(kw_only=True)
class BatchClassifier:
    """Classifies recordings on every core. Each worker process loads its own classifier.

    Attributes:
        model_settings: The model and its thresholds.
        channel: The index of the only audio channel to use, or None to use all working channels.
        time_zone: The time zone of the recorder's clock, as `resolve_start_time` takes it.
        as_json: Whether the output text is a JSON line.
        with_timeline: Whether to build each recording's timeline.
        with_log: Whether to produce entries for a history log.
        has_multiple_files: Whether a printed label track needs a line that names its recording.
    """

    model_settings: ModelSettings
    channel: int | None
    time_zone: tzinfo | None
    as_json: bool
    with_timeline: bool
    with_log: bool
    has_multiple_files: bool

    @cached_property
    def classifier(self) -> Classifier:
        """This process's classifier, loaded on first use."""
        return self.model_settings.load_classifier()

    def __getstate__(self) -> dict[str, object]:
        """Omit the loaded classifier, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "classifier"}

    def run_jobs(
        self, jobs: Sequence[ClassificationJob]
    ) -> Generator[ClassificationResult | EdgeAscError, None, None]:
        """Yield each job's result or error, in order, after logging the job's warnings."""
        results = parallel_map(self._run_job_capturing_warnings, jobs)
        with create_progress_bar("Classifying", len(jobs), results) as tracked_results:
            for result, warnings in tracked_results:
                for warning in warnings:
                    clear_progress_bar()
                    log_warning(warning)
                yield result

    def _run_job_capturing_warnings(
        self, job: ClassificationJob
    ) -> tuple[ClassificationResult | EdgeAscError, list[str]]:
        """Return the job's result or error, and the warnings that it would have logged."""
        with capture_warnings() as warnings:
            try:
                return self._classify_recording(job), warnings
            except EdgeAscError as error:
                # Return the base class, because not every subclass can be unpickled.
                return EdgeAscError(error.cause, error.remedy), warnings

    def _classify_recording(self, job: ClassificationJob) -> ClassificationResult:
        """Classify one file, write any timeline file, and format its output text and log lines."""
        classifier = self.classifier
        start_time = resolve_start_time(job.file, self.time_zone)
        timeline_output = job.create_timeline_output() if job.create_timeline_output else None
        timeline = Timeline(classifier.scorer)
        log_lines = bytearray()

        def record_steps(steps: DecisionSteps) -> DecisionSteps:
            with LogSink(log_lines.extend, classifier.metadata.segment_seconds) as log_sink:
                for span, live_decision in steps:
                    if self.with_timeline:
                        timeline.add_step(span, live_decision)
                    if self.with_log and start_time:
                        end_time = start_time.timestamp() + span.end_seconds
                        log_sink.on_decision(live_decision, end_time)
                    yield span, live_decision

        decision = classifier.classify_file(job.file, self.channel, wrap_steps=record_steps)
        if timeline_output:
            with timeline_output.guard_write() as path:
                timeline.save(path, title=job.file.name)
        if self.as_json:
            output_text = self._format_json(job.file, start_time, decision, timeline)
        else:
            label_track = "" if timeline_output else timeline.format_label_track()
            output_text = self._format_text(job.file, decision, label_track)
        return ClassificationResult(
            file=job.file,
            decision=decision,
            start_time=start_time,
            output_text=output_text,
            log_lines=bytes(log_lines),
        )

    def _format_json(
        self, file: Path, start_time: datetime | None, decision: Decision, timeline: Timeline
    ) -> str:
        record: dict[str, object] = {
            "file": str(file),
            "start": start_time.isoformat() if start_time else None,
            **build_decision_record(decision),
        }
        if self.with_timeline:
            record |= timeline.to_json_record()
        return json.dumps(record)

    def _format_text(self, file: Path, decision: Decision, label_track: str) -> str:
        """Return the summary line and the label track. A single file's track is printed alone."""
        text = label_track
        if self.has_multiple_files or not label_track:
            text = f"{escape_unprintable(file)}: {format_decision(decision)}\n{label_track}"
        return text.removesuffix("\n")
