"""A plain torch loop as a study's function: `msvr tune examples/own-function.yaml`.

Run as a script, the same function is tuned by a stock `tune.Tuner`.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from msvr.algorithms.losses import APLoss, Indexed
from msvr.algorithms.metrics import average_precision
from msvr.algorithms.optim import MSVR
from msvr.tuning import keep_state

EPOCHS, TRAINING_ROWS = 10, 900


def train(config: dict[str, Any]) -> Iterator[dict[str, float]]:
    """Finds the eights among scikit-learn's digits. The augmentation adds noise to their pixels."""
    torch.manual_seed(config["seed"])
    pixels, digit = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16).float(), torch.tensor(digit == 8).float()[:, None]
    rows, held_out = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    loader = DataLoader(Indexed(TensorDataset(x[rows], y[rows])), batch_size=64, shuffle=True)

    model = nn.Sequential(nn.Linear(64, config["width"]), nn.ReLU(), nn.Linear(config["width"], 1))
    loss_fn = APLoss(y[rows])
    optimizer = MSVR([*model.parameters(), *loss_fn.parameters()], loss_fn, lr=config["lr"], guards=True)

    def closure(inputs: torch.Tensor, labels: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_fn(model(inputs), labels, index)
        loss.backward()
        return loss

    for _ in range(keep_state(model, loss_fn, optimizer), EPOCHS):  # after a fault, it goes on from its last epoch
        for inputs, labels, index in loader:
            noisy = inputs + config["noise"] * torch.randn_like(inputs)  # once, since a step calls its closure twice
            loss = optimizer.step(partial(closure, noisy, labels, index))
        with torch.no_grad():
            ap = average_precision(model(x[held_out]).T, y[held_out].T.bool())
        yield {"ap": float(ap), "last_loss": float(loss.detach())}


def with_stock_tune(storage: Path, trials: int = 32, **options: Any) -> Any:
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    space = {"lr": tune.loguniform(1e-4, 0.1), "width": tune.choice([32, 64, 256]), "noise": tune.uniform(0, 0.5)}
    settings = tune.TuneConfig(
        metric="ap",
        mode="max",
        search_alg=OptunaSearch(seed=0),
        scheduler=ASHAScheduler(max_t=EPOCHS),
        num_samples=trials,
        **options,
    )
    where = tune.RunConfig(storage_path=str(storage.absolute()), verbose=0)
    return tune.Tuner(train, param_space=space | {"seed": 0}, tune_config=settings, run_config=where).fit()


if __name__ == "__main__":
    best = with_stock_tune(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/stock-tuner")).get_best_result()
    print(best.metrics["ap"], best.config)
