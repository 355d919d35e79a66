"""Protects a batch from a model that changes its input in place, since a step may pass it through several times."""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from .sources import Pending


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A batch of the same form. Tensors are found in tuples, lists, dicts and dataclasses, however deep."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Pending):
        return map_tensors(function, batch.inputs)
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*(map_tensors(function, item) for item in batch))
    if type(batch) in (tuple, list):
        return type(batch)(map_tensors(function, item) for item in batch)
    if isinstance(batch, MutableMapping) or (is_dataclass(batch) and hasattr(batch, "__dict__")):
        twin: Any = copy.copy(batch)
        items = twin if isinstance(twin, MutableMapping) else vars(twin)
        items.update({name: map_tensors(function, item) for name, item in items.items()})
        return twin
    return batch


class Copies:
    """Hands out copies of batches until one comes back untouched. Few models need them, and they cost time."""

    def __init__(self) -> None:
        self._needed: bool | None = None
        self._trial: list[tuple[Tensor, int]] = []

    def of(self, batch: Any) -> Any:
        if self._trial:  # torch counts every change in place in a tensor's version
            self._needed, self._trial = any(tensor._version != version for tensor, version in self._trial), []
        return batch if self._needed is False else map_tensors(self._copy, batch)

    def _copy(self, tensor: Tensor) -> Tensor:
        twin = tensor.clone()
        if self._needed is None:
            self._trial.append((twin, twin._version))
        return twin
