"""Steps, bootstraps and loading, beside the same work in the release d7f9750. Leave the machine otherwise idle."""

import importlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import releases
import steps
import torch
from common import arguments, print_table, race
from steps import Row, row
from torch import Tensor, nn

from msvr.algorithms import Solver
from msvr.tuning import build_problem

#: Where each class or function is, in `msvr.algorithms` of both versions.
MODULES = {
    "Pack": "solver",
    "Settings": "settings",
    "Rows": "rows",
    "Pairs": "rows",
    "AUC": "objectives.auc",
    "Contrastive": "objectives.contrastive",
    "mlp": "models.dense",
    "Towers": "models.towers",
    "bag_of_words": "models.words",
}
NOW = SimpleNamespace(**{n: getattr(importlib.import_module(f"msvr.algorithms.{m}"), n) for n, m in MODULES.items()})
THEN = SimpleNamespace(**{n: getattr(releases.algorithms(releases.SECOND, m), n) for n, m in MODULES.items()})
WORDS = 20_000


def stepper(code: Any, problem: Any, members: int = 1, **changes: Any) -> Callable[[], None]:
    """The step of a pack that has begun, and has compiled if it was asked to."""
    pack = code.Pack(problem, [code.Settings(**steps.CHOSEN | changes)] * members)
    for _ in range(10):
        pack.step()
    assert not changes.get("compile") or pack.compiled.in_use
    return pack.step


def ten_tasks(code: Any, model: nn.Module, x: Tensor, **options: Any) -> Any:
    return code.AUC(model, code.Rows(x, nn.functional.one_hot(torch.arange(len(x)) % 10)), **options)


def small_mlp() -> Iterator[Row]:
    def problem(code: Any) -> Any:
        return ten_tasks(code, code.mlp((64,), 10, hidden=[64]), torch.randn(4096, 64))

    for members, target in ((1, 3), (8, 1.8), (32, 0)):
        times = race(stepper(NOW, problem(NOW), members, compile=True), stepper(THEN, problem(THEN), members))
        yield row(f"a compiled `sox` step, {members} in the pack; MLP 64-64", releases.SECOND, *times, faster=target)


def texts(rows: int, long_share: float) -> Tensor:
    """Texts of 20 words, and some of 512. The words follow Zipf's law, and 0 pads."""
    words = (WORDS ** torch.rand(rows, 512 if long_share else 20)).long()
    words[round(long_share * rows) :, 20:] = 0
    return words


def contrastive() -> Iterator[Row]:
    def problem(code: Any) -> Any:
        towers = code.Towers([code.mlp((84,), 32, hidden=[128]) for _ in range(2)], 32)
        return code.Contrastive(towers, code.Pairs(*(code.Rows(torch.randn(6000, 84)) for _ in range(2))))

    batch = {"blocks_per_step": 256, "samples_per_block": 1, "update": "adamw"}
    rivals = [stepper(NOW, problem(NOW), **batch, compile=compile) for compile in (False, True)]
    *ours, theirs = race(*rivals, stepper(THEN, problem(THEN), **batch))
    for kind, seconds in zip(("an eager", "a compiled"), ours, strict=True):
        yield row(f"{kind} contrastive step of 256 pairs; MLPs 84-128-32", releases.SECOND, seconds, theirs, faster=2)


def bag_of_words() -> Iterator[Row]:
    def step(code: Any, long_share: float) -> Callable[[], None]:
        return stepper(code, ten_tasks(code, code.bag_of_words((WORDS,), 10), texts(4096, long_share)))

    some_long, all_short, before = race(step(NOW, 0.01), step(NOW, 0), step(THEN, 0.01))
    work = "a `bag-of-words` step; 1% of the texts have 512 words"
    yield row(work, "all have 20", some_long, all_short, at_most=1.5)
    yield row(work, releases.SECOND, some_long, before)


def bootstrap() -> Iterator[Row]:
    def seconds(code: Any, assess: Callable[..., object], metric: str) -> float:
        torch.manual_seed(0)
        rows = code.Rows(x := torch.randn(200_000, 4), x[:, 0] + torch.randn(len(x)) > 1)
        problem = code.AUC(nn.Linear(4, 1), rows, held_out={"test": rows}, metric=metric)
        began = time.perf_counter()
        assess(problem, "test")
        return time.perf_counter() - began

    earlier = releases.algorithms(releases.SECOND, "held_out").assess
    for metric in ("auc", "ap"):
        times = seconds(NOW, NOW.AUC.assess, metric), seconds(THEN, earlier, metric)
        yield row(f"the bootstrap of `{metric}` on 200,000 rows", releases.SECOND, *times)


class SlowItems(torch.utils.data.Dataset):
    """Each item waits for 3 ms, as for a disk or a server."""

    def __init__(self) -> None:
        self.x, self.targets = torch.randn(512, 16), [row % 2 for row in range(512)]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        time.sleep(0.003)
        return self.x[row], self.targets[row]


def loading() -> Iterator[Row]:
    dataset = SlowItems()
    problems = (build_problem({"data": {"dataset": lambda: dataset, **own}}, "cpu") for own in ({}, {"loaders": 0}))
    solvers = [Solver(problem, "sox", lr=1e-3, samples_per_block=64) for problem in problems]
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**7)
    loader = iter(torch.utils.data.DataLoader(dataset, 64, sampler=sampler, num_workers=4))
    # A turn is long, so that what was loaded ahead during a rival's turn counts for little.
    rivals = [solver.step for solver in solvers] + [partial(next, loader)]
    ours, alone, theirs = race(*(lambda work=work: [work() for _ in range(60)] for work in rivals), rounds=1)
    work = "60 steps on a dataset that takes 3 ms an item"
    yield row(work, "`loaders: 0`", ours, alone)
    yield row(work, "60 batches of a `DataLoader` with four workers", ours, theirs, at_most=1.2)


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part for part in (small_mlp, contrastive, bag_of_words, bootstrap, loading)
    }
    print_table(steps.HEADER, (line for name in arguments(__doc__, *parts).only for line in parts[name]()))
