"""Starts and stops the GStreamer RTSP server of `rtsp_server.py` as a subprocess."""

import socket
import subprocess
from pathlib import Path

CAMERA_PASSWORD = "hunter2 #/?@:%"

_SYSTEM_PYTHON = "/usr/bin/python3"  # Debian installs the GStreamer bindings for this one only.
_SERVER_SCRIPT = Path(__file__).with_name("rtsp_server.py")


def is_rtsp_server_installed():
    """Return whether the system's Python can import GStreamer's RTSP server."""
    script = "import gi; gi.require_version('GstRtspServer', '1.0')"
    if not Path(_SYSTEM_PYTHON).exists():
        return False
    return subprocess.run([_SYSTEM_PYTHON, "-c", script], capture_output=True).returncode == 0


class RtspCamera:
    """A camera on a free loopback port, which it keeps across restarts."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self.port = probe_socket.getsockname()[1]
        self.url = f"rtsp://admin@127.0.0.1:{self.port}/live"

    def start(self):
        """Start the server, and wait until it accepts connections."""
        command = [_SYSTEM_PYTHON, _SERVER_SCRIPT, str(self.port), CAMERA_PASSWORD]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline() == "ready\n"

    def stop(self):
        """Kill the server, and return the paths of the tracks that clients set up."""
        self.process.kill()
        if self.process.stdout.closed:
            return []
        stdout, _ = self.process.communicate()
        return stdout.split()
