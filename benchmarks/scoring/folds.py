"""Split the benchmark's data into cross-validation folds."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from more_itertools import map_reduce

from edge_asc.audio.discovery import find_audio_files
from edge_asc.datasets.clips import Clip, Dataset
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold

FOLD_NUMBERS = (1, 2, 3, 4)
BUNDLED_FOLD_NUMBER = 0  # The bundled model's split, which holds out a tenth of every corpus.

_BUNDLED_PART_COUNT = 10

# For a TAU label, the TUT 2016 label that it is scored as, and then any others that are accepted.
_TUT_LABELS_BY_TAU_LABEL = {
    "bus": ("bus",),
    "tram": ("tram",),
    "metro_station": ("metro_station",),
    "park": ("park", "forest_path"),
    "street_traffic": ("city_center",),
}
_TRAINING_ONLY_SOURCES = ("ami", "noise-of-life")  # Their clips' recordings are unknown.
_MANUFACTURER_ALIASES = {"beomic": "b&o", "coles": "stc"}
_MANUFACTURER_PATTERN = re.compile("akg|beyer|melodium|oktava|reslo|shure|stc|[a-z&]+")

_Item = TypeVar("_Item")


@dataclass(frozen=True, kw_only=True)
class Fold:
    """The data that one fold trains on, and the data that it holds out for testing.

    Microphones are split by manufacturer, rooms by name, and clips by recording or location. For
    everyday sounds, a recording is a speaker, a song, an uploader or a phone, where that is known.

    Attributes:
        number: The number of the official TUT 2016 fold, or `BUNDLED_FOLD_NUMBER`.
        test_scenes: That fold's test clips.
        training_microphones: Microphone impulse responses for training.
        test_microphones: The held-out ones.
        training_external: Field, TAU and kitchen clips for training, with their own labels.
        test_external: The held-out field and TAU clips, with TUT 2016's labels.
        test_kitchen: The held-out kitchen clips.
        training_rooms: Room impulse responses for training.
        test_rooms: The held-out ones.
        training_sounds: Clips of everyday sounds for training.
        test_sounds: The held-out ones.
        training_home: Kitchen and washroom clips for training, labelled by their sounds.
        test_home: The held-out ones.
        training_extra: Clips from Debian's packages, and generated ones, for training.
        test_extra: The held-out clips from Debian's packages.
    """

    number: int
    test_scenes: list[Clip]
    training_microphones: list[Path]
    test_microphones: list[Path]
    training_external: list[Clip]
    test_external: list[Clip]
    test_kitchen: list[Clip]
    training_rooms: list[Path]
    test_rooms: list[Path]
    training_sounds: list[Clip]
    test_sounds: list[Clip]
    training_home: list[Clip]
    test_home: list[Clip]
    training_extra: list[Clip]
    test_extra: list[Clip]

    @property
    def test_recordings(self) -> set[str]:
        """The recordings of all the held-out clips."""
        scenes = self.test_scenes + self.test_external + self.test_kitchen
        sounds = self.test_sounds + self.test_home + self.test_extra
        return {clip.recording for clip in scenes + sounds}


@dataclass(frozen=True)
class _Part:
    """One of `count` parts, to which groups of recordings are assigned in rotation."""

    index: int
    count: int

    def select_keys(self, keys: Iterable[str]) -> set[str]:
        """Return the distinct keys that fall to this part."""
        return set(list(dict.fromkeys(keys))[self.index :: self.count])

    def split_items(
        self, items: list[_Item], get_group: Callable[[_Item], str]
    ) -> tuple[list[_Item], list[_Item]]:
        """Return the items outside this part and those in it, keeping each group together."""
        groups = self.select_keys(get_group(item) for item in items)
        other_items = [item for item in items if get_group(item) not in groups]
        own_items = [item for item in items if get_group(item) in groups]
        return other_items, own_items


def parse_manufacturer(path: Path) -> str:
    """Return the manufacturer in the file name of a microphone response."""
    match = _MANUFACTURER_PATTERN.match(path.stem.lower().removeprefix("ir_"))
    name = match[0] if match else path.stem
    return _MANUFACTURER_ALIASES.get(name, name)


def parse_room_name(path: Path) -> str:
    """Return "bar" for `h125_Bar.wav`. Responses with the same name may be from the same room."""
    return re.sub(r"^h\d+|[\W\d_]", "", path.stem.lower())


def load_optional_clips(directory: Path) -> list[Clip]:
    """Return the clips of a dataset, or none if `directory` does not exist."""
    return load_dataset(directory).clips if directory.exists() else []


def load_washroom_clips(data_directory: Path, run_count: int = len(FOLD_NUMBERS)) -> list[Clip]:
    """Return the washroom clips in file order, with each label split into consecutive runs.

    A clip's recording is "LABEL/RUN_INDEX".
    """
    clips = sorted(load_optional_clips(data_directory / "washrooms"), key=lambda clip: clip.path)
    relabelled = []
    for label, label_clips in map_reduce(clips, lambda clip: clip.label).items():
        for index, clip in enumerate(label_clips):
            run_index = index * run_count // len(label_clips)
            relabelled.append(replace(clip, recording=f"{label}/{run_index}"))
    return relabelled


def create_folds(data_directory: Path, tut_dataset: Dataset) -> list[Fold]:
    """Split the data into one fold for each of `FOLD_NUMBERS`."""
    return [create_fold(data_directory, tut_dataset, number) for number in FOLD_NUMBERS]


def create_fold(data_directory: Path, tut_dataset: Dataset, number: int) -> Fold:
    """Split the data for one of `FOLD_NUMBERS`, or for `BUNDLED_FOLD_NUMBER`.

    Args:
        data_directory: The directory that docs/accuracy.md describes. If a subdirectory is
            missing, the corresponding lists are empty.
        tut_dataset: TUT 2016, with its official folds.
        number: The fold's number.
    """
    if number == BUNDLED_FOLD_NUMBER:
        part = _Part(index=0, count=_BUNDLED_PART_COUNT)
        test_recordings = part.select_keys(_list_recordings_by_label(tut_dataset.clips))
        test_scenes = _select_recordings(tut_dataset.clips, test_recordings)
    else:
        part = _Part(index=number - 1, count=len(FOLD_NUMBERS))
        _, test_scenes = load_official_fold(tut_dataset, number)

    microphones = sorted(_find_optional(data_directory / "microphones"), key=parse_manufacturer)
    rooms = sorted(_find_optional(data_directory / "rooms"), key=parse_room_name)
    # Each field clip has its own source. Inferring recordings from file names would merge some,
    # which would change the fold of every later clip.
    field = [
        replace(clip, recording=f"{clip.label}/{clip.path.stem}")
        for clip in load_optional_clips(data_directory / "field")
    ]
    tau = load_optional_clips(data_directory / "tau-sample")
    tau = [clip for clip in tau if clip.label in _TUT_LABELS_BY_TAU_LABEL]
    external = field + [_convert_to_tut_label(clip) for clip in tau]
    kitchen = load_optional_clips(data_directory / "kitchen")
    sounds = load_optional_clips(data_directory / "everyday")
    washrooms = load_washroom_clips(data_directory, part.count)
    home = washrooms + [replace(clip, label=clip.path.stem.partition("-fs")[0]) for clip in kitchen]

    scene_recordings = _list_recordings_by_label(external + kitchen)
    # A recording that also has a kitchen clip stays in the fold of that clip.
    sound_recordings = _list_recordings_by_label(
        clip
        for clip in sounds
        if clip.path.parent.name not in _TRAINING_ONLY_SOURCES
        and clip.recording not in scene_recordings
    )
    debian = load_optional_clips(data_directory / "debian")
    generated = load_optional_clips(data_directory / "generated")
    generated += load_optional_clips(data_directory / "instruments")

    held_out = part.select_keys(scene_recordings) | part.select_keys(sound_recordings)
    held_out |= part.select_keys(_list_recordings_by_label(debian))
    held_out |= part.select_keys(clip.recording for clip in washrooms)
    training_microphones, test_microphones = part.split_items(microphones, parse_manufacturer)
    training_rooms, test_rooms = part.split_items(rooms, parse_room_name)
    return Fold(
        number=number,
        test_scenes=test_scenes,
        training_microphones=training_microphones,
        test_microphones=test_microphones,
        training_external=_exclude_recordings(field + tau + kitchen, held_out),
        test_external=_select_recordings(external, held_out),
        test_kitchen=_select_recordings(kitchen, held_out),
        training_rooms=training_rooms,
        test_rooms=test_rooms,
        training_sounds=_exclude_recordings(sounds, held_out),
        test_sounds=_select_recordings(sounds, held_out),
        training_home=_exclude_recordings(home, held_out),
        test_home=_select_recordings(home, held_out),
        training_extra=_exclude_recordings(debian + generated, held_out),
        test_extra=_select_recordings(debian, held_out),
    )


def _find_optional(directory: Path) -> list[Path]:
    return find_audio_files(directory) if directory.exists() else []


def _convert_to_tut_label(clip: Clip) -> Clip:
    label, *also_accepted = _TUT_LABELS_BY_TAU_LABEL[clip.label]
    return replace(clip, label=label, also_accepted=tuple(also_accepted))


def _list_recordings_by_label(clips: Iterable[Clip]) -> list[str]:
    """Order recordings by label, so that a round-robin split is stratified."""
    ordered = sorted(clips, key=lambda clip: (clip.label, clip.recording))
    return [clip.recording for clip in ordered]


def _select_recordings(clips: list[Clip], recordings: set[str]) -> list[Clip]:
    return [clip for clip in clips if clip.recording in recordings]


def _exclude_recordings(clips: list[Clip], recordings: set[str]) -> list[Clip]:
    return [clip for clip in clips if clip.recording not in recordings]
