"""What a run's steps cost: the batch and the snapshots of each, and the samples spent after any number of them."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Costs:
    """A problem at one batch shape. For a method with snapshots, `start` is also the cost of each of them."""

    m: int
    n: float
    start: int
    step: int


@dataclass(frozen=True)
class Stretch:
    """Steps with one batch shape. They follow `first` done steps, on which `spent` samples went."""

    b1: int
    b2: int
    costs: Costs
    #: None for a method without snapshots.
    snapshot_every: int | None
    first: int = 0
    spent: int = 0
    #: The steps before its first snapshot.
    lead: int = 0

    def samples_after(self, t: int) -> int:
        steps = t - self.first
        snapshots = max(0, math.ceil((steps - self.lead) / self.snapshot_every)) if self.snapshot_every else 0
        return self.spent + steps * self.costs.step + snapshots * self.costs.start

    def steps_within(self, samples: int) -> int:
        """How many steps are done when the next would pass so many samples."""
        left, step, snapshot = samples - self.spent, self.costs.step, self.costs.start
        if self.snapshot_every is None or left // step <= self.lead:
            return self.first + left // step
        rounds, rest = divmod(left - self.lead * step, snapshot + self.snapshot_every * step)
        return self.first + self.lead + rounds * self.snapshot_every + max(0, (rest - snapshot) // step)

    def steps_to_snapshot(self, t: int) -> int | None:
        """0 if one is due after `t` done steps."""
        ahead = self.first + self.lead - t
        return None if self.snapshot_every is None else ahead if ahead >= 0 else ahead % self.snapshot_every


class Timeline:
    """Stretches, one after another. The last has no end."""

    def __init__(self, *stretches: Stretch) -> None:
        self.stretches, self._firsts = stretches, [stretch.first for stretch in stretches]

    @classmethod
    def of(cls, stretch: Stretch) -> "Timeline":
        """A whole run at one batch shape. If it has snapshots, its start is the first of them."""
        return cls(replace(stretch, first=0, lead=0, spent=0 if stretch.snapshot_every else stretch.costs.start))

    def at(self, t: int) -> Stretch:
        """That of the step which follows `t` done steps."""
        return self.stretches[bisect_right(self._firsts, t) - 1]

    def then(self, t: int, stretch: Stretch, *, snapshot_first: bool = False) -> "Timeline":
        """This timeline for `t` steps, then the batch of `stretch`. The way to the next snapshot keeps its share."""
        before = self.at(t)
        share = (before.steps_to_snapshot(t) or 0) / (before.snapshot_every or 1)
        lead = 0 if snapshot_first else round(share * (stretch.snapshot_every or 0))
        earlier = (each for each in self.stretches if each.first < t)
        return Timeline(*earlier, replace(stretch, first=t, spent=self.samples_after(t), lead=lead))

    def samples_after(self, t: int) -> int:
        """The samples that the start and `t` steps cost."""
        return self.at(t - 1).samples_after(t) if t else self.stretches[0].costs.start

    def steps_within(self, samples: int) -> int:
        reached = [stretch for stretch in self.stretches[1:] if stretch.spent <= samples]
        return (reached or self.stretches[:1])[-1].steps_within(samples)
