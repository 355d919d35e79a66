"""Where a loss keeps its tensors: out of sight of what averages or broadcasts buffers, and on the outputs' device."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

#: Parameters whose optimiser may have its state on another device.
_moved = WeakIdKeyDictionary()


def hide_buffers(module: nn.Module) -> list[tuple[nn.Module, str]]:
    """Turn all buffers into plain attributes, and return the owner and the name of each.

    A loss's tensors are labels, positions and counts. Weight averaging would take means of them, and
    `DistributedDataParallel` would send them all at every step.
    """
    hidden = []
    for owner in module.modules():
        hidden += [(owner, name) for name, buffer in owner._buffers.items() if buffer is not None]
        vars(owner).update(owner._buffers)
        owner._buffers.clear()
    module.register_buffer("no_values", torch.empty(0), persistent=False)  # a problem reads its device from a buffer
    return hidden


def working_device(device: torch.device) -> torch.device:
    """Return the device on which a loss computes, given that of its input. It is the CPU if that one lacks float64."""
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:  # as on Apple's MPS
        return torch.device("cpu")
    return device


def move(loss: nn.Module, device: torch.device) -> None:
    """As `loss.to(device)`, at any time: under `inference_mode`, or after an optimiser's state has been loaded."""
    with torch.inference_mode(False):
        loss.to(device)
    stay(loss)


def stay(loss: nn.Module) -> None:
    """Keep the loss where it is. At its next step, an optimiser brings its state to the loss's parameters."""
    for parameter in loss.parameters():
        _watch_optimisers()
        _moved[parameter] = True


@cache
def _watch_optimisers() -> None:
    """A loss is not told which optimiser has its parameters, so each one looks before its step."""
    register_optimizer_step_pre_hook(follow_parameters)


def follow_parameters(optimizer: Optimizer, *step_arguments: Any) -> None:
    """Bring the optimiser's state to the parameters that `stay` has marked."""
    for parameter in [each for each in _moved if each in optimizer.state] if _moved else ():
        state = optimizer.state[parameter]
        for name, value in state.items():
            if isinstance(value, Tensor) and name != "step":  # torch counts steps on the CPU
                state[name] = value.to(parameter.device)
        del _moved[parameter]
