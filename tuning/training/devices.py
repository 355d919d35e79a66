"""Chooses and tests the device that a run computes on."""

import warnings
from functools import cache
from typing import NamedTuple

import torch

from ..console import say
from ..errors import InputError, describe

HELP = "docs/clusters.md says which drivers and GPUs each build of torch needs"


class Gpu(NamedTuple):
    """The result of testing a GPU. With no memory, torch computes on the CPU, and `why_not` may say why."""

    memory: int = 0
    why_not: str | None = None


def usable_gpus() -> tuple[int, str | None]:
    """Return how many GPUs torch can use, and the cause if it counts some that it cannot use."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available or not torch.cuda.device_count():
        return torch.cuda.device_count(), None
    cause = str(caught[0].message)[:200] if caught else "most often the driver is too old for this torch"
    return 0, f"torch sees a GPU but cannot use it ({cause}), so the CPU computes; {HELP}"


def probe(index: int = 0) -> Gpu:
    """Test a GPU by running a kernel, since a torch that was not built for it fails only then."""
    count, why_not = usable_gpus()
    if not count:
        return Gpu(0, why_not)
    try:
        square = torch.ones(8, 8, device=f"cuda:{index}")
        (square @ square).sum().item()
    except Exception as error:
        raise InputError(f"torch cannot compute on this GPU: {describe(error)[:300]}; {HELP}") from None
    return Gpu(torch.cuda.get_device_properties(index).total_memory)


@cache
def prime(device: torch.device) -> None:
    """Take a first gradient, so that what torch loads for it does not count in a trial's seconds."""
    with torch.inference_mode(False), torch.enable_grad():
        square = torch.ones(2, 2, device=device, requires_grad=True)
        torch.autograd.grad((square @ square).sum(), square)


def pick_device(name: str) -> torch.device:
    """Return the device of this name. `auto` is a GPU if torch can use one."""
    try:
        device = torch.device("cuda" if name == "auto" else name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    count, why_not = usable_gpus() if device.type == "cuda" else (0, None)
    if name == "auto" and not count:
        if why_not:
            say(f"note: {why_not}")
        return torch.device("cpu")
    if device.type == "cuda" and (device.index or 0) >= count:
        raise InputError(f"there is no device {name} here: torch can use {count} GPUs")
    return device
