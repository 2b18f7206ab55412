"""Static checks of the systemd unit file, with systemd-analyze."""

import subprocess
from collections import defaultdict

import pytest

from tests.support.checkout import CHECKOUT

UNIT_TEXT = (CHECKOUT / "firmware_host/edge-asc.service").read_text()
# By systemd.exec(5) and systemd.resource-control(5), these can block the microphone or the broker.
INCOMPATIBLE_DIRECTIVES = {
    "InaccessiblePaths",
    "IPAddressDeny",
    "MemoryDenyWriteExecute",
    "PrivateDevices",
    "PrivateIPC",
    "PrivateNetwork",
    "PrivateUsers",
    "ProcSubset",
    "RootDirectory",
}


def parse_directives():
    """Return the list of values of each directive in the unit."""
    values_by_name = defaultdict(list)
    for line in UNIT_TEXT.splitlines():
        if "=" in line and not line.startswith("#"):
            name, value = line.split("=", 1)
            values_by_name[name].append(value)
    return values_by_name


def run_systemd_analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def expand_system_calls(names):
    """Return the set of system calls in `names`, expanding each @group recursively."""
    system_calls = set()
    for name in names:
        if name.startswith("@"):
            listing = run_systemd_analyze("syscall-filter", name).stdout
            lines = [line.strip() for line in listing.splitlines()[1:]]
            members = [line for line in lines if line and not line.startswith("#")]
            system_calls |= expand_system_calls(members)
        else:
            system_calls.add(name)
    return system_calls


@pytest.fixture
def unit_path(tmp_path, edge_asc_command):
    """A copy of the unit whose ExecStart names an executable that exists."""
    path = tmp_path / "edge-asc.service"
    path.write_text(UNIT_TEXT.replace("/opt/edge-asc/current/bin/edge-asc", edge_asc_command[0]))
    return path


def test_unit_passes_systemd_verify(unit_path):
    result = run_systemd_analyze("verify", "--recursive-errors=no", unit_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_unit_security_exposure_is_at_most_2_of_10(unit_path):
    result = run_systemd_analyze("security", "--offline=yes", "--threshold=20", unit_path)
    assert result.returncode == 0, result.stdout


def test_unit_sandbox_allows_sound_devices_and_network():
    directives = parse_directives()
    # DevicePolicy=closed, and also ProtectClock=, deny every device that is not listed.
    assert "char-alsa rw" in directives["DeviceAllow"]
    for name in ("Wants", "After"):
        assert "modprobe@snd.service" in " ".join(directives[name]).split()
    assert directives["SupplementaryGroups"] == ["audio"]
    assert not INCOMPATIBLE_DIRECTIVES & directives.keys()


def test_system_call_filter_allows_alsa_and_denies_listen():
    allowed = set()
    for value in parse_directives()["SystemCallFilter"]:
        system_calls = expand_system_calls(value.lstrip("~").split())
        if value.startswith("~"):
            allowed -= system_calls
        else:
            allowed |= system_calls
    assert {"ioctl", "mmap", "ppoll", "mlock", "shmget", "shmat", "semop"} <= allowed
    assert "listen" not in allowed
