"""Checks an exported graph in LiteRT against the runtime's own NumPy pipeline."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edge_asc.export.common import has_uncertain_output
from edge_asc.model.container import ModelFile
from edge_asc.model.loading import build_scorer
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError

INT16_FULL_SCALE = 32768

_TEST_SIGNAL_COUNT = 7
_TEST_SIGNAL_RMS_INT16 = 2000
_MAX_MEDIAN_PROBABILITY_ERROR = 0.02


def generate_test_signals(metadata: Metadata, last_frame_samples: int) -> np.ndarray:
    """Generate seeded noise, each signal with its own spectral slope and amplitude modulation.

    Args:
        metadata: The model, whose segment length each signal has.
        last_frame_samples: The number of samples that the segment's last frame adds. Every other
            frame adds one hop.

    Returns:
        float32 audio of shape (signals, samples), whose values are exact 16-bit samples.
    """
    sample_count = (metadata.segment_frames - 1) * metadata.frontend.hop_length + last_frame_samples
    rng = np.random.default_rng(0)
    slopes, modulation_rates = rng.uniform(0, 1, (2, _TEST_SIGNAL_COUNT, 1))
    spectra = np.fft.rfft(rng.normal(size=(_TEST_SIGNAL_COUNT, sample_count)))
    attenuation = np.arange(200, 200 + spectra.shape[1]) ** slopes
    noise = np.fft.irfft(spectra / attenuation, sample_count)
    noise *= 2 + np.sin(modulation_rates * np.linspace(0, 60, sample_count))
    pcm = np.round(noise / noise.std(axis=1, keepdims=True) * _TEST_SIGNAL_RMS_INT16)
    return (pcm / INT16_FULL_SCALE).astype(np.float32)


def run_graph(
    flatbuffer: bytes, inputs: np.ndarray, resolver: OpResolverType = OpResolverType.AUTO
) -> np.ndarray:
    """Run a TFLite model in LiteRT, on its first input and for its first output.

    Args:
        flatbuffer: The model.
        inputs: The input of each invocation, stacked along a new first axis.
        resolver: The set of kernels to use.

    Returns:
        The outputs, concatenated along their first axis.
    """
    interpreter = Interpreter(model_content=flatbuffer, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    first_input, *other_inputs = interpreter.get_input_details()
    output_index = interpreter.get_output_details()[0]["index"]
    outputs = []
    for input_values in inputs:
        interpreter.set_tensor(first_input["index"], input_values)
        for details in other_inputs:
            interpreter.set_tensor(details["index"], np.zeros(details["shape"], np.float32))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(output_index))
    return np.concatenate(outputs)


def compute_expected_scores(model: ModelFile, segments: np.ndarray) -> np.ndarray:
    """Return the runtime's (segments, labels) scores for (segments, frames, bands) log-mel."""
    scorer = build_scorer(model)
    scores = scorer.compute_scores(segments)
    predictions = [scorer.predict_scene(scene_scores) for scene_scores in scores.scenes]
    columns = [np.array([prediction.probabilities for prediction in predictions]), scores.sounds]
    if has_uncertain_output(model.metadata):
        columns.append(
            np.array([[not prediction.is_in_distribution] for prediction in predictions])
        )
    return np.hstack(columns)


def verify_probabilities(actual: np.ndarray, model: ModelFile, segments: np.ndarray) -> None:
    """Compare an exported graph's probabilities with those that the runtime computes.

    The comparison uses the median over segments, because float rounding occasionally moves a
    value of one segment to the next int8 step.

    Args:
        actual: The exported graph's output, shape (segments, labels).
        model: The model that was exported.
        segments: NumPy's log-mel of the same audio, shape (segments, frames, bands).

    Raises:
        EdgeAscError: The median of each segment's largest error exceeds the tolerance, or is NaN.
    """
    expected = compute_expected_scores(model, segments)
    median_error = np.median(np.abs(actual - expected).max(axis=1))
    if not median_error <= _MAX_MEDIAN_PROBABILITY_ERROR:
        raise EdgeAscError(
            f"the exported graph differs from the model by {median_error:.2f} in probability, "
            "so nothing was written",
            "upgrade ai-edge-litert, then export again",
        )
