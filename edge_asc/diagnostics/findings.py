"""The result record of `doctor`'s checks, and the diagnosis of a captured audio sample."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from edge_asc.audio.channels import SignalWarning
from edge_asc.audio.levels import SignalStats, detect_signal_warnings, measure_signal_stats
from edge_asc.features.silence import SILENCE_DBFS

_STARTUP_TRANSIENT_SECONDS = 0.5  # Some microphones start with a pop, which is not clipping.
_MIN_LEVEL_DBFS = -85.0  # This is 16 dB above the quantization noise of 16-bit audio.
_MAX_CLIPPED_FRACTION = 0.001
_MAX_DC_OFFSET = 0.2  # As a fraction of full scale.
_MIN_BANDWIDTH_FRACTION = 0.8  # Of the model's highest frequency.
_MIXER_HINT = "in alsamixer (F6 chooses the card, F4 shows capture)"


class Finding(NamedTuple):
    """One line of `doctor`'s report.

    Attributes:
        status: "fail" if `listen` could not work, "warn" if it could work better, or "ok".
        subject: What was checked, such as "model" or "channel 0".
        message: The measurement, or the problem and its remedy.
    """

    status: Literal["ok", "warn", "fail"]
    subject: str
    message: str


def diagnose_audio(
    samples: np.ndarray, rate: int, model_bandwidth_hz: float, channel: int | None = None
) -> Iterator[Finding]:
    """Measure each channel of an audio sample, and recommend changes to the setup.

    Args:
        samples: Float audio of shape (samples, channels).
        rate: The sample rate in Hz.
        model_bandwidth_hz: The highest frequency that the model uses.
        channel: The index of the channel that the user selected, or None.

    Yields:
        A finding for each channel, followed by one or more with the subject "signal".
    """
    if not np.isfinite(samples).all():
        yield Finding("fail", "signal", "samples are NaN or infinite; check the driver")
        return
    settled_samples = samples[round(_STARTUP_TRANSIENT_SECONDS * rate) :]
    channel_stats = [measure_signal_stats(column, rate) for column in settled_samples.T]
    for index, stats in enumerate(channel_stats):
        is_healthy = _has_signal(stats) and not stats.is_stationary
        yield Finding("ok" if is_healthy else "warn", f"channel {index}", _format_stats(stats))

    warnings, used_channel = detect_signal_warnings(samples, rate, channel)
    used_stats = channel_stats if used_channel is None else [channel_stats[used_channel]]
    if not any(_has_signal(stats) for stats in used_stats):
        yield Finding("fail", "signal", f"digital silence; {_get_silence_remedy(channel_stats)}")
        return
    stuck_warnings = [warning for warning in warnings if warning.kind == "stuck"]
    if stuck_warnings:
        yield Finding("fail", "signal", str(stuck_warnings[0]))
        return
    problems = [_format_warning(warning, used_channel) for warning in warnings]
    problems += _describe_quality_problems(used_stats, model_bandwidth_hz)
    for problem in problems:
        yield Finding("warn", "signal", problem)
    if not problems:
        yield Finding("ok", "signal", "good for listening")


def _has_signal(stats: SignalStats) -> bool:
    return stats.level_db > SILENCE_DBFS


def _format_stats(stats: SignalStats) -> str:
    if not _has_signal(stats):
        return f"dead (no signal), offset {stats.dc_offset:+.1%}"
    text = (
        f"level {stats.level_db:.0f} dBFS, offset {stats.dc_offset:+.1%}, "
        f"clipping {stats.clipped_fraction:.2%}, bandwidth {stats.bandwidth_hz / 1000:.1f} kHz"
    )
    return f"{text}, steady (hiss or hum)" if stats.is_stationary else text


def _get_silence_remedy(channel_stats: list[SignalStats]) -> str:
    if any(_has_signal(stats) for stats in channel_stats):
        return "choose another --channel"
    return f"unmute the microphone {_MIXER_HINT}, check its wiring, or choose another --device"


def _format_warning(warning: SignalWarning, used_channel: int | None) -> str:
    if warning.kind == "one_channel" and used_channel is not None:
        return f"{warning.cause}; --channel {used_channel} keeps that choice"
    return str(warning)


def _describe_quality_problems(
    used_stats: list[SignalStats], model_bandwidth_hz: float
) -> Iterator[str]:
    """Yield advice on clipping, low level, DC offset, narrow bandwidth and a stationary signal."""
    if max(stats.clipped_fraction for stats in used_stats) > _MAX_CLIPPED_FRACTION:
        yield f"it clips; lower the capture gain {_MIXER_HINT}"
    if max(stats.level_db for stats in used_stats) < _MIN_LEVEL_DBFS:
        yield f"very quiet; raise the capture gain {_MIXER_HINT}, unless it is I2S and has none"
    if max(abs(stats.dc_offset) for stats in used_stats) > _MAX_DC_OFFSET:
        yield "a large DC offset; listen removes it, but it costs headroom, so check the wiring"
    bandwidth_hz = max(stats.bandwidth_hz for stats in used_stats)
    if bandwidth_hz < _MIN_BANDWIDTH_FRACTION * model_bandwidth_hz:
        yield (
            f"narrow bandwidth, where the model uses up to {model_bandwidth_hz / 1000:.1f} kHz; "
            "raise --rate, turn off headset mode or noise suppression, or use another microphone"
        )
    if all(stats.is_stationary for stats in used_stats if _has_signal(stats)):
        yield (
            "nothing but steady hiss or hum, as from an input with no microphone on it; speak or "
            "clap during another run, and if this stays, check the cable and its power"
        )
