"""What a ladder's trials say: the model fitted to them, and which of them went wrong."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median

import numpy as np

from ...config.domains import extremes
from ...record.trial import Trial
from ...search.sizes import Sizes
from ...search.space import Point
from .collapse import Collapse
from .coordinates import LEAST_WIDTH, Coordinates
from .risk import Risk
from .rung import Rung
from .surface import Encoded, Prior, Surface

#: How far a power is expected to lie from theory's, and from 0 where there is no theory.
THEORY_SPREAD, OPEN_SPREAD = 0.25, 0.7
#: A step size that is too large is expected to cost more than one that is as much too small.
STEP_SIZE_SKEW = 0.2
#: The doubt about the loss at which a pruned trial would have ended, as a share of that loss's height.
PRUNED_DOUBT = 0.5
#: No loss counts as higher than so many typical heights, so that a penalty such as 1e30 overflows nothing.
HIGHEST = 100


def _typical_height(heights: np.ndarray) -> float:
    """Return the typical height of the first trials, which were spread over the whole space. Blow-ups are left out."""
    if not len(heights):
        return 1.0
    sound = heights[heights <= HIGHEST * np.quantile(heights[:24], 0.15, method="higher")]
    return float(np.quantile(sound[:12], 0.4))


class Evidence:
    """The model of these trials, which have ended. At least one of them is complete."""

    def __init__(self, rungs: Sequence[Rung], sizes: Sizes, trials: Sequence[Trial]) -> None:
        self.rungs, self.sizes, self.trials, self.space = rungs, sizes, trials, rungs[-1].space
        self.collapse = Collapse(rungs, sizes)
        self._complete = [[t for t in trials if t.rung == rung.number and t.state == "complete"] for rung in rungs]
        #: The least loss of each rung that has a complete trial.
        self._least = {n: min(sizes.loss(t.value) for t in each) for n, each in enumerate(self._complete) if each}
        busiest = max(self._complete, key=len)
        #: The best point of the rung with most results. Theory's powers, and the rungs' sizes, are those for it.
        self.like = min(busiest, key=rungs[0].board.order).point
        self.priors = sizes.priors(self.like)
        self.coordinates = Coordinates(self.space, (t.point for t in trials), [*sizes.step_sizes, *self.priors])
        self.axes = list(rungs[-1].size(self.like))

        self.scored, losses, doubts = self._losses()
        echoes = {trial.id for complete in self._complete for trial in self._echoes(complete)}
        floors = np.array([trial.id in echoes for trial in self.scored])
        self.surface = Surface(self._prior(), self.rows(self.scored), losses, doubts, floors)
        fitted = self.surface.fitted
        far_above = losses - fitted.losses > fitted.steepness * (2 * fitted.heights + 6 * self.surface.noise + 0.5)
        outliers = {trial.id for trial, is_far in zip(self.scored, far_above, strict=True) if is_far}
        judged = [trial for trial in trials if trial.state != "stopped"]
        wrong = [t.state in ("failed", "diverged") or (t.id in outliers and t.state == "complete") for t in judged]
        self.risk = Risk(self.surface, self.rows(judged), np.array(wrong, float))

    def rows(self, trials: Sequence[Trial]) -> Encoded:
        return self.rows_of([trial.rung or 0 for trial in trials], [trial.point for trial in trials])

    def rows_of(self, rungs: Sequence[int], points: Sequence[Point]) -> Encoded:
        places, choices = zip(
            *((self.coordinates.places(x), self.coordinates.indicators(x)) for x in points), strict=True
        )
        return Encoded(np.array(rungs), np.array(places), np.array(choices))

    def _final_loss(self, trial: Trial) -> float:
        """Return a trial's loss. A pruned one is taken to gain as much as its rung's complete ones did from there."""
        loss, done = self.sizes.loss, len(trial.evaluations)
        if trial.state == "complete":
            return loss(trial.value)
        gains = [loss(other.kept(done)["value"]) - loss(other.value) for other in self._complete[trial.rung or 0]]
        return loss(trial.value) - median(gains)

    def _echoes(self, complete: Sequence[Trial]) -> Iterator[Trial]:
        """Yield the trials of a rung that have exactly the value of one that lies nearer to the rung's best place.

        There the loss has stopped responding, as at chance level or beyond a clamp. The bowl may rise above them.
        """
        if not complete:
            return
        best, places = min(complete, key=self.rungs[0].board.order), self.rows(complete).places
        middle = np.ma.masked_invalid(places[[trial.value == best.value for trial in complete]]).mean(0)
        distances, seen = np.nansum((places - middle.filled(np.nan)) ** 2, axis=1), set()
        for trial in (complete[index] for index in np.argsort(distances, kind="stable")):
            if (result := (trial.value, self.coordinates.choices_in(trial.point))) in seen:
                yield trial
            seen.add(result)

    def _losses(self) -> tuple[list[Trial], np.ndarray, np.ndarray]:
        """Return the trials that have a loss, how far each lies above the best of its rung, and the doubt about it."""
        scored, heights = [], []
        for trial in self.trials:
            if trial.state in ("complete", "pruned") and (least := self._least.get(trial.rung or 0)) is not None:
                scored.append(trial)
                heights.append(self._final_loss(trial) - least)
        is_pruned, above = np.array([trial.state == "pruned" for trial in scored]), np.array(heights)
        self.unit = _typical_height(above[above > 0])
        above = np.minimum(above / self.unit, HIGHEST)
        above[is_pruned] = np.maximum(above[is_pruned], 0.1)  # it was behind, so it is not made the best
        return scored, above, PRUNED_DOUBT * is_pruned * above

    def _prior(self) -> Prior:
        numeric, smallest = self.coordinates.numeric, self.rungs[0].space
        sizes = np.log([[rung.size(self.like)[axis] for axis in self.axes] for rung in self.rungs])
        domains = dict(self.space.domains()) | dict(smallest.domains()) | smallest.domains_at(self.like)
        ends = [[each.place(end) for end in extremes(domains[each.key])] for each in numeric]
        powers, spreads = np.zeros((2, len(self.axes), len(numeric)))
        for column, each in enumerate(numeric):
            if theory := self.priors.get(each.key):
                powers[:, column] = [theory[axis] / each.unit for axis in self.axes]
            spreads[:, column] = each.is_positive * (THEORY_SPREAD if theory else OPEN_SPREAD)
        is_step_size = np.array([each.key in self.sizes.step_sizes for each in numeric])
        # A step size is expected to matter about as much as all other settings together.
        weights = np.where(is_step_size, max(1, len(numeric) - 1), 1)
        return Prior(
            sizes=sizes - sizes[0],
            middles=np.array([(min(own) + max(own)) / 2 for own in ends]),
            widths=np.array([max(LEAST_WIDTH, max(own) - min(own)) for own in ends]),
            weights=weights / weights.sum(),
            skews=STEP_SIZE_SKEW * is_step_size,
            powers=powers,
            power_spreads=spreads,
            shifts=np.array([self.sizes.shift(*choice) for choice in self.coordinates.choices]),
        )

    @cached_property
    def contenders(self) -> list[Point]:
        """The best complete trial's point for each combination of choices, the nearest to its rung's best first."""
        best: dict[object, Point] = {}
        complete = (trial for each in self._complete for trial in each)
        for trial in sorted(complete, key=lambda each: self.sizes.loss(each.value) - self._least[each.rung or 0]):
            best.setdefault(self.coordinates.choices_in(trial.point), trial.point)
        return list(best.values())
