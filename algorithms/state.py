"""Everything that a pack's members carry from step to step."""

from collections.abc import Callable

import torch
from torch import Tensor


class State:
    """Tensors whose first axis is the member. A field exists only if the method or the update needs it."""

    w: Tensor  # (members, weights), as are the next six
    w_before: Tensor
    w_snapshot: Tensor
    z: Tensor
    z_snapshot: Tensor
    h: Tensor
    h_max: Tensor
    u: Tensor  # (members, m, p), as are the next three
    u_before: Tensor  # u one step earlier
    g_snapshot: Tensor
    slope_snapshot: Tensor  # ∇f(u_τ)
    # A decaying tracker shrinks a row when it is read, by exp(clock − the row's stamp). The clock sums log(1−β).
    clock: Tensor  # (members, 1, 1) float64
    clock_before: Tensor
    stamp: Tensor  # (members, m, 1) float64
    stamp_before: Tensor
    # The random iterate of the current stage.
    w_chosen: Tensor
    z_chosen: Tensor
    u_chosen: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        vars(self).update(tensors)

    def has(self, name: str) -> bool:
        return name in vars(self)

    def map(self, function: Callable[[Tensor], Tensor]) -> "State":
        return State(**{name: function(tensor) for name, tensor in vars(self).items()})

    def begin_tracker(self, u: Tensor, *, lagged: bool, decays: bool) -> None:
        self.u = u
        if decays:
            self.clock = u.new_zeros((len(u), 1, 1), dtype=torch.float64)
            self.stamp = u.new_zeros((*u.shape[:2], 1), dtype=torch.float64)
        if lagged:
            for name in ("u", "clock", "stamp") if decays else ("u",):
                setattr(self, f"{name}_before", getattr(self, name).clone())

    def read(self, blocks: Tensor, *, before: bool = False) -> Tensor:
        """The tracker's rows as of the last step, or of the one before it."""
        rows = (self.u_before if before else self.u).index_select(1, blocks)
        if self.has("clock"):
            clock, stamp = (self.clock_before, self.stamp_before) if before else (self.clock, self.stamp)
            rows.mul_((clock - stamp.index_select(1, blocks)).exp_())
        return rows

    def write(self, blocks: Tensor, rows: Tensor, last_blocks: Tensor, log_keep: Tensor) -> None:
        """Store this step's rows. The lagged copy lacks only the last step's, so no work grows with m."""
        if self.has("u_before"):
            self.u_before.index_copy_(1, last_blocks, self.u.index_select(1, last_blocks))
        if self.has("stamp_before"):
            self.stamp_before.index_copy_(1, last_blocks, self.stamp.index_select(1, last_blocks))
            self.clock_before.copy_(self.clock)
        self.u.index_copy_(1, blocks, rows)
        if self.has("clock"):
            self.clock.add_(log_keep)
            self.stamp.index_copy_(1, blocks, self.clock.expand(-1, len(blocks), -1))

    def choose(self, member: int, u: Tensor) -> None:
        """Remember the member's present iterate, whose whole tracker is `u`."""
        self.w_chosen[member], self.z_chosen[member], self.u_chosen[member] = self.w[member], self.z[member], u

    def return_to_chosen(self, member: int) -> None:
        """Go on from the remembered iterate as from a start: the step before it is the iterate itself."""
        for name in ("w", "w_before", "z", "u", "u_before"):
            if self.has(name):
                getattr(self, name)[member] = getattr(self, f"{name[0]}_chosen")[member]
        for name in ("clock", "clock_before", "stamp", "stamp_before"):
            if self.has(name):
                getattr(self, name)[member] = 0
