"""Lets a part that is written for one parameter work on many at once, by torch's `_foreach` operations."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def _for_all(method: str) -> Callable[..., Any]:
    operation, in_place = getattr(torch, f"_foreach_{method}"), method.endswith("_")

    def call(self: "Together", *arguments: Any, **options: Any) -> "Together":
        result = operation(self.tensors, *[x.tensors if type(x) is Together else x for x in arguments], **options)
        return self if in_place else Together(result)

    return call


class Together:
    """Tensors that answer as one to those methods of a tensor which the built-in estimates and updates call."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors, self.device = tensors, tensors[0].device

    add, add_, mul_, lerp_, addcmul_, addcdiv_ = map(_for_all, ("add", "add_", "mul_", "lerp_", "addcmul_", "addcdiv_"))
    abs, sqrt, __neg__, __sub__, __mul__ = map(_for_all, ("abs", "sqrt", "neg", "sub", "mul"))

    def clamp_(self, min: "Together", max: "Together | None" = None) -> "Together":
        _for_all("clamp_min_")(self, min)
        return self if max is None else _for_all("clamp_max_")(self, max)


def alike(parameters: Iterable[Tensor], states: Any) -> Iterable[list[Tensor]]:
    """Lists of the parameters that one operation can take: tensors of one kind, with equal numbers in their states."""
    found: dict[Any, list[Tensor]] = {}
    for w in parameters:
        numbers = [value for value in states[w].values() if isinstance(value, float)]
        found.setdefault((w.dtype, w.device, getattr(w, "device_mesh", None), *numbers), []).append(w)
    return found.values()


def joined_state(states: Sequence[dict[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    """Those of parameters that are `alike`, as one."""
    first = states[0]
    return {
        name: Together([state[name] for state in states]) if isinstance(first[name], Tensor) else first[name]
        for name in names
    }


def hand_back(joined: dict[str, Any], states: Sequence[dict[str, Any]]) -> None:
    """The tensors have moved in place, but not the numbers."""
    numbers = {name: value for name, value in joined.items() if not isinstance(value, Together)}
    for state in states:
        state.update(numbers)
