"""The losses of a network that learns sounds, and the layers that exist only in training."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_asc.training.augmentation.mixer import MixtureTargets
from edge_asc.training.augmentation.sound_targets import NO_CLIP, UNKNOWN_TARGET, SourceBank
from edge_asc.training.schema import SoundsConfig

_HARD_EXAMPLE_WEIGHT = 3.0  # is added to a sound's weight of 1, times the error of its probability
_COSINE_LOGIT_SCALE = 10.0
_CONTRASTIVE_WEIGHT = 0.3  # relative to the cosine distance from the teacher's embedding
_TEACHER_CLASS_WEIGHT = 0.04  # of each class's cross-entropy, relative to the same
_TEACHER_CLASS_PRIOR_LOGIT = -6.0


def compute_sound_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the weighted binary cross-entropy, averaged over all (batch, sounds) entries.

    An entry whose target is `UNKNOWN_TARGET` contributes 0, but still counts in the mean. Most
    targets are easy negatives, so an entry's weight grows with its error, as in a focal loss.
    """
    is_known = targets != UNKNOWN_TARGET
    targets = targets * is_known
    errors = (logits.detach().sigmoid() - targets).abs()
    weights = (1 + _HARD_EXAMPLE_WEIGHT * errors) * is_known
    return functional.binary_cross_entropy_with_logits(logits, targets, weights)


def compute_weak_scene_loss(
    logits: Tensor, possible_scenes: Tensor, is_scene_independent: Tensor
) -> Tensor:
    """Return the scene loss for mixtures, whose scene is only partly known.

    Args:
        logits: (batch, classes) scene logits.
        possible_scenes: (batch, classes) booleans. The loss rewards these scenes' total
            probability.
        is_scene_independent: (batch,) booleans. The loss rewards a uniform distribution there.
    """
    log_probabilities = logits.log_softmax(1)
    log_possible_probability = log_probabilities.masked_fill(~possible_scenes, -1e4).logsumexp(1)
    uniformity = log_probabilities.mean(1) + math.log(logits.shape[1])
    has_possible_scene = possible_scenes.any(1)
    rewards = log_possible_probability * has_possible_scene + uniformity * is_scene_independent
    return -rewards.mean()


class MixtureLoss(nn.Module):
    """The weighted sum of the sound, scene, distillation and clip losses on mixtures.

    With a teacher, it has two layers that read the embedding and are never exported: one predicts
    all of the teacher's classes, and one tells which clip a source came from.

    Args:
        config: Gives the weights.
        bank: Gives the sizes of the two layers.
    """

    def __init__(self, config: SoundsConfig, bank: SourceBank) -> None:
        super().__init__()
        self._config = config
        if config.teacher_path:
            embedding_width = bank.teacher_embeddings.shape[1]
            self.teacher_classifier = nn.Linear(embedding_width, bank.teacher_scores.shape[1])
            nn.init.constant_(self.teacher_classifier.bias, _TEACHER_CLASS_PRIOR_LOGIT)
            clip_count = int(bank.clip_indices.max()) + 1
            self.clip_prototypes = nn.Parameter(torch.randn(clip_count, embedding_width) / 10)

    def forward(
        self, targets: MixtureTargets, scene_logits: Tensor, embedding: Tensor, sound_logits: Tensor
    ) -> Tensor:
        """Return the loss of the network's three outputs for a batch of mixtures."""
        config = self._config
        sound_loss = compute_sound_loss(sound_logits, targets.sounds)
        scene_loss = compute_weak_scene_loss(
            scene_logits, targets.possible_scenes, targets.is_scene_independent
        )
        loss = config.sound_loss_weight * sound_loss + config.scene_loss_weight * scene_loss
        if not config.teacher_path:
            return loss
        unit_embedding = functional.normalize(embedding)
        distillation_loss = self._compute_distillation_loss(unit_embedding, targets)
        clip_loss = self._compute_clip_loss(unit_embedding, targets)
        return (
            loss
            + config.distillation_loss_weight * distillation_loss
            + config.clip_loss_weight * clip_loss
        )

    def _compute_distillation_loss(self, unit_embedding: Tensor, targets: MixtureTargets) -> Tensor:
        """Return the batch mean of the cosine, contrastive and class losses against the teacher."""
        cosine_distances = 1 - (unit_embedding * targets.embeddings).sum(1)
        scaled_targets = targets.embeddings.T * _COSINE_LOGIT_SCALE
        contrastive_losses = functional.cross_entropy(
            unit_embedding @ scaled_targets,
            (targets.embeddings @ scaled_targets).softmax(1),
            reduction="none",
        )
        embedding_losses = cosine_distances + _CONTRASTIVE_WEIGHT * contrastive_losses
        class_logits = self.teacher_classifier(unit_embedding * _COSINE_LOGIT_SCALE)
        class_loss = functional.binary_cross_entropy_with_logits(
            class_logits, targets.teacher_scores, reduction="sum"
        )
        total = (
            embedding_losses * targets.has_embedding
        ).sum() + _TEACHER_CLASS_WEIGHT * class_loss
        return total / len(unit_embedding)

    def _compute_clip_loss(self, unit_embedding: Tensor, targets: MixtureTargets) -> Tensor:
        """Return the cross-entropy of identifying the first source's clip, averaged over the batch.

        It keeps similar sounds distinguishable. A mixture without a clip or an embedding adds 0.
        """
        cosines = unit_embedding @ functional.normalize(self.clip_prototypes).T
        clip_indices = torch.where(targets.has_embedding, targets.clip_indices, NO_CLIP)
        total = functional.cross_entropy(
            2 * _COSINE_LOGIT_SCALE * cosines, clip_indices, ignore_index=NO_CLIP, reduction="sum"
        )
        return total / len(unit_embedding)
