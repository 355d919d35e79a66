"""Tells when a run of the full size has gone wrong, by what the stand-ins reached."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from ...record.credit import LEAST_GAIN
from ...record.trial import Trial
from ...search.sizes import Sizes
from .rung import Rung

#: A typical blind trial is the median of the smallest rung's first complete ones, of which there must be a few.
BLIND_TRIALS = range(4, 13)
#: After a run has gone wrong, the step size is divided by this; or by half as much, if another run was sound.
BACK_OFF = 4


def lacked_memory(trial: Trial) -> bool:
    return trial.state == "failed" and "memory" in (trial.error or "").lower()


class Collapse:
    def __init__(self, rungs: Sequence[Rung], sizes: Sizes) -> None:
        self._sizes, self._full, self._loss = sizes, rungs[-1], rungs[-1].space.goal.scaled_loss
        self._scored = [rung for rung in rungs[:-1] if rung.board.leaders]
        #: The best trial of all stand-ins.
        self.best_below = min(
            (rung.board.leaders[0] for rung in self._scored), key=self._full.board.order, default=None
        )

    def _gain(self, value: float | None) -> float:
        return self._loss(self._sizes.untrained_value) - self._loss(value)

    def _is_far_behind(self, evaluation: dict[str, Any], value: float | None) -> bool:
        """Tell whether the value is far behind what a smaller run had by the samples of this evaluation."""
        if value is None or self._sizes.untrained_value is None or not self.best_below:
            return False
        samples = evaluation["rows"][0]["samples"]
        by_then = [each["value"] for each in self.best_below.evaluations if each["rows"][0]["samples"] <= samples]
        expected = max(map(self._gain, by_then), default=0)
        return expected > 0 and self._gain(value) <= LEAST_GAIN * expected

    def _was_near_chance(self, run: Trial, *, ago: int = 0) -> bool:
        """Tell whether a run was near chance at its latest evaluation, or so many before it."""
        if len(run.evaluations) <= ago or run.value is None:
            return False
        return self._is_far_behind(run.evaluations[-1 - ago], run.evaluations[-1 - ago]["value"])

    def _is_worse_than_blind(self, run: Trial) -> bool:
        """Tell whether the forecast ended behind a typical blind trial, although growing has not harmed the stand-ins.

        A later run may be behind because it has backed off, and lowering its step size again would not help.
        """
        if run.state != "complete" or not self._scored or run not in self._full.counted[:1]:
            return False
        blind = [self._loss(trial.value) for trial in self._scored[0].trials if trial.state == "complete"]
        typical, largest = median(blind[: BLIND_TRIALS[-1]]), self._scored[-1].board.leaders[0]
        return len(blind) >= BLIND_TRIALS[0] and self._loss(largest.value) < typical < self._loss(run.value)

    def went_wrong(self, run: Trial) -> bool:
        return run.state in ("failed", "diverged") or self._was_near_chance(run) or self._is_worse_than_blind(run)

    def is_lost(self, run: Trial) -> bool:
        """Tell whether a run has never been good; or has stayed near chance, with no model that beats a stand-in's."""
        if not (self._was_near_chance(run) and self.best_below):
            return False
        stays_down = self._was_near_chance(run, ago=1) and self._loss(run.value) > self._loss(self.best_below.value)
        return stays_down or self._is_far_behind(run.evaluations[-1], run.value)

    def ceilings(self) -> dict[str, float]:
        """Return the most that some settings may be in the next run of the full size.

        After a lack of memory those are the batch sizes, even once it is forgiven. After any other mishap they are
        the step sizes.
        """
        wrong = [run for run in self._full.counted if self.went_wrong(run)]
        back_off = BACK_OFF / 2 if any(run not in wrong for run in self._full.ranked) else BACK_OFF
        ceilings: dict[str, float] = {}
        too_large = [run for run in self._full.trials if lacked_memory(run) and self._sizes.batches]
        for run in (*too_large, *wrong):
            keys, divisor = (self._sizes.batches, 2) if run in too_large else (self._sizes.step_sizes, back_off)
            for key in (each for each in keys if type(run.point.get(each)) in (int, float)):
                ceilings[key] = min(run.point[key] / divisor, ceilings.get(key, run.point[key]))
        return ceilings
