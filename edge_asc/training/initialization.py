"""The network at the start of training: newly initialised, or copied from earlier weights."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from edge_asc.datasets.clips import FeatureStore
from edge_asc.features.normalisation import Normalisation
from edge_asc.training.plan import TrainingPlan
from edge_asc.training.weights import SceneNetwork

_MIN_BAND_VARIANCE = 1e-4


def initialize_network(plan: TrainingPlan, store: FeatureStore) -> SceneNetwork:
    """Build the plan's network, and copy any initial weights into it.

    Args:
        plan: Gives the recipe, the labels and the initial weights.
        store: The training clips' log-mel. A network without initial weights takes its
            normalisation statistics from it.
    """
    recipe = plan.recipe
    if plan.initial_weights is None:
        normalisation = _fit_normalisation(recipe.input.normalisation, store)
        return SceneNetwork.build(recipe, plan.labels, normalisation, plan.sound_thresholds)
    pretrained = plan.initial_weights.build_network()
    normalisation = pretrained.metadata.normalisation
    network = SceneNetwork.build(recipe, plan.labels, normalisation, plan.sound_thresholds)
    _copy_weights(pretrained, network)
    return network


def _fit_normalisation(kind: str, store: FeatureStore) -> Normalisation:
    """Return the normalisation, with each band's mean and standard deviation if it needs them."""
    if kind == "relative":
        return Normalisation(kind)
    band_sums = np.zeros(store.frames.shape[1])
    band_square_sums = np.zeros(store.frames.shape[1])
    for clip_frames in store:
        log_mel = clip_frames.astype(np.float64)
        band_sums += log_mel.sum(axis=0)
        band_square_sums += np.square(log_mel).sum(axis=0)
    frame_count = store.lengths.sum()
    mean = band_sums / frame_count
    variance = band_square_sums / frame_count - mean**2
    std = np.sqrt(np.maximum(variance, _MIN_BAND_VARIANCE))
    return Normalisation(kind, tuple(mean.tolist()), tuple(std.tolist()))


def _copy_weights(source: SceneNetwork, target: SceneNetwork) -> None:
    """Copy the tensors that both networks have. Classifier rows are matched by label."""
    source_labels = _get_labels_by_layer(source)
    target_labels = _get_labels_by_layer(target)
    target_state = target.module.state_dict()
    for key, source_tensor in source.module.state_dict().items():
        if key not in target_state:
            continue
        layer = key.partition(".")[0]
        if layer in target_labels:
            _copy_rows(source_tensor, source_labels[layer], target_state[key], target_labels[layer])
        else:
            target_state[key] = source_tensor
    target.module.load_state_dict(target_state)


def _get_labels_by_layer(network: SceneNetwork) -> dict[str, Sequence[str]]:
    """Return the labels of each classifier layer's output rows, by the layer's name."""
    return {
        "classifier": network.metadata.labels,
        "sound_classifier": tuple(network.metadata.sounds),
    }


def _copy_rows(
    source: Tensor, source_labels: Sequence[str], target: Tensor, target_labels: Sequence[str]
) -> None:
    """Overwrite, in place, each row of `target` whose label also has a row in `source`."""
    for label in set(source_labels) & set(target_labels):
        target[target_labels.index(label)] = source[source_labels.index(label)]
