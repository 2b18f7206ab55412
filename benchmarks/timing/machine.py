"""Describe the hardware, software and load that a timing depends on."""

import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import distributions
from pathlib import Path

_LIBRARIES = ("numpy", "soxr", "ai-edge-litert")
_NOT_REPORTED = "not reported"
# The conditions in bits 0 to 3 of `vcgencmd get_throttled`, which are set while they are active.
_THROTTLING_CONDITIONS = (
    "under-voltage",
    "frequency capped",
    "throttled",
    "soft temperature limit",
)
_SINCE_BOOT_BIT_OFFSET = 16


def describe_machine() -> dict[str, str]:
    """Return text for the keys "cpu", "governor", "throttling", "load" and "software"."""
    core_count = len(os.sched_getaffinity(0))
    governor = _read_text_or_empty("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    return {
        "cpu": f"{_read_cpu_name()}, {platform.machine()}, {core_count} cores",
        "governor": governor or _NOT_REPORTED,
        "throttling": _read_throttling(),
        "load": f"{os.getloadavg()[0]:.1f}",
        "software": _describe_software(),
    }


def format_throttling_flags(flags: int) -> str:
    """Describe the bit mask that `vcgencmd get_throttled` reports on a Raspberry Pi."""
    descriptions = []
    for bit, condition in enumerate(_THROTTLING_CONDITIONS):
        if flags & (1 << bit):
            descriptions.append(f"{condition} now")
        elif flags & (1 << (bit + _SINCE_BOOT_BIT_OFFSET)):
            descriptions.append(f"{condition} since boot")
    return ", ".join(descriptions) or "none"


def _read_text_or_empty(path: str) -> str:
    """Return a file's text without surrounding NULs and newlines, or "" if it is unreadable."""
    return Path(path).read_text().strip("\0\n") if os.access(path, os.R_OK) else ""


def _read_cpu_name() -> str:
    """Return the board's name, or else the CPU's model name, or else "unknown"."""
    board_name = _read_text_or_empty("/proc/device-tree/model")
    match = re.search(r"model name\s*: (.+)", _read_text_or_empty("/proc/cpuinfo"))
    return board_name or (match[1] if match else "unknown")


def _read_throttling() -> str:
    """Describe a Raspberry Pi's throttling flags, or return `_NOT_REPORTED` without `vcgencmd`."""
    if not shutil.which("vcgencmd"):
        return _NOT_REPORTED
    process = subprocess.run(["vcgencmd", "get_throttled"], capture_output=True, text=True)
    match = re.search(r"throttled=(0x[0-9a-fA-F]+)", process.stdout)
    return format_throttling_flags(int(match[1], 16)) if match else _NOT_REPORTED


def _describe_software() -> str:
    """List the versions of Python and of the installed `_LIBRARIES`."""
    versions: set[str] = set()
    for name in _LIBRARIES:
        versions.update(f"{library.name} {library.version}" for library in distributions(name=name))
    return ", ".join([f"Python {platform.python_version()}", *sorted(versions)])
