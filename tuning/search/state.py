"""The state of a running study: what to train next, and what each outcome means."""

import math
from bisect import insort
from collections import Counter, defaultdict
from typing import Any

from msvr.algorithms.parts.rules import resolve

from ..console import say
from ..errors import InputError, describe
from ..storage.credit import warm_name
from ..storage.folder import Folder
from ..storage.trial import Trial
from ..training.worker import Outcome
from . import given
from .base_space import BaseSpace
from .baseline import is_ordinary
from .callbacks import Callbacks
from .integrity import check_journal, mend_weights, weights_name
from .journal import NAME as JOURNAL
from .journal import Journal
from .proposals import Arm
from .pruning import Halving

#: The sections of a run config that hold paths.
PLACED = ("data", "model", "imports", "directory")


def checkpoint_name(pack: int) -> str:
    return f"checkpoints/pack-{pack}.pt"


class SearchState:
    """Files are written in an order that is safe at every moment: weights before the journal names their trial
    complete, a checkpoint after the journal has the rows that it covers, and deletions last."""

    def __init__(self, space: BaseSpace, arms: list[Arm], folder: Folder, callbacks: Callbacks | None = None) -> None:
        self._callbacks = callbacks or Callbacks()
        self.space, self.study, self.folder = space, space.study, folder
        self.arms = {arm.name: arm for arm in arms}
        self.journal = Journal(folder.path / JOURNAL, folder.read(JOURNAL) or b"", space.mode)
        check_journal(self.journal, folder)
        brisk = space.keep == "best"
        self._halving = {arm.name: Halving(arm.space.study.budget.evaluations, brisk=brisk) for arm in arms}
        #: For each arm, its best complete trials, whose weights are kept.
        self.leaders: dict[str, list[Trial]] = {arm.name: [] for arm in arms}
        #: In a study on data, the best complete trial of ordinary training (True), and the best other one.
        self.finalists: dict[bool, Trial] = {}
        self.packs: dict[int, list[Trial]] = defaultdict(list)
        self.reruns: dict[int, dict[int, Trial]] = defaultdict(dict)
        self.counts: Counter[str] = Counter()
        #: Trials whose files are out of date, by id.
        self.changed = {trial.id: trial for trial in self.journal.trials}
        try:
            self._recall_all()
        except (LookupError, TypeError) as error:
            raise InputError(
                f"{JOURNAL} in {folder.location} does not fit study.yaml ({describe(error)[:100]}); "
                "one of them is damaged, so restore it from a copy"
            ) from None
        self.journal.mend()
        mend_weights(self._contenders(), folder, model_is_copy=not space.inputs.features)
        for arm in arms:
            arm.resume([trial for trial in self.trials if trial.arm == arm.name], self.journal)
        self.take_enqueued()
        needed = {*map(checkpoint_name, self.packs), *map(weights_name, self._contenders())}
        for name in {*folder.names("checkpoints"), *folder.names("weights")} - needed:
            folder.remove(name)

    def _commit(self) -> None:
        self.journal.commit()
        self.folder.touch(JOURNAL)
        self._callbacks.call()

    def take_enqueued(self) -> None:
        """Trials that were enqueued through Optuna run next, or get a note."""
        self.journal.refresh()
        taken = {wish.enqueued for arm in self.arms.values() for wish in arm.wanted}
        for waiting in [each for each in self.journal.enqueued if each.id not in taken]:
            try:
                arm = self._arm_that_searches(waiting.arm)
                if not arm.want(given.from_enqueued(arm.space, waiting, arm.pinned)):
                    raise InputError("these settings have a trial already")
            except ValueError as error:
                say(f"note: the trial that was enqueued with {waiting.params} is not run: {error}")
                self.journal.dismiss(waiting.id, str(error))
                self._commit()

    def _arm_that_searches(self, name: str) -> Arm:
        if name not in self.arms:
            raise InputError(f"Optuna's study {name or 'msvr'!r} is none of this folder's searches")
        return self.arms[name]

    def _recall_all(self) -> None:
        for trial in self.journal.trials:
            self._recall(trial)

    def _recall(self, trial: Trial) -> None:
        now = self.arms[trial.arm].space.run_config(trial.point)  # files may have moved since the trial was proposed
        if lacking := (now.keys() & {"solver", "budget", "seed"}) - trial.config.keys():
            raise KeyError(lacking.pop())
        trial.config = {key: now[key] if key in PLACED else value for key, value in trial.config.items() if key in now}
        self._rank_all(trial)
        if trial.rerun:
            self.reruns[trial.number][trial.config["seed"]] = trial
        if trial.state == "running":
            self.packs[trial.pack].append(trial)
        elif not trial.rerun:
            self.counts[trial.state] += 1
            self._place(trial)

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self.journal.trials if not trial.rerun]

    def loss(self, value: float | None) -> float:
        return math.inf if value is None else -value if self.space.mode == "max" else value

    def _standing(self, trial: Trial, done: int) -> tuple[str, Any, int, float]:
        point = trial.point
        method = point.get("objective"), point["method"]
        return resolve(point["rule"], point["method"]), method, done, self.loss(trial.kept(done)["value"])

    def _rank(self, trial: Trial, done: int) -> None:
        if not trial.rerun and trial.evaluations[done - 1]["value"] is not None:
            self._halving[trial.arm].report(*self._standing(trial, done))

    def _rank_all(self, trial: Trial) -> None:
        for done in range(1, len(trial.evaluations) + 1):
            self._rank(trial, done)

    def _order(self, trial: Trial) -> tuple[float, int]:
        return self.loss(trial.value), trial.number

    def _place(self, trial: Trial) -> None:
        """Enter a trial among its arm's leaders, and on its side, if it is complete and there is room."""
        if trial.state != "complete":
            return
        leaders, confirm = self.leaders[trial.arm], self.study.search.confirm
        insort(leaders, trial, key=self._order)
        del leaders[confirm.top if confirm and not self.study.compare else 1 :]
        if self._races_baseline:
            side = is_ordinary(self.space, trial)
            self.finalists[side] = min(trial, self.finalists.get(side, trial), key=self._order)

    @property
    def _races_baseline(self) -> bool:
        return self.study.supervised and not self.study.compare and self.space.edition.races_baseline

    def _contenders(self) -> list[Trial]:
        """The trials whose weights are kept."""
        return [*(trial for best in self.leaders.values() for trial in best), *self.finalists.values()]

    @property
    def seeds(self) -> list[int]:
        """The fresh seeds on which the leaders are rerun."""
        reruns = self.study.compare or self.study.search.confirm
        return [self.study.seed + 1 + i for i in range(reruns.seeds if reruns else 0)]

    def _missing_reruns(self) -> list[tuple[Trial, int]]:
        searching = {members[0].arm for members in self.packs.values() if not members[0].rerun}
        ready = [name for name, arm in self.arms.items() if not arm.left and name not in searching]
        leaders = [trial for name in ready for trial in self.leaders[name]]
        missing = [(trial, seed) for trial in leaders for seed in self.seeds if seed not in self.reruns[trial.number]]
        kept = (trial for trial in self._contenders() if trial.arm in ready)
        return missing + [(trial, self.study.seed) for trial in kept if self._needs_weights(trial)]

    def _needs_weights(self, trial: Trial) -> bool:
        """A trial that joins the leaders when `search.confirm` is widened has lost them, and repeats its run."""
        repeat = self.reruns[trial.number].get(self.study.seed)
        return (not repeat or repeat.state == "complete") and not (self.folder.path / weights_name(trial)).exists()

    @property
    def finished(self) -> bool:
        return not (self.packs or any(arm.left for arm in self.arms.values()) or self._missing_reruns())

    def new_pack(self, largest: int, workers: int, limit: float = math.inf) -> int | None:
        """Propose trials, or else a rerun, and return the pack's id. `largest` bounds `pack: auto`, `limit` any."""
        members = self._propose(largest, workers, limit) or self._rerun()
        if not members:
            self.journal.commit()  # an enqueued trial may have been dismissed
            return None
        self._commit()
        self.packs[members[0].pack] = members
        return members[0].pack

    @property
    def _next_number(self) -> int:
        return sum(len(arm.trials) for arm in self.arms.values())

    def _propose(self, largest: int, workers: int, limit: float) -> list[Trial]:
        for arm in sorted(self.arms.values(), key=lambda each: (not each.wanted, -each.left / max(1, each.budget))):
            if arm.left and (members := self._search(arm, largest, workers / len(self.arms), limit)):
                return members
        return []

    def _search(self, arm: Arm, largest: int, workers: float, limit: float) -> list[Trial]:
        pack = self.study.search.pack
        size = arm.pack_size(largest, workers) if pack == "auto" else pack
        return arm.propose(self.journal, size, int(min(largest if pack == "auto" else size, limit)), self._next_number)

    def _rerun(self) -> list[Trial]:
        if not (missing := self._missing_reruns()):
            return []
        trial, seed = missing[0]
        fields = {name: getattr(trial, name) for name in ("number", "arm", "point", "rung")}
        config, pack = trial.config | {"seed": seed}, self.journal.next_id
        self.reruns[trial.number][seed] = self.journal.add({}, {}, **fields, config=config, pack=pack, rerun=True)
        return [self.reruns[trial.number][seed]]

    def record(self, pack: int, outcome: Outcome) -> list[Trial]:
        """Enter an outcome, prune, and return the members that go on."""
        members, done = self.packs[pack], outcome.evaluation
        # After a resume, a pack may repeat evaluations that the journal has already.
        fresh = [trial for trial in members if len(trial.evaluations) < done or outcome.members[trial.id].value is None]
        place = {name: getattr(outcome, name) for name in ("node", "gpu", "began", "ended")}
        place |= {"pack": pack, "busy": outcome.busy / len(members)}
        for trial in fresh:
            if len(trial.evaluations) < done:
                evaluation = outcome.members[trial.id]
                self.journal.report(trial, {"value": evaluation.value, "rows": evaluation.rows, **place})
                self._callbacks.evaluated(trial)
                self._rank(trial, done)
            self.changed[trial.id] = trial
        before = set(map(weights_name, self._contenders()))
        for trial in fresh:
            if state := self._verdict(trial, outcome):
                evaluation, test = outcome.members[trial.id], outcome.tests.get(trial.id)
                tested = {"test": test.score, "resamples": test.resamples} if test else {}
                self._end(
                    trial, state=state, stage_ends=evaluation.stage_ends, first_rates=evaluation.first_rates, **tested
                )
        kept = set(map(weights_name, self._contenders()))
        for trial in fresh:
            if weights_name(trial) in kept and trial.state == "complete" and trial.config["seed"] == self.study.seed:
                self.folder.write(weights_name(trial), outcome.weights[trial.id])
        self._commit()
        for name in before - kept:
            self.folder.remove(name)
        going_on = self._regroup(pack)
        if going_on and outcome.checkpoint:
            self.folder.write(checkpoint_name(pack), outcome.checkpoint)
        return going_on

    def _verdict(self, trial: Trial, outcome: Outcome) -> str | None:
        if outcome.members[trial.id].value is None:
            return "diverged"
        if outcome.finished:
            return "complete"
        halving = self.study.search.pruner == "halving" and not trial.rerun
        return (
            "pruned"
            if halving and self._halving[trial.arm].prunes(*self._standing(trial, outcome.evaluation))
            else None
        )

    def _end(self, trial: Trial, **result: Any) -> None:
        self.journal.update(trial, **result)
        self._callbacks.ended(trial)
        self.changed[trial.id] = trial
        if not trial.rerun:
            self.counts[trial.state] += 1
            self._place(trial)

    def _regroup(self, pack: int) -> list[Trial]:
        self.packs[pack] = [trial for trial in self.packs[pack] if trial.state == "running" and trial.pack == pack]
        if self.packs[pack]:
            return self.packs[pack]
        self.folder.remove(checkpoint_name(pack))
        return self.packs.pop(pack)

    def fail(self, pack: int, error: str) -> None:
        for trial in self.packs[pack]:
            self._end(trial, state="failed", error=error)
        self._commit()
        self._regroup(pack)

    def stop(self, number: int) -> int | None:
        """End a trial of the search at the user's wish. Returns its pack, or None if it is not running."""
        running = (trial for members in self.packs.values() for trial in members)
        if not (trial := next((each for each in running if each.number == number and not each.rerun), None)):
            return None
        self._end(trial, state="stopped")
        self._commit()
        self._regroup(trial.pack)
        return trial.pack

    def use_micro_batch(self, trial: Trial, rows: int) -> None:
        self.journal.update(trial, config=trial.config | {"solver": trial.config["solver"] | {"micro_batch": rows}})
        self._commit()

    def split(self, pack: int) -> int:
        """Move the second half of a pack's members, with its checkpoint, to a new pack. Returns that."""
        second = self.packs[pack][len(self.packs[pack]) // 2 :]
        if checkpoint := self.folder.read(checkpoint_name(pack)):
            self.folder.write(checkpoint_name(second[0].id), checkpoint)
        for trial in second:
            self.journal.update(trial, pack=second[0].id)
        self.packs[second[0].id] = second
        self._commit()
        self._regroup(pack)
        return second[0].id

    def winner(self) -> Trial | None:
        """The best complete trial; or, once the leaders have been rerun, the best of them on the fresh seeds."""
        leaders = [trial for best in self.leaders.values() for trial in best]
        if not (self.seeds and self.finished):
            return min(leaders, key=self._order, default=None)

        def standing(trial: Trial) -> tuple[int, float]:
            values = [value for seed in self.seeds if (value := self.reruns[trial.number][seed].value) is not None]
            return -len(values), self.loss(self.space.scale.mean(values) if values else trial.value)

        return min(leaders, key=standing, default=None)

    def config_of(self, trial: Trial) -> dict[str, Any]:
        """As the record shows it."""
        return trial.config

    def name_of(self, trial: Trial) -> str:
        """What earned its value, in a word or two."""
        return warm_name(trial.warm_objective) if trial.kept_warm_start else str(trial.point["method"])

    def notes(self) -> list[str]:
        """For a study that has finished: why it ran less than it was asked to."""
        if not any(arm.has_tried_all for arm in self.arms.values()):
            return []
        return [
            f"the study ends after {len(self.trials)} trials, since any more would repeat one on the same seed; "
            "widen the space, or use search.confirm for fresh seeds"
        ]

    def findings(self) -> dict[str, Any]:
        """Keys of summary.json that only this kind of study has. Its `warnings` come before all others."""
        return {}

    @property
    def planned(self) -> int:
        """The trials that the study will have in all."""
        return sum(len(arm.trials) + arm.left for arm in self.arms.values())

    def plan(self) -> list[str]:
        """The lines that say what the study will do."""
        return [f"{self.planned} trials of {self.space.length}"]

    @property
    def evaluations(self) -> int:
        """Those of a trial that runs to its end."""
        return self.study.budget.evaluations

    def progress(self) -> tuple[float, str]:
        """The share of the study that is done, and the same in words."""
        confirm = self.study.search.confirm
        running = sum(len(trial.evaluations) for members in self.packs.values() for trial in members)
        reruns = sum(rerun.state != "running" for seeds in self.reruns.values() for rerun in seeds.values())
        fresh = len(self.seeds) * (confirm.top if confirm and not self.study.compare else len(self.arms))
        done = self.counts.total() + reruns + running / self.evaluations
        return min(1.0, done / (self.planned + fresh)), f"{self.counts.total()}/{self.planned} trials"

    def why_no_result(self) -> str:
        """For a study that has finished."""
        counts = ", ".join(f"{count} {state}" for state, count in self.counts.items())
        error = next((trial.error for trial in self.trials if trial.error), None)
        advice = "lower the range of lr" if self.counts["diverged"] else "raise budget.trials"
        return f"no trial finished ({counts}); " + (f"the first error: {error}" if error else advice)
