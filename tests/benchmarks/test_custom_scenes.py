from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.scoring.custom_scenes import EnrolledClassifier
from benchmarks.scoring.episodes import generate_everyday_episodes, generate_washroom_episodes
from benchmarks.scoring.extractors import create_model_extractor
from benchmarks.scoring.waveforms import SAMPLE_RATE
from edge_asc import Classifier
from edge_asc.datasets.clips import Clip
from edge_asc.enrollment.custom_model import fit_custom_model
from edge_asc.enrollment.records import create_scene_enrollment
from edge_asc.model.loading import build_scorer
from edge_asc.model.scoring import NetworkScorer

LABELS = "abcde"
CLIP_COUNT = 16


def create_examples(clips_per_recording):
    examples = []
    for label in LABELS:
        for index in range(CLIP_COUNT):
            recording = f"{label}/{index // clips_per_recording}"
            clip = Clip(Path(f"{label}{index}"), label, recording, "a")
            examples.append(SimpleNamespace(clip=clip, index=index))
    return examples


def test_washroom_episodes_enroll_five_clips_per_class_not_adjacent_to_tested_clips():
    examples = create_examples(clips_per_recording=4)
    tested_clips = set()
    for enrolled, tested in generate_washroom_episodes(examples, np.random.default_rng(0)):
        tested_clips.update(example.clip for example in tested)
        assert sorted(example.clip.label for example in enrolled) == sorted(LABELS * 5)
        for example in tested:
            assert min(abs(example.index - other.index) for other in enrolled) > 1
    assert tested_clips == {example.clip for example in examples}


def test_everyday_episodes_never_test_an_enrolled_recording():
    examples = create_examples(clips_per_recording=2)
    episodes = list(generate_everyday_episodes(examples, np.random.default_rng(0)))
    assert episodes
    for enrolled, tested in episodes:
        tested_recordings = {example.clip.recording for example in tested}
        assert tested_recordings
        assert tested_recordings.isdisjoint(example.clip.recording for example in enrolled)


def test_enrolled_classifier_matches_the_public_classifier():
    rng = np.random.default_rng(0)
    times = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE

    def generate_noisy_tone(frequency_hz):
        tone = 0.1 * np.sin(2 * np.pi * frequency_hz * times)
        return (tone + rng.normal(0, 0.01, len(times))).astype(np.float32)

    model = NetworkScorer.load()
    extract_features = create_model_extractor(model)
    enrollments = [
        create_scene_enrollment(label, extract_features(generate_noisy_tone(frequency_hz)))
        for label, frequency_hz in (("hum", 120), ("hiss", 0))
    ]
    enrolled = EnrolledClassifier(model.model_file, enrollments)
    public = Classifier(build_scorer(fit_custom_model(model.model_file, enrollments).model))
    for frequency_hz, expected_scene in ((120, "hum"), (0, "hiss"), (2500, "uncertain")):
        samples = generate_noisy_tone(frequency_hz)
        decision = enrolled.classify(create_scene_enrollment("test", extract_features(samples)))
        expected = public.classify(samples, SAMPLE_RATE)
        assert decision.scene == expected.scene == expected_scene
        assert decision.probabilities == pytest.approx(expected.probabilities, abs=0.02)
