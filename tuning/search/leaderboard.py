"""How the trials of one search stand: which lead, and which are so far behind that they should be pruned."""

from bisect import insort

from ..record.trial import Trial
from .pruning import Bracket, Halving
from .space import Space


class Leaderboard:
    """It is told of every evaluation and of every end, and remembers the `top` complete trials."""

    def __init__(self, space: Space, top: int = 1) -> None:
        self._space, self.top = space, top
        #: The best complete trials, the best first.
        self.leaders: list[Trial] = []
        #: How often a complete trial is evaluated. If the space does not know, the first complete trial shows it.
        self.evaluations = space.evaluations or space.study.budget.evaluations
        self._knows_length = space.evaluations is not None
        self._halving = Halving(self.evaluations, keeps_best=space.keep == "best")
        self._reported: list[tuple[Bracket, int, float]] = []

    def order(self, trial: Trial) -> tuple[float, int]:
        """Return a sort key that puts the best trial first, and of equal ones the earliest."""
        return self._space.goal.loss(trial.value), trial.number

    def _standing(self, trial: Trial, done: int) -> tuple[Bracket, int, float]:
        return self._space.bracket(trial.point), done, self._space.goal.loss(trial.kept(done)["value"])

    def evaluated(self, trial: Trial, done: int) -> None:
        """Note the trial's evaluation with this number, counted from 1."""
        if trial.evaluations[done - 1]["value"] is None:
            return
        standing = self._standing(trial, done)
        self._halving.report(*standing)
        if not self._knows_length:
            self._reported.append(standing)

    def ended(self, trial: Trial) -> None:
        if trial.state != "complete":
            return
        insort(self.leaders, trial, key=self.order)
        del self.leaders[self.top :]
        if not self._knows_length:
            self._learn_length(len(trial.evaluations))

    def _learn_length(self, evaluations: int) -> None:
        """Note how long trials are. That decides where they are cut, so all their reports are ranked again."""
        self.evaluations, self._knows_length = evaluations, True
        self._halving = Halving(evaluations, keeps_best=self._space.keep == "best")
        for standing in self._reported:
            self._halving.report(*standing)
        self._reported.clear()

    def prunes(self, trial: Trial) -> bool:
        """Tell whether the trial is too far behind at its latest evaluation."""
        is_on = self._space.study.search.pruner == "halving"
        return is_on and self._halving.prunes(*self._standing(trial, len(trial.evaluations)))
