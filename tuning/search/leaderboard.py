"""How the trials of one search stand: which lead, and which are so far behind that they should be pruned."""

from bisect import insort

from ..record.trial import Trial
from .pruning import Bracket, Halving, HalvingByShare
from .space import Space


class Leaderboard:
    """It is told of every evaluation and of every end, and remembers the `top` complete trials."""

    def __init__(self, space: Space, top: int = 1) -> None:
        self._space, self.top = space, top
        #: The best complete trials, the best first.
        self.leaders: list[Trial] = []
        #: How often a complete trial is evaluated. If the space does not know, it is the most so far.
        self.evaluations = space.evaluations or space.study.budget.evaluations
        keeps_best = space.keep == "best"
        self._halving = Halving(self.evaluations, keeps_best=keeps_best)
        self._by_share = None if space.evaluations else HalvingByShare(keeps_best=keeps_best)

    def order(self, trial: Trial) -> tuple[float, int]:
        """Return a sort key that puts the best trial first, and of equal ones the earliest."""
        return self._space.goal.loss(trial.value), trial.number

    def _standing(self, trial: Trial, done: int) -> tuple[Bracket, int, float]:
        return self._space.bracket(trial.point), done, self._space.goal.loss(trial.kept(done)["value"])

    def evaluated(self, trial: Trial, done: int) -> None:
        """Note the trial's evaluation with this number, counted from 1."""
        if (value := trial.evaluations[done - 1]["value"]) is None:
            return
        if self._by_share:
            self._by_share.report(trial, done, self._space.goal.loss(value))
        else:
            self._halving.report(*self._standing(trial, done))

    def ended(self, trial: Trial) -> None:
        if trial.state != "complete":
            return
        if self._by_share:
            self._by_share.completed(trial)
            self.evaluations = max(len(trial.evaluations), self.evaluations if self.leaders else 0)
        insort(self.leaders, trial, key=self.order)
        del self.leaders[self.top :]

    def prunes(self, trial: Trial) -> bool:
        """Tell whether the trial is too far behind at its latest evaluation."""
        if self._space.study.search.pruner != "halving":
            return False
        if self._by_share:
            return self._by_share.prunes(trial)
        return self._halving.prunes(*self._standing(trial, len(trial.evaluations)))
