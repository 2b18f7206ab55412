"""Custom sounds as TFLite operators. It mirrors `CustomSoundHead` and `compute_signatures`."""

import numpy as np

from edge_asc.export.builder import LARGE_VALUE, Tensor, concatenate
from edge_asc.export.network import NetworkTensors, whiten_vectors
from edge_asc.features.settings import FrontEndConfig
from edge_asc.model.custom_sounds import CustomSoundHead
from edge_asc.model.signature import build_contrast_matrix, get_percentile_rank

_TIE_BREAK_DB_PER_FRAME = 1e-4
_MARGIN_BELOW_LOG_FLOOR_DB = 10.0  # The ripple of a synthetic noise floor may be below the floor.


def compute_signature(log_mel: Tensor, config: FrontEndConfig) -> Tensor:
    """Return the (1, bands) spectral signature of a (frames, bands) segment, in dB.

    TFLite Micro cannot sort, so each band's k-th largest level is found by removing its maximum
    k - 1 times. The levels are first made positive and distinct; the contrast cancels the offset.
    """
    frame_count, band_count = log_mel.shape
    offset_db = _MARGIN_BELOW_LOG_FLOOR_DB - 10 * np.log10(config.log_floor)
    tie_breaks_db = np.arange(frame_count)[:, np.newaxis] * _TIE_BREAK_DB_PER_FRAME
    levels_db = log_mel * config.db_per_unit + (offset_db + tie_breaks_db)
    for _ in range(get_percentile_rank(frame_count) - 1):
        distances_from_maximum = levels_db.amax(0, keepdims=True) - levels_db
        levels_db = levels_db.minimum(distances_from_maximum * LARGE_VALUE)
    return levels_db.amax(0, keepdims=True) @ build_contrast_matrix(band_count)


def apply_sound_head(
    head: CustomSoundHead, network: NetworkTensors, signature: Tensor | None
) -> Tensor:
    """Return the (1, sounds) probabilities, in the order of `Metadata.sounds`.

    Args:
        head: The classifiers of the custom sounds and of the suppressors.
        network: The network's outputs.
        signature: The result of `compute_signature`, or None if `head` does not use it.
    """
    assert network.embedding is not None
    similarities = network.embedding @ head.embedding_weights
    if signature is not None and head.signature_whitening is not None:
        similarities += whiten_vectors(signature, head.signature_whitening) @ head.signature_weights

    logits = similarities + head.biases
    probabilities = logits.sigmoid()
    for group in head.exclusive_groups:
        best_match = (similarities * logits.mask_positive() * group).amax(1, keepdims=True)
        probabilities *= 1 - (best_match - similarities).mask_positive() * group

    sources = [probabilities] if network.sounds is None else [network.sounds, probabilities]
    sounds = concatenate(sources, axis=1).take(head.output_indices, axis=1)
    if head.suppression is None:
        return sounds
    return sounds * (1 - probabilities @ head.suppression).maximum(0)
