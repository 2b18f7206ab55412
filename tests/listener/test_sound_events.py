"""The start and the end of a sound event reach every output of the listener."""

import json
import re
import shlex
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_asc import Classifier
from edge_asc.audio.sources.events import SourceUnavailable
from edge_asc.history.reader import read_log
from edge_asc.history.rows import build_event_rows
from edge_asc.history.schema import SoundEntry
from edge_asc.listener.loop import Listener
from edge_asc.sinks.log import LogSink
from edge_asc.sinks.log_file import LogFile
from tests.support.listening import (
    START_TIME,
    RecordingSink,
    generate_scene_sequence,
    generate_source_events,
    record_listener,
)
from tests.support.mosquitto import Mosquitto
from tests.support.piped_listener import PipedListener
from tests.support.processes import (
    RunningCommand,
    assert_one_line_error,
    parse_json_lines,
    wait_until,
)
from tests.support.scenes import generate_chime, mix_into_background
from tests.support.signals import (
    RATE,
    PitchScorer,
    encode_pcm,
    generate_background_noise,
    generate_scene_audio,
    write_wav,
)
from tests.support.tilt_model import generate_rumble, write_tilt_model


def create_engine_classifier(hold_seconds):
    """Return a classifier that detects the sound `engine` in the audio of the scene `bus`."""
    overrides = {"engine": {"hold_seconds": hold_seconds}, "loud": {"enabled": False}}
    return Classifier(PitchScorer(sounds={"engine": 0.5}), sounds=overrides)


@pytest.fixture
def bursts_path(tmp_path):
    """A recording with noise bursts at 20, 50 and 80 s, each 40 dB above the background."""
    samples = generate_background_noise(85)
    samples *= 10 ** (-60 / 20) / samples.std()
    for second in (20, 50, 80):
        samples[round((second + 0.5) * RATE) : (second + 1) * RATE] *= 100
    return write_wav(tmp_path / "bursts.wav", samples)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.mark.parametrize("gap", [[], [SourceUnavailable("unplugged")]], ids=["drop", "outage"])
@pytest.mark.parametrize("resume_seconds", [3600, 10, -600])
def test_event_never_spans_a_gap(gap, resume_seconds):
    sink = record_listener(
        generate_source_events(generate_scene_audio("bus", 2)),
        gap,
        generate_source_events(generate_scene_audio("bus", 2), start_seconds=resume_seconds),
        classifier=create_engine_classifier(hold_seconds=60),
    )
    assert sink.sound_changes == [
        ("on", 0, 2),
        ("off", 0, 2),
        ("on", resume_seconds, 2),
        ("off", resume_seconds, 2),
    ]
    assert sink.end_reasons == ["gap", "stopped"]


def test_audio_gap_shorter_than_a_segment_neither_ends_nor_lengthens_an_event():
    sink = record_listener(
        generate_source_events(generate_scene_audio("bus", 4)),
        generate_source_events(generate_scene_audio("bus", 4), start_seconds=5),
        classifier=create_engine_classifier(hold_seconds=60),
    )
    changes = [(change, seconds) for change, _, seconds in sink.sound_changes]
    assert changes == [("on", 2), ("off", 8)]


def test_clock_step_does_not_change_the_duration_of_an_event():
    samples = generate_scene_sequence(("bus", 10), ("park", 6))
    events = generate_source_events(samples, clock=lambda seconds: seconds + 3600 * (seconds > 5))
    sink = record_listener(events, classifier=create_engine_classifier(hold_seconds=4))
    assert [seconds for _, _, seconds in sink.sound_changes] == [2, 10]
    assert sink.end_reasons == ["ended"]


def test_detector_is_unknown_again_after_an_outage():
    sink = record_listener(
        generate_source_events(generate_scene_audio("park", 6)),
        [SourceUnavailable("unplugged")],
        generate_source_events(generate_scene_audio("park", 6), start_seconds=60),
        classifier=create_engine_classifier(hold_seconds=4),
    )
    assert [decision.sounds_unknown for decision in sink.decisions] == [("engine",), (), ()] * 2


@pytest.mark.parametrize("is_file", [True, False])
def test_end_of_input_ends_open_events_as_stopped(is_file):
    events = generate_source_events(generate_scene_sequence(("park", 4), ("bus", 6)))
    classifier = create_engine_classifier(hold_seconds=60)
    sink = record_listener(events, classifier=classifier, strict=is_file)
    assert sink.sound_changes == [("on", 4, 2), ("off", 4, 6)]
    assert sink.end_reasons == ["stopped"]


@pytest.mark.parametrize("as_json", [False, True])
def test_sigterm_ends_an_open_event_in_the_hook_the_lines_and_the_log(tmp_path, as_json):
    model_path = write_tilt_model(tmp_path / "tilt.onnx", sounds=("fan", "engine"))
    hook = shlex.join(["sh", "-c", 'echo "$EDGE_ASC_SOUND $EDGE_ASC_STATE $EDGE_ASC_REASON."'])
    arguments = ["listen", "--input", "-", "--rate", RATE, "--model", model_path, "--changes"]
    arguments += ["--on-sound", hook, "--log", tmp_path / "log", *["--json"] * as_json]
    with RunningCommand(*arguments, stdin=subprocess.PIPE) as listener:
        listener.write_stdin(encode_pcm(generate_rumble(3)))
        listener.wait_for_message("engine on .")
        assert listener.stop() == 0
    assert listener.stderr_lines[-1] == "engine off stopped."
    if as_json:
        record = json.loads(listener.stdout_lines[-1])
        assert (record["sounds_on"], record["interrupted"]) == ([], "stopped")
    else:
        assert re.search(r"engine off \(0:00:02 .*: listening stopped$", listener.stdout_lines[-1])
    assert [row["seconds"] for row in build_event_rows([read_log(tmp_path / "log")])] == [2]


def test_once_prints_one_json_line_even_with_changes_and_an_open_event(run_cli, tmp_path):
    model_path = write_tilt_model(tmp_path / "tilt.onnx", sounds=("fan", "engine"))
    input_path = write_wav(tmp_path / "rumble.wav", generate_rumble(10))
    options = ("--model", model_path, "--once", "--json", "--changes")
    (record,) = parse_json_lines(run_cli("listen", "--input", input_path, *options).stdout)
    assert record["sounds_on"] == ["engine"]


def test_listener_reloads_a_model_file_that_is_replaced(tmp_path):
    model_path = write_tilt_model(tmp_path / "tilt.onnx")
    with PipedListener("--model", model_path) as listener:
        assert listener.play_samples(generate_rumble(4)) == "rumble"
        write_tilt_model(model_path, labels=("fan", "engine"))
        assert listener.play_samples(generate_rumble(4)) == "engine"


@given(
    parts=st.lists(
        st.tuples(st.sampled_from(["bus", "park"]), st.sampled_from([2, 8, 70])),
        min_size=1,
        max_size=4,
    )
)
@pytest.mark.slow
def test_log_round_trips_the_start_and_duration_of_each_event(tmp_path_factory, parts):
    log_path = tmp_path_factory.mktemp("log") / "log"
    sink = RecordingSink()
    with LogSink(LogFile(log_path).append, 2.0) as log_sink:
        listener = Listener(create_engine_classifier(hold_seconds=6), [sink, log_sink], strict=True)
        listener.run(generate_source_events(generate_scene_sequence(*parts)))
    starts = [
        entry.start - START_TIME
        for entry in read_log(log_path)
        if isinstance(entry, SoundEntry) and entry.probability
    ]
    durations = [row["seconds"] for row in build_event_rows([read_log(log_path)])]
    expected = [(start, length) for change, start, length in sink.sound_changes if change == "off"]
    assert list(zip(starts, durations, strict=True)) == expected


def test_unclosed_log_loses_at_most_the_last_minute_of_an_active_event(tmp_path):
    log_sink = LogSink(LogFile(tmp_path / "log").append, 2.0)
    rows_while_running = []

    def generate_events():
        yield from generate_source_events(generate_scene_audio("bus", 150))
        rows_while_running.extend(build_event_rows([read_log(tmp_path / "log")]))

    Listener(create_engine_classifier(hold_seconds=60), [log_sink]).run(generate_events())
    assert [row["seconds"] for row in rows_while_running] == [120]


def test_text_lines_hook_and_history_report_each_start_and_end(run_cli, bursts_path, tmp_path):
    log_path = tmp_path / "log"
    script = '[ "$EDGE_ASC_SOUND" != loud ] || echo "$EDGE_ASC_STATE $EDGE_ASC_DURATION"'
    output_options = ("--log", log_path, "--on-sound", shlex.join(["sh", "-c", script]))
    result = run_cli("listen", "--input", bursts_path, "--changes", *output_options)
    assert re.findall(r"(\S+)  loud on", result.stdout) == ["0:00:22", "0:00:52", "0:01:22"]
    starts_in_off_lines = re.findall(r"loud off \(0:00:02 from (\S+),", result.stdout)
    assert starts_in_off_lines == ["0:00:20", "0:00:50", "0:01:20"]
    assert result.stderr.splitlines() == ["on 2.0", "off 2.0"] * 3
    events = parse_json_lines(run_cli("history", log_path, "--sound", "loud", "--json").stdout)
    assert [event["seconds"] for event in events] == [2] * 3
    totals = json.loads(run_cli("history", log_path, "--json").stdout)
    assert sum(totals["scenes"].values()) <= 85


def test_json_changes_include_a_line_for_each_detector_change(run_cli, bursts_path):
    result = run_cli("listen", "--input", bursts_path, "--changes", "--json")
    records = parse_json_lines(result.stdout)
    is_on_at = {record["seconds"]: "loud" in record["sounds_on"] for record in records}
    assert [is_on_at[second] for second in (2, 22, 32, 52, 62, 82)] == [False, True] * 3


@pytest.mark.parametrize(
    ("table", "options", "expected_event_count"),
    [
        ("hold_seconds = 40", [], 1),
        ("enabled = false", [], 0),
        ("min_level_db = -5", [], 0),
        ("", ["--threshold", "loud=60"], 0),
        ("threshold = 60\nhold-seconds = 40", ["--threshold", "Loud=25"], 1),
    ],
)
def test_sound_table_and_threshold_option_configure_the_detector(
    run_cli, bursts_path, tmp_path, table, options, expected_event_count
):
    config_path = tmp_path / "config.toml"
    config_path.write_text(f"changes = true\n[sounds.loud]\n{table}")
    result = run_cli("listen", "--input", bursts_path, "--config", config_path, *options)
    assert result.returncode == 0
    assert result.stdout.count("loud on") == expected_event_count


@pytest.mark.parametrize("command", [["classify"], ["listen", "--input"]])
def test_threshold_for_unknown_sound_or_out_of_range_is_rejected(run_cli, bursts_path, command):
    unknown_sound = run_cli(*command, bursts_path, "--threshold", "dgo=0.9")
    assert_one_line_error(unknown_sound, "dgo", "it has")
    out_of_range = run_cli(*command, bursts_path, "--threshold", "dog=97")
    assert_one_line_error(out_of_range, "dog", "0 to 1")


def test_threshold_for_unknown_sound_is_only_a_warning_with_learn(run_cli, bursts_path, tmp_path):
    options = ("--learn", tmp_path / "model.tflite", "--threshold", "bell=0.9")
    result = run_cli("listen", "--input", bursts_path, "--once", *options)
    assert result.returncode == 0
    assert "settings for bell" in result.stderr


def test_listen_appends_to_a_format_1_log(run_cli, bursts_path, tmp_path):
    log_path = tmp_path / "log"
    log_path.write_bytes(
        b"# edge-asc log 1\n2020-01-01T00:00:00+00:00\t60\tcave\t-\tbat=4\t-55dB\n"
    )
    run_cli("listen", "--input", bursts_path, "--log", log_path)
    result = run_cli("history", log_path, "--json")
    totals = json.loads(result.stdout)
    assert result.stderr == ""
    assert totals["scenes"]["cave"] == 60
    assert totals["sounds"]["bat"] == 4
    assert totals["events"]["loud"] == 3


def test_mqtt_publishes_each_event_and_its_peak_at_file_speed(run_cli, bursts_path, broker):
    subscriber = broker.create_subscriber()
    run_cli("listen", "--input", bursts_path, "--mqtt", broker.url)
    wait_until(subscriber.get_states)
    subscriber.wait_for_availability("offline")
    onsets = [
        state
        for previous, state in pairwise([{"sounds": []}, *subscriber.get_states()])
        if "loud" in state["sounds"] and "loud" not in previous["sounds"]
    ]
    assert [state["peak_db"] for state in onsets] == pytest.approx([-20] * 3, abs=4)
    assert [state["onset_probabilities"]["loud"] for state in onsets] == [1] * 3


def test_mqtt_sensor_is_added_on_enrollment_and_removed_on_forget(run_cli, broker, tmp_path):
    subscriber = broker.create_subscriber()
    learn_option = ("--learn", tmp_path / "model.tflite")
    arguments = ("listen", "--input", "-", "--rate", RATE, "--json", "--mqtt", broker.url)
    with RunningCommand(*arguments, *learn_option, stdin=subprocess.PIPE) as listener:

        def play_chimes(start_seconds):
            expected_line_count = len(listener.stdout_lines) + 14
            samples = mix_into_background(30, dict.fromkeys(start_seconds, generate_chime()))
            listener.write_stdin(encode_pcm(samples))
            wait_until(lambda: len(listener.stdout_lines) >= expected_line_count)

        play_chimes([4, 12.5, 21])
        assert run_cli("label", "bell", "--sound", *learn_option).returncode == 0
        wait_until(lambda: subscriber.get_payloads("/sound_bell/config"))
        play_chimes([24])
        wait_until(lambda: "bell" in subscriber.get_states()[-1]["sounds"])
        assert run_cli("label", "--forget", "bell", *learn_option).returncode == 0
        wait_until(lambda: subscriber.get_payloads("/sound_bell/config")[-1] == "")
        play_chimes([])
        wait_until(lambda: "bell" not in subscriber.get_states()[-1]["sounds"])
