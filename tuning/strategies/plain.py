"""The plain strategy: one search, whose top few trials may then be confirmed on fresh seeds."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from ..config import Study
from ..record.journal import Journal
from ..record.trial import Trial
from ..search.arm import Arm, Sampling
from ..search.results import Results
from .reruns import WithReruns

#: A study of so many trials, whose first ones typically take so many seconds, is told of ladders.
MANY_TRIALS, SLOW_SECONDS = 8, 15.0
#: So many must have been timed, since one may be of a slow method, or have waited for a compiler.
MIN_TIMED = 3


class PlainSearch(WithReruns):
    name = "plain"

    @staticmethod
    def takes(study: Study) -> bool:
        return True

    def make_arms(self, sampling: Sampling) -> Sequence[Arm]:
        confirm = self.study.search.confirm
        self._arm = Arm(self.space, sampling, top=confirm.top if confirm else 1)
        return [self._arm]

    @property
    def fresh_seeds(self) -> list[int]:
        confirm = self.study.search.confirm
        return self.seeds_after_own(confirm.seeds if confirm else 0)

    def resume(self, journal: Journal) -> None:
        #: If the workload has a baseline: its best complete trial (under True), and the best other one.
        self._finalists: dict[bool, Trial] = {}
        super().resume(journal)

    def ended(self, trial: Trial) -> None:
        super().ended(trial)
        if trial.role == "search" and trial.state == "complete" and (side := self.workload.side_of(trial)) is not None:
            self._finalists[side] = min(trial, self._finalists.get(side, trial), key=self._arm.board.order)

    def contenders(self) -> list[Trial]:
        return [*self.leaders, *self._finalists.values()]

    def findings(self, results: Results, *, final: bool, finished: bool) -> dict[str, Any]:
        if not (winner := self.winner()):
            return {}
        found = results.against_baseline(self.trials, self._finalists, winner) if final else {}
        if self.fresh_seeds and finished:  # this is a choice, so it sees the validation values only
            entrants = {f"trial {trial.number}": trial.number for trial in self.leaders}
            found["confirmation"] = self.contest(entrants).verdict()
        return found

    def hint(self) -> str | None:
        """Suggest a ladder if the first trials are slow, and `ladder: auto` could build one."""
        begun = [trial for trial in self._arm.trials[:MANY_TRIALS] if trial.evaluations]
        evaluations = self.space.evaluations
        if not evaluations or self.study.shapes or len(begun) < MIN_TIMED or self._arm.budget < MANY_TRIALS:
            return None
        seconds = median(trial.busy * evaluations / len(trial.evaluations) for trial in begun)
        if seconds < SLOW_SECONDS:
            return None
        return (
            f"a trial takes about {seconds:.0f} s. With `ladder: auto`, a study tunes smaller stand-ins first, "
            "and costs three such runs in all"
        )
