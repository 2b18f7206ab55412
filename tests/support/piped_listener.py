"""A `listen` process that reads synthetic audio from a pipe, as fast as the test writes it."""

import json
import subprocess

from tests.support.processes import RunningCommand, wait_until
from tests.support.scenes import RATE, generate_scene
from tests.support.signals import encode_pcm

_SEGMENT_SECONDS = 2


class PipedListener(RunningCommand):
    """Runs `listen --json` on raw PCM from standard input, with any further `options`."""

    def __init__(self, *options, **process_options):
        input_options = ("--input", "-", "--rate", RATE)
        super().__init__(
            "listen", *input_options, "--json", *options, stdin=subprocess.PIPE, **process_options
        )
        self._played_seconds = 0

    def write_samples(self, samples):
        """Send samples without waiting for their decisions."""
        self.process.stdin.write(encode_pcm(samples))
        self.process.stdin.flush()

    def play_samples(self, samples):
        """Send samples, wait for their decisions, and return the last decision's scene."""
        self._played_seconds += len(samples) // RATE
        self.write_samples(samples)
        expected_count = self._played_seconds // _SEGMENT_SECONDS - 1
        wait_until(lambda: len(self.stdout_lines) >= expected_count)
        return json.loads(self.stdout_lines[-1])["scene"]

    def play_scene(self, name, seconds=32):
        """Play new audio of a synthetic scene, and return the last decision's scene."""
        return self.play_samples(generate_scene(name, seconds, self._played_seconds + seconds))
