"""Simulate several recording devices on TUT 2016's fold 1, with measured microphone responses."""

import fcntl
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from more_itertools import map_reduce

from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.features import load_features
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold
from edge_asc.features.mel import compute_band_gains
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.atomic import atomic_write, write_file_atomically

REFERENCE_DEVICE = "a"  # The dataset's own microphone.
# Each response is from a different manufacturer, so no unseen device is a variant of a seen one.
SCARCE_DEVICES = {"b": "Oktava_ML19.wav", "c": "IR_AKGD12.wav"}
UNSEEN_DEVICES = {"d": "Coles_4038.wav", "e": "EV_RE20_Flat.wav", "f": "IR_Astatic77.wav"}
SCARCE_FRACTION = 0.09  # Of the reference device's clips, as in TUT 2018 Mobile.
# Used if the dataset is audio: 60 bands, with Nguyen and Pernkopf's 40 ms frames and 20 ms hop.
PAPERS_FRONTEND = FrontEndConfig(44100, 1764, 1764, 882, n_mels=60, f_max=22050, window="hamming")


@dataclass(frozen=True)
class DeviceSimulation:
    """A dataset with a plentiful device, two scarce devices and three unseen devices.

    Attributes:
        directory: Holds the training clips.
        frontend: The front end of the features.
        labels: The scenes.
        training_clips: The clips of the reference device and of the scarce devices.
        test_clips: The test clips, as the reference device recorded them.
        log_mel_offsets: For each device, the (bands,) offset from the reference device's log-mel.
    """

    directory: Path
    frontend: FrontEndConfig
    labels: tuple[str, ...]
    training_clips: list[Clip]
    test_clips: list[Clip]
    log_mel_offsets: dict[str, np.ndarray]

    @classmethod
    def create(
        cls, data_directory: Path, directory: Path, clips_per_class: int | None = None
    ) -> Self:
        """Write the training clips, unless they are already there.

        Args:
            data_directory: Contains "tut2016" and "microphones".
            directory: Receives the scarce devices' clips, and symlinks to the reference device's.
            clips_per_class: If given, only this many training and test clips per class are used.
        """
        dataset = load_dataset(data_directory / "tut2016")
        frontend = dataset.frontend or PAPERS_FRONTEND
        source_clips, test_clips = load_official_fold(dataset, 1)
        if clips_per_class is not None:
            source_clips = _subsample_classes(source_clips, clips_per_class)
            test_clips = _subsample_classes(test_clips, clips_per_class)
        offsets = _compute_log_mel_offsets(data_directory / "microphones", frontend)
        parallel_clips = _select_parallel_clips(source_clips)
        clips = [_copy_clip_for_device(clip, REFERENCE_DEVICE, directory) for clip in source_clips]
        for device in SCARCE_DEVICES:
            clips += [_copy_clip_for_device(clip, device, directory) for clip in parallel_clips]

        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)  # Several variants may start concurrently.
            if not (directory / "frontend.json").exists():
                # Fill the feature cache once, instead of in every process.
                load_features([*source_clips, *test_clips], frontend)
                _link_reference_clips(source_clips, directory)
                _write_scarce_clips(parallel_clips, frontend, offsets, directory)
                write_file_atomically(directory / "frontend.json", json.dumps(asdict(frontend)))
        return cls(
            directory=directory,
            frontend=frontend,
            labels=dataset.labels,
            training_clips=clips,
            test_clips=test_clips,
            log_mel_offsets=offsets,
        )

    def load_test_features(self) -> dict[str, FeatureStore]:
        """Return the features of all the test clips, for each device."""
        store = load_features(self.test_clips, self.frontend)
        frames = np.asarray(store.frames, np.float32)
        return {
            device: FeatureStore(frames + offset, store.starts, store.lengths)
            for device, offset in self.log_mel_offsets.items()
        }


def _compute_log_mel_offsets(
    response_directory: Path, frontend: FrontEndConfig
) -> dict[str, np.ndarray]:
    offsets = {REFERENCE_DEVICE: np.zeros(frontend.bands, np.float32)}
    for device, file_name in (SCARCE_DEVICES | UNSEEN_DEVICES).items():
        gains_db = 10 * np.log10(compute_band_gains(response_directory / file_name, frontend))
        offsets[device] = (gains_db / frontend.db_per_unit).astype(np.float32)
    return offsets


def _subsample_classes(clips: list[Clip], clips_per_class: int) -> list[Clip]:
    selected = []
    for class_clips in map_reduce(clips, lambda clip: clip.label).values():
        selected += _select_evenly(class_clips, clips_per_class)
    return selected


def _select_parallel_clips(clips: list[Clip]) -> list[Clip]:
    """Select the clips that the scarce devices also record, across classes and recordings."""
    ordered = sorted(clips, key=lambda clip: (clip.label, clip.path.name))
    return _select_evenly(ordered, max(1, round(SCARCE_FRACTION * len(clips))))


def _select_evenly(clips: list[Clip], count: int) -> list[Clip]:
    count = min(count, len(clips))
    return [clips[index * len(clips) // count] for index in range(count)]


def _copy_clip_for_device(clip: Clip, device: str, directory: Path) -> Clip:
    """Return a copy of `clip` with that device, and its path in `directory/device`."""
    file_name = clip.path.name if device == REFERENCE_DEVICE else f"{clip.path.stem}.npz"
    return replace(clip, path=directory / device / file_name, device=device)


def _link_reference_clips(clips: list[Clip], directory: Path) -> None:
    (directory / REFERENCE_DEVICE).mkdir(exist_ok=True)
    for clip in clips:
        link_path = _copy_clip_for_device(clip, REFERENCE_DEVICE, directory).path
        link_path.unlink(missing_ok=True)
        link_path.symlink_to(clip.path)


def _write_scarce_clips(
    clips: list[Clip], frontend: FrontEndConfig, offsets: Mapping[str, np.ndarray], directory: Path
) -> None:
    for clip, log_mel in zip(clips, load_features(clips, frontend), strict=True):
        for device in SCARCE_DEVICES:
            with atomic_write(
                _copy_clip_for_device(clip, device, directory).path
            ) as temporary_path:
                np.savez(temporary_path, log_mel=(log_mel + offsets[device]).T.astype(np.float16))
