"""Learns a schedule for the step size and the batch, with Ray's population-based training.

    python examples/pbt.py runs/pbt                                   # on this machine
    ray submit CLUSTER.yaml examples/pbt.py -- s3://bucket/pbt        # on a cluster, whose nodes must share the place

`msvr export` and `msvr report` then read that place.
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining

from msvr.tuning import MSVRTrainable

JOB = {"data": {"name": "digits"}, "objective": "auc", "model": {"name": "mlp", "hidden": [64]}}
SOLVER = {"method": "msvr-v1", "guards": True, "update": "adamw", "gamma_scale": 0.1, "blocks_per_step": 10}
LR, BATCHES = tune.loguniform(1e-3, 1e-1), [32, 64, 128, 256]


class SynchronousPBT(PopulationBasedTraining):
    """With `synch=True`, Ray's own waits for ever if the last trial to report diverges or fails. This one goes on."""

    def on_trial_error(self, tune_controller, trial):
        tune_controller.get_live_trials().discard(trial)  # or the others would wait for it at every evaluation

    def choose_trial_to_run(self, tune_controller):
        chosen, live = super().choose_trial_to_run(tune_controller), tune_controller.get_live_trials()
        if chosen is None and all(trial.status == Trial.PAUSED for trial in live):
            return next(iter(live), None)
        return chosen


def search(place: str, job: dict, solver: dict, *, trials: int, samples: int, evaluations: int = 8) -> tune.ResultGrid:
    run_config = job | {
        "solver": solver | {"lr": LR, "samples_per_block": tune.choice(BATCHES)},
        "budget": {"samples": samples, "evaluations": evaluations, "keep": "best"},
        "threads": 1,
    }
    scheduler = SynchronousPBT(
        time_attr="training_iteration",  # an iteration is one evaluation, at equal samples for every trial
        perturbation_interval=1,
        hyperparam_mutations={"solver": {"lr": LR, "samples_per_block": BATCHES}},
        perturbation_factors=(2.0, 0.5),
        synch=True,  # so that trials are compared at the same evaluation
    )
    settings = tune.TuneConfig(metric="value", mode="max", scheduler=scheduler, num_samples=trials, reuse_actors=True)
    storage, _, name = (place if "://" in place else str(Path(place).absolute())).rpartition("/")
    where = tune.RunConfig(storage_path=storage, name=name, verbose=0)
    return tune.Tuner(MSVRTrainable, param_space=run_config, tune_config=settings, run_config=where).fit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("place", nargs="?", default="runs/pbt")
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--samples", type=int, default=40_000)
    parser.add_argument("--evaluations", type=int, default=8)
    results = search(job=JOB, solver=SOLVER, **vars(parser.parse_args()))
    print(f"best validation AUC {results.get_best_result().metrics['value']:.4f}; results in {results.experiment_path}")
