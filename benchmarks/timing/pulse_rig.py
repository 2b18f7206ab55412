"""A real-time virtual microphone for tests and benchmarks: a private PulseAudio null sink.

Requires Debian's pulseaudio, pulseaudio-utils, libasound2-plugins and libportaudio2.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

_START_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.05


def is_rig_installed() -> bool:
    """Return True if the PulseAudio programs that `PulseRig` runs are on the PATH."""
    return all(shutil.which(program) for program in ("pulseaudio", "pactl", "paplay"))


class PulseRig:
    """A context manager that provides the virtual microphone.

    Attributes:
        env: Environment variables with which a process captures the sink through the real
            PortAudio and ALSA, and finds no other microphone.
        alsa_config: The ALSA configuration file that `env` names.
    """

    def __init__(
        self,
        sample_rate: int = 48_000,
        channel_count: int = 2,
        plugged: bool = True,
        low_latency: bool = True,
    ) -> None:
        """Configure the rig without starting it.

        Args:
            sample_rate: The sink's sample rate in Hz.
            channel_count: The sink's number of channels.
            plugged: Whether entering the context calls `plug`.
            low_latency: Whether played audio is delivered immediately. That wakes a listener
                more often than it requests, which nearly triples the CPU cost of capturing.
        """
        self._sink = (
            f"module-null-sink sink_name=room rate={sample_rate} channels={channel_count} "
            f"norewinds={int(low_latency)}"
        )
        self._plugged_at_start = plugged
        self._directory = tempfile.TemporaryDirectory(
            prefix="pulse-rig-", ignore_cleanup_errors=True
        )
        self._server: subprocess.Popen[bytes] | None = None
        self._player: subprocess.Popen[bytes] | None = None
        home = Path(self._directory.name)
        self.alsa_config = home / "alsa.conf"
        self.alsa_config.write_text("pcm.default { type pulse }\n")
        self.env = os.environ | {
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_RUNTIME_DIR": str(home),
            "PULSE_SERVER": f"unix:{home}/pulse/native",
            # The listener rejects a monitor source unless it is named explicitly.
            "PULSE_SOURCE": "room.monitor",
            "ALSA_CONFIG_PATH": str(self.alsa_config),
        }

    def __enter__(self) -> Self:
        if self._plugged_at_start:
            try:
                self.plug()
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.unplug()
        self._directory.cleanup()

    def plug(self) -> None:
        """Start the server, and wait until the microphone is its default source.

        Raises:
            RuntimeError: If the server exits or does not respond before the timeout.
        """
        self._server = self._start_process(
            "pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no",
            "--disable-shm", "-L", self._sink, "-L", "module-native-protocol-unix",
        )  # fmt: skip
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self._start_process("pactl", "set-default-source", "room.monitor").wait():
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PulseAudio did not start within {_START_TIMEOUT_SECONDS} s")
            time.sleep(_POLL_SECONDS)

    def unplug(self) -> None:
        """Kill the player and the server, so that the microphone disappears."""
        _kill_process(self._player)
        _kill_process(self._server)

    def stall(self) -> None:
        """Suspend the server, so that its clients get no audio, no replies and no error."""
        self._signal_server(signal.SIGSTOP)

    def resume(self) -> None:
        """Continue the server after `stall`."""
        self._signal_server(signal.SIGCONT)

    def play(self, wav_path: Path) -> subprocess.Popen[bytes]:
        """Start playing a file into the microphone, replacing any other, and return the player."""
        _kill_process(self._player)
        self._player = self._start_process("paplay", "-d", "room", str(wav_path))
        return self._player

    def _signal_server(self, signal_number: int) -> None:
        assert self._server, "the server is not running; call plug() first"
        self._server.send_signal(signal_number)

    def _start_process(self, *command: str) -> subprocess.Popen[bytes]:
        null = subprocess.DEVNULL
        return subprocess.Popen(command, env=self.env, stdin=null, stdout=null, stderr=null)


def _kill_process(process: subprocess.Popen[bytes] | None) -> None:
    if process:
        process.kill()
        process.wait()
