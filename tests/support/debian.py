"""Clean Debian root file systems, and containers that boot them with systemd. Requires root."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import wait_until

SUITES = ["bookworm", "trixie"]
ROOTFS_CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "edge-asc-roots"
_HOST_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_CONTAINER_CA_BUNDLE = "/etc/host-certificates.crt"


def prepare_rootfs(suite, architecture="amd64"):
    """Return a cached root file system that can boot and use sudo, with no Python or PortAudio."""
    cache = ROOTFS_CACHE_DIRECTORY
    cache.mkdir(mode=0o700, exist_ok=True)
    assert cache.lstat().st_uid == os.geteuid() == 0, f"run as root, who must own {cache}"
    rootfs = cache / f"{suite}-{architecture}"
    if not rootfs.exists():
        partial_rootfs = rootfs.with_suffix(".part")
        shutil.rmtree(partial_rootfs, ignore_errors=True)
        options = [
            "--variant=minbase",
            f"--arch={architecture}",
            "--include=systemd-sysv,dbus,ca-certificates,sudo",
        ]
        # In its own mount namespace, a killed debootstrap leaves no /proc or /dev mounted.
        command = ["unshare", "--mount", "debootstrap", *options, suite, partial_rootfs]
        subprocess.run(command, check=True)
        partial_rootfs.rename(rootfs)
    return rootfs


class Container:
    """A booted container.

    Attributes:
        root: The host's path to the container's root file system.
    """

    def __init__(self, root, init_pid):
        self.root = root
        self._init_pid = init_pid

    def run_script(self, script, user="root", check=True):
        """Run `script` in a login shell, and return the result with stderr merged into stdout."""
        nsenter = ["nsenter", "--all", "--target", str(self._init_pid)]
        result = subprocess.run(
            [*nsenter, "/usr/sbin/runuser", "--login", user, "--command", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"PATH": os.defpath},
        )
        print(f"$ {script}\n{result.stdout}")
        if check:
            assert result.returncode == 0, result.stdout
        return result

    def get_output(self, script):
        """Run `script` as root, and return its stripped output."""
        return self.run_script(script).stdout.strip()

    def get_service_property(self, name):
        """Return a systemd property of edge-asc.service, such as "MainPID"."""
        return self.get_output(f"systemctl show --value --property {name} edge-asc")


@contextmanager
def boot_container(suite, root, *nspawn_options):
    """Boot a temporary copy of a clean Debian, which shares the host's network.

    Args:
        suite: The Debian release.
        root: The directory to create for the copy. Its name is the container's hostname.
        *nspawn_options: Additional options of systemd-nspawn, such as bind mounts.

    Yields:
        The `Container`. It has a user `pi`, who can use sudo without a password.
    """
    subprocess.run(["cp", "--archive", prepare_rootfs(suite), root], check=True)
    _configure_rootfs(root)
    options = ["--boot", "--quiet", "--register=no", "--keep-unit", "--console=passive"]
    nspawn = subprocess.Popen(
        ["systemd-nspawn", *options, "--link-journal=no", "--directory", root, *nspawn_options],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    try:
        container = Container(root, wait_until(lambda: _find_init_pid(nspawn)))
        container.run_script(
            "systemctl is-system-running --wait; useradd -m -s /bin/bash -p '*' pi"
        )
        yield container
        container.run_script("journalctl --unit edge-asc --lines 100")
    finally:
        nspawn.terminate()
        nspawn.wait()
        shutil.rmtree(root)


def _configure_rootfs(root):
    # pip and uv must trust whatever the host needs to reach PyPI, such as a proxy's certificate.
    shutil.copy(_HOST_CA_BUNDLE, root / _CONTAINER_CA_BUNDLE.lstrip("/"))
    (root / "etc/pip.conf").write_text(f"[global]\ncert = {_CONTAINER_CA_BUNDLE}\n")
    (root / "etc/profile.d/ca.sh").write_text(f"export SSL_CERT_FILE={_CONTAINER_CA_BUNDLE}\n")
    (root / "etc/hosts").write_text(f"127.0.0.1 localhost {root.name}\n")
    (root / "etc/hostname").write_text(root.name)
    (root / "etc/sudoers.d/pi").write_text("pi ALL=(ALL) NOPASSWD: ALL\n")


def _find_init_pid(nspawn):
    """Return the host's PID of the container's systemd, or None until that accepts commands."""
    assert nspawn.poll() is None, "systemd-nspawn could not boot"
    child_pids = Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().strip()
    if child_pids.isdigit() and Path(f"/proc/{child_pids}/root/run/systemd/private").exists():
        return int(child_pids)
    return None
