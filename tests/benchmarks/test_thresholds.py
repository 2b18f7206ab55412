"""Counting false events, and choosing a sound's threshold from them."""

import numpy as np
import pytest

from benchmarks.scoring.detection import ScoredAudio, count_clips, count_false_events
from benchmarks.scoring.folds import BUNDLED_FOLD_NUMBER, create_fold
from benchmarks.scoring.thresholds import choose_threshold
from edge_asc.datasets.loading import load_dataset
from edge_asc.inference.detector_config import DetectorConfig

SEGMENTS_PER_HOUR = 1800


def create_audio(peak_scores, target=0, hours=1):
    """Return audio whose score is 0, except in one segment for each peak, minutes apart."""
    scores = np.zeros((hours * SEGMENTS_PER_HOUR, 1))
    scores[np.arange(len(peak_scores)) * 100, 0] = peak_scores
    return ScoredAudio("recording", np.array([target]), scores)


def test_count_false_events_counts_only_audio_that_lacks_the_sound():
    audio = [create_audio([0.9, 0.9, 0.4], target) for target in (0, 1, -1)]
    assert count_false_events(audio, 0, DetectorConfig(threshold=0.5)) == (2, 1)


def test_count_false_events_ignores_detections_shorter_than_min_seconds():
    config = DetectorConfig(threshold=0.5, min_seconds=4)
    assert count_false_events([create_audio([0.9, 0.9])], 0, config).event_count == 0


@pytest.mark.parametrize(("sound", "expected"), [("cough", 0.66), ("dog", 0.86)])
def test_choose_threshold_is_lowest_within_limit_and_stricter_for_alerts(sound, expected):
    audio = [create_audio([0.555, 0.655, 0.755, 0.855], hours=4)]
    assert choose_threshold(sound, 0, DetectorConfig(threshold=1), audio) == expected


def test_count_clips_leaves_out_ambiguous_clips():
    pairs = [(0.9, 1), (0.1, 1), (0.9, 0), (0.1, 0), (0.9, -1)]
    counts = count_clips([create_audio([score], target) for score, target in pairs], 0, 0.5)
    assert (counts, counts.recall, counts.f1) == ((2, 1, 1), 0.5, 0.5)


def test_bundled_fold_holds_out_whole_recordings_of_about_a_tenth(shared_data):
    tut_dataset = load_dataset(shared_data / "tut2016")
    fold = create_fold(shared_data, tut_dataset, BUNDLED_FOLD_NUMBER)
    training_clips = fold.training_sounds + fold.training_home + fold.training_external
    training_clips += set(tut_dataset.clips) - set(fold.test_scenes)
    assert fold.test_recordings.isdisjoint(clip.recording for clip in training_clips)
    assert len(fold.test_scenes) / len(tut_dataset.clips) == pytest.approx(0.1, abs=0.03)
    assert len(fold.test_sounds) / len(fold.training_sounds) == pytest.approx(0.1, abs=0.03)
