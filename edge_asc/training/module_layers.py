"""Measuring the size and the computation of each layer of a PyTorch module."""

import math
from contextlib import ExitStack

import torch
from more_itertools import map_reduce
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from edge_asc.evaluation.complexity import LayerCost


def list_module_layers(module: nn.Module, example: Tensor) -> list[LayerCost]:
    """Return a row for each submodule that has parameters or computes products itself.

    What `module` itself holds and computes, outside of its submodules, is in a last row. A
    parameter that several submodules share counts for the first of them.

    Args:
        module: A network in evaluation mode.
        example: The (1, channels, frames, bands) input of one segment.
    """
    own_flops = dict.fromkeys(module.modules(), 0)
    active_modules: list[nn.Module] = []
    flop_counter = FlopCounterMode(display=False)

    def charge_active_module() -> None:
        if active_modules:
            uncharged_flops = flop_counter.get_total_flops() - sum(own_flops.values())
            own_flops[active_modules[-1]] += uncharged_flops

    def enter_module(submodule: nn.Module, *_: object) -> None:
        charge_active_module()
        active_modules.append(submodule)

    def exit_module(*_: object) -> None:
        charge_active_module()
        active_modules.pop()

    with ExitStack() as hooks:
        for submodule in own_flops:
            hooks.enter_context(submodule.register_forward_pre_hook(enter_module))
            hooks.enter_context(submodule.register_forward_hook(exit_module))
        with torch.no_grad(), flop_counter:
            module(example)

    parameters_by_module_name = map_reduce(
        module.named_parameters(), lambda item: item[0].rpartition(".")[0], lambda item: item[1]
    )
    layers = []
    root, *descendants = module.named_modules()
    for name, submodule in (*descendants, root):
        parameters = parameters_by_module_name.get(name, [])
        if parameters or own_flops[submodule]:
            shapes = [tuple(parameter.shape) for parameter in parameters]
            layer = LayerCost(
                name=name or "other",
                weight_shape=max(shapes, key=math.prod, default=()),
                parameters=sum(parameter.numel() for parameter in parameters),
                parameter_bytes=sum(parameter.nbytes for parameter in parameters),
                macs=own_flops[submodule] // 2,
            )
            layers.append(layer)
    return layers
