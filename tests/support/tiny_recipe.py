"""A recipe whose network trains in seconds, and synthetic sounds to train it on."""

import numpy as np

from edge_asc.datasets.loading import load_dataset
from edge_asc.training.plan import plan_run
from edge_asc.training.recipe import load_recipe
from edge_asc.training.weights import Weights
from tests.support.scenes import RATE

TINY_OVERRIDES = ["stem=[8,8]", "growth=[8,8]", "transition=8", "epochs=12", "outliers=0"]
TONE_FREQUENCIES_HZ = {"beep": 900, "whistle": 3500}


def format_set_options(overrides):
    """Return the command-line arguments that apply the recipe `overrides`."""
    arguments = []
    for override in overrides:
        arguments += ["--set", override]
    return arguments


TINY_OPTIONS = format_set_options(TINY_OVERRIDES)


def create_tiny_plan(dataset_path, *overrides, initial_run=None, **options):
    """Plan a run of the tiny recipe. `options` are passed to `plan_run`."""
    recipe = load_recipe("edge", [*TINY_OVERRIDES, *overrides])
    initial_weights = Weights.read(initial_run) if initial_run else None
    return plan_run(load_dataset(dataset_path), recipe, initial_weights=initial_weights, **options)


def generate_pulsed_tone(name, seconds, seed):
    """Return the `beep` or the faster, higher `whistle`, with a slightly random pitch and rate."""
    rng = np.random.default_rng(seed)
    times = np.arange(seconds * RATE) / RATE
    frequency_hz = TONE_FREQUENCIES_HZ[name] * rng.uniform(0.95, 1.05)
    pulse_rate_hz = rng.uniform(1.5, 2.5) * (4 if name == "whistle" else 1)
    is_on = np.sin(2 * np.pi * pulse_rate_hz * times) > 0
    return 0.3 * np.sin(2 * np.pi * frequency_hz * times) * is_on
