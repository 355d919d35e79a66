"""Stock Ray Tune over a study's own space and trainable: OptunaSearch and ASHA, a trial at a time, until time is up."""

import json
import tempfile
import time
from functools import partial
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from msvr.algorithms.scoring.monitor import score
from msvr.tuning.config import Range, as_list, config_file
from msvr.tuning.search.space import Point
from msvr.tuning.storage.tensors import from_bytes
from msvr.tuning.trainables import MSVRTrainable
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.problems import kept_module
from msvr.tuning.workloads.solver.points import with_numbers
from msvr.tuning.workloads.solver.space import SolverSpace


def suggest(space: SolverSpace, trial: optuna.Trial) -> dict[str, str]:
    point: Point = {}
    for group in space.groups:
        prefix, keys = group(point)
        for key, domain in [(key, space.domain(key, point)) for key in keys]:
            name = (prefix + key).replace("/", " ")  # Tune takes a slash for nesting
            if isinstance(domain, Range):
                draw: Any = trial.suggest_int if domain.is_whole(key) else trial.suggest_float
                point[key] = draw(name, domain.low, domain.high, log=domain.log)
            else:
                name += f" of {domain}"
                point[key] = json.loads(trial.suggest_categorical(name, list(map(json.dumps, as_list(domain)))))
    return {"run": json.dumps(space.run_config(point))}


class Timed(MSVRTrainable):
    """It adds the processor time of steps and evaluations, so Ray's own work and the test score cost it nothing."""

    def setup(self, config: dict[str, Any]) -> None:
        super().setup(json.loads(config["run"]))

    def step(self) -> dict[str, Any]:
        began = time.process_time()
        result = super().step() | {"busy": time.process_time() - began}
        if result["complete"]:
            kept_module(self.training.problem).load_state_dict(from_bytes(self.training.weights(0), "weights"))
            result["test"] = score(self.training.problem, "test")
        return result


class Deadline(tune.Stopper):
    def __init__(self, seconds: float) -> None:
        self.limit, self.seconds, self.best = seconds, 0.0, -float("inf")
        #: The seconds so far and the test score, whenever a complete trial is the best by validation.
        self.curve: list[tuple[float, float]] = []

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.seconds += result["busy"]
        if result["complete"] and result["value"] > self.best:
            self.best = result["value"]
            self.curve.append((self.seconds, result["test"]))
        return False

    def stop_all(self) -> bool:
        return self.seconds >= self.limit


def search(content: dict[str, Any], seconds: float) -> list[tuple[float, float]]:
    """For a metric that is maximised. This starts Ray."""
    study = with_numbers(config_file.read_study(content))
    space, deadline = SolverSpace(study, Inputs(study)), Deadline(seconds)
    settings = tune.TuneConfig(
        search_alg=OptunaSearch(partial(suggest, space), metric="value", mode="max", seed=study.seed),
        scheduler=ASHAScheduler(metric="value", mode="max", max_t=study.budget.evaluations),
        num_samples=-1,
        max_concurrent_trials=1,
        reuse_actors=True,
    )
    with tempfile.TemporaryDirectory() as storage:
        no_checkpoints = tune.CheckpointConfig(checkpoint_at_end=False)
        run = tune.RunConfig(storage_path=storage, verbose=0, stop=deadline, checkpoint_config=no_checkpoints)
        tune.Tuner(Timed, tune_config=settings, run_config=run).fit()
    return deadline.curve
