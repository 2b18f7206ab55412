"""Planning a run: loading, splitting and checking its data before any training starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from more_itertools import map_reduce

from edge_asc.datasets.clips import UNKNOWN_DEVICE, Clip, Dataset, FeatureStore
from edge_asc.datasets.features import filter_usable_clips, load_features, require_segments
from edge_asc.datasets.precomputed import is_precomputed
from edge_asc.datasets.recordings import (
    Fingerprint,
    compute_fingerprints,
    match_fingerprints,
    merge_duplicate_recordings,
)
from edge_asc.datasets.splits import (
    find_fold_files,
    load_official_fold,
    read_listed_clips,
    split_train_validation,
)
from edge_asc.training.augmentation.impulse_responses import (
    find_microphone_responses,
    find_room_responses,
)
from edge_asc.training.networks.slim import SlimCliqueNetConfig
from edge_asc.training.recipe_tables import NETWORK_TABLES
from edge_asc.training.schema import Recipe
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy, load_taxonomy
from edge_asc.training.sound_events.teacher import Teacher
from edge_asc.training.weights import Weights
from edge_asc.utils.errors import EdgeAscError, log_warning
from edge_asc.utils.text import format_truncated_list

_MIN_SUGGESTED_SEGMENT_FRAMES = 16  # With fewer, a network's pooling can leave no time steps.


class ListedClips(NamedTuple):
    """The clips of the main dataset that a run uses.

    Attributes:
        train: The clips to train and validate on.
        test: An official fold's test clips; empty without a fold.
    """

    train: list[Clip]
    test: list[Clip]


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that determines a training run.

    Attributes:
        recipe: The settings.
        root: The directory of the main dataset.
        labels: The scenes, in the order of the logits.
        train: The main dataset's training clips.
        validation: Clips for the accuracy curve, which also select the epoch if
            `training.keep` is `best`.
        test: An official fold's test clips. They are scored, and never select anything.
        extra: Training clips from other datasets (`--also`).
        seed: Seeds the split, the initial weights and the augmentation.
        sound_clips: Training clips of everyday sounds (`--sounds`).
        taxonomy: Maps the labels of `sound_clips` to sounds; None without such clips.
        initial_weights: The weights to fine-tune (`--from`), if any.
        fingerprints: The fingerprint of each of the clips above.
        store: The log-mel of all clips but `sound_clips`; None in a plan made without audio.
        data_terms: The terms of use of the training data, as one notice for each source.
    """

    recipe: Recipe
    root: Path
    labels: tuple[str, ...]
    train: Sequence[Clip]
    validation: Sequence[Clip]
    test: Sequence[Clip] = ()
    extra: Sequence[Clip] = ()
    seed: int = 0
    sound_clips: Sequence[Clip] = ()
    taxonomy: SoundTaxonomy | None = None
    initial_weights: Weights | None = None
    fingerprints: Mapping[Clip, Fingerprint] = field(default_factory=dict)
    store: FeatureStore | None = None
    data_terms: Sequence[str] = ()

    @property
    def clips_by_split(self) -> dict[str, Sequence[Clip]]:
        """The scene clips by split: `train`, `validation`, `test`, and `also` for `--also`."""
        return {
            "train": self.train,
            "validation": self.validation,
            "test": self.test,
            "also": self.extra,
        }

    @property
    def held_out_clips(self) -> list[Clip]:
        """The validation clips, then the test clips."""
        return [*self.validation, *self.test]

    @property
    def training_scene_clips(self) -> list[Clip]:
        """The main dataset's training clips, then those from other datasets."""
        return [*self.train, *self.extra]

    @property
    def sound_thresholds(self) -> dict[str, float]:
        """The threshold of each sound that the network will detect."""
        return self.taxonomy.thresholds if self.taxonomy else {}

    @property
    def terms(self) -> tuple[str, ...]:
        """The model's terms of use: those of any initial weights, then those of the data."""
        inherited = self.initial_weights.metadata.terms if self.initial_weights else ()
        return tuple(dict.fromkeys([*inherited, *self.data_terms]))

    @property
    def training_devices(self) -> tuple[str, ...]:
        """The named devices of the training scene clips and of any initial weights, sorted."""
        devices = {clip.device for clip in self.training_scene_clips} - {UNKNOWN_DEVICE}
        if self.initial_weights:
            devices.update(self.initial_weights.metadata.training_devices)
        return tuple(sorted(devices))

    def get_features(self, clips: Sequence[Clip]) -> FeatureStore:
        """Return the log-mel of some of the plan's scene clips, in the given order."""
        assert self.store is not None
        return self.store.select_clips(clips)


def plan_run(
    dataset: Dataset,
    recipe: Recipe,
    fold: int | None = None,
    extra_clips: Sequence[Clip] = (),
    seed: int = 0,
    sound_clips: Sequence[Clip] = (),
    initial_weights: Weights | None = None,
    split_table: Path | None = None,
) -> TrainingPlan:
    """Load the features, split the data, and keep held-out recordings out of training.

    Args:
        dataset: The main dataset, whose labels become the scenes.
        recipe: The settings.
        fold: The official fold to use, or None to use all clips.
        extra_clips: More training clips. Those whose label `dataset` lacks are left out.
        seed: Seeds the split, the initial weights and the augmentation.
        sound_clips: Everyday sounds, for the network to detect and to be robust against.
        initial_weights: Weights to fine-tune. They replace the recipe's `NETWORK_TABLES`.
        split_table: A table that lists the only clips of `dataset` to train on.

    Raises:
        EdgeAscError: The settings or the data would stop the run or invalidate its scores.
    """
    recipe = _resolve_recipe(dataset, recipe, sound_clips, initial_weights)
    frontend = recipe.frontend
    listed = list_run_clips(dataset, fold, split_table)
    listed_clips = {*listed.train, *listed.test}
    dataset_clips = filter_usable_clips(
        [clip for clip in dataset.clips if clip in listed_clips], frontend
    )
    usable_extra_clips = filter_usable_clips(_drop_unknown_labels(extra_clips, dataset), frontend)
    store = load_features([*dataset_clips, *usable_extra_clips], frontend)
    sound_clips = filter_usable_clips(sound_clips, frontend)
    fingerprints = compute_fingerprints(store)
    fingerprints = fingerprints | compute_fingerprints(load_features(sound_clips, frontend))

    # Copies of one recording get the same recording ID, so that the split keeps them together.
    merged_clips = merge_duplicate_recordings(dataset_clips, fingerprints)
    merged_by_original = dict(zip(dataset_clips, merged_clips, strict=True))
    for original, merged in merged_by_original.items():
        fingerprints[merged] = fingerprints[original]
    plan = replace(
        split_dataset(dataset, listed, merged_by_original, recipe, seed),
        initial_weights=initial_weights,
        fingerprints=fingerprints,
        store=replace(store, clips=[*merged_by_original.values(), *usable_extra_clips]),
    )

    _reject_leaking_weights(plan)
    plan = replace(
        plan,
        extra=_drop_held_out_recordings("--also", usable_extra_clips, plan),
        sound_clips=_drop_held_out_recordings("--sounds", sound_clips, plan),
    )
    if extra_clips and not plan.extra:
        raise EdgeAscError(
            f"no clip of --also is new and has a label of {dataset.root}", "leave it out"
        )
    _check_clip_lengths(plan)
    if sound_clips:
        plan = replace(plan, taxonomy=_load_plan_taxonomy(plan))
    return plan


def list_run_clips(dataset: Dataset, fold: int | None, split_table: Path | None) -> ListedClips:
    """Return the clips that an official fold and a split table select.

    Args:
        dataset: The main dataset.
        fold: The official fold. With None, a split table implies the dataset's only fold, and
            otherwise no clips are for testing.
        split_table: A table of the only clips to train on, such as DCASE's `split5.csv`.

    Raises:
        EdgeAscError: The fold or the table is invalid, or the table lists a clip that the fold
            does not train on.
    """
    if split_table and fold is None:
        fold = _find_only_fold(dataset)
    train, test = (dataset.clips, []) if fold is None else load_official_fold(dataset, fold)
    if split_table is None:
        return ListedClips(train=train, test=test)
    if not split_table.is_file():
        raise EdgeAscError(
            f"--split {split_table} is not a file", "name a table of clips, such as split5.csv"
        )
    subset = read_listed_clips(dataset, split_table)
    fold_training_clips = set(train)
    outside_names = [clip.display_name for clip in subset if clip not in fold_training_clips]
    if outside_names:
        raise EdgeAscError(
            f"{split_table} lists clips that fold {fold} does not train on "
            f"({format_truncated_list(outside_names)})",
            "delete those rows",
        )
    return ListedClips(train=subset, test=test)


def _find_only_fold(dataset: Dataset) -> int | None:
    """Return the number of the dataset's only fold, or None. Several folds are an error."""
    fold_numbers = sorted(find_fold_files(dataset))
    if len(fold_numbers) > 1:
        raise EdgeAscError(
            f"{dataset.root} has {len(fold_numbers)} folds",
            f"name the one that --split belongs to, as in --fold {fold_numbers[0]}",
        )
    return fold_numbers[0] if fold_numbers else None


def split_dataset(
    dataset: Dataset,
    listed: ListedClips,
    usable_clips: Mapping[Clip, Clip],
    recipe: Recipe,
    seed: int,
) -> TrainingPlan:
    """Return a plan that has only the training, validation and test clips.

    Args:
        dataset: The main dataset.
        listed: The result of `list_run_clips`.
        usable_clips: Maps each clip that contains audio to the clip to use, whose recording ID
            is shared with its copies.
        recipe: Gives the validation fraction.
        seed: Seeds the choice of the validation clips.
    """
    train = [usable_clips[clip] for clip in listed.train if clip in usable_clips]
    test = [usable_clips[clip] for clip in listed.test if clip in usable_clips]

    test_recordings = {clip.recording for clip in test}
    is_kept = [clip.recording not in test_recordings for clip in train]
    reason = "whose recordings have a copy among the test clips"
    train = _filter_and_warn("--fold", train, is_kept, reason)

    # With a fold, the test clips can provide the accuracy curve unless it selects the epoch.
    config = recipe.training
    validation: list[Clip] = []
    if config.validation_fraction and (not listed.test or config.kept_epoch == "best"):
        train, validation = split_train_validation(train, config.validation_fraction, seed)
    return TrainingPlan(
        recipe=recipe,
        root=dataset.root,
        labels=dataset.labels,
        train=train,
        validation=validation,
        test=test,
        seed=seed,
    )


def _resolve_recipe(
    dataset: Dataset, recipe: Recipe, sound_clips: Sequence[Clip], initial_weights: Weights | None
) -> Recipe:
    """Return the recipe with its final network, after the checks that need no audio."""
    if initial_weights:
        fixed_tables = {name: getattr(initial_weights.recipe, name) for name in NETWORK_TABLES}
        recipe = replace(recipe, **fixed_tables)
    if len(dataset.labels) < 2:
        raise EdgeAscError(f"{dataset.root} has one class", "give training at least two")
    # These two raise an error for an invalid directory.
    find_microphone_responses(recipe)
    find_room_responses(recipe)
    if sound_clips:
        _validate_sound_settings(recipe, sound_clips, initial_weights)
    elif recipe.sounds.taxonomy:
        raise EdgeAscError(f"the recipe {recipe.name} learns sounds", "give them with --sounds")
    return recipe


def _validate_sound_settings(
    recipe: Recipe, sound_clips: Sequence[Clip], initial_weights: Weights | None
) -> None:
    """Raise EdgeAscError unless the network, the clips and any teacher allow learning sounds."""
    if not isinstance(recipe.network, SlimCliqueNetConfig):
        raise EdgeAscError("only a slim_clique network learns sounds", "leave out --sounds")
    for clip in sound_clips:
        if is_precomputed(clip.path):
            raise EdgeAscError(f"{clip.path} is log-mel", "give --sounds a dataset of audio")
    if not recipe.sounds.teacher_path:
        return
    if not recipe.network.embedding_width:
        remedy = "add --set network.embedding=192"
        if initial_weights:
            remedy = "start from weights that have one"
        raise EdgeAscError("sounds.teacher needs a projection", remedy)
    Teacher(recipe.sounds.teacher_path)  # raises an error if the file is not YAMNet


def _reject_leaking_weights(plan: TrainingPlan) -> None:
    """Raise EdgeAscError if the initial weights were trained on a held-out clip."""
    weights = plan.initial_weights
    if not (weights and weights.split):
        return
    was_trained_on = weights.split.match_training_clips(plan.held_out_clips, plan.fingerprints)
    leaked_names = [clip.display_name for clip in compress(plan.held_out_clips, was_trained_on)]
    if leaked_names:
        raise EdgeAscError(
            f"{weights.path.parent} was trained on clips that this run holds out "
            f"({format_truncated_list(leaked_names)})",
            "give both the same dataset and --seed or --fold, or hold nothing out with --all and "
            "no --fold or --split",
        )


def _check_clip_lengths(plan: TrainingPlan) -> None:
    """Require a whole training segment for each scene, and warn about shorter clips."""
    segment_frames = plan.recipe.input.segment_frames
    training_store = plan.get_features(plan.training_scene_clips)
    try:
        require_segments(
            training_store, plan.labels, plan.recipe.frontend, segment_frames, "training clip"
        )
    except EdgeAscError as error:
        remedy = _suggest_shorter_segments(plan, training_store) or error.remedy
        raise EdgeAscError(error.cause, remedy) from error
    clips = [*plan.training_scene_clips, *plan.held_out_clips]
    is_short = plan.get_features(clips).lengths < segment_frames
    short_names = [clip.display_name for clip in compress(clips, is_short)]
    if short_names:
        log_warning(
            "Shorter than a segment, so unused in training and counted as errors when scored: "
            + format_truncated_list(short_names)
        )


def _suggest_shorter_segments(plan: TrainingPlan, store: FeatureStore) -> str:
    """Return a remedy with a segment length that half of each scene's clips reach, or ""."""
    lengths_by_label = map_reduce(
        range(len(store)), lambda index: store.clips[index].label, store.lengths.__getitem__
    )
    # Centred frames give a clip one more frame than its duration holds.
    frame_count = min(median_low(lengths_by_label.get(label, [0])) for label in plan.labels) - 1
    if frame_count < _MIN_SUGGESTED_SEGMENT_FRAMES:
        return ""
    options = f"add --set input.segment_frames={frame_count}"
    if plan.initial_weights:
        options = f"leave out --from, whose weights fix the length, and {options}"
    return f"{options}, or give longer clips"


def _load_plan_taxonomy(plan: TrainingPlan) -> SoundTaxonomy:
    """Load the recipe's taxonomy, and check it against the sound clips."""
    if not plan.sound_clips:
        raise EdgeAscError("every clip of --sounds is of a held-out recording", "give others")
    labels = sorted({clip.label for clip in plan.sound_clips})
    return load_taxonomy(plan.recipe.sounds.taxonomy, labels)


def _drop_unknown_labels(extra_clips: Sequence[Clip], dataset: Dataset) -> list[Clip]:
    """Return the extra clips whose label `dataset` has, and name the others in a warning."""
    is_kept = [clip.label in dataset.labels for clip in extra_clips]
    reason = f"whose labels {dataset.root.name} lacks"
    return _filter_and_warn("--also", extra_clips, is_kept, reason)


def _drop_held_out_recordings(option: str, clips: Sequence[Clip], plan: TrainingPlan) -> list[Clip]:
    """Return `clips` without every recording that shares audio with a held-out clip."""
    is_held_out = match_fingerprints(
        [plan.fingerprints[clip] for clip in clips],
        [plan.fingerprints[clip] for clip in plan.held_out_clips],
    )
    leaking_recordings = {(clip.root, clip.recording) for clip in compress(clips, is_held_out)}
    is_kept = [(clip.root, clip.recording) not in leaking_recordings for clip in clips]
    return _filter_and_warn(option, clips, is_kept, "of recordings that are held out")


def _filter_and_warn(
    option: str, clips: Sequence[Clip], is_kept: list[bool], reason: str
) -> list[Clip]:
    """Return the clips for which `is_kept` is true, and name the others in a warning."""
    dropped = [clip.display_name for clip, kept in zip(clips, is_kept, strict=True) if not kept]
    if dropped:
        log_warning(f"{option}: left out clips {reason}: {format_truncated_list(dropped)}")
    return list(compress(clips, is_kept))
