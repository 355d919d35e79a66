"""What `MSVR` must know of the frameworks round it: Accelerate, FSDP2 and `torch.distributed.checkpoint`."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer

from .errors import SettingError


def refuse_skipped_closures() -> None:
    """While Accelerate accumulates, its wrapper drops a step, closure and all. The optimiser hears nothing of those."""
    accelerate = sys.modules.get("accelerate.optimizer")
    if accelerate is None or (batches := accelerate.GradientState().num_steps) == 1:
        return
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is vars(accelerate):
            raise SettingError(
                f"Accelerate accumulates gradients over {batches} batches, and calls the closure for only one of them; "
                "use one larger batch, or method sox with no closure"
            )


def asks_for_blank_state(optimizer: Optimizer) -> bool:
    """`torch.distributed.checkpoint` learns the form of a new optimiser's state from a step of zeros at lr 0."""
    groups = optimizer.param_groups
    if optimizer.state or any(group["lr"] for group in groups):
        return False
    trained = [p for group in groups for p in group["params"] if p.requires_grad]
    return all(p.grad is not None and not own_shard(p.grad).any() for p in trained)


def own_shard(tensor: Any) -> Tensor:
    shard: Tensor = tensor.to_local() if hasattr(tensor, "device_mesh") else tensor
    return shard


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The norm of all together. FSDP2 shards some over processes, and torch cannot join those with the others."""
    by_mesh: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        by_mesh.setdefault(getattr(tensor, "device_mesh", None), []).append(tensor)
    norms: list[Any] = [get_total_norm(each) for each in by_mesh.values()]
    whole: list[Tensor] = [norm.full_tensor() if hasattr(norm, "device_mesh") else norm for norm in norms]
    return whole[0] if len(whole) == 1 else torch.stack([norm.to(whole[0].device) for norm in whole]).norm()
