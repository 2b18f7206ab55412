"""One optimisation step, and its learning rate."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from edge_asc.training.augmentation.augmenter import AugmentationData, Augmenter
from edge_asc.training.augmentation.sound_targets import UNKNOWN_TARGET
from edge_asc.training.augmentation.transforms import apply_mixup
from edge_asc.training.batches import Batch
from edge_asc.training.schema import TrainingConfig
from edge_asc.training.sound_events.losses import MixtureLoss, compute_sound_loss
from edge_asc.training.tensor_files import Checkpoint, StateDict
from edge_asc.training.weights import DeviceNetwork, SceneNetwork

_WARM_UP_FRACTION = 0.05  # of the steps of a cosine schedule
_STEPS_BEFORE_GRAPH_CAPTURE = 3
# Scales the sound loss on scene segments, whose sounds are mostly absent or unknown.
_SCENE_SOUND_LOSS_FACTOR = 0.4


def compute_learning_rate(config: TrainingConfig, step: int, total_steps: int) -> float:
    """Return the scheduled learning rate for `step`, which counts from 0 to `total_steps` - 1."""
    scale = 1.0
    if config.schedule == "cosine":
        warm_up = min(1.0, (step + 1) / (_WARM_UP_FRACTION * total_steps))
        scale = warm_up * (1 + math.cos(math.pi * step / total_steps)) / 2
    elif config.schedule == "steps":
        scale = config.decay_factor ** (step // config.decay_steps)
    return config.learning_rate * scale


class TrainStep:
    """Augments a batch and makes one AdamW update, unless the gradients are not finite.

    On a GPU, the step is captured as a CUDA graph. The inputs, the learning rate and the counters
    are therefore tensors on the device, which are only ever updated in place.

    Args:
        network: The network to train, which is moved to the device.
        augmentation_data: The run's degraded copies and sources.
        device: The default is CUDA if that is available, and otherwise the CPU.

    Attributes:
        network: The network on its device.
        optimizer: The optimizer of its parameters.
        loss_sum: The sum of the losses of the completed steps, without the L2 penalty.
        skipped_step_count: The number of steps whose gradients were not finite.
    """

    def __init__(
        self,
        network: SceneNetwork,
        augmentation_data: AugmentationData,
        device: torch.device | None = None,
    ) -> None:
        self.network = DeviceNetwork(network, device)
        self._device = self.network.device
        self._config = network.recipe.training
        self._sounds_config = network.recipe.sounds
        self._augmenter = Augmenter(network.recipe, self._device, augmentation_data)
        self._mixture_loss = None
        parameters = list(self.network.module.parameters())
        self._parameters = list(parameters)
        if augmentation_data.source_bank:
            mixture_loss = MixtureLoss(self._sounds_config, augmentation_data.source_bank)
            self._mixture_loss = mixture_loss.to(self._device)
            self._parameters += mixture_loss.parameters()

        self._kernels = [parameter for parameter in parameters if parameter.ndim > 1]
        biases_and_gains = [parameter for parameter in parameters if parameter.ndim <= 1]
        # The loss's own layers come last, so that the network's parameters keep their indices.
        undecayed_parameters = biases_and_gains + self._parameters[len(parameters) :]
        self.optimizer = torch.optim.AdamW(
            [
                {"params": self._kernels, "weight_decay": self._config.weight_decay},
                {"params": undecayed_parameters, "weight_decay": 0.0},
            ],
            fused=True,
            capturable=self._device.type == "cuda",
        )

        self._learning_rate = torch.zeros((), device=self._device)
        self.loss_sum = torch.zeros((), device=self._device)
        self.skipped_step_count = torch.zeros((), device=self._device)
        self._input_buffers: list[Tensor] = []
        self._cuda_graph: torch.cuda.CUDAGraph | None = None
        self._step_count = 0

    def __call__(self, batch: Batch, learning_rate: float) -> None:
        """Train on `batch`, which must have the same shapes on every call."""
        inputs = [torch.from_numpy(array) for array in batch]
        if not self._input_buffers:
            self._input_buffers = [torch.empty_like(each, device=self._device) for each in inputs]
        for buffer, values in zip(self._input_buffers, inputs, strict=True):
            buffer.copy_(values)
        self._learning_rate.fill_(learning_rate)
        self._step_count += 1
        if self._device.type == "cuda":
            self._update_weights_on_gpu()
        else:
            self._update_weights()

    def get_loss_state(self) -> StateDict:
        """Return the weights of the layers that exist only in training, for a checkpoint."""
        return self._mixture_loss.state_dict() if self._mixture_loss else None

    def restore_state(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint's weights and optimizer state. Call this before the first step."""
        self.network.module.load_state_dict(checkpoint.network_state)
        if self._mixture_loss and checkpoint.loss_state:
            self._mixture_loss.load_state_dict(checkpoint.loss_state)
        optimizer_state = checkpoint.optimizer_state
        # The groups' `capturable` flag depends on the current device, not on the checkpoint's.
        param_groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": optimizer_state, "param_groups": param_groups})

    def _update_weights_on_gpu(self) -> None:
        """Replay a CUDA graph, because launching these small kernels takes longer than they run."""
        if self._step_count <= _STEPS_BEFORE_GRAPH_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self._update_weights()
            torch.cuda.synchronize()
            return
        if self._cuda_graph is None:
            self._cuda_graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._cuda_graph):
                self._update_weights()
        self._cuda_graph.replay()

    def _update_weights(self) -> None:
        """Run one optimizer step on the input buffers, and add its loss to `loss_sum`.

        A step with a non-finite gradient is skipped, and counted in `skipped_step_count`.
        """
        self.optimizer.zero_grad()
        loss = self._compute_loss()
        penalised_loss = loss
        if self._config.l2_weight:
            squared_norm = sum(kernel.square().sum() for kernel in self._kernels)
            penalised_loss = loss + self._config.l2_weight * squared_norm
        penalised_loss.backward()

        gradients = [each.grad for each in self._parameters if each.grad is not None]
        is_finite = torch.nn.utils.get_total_norm(gradients).isfinite()
        found_inf = 1 - is_finite.float()
        # A fused optimizer reads this on the device, as it does for torch.amp.GradScaler.
        self.optimizer.found_inf = found_inf  # type: ignore[attr-defined]
        self.skipped_step_count += found_inf
        self.loss_sum += torch.where(is_finite, loss.detach(), 0)
        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate
        self.optimizer.step()

    def _compute_loss(self) -> Tensor:
        """Augment the buffered batch, and return its scene, sound and mixture losses, summed."""
        batch_segments, batch_targets, mixup_weights = self._input_buffers
        batch_segments = batch_segments.float()
        augmented = self._augmenter.augment_scenes(batch_segments, batch_targets)
        segments = apply_mixup(augmented.segments, mixup_weights)
        scene_targets = apply_mixup(augmented.scene_targets, mixup_weights)
        if self._mixture_loss is None:
            return functional.cross_entropy(self.network(segments), scene_targets)

        scene_count = len(segments)
        mixture_count = math.ceil(scene_count * self._sounds_config.mixtures_per_scene)
        mixtures, mixture_targets = self._augmenter.sample_mixtures(
            mixture_count, batch_segments, batch_targets
        )
        outputs = self.network.compute_outputs(torch.cat([segments, mixtures]))
        scene_logits, _, sound_logits = (output[:scene_count] for output in outputs)
        is_mixed_up = mixup_weights[:, None] < 1
        sound_targets = torch.where(is_mixed_up, UNKNOWN_TARGET, augmented.sound_targets)
        sound_loss_weight = self._sounds_config.sound_loss_weight * _SCENE_SOUND_LOSS_FACTOR
        return (
            functional.cross_entropy(scene_logits, scene_targets)
            + sound_loss_weight * compute_sound_loss(sound_logits, sound_targets)
            + self._mixture_loss(mixture_targets, *(output[scene_count:] for output in outputs))
        )
