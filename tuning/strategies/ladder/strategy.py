"""The ladder's decisions: what it trains next, and which runs end early."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msvr.algorithms.engine.draws import stream_seed

from ...config import Study
from ...config.rungs import FULL_RUNS, LADDER_TRIALS
from ...errors import InputError
from ...record.journal import Journal
from ...record.trial import Trial
from ...search.arm import Arm, Capacity, Sampling
from ...search.results import Results
from ...search.space import Point
from ...search.strategy import Strategy
from . import findings
from .allowance import MOST_RUNS, Allowance
from .collapse import Collapse
from .coordinates import Coordinates
from .costs import StatedCosts, TimedCosts
from .design import Design
from .evidence import Evidence
from .full_runs import FullRuns
from .rung import Rung

#: The broad search has so many trials for each numeric setting and for a start, and half as many for each choice...
BROAD_TRIALS = 4
#: ...unless they cost more than this part of the stand-ins' share.
BROAD_SHARE = 0.4
#: The model takes over only once there are so many results.
LEAST_RESULTS = 4
#: The gaps in that search are then filled, until its rung has this part of the share, or so many times the trials.
GAP_SHARE, GAP_TRIALS = 0.3, 3
#: Past this part of the share, the smallest rung gives way to all others. It is least like the full size.
SMALLEST_SHARE = 0.4
#: The broad search packs as if it had no more workers than this. Lone trials on many workers would cost far more.
WORKERS = 2
#: A pack that the model chooses has at most so many members, and costs at most this part of what is left.
PACK, PACK_SHARE = 8, 1 / 3


class Step(NamedTuple):
    """What may begin now: so many trials of the broad search, or a point that the model has chosen."""

    rung: Rung
    room: int = 1
    point: Point | None = None


class LadderSearch(Strategy):
    """An ordinary search of the smallest rung comes first. Then one model of all rungs chooses each trial.

    When the stand-ins' share of the budget is spent, the full size runs the model's forecast.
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
        *self.stand_ins, self.full = self.rungs
        self._largest_packs: dict[Rung, int] = {}
        return self.rungs

    def check_new(self) -> None:
        """Refuse a listed rung that the budget cannot pay for, or a ladder whose every rung is so."""
        budget = self.study.budget
        share = (budget.full_runs or 0) - (not budget.forecast_only)
        for rung in self.stand_ins if isinstance(self.study.ladder, list) else self.stand_ins[:1]:
            if rung.work > share:
                raise InputError(
                    f"the ladder cannot pay for its rung {rung.label}: a trial there costs {rung.work:.2g} full runs, "
                    f"and budget.full_runs leaves {share:.2g} for all rungs; raise that, or give a smaller rung"
                )

    def about(self) -> dict[str, Any]:
        return {"full_rung": self.full.number}

    def why_incomparable(self, key: str) -> str | None:
        return "changes the sizes of the ladder's rungs" if self.sizes.decides_size(key) else None

    def arm_for_enqueued(self, name: str) -> Arm:
        if name != self.rungs[0].name:
            raise InputError(f"a ladder takes trials only in Optuna's study {self.rungs[0].name!r}")
        self._forget("step")
        return self.rungs[0]

    # What follows from the journal. It is worked out when it is needed, and kept until a trial begins or ends.

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    def resume(self, journal: Journal) -> None:
        """Go on. If failures have left it with no result, try again, since the user may have mended their cause."""
        super().resume(journal)
        probes = [trial for trial in journal.trials if trial.role == "probe"]
        has_failed = bool(probes) and probes[-1].state == "failed" and not probes[-1].evaluations
        self._probe = probes[-1] if probes and not has_failed else None
        #: The point and the config of the probe, while that has yet to begin.
        self._planned_probe = None if self._probe or self.study.budget.cost else self.sizes.probe()
        for rung in self._stopped_by_failures():
            rung.forgive_failures()
        self._forget("evidence", "allowance", "step")

    def _stopped_by_failures(self) -> list[Rung]:
        """Return the rungs whose failures keep the ladder from a result."""
        if not self.evidence:
            return self.rungs if any(rung.cannot_run for rung in self.rungs) or not self.has_more() else []
        return [] if self.winner() or self.has_more() else [self.full]

    def ended(self, trial: Trial) -> None:
        super().ended(trial)
        self._forget("evidence", "allowance", "step")

    @cached_property
    def evidence(self) -> Evidence | None:
        """The model of the trials that have ended. There is none until one is complete."""
        ended = [trial for rung in self.rungs for trial in rung.counted if trial.state != "running"]
        if not any(rung.board.leaders for rung in self.rungs):
            return None
        return Evidence(self.rungs, self.sizes, sorted(ended, key=lambda trial: trial.number))

    @cached_property
    def allowance(self) -> Allowance:
        costs = StatedCosts(self.rungs) if self.study.budget.cost else TimedCosts(self.rungs, self.sizes, self._probe)
        return Allowance(costs, enough=2 * min(self._broad_trials, self.rungs[0].budget))

    @cached_property
    def step(self) -> Step | None:
        """What may begin now. A run of the full size waits for all stand-ins, and they for it."""
        if self._probe and self._probe.state == "failed" and not self._probe.evaluations:
            return None
        if self.full.running:
            return self._full_step()
        return self._timing_step() or self._step_while_priced() or self._full_step()

    def _step_while_priced(self) -> Step | None:
        """Return a step on the stand-ins. While their cost is being found out, only a few trials run at once."""
        is_timing = not self.evidence or any(rung.running for rung in self.stand_ins[1:])
        if self.allowance.costs.are_in_doubt and is_timing and len(self._running) >= LEAST_RESULTS:
            return None
        return self._broad_step() or self._stand_in_step()

    @property
    def _running(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "running"]

    def _design(self) -> Design:
        assert self.evidence
        return Design(self.evidence, self._running, stream_seed(self.study.seed, f"ladder {len(self.trials)}"))

    # The kinds of step

    @cached_property
    def _broad_trials(self) -> float:
        if self.study.search.is_grid:
            return math.inf
        coordinates, domains = Coordinates(self.space, ()), dict(self.space.domains())
        choices = sum(len(domains[key]) for key in coordinates.chosen_keys if isinstance(domains[key], list))
        return BROAD_TRIALS * (1 + len(coordinates.numeric) + choices / 2)

    def _timing_step(self) -> Step | None:
        """Run the best settings so far on a larger rung, if only that can show what the stand-ins really cost."""
        allowance, rung = self.allowance, self.allowance.costs.to_time
        if not (rung and self.evidence) or any(each.running for each in self.stand_ins[1:]):
            return None
        is_paid_for = rung.work <= allowance.left_for_stand_ins * PACK_SHARE
        return Step(rung, 1, self._design().centre(rung)) if is_paid_for else None

    def _broad_step(self) -> Step | None:
        rung = next((each for each in self.stand_ins if not each.cannot_run), None)
        if not rung or not rung.left:
            return None
        allowance, results = self.allowance, len(self.evidence.scored) if self.evidence else 0
        in_share = allowance.unspent(rung, BROAD_SHARE) / allowance.costs.prices[rung.number]
        wanted = int(min(in_share, self._broad_trials - len(rung.counted)))
        if results < LEAST_RESULTS:  # free workers go on with the broad search, as far as its share goes
            wanted = max(int(in_share), LEAST_RESULTS - results - len(rung.running))
        room = min(max(wanted, len(rung.requested)), allowance.trials_left(rung.number), rung.left)
        if not (self.evidence or rung.running):  # whatever it costs, one result is needed
            room = max(room, 1)
        rung.short_of_time = in_share < len(rung.counted)
        return Step(rung, room) if room > 0 else None

    def _gap_step(self, design: Design) -> Step | None:
        assert self.evidence
        rung, allowance = self.rungs[self.evidence.scored[0].rung or 0], self.allowance
        room = min(rung.left, allowance.trials_left(rung.number), GAP_TRIALS * self._broad_trials - len(rung.trials))
        point = design.gap(rung) if room > 0 and allowance.unspent(rung, GAP_SHARE) > 0 and not rung.is_full else None
        return Step(rung, 1, point) if point else None

    def _is_open(self, rung: Rung) -> bool:
        """Tell whether a stand-in can take a trial. A new one needs two, since one alone shows only its level."""
        least = 1 if rung.counted else 2
        return bool(rung.left) and not rung.cannot_run and self.allowance.trials_left(rung.number) >= least

    def _stand_in_step(self) -> Step | None:
        if not self.evidence or (len(self.evidence.scored) < LEAST_RESULTS and self._running):
            return None
        allowance, design = self.allowance, self._design()
        if step := self._gap_step(design):
            return step
        prices = {rung: allowance.costs.prices[rung.number] for rung in self.stand_ins if self._is_open(rung)}
        if len(prices) > 1 and allowance.unspent(self.rungs[0], SMALLEST_SHARE) <= 0:
            prices.pop(self.rungs[0], None)
        if not prices or not (chosen := next(design.proposals(prices, allowance.left_for_stand_ins), None)):
            return None
        room = min(PACK, chosen.rung.left, int(PACK_SHARE * allowance.trials_left(chosen.rung.number)))
        return Step(chosen.rung, max(1, room), chosen.point)

    def _full_step(self) -> Step | None:
        is_waiting = any(rung.running for rung in self.stand_ins) or (self._probe and self._probe.state == "running")
        if is_waiting or not self.evidence or self.study.budget.forecast_only:
            return None
        if self.full.counted and not (self.allowance.pays_for_full_run() and self._full_runs_left()):
            return None
        # While the forecast runs, others join it only if the budget could still pay for backing off after them all.
        if self.full.running and not self.winner() and self.allowance.spent + 2 > self.allowance.full_runs:
            return None
        point = FullRuns(self.evidence).next_point(self.evidence.collapse.ceilings())
        return None if point is None else Step(self.full, 1, point)

    def _full_runs_left(self) -> int:
        """Return how many more full-size runs may start after the latest stand-in. One that went wrong counts half."""
        latest = max(trial.number for rung in self.stand_ins for trial in rung.trials)
        runs, collapse = (run for run in self.full.counted if run.number > latest), Collapse(self.rungs, self.sizes)
        return max(0, int(MOST_RUNS - sum(0.5 if collapse.went_wrong(run) else 1 for run in runs)))

    # What the ledger asks

    def has_more(self) -> bool:
        return bool(self._planned_probe or self._running or self.step)

    def propose(self, capacity: Capacity) -> list[Trial]:
        members = self._enter_probe() if self._planned_probe else []
        while not members and (step := self.step):
            members = self._enter(step, capacity)
            self._forget("allowance", "step")
        return members

    def _enter_probe(self) -> list[Trial]:
        assert self._planned_probe
        (point, config), self._planned_probe = self._planned_probe, None
        fields = {"number": 0, "arm": self.full.name, "point": point, "config": config}
        self._probe = self.journal.add({}, {}, **fields, pack=self.journal.next_id, role="probe")
        self._forget("allowance", "step")
        return [self._probe]

    def _enter(self, step: Step, capacity: Capacity) -> list[Trial]:
        rung, limit = step.rung, min(capacity.limit, step.room)
        if step.point is None:
            return rung.propose(Capacity(self._largest_pack(rung), min(capacity.workers, WORKERS), limit))
        assert self.evidence
        if rung.is_full:
            return rung.enter([step.point], None if rung.counted else findings.forecast(self.evidence, step.point))
        size = int(min(self._largest_pack(rung), limit))
        return rung.enter(self._design().pack(rung, step.point, size) if size > 1 else [step.point])

    def _largest_pack(self, rung: Rung) -> int:
        if self.study.search.pack != "auto":
            return self.study.search.pack
        if rung not in self._largest_packs:
            self._largest_packs[rung] = rung.space.largest_pack()
        return self._largest_packs[rung]

    def prunes(self, trial: Trial) -> bool:
        """End a probe that has been timed, a full run that is lost, and a blind trial that is far behind."""
        if trial.role != "search":
            return trial.role == "probe" and len(trial.evaluations) > 1
        rung = self.rungs[trial.rung or 0]
        if rung.is_full:
            return Collapse(self.rungs, self.sizes).is_lost(trial) and self._can_do_without(trial)
        return rung.number == 0 and rung.trials.index(trial) < self._broad_trials and super().prunes(trial)

    def _can_do_without(self, run: Trial) -> bool:
        """Tell whether another run of the full size is there, or can follow with a smaller step size."""
        if any(other.state in ("running", "complete") for other in self.full.trials if other is not run):
            return True
        is_paid_for = self.allowance.pays_for_full_run(ending=run) and self._full_runs_left()
        return bool(is_paid_for and findings.can_back_off(self.sizes, run))

    @property
    def leaders(self) -> list[Trial]:
        """The best runs of the full size. No smaller run can win."""
        return self.full.board.leaders

    # What the record and the terminal ask

    def config_of(self, trial: Trial) -> dict[str, Any]:
        if trial.rung != self.full.number or not self.evidence:
            return trial.exported
        return findings.with_scaling(self.evidence, trial.exported, trial.point)

    def untested_config(self) -> dict[str, Any] | None:
        if not (self.study.budget.forecast_only and self.evidence):
            return None
        return findings.current_forecast(self.evidence).get("config")

    def findings(self, results: Results, *, final: bool, finished: bool) -> dict[str, Any]:
        return findings.summary(self.evidence, self.allowance, finished=finished) if self.evidence else {"ladder": None}

    @property
    def planned(self) -> int:
        """The number of trials that the budget is known to pay for."""
        return len(self.trials) + (max(0, self.allowance.runs - len(self.full.trials)) if self.has_more() else 0)

    def describe(self) -> list[str]:
        return findings.plan(self.rungs)

    def progress(self, running: Sequence[Trial]) -> tuple[float, str]:
        allowance, ended = self.allowance, len(self.trials) - len(running)
        unspent = sum(
            allowance.costs.of_trial(trial)
            * max(0, 1 - len(trial.evaluations) / self.arms[trial.arm].board.evaluations)
            for trial in running
        )
        stage = "the full size" if self.full.running else "the stand-ins"
        spent = allowance.spent - unspent
        share = allowance.costs.share_of_time(spent, max(0, allowance.full_runs - spent))
        return share, f"{stage}, {ended} trials, {spent:.1f} full runs spent"

    def why_cut_short(self) -> str | None:
        if not self.rungs[0].requested:
            return None
        return "settings that you gave have not run, since the ladder's budget is spent; raise budget.full_runs"

    def why_no_result(self) -> str:
        if self._probe and self._probe.error:
            return f"the full size cannot run: {self._probe.error}"
        if not self.evidence:
            return super().why_no_result()
        if errors := [trial.error for trial in self.full.trials if trial.error]:
            return f"no run of the full size finished, but the same command tries again; the last error: {errors[-1]}"
        why = findings.why_no_backing_off(self.evidence)
        return f"every run of the full size diverged, collapsed or was stopped, and {why}"
