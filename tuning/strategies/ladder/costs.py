"""What a ladder's trials cost, in runs of the full size: by `budget.cost`, or by the work that they were seen to do."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median, median_low
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ...record.trial import Trial
from ...search.sizes import Sizes
from .rung import Rung

#: Code that typically keeps a processor busy for less than this share of its time is taken to wait for other work.
LEAST_BUSY = 0.25
#: The standard deviations, as logarithms, of a rung's time and of a probe's estimate.
TIMING, PROBE = 0.1, 0.25
#: The prior of the fit: the fixed cost's share of the quickest trial, with the standard deviation of its logarithm;
#: and the standard deviation of each size's power, beyond what the rung's rough work has of that size.
FIXED_SHARE, FIXED_SPREAD, POWER_SPREAD = 0.25, 1.5, 0.25
#: Until a rung has taken so many times as long as the quickest, all time may be start-up, and a full run far cheaper
#: than it seems. Meanwhile rungs are timed, each with so many times the work of the last.
TELLING, TIMING_STEP = 3, 4


def _share_run(trial: Trial, rungs: Sequence[Rung]) -> float:
    """Return how much of its length a trial has run. A running one counts whole; a failed one began a stretch."""
    if trial.state in ("running", "complete"):
        return 1.0
    own = rungs[trial.rung or 0]
    nearest = min(rungs, key=lambda rung: (not rung.board.leaders, abs(rung.number - own.number)))
    length = own.space.evaluations or nearest.board.evaluations
    done = trial.evaluations[-1]["rows"][0]["evaluation"] if trial.evaluations else 0
    if not own.space.evaluations and nearest.board.leaders:
        length = nearest.board.leaders[0].evaluations[-1]["rows"][0]["evaluation"]
    return float(min(1.0, (done + (trial.state == "failed")) / length))


class StatedCosts:
    """The costs that `budget.cost` states. They read no clock."""

    #: Whether a trial's cost is known before it runs.
    are_exact = True
    #: The seconds of a run of the full size, if they are the unit.
    seconds_per_run: float | None = None
    #: A rung that should be timed before much more is spent.
    to_time: Rung | None = None

    def __init__(self, rungs: Sequence[Rung]) -> None:
        self.rungs = rungs
        #: For each rung, the cost of one more trial.
        self.prices = [rung.work for rung in rungs]

    def of_trial(self, trial: Trial) -> float:
        return self.prices[trial.rung or 0] * _share_run(trial, self.rungs)

    def of(self, rungs: Iterable[Rung]) -> float:
        """Return what the trials of these rungs cost, once those that are running have ended."""
        return sum(self.of_trial(trial) for rung in rungs for trial in rung.counted)

    @property
    def of_probe(self) -> float:
        return 0.0


class TimedCosts(StatedCosts):
    """Costs in processor time, which neither a pause nor other programs add to.

    Code that mostly waits, as for a remote job, has to be timed by the clock. Medians then keep a pause out.
    """

    are_exact = False

    def __init__(self, rungs: Sequence[Rung], sizes: Sizes, probe: Trial | None) -> None:
        super().__init__(rungs)
        self._probe = probe
        complete = [trial for rung in rungs for trial in rung.ranked]
        shares = [sum(each["cpu_seconds"] for each in t.evaluations) / max(t.busy, 1e-9) for t in complete]
        self._waits = bool(shares) and median(shares) < LEAST_BUSY
        average = median_low if self._waits else fmean
        timed = {rung: max(1e-6, average(map(self._seconds, rung.ranked))) for rung in rungs if rung.board.leaders}
        if rungs[-1] in timed and not self._waits:  # settings change a run's time, and no budget could allow for that
            timed[rungs[-1]] = max(timed[rungs[-1]], *map(self._seconds, rungs[-1].ranked))
        probed = None
        if probe and probe.state != "running" and probe.evaluations:
            probed = max(1e-6, sizes.seconds_of_full_run(probe, self._seconds_of_stretch))
        if timed or probed:
            seconds = self._fitted(timed, probed) | timed
            self.seconds_per_run = seconds[rungs[-1]]
            self.prices = [seconds[rung] / seconds[rungs[-1]] for rung in rungs]
        if timed and not probe and rungs[-1] not in timed and max(timed.values()) < TELLING * min(timed.values()):
            begun = max(rung.work for rung in rungs if rung.counted)
            self.to_time = next((rung for rung in rungs[:-1] if rung.work >= TIMING_STEP * begun), None)

    def _seconds_of_stretch(self, evaluation: Mapping[str, Any]) -> float:
        return float(evaluation["busy" if self._waits else "cpu_seconds"])

    def _seconds(self, trial: Trial) -> float:
        stretches = [*map(self._seconds_of_stretch, trial.evaluations)]
        longest = 3 * median_low(stretches) if self._waits and stretches else np.inf
        return sum(min(stretch, longest) for stretch in stretches)

    def _fitted(self, timed: Mapping[Rung, float], probed: float | None) -> dict[Rung, float]:
        """Fit each rung's seconds as a fixed cost, and a part that grows with its work and its sizes.

        The full size gets a low estimate, so that the stand-ins' share of the budget is not taken too large.
        """
        full, like = self.rungs[-1], self.rungs[-1].space.centre(next(self.rungs[-1].space.heads()))
        sizes = np.log([[*rung.size(like).values()] for rung in self.rungs])
        works, sizes = np.log([rung.work for rung in self.rungs]), sizes - sizes[-1]
        known = [(rung.number, seconds, TIMING) for rung, seconds in timed.items()]
        known += [(full.number, probed, PROBE)] if probed else []
        numbers, seconds, spreads = map(np.array, zip(*known, strict=True))
        usual = np.log(FIXED_SHARE * min(seconds.min(), (seconds / np.exp(works[numbers] - works[0])).max()))

        def logarithms(x: np.ndarray) -> np.ndarray:
            fixed, scale, *powers = x
            return np.asarray(np.logaddexp(fixed, scale + works + sizes @ powers))

        def residuals(x: np.ndarray) -> np.ndarray:
            misses = (logarithms(x)[numbers] - np.log(seconds)) / spreads
            return np.r_[misses, (x[0] - usual) / FIXED_SPREAD, x[2:] / POWER_SPREAD]

        fit = least_squares(residuals, np.r_[usual, np.log(seconds[-1]) - works[numbers[-1]], 0 * sizes[0]])
        estimates, doubt = logarithms(fit.x), np.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[1, 1])
        estimates[-1] = max(estimates[-1] - min(doubt, 1), estimates[:-1].max())
        return dict(zip(self.rungs, np.exp(estimates).tolist(), strict=True)) | ({full: probed} if probed else {})

    def of_trial(self, trial: Trial) -> float:
        if self._waits or not self.seconds_per_run or trial.state in ("running", "failed"):
            return super().of_trial(trial)
        return self._seconds(trial) / self.seconds_per_run

    @property
    def of_probe(self) -> float:
        return self._seconds(self._probe) / self.seconds_per_run if self._probe and self.seconds_per_run else 0.0
