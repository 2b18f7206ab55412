"""Run Debian's 64-bit ARM Python under QEMU, emulating the CPU of a Raspberry Pi.

Requires Debian's qemu-user. Building a sysroot also requires debootstrap and root privileges.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing.environment import CACHE_ROOT

ARM_CACHE_DIRECTORY = CACHE_ROOT / "edge-asc-arm"

_ARMV8_FEATURES = "fp asimd evtstrm crc32 cpuid"
_ARMV8_2_FEATURES = (
    "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop "
    "asimddp"
)


class CpuInfo(NamedTuple):
    """The fields of /proc/cpuinfo that differ between cores."""

    part_number: str
    features: str


CORES = {
    "cortex-a53": CpuInfo("0xd03", _ARMV8_FEATURES),  # Pi 3 and Zero 2 W
    "cortex-a72": CpuInfo("0xd08", _ARMV8_FEATURES),  # Pi 4
    "cortex-a76": CpuInfo("0xd0b", _ARMV8_2_FEATURES),  # Pi 5
}


def prepare_sysroot(suite: str) -> Path:
    """Return a cached arm64 sysroot with Python, pip and PortAudio, building it if necessary.

    Args:
        suite: A Debian release, such as "bookworm".

    Raises:
        subprocess.CalledProcessError: If the build fails.
    """
    sysroot = ARM_CACHE_DIRECTORY / suite
    if sysroot.exists():
        return sysroot
    staging = ARM_CACHE_DIRECTORY / f"{suite}.part"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    options = ["--variant=minbase", "--foreign", "--arch=arm64"]
    packages = "--include=python3,python3-pip-whl,libportaudio2"
    # With a private mount namespace, a killed build leaves no /proc or /dev mounted in `staging`.
    bootstrap = ["unshare", "--mount", "debootstrap", *options, packages, suite, str(staging)]
    subprocess.run(bootstrap, stdout=subprocess.DEVNULL, check=True)
    for package in staging.glob("var/cache/apt/archives/*.deb"):
        archive = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
        subprocess.run(
            ["tar", "-x", "--keep-directory-symlink", "-C", staging], input=archive, check=True
        )
    # debootstrap may leave a symlink to the real /proc, whose cpuinfo describes the host CPU.
    proc_directory = staging / "proc"
    if proc_directory.is_symlink():
        proc_directory.unlink()
    proc_directory.mkdir(exist_ok=True)
    return staging.rename(sysroot)


def run_emulated_python(
    sysroot: Path, core: str, arguments: Sequence[object], environment: Mapping[str, object]
) -> str:
    """Run the sysroot's Python under QEMU.

    LiteRT selects its kernels from /proc/cpuinfo and crashes on that of an x86 CPU, so this
    overwrites the sysroot's copy. Concurrent calls must therefore not share a sysroot.

    Args:
        sysroot: A directory from `prepare_sysroot`.
        core: A key of `CORES`.
        arguments: Command-line arguments for the interpreter.
        environment: Environment variables. None are inherited from this process.

    Returns:
        The process's stdout.

    Raises:
        subprocess.CalledProcessError: If the process exits with a non-zero status.
    """
    (sysroot / "proc/cpuinfo").write_text(_format_cpuinfo(CORES[core]))
    python = ["qemu-aarch64", "-cpu", core, "-L", sysroot, sysroot / "usr/bin/python3", "-sP"]
    variables = {"PATH": os.defpath, "LC_ALL": "C.UTF-8", **environment}
    return subprocess.check_output(
        [str(argument) for argument in (*python, *arguments)],
        env={name: str(value) for name, value in variables.items()},
        text=True,
    )


def _format_cpuinfo(cpu: CpuInfo) -> str:
    return "".join(
        f"processor\t: {index}\nFeatures\t: {cpu.features}\nCPU implementer\t: 0x41\n"
        f"CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {cpu.part_number}\n"
        "CPU revision\t: 3\n\n"
        for index in range(os.cpu_count() or 1)
    )
