"""Tiny problems on which parts and objectives are tried."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..models.dense import linear
from ..models.towers import Towers
from ..objectives import ObjectiveEntry
from ..problem import Problem
from ..rows import Pairs, Rows

ROWS, FEATURES, CLASSES = 48, 4, 3


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


class Bowl(Problem):
    """Its g lies between 0 and 1, so that a tracker may take a logarithm or a root."""

    num_blocks, items_per_block, broadcasts = 5, 8, True

    def __init__(self) -> None:
        super().__init__()
        self.items = _normal(5, 8, 2, 6) / 4
        self.w = nn.Parameter(_normal(6))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Tensor:
        return self.items[blocks[:, None], torch.randint(8, (len(blocks), size), generator=generator)]

    def full_pass(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield torch.arange(5), self.items

    def inner(self, blocks: Tensor, batch: Tensor) -> Tensor:
        return torch.einsum("bipd,...d->...bip", batch, self.w).sigmoid().mean(-2)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0].square() + u[:, 1].exp()


def on_toy_rows(entry: ObjectiveEntry, **options: object) -> Problem:
    """The objective on a linear model, and on rows that have every kind of outcome."""
    x, place = _normal(ROWS, FEATURES), torch.arange(ROWS)
    model: nn.Module
    if entry.on_pairs:
        rows: Rows = Pairs(Rows(x), Rows(x + 0.1 * x.roll(1, 0)))
        model = Towers([linear((FEATURES,), 3)], 3)
        if "temperature" in entry.options:  # at a low one, a few hundred batches cannot show a mean
            options = {"temperature": 0.5} | options
    else:
        y = nn.functional.one_hot(x[:, :CLASSES].argmax(1))
        rows = Rows(x, y, time=(4 * x[:, 0].exp()).round(), event=place % 3 > 0, group=place % 4)
        model = linear((FEATURES,), CLASSES if "y" in entry.load().needs else 1)
    problem: Problem = entry.load()(model, rows, held_out={"val": rows}, metric=entry.metric, **options).double()
    return problem
