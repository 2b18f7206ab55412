"""Reloading of a listener's model after another process has changed the file."""

import shutil
from functools import partial

import pytest

from edge_asc import Classifier
from edge_asc.enrollment.reloader import ModelReloader
from tests.support.checkout import CHECKOUT
from tests.support.enrollment import enroll_samples
from tests.support.scenes import generate_scene


@pytest.fixture
def reloader(model_path):
    return ModelReloader([model_path], Classifier(model_path), partial(Classifier, model_path))


def test_poll_reloads_once_after_a_change_and_notifies_observers_first(reloader, model_path):
    initial = reloader.classifier
    notifications = []
    reloader.observers.append(
        lambda metadata: notifications.append((metadata.labels[-1], reloader.classifier))
    )
    assert reloader.poll_classifier() is initial
    enroll_samples(model_path, "clock", generate_scene("ticks", 10))
    reloaded = reloader.poll_classifier()
    assert "clock" in reloaded.labels
    assert reloader.poll_classifier() is reloaded
    assert notifications == [("clock", initial)]


def test_own_change_is_loaded_once_even_if_polled_meanwhile(reloader, model_path):
    initial = reloader.classifier
    notifications = []
    reloader.observers.append(notifications.append)
    with reloader.reload_afterwards():
        enroll_samples(model_path, "clock", generate_scene("ticks", 10))
        assert reloader.poll_classifier() is initial
    assert "clock" in reloader.poll_classifier().labels
    assert len(notifications) == 1


@pytest.mark.parametrize(
    ("change_file", "message"),
    [
        (lambda path: path.unlink(), "cannot read"),
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "damaged"),
        (partial(shutil.copy, CHECKOUT / "tests/model/format-1/model.tflite"), "another network"),
    ],
)
def test_poll_keeps_the_classifier_and_warns_once_until_the_file_is_usable(
    reloader, model_path, caplog, change_file, message
):
    initial = reloader.classifier
    content = model_path.read_bytes()
    change_file(model_path)
    for _ in range(2):
        assert reloader.poll_classifier() is initial
    assert caplog.text.count(message) == 1
    model_path.write_bytes(content)
    assert reloader.poll_classifier() is not initial
