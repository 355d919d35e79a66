"""Runs a search on Ray Tune: a Tune trial carries a pack.

Tune's own experiment state is thrown away. It cannot add trials on restore, loses ASHA's history and repeats
rows after a kill, so the journal is the only state, and every start of a study is a new Tune experiment.
"""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from ray import tune
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from .actors import Actors, managed_actors
from .cluster import Cluster
from .console import say
from .errors import StudyError, cause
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
#: A study gives up when so many starts in a row have failed, for each of its workers.
STARTS = 3


class _Leave(BaseException):
    """Leaves Tune at once. Its own way out saves the state of every trial ever, and waits for each worker."""


@contextmanager
def _unwrapped() -> Iterator[None]:
    """Carries an error out of Tune as it is. Tune would turn it into a text."""
    try:
        yield
    except Exception as error:
        raise _Leave from error


class _Searcher(Searcher):
    """Proposes a pack only when a worker is free for it, so that the sampler has seen all results so far."""

    def __init__(self, search: Search, cluster: Cluster, largest: int) -> None:
        super().__init__()
        self.search, self.cluster, self.largest = search, cluster, largest
        self.running: dict[str, int] = {}

    @_unwrapped()
    def suggest(self, trial_id: str) -> Any:
        search, workers = self.search, self.cluster.workers()
        if len(self.running) >= workers:
            return None
        if (pack := search.next_pack(self.largest, workers)) is None:
            if self.running:
                return None
            raise _Leave
        self.running[trial_id], members = pack, search.packs[pack]
        runs = {trial.id: trial.config for trial in members}
        test = members[0].config["seed"] != search.study.seed and search.study.compare is not None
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

    @_unwrapped()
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


class _Hooks(tune.Callback):
    def __init__(self, searcher: _Searcher, actors: Actors, tick: Callable[[], bool]) -> None:
        self.searcher, self.actors, self.tick = searcher, actors, tick
        self.started: set[str] = set()
        self.failed_starts = 0

    @_unwrapped()
    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.tick():
            raise _Leave
        self.searcher.cluster.watch(working=bool(self.started))
        trials[:] = [trial for trial in trials if not trial.is_finished()]  # Tune looks through them at every step

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.started.add(trial.trial_id)
        self.failed_starts = 0

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.started.discard(trial.trial_id)

    @_unwrapped()
    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if self.tick():  # a signal to the process group kills workers too, and that is no trial's fault
            raise _Leave
        pack, error = self.searcher.running.pop(trial.trial_id), self.actors.error
        memory = isinstance(error, OutOfMemoryError)
        why = "Ray killed it, since its node ran out of memory" if memory else cause(error)
        say(f"lost a worker: {why}")
        if trial.trial_id in self.started:
            self.started.remove(trial.trial_id)
            self.searcher.search.lost(pack, why, out_of_memory=memory)
            return
        self.failed_starts += 1
        if isinstance(error, RayActorError) and error.actor_init_failed:
            node = "".join(re.findall(r"ip=([\w.:]+)", str(error))[:1]) or "a node"
            raise StudyError(
                f"a worker cannot start on {node}: {why}. Install msvr-tune {version('msvr-tune')} on every node, "
                "and run the same command again"
            )
        if self.failed_starts >= STARTS * self.searcher.cluster.workers():
            raise StudyError(f"workers keep dying as they start: {why}. Mend that, and run the same command again")
        self.searcher.search.requeue(pack)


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
    # Ray's object store brings the inputs to each node once, and its workers share that copy.
    shared = {"inputs": search.space.inputs, "sources": sources, "version": version("msvr-tune")}
    failure = None
    with _quiet_tune(), managed_actors() as actors, tempfile.TemporaryDirectory(prefix="msvr-tune-") as scratch:
        try:
            tune.run(
                tune.with_parameters(PackTrainable, **shared),
                resources_per_trial={"cpu": cluster.cpu, "gpu": cluster.gpu},
                search_alg=searcher,
                scheduler=_Scheduler(searcher),
                callbacks=[_Hooks(searcher, actors, tick)],
                num_samples=-1,
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except _Leave as leave:
            failure = leave.__cause__
        finally:
            if not cluster.own:  # otherwise the workers end with the connection
                actors.cleanup()
    if failure:
        raise failure
