"""The spectrum correction curve and its JSON file format."""

import json
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edge_asc.features.mel import compute_bin_frequencies
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, translate_errors

FORMAT_VERSION = 1
MAX_GAIN_DB = 120.0

_FORMAT_NAME = "edge-asc correction"
_MAX_FILE_BYTES = 1 << 20
_POWER_EPSILON = 1e-30
_REMEDY = "make one with edge-asc calibrate"


class Correction(NamedTuple):
    """A piecewise linear gain curve, constant beyond its first and last points.

    Attributes:
        frequencies_hz: Strictly increasing frequencies, shape (points,).
        gains_db: The gain at each frequency, shape (points,).
    """

    frequencies_hz: np.ndarray
    gains_db: np.ndarray

    def interpolate_gains_db(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """Return the gain in dB at each of `frequencies_hz`."""
        return np.interp(frequencies_hz, self.frequencies_hz, self.gains_db)


class _FileHeader(msgspec.Struct):
    """The keys that every version of the correction file has."""

    format: str
    format_version: int


class _CorrectionFile(_FileHeader):
    """The schema of version 1 of the correction file."""

    frequencies_hz: list[float]
    gains_db: list[float]


def compute_power_ratio(target_power: np.ndarray, source_power: np.ndarray) -> np.ndarray:
    """Compute the power gains that give the source the long-term spectrum of the target.

    Both should cover the same time span. Swap them to simulate a device instead of correcting it.

    Args:
        target_power: Power in bins or bands, shape (..., bands).
        source_power: The same for the signal that the gains will apply to.

    Returns:
        The ratio of their means, shape (bands,). It is 1 where both are zero.
    """
    target_mean = _compute_mean_spectrum(target_power)
    source_mean = _compute_mean_spectrum(source_power)
    return (target_mean + _POWER_EPSILON) / (source_mean + _POWER_EPSILON)


def write_correction(path: Path, correction: Correction) -> None:
    """Write `correction` to `path` atomically, as JSON with values rounded to two decimals."""
    stored = _CorrectionFile(
        format=_FORMAT_NAME,
        format_version=FORMAT_VERSION,
        frequencies_hz=correction.frequencies_hz.round(2).tolist(),
        gains_db=correction.gains_db.round(2).tolist(),
    )
    write_file_atomically(path, json.dumps(msgspec.to_builtins(stored)) + "\n")


def load_correction(path: str | Path, frontend: FrontEndConfig) -> np.ndarray:
    """Read a correction file and sample its curve at a front end's FFT bins.

    Args:
        path: A file written by `write_correction`.
        frontend: The front end that will apply the gains.

    Returns:
        Linear power gains, shape (n_fft // 2 + 1,), to pass as `bin_gains`.

    Raises:
        EdgeAscError: The file is missing, invalid, or has a newer format version.
    """
    correction = _read_correction(Path(path))
    gains_db = correction.interpolate_gains_db(compute_bin_frequencies(frontend))
    return 10 ** (gains_db / 10)


def _compute_mean_spectrum(power: np.ndarray) -> np.ndarray:
    return power.reshape(-1, power.shape[-1]).mean(axis=0, dtype=np.float64)


def _read_correction(path: Path) -> Correction:
    with (
        translate_errors(OSError, f"cannot read the correction {path}:", _REMEDY),
        path.open("rb") as file,
    ):
        content = file.read(_MAX_FILE_BYTES)
    with translate_errors(Exception, f"{path} is damaged or is not a correction:", _REMEDY):
        document = json.loads(content)
        header = msgspec.convert(document, _FileHeader)
        if header.format != _FORMAT_NAME:
            raise ValueError(f"format is {header.format!r}, expected {_FORMAT_NAME!r}")
        if header.format_version > FORMAT_VERSION:
            raise EdgeAscError(f"{path} was made by a newer edge-asc", "upgrade to open it")
        stored = msgspec.convert(document, _CorrectionFile)
        if len(stored.frequencies_hz) != len(stored.gains_db):
            raise ValueError("frequencies_hz and gains_db differ in length")
    frequencies_hz = np.array(stored.frequencies_hz)
    gains_db = np.array(stored.gains_db)
    is_valid = (
        frequencies_hz.size > 0
        and np.isfinite(frequencies_hz).all()
        and (np.diff(frequencies_hz) > 0).all()
        and (np.abs(gains_db) <= MAX_GAIN_DB).all()
    )
    if not is_valid:
        cause = f"{path} needs rising frequencies_hz, and gains_db within {MAX_GAIN_DB:g} dB of 0"
        raise EdgeAscError(cause, _REMEDY)
    return Correction(frequencies_hz, gains_db)
