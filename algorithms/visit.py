"""One step's visit to its blocks: the tracker's half of the recursion."""

from torch import Tensor

from .rates import TrackerRates
from .trackers import Tracker


class Visit:
    """Hears g at each point of a step, w_t last, and answers with the slope that weights ∇g there.

    `share` is a block's weight in G, such as 1/B1. Nothing is stored in the tracker before `finish`.
    """

    def __init__(self, tracker: Tracker, blocks: Tensor, rates: TrackerRates, share: Tensor | float) -> None:
        self.tracker, self.blocks, self.rates, self.share = tracker, blocks, rates, share
        self.u, self.visited = tracker.read(blocks), tracker.visited(blocks)
        self.g_before: Tensor | None = None
        #: With a snapshot: g(w_τ) on this batch, and the exact g(w_τ).
        self.anchor: tuple[Tensor, Tensor] | None = None

    def _slope(self, u: Tensor) -> Tensor:
        return self.tracker.outer.slope(self.blocks, u) * self.share

    def at_weights_before(self, g: Tensor) -> Tensor:
        """∇f(u_{t−2}), or ∇f(u_{t−1}) in the order "after"."""
        tracker, blocks, self.g_before = self.tracker, self.blocks, g
        u, visited = self.u, self.visited
        if tracker.lagged:
            u, visited = tracker.read(blocks, before=True), tracker.visited(blocks, before=True)
        return self._slope(u if visited is None else u.where(visited, tracker.outer.project(blocks, g)))

    def at_weights_now(self, g: Tensor, change: Tensor | None = None) -> Tensor:
        """Works out u_t, and gives ∇f(u_{t−1}), or ∇f(u_t). A single-point correction brings its own `change`."""
        tracker = self.tracker
        fresh = g if self.anchor is None else g - self.anchor[0] + self.anchor[1]
        if change is None:
            change = g if self.g_before is None else g - self.g_before  # without g_before, no tracker reads it
        moved = tracker.move(self.u, fresh, change, self.rates)
        if self.visited is None:
            self.rows = tracker.outer.project(self.blocks, moved)
            return self._slope(self.rows if tracker.immediate else self.u)
        # A first visit sets u = fresh, which then stands for the row from before the step too.
        self.rows = tracker.outer.project(self.blocks, moved.where(self.visited, fresh))
        return self._slope(self.rows if tracker.immediate else self.u.where(self.visited, self.rows))

    def finish(self) -> None:
        self.tracker.write(self.blocks, self.rows, self.rates)
