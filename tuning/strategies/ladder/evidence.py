"""What the trials so far say: each rung's best, the lines through the good rates, and which runs collapsed.

A *rate* here is any setting that follows the size, such as the step size or the weight decay.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import median
from typing import Any

from ...config.domains import varies
from ...config.scaling import Exponents
from ...record.credit import LEAST_GAIN
from ...record.trial import Trial
from ...search.sizes import Sizes
from ...search.space import Point
from .fit import Line, Region, fit_line, good_region
from .rung import Rung

#: A difference that hardly matters: this share of the best trial's error, or that of its gain over chance.
OF_ERROR, OF_GAIN = 0.1, 0.02
#: The same for a gap, in powers of ten.
OF_GAP = 0.15
#: The same where chance is not known, as a share of the gain over the smallest rung's median trial.
OF_GAIN_OVER_MEDIAN = 0.25


class Evidence:
    """Works everything out from the rungs' trials when it is asked."""

    def __init__(self, rungs: Sequence[Rung], sizes: Sizes) -> None:
        self.rungs, self.sizes, self.space = rungs, sizes, rungs[-1].space
        self.loss = self.space.goal.scaled_loss
        #: The ids of trials that failed before this start, and whose settings may be tried again.
        self.may_retry: set[int] = set()

    def tried(self, rung: Rung) -> list[Trial]:
        return [trial for trial in rung.trials if trial.id not in self.may_retry]

    def ranked(self, rung: Rung) -> list[Trial]:
        """Return the rung's complete trials, the best first."""
        return sorted((trial for trial in rung.trials if trial.state == "complete"), key=rung.board.order)

    def below(self, rung: Rung) -> Rung | None:
        """Return the nearest smaller rung that has a complete trial."""
        return next((each for each in reversed(self.rungs[: rung.number]) if each.board.leaders), None)

    @cached_property
    def _untrained(self) -> float | None:
        return self.sizes.untrained_value()

    def _gain(self, value: float | None) -> float:
        return self.loss(self._untrained) - self.loss(value)

    def tolerance(self, best: float | None) -> float:
        """Return a difference in loss that hardly matters, beside this best value."""
        if self.space.goal.scale.logarithmic:
            return OF_GAP
        if self._untrained is None:
            losses = [self.loss(trial.value) for trial in self.rungs[0].trials if trial.value is not None]
            return OF_GAIN_OVER_MEDIAN * (median(losses) - min(losses)) or 1.0
        tolerance = OF_GAIN * abs(self._gain(best))
        if self.sizes.perfect_value is not None:
            error = self.loss(best) - self.loss(self.sizes.perfect_value)
            tolerance = min(tolerance, max(OF_ERROR * error, tolerance / 200))
        return tolerance or 1.0

    # The rates

    def step_size(self, point: Point) -> str | None:
        """Name the rate that matters most, and that is lowered after a run has gone wrong."""
        return next(iter(self.sizes.priors(point)), None)

    def open_rates(self, point: Point) -> list[str]:
        """Return the rates that the point has, and that the study leaves open."""
        rates = (rate for rate in self.sizes.priors(point) if point.get(rate, 0) > 0)
        return [rate for rate in rates if varies(self.space.domain(rate, point))]

    def alike(self, rung: Rung, point: Point) -> list[Trial]:
        keys = self.sizes.alike
        return [trial for trial in rung.trials if all(trial.point.get(key) == point.get(key) for key in keys)]

    def region(self, rung: Rung, rate: str, like: Point) -> Region | None:
        """Find where a rate does well among the rung's trials that are like this point, if one of them is complete."""
        ended = [t for t in self.alike(rung, like) if t.point.get(rate, 0) > 0 and t.state not in ("running", "failed")]
        if not (best := next((trial for trial in self.ranked(rung) if trial in ended), None)):
            return None
        losses = [self.loss(trial.value) for trial in ended]
        return good_region([trial.point[rate] for trial in ended], losses, self.tolerance(best.value))

    def lines(self, like: Point, rungs: Sequence[Rung]) -> dict[str, Line]:
        """Fit a line through these rungs for each open rate."""
        priors, lines = self.sizes.priors(like), {}
        for rate in self.open_rates(like):
            if regions := [(rung.size(like), region) for rung in rungs if (region := self.region(rung, rate, like))]:
                lines[rate] = fit_line(regions, priors[rate])
        return lines

    def exponents(self, like: Point, rungs: Sequence[Rung]) -> Exponents:
        """Return the fitted exponents. A fixed step size keeps its prior, since it still follows the size."""
        wanted = {self.step_size(like), *self.open_rates(like)}
        priors = {rate: powers for rate, powers in self.sizes.priors(like).items() if rate in wanted}
        return priors | {rate: line.exponents for rate, line in self.lines(like, rungs).items()}

    def scaling(self, point: Point) -> dict[str, Any]:
        """Return the key `scaling` for the config of a full-size trial: the exponents, and the sizes they rest on."""
        own = self.rungs[-1].size(point)
        sizes = [own, *(rung.size(point) for rung in self.rungs if rung.board.leaders)]
        shares = {axis: [float(f"{size[axis] / own[axis]:.4g}") for size in sizes] for axis in own}
        measured = {axis: [min(each), max(each)] for axis, each in shares.items()}
        return {"exponents": self.exponents(point, self.rungs), "measured": measured}

    # Runs that go wrong

    def _is_far_behind(self, trial: Trial, evaluation: dict[str, Any], value: float | None) -> bool:
        """Tell whether the value is far behind what a smaller run had by the samples of this evaluation."""
        if value is None or self._untrained is None or not (smaller := self.below(self.rungs[trial.rung or 0])):
            return False
        samples, best = evaluation["rows"][0]["samples"], smaller.board.leaders[0]
        by_then = [each["value"] for each in best.evaluations if each["rows"][0]["samples"] <= samples]
        expected = max(map(self._gain, by_then), default=0)
        return expected > 0 and self._gain(value) <= LEAST_GAIN * expected

    def has_collapsed(self, trial: Trial, *, ago: int = 0) -> bool:
        """Tell whether a trial was near chance at its latest evaluation, or so many before it."""
        if len(trial.evaluations) <= ago or trial.value is None:
            return False
        evaluation = trial.evaluations[-1 - ago]
        return self._is_far_behind(trial, evaluation, evaluation["value"])

    def is_lost(self, trial: Trial) -> bool:
        """Tell whether a run has never been good; or has stayed collapsed, with no model that beats a smaller run's."""
        if not (self.has_collapsed(trial) and (smaller := self.below(self.rungs[trial.rung or 0]))):
            return False
        is_beaten = self.loss(trial.value) > self.loss(smaller.board.leaders[0].value)
        stays_down = self.has_collapsed(trial, ago=1) and is_beaten
        return stays_down or self._is_far_behind(trial, trial.evaluations[-1], trial.value)

    def went_wrong(self, rung: Rung) -> list[Trial]:
        return [trial for trial in rung.trials if trial.state == "diverged" or self.has_collapsed(trial)]
