"""The listener's status messages, and their rate limit."""

import logging
import re

from edge_asc.audio.sources.events import SourceUnavailable, StreamStart
from edge_asc.sinks import messages
from edge_asc.sinks.messages import RateLimitFilter, StatusLogSink


def test_status_log_sink_logs_each_start_and_outage_once(caplog):
    caplog.set_level(logging.INFO)
    sink = StatusLogSink()
    start = StreamStart("mic", 48_000, 1)
    for _ in range(2):
        sink.on_source_event(start)
        sink.on_source_event(start)
        for _ in range(1000):
            sink.on_waiting("unplugged")
            sink.on_source_event(SourceUnavailable("unplugged"))
    expected_cycle = ["Listening to mic (48 kHz, mono)", "Waiting for audio: unplugged"]
    assert caplog.messages == expected_cycle * 2


def test_rate_limit_passes_a_burst_then_one_message_in_ten_minutes_with_a_count(monkeypatch):
    now = 0
    monkeypatch.setattr(messages, "monotonic", lambda: now)
    rate_limit = RateLimitFilter()
    passed_messages = []
    while now < 86_400:
        record = logging.makeLogRecord({"msg": "lost %d", "args": (1,)})
        if rate_limit.filter(record):
            passed_messages.append(record.getMessage())
        now += 10
    assert passed_messages[:20] == ["lost 1"] * 20
    assert 150 < len(passed_messages) < 170
    assert re.match(r"lost 1 \[after (59|60) messages", passed_messages[-1])
