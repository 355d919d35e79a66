"""Runs a search on Ray Tune: a Tune trial carries a pack.

Tune's own experiment state is thrown away. It cannot add trials on restore, loses ASHA's history and repeats
rows after a kill, so the journal is the only state, and every start of a study is a new Tune experiment.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from .cluster import Cluster
from .errors import describe
from .search import Search, checkpoint_name
from .worker import Order, Outcome, PackTrainable

ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints to standard output even when it is told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the searcher sets the limit
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
}
#: Seconds between looks at the cluster's size.
LOOK_INTERVAL = 2.0


class _Searcher(Searcher):
    """Proposes a pack only when a worker is free for it, so that the sampler has seen all results so far."""

    def __init__(self, search: Search, cluster: Cluster, largest: int) -> None:
        super().__init__()
        self.search, self.cluster, self.largest = search, cluster, largest
        self.running: dict[str, int] = {}
        self._workers, self._look = 1, 0.0

    def suggest(self, trial_id: str) -> Any:
        search = self.search
        if time.monotonic() >= self._look:
            self._workers, self._look = self.cluster.workers(), time.monotonic() + LOOK_INTERVAL
        if len(self.running) >= self._workers:
            return None
        if (pack := search.next_pack(self.largest, self._workers)) is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id], members = pack, search.packs[pack]
        runs = {trial.id: trial.config for trial in members}
        test = members[0].rerun and search.study.compare is not None
        return {"order": Order(runs, search.study.shapes, search.folder.read(checkpoint_name(pack)), test)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler and the callback have dealt with it."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The journal is the state."""


class _Scheduler(FIFOScheduler):
    """Records a pack's outcome, then drops the members that were pruned.

    It drops them with a call to the actor, which runs before the next step. Tune's own way, a pause and a new
    config, needs storage that all nodes share.
    """

    def __init__(self, searcher: _Searcher) -> None:
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        search, pack = self.searcher.search, self.searcher.running[trial.trial_id]
        outcome: Outcome = result["outcome"]
        going_on = []
        if outcome.error is not None:
            search.raised(pack, outcome.error, out_of_memory=outcome.out_of_memory)
        elif (going_on := search.record(pack, outcome)) and len(going_on) < len(outcome.members):
            outcome.actor.keep.remote([member.id for member in going_on])
        outcome.release()
        trial.config["order"].checkpoint = None
        if going_on:
            return self.CONTINUE
        del self.searcher.running[trial.trial_id]
        return self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. The stock answer looks through all trials ever, at every step."""


class _Hooks(tune.Callback, tune.Stopper):
    def __init__(self, searcher: _Searcher, tick: Callable[[], bool]) -> None:
        self.searcher, self.tick = searcher, tick
        self.stopping = False

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        pack = self.searcher.running.pop(trial.trial_id, None)
        if pack is not None and not self.stop_all():
            self.searcher.search.lost(pack, describe(trial.get_pickled_error() or RuntimeError("no cause given")))

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.stopping = self.stopping or self.tick()
        return self.stopping

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.stopper.NoopStopper, ()  # Tune pickles its stopper with the state that is thrown away


@contextmanager
def _quiet_tune() -> Iterator[None]:
    logger, before = logging.getLogger("ray.tune"), {name: os.environ.get(name) for name in ENVIRONMENT}
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    os.environ.update(ENVIRONMENT)
    try:
        yield
    finally:
        logger.setLevel(level)
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def run(search: Search, cluster: Cluster, largest: int, sources: Mapping[str, bytes], tick: Callable[[], bool]) -> None:
    """Train packs until the search is finished or `tick`, which is called all the time, returns True."""
    searcher = _Searcher(search, cluster, largest)
    hooks = _Hooks(searcher, tick)
    with _quiet_tune(), tempfile.TemporaryDirectory(prefix="msvr-tune-") as scratch:
        tune.run(
            # Ray's object store brings the inputs to each node once, and its workers share that copy.
            tune.with_parameters(PackTrainable, inputs=search.space.inputs, sources=sources),
            resources_per_trial={"cpu": cluster.cpu, "gpu": cluster.gpu},
            search_alg=searcher,
            scheduler=_Scheduler(searcher),
            stop=hooks,
            callbacks=[hooks],
            num_samples=-1,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
