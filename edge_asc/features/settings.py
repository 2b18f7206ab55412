"""The log-mel front end's parameters, as stored in models, recipes and `frontend.json`."""

import math
from dataclasses import dataclass

from edge_asc.utils.errors import EdgeAscError

_DB_PER_UNIT = {"db": 1.0, "log10": 10.0, "log2": 10 * math.log10(2), "ln": 10 / math.log(10)}
_SUPPORTED_VALUES = {
    "window": ("hann", "hamming"),
    "mel_scale": ("htk", "slaney"),
    "mel_norm": (None, "slaney"),
    "log": tuple(_DB_PER_UNIT),
    "center": (True,),
    "pad_mode": ("reflect",),
    "power": (2,),
}


@dataclass(frozen=True)
class FrontEndConfig:
    """The parameters of a log-mel front end. The field names are keys of stored files.

    Attributes:
        sample_rate: The rate in Hz to which audio is resampled.
        n_fft: The FFT size in samples.
        win_length: The window length in samples.
        hop_length: The number of samples between frames.
        n_mels: The number of bands in the mel grid from `f_min` to `f_max`.
        f_max: The top of the grid in Hz. It may exceed the Nyquist frequency if the kept bands do
            not, so that a 16 kHz model can share its bands with features computed at 44.1 kHz.
        f_min: The bottom of the grid in Hz.
        keep_bands: How many of the lowest bands are computed. None means all.
        window: "hann" or "hamming".
        mel_scale: "htk" or "slaney".
        mel_norm: "slaney" for filters of equal area, or None for filters with a peak of 1.
        log: The unit of the output: "db", "log10", "log2" or "ln".
        log_floor: The minimum mel power, applied before the logarithm.
        center: Whether frames are centred on their time. Only True is supported.
        pad_mode: How the ends of the signal are padded. Only "reflect" is supported.
        power: The exponent of the magnitude spectrum. Only 2 is supported.

    Raises:
        EdgeAscError: A value is unsupported or out of range.
    """

    sample_rate: int
    n_fft: int
    win_length: int
    hop_length: int
    n_mels: int
    f_max: float
    f_min: float = 0.0
    keep_bands: int | None = None
    window: str = "hann"
    mel_scale: str = "htk"
    mel_norm: str | None = None
    log: str = "log2"
    log_floor: float = 1e-12
    center: bool = True
    pad_mode: str = "reflect"
    power: int = 2

    def __post_init__(self) -> None:
        for name, choices in _SUPPORTED_VALUES.items():
            value = getattr(self, name)
            if value not in choices:
                choices_text = ", ".join(str(choice) for choice in choices)
                raise EdgeAscError(f"front end: {name} is {value!r}", f"use {choices_text}")
        constraints = {
            "0 < hop_length <= win_length <= n_fft": (
                0 < self.hop_length <= self.win_length <= self.n_fft
            ),
            "0 < keep_bands <= n_mels": 0 < self.bands <= self.n_mels,
            "0 <= f_min < f_max": 0 <= self.f_min < self.f_max,
            "a sample_rate and a log_floor above 0": self.sample_rate > 0 and self.log_floor > 0,
        }
        for constraint, is_satisfied in constraints.items():
            if not is_satisfied:
                raise EdgeAscError(f"front end: the settings need {constraint}")

    @property
    def bands(self) -> int:
        """The number of mel bands that are computed."""
        return self.n_mels if self.keep_bands is None else self.keep_bands

    @property
    def frame_seconds(self) -> float:
        """The time between consecutive frames."""
        return self.hop_length / self.sample_rate

    @property
    def db_per_unit(self) -> float:
        """Decibels in one unit of log-mel."""
        return _DB_PER_UNIT[self.log]
