"""Runs a `Listener` in the test's own process, on synthetic source events."""

from itertools import chain

import numpy as np

from edge_asc.audio.sources.events import AudioBlock, StreamStart
from edge_asc.listener.loop import Listener
from edge_asc.sinks.base import Sink
from tests.support.signals import RATE, create_pitch_classifier, generate_scene_audio

START_TIME = 1.8e9  # the Unix time at which synthetic sources start


class RecordingSink(Sink):
    """Records what the listener reports. Its times are in seconds from START_TIME.

    Attributes:
        decisions: Each decision.
        times: The time of each decision.
        states: The scene of each decision, interleaved with "waiting" for each wait.
        sound_changes: A (change, start time, duration) tuple for each start and end of a sound.
        end_reasons: The reason for each end of a sound.
    """

    def __init__(self):
        self.decisions = []
        self.times = []
        self.states = []
        self.sound_changes = []
        self.end_reasons = []

    def on_decision(self, decision, timestamp):
        self.decisions.append(decision)
        self.times.append(timestamp - START_TIME)
        self.states.append(decision.scene)

    def on_sound_event(self, event, decision, timestamp):
        """Record the change, with its event's start and duration in whole seconds."""
        start_seconds = round(timestamp - event.age - START_TIME)
        self.sound_changes.append((event.change, start_seconds, round(event.seconds)))
        if event.change == "off":
            self.end_reasons.append(event.end_reason)

    def on_waiting(self, reason):
        self.states.append("waiting")


def generate_scene_sequence(*parts):
    """Return the concatenated audio of (scene, seconds) pairs."""
    return np.concatenate([generate_scene_audio(scene, seconds) for scene, seconds in parts])


def generate_source_events(
    samples, start_seconds=0.0, block_length=RATE // 2, clock=lambda seconds: seconds
):
    """Yield a StreamStart, and then `samples` as AudioBlocks.

    Args:
        samples: Audio at RATE, of shape (samples,) or (samples, channels).
        start_seconds: The time of the first sample, from START_TIME.
        block_length: The samples in each block.
        clock: Maps a position in the audio to elapsed wall-clock time, both in seconds.
    """
    frames = samples.reshape(len(samples), -1)
    yield StreamStart("test", RATE, frames.shape[1])
    for offset in range(0, len(frames), block_length):
        block = frames[offset : offset + block_length]
        end_seconds = (offset + len(block)) / RATE
        yield AudioBlock(block, START_TIME + start_seconds + clock(end_seconds))


def record_listener(*event_sequences, classifier=None, **listener_options):
    """Run a listener, by default with the pitch classifier, and return its RecordingSink."""
    sink = RecordingSink()
    listener = Listener(classifier or create_pitch_classifier(), [sink], **listener_options)
    listener.run(chain(*event_sequences))
    return sink
