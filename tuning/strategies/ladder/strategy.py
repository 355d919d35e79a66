"""The ladder's decisions: which rung has the turn, what it trains next, and which runs end early."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ...config import Study
from ...config.rungs import FULL_RUNS, LADDER_TRIALS
from ...errors import InputError
from ...record.journal import Journal
from ...record.trial import Trial
from ...search.arm import Arm, Capacity, Sampling
from ...search.results import Results
from ...search.strategy import Strategy
from . import candidates, findings
from .allowance import MOST_RUNS, Allowance
from .evidence import Evidence
from .rung import Rung

#: A stand-in begins only if it can pay for so many trials, since one alone says nothing about its settings.
MIN_TRIALS = 2
#: The smallest rung packs as if it had no more workers than this. Lone trials on many workers would cost far more.
WORKERS = 2


class LadderSearch(Strategy):
    """The smallest rung is an ordinary search. Each later one tries the forecast from those below, and its neighbours.

    A rung has the turn until its trials have ended, and it has no more to try or to pay them with.
    """

    name = "ladder"
    needs = "run of the full size"
    budget_keys = "budget.trials and budget.full_runs"

    @staticmethod
    def takes(study: Study) -> bool:
        return study.ladder is not None

    @staticmethod
    def with_defaults(study: Study) -> Study:
        budget = {"trials": study.budget.trials or LADDER_TRIALS, "full_runs": study.budget.full_runs or FULL_RUNS}
        return study.model_copy(update={"budget": study.budget.model_copy(update=budget)})

    def make_arms(self, sampling: Sampling) -> Sequence[Arm]:
        self.sizes = self.workload.sizes()
        versions, later = self.sizes.versions, sampling._replace(prior_trials=())
        self.rungs = [
            Rung(version, later if number else sampling, number, is_full=version is versions[-1])
            for number, version in enumerate(versions)
        ]
        self.full, self.evidence = self.rungs[-1], Evidence(self.rungs, self.sizes)
        self._largest_packs: dict[int, int] = {}
        return self.rungs

    def about(self) -> dict[str, Any]:
        return {"full_rung": self.full.number}

    def why_incomparable(self, key: str) -> str | None:
        return "changes the sizes of the ladder's rungs" if self.sizes.decides_size(key) else None

    def resume(self, journal: Journal) -> None:
        """Go on, and try a failed full size again, since the user may have mended the cause."""
        super().resume(journal)
        probes = [trial for trial in journal.trials if trial.role == "probe"]
        has_failed = bool(probes) and probes[-1].state == "failed" and not probes[-1].evaluations
        self._probe = probes[-1] if probes and not has_failed else None
        #: The point and the config of the probe, while that has yet to begin.
        self._planned_probe = None if self._probe else self.sizes.probe()
        if not self.winner():
            self.evidence.may_retry = {trial.id for trial in self.full.trials if trial.state == "failed"}

    def arm_for_enqueued(self, name: str) -> Arm:
        if name != self.rungs[0].name:
            raise InputError(f"a ladder takes trials only in Optuna's study {self.rungs[0].name!r}")
        return self.rungs[0]

    @property
    def allowance(self) -> Allowance | None:
        """The state of the budget. It is None until the full size has been timed, by the probe or from a stand-in."""
        if probe := self._probe:
            is_timed = probe.state != "running" and probe.evaluations
            return Allowance(self.rungs, self.sizes.seconds_of_full_run(probe), probe.busy) if is_timed else None
        if self._planned_probe or not (timed := self.evidence.below(self.full)):
            return None
        return Allowance.from_stand_in(self.rungs, timed)

    def propose(self, capacity: Capacity) -> list[Trial]:
        if self._planned_probe:
            (point, config), self._planned_probe = self._planned_probe, None
            fields = {"number": 0, "arm": self.full.name, "point": point, "config": config}
            self._probe = self.journal.add({}, {}, **fields, pack=self.journal.next_id, role="probe")
            return [self._probe]
        if not (rung := self._turn()) or not (room := self._room(rung)):
            return []
        largest, limit = self._largest_pack(rung), min(capacity.limit, room)
        if rung.number == 0:
            rung.short_of_time = self.allowance is not None and self.allowance.used(rung) > 0.5
            return rung.propose(Capacity(largest, min(capacity.workers, WORKERS), limit))
        first, *others = candidates.untried(self.evidence, rung)[: int(min(largest, limit))]
        shared = rung.space.pack_key(first)
        return rung.enter([first, *takewhile(lambda point: rung.space.pack_key(point) == shared, others)])

    def has_more(self) -> bool:
        return bool(self._planned_probe or self._turn())

    def _largest_pack(self, rung: Rung) -> int:
        if rung.is_full:  # a run of the full size is alone, so that its time is that of one
            return 1
        if self.study.search.pack != "auto":
            return self.study.search.pack
        if rung.number not in self._largest_packs:
            self._largest_packs[rung.number] = rung.space.largest_pack()
        return self._largest_packs[rung.number]

    def _turn(self) -> Rung | None:
        """Return the rung that has the turn. There is none once all are over, or while the next waits for the probe."""
        return next((rung for rung in self.rungs if rung.running or self._room(rung)), None)

    def _room(self, rung: Rung) -> int:
        """Return how many trials the rung may begin now."""
        allowance = self.allowance
        if rung.number == 0:
            cannot_run = self._probe is not None and self._probe.state == "failed" and allowance is None
            if not (cannot_run or rung.board.leaders or rung.running):  # whatever it costs, one result is needed
                return rung.left
            return min(rung.left, allowance.room(rung)) if allowance else 0
        if allowance is None:
            return 0
        room = allowance.room(rung)
        if rung.is_full:
            room = min(room, self._full_runs_left()) if self.evidence.tried(rung) else 1
        elif not rung.trials and room < MIN_TRIALS:
            return 0
        return min(room, len(candidates.untried(self.evidence, rung))) if room else 0

    def _full_runs_left(self) -> int:
        """Return how many more full-size runs may start after the latest stand-in. One that went wrong counts half."""
        latest = max(trial.number for rung in self.rungs[:-1] for trial in rung.trials)
        runs = (trial for trial in self.evidence.tried(self.full) if trial.number > latest)
        wrong = self.evidence.went_wrong(self.full)
        return max(0, int(MOST_RUNS - sum(0.5 if trial in wrong else 1 for trial in runs)))

    def prunes(self, trial: Trial) -> bool:
        if trial.role != "search":
            return trial.role == "probe" and len(trial.evaluations) > 1
        allowance, rung = self.allowance, self.rungs[trial.rung or 0]
        if rung.is_full:
            return self.evidence.is_lost(trial) and self._can_do_without(trial)
        if allowance and allowance.stand_ins_are_over and self.rungs[0].board.leaders:
            return True
        return rung.number == 0 and super().prunes(trial)

    def _can_do_without(self, run: Trial) -> bool:
        """Tell whether another run of the full size is there, or can follow."""
        if any(other.state in ("running", "complete") for other in self.full.trials if other is not run):
            return True
        is_paid_for = self.allowance and self.allowance.room(self.full, without=run) and self._full_runs_left()
        return bool(is_paid_for and candidates.untried(self.evidence, self.full))

    @property
    def leaders(self) -> list[Trial]:
        """The best runs of the full size. No smaller run can win."""
        return self.full.board.leaders

    def config_of(self, trial: Trial) -> dict[str, Any]:
        if trial.rung != self.full.number:
            return trial.exported
        return self.sizes.with_scaling(trial.exported, self.evidence.scaling(trial.point))

    def findings(self, results: Results, *, final: bool, finished: bool) -> dict[str, Any]:
        return findings.summary(self.evidence, self.allowance, finished=finished)

    @property
    def planned(self) -> int:
        """The number of trials that the budget is known to pay for."""
        return sum(len(rung.trials) + self._room(rung) for rung in self.rungs)

    def describe(self) -> list[str]:
        return findings.plan(self.rungs, has_probe=bool(self._probe or self._planned_probe))

    def progress(self, running: Sequence[Trial]) -> tuple[float, str]:
        if not (allowance := self.allowance):
            return 0.0, "timing the full size"
        trials = self.trials
        rung = self.rungs[trials[-1].rung or 0] if trials else self.rungs[0]
        ended = sum(trial.state != "running" for trial in trials)
        words = (
            f"{'the full size' if rung.is_full else rung.name}, {ended} trials, {allowance.cost:.1f} full runs spent"
        )
        return min(1.0, allowance.cost / allowance.full_runs), words

    def why_cut_short(self) -> str | None:
        if not self.rungs[0].requested:
            return None
        return "settings that you gave have not run, since the ladder's budget is spent; raise budget.full_runs"

    def why_no_result(self) -> str:
        if self._probe and self._probe.error:
            return f"the full size cannot run: {self._probe.error}"
        if not self.evidence.below(self.full):
            return super().why_no_result()
        if self.evidence.went_wrong(self.full):
            return f"every run of the full size diverged or collapsed, and {findings.why_no_backing_off(self.evidence)}"
        errors = [trial.error for trial in self.full.trials if trial.error]
        return "no run of the full size finished" + (f"; the last error: {errors[-1]}" if errors else "")
