"""`iterate: random`: as in the theorems, each stage ends on one of its own iterates, drawn evenly."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor

from ..parts.part import Part
from ..schedules.schedule import Schedule
from .draws import stream_seed


class RandomIterate(Part):
    keeps = ("w_chosen", "z_chosen", "u_chosen")

    def __init__(self) -> None:
        super().__init__()
        #: By the steps done: the members that remember their iterate then, and those that return to it.
        self.choices: dict[int, list[int]] = {}
        self.returns: dict[int, list[int]] = {}
        #: The problem's buffers at the chosen iterate, such as BatchNorm's statistics.
        self.buffers: dict[str, Tensor] = {}

    def plan(self, schedules: Sequence[Schedule], seed: int) -> None:
        self.choices, self.returns = defaultdict(list), defaultdict(list)
        for member, schedule in enumerate(schedules):
            for begin, end in pairwise([0, *schedule.ends]):
                self.choices[begin + 1 + stream_seed(seed, f"iterate {begin}") % (end - begin)].append(member)
                self.returns[end].append(member)

    def begin(self, w: Tensor, z: Tensor, u: Tensor) -> None:
        self.state = {name: tensor.clone() for name, tensor in zip(self.keeps, (w, z, u), strict=True)}

    def choose(self, member: int, w: Tensor, z: Tensor, u: Tensor) -> None:
        for name, tensor in zip(self.keeps, (w, z, u), strict=True):
            self.state[name][member] = tensor[member]

    def chosen(self, member: int) -> list[Tensor]:
        """The member's w, z and u."""
        return [self.state[name][member] for name in self.keeps]
