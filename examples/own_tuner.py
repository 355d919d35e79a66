"""An msvr trainable in your own Tuner, with Ray's stock OptunaSearch and ASHAScheduler."""

import sys
from pathlib import Path

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from msvr.tuning import MSVRv2Trainable

EVALUATIONS = 8


def search(storage: Path, trials: int = 16) -> tune.ResultGrid:
    run_config = {
        "data": {"name": "digits"},
        "model": "linear",
        "budget": {"samples": 20_000, "evaluations": EVALUATIONS},
        "solver": {
            "rule": "theorem",
            "update": "adam",
            "lr": tune.loguniform(1e-4, 1e-1),
            "alpha": tune.loguniform(0.03, 1),
            "beta": tune.loguniform(0.04, 0.5),
            "gamma_scale": 0.1,
            "blocks_per_step": 10,
            "samples_per_block": 128,
        },
    }
    settings = tune.TuneConfig(
        metric="value",
        mode="max",
        search_alg=OptunaSearch(seed=0),
        scheduler=ASHAScheduler(max_t=EVALUATIONS),  # an iteration is one evaluation
        num_samples=trials,
        max_concurrent_trials=2,  # without a limit, Tune asks for proposals before there are results
        reuse_actors=True,  # a new actor spends seconds on imports
    )
    where = tune.RunConfig(storage_path=str(storage.absolute()), verbose=0)
    return tune.Tuner(MSVRv2Trainable, param_space=run_config, tune_config=settings, run_config=where).fit()


if __name__ == "__main__":
    best = search(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/own-tuner")).get_best_result()
    print(best.metrics["value"], best.config["solver"])
