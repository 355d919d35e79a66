"""A rung of a ladder."""

from collections.abc import Sequence
from typing import Any

from ...record.trial import Trial
from ...search.arm import Arm, Capacity, Sampling
from ...search.samplers import stored
from ...search.sizes import Version
from ...search.space import Point

#: A rung is given up once so many of its trials have failed, and none has given a score.
MOST_FAILURES = 3


class Rung(Arm):
    """One size of the run, and the trials at it. All but the last are *stand-ins* for the full size."""

    def __init__(self, version: Version, sampling: Sampling, number: int, *, is_full: bool) -> None:
        super().__init__(version.space, sampling)
        self.label, self.work, self.size = version.label, version.work, version.size
        self.number, self.rung, self.name, self.is_full = number, number, f"rung {number}", is_full
        self._forgiven: set[int] = set()

    def forgive_failures(self) -> None:
        """Let the trials that have failed so far count for nothing, so that their settings may be tried again."""
        self._forgiven = {trial.id for trial in self.trials if trial.state == "failed"}

    @property
    def counted(self) -> list[Trial]:
        """Its trials, without failures that are forgiven."""
        return [trial for trial in self.trials if trial.id not in self._forgiven]

    @property
    def ranked(self) -> list[Trial]:
        """Its complete trials, the best first."""
        return sorted((trial for trial in self.trials if trial.state == "complete"), key=self.board.order)

    @property
    def cannot_run(self) -> bool:
        failures = sum(trial.state == "failed" for trial in self.counted)
        return failures >= MOST_FAILURES and not any(trial.evaluations for trial in self.trials)

    def propose(self, capacity: Capacity) -> list[Trial]:
        """Draw as a study would that had just been resumed, so that a kill changes nothing."""
        if not self._sampler.is_the_users:  # that has a state of its own
            self._begin_sampling()
        return super().propose(capacity)

    def enter(self, points: Sequence[Point], forecast: dict[str, Any] | None = None) -> list[Trial]:
        """Enter a pack of whole points, which the model has chosen, and return its members."""
        members: list[Trial] = []
        for point in points:
            members.append(self._add((point, *stored(self.space, point)), members, forecast=forecast))
        return members
