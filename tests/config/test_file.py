"""Config files, and how `listen` merges them with its command line."""

from pathlib import Path

import pytest

from edge_asc import EdgeAscError
from edge_asc.cli.config_option import resolve_settings
from edge_asc.cli.listen import command
from edge_asc.config import locations
from edge_asc.config.file import find_service_learn_files
from edge_asc.config.schema import CONFIG_KEYS
from edge_asc.config.settings import (
    ModelSettings,
    MqttSettings,
    OutputSettings,
    ScheduleSettings,
    Settings,
    SourceSettings,
)
from tests.support.processes import assert_one_line_error

FROZEN_DIRECTORY = Path(__file__).parent / "format-1"


def parse_arguments(*arguments):
    return resolve_settings(command.make_context("listen", [str(each) for each in arguments]))


def load_settings(directory, config_content, *arguments):
    """Write text or bytes as config.toml, and return `listen`'s settings with `arguments`."""
    config_path = directory / "config.toml"
    is_text = isinstance(config_content, str)
    config_path.write_bytes(config_content.encode() if is_text else config_content)
    return parse_arguments("--config", config_path, *arguments)


def test_every_option_of_listen_is_a_config_key_of_the_same_type():
    option_types = {option.name: option.type for option in command.params if option.expose_value}
    config_only_keys = {name for name, key in CONFIG_KEYS.items() if key.description}
    assert config_only_keys == {"mqtt_password", "input_password"}
    assert option_types.keys() == CONFIG_KEYS.keys() - config_only_keys
    for name, option_type in option_types.items():
        assert option_type.to_info_dict() == CONFIG_KEYS[name].type.to_info_dict(), name


def test_option_defaults_equal_settings_defaults():
    assert parse_arguments() == Settings.from_options({}) == Settings()


def test_frozen_config_gives_the_same_settings():
    assert parse_arguments("--config", FROZEN_DIRECTORY / "config.toml") == Settings(
        source=SourceSettings(
            input="rtsp://camera.test/stream",
            input_password="secret",
            channel=1,
            sample_rate=48_000,
            channel_count=2,
            wait=True,
        ),
        model=ModelSettings(
            model_paths=(Path("/models/mine.tflite"),),
            vote="weighted",
            correction_path=FROZEN_DIRECTORY / "microphone.json",
            thread_count=2,
            scene_threshold=0.6,
            sound_overrides={
                "dog": {
                    "threshold": 0.5,
                    "hold_seconds": 5,
                    "min_level_db": -60,
                    "min_seconds": 2,
                    "mean_seconds": 4,
                    "release": 0.8,
                },
                "loud": {"enabled": False},
                "baby": {"threshold": 0.7},
            },
            smoothing=False,
            learn_path=FROZEN_DIRECTORY / "places.tflite",
            allow_unknown_sounds=True,
        ),
        schedule=ScheduleSettings(period_seconds=60),
        outputs=OutputSettings(
            as_json=True,
            changes_only=True,
            scene_command=f"{FROZEN_DIRECTORY}/./lights.sh --room hall",
            sound_command="notify-send sound",
            log_path=FROZEN_DIRECTORY / "history.log",
        ),
        mqtt=MqttSettings(
            url="mqtts://pi@broker.test",
            device_name="Hall",
            ca_path=FROZEN_DIRECTORY / "ca.crt",
            password="1234",
        ),
    )


def test_config_accepts_bom_crlf_any_key_case_dashes_and_quoted_values(tmp_path):
    lines = [
        "\ufeff# mine",
        'Device = "USB"',
        'mqtt-name = "Hall"',
        'channel = "1"',
        'wait = "yes"',
        "mqtt_password = 1234",
        'model = "mine.tflite"',
        'correction = "/etc/mic.json"',
    ]
    assert load_settings(tmp_path, "\r\n".join(lines)) == Settings(
        source=SourceSettings(device="USB", channel=1, wait=True),
        model=ModelSettings(
            model_paths=(tmp_path / "mine.tflite",), correction_path=Path("/etc/mic.json")
        ),
        mqtt=MqttSettings(device_name="Hall", password="1234"),
    )


@pytest.mark.parametrize("config", ["smoothing = false", "no-smoothing = true"])
def test_config_disables_smoothing_by_either_key(tmp_path, config):
    assert load_settings(tmp_path, config) == Settings(model=ModelSettings(smoothing=False))
    assert load_settings(tmp_path, config, "--smoothing") == Settings()


def test_threshold_option_overrides_only_the_threshold_that_it_names(tmp_path):
    config = "threshold = [0.6, 'baby=0.7']\n[sounds.Dog]\nthreshold = 0.5\nHold-Seconds = 5"
    settings = load_settings(tmp_path, config, "--threshold", "dog=0.97")
    overrides = {"dog": {"threshold": 0.97, "hold_seconds": 5}, "baby": {"threshold": 0.7}}
    assert settings == Settings(model=ModelSettings(scene_threshold=0.6, sound_overrides=overrides))
    assert load_settings(tmp_path, config, "--threshold", "0").model.scene_threshold == 0


def test_command_line_overrides_config(tmp_path):
    config = 'device = "USB"\nchanges = true\nchannel = 1\njson = true\nmodel = ["a", "b"]\n'
    arguments = ("--no-changes", "--channel", "0", "--demo", "--model", "c")
    assert load_settings(tmp_path, config, *arguments) == Settings(
        source=SourceSettings(channel=0, demo=True),
        model=ModelSettings(model_paths=(Path("c"),), allow_unknown_sounds=True),
        outputs=OutputSettings(as_json=True),
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("devise = 'USB'", "unknown key 'devise'; use .*device"),
        ("config = 'other.toml'", "unknown key"),
        ("[listen]\ndevice = 'USB'", "flat"),
        ("channel = -1", "channel: -1 is not in the range"),
        ("channel = true", "channel: 'True' is not a valid integer"),
        ("changes = 'often'", "changes: 'often' is not a valid boolean"),
        ("vote = 'loudest'", "vote: 'loudest' is not one of"),
        ("threshold = 70", "threshold: 70 is not from 0 to 1"),
        ("threshold = nan", "threshold: nan is not from 0 to 1"),
        ("threshold = 'dog'", "threshold: 'dog' is not like"),
        ("[sound.dog]\nthreshold = 0.9", r"\[sounds.NAME\]"),
        ("sounds = ['dog']", "need a table"),
        ("[sounds]\nmqtt_password = 'hunter2'", "need a table"),
        ("[sounds.dog]\nmqtt_password = 'hunter2'", "contains mqtt_password; move that above"),
        ("[sounds.dog]\n[sounds.Dog]", "twice"),
        ("log = true", "log: write the name of a file"),
        ("device = ['a', 'b']", "device: write"),
        ("device = 'a'\ninput = 'b'", "each name the source"),
        ("mqtt-name = 'a'\nmqtt_name = 'b'", "twice"),
        ("mqtt_password = hunter2", r"not valid TOML.*line 1"),
        ("mqtt_password = ['hunter2']", "mqtt_password: write"),
        ("device = 'x'".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_invalid_config_error_names_the_cause_and_no_password(tmp_path, config, message):
    with pytest.raises(EdgeAscError, match=message) as raised:
        load_settings(tmp_path, config)
    assert "hunter2" not in str(raised.value)


def test_settings_repr_omits_mqtt_password(tmp_path):
    settings = load_settings(tmp_path, "mqtt_password = 'hunter2'")
    assert settings.mqtt.password == "hunter2"
    assert "hunter2" not in repr(settings)


def test_url_password_is_accepted_in_config_and_rejected_on_command_line(tmp_path):
    url = "rtsp://admin:hunter2@camera.test//stream"
    settings = load_settings(tmp_path, f"input = '{url}'\ninput_password = 'hunter2'")
    assert settings.source.input == url
    assert "hunter2" not in repr(settings)
    with pytest.raises(EdgeAscError, match="process list") as raised:
        load_settings(tmp_path, "", "--input", url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("option", ["--device", "--input"])
def test_repeated_source_option_is_rejected(run_cli, option):
    assert_one_line_error(run_cli("listen", option, "a", option, "b"), f"{option} is given 2 times")


def test_relative_paths_resolve_against_the_config_directory(tmp_path):
    settings = load_settings(tmp_path, "input = 'a.wav'\nlog = 'b'\non_change = './c --loud'")
    assert settings.source.input == str(tmp_path / "a.wav")
    assert settings.outputs.log_path == tmp_path / "b"
    assert settings.outputs.scene_command == f"{tmp_path}/./c --loud"


def test_demo_option_ignores_log_learn_and_hooks_of_config(tmp_path):
    config = "log = 'a'\nlearn = 'b'\non_change = 'c'\non_sound = 'd'\nevery = 60"
    assert load_settings(tmp_path, config, "--demo", "--once") == Settings(
        source=SourceSettings(demo=True),
        model=ModelSettings(allow_unknown_sounds=True),
        schedule=ScheduleSettings(once=True),
    )
    settings = load_settings(tmp_path, config, "--demo", "--log", "typed")
    assert settings.outputs == OutputSettings(log_path=Path("typed"))


def test_service_learn_files_resolve_to_state_directories_and_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "SYSTEM_CONFIG_DIRECTORY", tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "none"))
    (tmp_path / "sources").mkdir()
    config = "learn = 'places.tflite'"
    main_service = load_settings(tmp_path, config)
    named_service = load_settings(tmp_path / "sources", config)
    assert main_service.model.learn_path == Path("/var/lib/edge-asc/places.tflite")
    assert main_service.mqtt.device_name is None
    assert named_service.model.learn_path == Path("/var/lib/edge-asc/config/places.tflite")
    assert named_service.mqtt.device_name == "config"
    expected_paths = [main_service.model.learn_path, named_service.model.learn_path]
    assert find_service_learn_files() == expected_paths


@pytest.mark.parametrize("command_name", ["listen", "doctor"])
def test_missing_config_file_is_a_one_line_error(run_cli, tmp_path, command_name):
    result = run_cli(command_name, "--config", tmp_path / "no.toml")
    assert_one_line_error(result, "cannot read", "no.toml")
