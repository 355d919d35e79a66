"""What the trials so far say: each rung's best, the lines through the good rates, and which runs collapsed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from msvr.algorithms.scoring import METRICS

from ..config import RunConfig, scaling
from ..config.domains import varies
from ..config.scaling import AXES, SCALED_RATES, Exponents, Rate, Scaling
from ..search.points import Point
from ..storage.credit import LEAST_GAIN
from ..storage.trial import Trial
from ..training.problems import make_problem
from ..training.testing import value_at_start, value_by_chance
from .fit import Line, Region, fit_line, good_region
from .rungs import Rung

#: Trials that agree in these have their good rates in the same place.
ALIKE = ("objective", "rule", "update")
#: A difference that hardly matters: this share of the best trial's error, or that of its gain over chance.
OF_ERROR, OF_GAIN = 0.1, 0.02
#: The same for a gap, in powers of ten.
OF_GAP = 0.15


class Evidence:
    def __init__(self, rungs: Sequence[Rung]) -> None:
        self.rungs, self.space = rungs, rungs[-1].space
        #: The ids of trials that failed before this start, and may be tried again.
        self.forgiven: set[int] = set()

    def tried(self, rung: Rung) -> list[Trial]:
        return [trial for trial in rung.trials if trial.id not in self.forgiven]

    def loss(self, value: float | None) -> float:
        """Lower is better, and differences are on the scale on which the metric is averaged."""
        assert value is not None
        return self.space.scale.apply(value) * (-1 if self.space.mode == "max" else 1)

    @cached_property
    def _untrained(self) -> float | None:
        """The value by chance or, where there is none, that of the smallest model before it is trained."""
        smallest = self.rungs[0].space
        if (chance := value_by_chance(smallest.problem, smallest.metric)) is not None:
            return chance
        run = RunConfig.model_validate(smallest.run_config(smallest.centre(next(smallest.heads()))))
        return value_at_start(lambda: make_problem(run, smallest.inputs, torch.device("cpu")), smallest.metric)

    def _gain(self, value: float | None) -> float:
        return 1.0 if self._untrained is None else self.loss(self._untrained) - self.loss(value)

    def ranked(self, rung: Rung) -> list[Trial]:
        """Its complete trials, the best first."""
        complete = (trial for trial in rung.trials if trial.state == "complete")
        return sorted(complete, key=lambda trial: (self.loss(trial.value), trial.number))

    def below(self, rung: Rung) -> Rung | None:
        """The nearest smaller rung that has a complete trial."""
        return next((each for each in reversed(self.rungs[: rung.number]) if self.ranked(each)), None)

    def tolerance(self, best: float | None) -> float:
        if self.space.scale.logarithmic:
            return OF_GAP
        tolerance = OF_GAIN * abs(self._gain(best))
        if self.space.metric in METRICS:  # all of these are 1 for a perfect model
            tolerance = min(tolerance, max(OF_ERROR * (1 + self.loss(best)), tolerance / 200))
        return tolerance or 1.0

    def moves(self, rate: Rate, point: Point) -> bool:
        """Whether the point has this rate, and the study leaves it open."""
        return point.get(rate, 0) > 0 and varies(self.space.domain(rate, point))

    def alike(self, rung: Rung, point: Point) -> list[Trial]:
        return [trial for trial in rung.trials if all(trial.point.get(key) == point.get(key) for key in ALIKE)]

    def region(self, rung: Rung, rate: Rate, like: Point) -> Region | None:
        """Among the rung's trials that are like this point. None if none of them is complete."""
        ended = [t for t in self.alike(rung, like) if t.point.get(rate, 0) > 0 and t.state not in ("running", "failed")]
        if not (best := next((trial for trial in self.ranked(rung) if trial in ended), None)):
            return None
        losses = [self.loss(trial.value) if trial.value is not None else float("inf") for trial in ended]
        return good_region([trial.point[rate] for trial in ended], losses, self.tolerance(best.value))

    def lines(self, like: Point, rungs: Sequence[Rung]) -> dict[Rate, Line]:
        """For each rate that moves, through these rungs."""
        prior = scaling.from_theory(like["update"], like["method"])
        lines: dict[Rate, Line] = {}
        for rate in (each for each in SCALED_RATES if self.moves(each, like)):
            regions = [(rung.size(like), region) for rung in rungs if (region := self.region(rung, rate, like))]
            lines |= {rate: fit_line(regions, prior[rate])} if regions else {}
        return lines

    def exponents(self, like: Point, rungs: Sequence[Rung]) -> Exponents:
        """Theory's stand in for a step size that the study fixed, since a change of width must still move it."""
        prior = scaling.from_theory(like["update"], like["method"])
        open_rates = {rate: prior[rate] for rate in SCALED_RATES if rate == "lr" or self.moves(rate, like)}
        return open_rates | {rate: line.exponents for rate, line in self.lines(like, rungs).items()}

    def scaling(self, point: Point) -> Scaling:
        """For the config of a trial of the full size."""
        sizes, own = [rung.size(point) for rung in self.rungs if self.ranked(rung)], self.rungs[-1].size(point)
        shares = {axis: [float(f"{size[axis] / own[axis]:.4g}") for size in (*sizes, own)] for axis in AXES}
        measured = {axis: (min(each), max(each)) for axis, each in shares.items()}
        return Scaling(exponents=self.exponents(point, self.rungs), measured=measured)

    def _is_far_behind(self, trial: Trial, evaluation: dict[str, Any], value: float | None) -> bool:
        """Whether the value is far behind what a smaller run had by the samples of this evaluation."""
        if value is None or not (smaller := self.below(self.rungs[trial.rung or 0])):
            return False
        samples, best = evaluation["rows"][0]["samples"], self.ranked(smaller)[0]
        by_then = [each["value"] for each in best.evaluations if each["rows"][0]["samples"] <= samples]
        expected = max(map(self._gain, by_then), default=0)
        return expected > 0 and self._gain(value) <= LEAST_GAIN * expected

    def has_collapsed(self, trial: Trial, *, ago: int = 0) -> bool:
        """At its latest evaluation, or so many before it."""
        if len(trial.evaluations) <= ago or trial.value is None:
            return False
        evaluation = trial.evaluations[-1 - ago]
        return self._is_far_behind(trial, evaluation, evaluation["value"])

    def is_lost(self, trial: Trial) -> bool:
        """Whether a run has never been good; or has stayed collapsed, with no model that beats a smaller run's."""
        if not (self.has_collapsed(trial) and (smaller := self.below(self.rungs[trial.rung or 0]))):
            return False
        is_beaten = self.loss(trial.value) > self.loss(self.ranked(smaller)[0].value)
        stays_down = self.has_collapsed(trial, ago=1) and is_beaten
        return stays_down or self._is_far_behind(trial, trial.evaluations[-1], trial.value)

    def went_wrong(self, rung: Rung) -> list[Trial]:
        return [trial for trial in rung.trials if trial.state == "diverged" or self.has_collapsed(trial)]
