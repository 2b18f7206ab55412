import json
import os

import pytest

from benchmarks.soak import monitor_listener


@pytest.mark.parametrize(("timestamp_step", "expected_drift"), [(2.0, 0.0), (2.0001, 0.36)])
def test_monitor_listener_measures_drift_and_hourly_memory(timestamp_step, expected_drift):
    json_lines = (
        json.dumps({"time": 1.8e9 + timestamp_step * count, "seconds": 2.0 * count, "scene": "bus"})
        for count in range(1, 3602)
    )
    enrollments = []
    stats = monitor_listener(json_lines, os.getpid(), enrollments.append, total_seconds=7202)
    assert enrollments == [
        "hall",
        "bell --sound --for 30s",
        "porch",
        "washer --sound --for 9m",
        "shed",
    ]
    assert stats.max_drift_seconds == pytest.approx(expected_drift, abs=0.001)
    assert len(stats.hourly_memory_mb) == 2
    assert min(stats.hourly_memory_mb) > 5
