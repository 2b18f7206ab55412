"""Reading log-mel that another program computed, and converting it to a model's front end."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from edge_asc.features.mel import compute_band_edges
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.errors import EdgeAscError, prefix_errors, translate_errors

PRECOMPUTED_SUFFIXES = (".npz", ".npy")

_FRONTEND_FILENAME = "frontend.json"
# All other keys are required, because our defaults may differ from those of the producer.
_OPTIONAL_FRONTEND_KEYS = {"keep_bands", "log_floor"}
_ARRAY_NAME = "log_mel"
_BAND_EDGE_TOLERANCE_HZ = 0.05
_MAX_ABSOLUTE_LOG_MEL = 1000.0  # The logarithm of a real power is far smaller, in any unit.


def is_precomputed(path: Path) -> bool:
    """Return whether the file's suffix denotes precomputed log-mel instead of audio."""
    return path.suffix.lower() in PRECOMPUTED_SUFFIXES


def find_frontend_file(directory: Path) -> Path:
    """Return the nearest `frontend.json` in or above a directory of precomputed log-mel.

    Raises:
        EdgeAscError: There is no such file.
    """
    for ancestor in (directory, *directory.parents):
        candidate = ancestor / _FRONTEND_FILENAME
        if candidate.is_file():
            return candidate
    raise EdgeAscError(
        f"{directory} has precomputed log-mel, but no {_FRONTEND_FILENAME} says how it was made",
        "put one beside the table",
    )


def read_frontend_file(path: Path) -> FrontEndConfig:
    """Read and validate a `frontend.json`, whose keys are the fields of `FrontEndConfig`.

    Raises:
        EdgeAscError: The file is not JSON, or has an unknown key, a missing key or a bad value.
    """
    with translate_errors(ValueError, f"{path} is not JSON:", "correct it"):
        stored = json.loads(path.read_bytes(), parse_float=_parse_json_float)
    _validate_frontend_keys(path, set(stored) if isinstance(stored, dict) else set())
    remedy = "write counts as whole numbers, without quotes"
    with (
        translate_errors(TypeError, f"{path} has a value of the wrong type", remedy),
        prefix_errors(path),
    ):
        frontend = FrontEndConfig(**stored)
        compute_band_edges(frontend)  # This rejects a band count that is not an integer.
    return frontend


@dataclass(frozen=True)
class FeatureConverter:
    """Converts stored log-mel to what another front end would compute from the same audio.

    Attributes:
        source_frontend: The front end that produced the stored log-mel.
        target_frontend: The front end of the model.
        first_band: Index of the stored band that matches the target's lowest band.
    """

    source_frontend: FrontEndConfig
    target_frontend: FrontEndConfig
    first_band: int

    def read_log_mel(self, path: Path) -> np.ndarray:
        """Read a `.npy` or `.npz` file as the target's float32 log-mel of shape (frames, bands).

        Raises:
            EdgeAscError: The file is unreadable, or its array has a wrong shape, type or range.
        """
        source = self.source_frontend
        target = self.target_frontend
        stored = _read_log_mel_array(path, source.bands)
        log_mel = stored[self.first_band : self.first_band + target.bands].T.astype(np.float32)
        # The amplitudes of an unnormalised FFT are proportional to the window's sample count.
        gain_db = 20 * math.log10(target.win_length / source.win_length)
        log_mel += gain_db / target.db_per_unit
        floor_db = 10 * math.log10(target.log_floor)
        return np.maximum(log_mel, floor_db / target.db_per_unit)


def create_converter(frontend_file: Path, target: FrontEndConfig) -> FeatureConverter:
    """Create the converter from a dataset's stored log-mel to a model's front end.

    Args:
        frontend_file: The `frontend.json` that describes the stored log-mel.
        target: The front end of the model.

    Raises:
        EdgeAscError: The front ends are incompatible. The message names each difference.
    """
    source = read_frontend_file(frontend_file)
    source_properties = _describe_rate_independent_properties(source)
    differences = [
        f"{name} is {source_properties[name]}, not {target_value}"
        for name, target_value in _describe_rate_independent_properties(target).items()
        if source_properties[name] != target_value
    ]
    source_edges_hz = compute_band_edges(source)
    target_edges_hz = compute_band_edges(target)
    first_band = int(np.abs(source_edges_hz - target_edges_hz[0]).argmin())
    aligned_edges_hz = source_edges_hz[first_band : first_band + len(target_edges_hz)]
    if (
        len(aligned_edges_hz) < len(target_edges_hz)
        or np.abs(aligned_edges_hz - target_edges_hz).max() > _BAND_EDGE_TOLERANCE_HZ
    ):
        differences.append(f"the model's {target.bands} bands are not among its {source.bands}")
    if differences:
        raise EdgeAscError(
            f"the features of {frontend_file} do not fit the model's front end: "
            f"{'; '.join(differences)}",
            "use the audio, or a model or recipe with these settings",
        )
    return FeatureConverter(source_frontend=source, target_frontend=target, first_band=first_band)


def _parse_json_float(text: str) -> float:
    """Parse a JSON float, and return an int if it is whole, so that `60.0` can be a count."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _validate_frontend_keys(path: Path, stored_keys: set[str]) -> None:
    valid_keys = [field.name for field in fields(FrontEndConfig)]
    unknown_keys = stored_keys - set(valid_keys)
    if unknown_keys:
        raise EdgeAscError(
            f"{path} has the unknown key {min(unknown_keys)}", f"use {', '.join(valid_keys)}"
        )
    missing_keys = [key for key in valid_keys if key not in stored_keys | _OPTIONAL_FRONTEND_KEYS]
    if missing_keys:
        raise EdgeAscError(f"{path} does not state {', '.join(missing_keys)}", "add them")


def _describe_rate_independent_properties(frontend: FrontEndConfig) -> dict[str, object]:
    """Return the properties that two front ends must share, in rate-independent units."""
    return {
        "window": frontend.window,
        "window length": f"{1000 * frontend.win_length / frontend.sample_rate:.6g} ms",
        "hop": f"{1000 * frontend.frame_seconds:.6g} ms",
        "bin spacing": f"{frontend.sample_rate / frontend.n_fft:.6g} Hz",
        "mel_norm": frontend.mel_norm,
        "log": frontend.log,
        "log_floor": frontend.log_floor,
    }


def _read_log_mel_array(path: Path, band_count: int) -> np.ndarray:
    """Read and validate a float array of shape (band_count, frames)."""
    remedy = f"save one float array, {_ARRAY_NAME}, of {band_count} bands by any number of frames"
    with (
        translate_errors(Exception, f"{path} is damaged or contains no log-mel", remedy),
        translate_errors(OSError, f"cannot read {path}:", "copy it again"),
        path.open("rb") as file,
    ):
        loaded = np.load(file)
        array = loaded if isinstance(loaded, np.ndarray) else loaded[_ARRAY_NAME]
    if array.ndim != 2 or len(array) != band_count or array.dtype.kind != "f":
        raise EdgeAscError(f"{path} contains {array.dtype} of shape {array.shape}", remedy)
    if not (np.abs(array) < _MAX_ABSOLUTE_LOG_MEL).all():
        raise EdgeAscError(
            f"{path} has NaN, infinite values or magnitudes of {_MAX_ABSOLUTE_LOG_MEL:g} or more",
            "floor the power, then take its logarithm",
        )
    return array
