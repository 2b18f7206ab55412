"""Checks the installer on a clean Debian with a real systemd.

The tests share one container for each release, and each depends on the state that the previous one
left, so they must run in order.
"""

import shutil
import subprocess
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.support.checkout import CHECKOUT, copy_checkout
from tests.support.debian import SUITES, boot_container, prepare_rootfs
from tests.support.mosquitto import PASSWORD, Mosquitto
from tests.support.processes import TIMEOUT_SECONDS, wait_until
from tests.support.rtsp_camera import CAMERA_PASSWORD, RtspCamera
from tests.support.scenes import generate_scene
from tests.support.signals import write_wav

INSTALLER = "edge-asc/firmware_host/install.sh"  # relative to the home directory of the user `pi`
INSTALL_COMMAND = f"sudo {INSTALLER}"
APPLY_CONFIG_COMMAND = "sudo /opt/edge-asc/current/install.sh"
CONFIG_PATH = "etc/edge-asc/config.toml"  # relative to the container's root
# An ALSA microphone that reads from a file. The service opens it through the real PortAudio.
FAKE_MICROPHONE_CONFIG = """pcm.fakemic {
    type file; slave.pcm { type null }; file "/dev/null"; infile "/srv/noise.raw"; format raw
    hint { show on }
}"""


@dataclass(frozen=True)
class InstallationState:
    """The service's process, the installed releases, and the digests of the configuration files."""

    pid: str
    releases: str
    file_digests: str


@pytest.fixture(scope="module", params=SUITES)
def pi(request, tmp_path_factory):
    with boot_container(request.param, tmp_path_factory.mktemp("install") / "pi") as container:
        copy_checkout(container.root / "home/pi/edge-asc")
        container.run_script("chown -R pi: /home/pi")
        yield container


@pytest.fixture
def camera():
    server = RtspCamera()
    server.start()
    yield server
    server.stop()


def capture_state(pi):
    """Assert that the service is active, and return the `InstallationState`."""
    assert pi.get_service_property("ActiveState") == "active"
    find_files = "find /etc/edge-asc /etc/systemd/system/edge-asc.service -type f"
    return InstallationState(
        pid=pi.get_service_property("MainPID"),
        releases=pi.get_output("readlink /opt/edge-asc/current; ls /opt/edge-asc"),
        file_digests=pi.get_output(f"{find_files} | sort | xargs md5sum"),
    )


def edit_checkout(pi, relative_path, old_text, new_text):
    path = pi.root / "home/pi/edge-asc" / relative_path
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))


def wait_for_service_property(pi, name, predicate, timeout_seconds=TIMEOUT_SECONDS):
    def poll_property():
        time.sleep(2)  # each poll starts a login shell in the container
        return predicate(pi.get_service_property(name))

    wait_until(poll_property, timeout_seconds=timeout_seconds)


def play_scene_into_pipe(pi, scene, seconds, seed):
    write_wav(pi.root / "srv/clip.wav", generate_scene(scene, seconds, seed))
    pi.run_script("tail -c +45 /srv/clip.wav > /srv/audio.pipe")  # skips the 44-byte header


def test_first_install_starts_unprivileged_service(pi):
    assert pi.run_script("command -v python3", check=False).returncode != 0
    assert "sudo" in pi.run_script(INSTALLER, user="pi", check=False).stdout

    pi.run_script(INSTALL_COMMAND, user="pi")

    assert pi.get_service_property("ActiveState") == "active"
    assert pi.get_service_property("UnitFileState") == "enabled"
    assert pi.get_output(f"stat -c %U /proc/{pi.get_service_property('MainPID')}") == "edge-asc"
    assert pi.get_output(f"stat -c '%U %G %a' /{CONFIG_PATH}") == "root edge-asc 640"
    assert pi.get_output("systemd-analyze verify /etc/systemd/system/edge-asc.service") == ""
    assert pi.get_output("find /home/pi -user root") == ""
    pi.run_script("systemd-analyze security edge-asc | tail -1")
    pi.run_script("edge-asc classify --help", user="pi")


def test_service_without_microphone_waits_and_notifies_watchdog(pi):
    original_state = capture_state(pi)
    timestamp = pi.get_service_property("WatchdogTimestampMonotonic")
    wait_for_service_property(pi, "WatchdogTimestampMonotonic", lambda value: value != timestamp)
    assert capture_state(pi) == original_state
    assert "waiting" in pi.get_output("journalctl -u edge-asc -o cat").lower()


def test_reinstall_keeps_settings_and_removes_old_release(pi):
    original_state = capture_state(pi)
    pi.run_script(INSTALL_COMMAND, user="pi")
    assert capture_state(pi).file_digests == original_state.file_digests
    assert len(list(pi.root.glob("opt/edge-asc/release-*"))) == 1


def test_upgrade_keeps_config_and_model(pi, relabelled_model_path):
    shutil.copy(relabelled_model_path, pi.root / 'home/pi/my "own" $model.tflite')
    config_path = pi.root / CONFIG_PATH
    config_path.write_text("\ufeffmodel = 'gone.tflite'\r\nchanges = true # mine\n[sounds.loud]")
    pi.run_script(f"{APPLY_CONFIG_COMMAND} --model my*.tflite && rm -f my*.tflite", user="pi")
    assert "changes = true # mine\n" in config_path.read_text()
    # Later tests append top-level keys, which would fall inside the table.
    config_path.write_text(config_path.read_text().replace("[sounds.loud]", ""))
    original_state = capture_state(pi)

    edit_checkout(pi, "pyproject.toml", '\nversion = "', '\nversion = "99.')
    pi.run_script(INSTALL_COMMAND, user="pi")

    assert "99." in pi.get_output("edge-asc --version")
    upgraded_state = capture_state(pi)
    assert upgraded_state.file_digests == original_state.file_digests
    assert upgraded_state.pid != original_state.pid


def test_sandboxed_service_opens_late_microphone_and_publishes_over_tls(pi, tmp_path):
    config_path = pi.root / CONFIG_PATH
    original_config = config_path.read_text()
    with Mosquitto(tmp_path) as broker:
        subscriber = broker.create_subscriber()
        shutil.copy(broker.ca_path, config_path.parent)
        config_path.write_text(
            f"{original_config}device = 'fakemic'\nmqtt = '{broker.tls_url}'\n"
            f"mqtt_password = '{PASSWORD}'\nmqtt_ca = 'ca.crt'\n"
        )
        assert PASSWORD not in pi.run_script(APPLY_CONFIG_COMMAND, user="pi").stdout
        subscriber.wait_for_availability("offline")

        noise = np.random.default_rng(0).normal(0, 0.03, (60 * 48_000, 2))
        noise.astype(np.float32).tofile(pi.root / "srv/noise.raw")
        (pi.root / "etc/asound.conf").write_text(FAKE_MICROPHONE_CONFIG)
        wait_until(lambda: any(state["scene"] != "silence" for state in subscriber.get_states()))
        assert '"own_' in subscriber.get_payloads("/scene/config")[0]
        assert pi.get_service_property("NRestarts") == "0"

        (pi.root / "etc/asound.conf").unlink()
        config_path.write_text(original_config)
        pi.run_script(APPLY_CONFIG_COMMAND, user="pi")
        subscriber.wait_for_availability("offline")
    assert PASSWORD not in pi.get_output("journalctl -u edge-asc -o cat | tail -n 200")


def test_sandboxed_services_enroll_write_logs_and_open_camera(pi, camera, tmp_path):
    """The main service reads a named pipe, and the service `porch` reads the camera."""
    config_path = pi.root / CONFIG_PATH
    porch_config_path = pi.root / "etc/edge-asc/sources/porch.toml"
    original_config = config_path.read_text()
    pi.run_script("mkfifo -m 666 /srv/audio.pipe")
    # A writer that stays open keeps the reader from seeing end-of-file between clips.
    pi.run_script("systemd-run --unit pipe-writer sh -c 'exec sleep infinity 3<>/srv/audio.pipe'")
    with Mosquitto(tmp_path) as broker:
        subscriber = broker.create_subscriber()
        common_keys = f"rate = 16000\nlog = 'history.log'\nmqtt = '{broker.url}'\n"
        pipe_keys = "input = '/srv/audio.pipe'\nlearn = 'places.tflite'\n"
        camera_keys = f"input = '{camera.url}'\ninput_password = '{CAMERA_PASSWORD}'\n"
        config_path.write_text(original_config + common_keys + pipe_keys)
        porch_config_path.write_text(common_keys + camera_keys)
        pi.run_script(APPLY_CONFIG_COMMAND, user="pi")
        assert pi.get_output("stat -c '%G %a' /etc/edge-asc/sources/porch.toml") == "edge-asc 640"
        wait_until(subscriber.get_states)  # from the camera, since the pipe is idle
        wait_until(lambda: '"name": "porch"' in "".join(subscriber.get_payloads("/scene/config")))

        # An enrollment, and the undoing of another, persist across a restart.
        play_scene_into_pipe(pi, "chirps", seconds=40, seed=0)
        assert "sudo" in pi.run_script("edge-asc label aviary", user="pi", check=False).stdout
        assert "aviary" in pi.run_script("sudo edge-asc label aviary", user="pi").stdout
        play_scene_into_pipe(pi, "ticks", seconds=40, seed=0)
        pi.run_script("sudo edge-asc label mistake && sudo edge-asc label --undo", user="pi")
        pi.run_script("systemctl restart edge-asc")
        play_scene_into_pipe(pi, "chirps", seconds=30, seed=1)
        subscriber.wait_for_scene("aviary")
        assert "mistake" not in subscriber.get_payloads("/scene/config")[-1]
        pi.run_script("sudo edge-asc label --forget aviary", user="pi")

        assert pi.get_output("systemctl show --value -p NRestarts edge-asc@porch") == "0"
        pi.run_script("systemctl restart edge-asc@porch")  # flushes the log's open entry
        assert "hunter2" not in pi.get_output("journalctl -u edge-asc@porch -o cat")
        for log_name in ("history.log", "porch/history.log"):
            plot_command = f"sudo edge-asc history /var/lib/edge-asc/{log_name} -o day.png"
            pi.run_script(f"{plot_command} && rm day.png", user="pi")
        assert pi.get_output("systemd-analyze verify edge-asc@porch.service") == ""

        # Deleting a source's config stops and disables its service.
        porch_config_path.unlink()
        config_path.write_text(original_config)
        pi.run_script(f"{APPLY_CONFIG_COMMAND} && sudo systemctl stop pipe-writer", user="pi")
    states = pi.get_output("systemctl show --value -p ActiveState,UnitFileState edge-asc@porch")
    assert states.split() == ["inactive", "disabled"]


def test_damaged_model_leaves_installation_unchanged(pi, relabelled_model_path):
    original_state = capture_state(pi)
    (pi.root / "home/pi/truncated.tflite").write_bytes(relabelled_model_path.read_bytes()[:-1000])
    command = f"{APPLY_CONFIG_COMMAND} --model truncated.tflite"
    result = pi.run_script(command, user="pi", check=False)
    assert result.returncode == 1
    assert "damaged" in result.stdout
    assert capture_state(pi) == original_state


def test_upgrade_that_cannot_run_model_never_stops_service(pi):
    original_state = capture_state(pi)
    edit_checkout(pi, "edge_asc/model/runners.py", ".invoke()", ".broken()")
    assert pi.run_script(INSTALL_COMMAND, user="pi", check=False).returncode == 1
    edit_checkout(pi, "edge_asc/model/runners.py", ".broken()", ".invoke()")
    assert capture_state(pi) == original_state


def test_upgrade_that_cannot_start_is_rolled_back(pi, relabelled_model_path):
    original_state = capture_state(pi)
    shutil.copy(relabelled_model_path, pi.root / "home/pi/next.tflite")
    edit_checkout(pi, "firmware_host/edge-asc.service", "--wait", "--no-such-option")

    result = pi.run_script(f"{INSTALL_COMMAND} --model next.tflite", user="pi", check=False)

    assert result.returncode == 1
    assert "--no-such-option" in result.stdout
    restored_state = capture_state(pi)
    assert restored_state == replace(original_state, pid=restored_state.pid)


def test_interrupted_upgrade_leaves_installation_unchanged(pi):
    original_state = capture_state(pi)
    result = pi.run_script(f"sudo timeout --signal HUP 2 {INSTALLER}", user="pi", check=False)
    assert result.returncode == 124  # timeout's status for a command that it signalled
    assert "Installing edge-asc" in result.stdout
    assert capture_state(pi) == original_state


def test_watchdog_restarts_hung_service(pi):
    hung_pid = pi.get_service_property("MainPID")
    pi.run_script(f"kill -STOP {hung_pid}")
    wait_for_service_property(
        pi, "MainPID", lambda pid: pid not in (hung_pid, "0"), timeout_seconds=180
    )
    wait_for_service_property(pi, "ActiveState", lambda state: state == "active")


def test_user_unit_starts_with_commands_from_manual(pi):
    manual = (CHECKOUT / "docs/raspberry-pi.md").read_text()
    desktop_section = manual.split("## On a desktop")[1]
    manual_commands = desktop_section.split("```")[1].removeprefix("sh")
    pi.run_script("apt-get -qq install --no-install-recommends libpam-systemd dbus-user-session")
    pi.run_script("loginctl enable-linger pi && systemctl start user@$(id -u pi)")
    preamble = "set -e; export XDG_RUNTIME_DIR=/run/user/$UID"

    pi.run_script(f"{preamble}{manual_commands}systemctl --user is-active edge-asc", user="pi")

    restore_command = f"systemctl --user disable --now edge-asc && {APPLY_CONFIG_COMMAND}"
    pi.run_script(f"{preamble}; {restore_command}", user="pi")


def test_uninstall_keeps_only_config_and_state_directories(pi):
    original_config = (pi.root / CONFIG_PATH).read_text()
    # The second run checks that uninstalling is idempotent.
    pi.run_script(f"{APPLY_CONFIG_COMMAND} --uninstall && {INSTALL_COMMAND} --uninstall", user="pi")
    assert pi.get_service_property("LoadState") == "not-found"
    assert pi.get_service_property("MainPID") == "0"
    assert pi.get_output("find /etc /opt /usr /var/tmp -name '*edge?asc*'") == "/etc/edge-asc"
    assert pi.get_output("grep edge-asc /etc/passwd /etc/group; find /etc /var -nogroup") == ""
    assert (pi.root / "var/lib/edge-asc/places.tflite").is_file()
    assert (pi.root / CONFIG_PATH).read_text() == original_config


def test_install_rejects_real_32_bit_userland_on_64_bit_kernel(tmp_path):
    nspawn = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--pipe", "--read-only"]
    rootfs = prepare_rootfs("bookworm", "i386")
    checkout_mount = f"--bind-ro={copy_checkout(tmp_path / 'checkout')}:/mnt"
    script = "uname -m; /mnt/firmware_host/install.sh 2>&1"
    command = [*nspawn, "--directory", rootfs, checkout_mount, "sh", "-c", script]

    result = subprocess.run(command, capture_output=True, text=True)

    kernel_architecture, message = result.stdout.splitlines()
    assert result.returncode == 1
    assert kernel_architecture == "x86_64"
    assert "32-bit" in message
