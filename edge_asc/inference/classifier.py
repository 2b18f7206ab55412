"""The public Python API: `Classifier` for whole recordings, and `Stream` for live audio."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from edge_asc.audio.channels import SignalWarning
from edge_asc.correction.curve import load_correction
from edge_asc.features.pipeline import FeaturePipeline
from edge_asc.inference.decision import Decision, DecisionPolicy, merge_decisions
from edge_asc.inference.detector_config import LOUD, DetectorOverrides, resolve_detector_configs
from edge_asc.inference.events import DetectionResult, EventDetectorBank
from edge_asc.inference.segments import (
    ScoredSegment,
    ScoredSpan,
    Segment,
    Segmenter,
    StreamTail,
    average_segments,
    score_segments,
)
from edge_asc.inference.smoothing import SceneSmoother, get_ring_buffer_length
from edge_asc.model.loading import load_scorer
from edge_asc.model.scoring import Scorer, override_threshold, score_blank_segment
from edge_asc.utils.errors import EdgeAscError, TooShortError, log_warning, prefix_errors

_MAX_UNMERGED_DECISIONS = 500  # This bounds the memory that a long recording needs.

# Each segment of a recording, and its tail, with the live decision at its end.
DecisionSteps = Iterable[tuple[ScoredSpan, Decision]]


class Classifier:
    """Classifies the scene and detects the sounds in audio. Use one instance per thread.

    Samples are arrays of shape (frames,) or (frames, channels): floats with full scale 1, or 8,
    16 or 32-bit PCM. `rate` is the sample rate in Hz. `channel` selects one channel, counting
    from 0. Every method raises EdgeAscError for invalid input.

    Args:
        model: The path of a model file, a scorer, or None for the bundled model.
        correction: The path of a microphone's spectrum correction from `edge-asc calibrate`.
        threads: The number of threads for one inference.
        threshold: The minimum probability of a scene, instead of the model's own.
        sounds: Event detector settings by sound, such as `{"dog": {"threshold": 0.97}}`.

    Attributes:
        labels: The scenes that the model predicts.
        scorer: The model.
        metadata: The model's metadata.
        detector_configs: The settings of each enabled event detector.
        unknown_sounds: The names in `sounds` that the model does not detect.
        bin_gains: The spectrum correction for each FFT bin, or None.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Scorer | None = None,
        *,
        correction: str | PathLike[str] | None = None,
        threads: int = 1,
        threshold: float | None = None,
        sounds: DetectorOverrides | None = None,
    ) -> None:
        if model is None or isinstance(model, str | PathLike):
            model = load_scorer([] if model is None else [Path(model)], threads=threads)
        self.scorer: Scorer = model if threshold is None else override_threshold(model, threshold)
        self.metadata = self.scorer.metadata
        self.labels = self.metadata.labels
        self.detector_configs = resolve_detector_configs(self.metadata, sounds)
        known_sounds = {*self.metadata.sounds, LOUD}
        self.unknown_sounds = [name for name in sounds or () if name not in known_sounds]
        frontend = self.metadata.frontend
        self.bin_gains = load_correction(fspath(correction), frontend) if correction else None

    def classify(self, samples: np.ndarray, rate: float, channel: int | None = None) -> Decision:
        """Classify a whole recording by the mean of its segments, leaving out digital silence.

        Raises:
            TooShortError: If the recording is shorter than one segment.
        """
        return self.classify_blocks([samples], rate, channel)

    def classify_blocks(
        self, blocks: Iterable[np.ndarray], rate: float, channel: int | None = None
    ) -> Decision:
        """Classify a recording that is given as consecutive blocks, in constant memory."""
        stream = self.stream(rate, channel, patient=False)
        return self._summarise_recording(stream.run(blocks))

    def classify_file(
        self,
        path: str | PathLike[str],
        channel: int | None = None,
        wrap_steps: Callable[[DecisionSteps], DecisionSteps] = iter,
    ) -> Decision:
        """Classify an audio file, in constant memory.

        A microphone fault, such as a dead channel, is logged as a warning.

        Args:
            path: The audio file. Every error names it.
            channel: The channel to use, counting from 0.
            wrap_steps: Lets a caller observe the live decisions. It must yield every step that
                it receives.
        """
        from edge_asc.audio.files import open_audio

        warnings: list[SignalWarning] = []

        def collect_warning(segment: ScoredSegment) -> None:
            if segment.warning and segment.warning not in warnings:
                warnings.append(segment.warning)

        with open_audio(Path(path)) as audio:
            try:
                with prefix_errors(path):
                    stream = self.stream(audio.rate, channel, on_segment=collect_warning)
                    steps = wrap_steps(stream.run(audio.iterate_blocks()))
                    decision = self._summarise_recording(steps)
            except OSError as error:
                raise EdgeAscError(f"cannot read {path}: {error.strerror}") from error
        for warning in warnings:
            log_warning(f"{path}: {warning}")
        return decision

    def embed(self, samples: np.ndarray, rate: float, channel: int | None = None) -> np.ndarray:
        """Compute the embeddings of a recording.

        Returns:
            (segments, embedding_size) float32, without the segments that are digital silence.
        """
        steps = self.stream(rate, channel, patient=False).run([samples])
        embeddings = [
            span.scores.embeddings
            for span, _ in steps
            if isinstance(span, ScoredSegment) and span.scores is not None
        ]
        if not embeddings:
            return score_blank_segment(self.scorer).embeddings[:0]
        return np.array(embeddings)

    def stream(self, rate: float, channel: int | None = None, **options: Any) -> "Stream":
        """Start a live stream. `options` are the keyword arguments of `Stream`."""
        return Stream(self, rate, channel, **options)

    def _summarise_recording(self, steps: DecisionSteps) -> Decision:
        """Combine the scene of a recording's mean with the sounds of its live decisions."""
        live_decisions: list[Decision] = []

        def iterate_spans() -> Iterator[ScoredSpan]:
            for span, decision in steps:
                live_decisions.append(decision)
                if len(live_decisions) > _MAX_UNMERGED_DECISIONS:
                    live_decisions[:] = [merge_decisions(live_decisions)]
                yield span

        mean = average_segments(iterate_spans())
        merged = merge_decisions(live_decisions)
        prediction = None if mean.scores is None else self.scorer.predict_scene(mean.scores.scenes)
        detections = DetectionResult(
            sounds=merged.sounds,
            sound_probabilities=merged.sound_probabilities,
            sounds_on=merged.sounds_on,
            events=merged.events,
        )
        return DecisionPolicy(self.metadata).make_decision(prediction, mean, detections)


class Stream:
    """Makes one decision for each segment of gapless audio, from the last ten seconds.

    After a gap, start another stream.

    Args:
        classifier: The model and its settings.
        rate: The sample rate in Hz.
        channel: The channel to use, counting from 0.
        patient: Whether to smooth the scene (see `SceneSmoother`).
        on_segment: Called with each whole segment, before its decision is made.
        detectors: The event detectors of an earlier stream, whose state carries over.
    """

    def __init__(
        self,
        classifier: Classifier,
        rate: float,
        channel: int | None = None,
        *,
        patient: bool = True,
        on_segment: Callable[[ScoredSegment], object] = lambda _: None,
        detectors: EventDetectorBank | None = None,
    ) -> None:
        metadata = classifier.metadata
        self._scorer = classifier.scorer
        self._pipeline = FeaturePipeline(metadata.frontend, rate, channel, classifier.bin_gains)
        self._segmenter = Segmenter(metadata)
        self._is_patient = patient
        self._on_segment = on_segment
        self._is_finished = False
        self._recent_segments: deque[Segment] = deque(maxlen=get_ring_buffer_length(metadata))
        self._detectors = detectors or EventDetectorBank()
        self._detectors.start_stream()
        self.switch_classifier(classifier)

    def feed(self, samples: np.ndarray) -> list[Decision]:
        """Process a block of any length.

        Returns:
            A decision for each segment that the block completes. A segment is complete a quarter
            of a second after its end.

        Raises:
            NonFiniteAudioError: If the block has NaN or infinity. Treat that as a gap.
            EdgeAscError: If the stream has finished.
        """
        if self._is_finished:
            raise EdgeAscError("this stream has finished", "start another with Classifier.stream")
        return [decision for _, decision in self._process_blocks([samples], is_last=False)]

    def finish(self) -> list[Decision]:
        """End the stream.

        Returns:
            Any decision that was waiting for more audio. The audio after the last whole segment
            gets a decision only if it turns an event detector on or off.
        """
        steps = self._process_blocks([], is_last=not self._is_finished)
        self._is_finished = True
        return [
            decision
            for span, decision in steps
            if isinstance(span, ScoredSegment) or any(event.change for event in decision.events)
        ]

    def run(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[ScoredSpan, Decision]]:
        """Process a whole recording.

        Yields:
            Each segment, and then any tail, with the decision at its end.

        Raises:
            TooShortError: If the recording is shorter than one segment.
        """
        yield from self._process_blocks(blocks, is_last=True)
        if not self._recent_segments:
            raise TooShortError(self._scorer.metadata.segment_seconds)

    def switch_classifier(self, classifier: Classifier) -> None:
        """Continue with another model, which rescores the last ten seconds.

        Event detectors keep their state.

        Raises:
            EdgeAscError: If the model has another front end or segment length.
        """
        current = self._scorer.metadata
        new = classifier.metadata
        if current.frontend != new.frontend or current.segment_frames != new.segment_frames:
            raise EdgeAscError("that model has another front end", "start a new stream with it")
        self._scorer = classifier.scorer
        self._smoother = SceneSmoother(classifier.scorer, self._is_patient)
        self._detectors.configure(new, classifier.detector_configs)
        for segment in score_segments(self._scorer, self._recent_segments):
            self._smoother.update(segment)

    def _cut_blocks(
        self, blocks: Iterable[np.ndarray], is_last: bool
    ) -> Iterator[Segment | StreamTail]:
        for frames, chunk in self._pipeline.feed(blocks, is_last):
            yield from self._segmenter.feed(frames, chunk)

    def _process_blocks(
        self, blocks: Iterable[np.ndarray], is_last: bool
    ) -> Iterator[tuple[ScoredSpan, Decision]]:
        """Yield each completed span with its decision, advancing the detectors and smoother."""
        for span in score_segments(self._scorer, self._cut_blocks(blocks, is_last)):
            if isinstance(span, ScoredSegment):
                self._recent_segments.append(span)
                self._on_segment(span)
            detections = self._detectors.update(span)
            yield span, self._smoother.update(span, detections)
