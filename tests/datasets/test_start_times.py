"""Tests of the start times in recorders' headers and file names."""

import pickle
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets.start_times import parse_time_zone, resolve_start_time
from tests.support.recorders import (
    build_audiomoth_chunk,
    build_bext_chunk,
    build_guano_chunk,
    write_recorder_wav,
)


@pytest.mark.parametrize(
    ("name", "expected_start"),
    [
        ("20260601_050000.WAV", "2026-06-01T05:00:00+02:00"),
        ("SM01_20260101_170000.wav", "2026-01-01T17:00:00+01:00"),
        ("S4A_0+1_20260601$170000.wav", "2026-06-01T17:00:00+02:00"),
        ("24F319055FDF2F5B_20260601_050000T.WAV", "2026-06-01T05:00:00+02:00"),
        ("2026-06-01 05.00.30.m4a", "2026-06-01T05:00:30+02:00"),
        ("20260601-050000-0100.wav", "2026-06-01T05:00:00+02:00"),
        ("20260601T050000+1000_REC.flac", "2026-06-01T05:00:00+10:00"),
        ("SWIFT_20260601_050000Z.wav", "2026-06-01T05:00:00+00:00"),
        ("POND_20260314_213000+0545.wav", "2026-03-14T21:30:00+05:45"),
        ("POND_20260314_213000-0330.wav", "2026-03-14T21:30:00-03:30"),
        ("POND_20260314_213000(-0400).wav", "2026-03-14T21:30:00-04:00"),
        ("2026-03-14T21:30:00-08:00.wav", "2026-03-14T21:30:00-08:00"),
        ("20260314T213000-03.wav", "2026-03-14T21:30:00-03:00"),
        ("20260314_213000_UTC.wav", "2026-03-14T21:30:00+00:00"),
        ("20260314-213000-GMT-5.wav", "2026-03-14T21:30:00-05:00"),
        ("2026-03-14T21-30-00.500Z.wav", "2026-03-14T21:30:00.500000+00:00"),
        ("2026-03-14T21-30-00-500Z.wav", "2026-03-14T21:30:00.500000+00:00"),
        (
            "S20260314T213000125-0700_E20260314T223000125-0700.wav",
            "2026-03-14T21:30:00.125000-07:00",
        ),
        ("2026-03-14 09.30.00 PM.wav", "2026-03-14T21:30:00+01:00"),
        ("Memo 2026-03-14 at 9.30.00\u202fpm.m4a", "2026-03-14T21:30:00+01:00"),
        ("2026-03-14 12.30.00 AM.wav", "2026-03-14T00:30:00+01:00"),
        ("2026-03-14_21h30m00s.wav", "2026-03-14T21:30:00+01:00"),
        ("2026-03-14-birdnet-RTSP_2-21:30:00.wav", "2026-03-14T21:30:00+01:00"),
        ("67416073.260314213000.wav", "2026-03-14T21:30:00+01:00"),
        ("POND_150314_213000.wav", "2015-03-14T21:30:00+01:00"),
        ("POND_20260314_000009_750.wav", "2026-03-14T00:00:09.750000+01:00"),
        # What follows these times is not an offset, a fraction or a meridiem.
        ("20260314_213000-0001.wav", "2026-03-14T21:30:00+01:00"),
        ("20260314_213000-02.wav", "2026-03-14T21:30:00+01:00"),
        ("20260314_213000_+10.0000+140.0000.wav", "2026-03-14T21:30:00+01:00"),
        ("20260314_213000_0001.wav", "2026-03-14T21:30:00+01:00"),
        ("20260314_123000_amazon.wav", "2026-03-14T12:30:00+01:00"),
        ("20260314_213000zoo.wav", "2026-03-14T21:30:00+01:00"),
        ("20260314_213000_100_200.wav", None),
        ("20260314_213000-part2.wav", None),
        ("walk_120000_130000.wav", None),
        ("201203140500.wav", None),
        ("260314_0001.wav", None),
        ("20260601_050000_30_60.wav", None),
        ("20000101_000010.wav", None),
        ("19700101_000010.WAV", None),
        ("20261301_050000.wav", None),
        ("20260601.wav", None),
        ("walk.wav", None),
    ],
)
def test_resolve_start_time_reads_recorder_file_names(name, expected_start):
    parsed_time = resolve_start_time(Path(name), parse_time_zone("Europe/Oslo"))
    assert (parsed_time and parsed_time.isoformat()) == expected_start


@given(st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1)), st.integers(-11, 12))
def test_resolve_start_time_applies_any_utc_offset(time, hours):
    start = resolve_start_time(
        Path(f"SM01_{time:%Y%m%d_%H%M%S}.wav"), parse_time_zone(f"utc{hours:+}")
    )
    assert start == time.replace(microsecond=0, fold=0, tzinfo=UTC) - timedelta(hours=hours)


@pytest.mark.parametrize("is_trailing", [False, True])
@pytest.mark.parametrize(
    ("chunk", "expected_start"),
    [
        (build_audiomoth_chunk("21:30:00 04/03/2026 (UTC)"), "2026-03-04T21:30:00+00:00"),
        (build_audiomoth_chunk("21:30:00 04/03/2026 (UTC-3:30)"), "2026-03-04T21:30:00-03:30"),
        (build_audiomoth_chunk("21:30:00 04/03/2026"), "2026-03-04T21:30:00+00:00"),
        (build_guano_chunk("2026-03-04 21:30:00-4:00"), "2026-03-04T21:30:00-04:00"),
        (build_guano_chunk("2026-03-04T21:30:00Z", "no colon\n"), "2026-03-04T21:30:00+00:00"),
        (build_audiomoth_chunk("00:00:10 01/01/1970 (UTC)"), None),
        (build_audiomoth_chunk("21:30:00 31/02/2026 (UTC)"), None),
        (build_guano_chunk("yesterday"), None),
        (build_guano_chunk("2026-03-04T21:30:00+99:00"), None),
        (build_bext_chunk("0000-00-0000:00:00"), None),
    ],
    ids=lambda value: value[:4].decode() if isinstance(value, bytes) else value,
)
def test_header_gives_the_time_and_the_offset(tmp_path, chunk, expected_start, is_trailing):
    chunks = (b"", chunk) if is_trailing else (chunk, b"")
    start = resolve_start_time(write_recorder_wav(tmp_path / "pond.wav", *chunks), None)
    start = pickle.loads(pickle.dumps(start))  # A worker process returns it.
    assert (start and start.isoformat()) == expected_start


UTC_COMMENT = build_audiomoth_chunk("21:30:00 04/03/2026 (UTC)")
NAIVE_BEXT = build_bext_chunk("2026:03:0421.30.00")


@pytest.mark.parametrize(
    ("name", "chunk", "zone", "expected_start", "warning"),
    [
        ("20260304_213000", UTC_COMMENT, None, "2026-03-04T21:30:00+00:00", ""),
        ("20260304_223000+0100", UTC_COMMENT, None, "2026-03-04T21:30:00+00:00", ""),
        ("20260304_213000", UTC_COMMENT, "Europe/London", "2026-03-04T21:30:00+00:00", ""),
        ("20260304_213000", UTC_COMMENT, "UTC+2", "2026-03-04T21:30:00+02:00", "--zone overrides"),
        ("20260304_214500", UTC_COMMENT, None, "2026-03-04T21:30:00+00:00", "header's time"),
        ("20260304_213000_30_60", UTC_COMMENT, None, None, ""),
        ("ZOOM0007", NAIVE_BEXT, "Europe/Oslo", "2026-03-04T21:30:00+01:00", ""),
        ("20260304_213000+0900", NAIVE_BEXT, None, "2026-03-04T21:30:00+09:00", ""),
        ("20260304_123000Z", NAIVE_BEXT, None, "2026-03-04T12:30:00+00:00", ""),
        ("edited", build_bext_chunk("2026-09-0910:00:00") + UTC_COMMENT, None,
         "2026-03-04T21:30:00+00:00", ""),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)  # fmt: skip
def test_header_name_and_zone_are_combined(
    tmp_path, caplog, name, chunk, zone, expected_start, warning
):
    path = write_recorder_wav(tmp_path / f"{name}.wav", chunk)
    start = resolve_start_time(path, zone and parse_time_zone(zone))
    assert (start and start.isoformat()) == expected_start
    assert len(caplog.messages) == bool(warning)
    assert warning in caplog.text


def test_flac_keeps_the_audiomoth_comment(tmp_path):
    path = tmp_path / "pond.flac"
    with av.open(path, "w") as container:
        container.metadata["comment"] = "Recorded at 21:30:00 04/03/2026 (UTC+1) by AudioMoth 1."
        stream = container.add_stream("flac", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), layout="mono")
        frame.sample_rate = 16000
        container.mux(stream.encode(frame) + stream.encode(None))
    assert resolve_start_time(path, None).isoformat() == "2026-03-04T21:30:00+01:00"
    path.write_bytes(path.read_bytes().replace(b"AudioMoth 1", b"AudioMoth \xff"))
    assert resolve_start_time(path, None).isoformat() == "2026-03-04T21:30:00+01:00"


@given(st.integers(0, 200), st.binary(max_size=8), st.integers(0, 300))
def test_damaged_header_still_gives_a_start_time_if_the_name_has_one(
    tmp_path_factory, index, damage, size
):
    path = tmp_path_factory.mktemp("damaged") / "20260304_213000.wav"
    chunks = build_guano_chunk("2026-03-04T21:30:00Z") + UTC_COMMENT
    content = write_recorder_wav(path, chunks, pcm=bytes(40)).read_bytes()
    path.write_bytes((content[:index] + damage + content[index + len(damage) :])[:size])
    assert resolve_start_time(path, UTC) is not None
