"""Our losses and optimiser beside LibAUC's, in one plain loop: the cost of a step, and the tuned test score."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import libauc.losses
import libauc.optimizers
import steps
import torch
from common import arguments, print_table, race, real_sets, span
from torch import Tensor, nn

from msvr.algorithms import losses, metrics
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.optim import MSVR
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning.record.statistics import interval, paired

Step = Callable[[Tensor, Tensor, Tensor], None]
OURS = {"auc": losses.AUCLoss, "ap": losses.APLoss, "pauc": losses.PartialAUCLoss}
THEIRS = {"auc": ("AUCMLoss", "PESG"), "ap": ("APLoss", "SOAP"), "pauc": ("pAUC_DRO_Loss", "SOPAs")}
METRICS = {"auc": metrics.roc_auc, "ap": metrics.average_precision, "pauc": partial(metrics.partial_auc, max_fpr=0.1)}
STEPS, BATCH, POSITIVES, SEEDS = 800, 128, 32, range(1, 6)
#: Both sides try all of these. LibAUC's own default for PESG is plain descent, whose step sizes are larger.
GRID = [{"lr": lr, "margin": margin} for lr, margin in product((3e-4, 1e-3, 3e-3, 1e-2, 3e-2), (0.5, 1.0))]
PESG_GRID = [each | {"lr": 100 * each["lr"], "mode": "sgd"} for each in GRID]


def stepper(optimizer: torch.optim.Optimizer, loss: Callable[..., Tensor]) -> Step:
    def step(x: Tensor, y: Tensor, index: Tensor) -> None:
        optimizer.zero_grad()
        loss(x, y, index).backward()
        optimizer.step()

    return step


def ours(name: str, model: nn.Module, labels: Tensor, lr: float, margin: float) -> Step:
    loss_fn = OURS[name](labels, margin=margin)
    optimizer = MSVR([*model.parameters(), *loss_fn.parameters()], loss_fn, "sox", lr=lr)
    return stepper(optimizer, lambda x, y, index: loss_fn(model(x), y, index))


def theirs(name: str, model: nn.Module, labels: Tensor, lr: float, margin: float, mode: str = "adam") -> Step:
    loss, kind = getattr(libauc.losses, THEIRS[name][0]), getattr(libauc.optimizers, THEIRS[name][1])
    options = {"lr": lr, "mode": mode, "verbose": False, "device": "cpu"}
    if name == "auc":
        loss_fn = loss(margin=margin, device="cpu")
        return stepper(kind(model.parameters(), loss_fn, **options), lambda x, y, _: loss_fn(model(x).sigmoid(), y))
    loss_fn = loss(len(labels), margin=margin, device="cpu")
    return stepper(kind(model.parameters(), **options), lambda x, y, index: loss_fn(model(x).sigmoid(), y, index))


def cross_entropy(model: nn.Module) -> Step:
    loss = nn.BCEWithLogitsLoss()
    return stepper(torch.optim.AdamW(model.parameters()), lambda x, y, _: loss(model(x), y))


def batches(y: Tensor, count: int) -> Tensor:
    """Each has a fixed number of positives, as from LibAUC's DualSampler. LibAUC refuses a batch without one."""
    classes = [(y[:, 0] == 1).nonzero().flatten(), (y[:, 0] == 0).nonzero().flatten()]
    sizes = POSITIVES, BATCH - POSITIVES
    drawn = [
        [rows[torch.randperm(len(rows))[:size]] for rows, size in zip(classes, sizes, strict=True)]
        for _ in range(count)
    ]
    return torch.stack([torch.cat(parts) for parts in drawn])


def mlp(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 1))


def speed() -> Iterator[steps.Row]:
    y = (torch.arange(4096) % 10 == 0).float()[:, None]
    (index,) = batches(y, 1)
    for name in OURS:
        batch = torch.randn(BATCH, 784), y[index], index
        times = race(*(partial(side(name, mlp(784), y, 1e-5, 1.0), *batch) for side in (ours, theirs)))
        against = "LibAUC's `{}` with `{}`, `adam`".format(*THEIRS[name])
        yield steps.row(f"`{OURS[name].__name__}`; MLP 784-128", against, *times, faster=1.5)
    for name in OURS:
        batch = torch.randn(BATCH, 3, 32, 32), y[index], index
        rivals = ours(name, cnn((3, 32, 32), 1), y, 1e-5, 1.0), cross_entropy(cnn((3, 32, 32), 1))
        times = race(*(partial(step, *batch) for step in rivals))
        yield steps.row(
            f"`{OURS[name].__name__}`; `cnn`, 3 × 32 × 32", "cross-entropy with `AdamW`", *times, at_most=1.1
        )


def trained(side: Any, name: str, splits: list[tuple[Tensor, Tensor]], seed: int, settings: Any) -> tuple[float, float]:
    """The best validation score of eight, and the test score at that moment."""
    torch.manual_seed(seed)
    (x, y), *held_out = splits
    model, results = mlp(x.shape[1]), []
    step = side(name, model, y, **settings)
    for part in batches(y, STEPS).chunk(8):
        for index in part:
            step(x[index], y[index], index)
        with torch.no_grad():
            results.append(tuple(float(METRICS[name](model(x).T, y.T > 0).nan_to_num()) for x, y in held_out))
    return max(results, key=lambda scores: scores[0])


def quality(folder: Path) -> Iterator[list[str]]:
    for data, name in product(("mammography", "adult"), OURS):
        dataset = load_dataset(DataConfig(**real_sets(folder)[data]))
        splits = [(torch.tensor(s.x), torch.tensor(s.y).float()) for s in (dataset.train, dataset.val, dataset.test)]
        tests = []
        for side in (ours, theirs):
            run = partial(trained, side, name, splits)
            grid = GRID + PESG_GRID if (side, name) == (theirs, "auc") else GRID
            best = max(grid, key=lambda settings, run=run: run(0, settings)[0])
            tests.append({seed: run(seed, best)[1] for seed in SEEDS})
        yield [data, f"`{name}`", *(span(interval(list(each.values()))) for each in tests), span(paired(*tests))]


if __name__ == "__main__":
    given = arguments(__doc__, "speed", "quality")
    if "speed" in given.only:
        print_table(steps.HEADER, speed())
    if "quality" in given.only:
        print_table(["set", "loss and metric", "ours", "LibAUC", "ours minus LibAUC"], quality(given.data))
