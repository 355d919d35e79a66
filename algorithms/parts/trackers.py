"""Trackers: how the estimate u ≈ g(w) of the drawn blocks moves. Importing this module does not import torch.

Tensors are (members, blocks, p).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .part import Part

if TYPE_CHECKING:
    from torch import Tensor

    from ..problem import Outer


class TrackerRates(NamedTuple):
    beta: Tensor | float  # in a pack (members, 1, 1), in the tracker's dtype
    gamma: Tensor
    log_keep: Tensor | float  # log(1−β), in float64
    steps_per_visit: float  # m/B1


class Tracker(Part):
    """Keeps `u` for all blocks. A lazy one also keeps which blocks it has `visited`; the others' rows mean nothing.

    With `order` "after", the gradient is weighted at this step's rows, and not at those from before it. With
    "each", an older point of the step is also weighted at the rows that its own g would give. For a
    gradient estimate that `looks_back` in the order "before", all is also kept as it was one step earlier.
    """

    keeps: tuple[str, ...] = ("u", "u_before", "visited", "visited_before")
    #: Whether `move` needs `change`, which is g(w_t) − g(w_{t−1}) on one batch.
    corrects = False
    #: Whether `move` reads `u`. If not, the gradient is weighted at the new rows in every order.
    remembers = True
    #: The settings that have an effect on it, which a study therefore searches. γ counts only if it `corrects`.
    reads: tuple[str, ...] = ("beta", "order", "gamma", "gamma_scale")

    def __init__(self, outer: Outer, order: str, *, looks_back: bool, state: dict[str, Any] | None = None) -> None:
        super().__init__(state)
        self.outer, self.order, self.immediate = outer, order, order != "before" or not self.remembers
        self.lagged = looks_back and not self.immediate
        #: The only rows in which `u_before` differs from `u`. Copying just these keeps a step's work apart from m.
        self.last_blocks: Tensor | None = None

    def move(self, u: Tensor, fresh: Tensor, change: Tensor, rates: TrackerRates) -> Tensor:
        """The new rows, from the old ones and this batch's g. They are then projected onto the domain of f."""
        raise NotImplementedError(f"{type(self).__name__} needs move(u, fresh, change, rates)")

    def begin(self, u: Tensor, visited: Tensor | None = None) -> None:
        self._begin("u", u)
        if visited is not None:
            self._begin("visited", visited)

    def _begin(self, name: str, tensor: Tensor) -> None:
        self.state[name] = tensor
        if self.lagged:
            self.state[f"{name}_before"] = tensor.clone()

    def read(self, blocks: Tensor, *, before: bool = False) -> Tensor:
        """The rows as of the last step, or of the one before it."""
        return self.state["u_before" if before else "u"].index_select(1, blocks)

    def visited(self, blocks: Tensor, *, before: bool = False) -> Tensor | None:
        """Which of these rows hold a value: (members, blocks, 1). None if all do."""
        flags = self.state.get("visited_before" if before else "visited")
        return None if flags is None else flags.index_select(1, blocks)

    def write(self, blocks: Tensor, rows: Tensor, rates: TrackerRates) -> None:
        self._write("u", blocks, rows)
        if "visited" in self.state:
            self._write("visited", blocks, self.state["visited"].new_ones((*rows.shape[:2], 1)))
        self.last_blocks = blocks

    def _write(self, name: str, blocks: Tensor, rows: Tensor) -> None:
        table, last = self.state[name], self.last_blocks
        if self.lagged and last is not None:
            self.state[f"{name}_before"].index_copy_(1, last, table.index_select(1, last))
        table.index_copy_(1, blocks, rows)

    def restart(self, member: int, u: Tensor) -> None:
        """Let a member go on from these rows as from a start."""
        for name, tensor in self.state.items():
            tensor[member] = u if name in ("u", "u_before") else 0


class Latest(Tracker):
    """u ← fresh"""

    remembers = False
    reads = ()

    def move(self, u: Tensor, fresh: Tensor, change: Tensor, rates: TrackerRates) -> Tensor:
        return fresh


class Average(Tracker):
    """u ← (1−β) u + β fresh"""

    def move(self, u: Tensor, fresh: Tensor, change: Tensor, rates: TrackerRates) -> Tensor:
        return u.lerp(fresh, rates.beta)


class CorrectedAverage(Tracker):
    """u ← (1−β) u + β fresh + γ change"""

    corrects = True

    def move(self, u: Tensor, fresh: Tensor, change: Tensor, rates: TrackerRates) -> Tensor:
        return u.lerp(fresh, rates.beta).addcmul_(change, rates.gamma)


class Storm(Tracker):
    """u ← (1−β) u + (m/B1)(β fresh + (1−β) change), and the rows that were not drawn shrink by 1−β.

    A row shrinks when it is read, by exp(clock − its stamp). The clock sums log(1−β), in float64.
    """

    keeps = (*Tracker.keeps, "clock", "clock_before", "stamp", "stamp_before")
    reads = ("beta", "order")
    corrects = True

    def move(self, u: Tensor, fresh: Tensor, change: Tensor, rates: TrackerRates) -> Tensor:
        return (u * (1 - rates.beta)).add_(change.lerp(fresh, rates.beta), alpha=rates.steps_per_visit)

    def begin(self, u: Tensor, visited: Tensor | None = None) -> None:
        super().begin(u, visited)
        self._begin("clock", u.new_zeros((len(u), 1, 1)).double())
        self._begin("stamp", u.new_zeros((*u.shape[:2], 1)).double())

    def read(self, blocks: Tensor, *, before: bool = False) -> Tensor:
        clock, stamp = (self.state[f"{name}_before" if before else name] for name in ("clock", "stamp"))
        rows = super().read(blocks, before=before).mul_((clock - stamp.index_select(1, blocks)).exp_())
        return self.outer.project(blocks, rows)

    def write(self, blocks: Tensor, rows: Tensor, rates: TrackerRates) -> None:
        clock = self.state["clock"]
        if self.lagged:
            self.state["clock_before"].copy_(clock)
        self._write("stamp", blocks, clock.add_(rates.log_keep).expand(-1, len(blocks), -1))
        super().write(blocks, rows, rates)
