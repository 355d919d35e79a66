"""Whether `MSVR` with its defaults stands the step sizes that `sox` with a stock AdamW stands, for every loss.

It needs torch and scikit-learn, whose digits it trains on. docs/benchmarks.md has the table.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from common import arguments, print_table
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from msvr.algorithms import SettingError, losses, metrics
from msvr.algorithms.optim import MSVR

STEPS, BATCH, TRAINING_ROWS, SEEDS = 300, 64, 1300, range(3)
STEP_SIZES = (0.001, 0.003, 0.01, 0.03, 0.1)
#: `sox` stands a step size at which its mean score is within this of its best.
MARGIN = 0.02
LOSSES = ("auc", "ap", "pauc", "cox", "group-dro", "contrastive")
#: The settings of `MSVR`. The first, None, stands for the stock AdamW.
RIVALS: tuple[dict[str, Any] | None, ...] = (None, {}, {"guards": False})
#: From the model and some rows' positions to the loss, or to the score.
OnRows = Callable[[nn.Module, Tensor], Tensor]


def task(name: str) -> tuple[int, nn.Module, OnRows, OnRows]:
    """Return the model's number of outputs, the loss, how to call that, and how to score the model."""
    digits, generator = load_digits(), torch.Generator().manual_seed(0)
    order = torch.randperm(len(digits.data), generator=generator)
    x, digit = torch.tensor(digits.data, dtype=torch.float32)[order] / 16, torch.tensor(digits.target)[order]
    y, train = one_hot(digit).bool(), slice(TRAINING_ROWS)
    loss_fn: nn.Module
    if name == "cox":  # a higher digit means a shorter life
        time = torch.empty(len(x)).exponential_(generator=generator) * (-digit / 2).exp()
        event = torch.rand(len(x), generator=generator) < 0.7
        loss_fn = losses.CoxLoss(time[train], event[train])
        return (
            1,
            loss_fn,
            lambda model, rows: loss_fn(model(x[rows]), rows),
            lambda model, rows: metrics.concordance(model(x[rows])[:, 0], time[rows], event[rows]),
        )
    if name == "group-dro":
        loss_fn = losses.GroupDROLoss(digit[train] % 4)
        return (
            10,
            loss_fn,
            lambda model, rows: loss_fn(cross_entropy(model(x[rows]), digit[rows], reduction="none"), digit[rows] % 4),
            lambda model, rows: metrics.worst_group_accuracy(
                model(x[rows]).T, y[rows].T, digit[rows] % 4, exclusive=True
            ),
        )
    if name == "contrastive":  # a pair is an image's even and odd lines
        even = torch.arange(64) // 8 % 2 == 0
        a, b, loss_fn = x * even, x * ~even, losses.ContrastiveLoss(TRAINING_ROWS)

        def recall_at_10(model: nn.Module, rows: Tensor) -> Tensor:
            similarity = normalize(model(a[rows])) @ normalize(model(b[rows])).T
            return ((similarity < similarity.diag()[:, None]).sum(1) >= len(rows) - 10).double().mean()

        return 32, loss_fn, lambda model, rows: loss_fn(model(a[rows]), model(b[rows]), rows), recall_at_10
    loss_fn = {"auc": losses.AUCLoss, "ap": losses.APLoss, "pauc": losses.PartialAUCLoss}[name](y[train])
    return (
        10,
        loss_fn,
        lambda model, rows: loss_fn(model(x[rows]), y[rows], rows),
        lambda model, rows: metrics.average_precision(model(x[rows]).T, y[rows].T),
    )


def final_score(name: str, settings: dict[str, Any] | None, lr: float, seed: int) -> float:
    """Train an MLP, and score it on the held-out rows. A run that has diverged gets 0."""
    outputs, loss_fn, loss_of, score_of = task(name)
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs))
    parameters = [*model.parameters(), *loss_fn.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr) if settings is None else MSVR(parameters, loss_fn, lr=lr, **settings)
    try:
        for rows in torch.randint(TRAINING_ROWS, (STEPS, BATCH)):
            optimizer.zero_grad()
            optimizer.step(lambda rows=rows: loss_of(model, rows).backward())
    except SettingError:  # GroupDROLoss refuses a loss whose exponential would overflow
        return 0.0
    with torch.no_grad():
        score = float(score_of(model, torch.arange(TRAINING_ROWS, 1797)))
    return 0.0 if math.isnan(score) else score


def rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        cases = product([name], RIVALS, STEP_SIZES, SEEDS)
        scores = torch.tensor([final_score(*case) for case in cases])
        sox, *others = scores.view(len(RIVALS), len(STEP_SIZES), -1).mean(-1)
        stands = sox >= sox.max() - MARGIN
        sizes = torch.tensor(STEP_SIZES)[stands]
        worst = [f"{(other - sox)[stands].min():+.3f}" for other in others]
        yield [f"`{name}`", f"{sizes.min():g} to {sizes.max():g}", f"{sox.max():.3f}", *worst]


if __name__ == "__main__":
    header = ["loss", "η that `sox` tolerates", "its best score", "`MSVR`", "`MSVR` with `guards=False`"]
    print_table(header, rows(arguments(__doc__, *LOSSES).only))
