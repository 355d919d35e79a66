"""Small problems for the tests of the algorithms. They need torch alone."""

import json
from itertools import cycle
from pathlib import Path

import torch
from torch import nn

from msvr.algorithms import Problem
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.models.towers import Towers
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.rows import Pairs, Rows

VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text())


class Toy(Problem):
    """The problem of vectors.json. A batch is (blocks, items) of item numbers."""

    num_blocks = 5
    items_per_block = 4

    def __init__(self):
        super().__init__()
        for name in "abck":
            self.register_buffer(name, torch.tensor(VECTORS[name], dtype=torch.float64))
        self.w = nn.Parameter(torch.tensor(VECTORS["w1"], dtype=torch.float64))

    def sample(self, blocks, size, generator):
        return torch.randint(4, (len(blocks), size), generator=generator).to(blocks.device)

    def inner(self, blocks, batch):
        rows = blocks[:, None]
        first = (self.a[rows, batch] @ self.w).tanh()
        second = (self.c[rows, batch] @ self.w - self.b[rows, batch]).square()
        return torch.stack([first.mean(1), second.mean(1)], 1)

    def outer(self, blocks, u):
        return self.k[blocks] * u[:, 0].square().log1p() + (1 + u[:, 1].square()).sqrt()

    def full_pass(self):
        blocks = torch.arange(5, device=self.w.device)
        yield blocks, torch.arange(4, device=self.w.device).expand(5, 4)


class ScriptedToy(Toy):
    """Starts on the batches that vectors.json lists."""

    def sample(self, blocks, size, generator):
        return torch.tensor([items for _, items in VECTORS["start"]]).to(blocks.device)[blocks]


class Sliced(Toy):
    """Its batch is every other column of a table, and a number that `expand` repeats."""

    def sample(self, blocks, size, generator):
        items = super().sample(blocks, 2 * size, generator)
        return items[:, ::2], (1 + items[:1, 1].double()).expand(len(blocks), 2)

    def inner(self, blocks, batch):
        return super().inner(blocks, batch[0]) * batch[1]


def make_rows(count=60, shape=(5,), tasks=3, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, *shape, generator=generator, dtype=dtype)
    y = x.flatten(1)[:, :tasks] + 0.5 * torch.randn(count, tasks, generator=generator) > 0.6
    time = (4 * (-x.flatten(1)[:, 0]).exp()).round()
    event = torch.rand(count, generator=generator) < 0.7
    return Rows(x, y, time=time, event=event, group=torch.arange(count) % 4)


ON_PAIRS = ("contrastive", "infonce")
#: Every built-in objective on labelled rows, in each of its forms.
FORMS = {name: (name, {}) for name in OBJECTIVES if name not in (*ON_PAIRS, "softmax")} | {
    "auc-per-block": ("auc", {"sampling": "per-block"}),
    "ap-small-margin": ("ap", {"margin": 0.05}),
    "group-dro-cvar": ("group-dro", {"divergence": "cvar"}),
}


EVERY_FORM = (*FORMS, *ON_PAIRS)


def make_pairs(count=60, seed=0, dtype=torch.float64):
    """The first three share their first side, and the next two their second."""
    generator = torch.Generator().manual_seed(seed)
    a, noise = torch.randn(2, count, 5, generator=generator, dtype=dtype)
    b, sides = a.roll(1, 1) + 0.3 * noise, torch.arange(2 * count).view(count, 2)
    a[1:3], b[4], sides[1:3, 0], sides[4, 1] = a[0], b[3], sides[0, 0], sides[3, 1]
    return Pairs(Rows(a), Rows(b), sides)


def on_pairs(name, model=None, rows=None, dtype=torch.float64, temperature=0.3, **common):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        towers = Towers([model((5,), 4) if model else mlp((5,), 4, hidden=[6]) for _ in "ab"], 4)
    rows, held_out = rows or make_pairs(dtype=dtype), {"val": make_pairs(40, 1, dtype)}
    return OBJECTIVES[name].load()(towers, rows, held_out=held_out, temperature=temperature, **common).to(dtype)


def make_objective(form, model=None, rows=None, dtype=torch.float64, **common):
    if form in ON_PAIRS:
        return on_pairs(form, model, rows, dtype, **common)
    name, options = FORMS[form]
    rows = rows or make_rows(dtype=dtype)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        shape, outputs = rows.x.shape[1:] or (5,), 1 if name == "cox" else rows.y.shape[1]
        network = model(shape, outputs) if model else mlp(shape, outputs, hidden=[6])
    held_out = {"val": make_rows(40, shape, rows.y.shape[1], seed=1, dtype=dtype)}
    return OBJECTIVES[name].load()(network, rows, held_out=held_out, **options, **common).to(dtype)


def flat(problem):
    return torch.cat([p.detach().flatten() for p in problem.parameters() if p.requires_grad])


def in_turn(*lists):
    """Return test cases that take each list's items in turn, until the longest ends. All products would be too many."""
    return [tuple(case) for _, *case in zip(max(lists, key=len), *map(cycle, lists), strict=False)]


def run(solver, steps):
    for _ in range(steps):
        solver.step()
    return solver
