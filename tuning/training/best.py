"""For `keep: best`, keeps each member's best evaluation so far, with the weights that gave it."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from msvr.algorithms.engine.pack import Pack
from msvr.algorithms.problem import saved_buffers


class Best:
    """Keeps the weights of each member's best evaluation."""

    def __init__(self, mode: str) -> None:
        self._sign = -1 if mode == "max" else 1
        #: By member: `value`, the flat weights `w`, and `buffers`. Of equal values, the earliest stays.
        self.held: dict[int, dict[str, Any]] = {}

    def offer(self, member: int, value: float, pack: Pack, place: int) -> None:
        """Keep the weights of the member at `place` in the pack, if `value` is its best so far."""
        if member not in self.held or self._sign * value < self._sign * self.held[member]["value"]:
            buffers = {name: buffer.clone() for name, buffer in saved_buffers(pack.problem).items()}
            self.held[member] = {"value": value, "w": pack.weights.now[place, None].clone(), "buffers": buffers}

    def keep(self, members: Iterable[int]) -> None:
        """Forget all members but these."""
        self.held = {member: self.held[member] for member in members if member in self.held}

    def recall(self, member: int, pack: Pack) -> Tensor:
        """Return a member's best weights, and put the buffers that go with them into the problem."""
        for name, buffer in saved_buffers(pack.problem).items():
            buffer.copy_(self.held[member]["buffers"][name])
        weights: Tensor = self.held[member]["w"]
        return weights
