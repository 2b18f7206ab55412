"""Tests of spans: label tracks, the time columns of tables, and the features of a span."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc.datasets.features import load_features, read_clip_samples
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold, split_train_validation
from edge_asc.datasets.times import SpanParser
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import NARROWBAND_FRONTEND, write_file, write_stub_files, write_table
from tests.support.signals import generate_noise, write_wav

EXPECTED_SPANS = [((0, 30.5), "cooking"), ((1230.25, 1300), "living_room")]
AUDACITY_TRACK = "0.000000\t30.500000\tcooking\n1230.250000\t1300.000000\tLiving room\n"
RAVEN_TABLE = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tAnnotation\n"
    "1\tWaveform 1\t1\t0.0000\t30.5000\t0.0\tcooking\n"
    "1\tSpectrogram 1\t1\t0.0000\t30.5000\t0.0\tcooking\n"
    "2\tSpectrogram 1\t1\t1230.2500\t1300.0000\t0.0\tliving room\n"
)
TRACKS = {
    "Audacity": ("day.txt", AUDACITY_TRACK),
    "named with the suffix": ("Day.WAV.txt", AUDACITY_TRACK),
    "named with a word": ("day_labels.txt", AUDACITY_TRACK),
    "Audacity's own name": ("Labels 1.txt", AUDACITY_TRACK),
    "decimal commas": ("day.txt", AUDACITY_TRACK.replace(".", ",")),
    "frequency lines": ("day.txt", AUDACITY_TRACK.replace("\n", "\n\\\t-1.000000\t6334.588867\n")),
    "points and blanks": ("day.txt", AUDACITY_TRACK + "5.0\t5.0\tdoor\n40\t50\t\n"),
    "from Windows": ("day.txt", AUDACITY_TRACK.replace("\n", "\r\n").encode("utf-16")),
    "typed": ("day.txt", "My day\n0:00 0:30.5 cooking\n20:30.25  21:40  living room\n"),
    "from a spreadsheet": (
        "day.csv",
        "Label;Start;End\ncooking;0;30,5\nliving room;1.230,25;1.300",
    ),
    "a timeline": (
        "day.txt",
        AUDACITY_TRACK + "31\t90\tuncertain\n90\t99\tsilence\n2\t8\tsound: dog\n",
    ),
    "Raven": ("day.Table.1.selections.txt", RAVEN_TABLE),
    "Raven with decimal commas": ("day.selections.txt", RAVEN_TABLE.replace(".", ",")),
    "Raven with Class too": (
        "day.txt",
        RAVEN_TABLE.replace("View", "Class").replace("Spectrogram", "Waveform"),
    ),
    "Raven with an empty Annotation": (
        "day.txt",
        RAVEN_TABLE.replace("Annotation", "Class\tAnnotation"),
    ),
    "Raven with the user's column": ("day.txt", RAVEN_TABLE.replace("Annotation", "Activity")),
}


def load_spans(path, **options):
    """Return the (span, label) of each clip of the dataset at `path`."""
    return [(clip.span, clip.label) for clip in load_dataset(path, **options).clips]


@pytest.mark.parametrize("track_format", TRACKS)
def test_each_track_format_gives_the_same_spans(tmp_path, track_format):
    name, content = TRACKS[track_format]
    write_file(write_stub_files(tmp_path, "day.wav") / name, content)
    assert load_spans(tmp_path) == load_spans(tmp_path / "day.wav") == EXPECTED_SPANS
    assert set(load_dataset(tmp_path).files) == {tmp_path / name, tmp_path / "day.wav"}


def test_sounds_option_loads_sound_spans_instead_of_scene_spans(tmp_path):
    write_file(write_stub_files(tmp_path, "day.wav", "pm.wav") / "day.txt", TRACKS["a timeline"][1])
    write_file(tmp_path / "pm.txt", "1\t3\tbell\n")
    assert load_spans(tmp_path, sounds=True) == [((2, 8), "dog")]
    assert load_spans(tmp_path / "pm.wav", sounds=True) == [((1, 3), "bell")]


def test_tracks_apply_in_class_directories_and_to_table_rows(tmp_path, caplog):
    write_stub_files(tmp_path, "home/day.wav", "home/whole.wav", "home/whole.txt")
    write_file(tmp_path / "home/day.txt", AUDACITY_TRACK + "2000\t2010\n")
    expected = [*EXPECTED_SPANS, ((2000, 2010), "home"), (None, "home")]
    assert load_spans(tmp_path) == expected
    assert "3 of home/day.wav" in caplog.text
    assert "home/day.txt" not in caplog.text
    assert "no spans, as START END LABEL, in whole.txt" in caplog.text
    write_table(tmp_path / "meta.csv", ("home/day.wav", "home"), ("home/whole.wav", "home"))
    assert load_spans(tmp_path) == expected


def test_raven_table_covers_several_files_only_with_file_offsets(tmp_path):
    header = ("Begin Time (s)", "End Time (s)", "Begin Path", "File Offset (s)", "Species")
    rows = [
        ("5", "9", "C:\\rec\\a.wav", "5", "owl"),
        ("3610", "3620", "C:\\rec\\b.wav", "10", "jay"),
    ]
    table = write_table(
        write_stub_files(tmp_path, "a.wav", "b.wav") / "a.selections.txt", header, *rows
    )
    assert [clip.display_name.partition("/")[2] for clip in load_dataset(tmp_path).clips] == [
        "a.wav 5-9 s",
        "b.wav 10-20 s",
    ]
    write_table(table, header[:3], *(row[:3] for row in rows))
    with pytest.raises(EdgeAscError, match="File Offset"):
        load_dataset(tmp_path)


def test_unused_files_and_overlapping_spans_are_logged(tmp_path, caplog):
    write_stub_files(tmp_path, "day.wav", "unmarked.wav", "garden/photo.jpg")
    write_file(tmp_path / "day.txt", AUDACITY_TRACK + "10\t20\tlaundry\n")
    write_file(tmp_path / "dya.txt", AUDACITY_TRACK)
    load_dataset(tmp_path)
    for warning in (
        "dya.txt has no recording",
        "track: unmarked.wav",
        "no class, in garden",
        "at 10 s",
    ):
        assert warning in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        "filename,start,end,label\nday.wav,0,30.5,cooking\nday.wav,1230.25,1300,living room",
        "label;Offset;Onset;file\ncooking;30,5;;day.wav\nliving room;1300;1230,25;day.wav",
        "file,start_ms,end_ms,label\nday.wav,0,30500,cooking\nday.wav,1230250,1300000,living room",
        "file,Start (s),Duration,label\nday.wav,0,30.5,cooking\nday.wav,20:30.25,69.75,living room",
        "day.wav\t0\t30.5\tcooking\nday.wav\t1,230.25\t1,300\tliving room",
    ],
)
def test_table_time_columns_give_spans(tmp_path, table):
    assert (
        load_spans(write_file(write_stub_files(tmp_path, "day.wav") / "meta.csv", table))
        == EXPECTED_SPANS
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("day.txt", AUDACITY_TRACK + "9\t3\tbus\n", "line 3: the span 9-3 s ends before"),
        ("day.txt", AUDACITY_TRACK + "9\tsoon\tbus\n", "line 3: 'soon' is not a time"),
        ("day.txt", "My day\nn/a\t3\tbus\n" + AUDACITY_TRACK, "line 2: 'n/a' is not a time"),
        ("day.txt", "#DIV/0!\t3\tbus\n" + AUDACITY_TRACK, "line 1: '#DIV/0!' is not a time"),
        ("day.txt", AUDACITY_TRACK + "-9\t3\tbus\n", "line 3: '-9' is not a time"),
        ("day.txt", AUDACITY_TRACK + "9\t\tbus\n", "line 3: the start or the end is missing"),
        ("day.txt", '0\t5\t"bus\n5\t9\tcar\n', "unclosed quote"),
        ("day.txt", "0\t1,500\tbus\n", "decimals or thousands"),
        ("day.txt", "0\t5\tuncertain\n", "no labelled spans"),
        ("day.txt", RAVEN_TABLE.replace("Annotation", "Who\tWhat"), "which of Who, What"),
        (
            "day.txt",
            "Begin Time (s)\tEnd Time (s)\tScore\n0\t5\t0.43\n",
            "its Score contains numbers",
        ),
        ("day.txt", "Start\tEnd\tFile Offset (s)\tTag\n70\t75\t10\tjay\n", "Begin File"),
        ("day.csv", "0,5,0.43\n5,9,0.2\n", "not a dataset"),
        ("meta.csv", "file,start,label\nday.wav,3,bus\n", "none for where they end"),
    ],
)
def test_invalid_or_ambiguous_span_is_rejected(tmp_path, name, content, message):
    write_file(write_stub_files(tmp_path, "day.wav") / name, content)
    with pytest.raises(EdgeAscError, match=message):
        load_dataset(tmp_path)


@given(st.integers(0, 10**8), st.sampled_from([".,", ",.", ". ", ", ", ".'"]), st.booleans())
def test_span_parser_accepts_separators_of_any_locale(
    hundredths, separators, has_thousands_separator
):
    text = format(hundredths / 100, ",.2f" if has_thousands_separator else ".2f")
    row = {"start": text.translate(str.maketrans(".,", separators))}
    assert SpanParser([row]).parse_span(row) == (hundredths / 100, math.inf)


def test_spans_of_one_file_are_not_split_between_train_and_validation(tmp_path):
    header = ("filename", "start", "end", "label", "identifier")
    rows = [
        (f"day{day}.wav", str(start), str(start + 5), label, f"{day}{start}" if day else "")
        for day in range(3)
        for start, label in enumerate(["bus", "car"] * 2)
    ]
    write_table(write_stub_files(tmp_path, *(row[0] for row in rows)) / "meta.csv", header, *rows)
    dataset = load_dataset(tmp_path)
    train, validation = split_train_validation(dataset.clips, 0.3, 0)
    assert len(validation) == 4
    assert {clip.path for clip in train}.isdisjoint(clip.path for clip in validation)
    write_table(tmp_path / "evaluation_setup/fold1_train.csv", ("day0.wav",), ("day1.wav",))
    write_table(tmp_path / "evaluation_setup/fold1_evaluate.csv", header, rows[-1])
    assert load_official_fold(dataset, 1) == (dataset.clips[:8], dataset.clips[-1:])


def test_numbered_files_with_spans_are_separate_recordings_unless_they_are_chunks(tmp_path):
    for name in ("day1", "day2", "walk-part1", "walk-part2"):
        write_file(
            write_stub_files(tmp_path, f"audio/{name}.wav") / f"audio/{name}.txt", "0\t5\tbus\n"
        )
    recordings = [clip.recording for clip in load_dataset(tmp_path).clips]
    assert recordings == ["audio/day1", "audio/day2", "audio/walk", "audio/walk"]


def test_load_features_crops_frames_to_span(tmp_path, caplog):
    write_wav(tmp_path / "day.wav", generate_noise(10))
    header = ("filename", "start", "end", "label")
    times = [("", ""), ("2.01", "4.01"), ("9", ""), ("8", "60")]
    write_table(tmp_path / "meta.csv", header, *(("day.wav", *span, "bus") for span in times))
    whole, middle, tail, overlong = load_features(load_dataset(tmp_path).clips, NARROWBAND_FRONTEND)
    for part, frames in ((middle, slice(100, 200)), (tail, slice(450, None))):
        np.testing.assert_array_equal(part, whole[frames])
    assert len(overlong) == 101
    assert "8-60 s runs past the file's end, at 10 s" in caplog.text
    write_table(tmp_path / "meta.csv", header, ("day.wav", "11", "15", "bus"))
    with pytest.raises(EdgeAscError, match=r"11-15 s starts after .*day\.wav ends"):
        load_features(load_dataset(tmp_path).clips, NARROWBAND_FRONTEND)


def test_unrelated_tables_are_not_read_as_tracks(tmp_path):
    write_table(write_stub_files(tmp_path, "day.wav") / "meta.csv", ("day.wav", "home"))
    write_file(tmp_path / "predictions.csv", "filename,start,end,label\nday.wav,0,5,bus\n")
    write_file(tmp_path / "shifts.csv", "start,end\nMonday,Friday\n")
    assert load_spans(tmp_path) == [(None, "home")]


def test_read_clip_samples_returns_only_the_span(tmp_path):
    samples = generate_noise(12)
    write_file(write_wav(tmp_path / "day.wav", samples).with_suffix(".txt"), "5\t9.5\tdog\n")
    (clip,) = load_dataset(tmp_path).clips
    np.testing.assert_allclose(read_clip_samples(clip, 16000), samples[80_000:152_000], atol=0.01)
