"""Shares `budget.full_runs` among the rungs, by the seconds that workers were busy."""

import math
from collections.abc import Sequence
from statistics import fmean

from ..storage.trial import Trial
from .rungs import Rung

MOST_RUNS = 3
#: Kept back beside a lone run of the full size, so that it can collapse and begin again.
RESERVE = 0.25
#: The stand-ins plan with this part of their share, since a pack's cost is known only afterwards.
PLANNED = 0.85
#: The smallest rung's part of that, if other stand-ins follow it.
SMALLEST = 0.5
#: The probe is a run of the full size that is cut into so many evaluations, and ends at the second.
PROBE_EVALUATIONS = 128


def planned_runs(full_runs: float) -> int:
    """Of the full size."""
    return max(1, min(MOST_RUNS, math.floor(full_runs / 2)))


def timed_seconds(probe: Trial, samples: int, evaluations: int) -> float:
    """Of a whole run, from the probe's quickest stretch. A process's first steps, or a busy machine, only add time."""
    estimates, before = [], {"seconds": 0, "samples": 0}
    for evaluation in probe.evaluations:
        seconds, drawn = (evaluation["rows"][0][key] - before[key] for key in ("seconds", "samples"))
        estimates.append(seconds * samples / drawn + evaluations * max(0, evaluation["busy"] - seconds))
        before = evaluation["rows"][0]
    return float(min(estimates))


class Allowance:
    """As things stand, once the probe has ended."""

    def __init__(self, rungs: Sequence[Rung], probe: Trial) -> None:
        self._rungs, self._probe, self._full = rungs, probe, rungs[-1]
        budget = self._full.space.study.budget
        self.full_runs = budget.full_runs or 0
        self._timed = timed_seconds(probe, self._full.space.samples, budget.evaluations)
        complete = [trial.busy for trial in self._full.trials if trial.state == "complete"]
        #: The seconds of a full run.
        self.unit = fmean(complete) if complete else self._timed

    def seconds(self, rungs: Sequence[Rung]) -> float:
        return sum(trial.busy for rung in rungs for trial in rung.trials)

    @property
    def cost(self) -> float:
        """So far, in full runs."""
        return (self._probe.busy + self.seconds(self._rungs)) / self.unit

    @property
    def _for_stand_ins(self) -> float:
        """In seconds. If the budget is raised after runs of the full size, it leaves room for one more of those."""
        planned = planned_runs(self.full_runs)
        runs = max(planned + RESERVE * (planned == 1), self.seconds([self._full]) / self.unit + 1)
        return (self.full_runs - runs) * self._timed - self._probe.busy

    @property
    def stand_ins_are_over(self) -> bool:
        return self.seconds(self._rungs[:-1]) > self._for_stand_ins

    def _limit(self, rung: Rung) -> float:
        """The seconds of this stand-in and of those below it."""
        later = len(self._rungs) - 2
        share = SMALLEST + (1 - SMALLEST) * rung.number / later if later else 1
        return PLANNED * share * self._for_stand_ins

    def used(self, rung: Rung) -> float:
        """The part of a stand-in's limit that is spent."""
        return self.seconds(self._rungs[: rung.number + 1]) / max(self._limit(rung), 1e-9)

    def room(self, rung: Rung, *, without: Trial | None = None) -> int:
        """How many more trials the rung can pay for, beside those that are running."""
        ended = [trial.busy for trial in rung.trials if trial.state in ("complete", "pruned")]
        each = self.unit if rung.is_full else fmean(ended) if ended else rung.work * self._timed
        running = (trial for trial in rung.trials if trial.state == "running" and trial is not without)
        spent = self.seconds(self._rungs[: rung.number + 1]) + sum(max(0, each - trial.busy) for trial in running)
        limit = self.full_runs * self.unit - self._probe.busy if rung.is_full else self._limit(rung)
        return max(0, math.floor((limit - spent) / each))
