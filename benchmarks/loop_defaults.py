"""How the losses' defaults were chosen: the validation score of an untuned loop under each tracker setting."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from common import arguments, print_table, real_sets

from msvr.algorithms import losses
from msvr.algorithms.monitor import score
from msvr.algorithms.optim import MSVR
from msvr.tuning import build_problem

SETS = {"ap": ("mammography", "yeast"), "pauc": ("mammography", "adult"), "cox": ("support", "gbsg2")}
STEPS, BATCH, RATES = 600, 64, (1e-3, 1e-2)
#: Each changes one thing of the defaults.
CHANGES: list[dict[str, Any]] = [
    *({"method": "sox"} | change for change in ({}, {"beta": 0.1}, {"beta": 0.9}, {"order": "after"})),
    *({"method": "msvr-v1"} | change for change in ({}, {"gamma_scale": 1})),
    *({"method": "msvr-v2"} | change for change in ({}, {"alpha": 0.5}, {"gamma_scale": 1}, {"order": "after"})),
]


def validation_score(name: str, problem: Any, lr: float, tracker: dict[str, Any]) -> float:
    model, rows = problem.model, problem.data
    torch.manual_seed(0)
    for layer in model.layers:
        layer.reset_parameters()
    ranking = {"ap": losses.APLoss, "pauc": losses.PartialAUCLoss}.get(name)
    loss_fn = ranking(rows.y) if ranking else losses.CoxLoss(rows.time, rows.event)
    optimizer = MSVR(model.parameters(), loss_fn, lr=lr, **tracker)
    for index in torch.randint(len(rows), (STEPS, BATCH)):
        given = (rows.y[index], index) if ranking else (index,)
        optimizer.step(lambda index=index, given=given: loss_fn(model(rows.x[index]), *given).backward())
        optimizer.zero_grad()
    return score(problem, "val")


def rows(folder: Path) -> Iterator[list[str]]:
    model = {"name": "mlp", "hidden": 32}
    problems = {
        name: [
            build_problem({"data": real_sets(folder)[each], "objective": name, "model": model}, "cpu") for each in sets
        ]
        for name, sets in SETS.items()
    }
    for change in CHANGES:
        means = [
            fmean(validation_score(name, problem, lr, change) for problem in problems[name])
            for name, lr in product(SETS, RATES)
        ]
        label = ", ".join(f"`{value}`" if key == "method" else f"`{key}: {value}`" for key, value in change.items())
        yield [label, *("diverged" if math.isnan(x) else f"{x:.3f}" for x in means)]


if __name__ == "__main__":
    print_table(["setting", *(f"`{name}`, η {lr}" for name, lr in product(SETS, RATES))], rows(arguments(__doc__).data))
