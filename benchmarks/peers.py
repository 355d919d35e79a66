"""The stock stack that a study is measured against: Tune, OptunaSearch and ASHA, round LibAUC or a softmax.

It gets our data split, model, batch sizes, budget and number of evaluations, and reused actors. It prints the best
validation AUC of a complete trial. speed.py runs it as: python benchmarks/peers.py LOSS TRIALS STUDY.yaml
"""

import os
import sys
import tempfile
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from sklearn.metrics import roc_auc_score
from torch import nn

from msvr.datasets.load import load_dataset
from msvr.tuning.config.config_file import read_study

SPACES = {
    "libauc": {
        "lr": tune.loguniform(1e-3, 10),
        "mode": tune.choice(["sgd", "adam"]),
        "margin": tune.choice([0.5, 1.0]),
        "epoch_decay": tune.choice([0.0, 2e-3]),
    },
    "cross-entropy": {"lr": tune.loguniform(9e-4, 0.15)},
}


def learner(model: nn.Module, tasks: int, loss: str, config: dict[str, Any]) -> Any:
    """A function that takes one step on a batch."""
    if loss == "libauc":
        from libauc.losses import MultiLabelAUCMLoss
        from libauc.optimizers import PESG

        aucm = MultiLabelAUCMLoss(margin=config["margin"], num_labels=tasks, device="cpu")
        options = {key: config[key] for key in ("lr", "mode", "epoch_decay")}
        optimiser = PESG(model.parameters(), loss_fn=aucm, verbose=False, device="cpu", **options)
    else:
        optimiser = torch.optim.Adam(model.parameters(), lr=config["lr"])

    def step(x: torch.Tensor, y: torch.Tensor) -> None:
        h = model(x)
        value = aucm(h.sigmoid(), y) if loss == "libauc" else nn.functional.cross_entropy(h, y)
        optimiser.zero_grad()
        value.backward()
        optimiser.step()

    return step


def main(loss: str, trials: int, file: str) -> None:
    study = read_study(file)
    assert study.data
    assert study.model
    assert study.budget.samples
    samples, evaluations, (width,) = study.budget.samples, study.budget.evaluations, study.model.options["hidden"]

    def trial(config: dict[str, Any], data: Any) -> None:
        torch.manual_seed(0)
        x, y, held_out = torch.tensor(data.train.x), torch.tensor(data.train.y).float(), torch.tensor(data.val.x)
        model = nn.Sequential(nn.Linear(x.shape[1], width), nn.ReLU(), nn.Linear(width, y.shape[1]))
        step = learner(model, y.shape[1], loss, config)
        for _ in range(evaluations):
            for rows in torch.randint(len(x), (samples // evaluations // config["batch"], config["batch"])):
                step(x[rows], y[rows])
            h = model(held_out).detach()
            scores = h if loss == "libauc" else h.log_softmax(1)
            tune.report({"value": roc_auc_score(data.val.y, scores.nan_to_num().numpy())})

    settings = tune.TuneConfig(
        metric="value",
        mode="max",
        search_alg=OptunaSearch(seed=0),
        scheduler=ASHAScheduler(max_t=evaluations),
        num_samples=trials,
        max_concurrent_trials=os.cpu_count(),
        reuse_actors=True,
    )
    with tempfile.TemporaryDirectory() as storage:
        results = tune.Tuner(
            tune.with_parameters(trial, data=load_dataset(study.data)),
            param_space=SPACES[loss] | {"batch": tune.choice(study.space["samples_per_block"])},
            tune_config=settings,
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
    print(max(result.metrics["value"] for result in results if result.metrics["training_iteration"] == evaluations))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
