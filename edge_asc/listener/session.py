"""Assembles a listener from its settings, and runs it.

The module of an optional part is imported only if the settings enable that part.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from edge_asc.audio.sources.events import AudioSource
from edge_asc.audio.sources.microphone import Microphone
from edge_asc.config.settings import ModelSettings, OutputSettings, Settings, SourceSettings
from edge_asc.inference.classifier import Classifier
from edge_asc.inference.self_test import run_self_test
from edge_asc.inference.smoothing import get_ring_buffer_length
from edge_asc.listener.loop import Listener
from edge_asc.listener.schedule import (
    read_one_window,
    read_windows_by_reopening,
    read_windows_by_skipping,
)
from edge_asc.model.metadata import Metadata
from edge_asc.sinks.base import ListenerEvent, Sink
from edge_asc.sinks.lines import LineSink
from edge_asc.sinks.messages import RateLimitFilter, StatusLogSink, attach_log_handler
from edge_asc.utils.errors import EdgeAscError, log_warning

if TYPE_CHECKING:
    from edge_asc.enrollment.live import LiveEnroller
    from edge_asc.enrollment.reloader import ModelReloader
    from edge_asc.listener.pause import PauseState
    from edge_asc.sinks.mqtt.sink import MqttSink


def run_listener(settings: Settings, microphone: Microphone) -> None:
    """Make decisions until the source ends, and send them to the configured outputs.

    Args:
        settings: The listener's settings.
        microphone: The source, unless `settings` selects an input or the demo.

    Raises:
        EdgeAscError: If a setting is invalid, or the source fails and is not waited for.
    """
    classifier = settings.model.load_classifier()
    microphone.preferred_rate = classifier.metadata.frontend.sample_rate
    source = settings.source
    schedule = settings.schedule
    with ExitStack() as stack:
        console_sinks = [
            stack.enter_context(sink)
            for sink in _create_console_sinks(settings, classifier.metadata)
        ]
        enroller = _start_enroller(settings.model, classifier, bool(schedule.period_seconds), stack)
        reloader = enroller.reloader if enroller else _create_reloader(settings.model, classifier)
        wake_event = enroller.wake_event if enroller else Event()
        mqtt_sink = _create_mqtt_sink(settings, classifier.metadata, enroller, reloader)
        pause_state = None
        if mqtt_sink and source.is_live:
            pause_state = _add_pause_switch(mqtt_sink, schedule.once, wake_event)
        other_sinks = [
            stack.enter_context(sink) for sink in _create_sinks(settings, classifier, mqtt_sink)
        ]
        listener = Listener(
            classifier=classifier,
            # The console is last, because standard output blocks when its reader stops reading.
            sinks=[*other_sinks, *console_sinks],
            channel=source.channel,
            strict=not source.is_live or (schedule.once and not source.wait),
            windowed=schedule.is_windowed,
            enroller=enroller,
            reloader=reloader,
            smoothing=settings.model.smoothing,
        )
        window_seconds = _get_window_seconds(classifier.metadata)
        listener.run(
            _open_scheduled_source(settings, microphone, window_seconds, wake_event, pause_state)
        )


def _get_window_seconds(metadata: Metadata) -> float:
    """Return the duration of the audio on which a live scene decision is based."""
    return get_ring_buffer_length(metadata) * metadata.segment_seconds


def _uses_live_view(settings: Settings) -> bool:
    """Return whether stdout is a capable terminal, and no option asks for lines of output."""
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    outputs = settings.outputs
    needs_lines = outputs.as_json or outputs.changes_only or settings.schedule.is_windowed
    return is_terminal and not needs_lines


def _open_source(
    source: SourceSettings, microphone: Microphone, paced: bool, pause_state: "PauseState | None"
) -> AudioSource:
    """Open the audio source. With `pause_state`, it delivers no audio while paused."""
    if pause_state is None:
        return source.open_source(paced, microphone)
    from edge_asc.listener.pause import close_while_paused, discard_while_paused

    if not source.can_reopen:
        return discard_while_paused(source.open_source(paced, microphone), pause_state)
    # After a pause, an unavailable source is waited for, and is no longer an error.
    reopen_source = partial(replace(source, wait=True).open_source, paced, microphone)
    return close_while_paused(source.open_source(paced, microphone), reopen_source, pause_state)


def _open_scheduled_source(
    settings: Settings,
    microphone: Microphone,
    window_seconds: float,
    wake_event: Event,
    pause_state: "PauseState | None",
) -> Iterator[ListenerEvent]:
    """Open the source, limited to the windows of `--once` or `--every` if either is given.

    This also sets `microphone.batched`.
    """
    uses_live_view = _uses_live_view(settings)
    period_seconds = settings.schedule.period_seconds
    microphone.batched = not (uses_live_view or settings.schedule.is_windowed)
    source = _open_source(settings.source, microphone, uses_live_view, pause_state)
    if settings.schedule.once:
        return read_one_window(source, window_seconds)
    if not period_seconds:
        return source
    if period_seconds < window_seconds:
        log_warning(f"A decision takes {window_seconds:g} s, so they come no more often than that")
    if not settings.source.can_reopen:
        return read_windows_by_skipping(source, window_seconds, period_seconds, wake_event)
    # After the first window, an unavailable source is waited for, and is no longer an error.
    waiting_source = replace(settings.source, wait=True)
    reopen_source = partial(_open_source, waiting_source, microphone, uses_live_view, pause_state)
    return read_windows_by_reopening(
        source, reopen_source, window_seconds, period_seconds, wake_event
    )


def _create_console_sinks(settings: Settings, metadata: Metadata) -> list[Sink]:
    """Create the sinks for standard output and standard error, and route log messages there."""
    if _uses_live_view(settings):
        from edge_asc.sinks.view import LiveView

        view = LiveView(sys.stdout, metadata)
        attach_log_handler(view)
        return [view]
    handler = logging.StreamHandler()
    handler.addFilter(RateLimitFilter())
    attach_log_handler(handler)
    is_single_record = settings.schedule.once and settings.outputs.as_json
    line_sink = LineSink(
        sys.stdout,
        as_json=settings.outputs.as_json,
        # `--once --json` prints exactly one line, with no second one for the end of its events.
        changes_only=settings.outputs.changes_only and not is_single_record,
        is_live=settings.source.is_live,
        synthetic=settings.source.demo,
    )
    if settings.source.is_live or settings.source.demo:
        return [StatusLogSink(), line_sink]
    return [line_sink]


def _start_enroller(
    model: ModelSettings, classifier: Classifier, is_scheduled: bool, stack: ExitStack
) -> "LiveEnroller | None":
    """With `--learn`, return an enroller that serves requests until `stack` closes, else None.

    The model file is created if it does not exist.
    """
    if not model.learn_path:
        return None
    from edge_asc.enrollment.ipc import RequestServer
    from edge_asc.enrollment.live import LiveEnroller
    from edge_asc.enrollment.updates import initialize_model_file

    base_path = model.model_paths[0] if model.model_paths else None
    if base_path and model.learn_path.exists():
        log_warning(f"Using {model.learn_path}, and not --model, which only starts a new file")
    initialize_model_file(model.learn_path, base_path)
    enroller = LiveEnroller(model.learn_path, classifier, model.load_classifier, is_scheduled)
    stack.enter_context(RequestServer(model.learn_path, enroller.handle_request))
    return enroller


def _create_reloader(model: ModelSettings, classifier: Classifier) -> "ModelReloader | None":
    """Return a watcher of the `--model` files, or None unless they are all regular files."""
    if not model.model_paths or not all(path.is_file() for path in model.model_paths):
        return None
    from edge_asc.enrollment.reloader import ModelReloader

    return ModelReloader(model.model_paths, classifier, model.load_classifier)


def _create_sinks(
    settings: Settings, classifier: Classifier, mqtt_sink: Sink | None
) -> Iterator[Sink]:
    """Yield the enabled sinks other than the console's: hooks, log, MQTT and systemd."""
    metadata = classifier.metadata
    yield from _create_hooks(settings.outputs, _uses_live_view(settings), settings.source.demo)
    if settings.outputs.log_path:
        from edge_asc.sinks.log import LogSink
        from edge_asc.sinks.log_file import LogFile

        decision_seconds = metadata.segment_seconds
        if settings.schedule.is_windowed:
            decision_seconds = _get_window_seconds(metadata)
        yield LogSink(LogFile(settings.outputs.log_path).append, decision_seconds)
    if mqtt_sink:
        yield mqtt_sink
    notify_address = os.environ.get("NOTIFY_SOCKET")
    if notify_address:
        from edge_asc.sinks.systemd import SystemdSink

        # The service may report READY before any audio has been through the model.
        run_self_test(classifier)
        yield SystemdSink(notify_address)


def _create_hooks(outputs: OutputSettings, discard_output: bool, synthetic: bool) -> Iterator[Sink]:
    if not (outputs.scene_command or outputs.sound_command):
        return
    from edge_asc.sinks.hook import SceneHook, SoundHook

    command_output = None if discard_output else sys.stderr
    if outputs.scene_command:
        yield SceneHook(outputs.scene_command, command_output, synthetic)
    if outputs.sound_command:
        yield SoundHook(outputs.sound_command, command_output, synthetic)


def _create_mqtt_sink(
    settings: Settings,
    metadata: Metadata,
    enroller: "LiveEnroller | None",
    reloader: "ModelReloader | None",
) -> "MqttSink | None":
    """Return the sink, wired to `reloader` and `enroller`, or None if MQTT is disabled."""
    broker = settings.mqtt.create_broker()
    if broker is None:
        return None
    from edge_asc.sinks.mqtt.identity import Identity
    from edge_asc.sinks.mqtt.sink import MqttSink

    sink = MqttSink(
        broker,
        Identity(settings.mqtt.device_name, settings.source.demo),
        metadata,
        period_seconds=settings.schedule.period_seconds or 0,
        accepts_commands=enroller is not None,
        overrides=settings.model.sound_overrides,
    )
    if reloader:
        reloader.observers.append(sink.announce_model)
    if enroller:
        from edge_asc.sinks.mqtt.controls import TeachingControls

        TeachingControls(sink, enroller)  # registers its handlers with both
    return sink


def _add_pause_switch(sink: "MqttSink", is_once: bool, wake_event: Event) -> "PauseState":
    """Add the Listening switch to `sink`, and return the state that it controls.

    Raises:
        EdgeAscError: If listening is paused and `is_once` is set.
    """
    from edge_asc.listener.pause import PauseState, get_pause_marker_path
    from edge_asc.sinks.mqtt.switch import add_listening_switch

    state = PauseState(get_pause_marker_path(sink.identity.id), wake_event)
    if state.is_paused and is_once:
        raise EdgeAscError("listening is paused", f"delete {state.marker_path} to resume it")
    add_listening_switch(sink, state.is_paused, state.set_paused)
    return state
