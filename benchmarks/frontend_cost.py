"""Time edge-asc's log-mel against librosa's, with the settings of each shipped front end.

Example: python benchmarks/frontend_cost.py --rounds 20
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import librosa
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.reporting import json_option, print_table, report_machine_and_save
from benchmarks.timing.measurement import time_interleaved
from benchmarks.timing.signals import generate_noise
from edge_asc.features.logmel import compute_log_mel
from edge_asc.features.settings import FrontEndConfig
from edge_asc.training.recipe import load_recipe

RECIPE_NAMES = ("edge", "nguyen2019", "wang2020-small")
MAX_LOG_MEL_DIFFERENCE = 0.001

LogMelJob = Callable[[], np.ndarray]


def create_librosa_jobs(samples: np.ndarray, frontend: FrontEndConfig) -> dict[str, LogMelJob]:
    """Return two ways to compute the log-mel of mono samples with librosa.

    "melspectrogram" is the usual call. "stft" applies a precomputed filterbank that has only the
    bands that the front end keeps.
    """
    stft_options: dict[str, Any] = {
        "n_fft": frontend.n_fft,
        "hop_length": frontend.hop_length,
        "win_length": frontend.win_length,
        "window": frontend.window,
        "pad_mode": frontend.pad_mode,
    }
    mel_options: dict[str, Any] = {
        "sr": frontend.sample_rate,
        "n_mels": frontend.n_mels,
        "fmin": frontend.f_min,
        "fmax": frontend.f_max,
        "htk": frontend.mel_scale == "htk",
        "norm": frontend.mel_norm,
    }
    filterbank = librosa.filters.mel(n_fft=frontend.n_fft, **mel_options)[: frontend.bands]

    def convert_to_log(power: np.ndarray) -> np.ndarray:
        db = librosa.power_to_db(power[: frontend.bands], amin=frontend.log_floor, top_db=None)
        return db.T / frontend.db_per_unit

    def run_melspectrogram() -> np.ndarray:
        power = librosa.feature.melspectrogram(y=samples, **stft_options, **mel_options)
        return convert_to_log(power)

    def run_stft() -> np.ndarray:
        return convert_to_log(filterbank @ np.abs(librosa.stft(samples, **stft_options)) ** 2)

    return {"melspectrogram": run_melspectrogram, "stft": run_stft}


def time_implementations(
    frontend: FrontEndConfig, seconds: int, round_count: int
) -> dict[str, float]:
    """Return each implementation's CPU time, in milliseconds per second of audio.

    Raises:
        click.ClickException: If their results differ, which would make the comparison unfair.
    """
    samples = generate_noise(seconds, frontend.sample_rate)[:, 0]
    jobs: dict[str, LogMelJob] = {"ours": partial(compute_log_mel, samples, frontend)}
    jobs |= create_librosa_jobs(samples, frontend)
    # Skip the last frame: librosa reflects only the signal's tail, which can be one sample short.
    difference = np.ptp([job()[:-1] for job in jobs.values()], axis=0).max()
    if not difference < MAX_LOG_MEL_DIFFERENCE:
        raise click.ClickException(
            f"the log-mel results differ by {difference}; the limit is {MAX_LOG_MEL_DIFFERENCE}"
        )
    with threadpool_limits(1):
        timings = time_interleaved(jobs, round_count)
    return {name: 1000 * timing.cpu_seconds / seconds for name, timing in timings.items()}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seconds", type=click.IntRange(1), default=10, help="Use a clip of this length.")
@click.option(
    "--rounds",
    "round_count",
    type=click.IntRange(1),
    default=100,
    help="Report the median of this many rounds.",
)
@json_option
def main(seconds: int, round_count: int, json_path: Path | None) -> None:
    """Time each front end, and print a table."""
    warnings.filterwarnings("ignore", "Empty filters")  # The front ends drop those bands.
    results = {}
    rows = []
    for name in RECIPE_NAMES:
        cpu_ms = time_implementations(load_recipe(name, ()).frontend, seconds, round_count)
        results[name] = cpu_ms
        own_ms = cpu_ms["ours"]
        rows.append([name, own_ms, cpu_ms["melspectrogram"] / own_ms, cpu_ms["stft"] / own_ms])
    print_table(
        ["front end", "ours, CPU ms a second", "times melspectrogram's speed", "times stft's"], rows
    )
    report_machine_and_save({"cpu_ms_per_second": results}, json_path)


if __name__ == "__main__":
    main()
