"""Enrolls audio into a model file as a running listener would, without starting one."""

from functools import partial

import numpy as np

from edge_asc import Classifier
from edge_asc.enrollment.api import submit_request
from edge_asc.enrollment.buffer import BufferSnapshot
from edge_asc.enrollment.features import extract_enrollment_features
from edge_asc.enrollment.requests import EnrollmentRequest
from edge_asc.enrollment.updates import add_live_enrollment, update_model_file
from tests.support.scenes import RATE, generate_scene


def enroll_samples(
    model_path, name, samples, action="teach", start=0, end=np.inf, **request_options
):
    """Label `samples` from `start` to `end` seconds, with all of them buffered; return the reply.

    The samples begin at Unix time 0. `request_options` are further fields of the request.
    """
    classifier = Classifier(model_path)
    segments = []
    stream = classifier.stream(RATE, on_segment=segments.append)
    stream.feed(samples)
    stream.finish()
    rows = extract_enrollment_features(segments, classifier.metadata)
    end_times = classifier.metadata.segment_seconds * np.arange(1, len(rows) + 1)
    snapshot = BufferSnapshot(end_seconds=end_times, end_times=end_times, rows=rows)
    is_selected = (start < end_times) & (end_times <= end)
    request = EnrollmentRequest(action, name, **request_options)
    return update_model_file(
        model_path,
        partial(add_live_enrollment, request=request, snapshot=snapshot, is_selected=is_selected),
    )


def undo_enrollment(model_path):
    """Remove the newest live enrollment, and return the reply."""
    return submit_request(model_path, EnrollmentRequest("undo"))


def forget_label(model_path, name):
    """Remove all enrollments of `name`, and return the reply."""
    return submit_request(model_path, EnrollmentRequest("forget", name))


def classify_scene(model_path, scene_name, gain=1.0):
    """Return the model's scene for 10 s of a synthetic scene, with a seed that no test enrolls."""
    samples = gain * generate_scene(scene_name, 10, seed=9)
    return Classifier(model_path).classify(samples, RATE).scene
