"""Automatic selection between the mean of a microphone's channels and a single channel."""

from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

# A limit on `compute_power_variation`. Mains hum gives under 0.02 and white noise 0.03 to 0.05.
# The lowest of 1,755 real segments gave 0.09.
MAX_STATIONARY_VARIATION = 0.07

_HISTORY_BLOCKS = 100  # Ten inspected seconds, so that a long beep is not mistaken for hum.
_MIN_VARIATION_RATIO = 4.0  # A stationary channel is dropped only if another varies this much more.
_MIN_SIGNAL_POWER = 1e-9  # -90 dBFS, one step of 16-bit audio.
_DEAD_POWER_RATIO = 1e-3  # Relative to the strongest channel.
_MASKED_POWER_RATIO = 1e-2  # Relative to the strongest channel.
_CANCELLED_POWER_RATIO = 0.25  # Relative to the power of the mean of uncorrelated channels.
_CROSSTALK_CORRELATION = 0.3  # Above this, a quiet channel is a copy of the strongest one.
_TIE_POWER_RATIO = 0.99  # Without ties, an inverted pair would swap polarity between chunks.


class SignalWarning(NamedTuple):
    """A microphone fault to report to the user.

    Attributes:
        kind: "stuck" if the buffer repeats, so that the audio counts as silence; "one_channel" if
            a faulty channel was dropped; "disagree" if the wrong channel may be in use.
        cause: What was detected.
        remedy: What the user can do about it.
    """

    kind: Literal["stuck", "one_channel", "disagree"]
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


def compute_power_variation(block_powers: Iterable[float]) -> float:
    """Return the interquartile range of `block_powers` divided by their median."""
    ranked = sorted(block_powers)
    lower_quartile = ranked[len(ranked) // 4]
    median = ranked[len(ranked) // 2]
    upper_quartile = ranked[3 * len(ranked) // 4]
    return (upper_quartile - lower_quartile) / (median + 1e-30)


class ChannelSelector:
    """Selects the mean, unless a channel is dead or only hum or hiss, or the channels cancel."""

    def __init__(self, channel_count: int) -> None:
        self._power_histories = [deque[float](maxlen=_HISTORY_BLOCKS) for _ in range(channel_count)]

    def select_channel(
        self, chunk: np.ndarray, block_powers: list[list[float]], mean_power: float
    ) -> tuple[int | None, SignalWarning | None]:
        """Select the signal to use for the next chunk.

        Args:
            chunk: Samples without DC offset, shape (channels, frames).
            block_powers: For each channel, the mean square of each 0.1 s block of `chunk`.
            mean_power: The mean square of the mean of the channels.

        Returns:
            The channel index, or None for the mean, and any warning for the user.
        """
        powers = [sum(blocks) / len(blocks) for blocks in block_powers]
        variations = {}  # By channel index, for the channels that have a signal.
        for channel, history in enumerate(self._power_histories):
            history.extend(block_powers[channel])
            if powers[channel] > _MIN_SIGNAL_POWER:
                variations[channel] = compute_power_variation(history)

        max_variation = max(variations.values(), default=0)
        threshold = min(MAX_STATIONARY_VARIATION, max_variation / _MIN_VARIATION_RATIO)
        stationary_channels = [channel for channel in variations if variations[channel] < threshold]
        for channel in stationary_channels:
            powers[channel] = 0
        tie_power = _TIE_POWER_RATIO * max(powers)
        strongest = next(channel for channel, power in enumerate(powers) if power >= tie_power)

        fault = None
        if stationary_channels:
            fault = f"channel {stationary_channels[0]} has nothing but hum or hiss"
        elif min(powers) < _DEAD_POWER_RATIO * powers[strongest]:
            fault = "another is dead"
        elif mean_power < _CANCELLED_POWER_RATIO * sum(powers) / len(powers) ** 2:
            fault = "the channels cancel"

        warning = _detect_masked_channel(chunk, powers, variations, strongest)
        if fault is None:
            return None, warning
        return strongest, warning or SignalWarning(
            kind="one_channel",
            cause=f"using channel {strongest} alone: {fault}",
            remedy=f"--channel {strongest} keeps that choice",
        )


def _detect_masked_channel(
    chunk: np.ndarray, powers: list[float], variations: dict[int, float], strongest: int
) -> SignalWarning | None:
    """Return a warning if a much quieter channel has a varying signal unrelated to `strongest`."""
    masked_channels = [
        channel
        for channel, variation in variations.items()
        if variation > MAX_STATIONARY_VARIATION
        and powers[channel] < _MASKED_POWER_RATIO * powers[strongest]
    ]
    if not masked_channels:
        return None
    masked = max(masked_channels, key=lambda channel: powers[channel])
    pair = chunk[[strongest, masked]]
    gram = np.einsum("at,bt->ab", pair, pair).astype(float)
    is_unrelated = gram[0, 1] ** 2 < _CROSSTALK_CORRELATION**2 * gram[0, 0] * gram[1, 1]
    if not is_unrelated:
        return None
    return SignalWarning(
        kind="disagree",
        cause=f"the channels disagree: channel {strongest} masks a different sound on "
        f"channel {masked}",
        remedy=f"if {strongest} is playback and not the microphone, pass --channel {masked}",
    )
