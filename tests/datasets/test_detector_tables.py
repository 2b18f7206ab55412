"""Tests of the label tracks that BirdNET, Raven and other detectors write."""

import pytest

from edge_asc.datasets.loading import load_dataset
from edge_asc.utils.errors import EdgeAscError
from tests.support.recorders import write_recorder_wav

RAVEN_COLUMNS = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"
BIRDNET_COLUMNS = "Start (s),End (s),Scientific name,Common name,Confidence,File"
TRACKS = {
    "dawn.BirdNET.results.csv": f"{BIRDNET_COLUMNS}\n"
    "0.0,3.0,Strix aluco,Tawny Owl,0.81,C:\\audio\\renamed.wav\n"
    "6.0,9.0,Pica pica,Magpie,0.42,C:\\audio\\renamed.wav\n",
    "dawn.BirdNET.selection.table.txt": f"{RAVEN_COLUMNS}\tCommon Name\tSpecies Code\tConfidence\n"
    "1\tSpectrogram 1\t1\t0\t3\tTawny Owl\ttawowl1\t0.81\n"
    "2\tSpectrogram 1\t1\t3\t6\tnocall\tnocall\t1.0\n"
    "3\tSpectrogram 1\t1\t6\t9\tMagpie\teurmag1\t0.42\n",
    "dawn.txt": "0\t3\tTawny Owl (0.812)\n6\t9\tMagpie [42%]\n",
    "dawn.Table.1.selections.txt": f"{RAVEN_COLUMNS}\tOccupancy\tScore\tCall\n"
    "1\tSpectrogram 1\t1\t0\t3\t1\t0.81\tTawny Owl\n"
    "2\tSpectrogram 1\t1\t6\t9\t1\t0.42\tMagpie\n",
}


def list_spans(directory, name, text):
    """Write a track beside dawn.wav, and return each sound's (file name, start, end, label)."""
    write_recorder_wav(directory / "dawn.wav")
    (directory / name).write_text(text)
    clips = load_dataset(directory, sounds=True).clips
    return [(clip.path.name, *clip.span, clip.label) for clip in clips]


@pytest.mark.parametrize("name", TRACKS)
def test_detector_table_gives_one_label_for_each_class(tmp_path, name):
    expected = [("dawn.wav", 0, 3, "tawny_owl"), ("dawn.wav", 6, 9, "magpie")]
    assert list_spans(tmp_path, name, TRACKS[name]) == expected


def test_combined_birdnet_table_counts_time_from_each_file(tmp_path):
    write_recorder_wav(tmp_path / "dusk.wav")
    text = f"{BIRDNET_COLUMNS}\n3,6,a,Owl,0.8,/a/dawn.wav\n0,3,b,Magpie,0.4,/a/dusk.wav\n"
    expected = [("dawn.wav", 3, 6, "owl"), ("dusk.wav", 0, 3, "magpie")]
    assert list_spans(tmp_path, "BirdNET_CombinedTable.csv", text) == expected


def test_integer_in_parentheses_is_part_of_the_label(tmp_path):
    assert list_spans(tmp_path, "dawn.txt", "0\t3\tbell (1)\n")[0][-1] == "bell_(1)"


def test_integer_column_beside_a_text_column_is_ambiguous(tmp_path):
    text = f"{RAVEN_COLUMNS}\tKind\tNotes\n1\tSpectrogram 1\t1\t0\t3\t4\tfaint\n"
    with pytest.raises(EdgeAscError, match="which of Kind, Notes"):
        list_spans(tmp_path, "dawn.txt", text)
