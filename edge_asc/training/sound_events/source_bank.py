"""Building a run's bank of sources: segments of single sound clips and of resynthesised scenes.

The teacher scores each source alone and at one level, never a mixture, because under a voice it
misses most other sounds. `SoundMixer` mixes the sources later, in each batch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import soxr
from numpy.random import Generator
from scipy import special

from edge_asc.datasets.clips import Clip, FeatureStore
from edge_asc.datasets.features import read_clip_samples
from edge_asc.features.logmel import compute_log_mel
from edge_asc.training.augmentation.crops import Crops, sample_crops
from edge_asc.training.augmentation.degradations import degrade_audio
from edge_asc.training.augmentation.impulse_responses import (
    find_room_responses,
    read_impulse_responses,
)
from edge_asc.training.augmentation.sound_targets import NO_CLIP, UNKNOWN_TARGET, SourceBank
from edge_asc.training.augmentation.waveforms import resynthesize_waveform, scale_to_level
from edge_asc.training.networks.slim import SlimCliqueNetConfig
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.schema import Recipe
from edge_asc.training.sound_events.excerpts import ExcerptSampler
from edge_asc.training.sound_events.soft_targets import calibrate_teacher_logits, soften_targets
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy
from edge_asc.training.sound_events.teacher import (
    TEACHER_SAMPLE_RATE,
    Teacher,
    reduce_teacher_embeddings,
)
from edge_asc.utils.parallel import parallel_map
from edge_asc.utils.progress import create_progress_bar

_SOURCES_PER_JOB = 500
_SCENE_FRACTION = 0.1  # of the bank
_LABEL_SHARE_EXPONENT = 0.35  # a label's share grows as its clip count to this power
_UNLABELLED_WEIGHT = 5.0  # such a label stands for many kinds of sound
_SINGLE_EVENT_PROBABILITY = 0.15
_DEGRADATION_PROBABILITY = 0.1
_TEACHER_LEVEL_DBFS = -25.0
_STORED_LEVEL_DBFS = -30.0

_load_teacher = cache(Teacher)  # once in each process


class _Source(NamedTuple):
    """One source before its targets are computed, or many with a leading axis on each field."""

    segment: np.ndarray
    teacher_logits: np.ndarray
    teacher_embedding: np.ndarray
    # For a sound clip, its index. For a scene, the number of sound clips plus the scene's index.
    origin_index: np.ndarray
    is_single_event: np.ndarray


def compute_clip_shares(clips: Sequence[Clip], taxonomy: SoundTaxonomy) -> np.ndarray:
    """Return each clip's share of the sources. The shares sum to 1.

    A label's share grows slowly with its clip count, times the weight of its sound. Within a
    label, a recording's share grows as the square root of its clip count.
    """
    recording_sizes = Counter((clip.label, clip.recording) for clip in clips)
    shares = np.array([recording_sizes[clip.label, clip.recording] ** -0.5 for clip in clips])
    labels = np.array([clip.label for clip in clips])
    for label, clip_count in Counter(labels.tolist()).items():
        weights = [sound.weight for sound in taxonomy.sounds.values() if label in sound.labels]
        default_weight = _UNLABELLED_WEIGHT if label in taxonomy.unlabelled_labels else 1
        label_share = clip_count**_LABEL_SHARE_EXPONENT * max(weights, default=default_weight)
        shares[labels == label] *= label_share / shares[labels == label].sum()
    return shares / shares.sum()


def create_source_bank(
    plan: TrainingPlan, store: FeatureStore, scene_targets: np.ndarray, rng: Generator
) -> SourceBank:
    """Make about `sounds.mixtures` sources, on every core.

    Args:
        plan: Gives the recipe, the sound clips and their taxonomy.
        store: The log-mel of the training scenes.
        scene_targets: (clips, scenes) one-hot targets of `store`.
        rng: Seeds every job.
    """
    jobs = list(_list_jobs(plan, store, scene_targets, rng))
    results = parallel_map(_SourceJob.create_sources, jobs)
    with create_progress_bar("Preparing sounds", len(jobs), results) as progress_bar:
        sources = _Source(*map(np.concatenate, zip(*progress_bar, strict=True)))

    taxonomy = plan.taxonomy
    assert taxonomy and isinstance(plan.recipe.network, SlimCliqueNetConfig)
    labels = [clip.label for clip in plan.sound_clips]
    origins = sources.origin_index
    is_scene = origins >= len(labels)

    def has_label_among(names: Sequence[str]) -> np.ndarray:
        return np.append(np.isin(labels, names), [False] * len(plan.labels))[origins]

    embeddings = sources.teacher_embedding.astype(np.float32)
    if plan.recipe.sounds.teacher_path:
        embeddings = reduce_teacher_embeddings(embeddings, plan.recipe.network.embedding_width)
    hinted_scenes = [taxonomy.get_possible_scenes(label, plan.labels) for label in labels]
    return SourceBank(
        segments=sources.segment,
        sound_targets=_compute_targets(plan, sources, has_label_among(taxonomy.exact_labels)),
        teacher_scores=special.expit(sources.teacher_logits).astype(np.float16),
        teacher_embeddings=embeddings,
        clip_indices=np.where(is_scene, NO_CLIP, origins),
        possible_scenes=np.vstack([hinted_scenes, np.eye(len(plan.labels), dtype=bool)])[origins],
        is_scene_independent=has_label_among(taxonomy.scene_independent_labels),
        is_masker=has_label_among(taxonomy.masker_labels),
    )


def _compute_targets(plan: TrainingPlan, sources: _Source, is_exact: np.ndarray) -> np.ndarray:
    """Return (sources, sounds) targets: the labels', softened by the teacher unless `is_exact`."""
    taxonomy = plan.taxonomy
    assert taxonomy
    clip_targets = [taxonomy.get_clip_targets(clip.accepted_labels) for clip in plan.sound_clips]
    origin_targets = np.vstack([clip_targets, taxonomy.get_scene_targets(plan.labels)])
    all_targets = origin_targets[sources.origin_index]
    for targets, sound in zip(all_targets.T, taxonomy.sounds.values(), strict=True):
        if not (sound.is_transient or sound.is_masker):
            # A fraction of a second of a stationary sound may not be recognisable.
            targets[sources.is_single_event & (targets == 1)] = UNKNOWN_TARGET
        if plan.recipe.sounds.teacher_path and sound.teacher_classes:
            logits = sources.teacher_logits[:, sound.teacher_classes].max(axis=1)
            soft_targets = soften_targets(targets, calibrate_teacher_logits(logits, targets))
            targets[~is_exact] = soft_targets[~is_exact]
    return all_targets


def _list_jobs(
    plan: TrainingPlan, store: FeatureStore, scene_targets: np.ndarray, rng: Generator
) -> Iterator["_SourceJob"]:
    """Divide the clips and the scene crops among jobs of similar size."""
    assert plan.taxonomy
    recipe = plan.recipe
    clips = plan.sound_clips
    total_count = recipe.sounds.source_count
    rooms = read_impulse_responses(find_room_responses(recipe), recipe.frontend.sample_rate)
    expected_counts = (
        compute_clip_shares(clips, plan.taxonomy) * total_count * (1 - _SCENE_FRACTION)
    )
    counts = np.ceil(expected_counts).astype(int)
    job_count = min(len(clips), total_count // _SOURCES_PER_JOB + 1)
    crop_count = int(total_count * _SCENE_FRACTION / job_count) + 1
    crop_frames = recipe.input.segment_frames + 1
    for indices in np.array_split(rng.permutation(len(clips)), job_count):
        yield _SourceJob(
            recipe=recipe,
            rooms=rooms,
            clips=[(index, clips[index], counts[index]) for index in indices],
            scene_crops=sample_crops(store, scene_targets, crop_count, crop_frames, rng),
            first_scene_index=len(clips),
            rng=rng.spawn(1)[0],
        )


@dataclass
class _SourceJob:
    """The sources that one process makes at a time.

    Attributes:
        recipe: Gives the front end and the teacher.
        rooms: Measured room impulse responses.
        clips: Each clip's index, the clip, and the number of sources to cut from it.
        scene_crops: Each is resynthesised as one source.
        first_scene_index: The `origin_index` of the first scene.
        rng: This job's own generator.
    """

    recipe: Recipe
    rooms: Sequence[np.ndarray]
    clips: list[tuple[int, Clip, int]]
    scene_crops: Crops
    first_scene_index: int
    rng: Generator

    def create_sources(self) -> _Source:
        """Return the job's sources, stacked."""
        frontend = self.recipe.frontend
        segment_samples = self.recipe.input.segment_frames * frontend.hop_length
        sources = []
        for clip_index, clip, source_count in self.clips:
            clip_samples = read_clip_samples(clip, frontend.sample_rate)
            sampler = ExcerptSampler(
                clip_samples, frontend.sample_rate, segment_samples, self.rooms
            )
            for _ in range(source_count):
                is_single_event = self.rng.random() < _SINGLE_EVENT_PROBABILITY
                samples = sampler.sample_excerpt(self.rng, is_single_event)
                sources.append(self._create_source(samples, clip_index, is_single_event))
        for log_mel, scene_target in zip(*self.scene_crops, strict=True):
            if len(log_mel) >= self.recipe.input.segment_frames:
                samples = np.resize(
                    resynthesize_waveform(log_mel, frontend, self.rng), segment_samples
                )
                origin_index = self.first_scene_index + scene_target.argmax()
                sources.append(self._create_source(samples, origin_index, is_single_event=False))
        return _Source(*map(np.stack, zip(*sources, strict=True)))

    def _create_source(
        self, samples: np.ndarray, origin_index: int, is_single_event: bool
    ) -> _Source:
        """Run any teacher on clean `samples`, and return its outputs with a log-mel segment.

        The samples are sometimes degraded before the log-mel is computed.
        """
        frontend = self.recipe.frontend
        logits = embedding = np.empty(0)
        if self.recipe.sounds.teacher_path:
            levelled = scale_to_level(samples, _TEACHER_LEVEL_DBFS)
            levelled /= max(1, np.abs(levelled).max())
            teacher_input = soxr.resample(levelled, frontend.sample_rate, TEACHER_SAMPLE_RATE)
            outputs = _load_teacher(self.recipe.sounds.teacher_path).predict(teacher_input)
            logits = outputs.logits.max(axis=0)
            embedding = outputs.embeddings.mean(axis=0)
        if self.rng.random() < _DEGRADATION_PROBABILITY:
            samples = degrade_audio(samples, frontend, self.rng)
        log_mel = compute_log_mel(scale_to_level(samples, _STORED_LEVEL_DBFS), frontend)
        return _Source(
            segment=log_mel[: self.recipe.input.segment_frames].astype(np.float16),
            teacher_logits=logits.astype(np.float16),
            teacher_embedding=embedding.astype(np.float16),
            origin_index=np.array(origin_index),
            is_single_event=np.array(is_single_event),
        )
