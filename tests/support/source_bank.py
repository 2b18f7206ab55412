"""A source bank whose sources can be told apart in any mixture."""

import numpy as np

from edge_asc.training.augmentation.sound_targets import SourceBank

TONE_BANDS = (6, 20, 34)


def create_tone_bank(is_scene_independent=(True,) * 3, is_masker=(False,) * 3, scene_count=2):
    """Return three sources. Source i has power near `TONE_BANDS[i]`, and only sound i."""
    segments = np.full((3, 100, 42), -30, np.float16)
    for segment, band in zip(segments, TONE_BANDS, strict=True):
        segment[:, band - 1 : band + 2] = 0
    identity = np.eye(3, dtype=np.float32)
    return SourceBank(
        segments=segments,
        sound_targets=identity,
        teacher_scores=identity.astype(np.float16),
        teacher_embeddings=identity,
        clip_indices=np.arange(3),
        possible_scenes=np.zeros((3, scene_count), bool),
        is_scene_independent=np.array(is_scene_independent),
        is_masker=np.array(is_masker),
    )
