"""Tests of `classify` on many recordings: tables, logs and directories of timelines."""

import csv
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from edge_asc.datasets.loading import load_dataset
from tests.support.processes import assert_one_line_error, parse_json_lines
from tests.support.scenes import SCENES, generate_scene
from tests.support.signals import write_wav

OSLO_ENVIRONMENT = {"TZ": "Europe/Oslo"}


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("20261025_023000", "2026-10-25T02:30:00+02:00"),
        ("20260329_023000", "2026-03-29T03:30:00+02:00"),
    ],
)
def test_classify_warns_of_a_start_time_in_a_daylight_saving_transition(
    run_cli, tmp_path, name, start
):
    path = write_wav(tmp_path / f"{name}.wav", generate_scene("ticks", 2))
    result = run_cli("classify", path, "--json", env=OSLO_ENVIRONMENT)
    assert parse_json_lines(result.stdout)[0]["start"] == start
    assert "clocks changed" in result.stderr


@pytest.fixture(params=["generated", "real"])
def recordings(request):
    """Three recordings of 7 s, as samples and a rate."""
    if request.param == "generated":
        return [(generate_scene(name, 7), 16000) for name in SCENES]
    directory = request.getfixturevalue("shared_data") / "field/audio"
    decoded = (
        read_audio(directory / f"blanket-{name}.flac") for name in ("birds", "city", "coffee-shop")
    )
    return [(samples[: 7 * rate, 0], rate) for samples, rate in decoded]


@pytest.mark.slow
@pytest.mark.parametrize(("zone", "options"), [("UTC", ["--zone", "UTC"]), ("Europe/Oslo", [])])
def test_table_and_log_of_a_week_are_correct_across_daylight_saving_change(
    run_cli, tmp_path, recordings, zone, options
):
    """Each recording runs from 3 s before an hour to 4 s after it."""
    first_start = datetime(2026, 10, 22, 0, 59, 57, tzinfo=UTC)
    oslo = ZoneInfo("Europe/Oslo")
    expected = []
    expected_seconds_by_hour = Counter()
    for number, hours_later in enumerate([*range(0, 168, 12), 74]):
        start = (first_start + timedelta(hours=hours_later)).astimezone(ZoneInfo(zone))
        path = write_wav(tmp_path / f"week/{start:%Y%m%d_%H%M%S}.WAV", *recordings[number % 3])
        expected.append((f"week/{path.name}", start.isoformat(), Classifier().classify_file(path)))
        for seconds, offset_seconds in ((3, 0), (4, 10)):
            hour = datetime.fromtimestamp((start.timestamp() + offset_seconds) // 3600 * 3600, oslo)
            expected_seconds_by_hour[hour.isoformat()] += seconds
    (tmp_path / "week/20261023_060000.WAV").touch()
    (tmp_path / "week/20261024_060000.WAV").write_bytes(path.read_bytes()[:44])
    command = ["classify", "week", "-o", "week.csv", "--log", "week.log", *options]
    for _ in range(2):  # A second run must not double the totals.
        result = run_cli(*command, cwd=tmp_path, env=OSLO_ENVIRONMENT)
    assert (result.returncode, result.stderr.count("Error: ")) == (1, 2)
    assert result.stdout == "Wrote week.csv, with 15 of 17 files\n"
    table = parse_csv((tmp_path / "week.csv").read_text())
    for row, (file, start, decision) in zip(table, sorted(expected), strict=True):
        assert (row["file"], row["start"], float(row["seconds"])) == (file, start, 7)
        assert (row["scene"], row["sounds"].split()) == (decision.scene, decision.sounds)
        assert float(row["p_park"]) == pytest.approx(decision.probabilities["park"], abs=1e-5)
        dog = decision.sound_probabilities["dog"]
        assert float(row["p_sound_dog"]) == pytest.approx(dog, abs=1e-5)
    totals = run_cli(
        "history", "week.log", "--by", "hour", "--csv", cwd=tmp_path, env=OSLO_ENVIRONMENT
    ).stdout
    seconds_by_hour = {
        row["start"]: float(row["seconds"]) for row in parse_csv(totals) if float(row["seconds"])
    }
    assert seconds_by_hour == expected_seconds_by_hour
    assert {"2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"} <= seconds_by_hour.keys()


def test_log_omits_recordings_without_start_time_or_with_overlap(run_cli, tmp_path):
    original = write_wav(tmp_path / "week/SM01_20260601_050000.wav", generate_scene("ticks", 6))
    for name in ("SM02_20260601_050001", "=walk"):
        shutil.copy(original, original.with_stem(name))
    result = run_cli("classify", ".", "-o", "../t.tsv", "--log", "../log", cwd=original.parent)
    assert result.returncode == 1
    assert "=walk.wav is left out of the log" in result.stderr
    assert "it overlaps SM01_20260601_050000.wav" in result.stderr
    assert (tmp_path / "t.tsv").read_text().splitlines()[1].startswith("'=walk.wav\t\t6")
    (day,) = parse_csv(run_cli("history", tmp_path / "log", "--by", "day", "--csv").stdout)
    assert float(day["seconds"]) == 6


def test_timelines_are_saved_to_directory_and_edited_track_is_not_overwritten(run_cli, tmp_path):
    week = tmp_path / "week"
    names = ["a/day.wav", "b/day.wav", "b/day.wave"]
    for seconds, name in enumerate(names, 4):
        write_wav(week / name, generate_scene("ticks", seconds))
    assert run_cli("classify", week, "--timeline", "-o", week, "--threshold", 0).returncode == 0
    ends = {str(clip.path.relative_to(week)): clip.span.end for clip in load_dataset(week).clips}
    assert ends == dict(zip(names, (4, 5, 6), strict=True))
    (week / "a/day.txt").write_text("0\t4\tmine\n")
    second_run = run_cli("classify", week, "--timeline", "-o", week)
    assert (second_run.returncode, second_run.stdout.count("\n")) == (1, 2)
    assert "--force" in second_run.stderr
    assert (week / "a/day.txt").read_text() == "0\t4\tmine\n"


def test_failed_run_keeps_existing_table(run_cli, tmp_path):
    clip = write_wav(tmp_path / "a.wav", generate_scene("ticks", 2))
    table = tmp_path / "t.csv"
    run_cli("classify", clip, "-o", table)
    before = table.read_text()
    assert_one_line_error(run_cli("classify", tmp_path / "b.wav", "-o", table), "b.wav")
    assert_one_line_error(run_cli("classify", clip, "-o", table, "--zone", "Oslo"), "time zone")
    assert_one_line_error(run_cli("classify", clip, "-o", table, "--timeline"), "in a directory")
    assert_one_line_error(run_cli("classify", clip, "--log", table, "--force"), "not a log")
    assert table.read_text() == before


def test_sound_threshold_applies_in_every_worker(run_cli, tmp_path):
    for name in "abc":
        write_wav(tmp_path / f"{name}.wav", generate_scene("ticks", 4))
    for threshold, is_detected in (("dog=0.000001", True), ("dog=1", False)):
        records = parse_json_lines(
            run_cli("classify", tmp_path, "--json", "--threshold", threshold).stdout
        )
        assert ["dog" in record["sounds"] for record in records] == [is_detected] * 3
    assert_one_line_error(run_cli("classify", tmp_path, "--threshold", "cow=0.5"), "cow")
