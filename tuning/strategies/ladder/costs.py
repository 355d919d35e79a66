"""What a ladder's trials cost, in runs of the full size: by `budget.cost`, or by the work that they were seen to do."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median, median_low
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ...record.trial import Trial
from ...search.sizes import Sizes
from .collapse import lacked_memory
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
#: A run that lacks memory before its first result has usually failed at its first step. It counts this much.
FALSE_START = 0.1
#: The seconds of the least time that the system measures of another process.
TICK = 0.01


def _length(own: Rung, rungs: Sequence[Rung]) -> int:
    """Return the number of a whole run's last evaluation. The user's code shows that only by finishing."""
    nearest = min(rungs, key=lambda rung: (not rung.board.leaders, abs(rung.number - own.number)))
    if own.space.evaluations or not nearest.board.leaders:
        return own.space.evaluations or nearest.board.evaluations
    return _reached(nearest.board.leaders[0])


def _reached(trial: Trial) -> int:
    return int(trial.evaluations[-1]["rows"][0]["evaluation"]) if trial.evaluations else 0


def _share_run(trial: Trial, rungs: Sequence[Rung]) -> float:
    """Return how much of its length a trial has run. A running one counts whole; a failed one began a stretch."""
    if trial.state in ("running", "complete"):
        return 1.0
    if lacked_memory(trial) and not trial.evaluations:
        return FALSE_START
    return min(1.0, (_reached(trial) + (trial.state == "failed")) / _length(rungs[trial.rung or 0], rungs))


def _total(trial: Trial, kind: str) -> float:
    return float(sum(each[kind] for each in trial.evaluations))


def _mostly_waits(rungs: Sequence[Rung]) -> bool:
    """Tell whether trials leave the processor idle: as a rule, or in all that larger rungs add to the start-up."""
    timed = [rung.ranked for rung in rungs if rung.board.leaders]
    shares = [_total(trial, "cpu_seconds") / max(trial.busy, 1e-9) for trials in timed for trial in trials]
    if shares and median(shares) < LEAST_BUSY:
        return True
    # A pause lengthens single trials, so each rung's quickest counts, and two rungs have to agree.
    quickest = [min((trial.busy, _total(trial, "cpu_seconds")) for trial in trials) for trials in timed]
    added = [np.subtract(each, quickest[0]) for each in quickest[1:][-2:]]
    return len(added) == 2 and all(clock > 0 and processor < LEAST_BUSY * clock for clock, processor in added)


class StatedCosts:
    """The costs that `budget.cost` states. They read no clock."""

    #: Whether a trial's cost is known before it runs.
    are_exact = True
    #: The seconds of a run of the full size, if they are the unit.
    seconds_per_run: float | None = None
    #: Whether the prices may still be far too low, and a rung that should be timed to find that out.
    are_in_doubt = False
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

    def share_of_time(self, spent: float, left: float) -> float:
        """Estimate how much of the study's time has passed, for the progress bar.

        Stated costs leave start-up out, which slows the small rungs most. So the rest goes at the largest rung's pace.
        """
        largest = next((rung for rung in reversed(self.rungs) if rung.board.leaders), None)
        if self.are_exact and largest and (pace := largest.board.leaders[0].busy / largest.work):
            spent = sum(trial.busy for rung in self.rungs for trial in rung.trials) / pace
        return spent / (spent + left)


class TimedCosts(StatedCosts):
    """Costs in processor time, which neither a pause nor other programs add to.

    Code that mostly waits, as for a remote job, has to be timed by the clock. Medians then keep a pause out.
    """

    are_exact = False

    def __init__(self, rungs: Sequence[Rung], sizes: Sizes, probe: Trial | None) -> None:
        super().__init__(rungs)
        self._probe = probe
        self._waits = _mostly_waits(rungs)
        average = median_low if self._waits else fmean
        timed = {rung: max(TICK, average(map(self._seconds, rung.ranked))) for rung in rungs if rung.board.leaders}
        if rungs[-1] in timed and not self._waits:  # settings change a run's time, and no budget could allow for that
            timed[rungs[-1]] = max(timed[rungs[-1]], *map(self._seconds, rungs[-1].ranked))
        probed = None
        if probe and probe.state != "running" and probe.evaluations:
            probed = max(TICK, sizes.seconds_of_full_run(probe, self._seconds_of_stretch))
        if timed or probed:
            seconds = self._fitted(timed, probed) | timed
            self.seconds_per_run = seconds[rungs[-1]]
            self.prices = [seconds[rung] / seconds[rungs[-1]] for rung in rungs]
        is_told = bool(timed) and max(timed.values()) >= TELLING * min(timed.values())
        self.are_in_doubt = not (is_told or probe or rungs[-1] in timed)
        if timed and self.are_in_doubt:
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
