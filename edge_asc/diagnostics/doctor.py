"""The checks of `edge-asc doctor`: the installation, the model, MQTT and the audio source."""

import platform
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from edge_asc.audio.decoding.blocks import convert_to_float32
from edge_asc.audio.preprocessing import validate_channel
from edge_asc.audio.sources.devices import MicrophoneUnavailableError, get_service_hint
from edge_asc.audio.sources.events import AudioSource, SourceUnavailable, StreamStart
from edge_asc.audio.sources.portaudio import BackgroundCall, scan_input_devices
from edge_asc.config.settings import ModelSettings, MqttSettings, Settings, SourceSettings
from edge_asc.diagnostics.findings import Finding, diagnose_audio
from edge_asc.features.mel import compute_band_edges
from edge_asc.features.settings import FrontEndConfig
from edge_asc.inference.self_test import run_self_test
from edge_asc.utils.errors import EdgeAscError, TooShortError

_CAPTURE_SECONDS = 5.0  # This is long enough for a stuck driver's buffer to repeat.
_MIN_CAPTURE_SECONDS = 2.0


def run_checks(settings: Settings, check_audio: bool) -> Iterator[Finding]:
    """Run every check, and continue after a failure.

    Args:
        settings: The settings that `listen` would use.
        check_audio: Whether to capture and diagnose a few seconds from the audio source.

    Yields:
        Each finding as soon as it is known.
    """
    python = f"Python {platform.python_version()} on {platform.machine()}"
    yield Finding("ok", "install", f"edge-asc {version('edge-asc')}, {python}")
    can_capture = bool(settings.source.input)
    if not (settings.source.input or settings.source.demo):
        portaudio_finding = _check_portaudio()
        can_capture = portaudio_finding.status == "ok"
        yield portaudio_finding
    frontend = yield from _check_model(settings.model)
    yield from _check_mqtt(settings.mqtt)
    if check_audio and can_capture:
        yield from _check_source(replace(settings.source, wait=False), frontend)


def _check_portaudio() -> Finding:
    device_count = 0
    try:
        with suppress(MicrophoneUnavailableError):
            device_count = len(BackgroundCall(scan_input_devices).result())
    except EdgeAscError as error:
        return Finding("fail", "PortAudio", str(error))
    return Finding("ok", "PortAudio", f"loads; inputs: {device_count}")


def _check_model(settings: ModelSettings) -> Generator[Finding, None, FrontEndConfig | None]:
    """Yield the model's finding, and return its front end, or None if it cannot load."""
    frontend = None
    try:
        classifier = settings.load_classifier()
        frontend = classifier.metadata.frontend
        run_self_test(classifier)
    except EdgeAscError as error:
        yield Finding("fail", "model", str(error))
    else:
        name = ", ".join(str(path) for path in settings.model_paths) or "bundled"
        yield Finding("ok", "model", f"{name}: {len(classifier.labels)} scenes, inference works")
    return frontend


def _check_mqtt(settings: MqttSettings) -> Iterator[Finding]:
    """Yield a finding on the MQTT settings without connecting, or nothing if MQTT is disabled."""
    try:
        broker = settings.create_broker()
        if broker:
            broker.create_client("doctor")  # This loads the certificates, and does not connect.
            yield Finding("ok", "MQTT", "the settings are usable; the broker was not contacted")
    except EdgeAscError as error:
        yield Finding("fail", "MQTT", str(error))


def _check_source(settings: SourceSettings, frontend: FrontEndConfig | None) -> Iterator[Finding]:
    """Capture a few seconds from the source, and yield findings on the source and its signal."""
    subject = "input" if settings.input else "microphone"
    model_bandwidth_hz = compute_band_edges(frontend)[-1] if frontend else 0.0
    try:
        microphone = settings.create_microphone()
        microphone.preferred_rate = frontend.sample_rate if frontend else None
        with closing(settings.open_source(microphone=microphone)) as source:
            stream, samples = _capture_sample(source)
        origin = f", from {microphone.server_input}" if microphone.server_input else ""
        yield Finding("ok", subject, f"{stream}{origin}")
        service_hint = None if settings.input else get_service_hint()
        if service_hint:
            yield Finding("warn", subject, f"this may not be the one that you mean: {service_hint}")
        validate_channel(settings.channel, stream.channels)
        yield from diagnose_audio(samples, stream.rate, model_bandwidth_hz, settings.channel)
    except EdgeAscError as error:
        yield Finding("fail", subject, str(error))


def _capture_sample(source: AudioSource) -> tuple[StreamStart, np.ndarray]:
    """Return the stream's format, and about `_CAPTURE_SECONDS` of float (samples, channels)."""
    blocks = []
    captured_seconds = 0.0
    for event in source:
        if isinstance(event, SourceUnavailable):
            raise EdgeAscError(event.reason)
        if isinstance(event, StreamStart):
            stream = event
            continue
        blocks.append(convert_to_float32(event.samples))
        captured_seconds += len(event.samples) / stream.rate
        if captured_seconds >= _CAPTURE_SECONDS:
            break
    if captured_seconds < _MIN_CAPTURE_SECONDS:
        raise TooShortError(_MIN_CAPTURE_SECONDS)
    return stream, np.concatenate(blocks)
