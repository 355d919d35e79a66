"""Runs a user's closure a second time within a step, so that it leaves no trace and repeats its random draws."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

from ..batches.copies import map_tensors
from ..batches.division import still_statistics


@contextmanager
def weights_replaced(parameters: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The parameters hold these values for a while. Yields copies of their own."""
    own = [parameter.clone() for parameter in parameters]

    def load(source: Sequence[Tensor]) -> None:
        for parameter, value in zip(parameters, source, strict=True):
            parameter.copy_(value)
        torch.clear_autocast_cache()  # it would go on using its casts of the other weights

    load(values)
    try:
        yield own
    finally:
        load(own)


def give_zero_gradients(parameters: Sequence[Tensor]) -> None:
    """Stand in for a backward pass that a rehearsal skips, since the closure may go on to clip or log its gradients."""
    for parameter in parameters:
        if parameter.grad is None and parameter.requires_grad:
            parameter.grad = torch.zeros_like(parameter)


@contextmanager
def rehearsal(parameters: Sequence[Tensor]) -> Iterator[None]:
    """Afterwards torch's random streams, BatchNorm's statistics and the models' inputs are as they were.

    An optimiser is not told of the model, so its modules are met through a hook on every call.
    """
    met: set[nn.Module] = set()
    afterwards = ExitStack()

    @torch.compiler.disable  # a compiled model must not trace the hook
    def meet(module: nn.Module, arguments: tuple[Any, ...]) -> Any:
        if module in met:
            return None
        parts = set(module.modules()) - met
        met.update(parts)
        if norms := [part for part in parts if isinstance(part, _BatchNorm) and part.training]:
            afterwards.enter_context(still_statistics(norms))
        for part in parts:
            # FSDP2 keeps the weights that it has gathered until a backward pass, and they may be another point's.
            if reshard := getattr(type(part), "reshard", None):
                reshard(part)
                afterwards.callback(reshard, part)
        return map_tensors(lambda x: x if x.requires_grad else x.clone(), arguments)

    gpus = {parameter.device for parameter in parameters if parameter.device.type != "cpu"}
    kind = next((gpu.type for gpu in gpus), "cuda")
    with afterwards, register_module_forward_pre_hook(meet), torch.random.fork_rng(gpus, device_type=kind):
        # cuDNN's LSTM and GRU draw a new seed for their dropout only after the generator's state has been set.
        # Leaving `fork_rng` sets it for the call that follows, so this call needs the same.
        if kind == "cuda":
            for gpu in gpus:
                torch.cuda.set_rng_state(torch.cuda.get_rng_state(gpu), gpu)
        yield
