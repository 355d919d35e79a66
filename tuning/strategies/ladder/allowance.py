"""Shares `budget.full_runs` among the rungs, by the seconds that workers were busy."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Self

from ...record.trial import Trial
from .rung import Rung

MOST_RUNS = 3
#: Kept back beside a lone run of the full size, so that it can collapse and begin again.
RESERVE = 0.25
#: The stand-ins plan with this part of their share, since a pack's cost is known only afterwards.
PLANNED = 0.85
#: The smallest rung's part of that, if other stand-ins follow it.
SMALLEST = 0.5


def planned_runs(full_runs: float) -> int:
    """Return how many runs of the full size a budget is planned with."""
    return max(1, min(MOST_RUNS, math.floor(full_runs / 2)))


def _mean_seconds(rung: Rung) -> float:
    """Return the mean time of the rung's complete trials, or 0 if it has none."""
    return fmean([trial.busy for trial in rung.trials if trial.state == "complete"] or [0.0])


class Allowance:
    """The budget as things stand."""

    def __init__(self, rungs: Sequence[Rung], estimate: float, probe_seconds: float = 0.0) -> None:
        """`estimate` is the seconds that a run of the full size is expected to take."""
        self._rungs, self._full, self._timed, self._probe_seconds = rungs, rungs[-1], estimate, probe_seconds
        self.full_runs = self._full.space.study.budget.full_runs or 0
        #: The seconds of a full run: as measured once one is complete, and until then as estimated.
        self.unit = _mean_seconds(self._full) or estimate

    @classmethod
    def from_stand_in(cls, rungs: Sequence[Rung], timed: Rung) -> Self:
        """Estimate the full size's time from a stand-in with complete trials, by its share of the work."""
        return cls(rungs, max(_mean_seconds(timed), 1e-9) / timed.work)

    def seconds(self, rungs: Sequence[Rung]) -> float:
        return sum(trial.busy for rung in rungs for trial in rung.trials)

    @property
    def cost(self) -> float:
        """What the study has cost so far, in full runs."""
        return (self._probe_seconds + self.seconds(self._rungs)) / self.unit

    @property
    def _for_stand_ins(self) -> float:
        """The seconds for all stand-ins. If the budget is raised after full-size runs, it leaves room for one more."""
        planned = planned_runs(self.full_runs)
        runs = max(planned + RESERVE * (planned == 1), self.seconds([self._full]) / self.unit + 1)
        return (self.full_runs - runs) * self._timed - self._probe_seconds

    @property
    def stand_ins_are_over(self) -> bool:
        return self.seconds(self._rungs[:-1]) > self._for_stand_ins

    def _limit(self, rung: Rung) -> float:
        """Return the seconds that this stand-in and those below it may take."""
        later = len(self._rungs) - 2
        share = SMALLEST + (1 - SMALLEST) * rung.number / later if later else 1
        return PLANNED * share * self._for_stand_ins

    def used(self, rung: Rung) -> float:
        """Return the part of a stand-in's limit that is spent."""
        return self.seconds(self._rungs[: rung.number + 1]) / max(self._limit(rung), 1e-9)

    def room(self, rung: Rung, *, without: Trial | None = None) -> int:
        """Return how many more trials the rung can pay for, beside those that are running."""
        ended = [trial.busy for trial in rung.trials if trial.state in ("complete", "pruned")]
        each = self.unit if rung.is_full else fmean(ended) if ended else rung.work * self._timed
        running = (trial for trial in rung.trials if trial.state == "running" and trial is not without)
        spent = self.seconds(self._rungs[: rung.number + 1]) + sum(max(0, each - trial.busy) for trial in running)
        limit = self.full_runs * self.unit - self._probe_seconds if rung.is_full else self._limit(rung)
        return max(0, math.floor((limit - spent) / each))
