"""One step's visit to its blocks: the tracker's half of the recursion."""

from torch import Tensor

from .rates import Rates
from .trackers import Tracker


class Visit:
    """Hears g at each point of a step, w_t last, and answers with the slope that weights ∇g there.

    `share` is a block's weight in G, such as 1/B1. Nothing is stored in the tracker before `finish`.
    """

    def __init__(self, tracker: Tracker, blocks: Tensor, rates: Rates, share: Tensor | float) -> None:
        self.tracker, self.blocks, self.rates, self.share = tracker, blocks, rates, share
        self.u = tracker.read(blocks)
        self.g_before: Tensor | None = None
        #: With a snapshot: g(w_τ) on this batch, and the exact g(w_τ).
        self.anchor: tuple[Tensor, Tensor] | None = None

    def _slope(self, u: Tensor) -> Tensor:
        return self.tracker.outer.slope(self.blocks, u) * self.share

    def at_weights_before(self, g: Tensor) -> Tensor:
        """∇f(u_{t−2})"""
        self.g_before = g
        return self._slope(self.tracker.read(self.blocks, before=True))

    def at_weights_now(self, g: Tensor, change: Tensor | None = None) -> Tensor:
        """Works out u_t, and gives ∇f(u_{t−1}). A single-point correction brings its own `change`."""
        tracker = self.tracker
        fresh = g if self.anchor is None else g - self.anchor[0] + self.anchor[1]
        if change is None:
            change = g if self.g_before is None else g - self.g_before  # without g_before, no tracker reads it
        self.rows = tracker.outer.project(self.blocks, tracker.move(self.u, fresh, change, self.rates))
        return self._slope(self.rows if tracker.immediate else self.u)

    def finish(self) -> None:
        self.tracker.write(self.blocks, self.rows, self.rates)
