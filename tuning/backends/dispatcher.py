"""What every executor asks for work and tells what became of it. The policy for retries and faults is here alone."""

import math
import re
from collections import Counter, deque
from collections.abc import Callable

from ..console import say
from ..errors import StudyError, encodable
from ..notes import note
from ..search.ledger import Ledger, checkpoint_name
from ..training.orders import Order, Outcome
from .clock import Clock

#: A pack whose worker dies this often with no progress in between is taken to be the cause.
DEATHS = 3
#: A study gives up when so many starts in a row have failed, for each of its workers.
STARTS = 3
#: While the user's code has given no score, a study gives up once so many trials have shown that it cannot, or once
#: twice as many have failed in the same way.
SILENT_TRIALS = 3


def _make_encodable(outcome: Outcome) -> None:
    """Escape whatever the record could not hold in a worker's texts: its error, its notes, the names of its numbers."""
    outcome.error, outcome.notes = encodable(outcome.error), encodable(outcome.notes)
    for evaluation in outcome.members.values():
        evaluation.rows[:] = encodable(evaluation.rows)


class Dispatcher:
    """Hands out orders, enters their outcomes in the ledger, and decides what follows a fault.

    `largest` is the most members that `pack: auto` may choose. Executors call `should_stop` all the time, and
    return when it says so.
    """

    def __init__(self, ledger: Ledger, largest: int, should_stop: Callable[[], bool]) -> None:
        self.ledger, self.largest, self.should_stop = ledger, largest, should_stop
        #: Packs that were cut short, and run again before any new one.
        self._waiting = deque(ledger.packs)
        self._deaths: Counter[int] = Counter()
        self._failed_starts = 0
        #: After a pack has run out of memory, no later one is as large.
        self._size_limit = math.inf
        #: How often a pack was tried again since an earlier pack may have spoiled its worker.
        self._retries: Counter[int] = Counter()
        self._workers = 1
        #: Packs whose trials the user has all stopped, while a worker still has them.
        self._abandoned: set[int] = set()
        self._is_isolated = ledger.workload.is_isolated
        self.clock = Clock(None if self._is_isolated else ledger.study.budget.trial_minutes)
        #: The most evaluations that each pack has had, by which its progress is seen.
        self._furthest: dict[int, int] = {}
        self._has_scores = any(trial.evaluations for trial in ledger.journal.trials)
        #: How the trials have failed before any score, and the error that then ends the study.
        self._failures: Counter[str] = Counter()
        self._hopeless: str | None = None

    def next_order(self, workers: int) -> Order | None:
        """Return the next pack to train, or None if none can begin now.

        Ask only when a worker is free, so that the sampler has seen all results so far.
        """
        ledger, study = self.ledger, self.ledger.study
        ledger.folder.check_held()
        if self._hopeless and not (self._has_scores or self._waiting) and ledger.strategy.has_more():
            if ledger.packs:  # one of those that still run may yet give a score
                return None
            raise StudyError(
                f"the first {ledger.counts.total()} trials have given no {ledger.strategy.goal.metric}, so no more "
                f"are begun; mend the cause, and run the same command again. The last error: {self._hopeless}"
            )
        ledger.workload.check_unchanged()
        pack = self._waiting.popleft() if self._waiting else ledger.new_pack(self.largest, workers, self._size_limit)
        if pack is None:
            return None
        members = ledger.packs[pack]
        test = study.compare is not None and members[0].config["seed"] != study.seed
        runs = {trial.id: trial.config for trial in members}
        checkpoint = ledger.folder.read(checkpoint_name(pack))
        if checkpoint is not None and (checkpoint := ledger.workload.usable_checkpoint(checkpoint)) is None:
            say(f"note: {checkpoint_name(pack)} is damaged, so {self._named(pack)} will begin again")
            ledger.folder.remove(checkpoint_name(pack))
        self._workers = workers
        self._furthest.setdefault(pack, max(len(trial.evaluations) for trial in members))
        place = members[0].folder, ledger.folder.mark()
        return Order(ledger.workload.worker, pack, runs, study.shapes, checkpoint, test, *place)

    def _named(self, pack: int) -> str:
        members = self.ledger.packs[pack]
        if members[0].role == "probe":
            return "the probe of the full size"
        numbers = [str(trial.number) for trial in members]
        return f"trial {numbers[0]}" if len(numbers) == 1 else f"trials {', '.join(numbers)}"

    def report(self, pack: int, outcome: Outcome) -> list[int]:
        """Enter an outcome. Return the members that the worker goes on with; with none, it is free.

        But while the outcome is `alive`, the worker must be told that none is left, and be asked again.
        """
        self.ledger.folder.check_held()
        self.ledger.keep_files(outcome)
        if self._has_ended(pack):
            return []
        if outcome.alive and not outcome.members:
            return [trial.id for trial in self.ledger.packs[pack]]
        _make_encodable(outcome)
        if outcome.error is not None:
            self._failed(pack, outcome)
            return []
        if self.clock.is_overdue(pack):
            self._timed_out(pack)
            return []
        self.clock.heard(pack)
        for text in outcome.notes:
            note(text)
        self._has_scores |= bool(outcome.members)
        if outcome.evaluation > self._furthest.get(pack, 0):
            self._furthest[pack] = outcome.evaluation
            self._deaths.pop(pack, None)
        going_on = [trial.id for trial in self.ledger.record(pack, outcome)]
        if not going_on:
            self.clock.stop(pack)
        return going_on

    def stop_trial(self, number: int) -> bool:
        """End a trial because the user asked, and return whether it was running.

        It leaves its pack at the next evaluation. If it was the pack's last member, its process is ended.
        """
        if (pack := self.ledger.stop(number)) is None:
            return False
        if pack not in self.ledger.packs:
            self.clock.stop(pack)
            if pack in self._waiting:
                self._waiting.remove(pack)
            elif not self._is_isolated:
                self._abandoned.add(pack)
        return True

    def _has_ended(self, pack: int) -> bool:
        """Tell whether all of a pack had ended before its worker, which has now answered or gone, knew of that."""
        self._abandoned.discard(pack)
        return pack not in self.ledger.packs

    def _failed(self, pack: int, outcome: Outcome) -> None:
        """Deal with a pack that has raised. If earlier packs may have spoiled its worker, it is not yet blamed."""
        members, error = self.ledger.packs[pack], str(outcome.error)
        if outcome.lost:
            self.worker_died(pack, error)
            return
        self.clock.stop(pack)
        if outcome.silent:
            self._count_failure("silent", error, SILENT_TRIALS)
        if outcome.spoiled:
            say(f"a worker is replaced, since {self._named(pack)} met {error[:200]}")
        if outcome.spoiled and outcome.reused and self._retries[pack] < self._workers:
            self._retries[pack] += 1
            self._waiting.append(pack)
        elif len(members) == 1 and outcome.micro_batch:
            say(f"{self._named(pack)} goes on with micro_batch {outcome.micro_batch}")
            self.ledger.use_micro_batch(members[0], outcome.micro_batch)
            self._waiting.append(pack)
        else:
            self._narrow_down(pack, error, outcome.out_of_memory)

    def _count_failure(self, kind: str, error: str, enough: int) -> None:
        if self._is_isolated and not self._has_scores:
            self._failures[kind] += 1
            if self._failures[kind] >= enough:
                self._hopeless = error

    def overdue(self) -> list[int]:
        """Return the packs whose workers must be killed, and name the quiet ones. Executors call this all the time."""
        for pack, seconds in self.clock.gone_quiet():
            way_out = "budget.trial_minutes or `msvr stop --trial` ends a trial that hangs"
            say(f"{self._named(pack)}: no evaluation for {seconds:.0f} s; {way_out}")
        return [*self.clock.overdue(), *self._abandoned]

    def _timed_out(self, pack: int) -> None:
        self.clock.stop(pack)
        self._narrow_down(pack, f"it took longer than budget.trial_minutes, {self.clock.minutes:g}", False)

    def worker_started(self, pack: int | None = None) -> None:
        self._failed_starts = 0
        if pack is not None and pack in self.ledger.packs:
            rows = [row for evaluation in self.ledger.packs[pack][0].evaluations[-1:] for row in evaluation["rows"]]
            self.clock.start(pack, sum(row["seconds"] for row in rows))  # a member's own share of earlier stretches

    def worker_never_started(self, pack: int, why: str, workers: int) -> None:
        """Queue a pack again whose worker died as it started, which is no trial's fault. Give up if that goes on."""
        if self._has_ended(pack):
            return
        say(f"lost a worker: {why}")
        self._failed_starts += 1
        if self._failed_starts >= STARTS * workers:
            raise StudyError(f"workers keep dying as they start: {why}. Mend that, and run the same command again")
        self._waiting.append(pack)

    def worker_died(self, pack: int, why: str, *, out_of_memory: bool = False) -> None:
        """Queue a pack again whose worker has died, to go on from its checkpoint, unless it seems to be the cause.

        A node that runs out of memory loses some worker, not always the cause, so a lone trial is retried.
        """
        if self._has_ended(pack):
            return
        if self.clock.is_overdue(pack):
            self._timed_out(pack)
            return
        self.clock.stop(pack)
        dead = "process" if self._is_isolated else "worker"
        say(f"lost a {dead}: {why}")
        self._deaths[pack] += 1
        if self._deaths[pack] >= DEATHS or (out_of_memory and len(self.ledger.packs[pack]) > 1):
            why = self.ledger.workload.why_it_died(why, self.ledger.packs[pack][0], self.ledger.folder)
            self._narrow_down(pack, f"its {dead} died {DEATHS} times: {why}", out_of_memory)
        else:
            self._waiting.append(pack)

    def _narrow_down(self, pack: int, error: str, out_of_memory: bool) -> None:
        """Halve a faulty pack, so that in the end the member that is the cause fails alone."""
        self.ledger.folder.check_held()
        size = len(self.ledger.packs[pack])
        if size == 1:
            say(f"{self._named(pack)} failed: {error[:800]}")
            self.ledger.fail(pack, error)
            self._count_failure(re.sub(r"[\d.]+", "", error), error, 2 * SILENT_TRIALS)
            return
        self._waiting += [pack, self.ledger.split(pack)]
        if out_of_memory:
            self._size_limit = min(self._size_limit, size // 2)
