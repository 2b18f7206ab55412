"""Selection and tracking of input devices by name."""

import pytest

from edge_asc import EdgeAscError
from edge_asc.audio.sources.devices import (
    Device,
    DeviceTracker,
    MicrophoneUnavailableError,
    choose_device,
)


def create_usb_device(card_number):
    return Device(card_number, f"USB PnP Sound Device: Audio (hw:{card_number},0)", 1, 44_100)


def create_i2s_device(card_number):
    return Device(
        card_number, f"snd_rpi_googlevoicehat_soundcar: HiFi (hw:{card_number},0)", 2, 48_000
    )


DEFAULT = Device(8, "default", 128, 44_100, is_default=True)
SYSDEFAULT = Device(7, "sysdefault", 128, 44_100)
PULSE = Device(9, "pulse", 32, 44_100)


def test_native_format_is_the_listed_one_for_hardware_and_stereo_for_converters():
    assert create_usb_device(1).native_format == (44_100, 1)
    assert create_i2s_device(1).native_format == (48_000, 2)
    assert Device(0, "Desk: USB (hw:2,0)", 32, 96_000).native_format == (96_000, 32)
    assert DEFAULT.native_format == PULSE.native_format == (48_000, 2)


@pytest.mark.parametrize(
    "query",
    ["usb", " PnP ", "hw:2,0", create_usb_device(2).name, create_usb_device(0).name.upper()],
)
def test_choose_device_matches_a_name_with_any_card_number(query):
    assert choose_device(
        [create_i2s_device(0), create_usb_device(2), DEFAULT], query
    ) == create_usb_device(2)


def test_choose_device_prefers_an_exact_name_to_a_substring():
    assert choose_device([SYSDEFAULT, DEFAULT], "default") == DEFAULT


def test_choose_device_defaults_to_the_only_card_without_a_sound_server():
    assert choose_device([create_usb_device(0), SYSDEFAULT, DEFAULT], None) == create_usb_device(0)
    assert choose_device([create_usb_device(0), PULSE, DEFAULT], None) == DEFAULT
    assert choose_device([create_usb_device(0), create_i2s_device(1), DEFAULT], None) == DEFAULT


def test_choose_device_raises_a_retryable_error_only_for_a_missing_device():
    with pytest.raises(MicrophoneUnavailableError, match=r"choose from .*googlevoicehat"):
        choose_device([create_i2s_device(0)], "usb")
    for query, message in [("usb", "give more of the name"), ("1", "numbers change")]:
        with pytest.raises(EdgeAscError, match=message) as raised:
            choose_device([create_usb_device(1), create_usb_device(2)], query)
        assert raised.type is EdgeAscError


@pytest.mark.parametrize("query", [None, "hw:1"])
def test_device_tracker_follows_a_renumbered_card_and_accepts_no_other(query):
    tracker = DeviceTracker(query)
    assert tracker.find_device([create_usb_device(1)]) == create_usb_device(1)
    with pytest.raises(MicrophoneUnavailableError, match="is gone"):
        tracker.find_device([create_i2s_device(1), DEFAULT])
    assert tracker.find_device(
        [create_i2s_device(1), create_usb_device(2), DEFAULT]
    ) == create_usb_device(2)


def test_device_tracker_rejects_a_second_device_of_the_same_model():
    tracker = DeviceTracker("hw:2,0")
    assert tracker.find_device([create_usb_device(1), create_usb_device(2)]) == create_usb_device(2)
    with pytest.raises(MicrophoneUnavailableError):
        tracker.find_device([create_usb_device(1)])
