"""The stability and uniqueness of a listener's MQTT ID."""

import pytest

from edge_asc.sinks.mqtt import identity
from edge_asc.sinks.mqtt.identity import Identity


@pytest.fixture
def compute_id(tmp_path, monkeypatch):
    """A function that returns the ID on a machine with a given serial number and machine ID."""
    paths = (tmp_path / "serial-number", tmp_path / "machine-id")
    monkeypatch.setattr(identity, "_MACHINE_ID_PATHS", paths)

    def compute(serial_number, machine_id, name=None):
        for path, content in zip(paths, (serial_number, machine_id), strict=True):
            path.unlink(missing_ok=True)
            if content is not None:
                path.write_text(content)
        return Identity(name).id

    return compute


def test_id_differs_between_boards_with_cloned_sd_cards_and_the_same_name(compute_id):
    assert compute_id("1000a1\0", "card\n", "Hall") != compute_id("1000b2\0", "card\n", "Hall")


def test_id_is_unchanged_by_a_new_machine_id_and_host_name_if_there_is_a_serial_number(
    compute_id, monkeypatch
):
    original_id = compute_id("1000a1\0", "old\n")
    monkeypatch.setattr("socket.gethostname", lambda: "renamed")
    assert compute_id("1000a1\0", "new\n") == original_id


@pytest.mark.parametrize("serial_number", [None, "0000000000000000\0"])
def test_id_depends_on_the_machine_id_if_there_is_no_serial_number(compute_id, serial_number):
    first_id = compute_id(serial_number, "one\n")
    assert compute_id(serial_number, "one\n") == first_id
    assert compute_id(serial_number, "two\n") != first_id


def test_id_differs_between_names_on_one_machine():
    assert len({Identity().id, Identity("Hall").id, Identity("Garden").id}) == 3


def test_demo_has_its_own_name_and_id():
    demo = Identity("Hall", demo=True)
    assert demo.name == "Hall (demo)"
    assert demo.id not in (Identity("Hall").id, Identity("Hall (demo)").id)
