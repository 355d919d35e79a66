"""What the parts of a step have in common. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


class Part:
    """A piece of the recursion, with all that it carries from step to step in `state`.

    In a pack, every tensor there has the members on its first axis. No two parts use the same name.
    """

    #: The names that may stand in `state`.
    keeps: tuple[str, ...] = ()

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.state = {} if state is None else state

    def load(self, tensors: dict[str, Tensor], convert: Callable[[Tensor], Tensor]) -> None:
        """Take this part's share of a pack's tensors."""
        self.state = {name: convert(tensors[name]) for name in self.keeps if name in tensors}


class Weights(Part):
    """w_t and, for a method that looks back, w_{t−1}: (members, weights)."""

    keeps = ("w", "w_before")

    @property
    def now(self) -> Tensor:
        return self.state["w"]

    @property
    def before(self) -> Tensor:
        return self.state["w_before"]

    def begin(self, *, looks_back: bool) -> None:
        if looks_back:
            self.state["w_before"] = self.now.clone()

    def remember(self) -> None:
        """Call this just before the weights move."""
        if "w_before" in self.state:
            self.before.copy_(self.now)

    def restart(self, member: int, w: Tensor) -> None:
        for tensor in self.state.values():
            tensor[member] = w
