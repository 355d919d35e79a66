"""One step's visit to its blocks: the tracker's half of the recursion."""

from torch import Tensor

from ..errors import SettingError
from .guards import bounded_rows
from .trackers import Tracker, TrackerRates


class Visit:
    """Hears g at each point of a step, w_t last, and answers with the slope that weights ∇g there.

    `share` is a block's weight in G, such as 1/B1. Nothing is stored in the tracker before `finish`.
    If the step is being `traced`, its tensors have no values to check.
    """

    def __init__(
        self,
        tracker: Tracker,
        blocks: Tensor,
        rates: TrackerRates,
        share: Tensor | float,
        *,
        guards: bool = False,
        traced: bool = False,
    ) -> None:
        self._guards = guards
        # The built-in trackers take any g, and a check would make every step wait for the GPU.
        self._checks_domain = not traced and type(tracker).move.__module__ != Tracker.__module__
        self.tracker, self.blocks, self.rates, self.share = tracker, blocks, rates, share
        self.u, self.visited = tracker.read(blocks), tracker.visited(blocks)
        self.g_before: Tensor | None = None
        #: With a snapshot: g(w_τ) on this batch, and the exact g(w_τ).
        self.anchor: tuple[Tensor, Tensor] | None = None

    def _slope(self, u: Tensor) -> Tensor:
        return self.tracker.outer.slope(self.blocks, u) * self.share

    def at_weights_before(self, g: Tensor) -> Tensor:
        """∇f(u_{t−2}); in the order "after" ∇f(u_{t−1}); in the order "each", ∇f at u_{t−1} as this g moves it."""
        tracker, blocks, self.g_before = self.tracker, self.blocks, g
        u, visited = self.u, self.visited
        if tracker.order == "each":
            return self._slope(self._moved(g, g.new_zeros(())))
        if tracker.lagged:
            u, visited = tracker.read(blocks, before=True), tracker.visited(blocks, before=True)
        return self._slope(u if visited is None else u.where(visited, tracker.outer.project(blocks, g)))

    def at_weights_now(self, g: Tensor, change: Tensor | None = None) -> Tensor:
        """Works out u_t, and gives ∇f(u_{t−1}), or ∇f(u_t). A single-point correction brings its own `change`."""
        if change is None:
            change = g if self.g_before is None else g - self.g_before  # without g_before, no tracker reads it
        self.rows = self._moved(g, change)
        if self.tracker.immediate:
            return self._slope(self.rows)
        u, free = self.u, self.tracker.outer.free
        if free is not None and self.tracker.corrects:  # a slope that is one step late sets the weights swinging
            u = self.tracker.outer.project(self.blocks, u + change * free)
        # On a first visit, the new row stands for the one from before the step too.
        return self._slope(u if self.visited is None else u.where(self.visited, self.rows))

    def _moved(self, g: Tensor, change: Tensor) -> Tensor:
        """The rows after a step that sees this g. A first visit sets u = fresh."""
        fresh = g if self.anchor is None else g - self.anchor[0] + self.anchor[1]
        moved = self.tracker.move(self.u, fresh, change, self.rates)
        if self._checks_domain:
            self._check_domain(fresh, moved)
        if self._guards and (self.tracker.corrects or self.anchor is not None):
            moved = bounded_rows(moved, self._trusted(g, change))
        if self.tracker.order == "each" and self.tracker.outer.positive:
            moved = moved.maximum(g * self.rates.beta)  # so that no correction lifts a weight g/u above 1/β
        return self.tracker.outer.project(
            self.blocks, moved if self.visited is None else moved.where(self.visited, fresh)
        )

    def _trusted(self, g: Tensor, change: Tensor) -> Tensor:
        """Return the rows near which the guards keep the new ones.

        A free coordinate gets its correction up to γ = 1−β, which only carries the average to the present weights.
        The others get none.
        """
        if (free := self.tracker.outer.free) is None:
            return self.tracker.move(self.u, g, change.new_zeros(()), self.rates)
        whole = self.rates._replace(gamma=self.rates.gamma.clamp(max=1 - self.rates.beta))
        return self.tracker.move(self.u, g, change * free, whole)

    def _check_domain(self, fresh: Tensor, moved: Tensor) -> None:
        """Refuse a tracker that turns a g of 0 or less into NaN, which would look like too large a step size."""
        lowest = self.u.minimum(fresh)
        outside = moved.isnan() & (lowest <= 0) & (self.u + fresh).isfinite()
        if self.visited is not None:
            outside &= self.visited
        if outside.any():
            raise SettingError(
                f"the tracker {type(self.tracker).__name__} gives NaN where this objective's g is "
                f"{float(lowest[outside].min()):.3g}; one that takes a logarithm or a root needs an objective whose g "
                "is always positive, such as pauc or contrastive"
            )

    def finish(self) -> None:
        self.tracker.write(self.blocks, self.rows, self.rates)
