"""Writers of small datasets for tests, and two front ends whose mel bands line up."""

import json

import msgspec
import numpy as np

from edge_asc.features.settings import FrontEndConfig

NARROWBAND_FRONTEND = FrontEndConfig(
    sample_rate=16000,
    n_fft=640,
    win_length=640,
    hop_length=320,
    n_mels=60,
    f_max=22050,
    keep_bands=42,
    window="hamming",
)
WIDEBAND_FRONTEND = FrontEndConfig(
    sample_rate=44100,
    n_fft=1764,
    win_length=1764,
    hop_length=882,
    n_mels=60,
    f_max=22050,
    window="hamming",
)


def write_file(path, content):
    """Write text or bytes, creating the parent directories, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_stub_files(root, *names):
    """Write files with distinct contents that are not audio, and return `root`."""
    for name in names:
        write_file(root / name, name)
    return root


def write_table(path, *rows):
    """Write rows of strings as a tab-separated table, and return the path."""
    return write_file(path, "".join("\t".join(row) + "\n" for row in rows))


def write_precomputed(root, arrays, frontend=WIDEBAND_FRONTEND):
    """Write a dataset of precomputed log-mel in which every label is `park`, and return `root`.

    Args:
        root: The dataset directory.
        arrays: Log-mel of shape (bands, frames), by file stem.
        frontend: The settings to write to `frontend.json`.
    """
    write_file(root / "frontend.json", json.dumps(msgspec.to_builtins(frontend)))
    (root / "features").mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.savez(root / "features" / f"{name}.npz", log_mel=array)
    rows = [(f"features/{name}.npz", "park") for name in arrays]
    write_table(root / "meta.csv", ("filename", "scene_label"), *rows)
    return root
