"""What a few long texts, or a dataset that is slow to load, add to a step. Leave the machine otherwise idle."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import steps
import torch
from common import arguments, print_table, race
from steps import Row, row
from torch import Tensor, nn

from msvr.algorithms import Pack, Settings, Solver
from msvr.algorithms.models.words import bag_of_words
from msvr.algorithms.objectives.auc import AUC
from msvr.algorithms.rows import Rows
from msvr.tuning import build_problem

WORDS = 20_000


def texts(rows: int, long_share: float) -> Tensor:
    """Texts of 20 words, and some of 512. The words follow Zipf's law, and 0 pads."""
    words = (WORDS ** torch.rand(rows, 512 if long_share else 20)).long()
    words[round(long_share * rows) :, 20:] = 0
    return words


def long_texts() -> Iterator[Row]:
    def step(long_share: float) -> Callable[[], None]:
        rows = Rows(texts(4096, long_share), nn.functional.one_hot(torch.arange(4096) % 10))
        pack = Pack(AUC(bag_of_words((WORDS,), 10), rows), [Settings(**steps.CHOSEN)])
        for _ in range(10):
            pack.step()
        return pack.step

    some_long, all_short = race(step(0.01), step(0))
    yield row("a `bag-of-words` step; 1% of the texts have 512 words", "all have 20", some_long, all_short, at_most=1.5)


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
    parts = {"long-texts": long_texts, "loading": loading}
    print_table(steps.HEADER, (line for name in arguments(__doc__, *parts).only for line in parts[name]()))
