"""Mixing the bank's sources, and the losses on the mixtures."""

import pytest
import torch

from edge_asc.training.augmentation.mixer import Layer, SoundMixer
from edge_asc.training.recipe import load_recipe
from edge_asc.training.schema import SoundsConfig
from edge_asc.training.sound_events.losses import MixtureLoss
from tests.support.source_bank import TONE_BANDS, create_tone_bank

SCENE_BAND = 41
BANK = create_tone_bank(is_scene_independent=[True, False, True], is_masker=[False, False, True])


@pytest.fixture(scope="module")
def mixtures():
    """The (600, bands) mean mel power of random mixtures, and their targets."""
    torch.manual_seed(0)
    scene_power = torch.full((4, 100, 42), 1e-12)
    scene_power[..., SCENE_BAND] = 1
    mixer = SoundMixer(BANK, load_recipe("edge").frontend, torch.device("cpu"))
    scene_targets = torch.tensor([[0.0, 1]] * 4)
    power, targets = mixer.sample_mixtures(
        600, Layer(scene_power, torch.zeros(4, 3)), scene_targets
    )
    return power.mean(1), targets


def test_mixture_targets_are_exactly_the_sources_that_were_added(mixtures):
    spectra, targets = mixtures
    peaks = torch.stack([spectra[:, band - 4 : band + 5].amax(1) for band in TONE_BANDS], 1)
    assert torch.equal(targets.sounds == 1, peaks > 0.01)
    assert torch.equal(targets.teacher_scores, targets.sounds)


def test_masker_is_added_more_often_than_other_sources(mixtures):
    first_share, second_share, masker_share = mixtures[1].sounds.mean(0)
    assert masker_share > max(first_share, second_share) + 0.1


def test_embedding_target_is_first_source_even_under_masker(mixtures):
    _, targets = mixtures
    assert torch.equal(targets.embeddings.argmax(1), targets.clip_indices)
    is_masked = (targets.clip_indices == 0) & (targets.sounds[:, 2] == 1)
    assert targets.has_embedding[is_masked].float().mean() > 0.5


def test_background_scene_is_a_target_only_if_the_first_source_is_scene_independent(mixtures):
    spectra, targets = mixtures
    has_scene = targets.possible_scenes[:, 1]
    assert has_scene.any()
    assert not targets.possible_scenes[:, 0].any()
    assert (spectra[has_scene, SCENE_BAND] > 0.1).all()
    assert (targets.clip_indices[has_scene] != 1).all()
    assert (spectra[targets.is_scene_independent, SCENE_BAND] < 1e-3).all()


def test_mixture_loss_is_lower_for_teacher_embedding_than_for_another(mixtures):
    _, targets = mixtures
    torch.manual_seed(0)
    compute_loss = MixtureLoss(SoundsConfig(teacher_path="yamnet", clip_loss_weight=0), BANK)
    right_loss, wrong_loss = (
        compute_loss(targets, torch.zeros(600, 2), embeddings, torch.zeros(600, 3)).item()
        for embeddings in (targets.embeddings, targets.embeddings.roll(1, 1))
    )
    assert right_loss < wrong_loss - 1
