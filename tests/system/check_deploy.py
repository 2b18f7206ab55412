"""Checks bundle.sh and deploy.sh against an sshd on loopback, in a clean Debian without PyPI."""

import os
import pty
import subprocess

import pytest

from tests.support.checkout import CHECKOUT
from tests.support.debian import SUITES, boot_container
from tests.support.mosquitto import find_free_port, is_port_open
from tests.support.processes import wait_until

SUDO_PASSWORD = "raspberry"


@pytest.fixture(scope="module")
def bundle_path(build_bundle, relabelled_model_path):
    return build_bundle("--machine", "x86_64", "--model", relabelled_model_path)


@pytest.fixture(params=SUITES)
def pi(request, tmp_path):
    """A container whose pip has no package index."""
    with boot_container(request.param, tmp_path / "pi") as container:
        (container.root / "etc/pip.conf").write_text("[global]\nindex-url = file:///nonexistent\n")
        yield container


@pytest.fixture
def ssh_options(pi, tmp_path):
    """Starts an sshd in the container, and returns the options with which ssh logs in to it."""
    port = find_free_port()
    key_path = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key_path], check=True)

    # Written before the server is installed, so that it never listens on another address.
    sshd_config_path = pi.root / "etc/ssh/sshd_config.d/check.conf"
    sshd_config_path.parent.mkdir(parents=True)
    sshd_config_path.write_text(f"ListenAddress 127.0.0.1:{port}\n")
    pi.run_script(
        "apt-get -qq update && apt-get -qq install --no-install-recommends openssh-server"
    )
    public_key = key_path.with_suffix(".pub").read_text().strip()
    pi.run_script(f"mkdir .ssh && echo '{public_key}' > .ssh/authorized_keys", user="pi")

    host_key = (pi.root / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
    known_hosts_path = tmp_path / "known_hosts"
    known_hosts_path.write_text(f"[127.0.0.1]:{port} {host_key}")
    wait_until(lambda: is_port_open(port))
    return ["-p", str(port), "-i", key_path, "-o", f"UserKnownHostsFile={known_hosts_path}"]


def run_with_sudo_prompt(command):
    """Run `command` on a pseudo-terminal, answer sudo's prompt, and return the exit status."""
    controller_fd, terminal_fd = pty.openpty()
    with subprocess.Popen(command, stdin=terminal_fd, stdout=subprocess.PIPE) as process:
        output = b""
        while b"password for" not in output:
            chunk = process.stdout.read1()
            assert chunk, f"sudo did not prompt for a password: {output}"
            output += chunk
        os.write(controller_fd, f"{SUDO_PASSWORD}\n".encode())
        print(process.stdout.read().decode())
    os.close(controller_fd)
    os.close(terminal_fd)
    return process.returncode


def test_deploy_installs_upgrades_and_rejects_invalid_config(
    pi, ssh_options, bundle_path, relabelled_model_path
):
    script_path = CHECKOUT / "firmware_host/deploy.sh"
    command = [script_path, "--bundle", bundle_path, "pi@127.0.0.1", *ssh_options]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
    first_pid = pi.get_service_property("MainPID")

    # The upgrade, for which sudo asks for a password.
    pi.run_script(f"echo pi:{SUDO_PASSWORD} | chpasswd")
    pi.run_script("echo 'pi ALL=(ALL) ALL' > /etc/sudoers.d/pi")
    assert run_with_sudo_prompt(command) == 0
    assert pi.get_service_property("MainPID") not in (first_pid, "0")
    (installed_model,) = pi.root.glob("etc/edge-asc/models/*")
    assert installed_model.read_bytes() == relabelled_model_path.read_bytes()
    assert (pi.root / "etc/edge-asc/config.toml").read_text().count(installed_model.name) == 1
    assert not list(pi.root.glob("var/tmp/edge-asc-*"))

    pi.run_script("echo 'no_such_option = 1' >> /etc/edge-asc/config.toml")
    assert run_with_sudo_prompt(command) == 1
    assert pi.get_service_property("ActiveState") == "active"
    assert not list(pi.root.glob("var/tmp/edge-asc-*"))
