"""What every executor asks for work and tells what became of it. The policy for retries and faults is here alone."""

import math
from collections import Counter, deque
from collections.abc import Callable

from ..console import say
from ..errors import StudyError
from ..search.state import SearchState, checkpoint_name
from ..training.worker import Order, Outcome

#: A pack whose worker dies this often with no progress in between is taken to be the cause.
DEATHS = 3
#: A study gives up when so many starts in a row have failed, for each of its workers.
STARTS = 3


class Dispatcher:
    """`largest` bounds `pack: auto`. Executors call `should_stop` all the time, and return when it says so."""

    def __init__(self, search: SearchState, largest: int, should_stop: Callable[[], bool]) -> None:
        self.search, self.largest, self.should_stop = search, largest, should_stop
        #: Packs that were cut short.
        self._waiting = deque(search.packs)
        self._deaths: Counter[int] = Counter()
        self._failed_starts = 0
        #: After a pack has run out of memory, no later one is as large.
        self._size_limit = math.inf

    def next_order(self, workers: int) -> Order | None:
        """Ask only when a worker is free, so that the sampler has seen all results so far."""
        search, study = self.search, self.search.study
        pack = self._waiting.popleft() if self._waiting else search.new_pack(self.largest, workers, self._size_limit)
        if pack is None:
            return None
        members = search.packs[pack]
        test = study.compare is not None and members[0].config["seed"] != study.seed
        runs = {trial.id: trial.config for trial in members}
        return Order(pack, runs, study.shapes, search.folder.read(checkpoint_name(pack)), test)

    def report(self, pack: int, outcome: Outcome) -> list[int]:
        """Enter an outcome. Returns the members that the worker goes on with; with none, it is free."""
        if outcome.error is not None:
            self._narrow_down(pack, outcome.error, outcome.out_of_memory)
            return []
        if any(len(trial.evaluations) < outcome.evaluation for trial in self.search.packs[pack]):
            self._deaths.pop(pack, None)
        return [trial.id for trial in self.search.record(pack, outcome)]

    def worker_started(self) -> None:
        self._failed_starts = 0

    def worker_never_started(self, pack: int, why: str, workers: int) -> None:
        """That is no trial's fault."""
        say(f"lost a worker: {why}")
        self._failed_starts += 1
        if self._failed_starts >= STARTS * workers:
            raise StudyError(f"workers keep dying as they start: {why}. Mend that, and run the same command again")
        self._waiting.append(pack)

    def worker_died(self, pack: int, why: str, *, out_of_memory: bool = False) -> None:
        """The pack goes on from its checkpoint.

        A node that runs out of memory loses some worker, not always the cause, so a lone trial is retried.
        """
        say(f"lost a worker: {why}")
        self._deaths[pack] += 1
        if self._deaths[pack] >= DEATHS or (out_of_memory and len(self.search.packs[pack]) > 1):
            self._narrow_down(pack, f"its worker died {DEATHS} times: {why}", out_of_memory)
        else:
            self._waiting.append(pack)

    def _narrow_down(self, pack: int, error: str, out_of_memory: bool) -> None:
        """A pack is halved, until the member that is the cause fails alone."""
        size = len(self.search.packs[pack])
        if size == 1:
            self.search.fail(pack, error)
            return
        self._waiting += [pack, self.search.split(pack)]
        if out_of_memory:
            self._size_limit = min(self._size_limit, size // 2)
