"""The interface of a strategy: what to run next, when to stop, and who won."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

from ..config import Study
from ..errors import InputError
from ..record.journal import Journal
from ..record.trial import Trial
from .arm import Arm, Capacity, Sampling
from .results import Results
from .workload import Workload


class Strategy(ABC):
    """Runs each of its arms until that has no trials left, and names the best complete trial the winner.

    A subclass makes the arms, and overrides what it does otherwise. It keeps no state that does not follow from the
    journal, so a study can go on from any moment.
    """

    #: What study.yaml has under `record.strategy`.
    name: ClassVar[str]
    #: What has to be complete for the study to have a result.
    needs: ClassVar[str] = "trial"
    #: The keys to raise for more trials.
    budget_keys: ClassVar[str] = "budget.trials"
    journal: Journal

    def __init__(self, workload: Workload, sampling: Sampling) -> None:
        self.workload, self.space = workload, workload.space
        self.study, self.goal = workload.space.study, workload.space.goal
        self.arms = {arm.name: arm for arm in self.make_arms(sampling)}

    @staticmethod
    @abstractmethod
    def takes(study: Study) -> bool:
        """Tell whether a study file asks for this strategy."""

    @staticmethod
    def with_defaults(study: Study) -> Study:
        """Fill in the defaults that are this strategy's own."""
        return study

    @abstractmethod
    def make_arms(self, sampling: Sampling) -> Sequence[Arm]:
        """Build the searches that make up the study, or refuse a study that cannot work."""

    def check_new(self) -> None:  # noqa: B027
        """Refuse a study that is not worth beginning. One that has trials already is not asked."""

    def about(self) -> dict[str, Any]:
        """Return what study.yaml should say under `record`, for those who read the results."""
        return {}

    def why_incomparable(self, key: str) -> str | None:
        """Say why this setting cannot change in `space` once there are trials. Return None if it can."""
        return None

    # What the ledger tells it

    def resume(self, journal: Journal) -> None:
        """Take up all that the journal holds."""
        self.journal = journal
        for arm in self.arms.values():
            arm.resume(journal)
        for trial in journal.trials:
            for done in range(1, len(trial.evaluations) + 1):
                self.evaluated(trial, done)
            if trial.state != "running":
                self.ended(trial)

    def evaluated(self, trial: Trial, done: int) -> None:
        """Note the trial's evaluation with this number, counted from 1."""
        if trial.role == "search":
            self.arms[trial.arm].board.evaluated(trial, done)

    def ended(self, trial: Trial) -> None:
        if trial.role == "search":
            self.arms[trial.arm].running.discard(trial.id)
            self.arms[trial.arm].board.ended(trial)

    # What the ledger asks it

    def propose(self, capacity: Capacity) -> list[Trial]:
        """Enter the next pack in the journal, and return its members. Return none if nothing can begin now."""
        share = capacity._replace(workers=capacity.workers / len(self.arms))
        for arm in sorted(self.arms.values(), key=lambda arm: (not arm.requested, -arm.left / max(1, arm.budget))):
            if members := arm.propose(share):
                return members
        return []

    def has_more(self) -> bool:
        """Tell whether it will propose anything else."""
        return any(arm.left for arm in self.arms.values())

    def prunes(self, trial: Trial) -> bool:
        """Tell whether a running trial should end at its latest evaluation."""
        return trial.role == "search" and self.arms[trial.arm].board.prunes(trial)

    def arm_for_enqueued(self, name: str) -> Arm:
        """Return the arm for a trial that was enqueued in Optuna's study of this name."""
        if name not in self.arms:
            raise InputError(f"Optuna's study {name or 'msvr'!r} is none of this folder's searches")
        return self.arms[name]

    @property
    def leaders(self) -> list[Trial]:
        """The best complete trials of each arm."""
        return [trial for arm in self.arms.values() for trial in arm.board.leaders]

    def contenders(self) -> list[Trial]:
        """Return the trials that may yet be needed for the result, and whose weights are therefore kept."""
        return self.leaders

    def winner(self) -> Trial | None:
        return min(self.leaders, key=lambda trial: (self.goal.loss(trial.value), trial.number), default=None)

    def untested_config(self) -> dict[str, Any] | None:
        """Return the config that is the study's result, if it is to end without running that."""
        return None

    # What the record and the terminal ask it

    @property
    def trials(self) -> list[Trial]:
        """The trials of the search, without reruns."""
        return [trial for trial in self.journal.trials if trial.role == "search"]

    @property
    def fresh_seeds(self) -> list[int]:
        """The seeds on which the leaders are rerun."""
        return []

    def reruns(self) -> list[Trial]:
        """Return the runs on fresh seeds that the result rests on."""
        return []

    def config_of(self, trial: Trial) -> dict[str, Any]:
        """Return a trial's config as it is exported."""
        return trial.exported

    def findings(self, results: Results, *, final: bool, finished: bool) -> dict[str, Any]:
        """Return the keys of summary.json that only this strategy has. Its `warnings` come before all others."""
        return {}

    @property
    def planned(self) -> int:
        """The number of trials that the study will have in all."""
        return sum(len(arm.trials) + arm.left for arm in self.arms.values())

    def describe(self) -> list[str]:
        """Return the lines that say what the study will do."""
        return [f"{self.planned} trials of {self.space.length}"]

    def progress(self, running: Sequence[Trial]) -> tuple[float, str]:
        """Return the share of the study that is done, and the same in words."""
        ended = sum(len(arm.trials) - len(arm.running) for arm in self.arms.values())
        begun = sum(len(trial.evaluations) / self.arms[trial.arm].board.evaluations for trial in running)
        reruns = sum(rerun.state != "running" for rerun in self.reruns())
        total = self.planned + len(self.fresh_seeds) * sum(arm.board.top for arm in self.arms.values())
        return min(1.0, (ended + begun + reruns) / total), f"{ended}/{self.planned} trials"

    def hint(self) -> str | None:
        """Return advice that the trials so far suggest, if any."""
        return None

    def why_cut_short(self) -> str | None:
        """Say why a study that has finished ran less than it was asked to, if it did."""
        if not any(arm.has_tried_all for arm in self.arms.values()):
            return None
        return (
            f"the study ends after {len(self.trials)} trials, since any more would repeat one on the same seed; "
            "widen the space, or use search.confirm for fresh seeds"
        )

    def why_no_result(self) -> str:
        """Say why a study that has finished has no winner."""
        states = Counter(trial.state for trial in self.trials)
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        if error := next((trial.error for trial in self.trials if trial.error), None):
            return f"no trial finished ({counts}); the first error: {error}"
        return (
            f"no trial finished ({counts}); {'lower the range of lr' if states['diverged'] else 'raise budget.trials'}"
        )
