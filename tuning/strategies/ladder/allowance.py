"""Shares `budget.full_runs` between the stand-ins and the full size."""

import math

from ...record.trial import Trial
from .costs import StatedCosts
from .rung import Rung

MOST_RUNS = 3
#: Beside a lone run of the full size, this much is kept so that it can collapse early and begin again. It is no
#: more than this share of what the stand-ins have.
RESERVE = 0.25
#: Where a trial's cost is known only afterwards, the stand-ins plan with this part of their share.
PLANNED = 0.9
#: Sums of costs may be off by this much.
ROUNDING = 1e-9


class Allowance:
    """The budget as things stand, in runs of the full size."""

    def __init__(self, costs: StatedCosts, enough: float) -> None:
        """The full size gets a second or a third run only if the rest pays for `enough` trials of the smallest rung."""
        self.costs, full = costs, costs.rungs[-1]
        budget = full.space.study.budget
        self.full_runs = budget.full_runs or 0
        on_full_size = costs.of([full])
        self._on_stand_ins = costs.of(costs.rungs[:-1]) + costs.of_probe
        self.spent = self._on_stand_ins + on_full_size
        #: The runs of the full size that are planned.
        self.runs = 0 if budget.forecast_only else min(MOST_RUNS, int((self.full_runs + 1) / 2))
        while self.runs > 1 and self.full_runs - self.runs < enough * costs.prices[0]:
            self.runs -= 1
        # A run that can be judged only at its end cannot be given up early.
        can_end_early = any(rung.board.leaders and rung.board.evaluations > 1 for rung in costs.rungs)
        reserve = RESERVE * min(1, self.full_runs - 1) if self.runs == 1 and can_end_early else 0
        #: What all stand-ins may cost. After a run of the full size, more of them are of use only before another.
        self.for_stand_ins = self.full_runs - max(self.runs + reserve, on_full_size + bool(self.runs))

    @property
    def left_for_stand_ins(self) -> float:
        return (1 if self.costs.are_exact else PLANNED) * self.for_stand_ins - self._on_stand_ins + ROUNDING

    def unspent(self, rung: Rung, share: float) -> float:
        """Return what a rung may still cost, if it gets this share of what all stand-ins have."""
        return share * self.for_stand_ins - self.costs.of([rung])

    def trials_left(self, rung: int) -> int:
        """Return how many more trials of this stand-in can be paid for."""
        return max(0, math.floor(self.left_for_stand_ins / self.costs.prices[rung]))

    def pays_for_full_run(self, *, ending: Trial | None = None) -> bool:
        """Tell whether one more run of the full size fits, if the run that is `ending` stops where it is."""
        saved = 1 - len(ending.evaluations) / self.costs.rungs[-1].board.evaluations if ending else 0
        return self.spent - saved + 1 <= self.full_runs + ROUNDING
