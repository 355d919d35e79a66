"""The state of a running ladder: which rung has the turn, and what it trains next."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ..config import BATCH, extremes
from ..errors import InputError
from ..search.callbacks import Callbacks
from ..search.points import Point
from ..search.proposals import Arm, branches
from ..search.state import SearchState
from ..storage.folder import Folder
from ..storage.trial import PROBE, Trial
from ..training.worker import Outcome
from . import candidates, findings
from .allowance import MOST_RUNS, PROBE_EVALUATIONS, Allowance
from .evidence import Evidence
from .rungs import Rung

#: A stand-in begins only if it can pay for so many trials, since one alone says nothing about its rates.
FEWEST_TRIALS = 2
#: The smallest rung packs as if it had no more workers than this. Lone trials on many workers would cost far more.
WORKERS = 2


class LadderState(SearchState):
    """A rung has the turn until its trials have ended, and it has no more to try or to pay them with."""

    def __init__(self, rungs: Sequence[Rung], folder: Folder, callbacks: Callbacks | None = None) -> None:
        self.rungs, self.full, self.evidence = rungs, rungs[-1], Evidence(rungs)
        self._largest_packs: dict[int, int] = {}
        #: The executor asks all the time, and the answer changes only with the journal.
        self._must_wait = False
        super().__init__(self.full.space, list(rungs), folder, callbacks)
        # The user may have mended what made the full size fail, such as a lack of memory.
        if self._probe and self._probe.state == "failed" and not self.allowance:
            del self.reruns[PROBE][self.study.seed]
        if not self.winner():
            self.evidence.forgiven = {trial.id for trial in self.full.trials if trial.state == "failed"}

    def _commit(self) -> None:
        self._must_wait = False
        super()._commit()

    def _arm_that_searches(self, name: str) -> Arm:
        if name != self.rungs[0].name:
            raise InputError(f"a ladder takes trials only in Optuna's study {self.rungs[0].name!r}")
        return self.rungs[0]

    @property
    def _probe(self) -> Trial | None:
        return self.reruns[PROBE].get(self.study.seed)

    @property
    def allowance(self) -> Allowance | None:
        """None until the probe has timed the full size."""
        probe = self._probe
        return Allowance(self.rungs, probe) if probe and probe.state != "running" and probe.evaluations else None

    def _propose(self, largest: int, workers: int, limit: float) -> list[Trial]:
        if not self._probe:
            return [self._add_probe()]
        if self._must_wait or not (rung := self._turn()) or not (room := self._room(rung)):
            self._must_wait = True
            return []
        if rung.number == 0:
            rung.frugal = self.allowance is not None and self.allowance.used(rung) > 0.5
            return self._search(rung, self._largest_pack(rung), min(workers, WORKERS), min(limit, room))
        first, *others = candidates.untried(self.evidence, rung)[: int(min(self._largest_pack(rung), limit, room))]
        shared = rung.space.pack_key(first)
        points = [first, *takewhile(lambda point: rung.space.pack_key(point) == shared, others)]
        return rung.enter(self.journal, points, self._next_number)

    def _largest_pack(self, rung: Rung) -> int:
        """A run of the full size is alone, so that its time is that of one."""
        if rung.is_full or self.study.search.pack != "auto":
            return 1 if rung.is_full else int(self.study.search.pack)
        if rung.number not in self._largest_packs:
            self._largest_packs[rung.number] = rung.space.largest_pack()
        return self._largest_packs[rung.number]

    def _add_probe(self) -> Trial:
        """The quickest run that the full size allows, so that the stand-ins' share is never taken too large."""
        space = self.full.space
        point: Point = space.centre(min(branches(space, {}), key=lambda each: each["method"] != "bsgd"))
        point |= {key: max(extremes(space.domain(key, point))) for key in BATCH}
        point |= {key: min(extremes(space.domain(key, point))) for key in ("lr", "warm_start") if key in point}
        config = space.run_config(point)
        config["budget"] |= {"evaluations": PROBE_EVALUATIONS, "keep": "last"}
        fields = {"number": PROBE, "arm": self.full.name, "point": point, "pack": self.journal.next_id}
        self.reruns[PROBE][self.study.seed] = self.journal.add({}, {}, **fields, config=config, rerun=True)
        return self.reruns[PROBE][self.study.seed]

    def _turn(self) -> Rung | None:
        """None once every rung is over, or while the next one waits for the probe."""
        return next((rung for rung in self.rungs if self._is_running(rung) or self._room(rung)), None)

    @staticmethod
    def _is_running(rung: Rung) -> bool:
        return any(trial.state == "running" for trial in rung.trials)

    def _room(self, rung: Rung) -> int:
        """How many trials the rung may begin now."""
        allowance = self.allowance
        if rung.number == 0:
            has_failed = self._probe is not None and self._probe.state == "failed" and allowance is None
            needs_result = not (has_failed or self.evidence.ranked(rung) or self._is_running(rung))
            return rung.left if needs_result else min(rung.left, allowance.room(rung)) if allowance else 0
        if allowance is None:
            return 0
        room = allowance.room(rung)
        if rung.is_full:
            room = min(room, self._runs_left()) if self.evidence.tried(rung) else 1
        elif not rung.trials and room < FEWEST_TRIALS:
            return 0
        return room and min(room, len(candidates.untried(self.evidence, rung)))

    def _runs_left(self) -> int:
        """Of the full size, since the last stand-in. One that went wrong counts as half."""
        since = max(trial.number for rung in self.rungs[:-1] for trial in rung.trials)
        runs = (trial for trial in self.evidence.tried(self.full) if trial.number > since)
        wrong = self.evidence.went_wrong(self.full)
        return max(0, int(MOST_RUNS - sum(0.5 if trial in wrong else 1 for trial in runs)))

    def _verdict(self, trial: Trial, outcome: Outcome) -> str | None:
        if trial.number == PROBE:
            return "pruned" if outcome.evaluation > 1 or outcome.finished else self._if_diverged(trial, outcome)
        if outcome.finished or outcome.members[trial.id].value is None:
            return super()._verdict(trial, outcome)
        allowance, rung = self.allowance, self.rungs[trial.rung or 0]
        if rung.is_full:
            return "pruned" if self.evidence.is_lost(trial) and self._can_do_without(trial) else None
        if allowance and allowance.stand_ins_are_over and self.evidence.ranked(self.rungs[0]):
            return "pruned"
        return super()._verdict(trial, outcome) if rung.number == 0 else None

    def _can_do_without(self, run: Trial) -> bool:
        """Whether another run of the full size is there, or can follow."""
        if any(other.state in ("running", "complete") for other in self.full.trials if other is not run):
            return True
        is_paid_for = self.allowance and self.allowance.room(self.full, without=run) and self._runs_left()
        return bool(is_paid_for and candidates.untried(self.evidence, self.full))

    @staticmethod
    def _if_diverged(trial: Trial, outcome: Outcome) -> str | None:
        return "diverged" if outcome.members[trial.id].value is None else None

    @property
    def finished(self) -> bool:
        return bool(self._probe) and not (self.packs or self._turn() or self._missing_reruns())

    @property
    def _races_baseline(self) -> bool:
        return False

    def _contenders(self) -> list[Trial]:
        return self.leaders[self.full.name]

    def _missing_reruns(self) -> list[tuple[Trial, int]]:
        return [(trial, self.study.seed) for trial in self._contenders() if self._needs_weights(trial)]

    def winner(self) -> Trial | None:
        return next(iter(self._contenders()), None)

    def config_of(self, trial: Trial) -> dict[str, Any]:
        if trial.rung != self.full.number:
            return trial.config
        return trial.config | {"scaling": self.evidence.scaling(trial.point).model_dump(mode="json")}

    def notes(self) -> list[str]:
        waiting = "settings that you gave have not run, since the ladder's budget is spent; raise budget.full_runs"
        return [waiting] if self.rungs[0].wanted else []

    def findings(self) -> dict[str, Any]:
        return findings.summary(self.evidence, self.allowance, finished=self.finished)

    @property
    def planned(self) -> int:
        """As far as the budget is known to pay for them."""
        return sum(len(rung.trials) + self._room(rung) for rung in self.rungs)

    def progress(self) -> tuple[float, str]:
        if not (allowance := self.allowance):
            return 0.0, "timing the full size"
        rung = self.rungs[max((trial.rung or 0 for trial in self.trials[-1:]), default=0)]
        where = f"{'the full size' if rung.is_full else rung.name}, {self.counts.total()} trials"
        return min(1.0, allowance.cost / allowance.full_runs), f"{where}, {allowance.cost:.1f} full runs spent"

    def plan(self) -> list[str]:
        return findings.plan(self.rungs)

    def why_no_result(self) -> str:
        if self._probe and self._probe.error:
            return f"the full size cannot run: {self._probe.error}"
        if not self.evidence.below(self.full):
            return super().why_no_result()
        if self.evidence.went_wrong(self.full):
            return f"every run of the full size diverged or collapsed, and {findings.why_no_backing_off(self.evidence)}"
        errors = [trial.error for trial in self.full.trials if trial.error]
        return "no run of the full size finished" + "".join(f"; the last error: {error}" for error in errors[-1:])
