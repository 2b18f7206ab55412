"""A private PipeWire server, as on a desktop Pi, with the same null sink as `PulseRig`."""

import subprocess
from pathlib import Path

from benchmarks.timing.pulse_rig import PulseRig
from tests.support.processes import wait_until

# Keeps WirePlumber away from real devices and D-Bus. Two files are for 0.4, the last for 0.5.
WIREPLUMBER_CONFIG_FILES = {
    "main.lua.d/90-enable-all.lua": 'load_module("metadata") device_defaults.enable()',
    "bluetooth.lua.d/90-enable-all.lua": "",
    "wireplumber.conf.d/no-hardware.conf": "wireplumber.profiles.main = { hardware.audio = "
    "disabled, hardware.bluetooth = disabled, hardware.video-capture = disabled }",
}


class PipeWireRig(PulseRig):
    _daemons = ()

    def plug(self):
        home = Path(self.env["HOME"])
        for bus in ("SESSION", "SYSTEM"):
            self.env[f"DBUS_{bus}_BUS_ADDRESS"] = f"unix:path={home}/none"
        self.env["XDG_STATE_HOME"] = str(home)
        for name, text in WIREPLUMBER_CONFIG_FILES.items():
            path = home / ".config/wireplumber" / name
            path.parent.mkdir(parents=True)
            path.write_text(text)
        self._server = self._start_process("pipewire")
        wait_until((home / "pipewire-0").exists)
        self._daemons = [self._start_process("wireplumber"), self._start_process("pipewire-pulse")]
        load_sink = ["pactl", "load-module", *self._sink.split()[:4]]
        wait_until(lambda: self._start_process(*load_sink).wait() == 0)
        get_default_source = ["pactl", "get-default-source"]
        wait_until(lambda: b"room" in subprocess.check_output(get_default_source, env=self.env))

    def unplug(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        super().unplug()
