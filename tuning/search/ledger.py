"""The ledger of a running study. It enters every proposal and outcome in the journal, and keeps the trials' files."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, final

from ..console import say
from ..errors import InputError, describe
from ..record import upgrade
from ..record.journal import NAME as JOURNAL
from ..record.journal import Journal
from ..record.trial import Trial
from ..storage.folder import Folder
from ..training.orders import Outcome
from . import given
from .arm import Capacity
from .callbacks import Callbacks
from .integrity import check_journal, mend_weights, weights_name
from .strategy import Strategy


def checkpoint_name(pack: int) -> str:
    return f"checkpoints/pack-{pack}.pt"


@final
class Ledger:
    """It decides nothing: the strategy says what runs, and what ends early.

    Files are written in an order that is safe at every moment: weights before the journal names their trial
    complete, a checkpoint after the journal has the rows that it covers, and deletions last.
    """

    def __init__(
        self, strategy: Strategy, folder: Folder, manifest: Mapping[str, Any], callbacks: Callbacks | None = None
    ) -> None:
        """Open the journal in a folder whose study.yaml is `manifest`, and mend what a crash may have left."""
        self.strategy, self.workload, self.study = strategy, strategy.workload, strategy.study
        self.folder, self._callbacks = folder, callbacks or Callbacks()
        self.journal = Journal(folder.path / JOURNAL, folder.read(JOURNAL) or b"", manifest)
        check_journal(self.journal, folder)
        #: The running members of each pack.
        self.packs: dict[int, list[Trial]] = defaultdict(list)
        #: The search's trials that have ended, by state.
        self.counts: Counter[str] = Counter()
        #: Trials whose files are out of date, by id.
        self.changed = {trial.id: trial for trial in self.journal.trials}
        #: For each trial that has lost its weights, the latest run that was to make them again.
        self._repeats: dict[int, Trial] = {}
        #: Executors ask for work all the time, and the answer changes only with the journal.
        self._has_nothing_now = False
        self._recall()
        self.journal.mend()
        upgrade.tensorboard_runs(folder, self.journal.trials)
        mend_weights(self._keepers(), folder, model_is_copy=not self.workload.inputs.features)
        self.take_enqueued()
        needed = {*map(checkpoint_name, self.packs), *map(weights_name, self._keepers())}
        for name in {*folder.names("checkpoints"), *folder.names("weights")} - needed:
            folder.remove(name)

    def _recall(self) -> None:
        try:
            for trial in self.journal.trials:
                trial.config = self.strategy.arms[trial.arm].space.relocated(trial)
                if self._is_repeat(trial):
                    self._repeats[trial.number] = trial
                if trial.state == "running":
                    self.packs[trial.pack].append(trial)
                elif trial.role == "search":
                    self.counts[trial.state] += 1
            self.strategy.resume(self.journal)
        except (LookupError, TypeError) as error:
            raise InputError(
                f"{JOURNAL} in {self.folder.location} does not fit study.yaml ({describe(error)[:100]}); "
                "one of them is damaged, so restore it from a copy"
            ) from None

    def _commit(self) -> None:
        self._has_nothing_now = False
        self.journal.commit()
        self.folder.touch(JOURNAL)
        self._callbacks.call()

    @property
    def trials(self) -> list[Trial]:
        """The trials of the search, without reruns."""
        return self.strategy.trials

    @property
    def running(self) -> list[Trial]:
        """The trials and reruns that have not ended."""
        return [trial for members in self.packs.values() for trial in members if trial.role != "probe"]

    @property
    def finished(self) -> bool:
        return not (self.packs or self.strategy.has_more() or self._lacking_weights())

    # Weights

    def _keepers(self) -> list[Trial]:
        """Return the trials whose weights the folder keeps."""
        return self.strategy.contenders() if self.workload.has_weights else []

    def _is_repeat(self, trial: Trial) -> bool:
        """Tell whether a run only makes a trial's lost weights again, on the study's own seed."""
        return trial.role == "rerun" and trial.config["seed"] == self.study.seed

    def _lacking_weights(self) -> list[Trial]:
        """Return the keepers that must repeat their runs, as when `search.confirm` is widened or a file is damaged."""
        lacking = [trial for trial in self._keepers() if not (self.folder.path / weights_name(trial)).exists()]
        return [t for t in lacking if t.number not in self._repeats or self._repeats[t.number].state == "complete"]

    def recorded_runs(self) -> list[Trial]:
        """Return the trials and the reruns whose evaluations belong in steps.parquet."""
        return [trial for trial in self.journal.trials if trial.role != "probe" and not self._is_repeat(trial)]

    # Proposals

    def take_enqueued(self) -> None:
        """Queue the trials that were enqueued through Optuna, or say why they do not run."""
        self.journal.refresh()
        taken = {start.enqueued for arm in self.strategy.arms.values() for start in arm.requested}
        for waiting in [each for each in self.journal.enqueued if each.id not in taken]:
            self._has_nothing_now = False
            try:
                arm = self.strategy.arm_for_enqueued(waiting.arm)
                if not arm.request(given.from_enqueued(arm.space, waiting, arm.pinned)):
                    raise InputError("these settings have a trial already")
            except ValueError as error:
                say(f"note: the trial that was enqueued with {waiting.params} is not run: {error}")
                self.journal.dismiss(waiting.id, str(error))
                self._commit()

    def new_pack(self, largest: int, workers: int, limit: float = math.inf) -> int | None:
        """Enter the next pack and return its id, or None if nothing can begin now. See `Capacity` for the rest."""
        if self._has_nothing_now:
            return None
        members = self.strategy.propose(Capacity(largest, workers, limit)) or self._repeat_for_weights()
        self._commit()  # even with no members, an enqueued trial may have been dismissed
        if not members:
            self._has_nothing_now = True
            return None
        self.packs[members[0].pack] = members
        return members[0].pack

    def _repeat_for_weights(self) -> list[Trial]:
        """Enter a run that makes lost weights again, once no trial of the search can take their owner's place."""
        if any(arm.running for arm in self.strategy.arms.values()) or not (lacking := self._lacking_weights()):
            return []
        repeat = self._repeats[lacking[0].number] = self.journal.add_rerun(lacking[0], self.study.seed)
        return [repeat]

    # Outcomes

    def record(self, pack: int, outcome: Outcome) -> list[Trial]:
        """Enter an outcome, end the members that are done or pruned, and return those that go on."""
        kept_before = set(map(weights_name, self._keepers()))
        if self.workload.is_isolated:
            self._withdraw_replaced(self.packs[pack][0], outcome)
        members = self._enter_evaluations(pack, outcome) if outcome.members else self.packs[pack]
        for trial in members:
            if state := self._state_after(trial, outcome):
                self._end(trial, state=state, **outcome.results_of(trial.id))
        kept = set(map(weights_name, self._keepers()))
        for trial in members:
            has_weights = (
                trial.state == "complete" and trial.role != "probe" and trial.config["seed"] == self.study.seed
            )
            if has_weights and weights_name(trial) in kept:
                self.folder.write(weights_name(trial), outcome.weights[trial.id])
        self._commit()
        for name in kept_before - kept:
            self.folder.remove(name)
        going_on = self._regroup(pack)
        if going_on and outcome.checkpoint:
            self.folder.write(checkpoint_name(pack), outcome.checkpoint)
        return going_on

    def _withdraw_replaced(self, trial: Trial, outcome: Outcome) -> None:
        """Take back the evaluations that a trial is now making again, so that no curve is made of two attempts."""
        if (kept := outcome.evaluation - len(outcome.members)) < len(trial.evaluations):
            self.journal.withdraw(trial, kept)
            if not kept:
                self.folder.remove(checkpoint_name(trial.pack))

    def keep_files(self, outcome: Outcome) -> None:
        """Write what a worker has sent of a trial's folder."""
        for name, content in outcome.logs.items():
            self.folder.append(name, content)
        for name, content in outcome.files.items():
            self.folder.write(name, content)

    def _enter_evaluations(self, pack: int, outcome: Outcome) -> list[Trial]:
        """Return the members with news. After a resume, a pack may repeat evaluations that the journal has already."""
        members, with_news = self.packs[pack], []
        place = {name: getattr(outcome, name) for name in ("node", "gpu", "began", "ended")}
        place |= {"pack": pack, "busy": outcome.busy / len(members), "cpu_seconds": outcome.cpu_seconds / len(members)}
        for trial in members:
            evaluation, is_new = outcome.members[trial.id], len(trial.evaluations) < outcome.evaluation
            if is_new:
                self.journal.report(trial, {"value": evaluation.value, "rows": evaluation.rows, **place})
                self._callbacks.evaluated(trial)
                self.strategy.evaluated(trial, outcome.evaluation)
            if is_new or evaluation.value is None:
                self.changed[trial.id] = trial
                with_news.append(trial)
        return with_news

    def _state_after(self, trial: Trial, outcome: Outcome) -> str | None:
        """Return the state in which this outcome ends a trial, or None if it goes on."""
        if outcome.members and outcome.members[trial.id].value is None:
            return "diverged"
        if outcome.finished:
            return "complete"
        return "pruned" if self.strategy.prunes(trial) else None

    def _end(self, trial: Trial, **result: Any) -> None:
        self.journal.update(trial, **result)
        self._callbacks.ended(trial)
        self.strategy.ended(trial)
        self.changed[trial.id] = trial
        if trial.role == "search":
            self.counts[trial.state] += 1

    def _regroup(self, pack: int) -> list[Trial]:
        """Take the members that have ended or moved out of a pack, and return the others."""
        self.packs[pack] = [trial for trial in self.packs[pack] if trial.state == "running" and trial.pack == pack]
        if self.packs[pack]:
            return self.packs[pack]
        self.folder.remove(checkpoint_name(pack))
        return self.packs.pop(pack)

    # Faults, and the user's requests

    def fail(self, pack: int, error: str) -> None:
        for trial in self.packs[pack]:
            self._end(trial, state="failed", error=error)
        self._commit()
        self._regroup(pack)

    def stop(self, number: int) -> int | None:
        """End a trial of the search because the user asked. Return its pack, or None if it is not running."""
        trial = next((each for each in self.running if each.number == number and each.role == "search"), None)
        if trial is None:
            return None
        self._end(trial, state="stopped")
        self._commit()
        self._regroup(trial.pack)
        return trial.pack

    def use_micro_batch(self, trial: Trial, rows: int) -> None:
        self.journal.update(trial, config=trial.config | {"solver": trial.config["solver"] | {"micro_batch": rows}})
        self._commit()

    def split(self, pack: int) -> int:
        """Move the second half of a pack's members, with its checkpoint, to a new pack, and return that."""
        second = self.packs[pack][len(self.packs[pack]) // 2 :]
        if checkpoint := self.folder.read(checkpoint_name(pack)):
            self.folder.write(checkpoint_name(second[0].id), checkpoint)
        for trial in second:
            self.journal.update(trial, pack=second[0].id)
        self.packs[second[0].id] = second
        self._commit()
        self._regroup(pack)
        return second[0].id
