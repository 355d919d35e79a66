"""The state of a study of a training function. It keeps no weights, and learns how often the function yields."""

from typing import Any

from ..search.pruning import Halving
from ..search.state import SearchState
from ..storage.trial import Trial
from ..training.worker import Outcome


class FunctionState(SearchState):
    #: How often the first complete trial yielded.
    _yields: int | None = None

    @property
    def evaluations(self) -> int:
        return self._yields or self.study.budget.evaluations

    def _recall_all(self) -> None:
        self._learn_length(next((trial for trial in self.trials if trial.state == "complete"), None))
        super()._recall_all()

    def _end(self, trial: Trial, **result: Any) -> None:
        super()._end(trial, **result)
        if trial.state == "complete" and self._yields is None:
            self._learn_length(trial)
            for each in self.trials:
                self._rank_all(each)

    def _learn_length(self, complete: Trial | None) -> None:
        """That sets where trials are cut. Their ranks are forgotten."""
        self._yields = len(complete.evaluations) if complete else None
        self._halving = {name: Halving(self.evaluations, brisk=self.space.keep == "best") for name in self.arms}

    def record(self, pack: int, outcome: Outcome) -> list[Trial]:
        """A function may end after any yield. That outcome has no evaluation of its own."""
        if outcome.members:
            return super().record(pack, outcome)
        self._end(self.packs[pack][0], state="complete")
        self._commit()
        return self._regroup(pack)

    def _standing(self, trial: Trial, done: int) -> tuple[str, Any, int, float]:
        """All trials are ranked together, as those of one method under a rule that does not decay."""
        return "constant", None, done, self.loss(trial.kept(done)["value"])

    def _contenders(self) -> list[Trial]:
        return []

    def config_of(self, trial: Trial) -> dict[str, Any]:
        return trial.called_with

    def findings(self) -> dict[str, Any]:
        if not any(trial.evaluations[-1]["rows"][0].get("cut") for best in self.leaders.values() for trial in best):
            return {}
        warning = (
            f"the function yields more than the {self.study.budget.evaluations:,} of budget.evaluations, so it was "
            "ended at the next yield, which is not scored, and what follows its loop did not run"
        )
        return {"warnings": [warning]}

    def name_of(self, trial: Trial) -> str:
        return trial.arm
