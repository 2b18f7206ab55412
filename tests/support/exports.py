"""Models with custom sounds to export, and the runtimes that run their exports."""

from dataclasses import replace

import numpy as np

from benchmarks.timing import hosts
from edge_asc.export.builder import Graph
from edge_asc.export.verification import run_graph
from edge_asc.features.logmel import compute_log_mel
from edge_asc.model.records import CustomSoundRecord, ReplacedSoundRecord
from edge_asc.model.scoring import NetworkScorer
from edge_asc.model.signature import compute_signatures
from edge_asc.model.whitening import Whitening, compute_statistics

SAMPLE_RATE = 16_000
EXPORT_TARGETS = ("mediapipe", "micro")
HALF_FRAME_SAMPLES = 320


def compile_graph(graph):
    """Return a function from the values of a graph's first input to its first output vector."""
    flatbuffer = graph.serialize()
    input_shape = graph.subgraph.tensors[graph.subgraph.inputs[0]].shape
    return lambda values: run_graph(flatbuffer, np.float32(values).reshape(1, *input_shape))[0]


def evaluate_operators(build_output, values):
    """Return the output of the operators that `build_output` appends to a tensor of `values`."""
    graph = Graph()
    input_tensor = graph.add_tensor(values.shape)
    graph.subgraph.outputs = [build_output(input_tensor).index]
    graph.subgraph.inputs = [input_tensor.index]
    return run_graph(graph.serialize(), np.float32(values)[np.newaxis])


def generate_tone_clips(frequencies_hz):
    """Return a clip of two seconds for each frequency, with a tone over noise."""
    rng = np.random.default_rng(0)
    times = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    tones = np.sin(2 * np.pi * np.outer(frequencies_hz, times)) / 9
    return list(np.float32(tones + rng.normal(0, 0.01, tones.shape)))


def compute_first_segments(clips, metadata):
    """Return the (clips, frames, bands) log-mel of each clip's first segment."""
    log_mels = [compute_log_mel(clip - clip.mean(), metadata.frontend) for clip in clips]
    return np.array(log_mels)[:, : metadata.segment_frames]


def add_custom_sounds(model, segment_by_name, suppressed_segment_by_name=None):
    """Return `model` with exclusive classifiers that each match one (frames, bands) segment.

    Args:
        model: A model without custom sounds.
        segment_by_name: The example of each custom sound. A network's sound is replaced.
        suppressed_segment_by_name: A counterexample for some of the network's sounds.
    """
    scorer = NetworkScorer(model)
    rng = np.random.default_rng(0)
    examples = np.array(list(segment_by_name.values()))
    embeddings = scorer.compute_scores(examples).embeddings
    statistics = compute_statistics(
        rng.normal(embeddings.mean(axis=0), embeddings.std(), (1000, embeddings.shape[1])),
        rng.normal(size=(200, *examples.shape[1:])),
    )

    def fit_classifier(segment, is_exclusive):
        embedding = scorer.compute_scores(segment[np.newaxis]).embeddings
        signature = compute_signatures(segment[np.newaxis])
        (direction,) = Whitening.from_bytes(statistics.whitening).transform(embedding)
        (pitch,) = Whitening.from_bytes(statistics.signature_whitening).transform(signature)
        return CustomSoundRecord(
            weights=(6 * direction).tolist(),
            signature_weights=(6 * pitch).tolist(),
            bias=-8.0,
            is_exclusive=is_exclusive,
        )

    network_sounds = model.metadata.sounds
    counterexamples = suppressed_segment_by_name or {}
    metadata = replace(
        model.metadata,
        embedding_statistics=statistics,
        sounds=network_sounds | dict.fromkeys(segment_by_name, 0.5),
        custom_sounds={
            name: fit_classifier(segment, True) for name, segment in segment_by_name.items()
        },
        replaced_sounds={
            name: ReplacedSoundRecord(network_sounds[name])
            for name in segment_by_name.keys() & network_sounds.keys()
        },
        suppressors={
            name: [fit_classifier(segment, False)] for name, segment in counterexamples.items()
        },
    )
    return replace(model, metadata=metadata)


def score_clips_in_mediapipe(model_path, clips):
    """Return the labels, and the (segments, labels) scores of each clip."""
    return hosts.score_with_mediapipe(model_path, [(clip, SAMPLE_RATE) for clip in clips])


def score_clips_in_micro(export_directory, clips):
    """Return the (segments, labels) scores of each clip, with frames centred as the runtime's."""
    padded_clips = [np.pad(clip, HALF_FRAME_SAMPLES, "reflect") for clip in clips]
    return hosts.score_with_micro(export_directory, padded_clips)
