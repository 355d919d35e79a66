"""Runs a search on Ray Tune: a Tune trial carries a pack.

Tune's own experiment state is thrown away. It cannot add trials on restore, loses ASHA's history and repeats
rows after a kill, so the journal is the only state, and every start of a study is a new Tune experiment.
"""

import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import ray
from ray import tune
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ..errors import StudyError, cause
from .cluster import Cluster
from .dispatcher import Dispatcher
from .ray_internals import Deaths, actor_of, forget_finished, no_count_of_callbacks, surviving_workers
from .ray_worker import PackTrainable, Unfit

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


class _Leave(BaseException):
    """Leaves Tune at once. Its own way out saves the state of every trial ever, and waits for each worker."""


@contextmanager
def _unwrapped() -> Iterator[None]:
    """Carry an error out of Tune as it is. Tune would turn it into a text."""
    try:
        yield
    except Exception as error:
        raise _Leave from error


class _Searcher(Searcher):
    """Hands Tune an order whenever a worker is free for it."""

    def __init__(self, dispatcher: Dispatcher, cluster: Cluster) -> None:
        super().__init__()
        self.dispatcher, self.cluster = dispatcher, cluster
        #: Each Tune trial's pack.
        self.running: dict[str, int] = {}

    @_unwrapped()
    def suggest(self, trial_id: str) -> Any:
        workers = self.cluster.workers()
        if len(self.running) >= workers:
            return None
        if (order := self.dispatcher.next_order(workers)) is None:
            if self.running:
                return None
            raise _Leave
        self.running[trial_id] = order.pack
        return {"order": order}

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
        outcome, actor = result["delivery"].take()
        going_on = self.searcher.dispatcher.report(self.searcher.running[trial.trial_id], outcome)
        if 0 < len(going_on) < len(outcome.members) or (outcome.alive and not going_on):
            actor.keep.remote(going_on)
        trial.config["order"].checkpoint = None
        if going_on or outcome.alive:
            return self.CONTINUE
        del self.searcher.running[trial.trial_id]
        return self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. The stock answer looks through all trials ever, at every step."""


class _Hooks(tune.Callback):
    """Tells the dispatcher of workers that start or die, and kills those of overdue packs."""

    def __init__(self, searcher: _Searcher, deaths: Deaths) -> None:
        self.searcher, self.dispatcher, self.deaths = searcher, searcher.dispatcher, deaths
        self.started: set[str] = set()
        self.killed: set[str] = set()

    @_unwrapped()
    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.dispatcher.should_stop():
            raise _Leave
        self.searcher.cluster.watch(working=bool(self.started))
        forget_finished(trials)
        overdue = self.dispatcher.overdue()
        alive = self.started - self.killed
        for trial in trials:
            if trial.trial_id in alive and self.searcher.running.get(trial.trial_id) in overdue:
                self.killed.add(trial.trial_id)
                ray.kill(actor_of(trial))

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.started.add(trial.trial_id)
        self.dispatcher.worker_started(self.searcher.running[trial.trial_id])

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.started.discard(trial.trial_id)

    @_unwrapped()
    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if self.dispatcher.should_stop():  # a signal to the process group kills workers too, and no trial is to blame
            raise _Leave
        pack, error = self.searcher.running.pop(trial.trial_id), self.deaths.latest
        memory = isinstance(error, OutOfMemoryError)
        why = "Ray killed it, since its node ran out of memory" if memory else cause(error)
        if isinstance(error, RayTaskError) and isinstance(error.cause, Unfit):
            self.started.discard(trial.trial_id)
            self.dispatcher.report(pack, error.cause.args[0])
        elif trial.trial_id in self.started:
            self.started.remove(trial.trial_id)
            self.dispatcher.worker_died(pack, why, out_of_memory=memory)
        elif isinstance(error, RayActorError) and error.actor_init_failed:
            address = re.search(r"ip=([\w.:]+)", str(error))
            node = address[1] if address else "a node"
            raise StudyError(
                f"a worker cannot start on {node}: {why}. Every node needs msvr-tune {version('msvr-tune')}, and any "
                "images or dataset that the study reads; mend that, and run the same command again"
            )
        else:
            self.dispatcher.worker_never_started(pack, why, self.searcher.cluster.workers())


@contextmanager
def _quiet_tune() -> Iterator[None]:
    """Give Tune our `ENVIRONMENT` and silence its log, and undo both afterwards."""
    logger, before = logging.getLogger("ray.tune"), {name: os.environ.get(name) for name in ENVIRONMENT}
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    os.environ.update(ENVIRONMENT)
    try:
        yield
    finally:
        logger.setLevel(level)
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def run(dispatcher: Dispatcher, cluster: Cluster, code: Mapping[str, Any]) -> None:
    """Train the dispatcher's orders as one Tune experiment, until it has no more or says to stop."""
    searcher = _Searcher(dispatcher, cluster)
    # Ray's object store brings the inputs to each node once, and its workers share that copy.
    shared = {
        "inputs": dispatcher.ledger.workload.worker_inputs(),
        "is_isolated": dispatcher.ledger.workload.is_isolated,
        "resources": dispatcher.ledger.study.resources,
        "version": version("msvr-tune"),
        **code,
    }
    bundles = [{"CPU": cluster.cpu, "GPU": cluster.gpu}] * cluster.processes
    if cluster.processes > 1:  # the leader of a team needs nothing. Ray packs the others on as few nodes as it can.
        bundles.insert(0, {})
    failure = None
    with (
        _quiet_tune(),
        no_count_of_callbacks(),
        surviving_workers(end_actors=not cluster.own) as deaths,  # on our own Ray, they end with the connection
        tempfile.TemporaryDirectory(prefix="msvr-tune-") as scratch,
    ):
        try:
            tune.run(
                tune.with_parameters(PackTrainable, **shared),
                resources_per_trial=tune.PlacementGroupFactory(bundles, strategy="PACK"),
                search_alg=searcher,
                scheduler=_Scheduler(searcher),
                callbacks=[_Hooks(searcher, deaths)],
                num_samples=-1,
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except _Leave as leave:
            failure = leave.__cause__
    if failure:
        raise failure
