"""The `history` command, run on frozen samples of each log format."""

import csv
import gzip
import json
import re
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from edge_asc.history.schema import LOG_HEADER, SceneEntry, SoundEntry, format_entry
from tests.support.processes import assert_one_line_error, parse_json_lines

# Every later release must read both samples. Daylight saving time ends within the second.
FORMAT_1_LOG = Path(__file__).parent / "format-1/history.log"
FORMAT_2_LOG = Path(__file__).parent / "format-2/history.log"
PARIS_ENV = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
SECOND_DAY_SECONDS = {
    "bus": 60, "厨房": 44, "home": 30, "uncertain": 10, "water": 44, "music": 30, "speech": 14,
}  # fmt: skip


@pytest.fixture
def get_totals(run_cli):
    """A function that runs `history --json` and returns the record of totals."""

    def run_history(*options, log=FORMAT_1_LOG, env=PARIS_ENV):
        return json.loads(run_cli("history", log, "--json", *options, env=env).stdout)

    return run_history


def test_history_totals_every_entry_of_a_format_1_log(get_totals):
    record = get_totals()
    assert record["scenes"] == {"home": 90, "bus": 60, "厨房": 44, "uncertain": 10, "silence": 8}
    assert record["sounds"] == {"music": 60, "water": 44, "speech": 24}
    assert record["seconds"] == record["scenes"] | record["sounds"]
    assert record["gap_seconds"] == 36 * 3600 + 68 - 212


@pytest.mark.parametrize(
    "options",
    [
        ["--day", "2027-01-02"],
        ["--from", "2027-01-02", "--to", "2027-01-02"],
        ["--from", "2027-01-02 00:00", "--to", "2027-01-03T11:00"],
        ["--from", "2027-01-02 0:00", "--to", "2027-1-2  9:00"],
    ],
)
def test_time_limits_crop_an_entry_that_crosses_midnight(get_totals, options):
    assert get_totals(*options)["seconds"] == SECOND_DAY_SECONDS


def test_day_option_uses_the_local_time_zone_of_the_reader(get_totals):
    assert get_totals("--day", "2027-01-02", env={"TZ": "UTC"})["scenes"] == {"bus": 60, "厨房": 44}
    assert get_totals("--day", "2027-02-02")["seconds"] == {}


def test_day_option_finds_entries_in_a_long_unsorted_log(get_totals, tmp_path):
    lines = FORMAT_1_LOG.read_bytes().splitlines(keepends=True)
    filler = lines[2].replace(b"2027-01", b"2027-06") * 50_000
    (tmp_path / "log").write_bytes(b"".join([*lines[:5], filler, *lines[5:], filler]))
    assert get_totals("--day", "2027-01-02", log=tmp_path / "log")["seconds"] == SECOND_DAY_SECONDS


def test_history_tolerates_editor_whitespace_and_a_missing_header(get_totals, tmp_path):
    text = FORMAT_1_LOG.read_text()
    trailing_spaces = text.replace("\n", "  \n")
    trailing_tabs = text.replace("\n", "\t\t\n")
    headerless = text.split("level\n")[1]
    bom_and_crlf = "\ufeff" + text.replace("\n", "\r\n\r\n")
    for content in (bom_and_crlf, trailing_spaces, trailing_tabs, headerless):
        (tmp_path / "log").write_text(content)
        assert get_totals(log=tmp_path / "log") == get_totals()


def test_history_prints_a_table_and_warns_of_a_truncated_line(run_cli, tmp_path):
    (tmp_path / "log").write_bytes(FORMAT_1_LOG.read_bytes() + b"2027-01-03T12:00:08+01:00\t60\tho")
    result = run_cli("history", tmp_path / "log", env=PARIS_ENV)
    assert result.stdout.startswith("2027-01-01 23:59 to 2027-01-03 12:00\n")
    assert re.search(r"\nhome +0:01:30 +42%\n.*\nspeech +0:00:24 +11%\n", result.stdout, re.S)
    assert re.search(r"gaps .* 35:57:36", result.stdout)
    assert "damaged lines left out: 1" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([FORMAT_1_LOG, "--day", "02/01/2027"], "write 2027-01-31"),
        ([FORMAT_1_LOG, "--from", "2027-01-03", "--to", "2027-01-01"], "earlier one in --from"),
        ([FORMAT_1_LOG, "--day", "today", "--to", "today"], "one or the other"),
        ([FORMAT_1_LOG, "-o", "day.txt"], "end it in .png"),
        ([FORMAT_1_LOG, "--day", "2020-01-01", "-o", "day.png"], "nothing from that time"),
        ([FORMAT_1_LOG, "--events", "--by", "day"], "give one"),
        ([FORMAT_1_LOG, "--events", "-o", "events.csv"], "no sound events"),
        ([__file__], "is not a log"),
        (["missing.log"], "cannot read missing.log"),
    ],
)
def test_history_rejects_invalid_arguments_and_writes_nothing(
    run_cli, tmp_path, arguments, message
):
    assert_one_line_error(run_cli("history", *arguments, cwd=tmp_path), message)
    assert not list(tmp_path.iterdir())


def test_history_rejects_a_newer_log_format(run_cli, tmp_path):
    (tmp_path / "log").write_text("# edge-asc log 3\n")
    assert_one_line_error(run_cli("history", tmp_path / "log"), "newer edge-asc")


def test_plot_output_overwrites_only_an_unedited_plot(run_cli, tmp_path):
    plot_path = tmp_path / "day.png"
    for _ in range(2):
        result = run_cli(
            "history", FORMAT_1_LOG, "--day", "2027-01-02", "-o", plot_path, env=PARIS_ENV
        )
        assert (result.returncode, "Warning" in result.stderr) == (0, False)
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    plot_path.write_bytes(b"mine")
    assert_one_line_error(run_cli("history", FORMAT_1_LOG, "-o", plot_path), "--force")


def test_history_reads_rotated_gzipped_and_piped_logs(run_cli, get_totals, tmp_path):
    lines = FORMAT_1_LOG.read_bytes().splitlines(keepends=True)
    rotated_log = tmp_path / "a.log.1.gz"
    current_log = tmp_path / "a.log"
    rotated_log.write_bytes(gzip.compress(b"".join(lines[:4])))
    current_log.write_bytes(b"".join(lines[:2] + lines[4:]))
    assert (
        get_totals(current_log, log=rotated_log)
        == get_totals(rotated_log, current_log, log=current_log)
        == get_totals()
    )
    for name in ("-", "/dev/stdin"):
        arguments = (name, "--json", "-o", tmp_path / "a.svg")
        piped = run_cli("history", *arguments, input=FORMAT_1_LOG.read_text(), env=PARIS_ENV)
        assert json.loads(piped.stdout) == get_totals()
        assert "<!-- music -->" in (tmp_path / "a.svg").read_text()
    rotated_log.write_bytes(rotated_log.read_bytes()[:-20])
    assert_one_line_error(run_cli("history", rotated_log), "damaged gzip")


@pytest.fixture
def get_rows(run_cli):
    """A function that runs `history --json` and returns each row's values as a tuple."""

    def run_history(*options, log=FORMAT_2_LOG, env=PARIS_ENV):
        result = run_cli("history", log, "--json", *options, env=env)
        return [tuple(row.values()) for row in parse_json_lines(result.stdout)]

    return run_history


def test_events_option_joins_fragments_and_totals_count_each_event_once(
    run_cli, get_rows, get_totals
):
    events = [
        ("2027-10-31T02:58:40+02:00", 4, "dog", 0.97, -22),
        ("2027-10-31T02:59:10+02:00", 90, "dishwasher", 0.61, -35),
        ("2027-10-31T02:00:50+01:00", 2, "loud", 1, -8),
        ("2027-10-31T02:01:00+01:00", 2, "dog", 0.8, -30),
    ]
    assert get_rows("--events") == events
    assert get_rows("--sound", "Dog") == get_rows("--events", "--sound", "dog") == events[::3]
    assert get_rows("--sound", "dishwasher", "--from", "2027-10-31 02:00+01:00") == [
        ("2027-10-31T02:00:00+01:00", 40, "dishwasher", None, -35)
    ]
    assert get_totals(log=FORMAT_2_LOG)["events"] == {"dog": 2, "dishwasher": 1, "loud": 1}
    assert re.search(r"\ndog +0:00:06 +4% +2\nloud +1\n", run_cli("history", FORMAT_2_LOG).stdout)
    table = run_cli("history", FORMAT_2_LOG, "--events").stdout
    assert re.match(r"start +duration +sound.*0:01:30  dishwasher", table, re.S)
    assert "contains no sound events" in run_cli("history", FORMAT_1_LOG, "--events").stdout


def test_by_hour_gives_two_rows_for_the_repeated_daylight_saving_hour(run_cli, get_rows, tmp_path):
    printed = run_cli("history", FORMAT_2_LOG, "--by", "hour", "--csv", env=PARIS_ENV).stdout
    assert printed.splitlines() == [
        "start,seconds,scene: home,scene: 厨房,sound: dishwasher,sound: dog,"
        "events: dishwasher,events: dog,events: loud",
        "2027-10-31T02:00:00+02:00,90.0,90.0,0,48.0,4.0,1,1,0",
        "2027-10-31T02:00:00+01:00,70.0,30.0,40.0,38.0,2.0,0,1,1",
    ]
    run_cli("history", FORMAT_2_LOG, "--by", "hour", "-o", tmp_path / "hours.csv", env=PARIS_ENV)
    assert (tmp_path / "hours.csv").read_text() == "\ufeff" + printed
    assert get_rows("--by", "day", "--sound", "dog") == [("2027-10-31", 160, 6, 2)]
    table = run_cli("history", FORMAT_2_LOG, "--by", "day", env=PARIS_ENV).stdout
    assert re.match(r"start +time +home .*\n2027-10-31 +0:02:40 +0:02:00 ", table)


@pytest.mark.parametrize(
    ("zone", "midnight", "hours"),
    [
        (PARIS_ENV["TZ"], "2027-03-27T00:00+01:00", 23),
        (PARIS_ENV["TZ"], "2027-10-30T00:00+02:00", 25),
        ("<-04>4<-03>,M9.1.6/24,M4.1.6/24", "2027-09-04T00:00-04:00", 23),  # midnight is skipped
        ("<+1030>-10:30<+11>-11,M10.1.0,M4.1.0", "2027-04-03T00:00+11:00", 24.5),
    ],
)
def test_period_lengths_follow_daylight_saving_changes(get_rows, tmp_path, zone, midnight, hours):
    start = datetime.fromisoformat(midnight).timestamp()
    total_seconds = round((48 + hours) * 3600)
    entries = [
        SceneEntry(
            start=start + offset, seconds=min(47, total_seconds - offset), scene="a", group=""
        )
        for offset in range(0, total_seconds, 47)
    ]
    log = tmp_path / "log"
    log.write_bytes(LOG_HEADER + b"".join(format_entry(entry) for entry in reversed(entries)))
    day_rows = get_rows("--by", "day", log=log, env={"TZ": zone})
    assert [seconds / 3600 for _, seconds, _ in day_rows] == [24, hours, 24]
    hour_rows = get_rows("--by", "hour", log=log, env={"TZ": zone})
    full_hour_count, remainder = divmod(total_seconds, 3600)
    expected = ([remainder] if remainder else []) + [3600] * full_hour_count
    assert sorted(seconds for _, seconds, _ in hour_rows) == expected


def test_csv_output_escapes_a_label_that_looks_like_a_formula(run_cli, tmp_path):
    entry = SoundEntry(start=1.8e9, seconds=2, sound='=a,"b"', probability=0.5, peak_db=-9)
    (tmp_path / "log").write_bytes(format_entry(entry))
    printed = run_cli("history", tmp_path / "log", "--events", "--csv").stdout
    (row,) = csv.DictReader(printed.splitlines())
    assert (row["sound"], row["peak_db"]) == ('\'=a,"b"', "-9")


def test_csv_redirected_to_a_file_has_one_byte_order_mark(edge_asc_command, tmp_path):
    command = [*edge_asc_command, "history", FORMAT_2_LOG, "--csv"]
    for _ in range(2):
        with (tmp_path / "days.csv").open("ab") as file:
            subprocess.run(command, stdout=file, check=True)
    text = (tmp_path / "days.csv").read_text()
    assert (text[:6], text.count("\ufeff"), text.count("start")) == ("\ufeffstart", 1, 2)
