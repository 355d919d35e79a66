"""Decides whether a compiled step and an eager one, taken from the same state, agree up to rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

#: The largest difference that counts as rounding, as a share of how far the step has moved a tensor.
#: The keys are the dtypes in which the model may compute.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 0.02, torch.float16: 0.25, torch.bfloat16: 0.25}
#: A tensor that has hardly moved may differ by so many units in its last place.
LAST_PLACES = 16


class Versions(NamedTuple):
    """One tensor of the run's state, before the step and after each way of taking it."""

    name: str
    before: Tensor
    eager: Tensor
    compiled: Tensor


def first_difference(tensors: Sequence[Versions], precision: torch.dtype) -> str | None:
    """Return the name of the first tensor on which the two steps differ, or None if they agree."""
    tolerance = TOLERANCES[precision]
    by_name = {versions.name: versions for versions in tensors}
    for versions in tensors:
        compared = versions.eager.isfinite()
        if versions is by_name["w"]:
            # Where the true gradient is 0, its estimate z is rounding error, which Adam scales up to a whole step.
            z = by_name["z"]
            compared &= (z.compiled - z.eager).abs() <= tolerance / 4 * z.eager.abs()
        if not _agrees(versions, compared, tolerance):
            return versions.name
    return None


def _agrees(versions: Versions, compared: Tensor, tolerance: float) -> bool:
    """Compare the entries at which `compared` is true."""
    _, before, eager, compiled = versions
    if not eager.is_floating_point() or eager.shape != compiled.shape:
        return torch.equal(eager, compiled)
    rounding = LAST_PLACES * torch.finfo(eager.dtype).eps
    compared = compared & ((eager != before) | (compiled != before))
    before, eager, compiled = (tensor[compared].double() for tensor in (before.nan_to_num(), eager, compiled))
    return bool((compiled - eager).norm() <= tolerance * (eager - before).norm() + rounding * eager.norm())
