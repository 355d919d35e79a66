"""What the plain search and the comparison share: their leaders run again on fresh seeds, which name the winner."""

from collections import defaultdict
from collections.abc import Mapping

from ..record.journal import Journal
from ..record.trial import Trial
from ..record.verdict import Contest
from ..search.arm import Capacity
from ..search.strategy import Strategy


class WithReruns(Strategy):
    """Once an arm's search is over, each of its leaders runs on every one of `fresh_seeds`, if there are any."""

    def resume(self, journal: Journal) -> None:
        #: For each trial's number, its reruns by their seeds.
        self._reruns: dict[int, dict[int, Trial]] = defaultdict(dict)
        for trial in journal.trials:
            if trial.role == "rerun":
                self._reruns[trial.number][trial.config["seed"]] = trial
        super().resume(journal)

    def seeds_after_own(self, count: int) -> list[int]:
        return [self.study.seed + 1 + place for place in range(count)]

    def _missing_reruns(self) -> list[tuple[Trial, int]]:
        over = [arm for arm in self.arms.values() if not arm.left and not arm.running]
        leaders = [trial for arm in over for trial in arm.board.leaders]
        return [
            (trial, seed) for trial in leaders for seed in self.fresh_seeds if seed not in self._reruns[trial.number]
        ]

    def propose(self, capacity: Capacity) -> list[Trial]:
        if members := super().propose(capacity):
            return members
        if not (missing := self._missing_reruns()):
            return []
        trial, seed = missing[0]
        rerun = self._reruns[trial.number][seed] = self.journal.add_rerun(trial, seed)
        return [rerun]

    def has_more(self) -> bool:
        return super().has_more() or bool(self._missing_reruns())

    def reruns(self) -> list[Trial]:
        """Return the reruns of today's leaders. An extended study's journal also holds those of earlier ones."""
        own = (self._reruns[trial.number].get(seed) for trial in self.leaders for seed in self.fresh_seeds)
        return sorted(filter(None, own), key=lambda rerun: rerun.id)

    def winner(self) -> Trial | None:
        """Return the best complete trial; or, once all reruns have ended, the leader that did best in those."""
        if not self.fresh_seeds or self.has_more() or any(arm.running for arm in self.arms.values()):
            return super().winner()
        if any(rerun.state == "running" for rerun in self.reruns()):
            return super().winner()
        return min(self.leaders, key=self._on_fresh_seeds, default=None)

    def _on_fresh_seeds(self, trial: Trial) -> tuple[int, float]:
        """Return a sort key that puts the fewest failures first, and then the best mean validation value."""
        runs = (self._reruns[trial.number][seed] for seed in self.fresh_seeds)
        values = [run.value for run in runs if run.value is not None]
        return -len(values), self.goal.loss(self.goal.scale.mean(values) if values else trial.value)

    def contest(self, entrants: Mapping[str, int | None], column: str = "value") -> Contest:
        return Contest(self.goal, entrants, self.fresh_seeds, self.journal.trials, column)
