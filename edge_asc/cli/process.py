"""Signal handling, shutdown and restart of a process that handles audio."""

import faulthandler
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from edge_asc.cli import print_error
from edge_asc.utils.atomic import delete_temporary_files
from edge_asc.utils.errors import EdgeAscError
from edge_asc.utils.signals import STOP_SIGNALS

_SHUTDOWN_TIMEOUT_SECONDS = 5
_STDERR_DESCRIPTOR = 2


def mute_native_messages() -> None:
    """Redirect file descriptor 2 to /dev/null, and keep `sys.stderr` on a copy of the original.

    ALSA and PortAudio print errors at every device scan, and LiteRT prints a banner. sounddevice
    also redirects descriptor 2 while it initialises, so a hang there would hide all later messages.
    """
    sys.stderr = os.fdopen(
        os.dup(_STDERR_DESCRIPTOR),
        "w",
        buffering=1,
        encoding=sys.stderr.encoding,
        errors="backslashreplace",
    )
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
    faulthandler.enable(sys.stderr)  # so that a crash in a C library is still reported


def _disable_core_dumps() -> None:
    """Disable core dumps, which would store the last seconds of audio."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # Linux ignores RLIMIT_CORE when it pipes dumps to a program
        Path("/proc/self/coredump_filter").write_text("0")


def _exit_immediately(exit_status: int) -> NoReturn:
    """Delete unfinished output files, and exit without Python's teardown or flushing."""
    delete_temporary_files()  # another thread may be in the middle of a write
    os._exit(exit_status)


def _install_signal_handlers() -> None:
    """Handle the stop signals, except a SIGHUP that is ignored, as under nohup."""
    for signal_number in STOP_SIGNALS:
        is_ignored = signal.getsignal(signal_number) == signal.SIG_IGN
        if signal_number == signal.SIGHUP and is_ignored:
            continue  # started by nohup
        signal.signal(signal_number, _handle_stop_signal)


def _handle_stop_signal(_signal_number: int, _frame: object) -> None:
    """Raise KeyboardInterrupt, ignore further stop signals, and force an exit after a timeout."""
    # Later signals are ignored, so that files get closed. SIGALRM exits if the cleanup hangs.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    signal.signal(signal.SIGALRM, lambda *_: _exit_immediately(0))
    signal.alarm(_SHUTDOWN_TIMEOUT_SECONDS)
    raise KeyboardInterrupt


def _exit_on_unraisable_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Exit on a KeyboardInterrupt in a finalizer, such as one in an import. Python discards it."""
    if unraisable.exc_type is KeyboardInterrupt:
        _exit_immediately(0)
    sys.__unraisablehook__(unraisable)


@contextmanager
def manage_audio_process() -> Iterator[None]:
    """Run the block as the whole body of a command, and then exit the process.

    Ctrl-C, SIGTERM, SIGHUP and a closed pipe give exit status 0. An EdgeAscError or an OSError is
    printed as one line, and gives status 1. Core dumps and C libraries' messages are disabled.

    The exit skips Python's teardown, which could block forever on PortAudio's thread, or on a pipe
    whose reader has stopped reading.
    """
    exit_status = 0
    sys.unraisablehook = _exit_on_unraisable_interrupt
    try:
        _install_signal_handlers()
        _disable_core_dumps()
        mute_native_messages()
        yield
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except (EdgeAscError, OSError) as error:
        exit_status = 1
        with suppress(OSError):
            print_error(error)
    except ImportError:
        # A C module that is interrupted while it loads raises ImportError instead.
        is_shutting_down = signal.alarm(0) > 0
        if not is_shutting_down:
            raise
    _exit_immediately(exit_status)


def restart_process(extra_environment: dict[str, str]) -> NoReturn:
    """Execute this command again, with the same process ID, arguments and output streams.

    Args:
        extra_environment: Environment variables to add for the new process image.
    """
    delete_temporary_files()
    os.dup2(sys.stderr.fileno(), _STDERR_DESCRIPTOR)
    arguments = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, arguments, os.environ | extra_environment)
