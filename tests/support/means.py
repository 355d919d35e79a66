"""A small generator whose loss is a function of wide means, in an own loop and as problems."""

import copy

import torch
from torch import nn

from msvr.algorithms import Problem
from msvr.algorithms.losses import FrechetLoss, TrackedMean
from msvr.algorithms.objectives.statistics import StatisticsProblem
from msvr.algorithms.optim import MSVR, with_correction

_seeded = torch.Generator().manual_seed(0)
REAL = torch.randn(4000, 3, generator=_seeded, dtype=torch.float64) * torch.tensor([1.0, 0.5, 1.5]) + 0.5
FREQUENCIES = torch.randn(3, 24, generator=_seeded, dtype=torch.float64)


def fourier(x):
    angles = x @ FREQUENCIES.to(x)
    return torch.cat([angles.cos(), angles.sin()], -1)


TARGET = fourier(REAL).mean(0)


def noise(t, rows=16):
    return torch.randn(rows, 3, generator=torch.Generator().manual_seed(t), dtype=torch.float64)


class Matcher(nn.Module):
    """Its loss uses a tracked mean and a tracked covariance."""

    def __init__(self, beta=None):
        super().__init__()
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)).double()
        self.mean, self.frechet = TrackedMean(beta), FrechetLoss(REAL, beta=beta)

    def forward(self, batch):
        made = self.model(batch)
        return (self.mean(fourier(made)) - TARGET.to(made.device)).square().sum() + self.frechet(made)

    def distance(self):
        with torch.no_grad():
            return self(noise(10**6, 20_000).to(self.model[0].weight.device)).item()


OPTIMIZERS = {
    "MSVR": lambda matcher, **given: MSVR(matcher.parameters(), matcher, **{"lr": 0.03} | given),
    "stock": lambda matcher: with_correction(torch.optim.AdamW(matcher.parameters(), 0.03, weight_decay=0), matcher),
}


def step(forward, optimizer, *batches):
    """Take one step, with the gradients of these batches accumulated."""

    def closure():
        optimizer.zero_grad()
        for batch in batches:
            (forward(batch) / len(batches)).backward()

    optimizer.step(closure)


def trained(kind="MSVR", steps=range(8), saved=None, **given):
    matcher = Matcher()
    optimizer = OPTIMIZERS[kind](matcher, **given)
    if saved:
        matcher.model.load_state_dict(saved[0])
        optimizer.load_state_dict(copy.deepcopy(saved[1]))
    for t in steps:
        step(matcher, optimizer, noise(t))
    return matcher, optimizer


class Kernel(StatisticsProblem):
    rows_per_evaluation = 4096

    def __init__(self, picture=None):
        super().__init__()
        self.model, self.picture = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)), picture

    def draw(self, size, generator):
        return torch.randn(size, 3, generator=generator)

    def statistics(self, batch):
        return fourier(self.model(batch)).mean(0).view(2, -1)

    def loss(self, statistics):
        return (statistics.flatten() - TARGET.to(statistics)).square().sum()

    def pictures(self):
        return {"<b>weights</b>/..": self.model[0].weight.sigmoid().expand(self.picture)} if self.picture else {}


class Blocks(Problem):
    """A plain problem of any shape: each block's g is the mean of `width` outputs, and f its distance from 0.5."""

    def __init__(self, blocks=4, width=16, shared=False):
        super().__init__()
        self.num_blocks, self.shared = blocks, shared
        self.w = nn.Parameter(torch.zeros(blocks, width))

    def sample(self, blocks, size, generator):
        return torch.randn(1 if self.shared else len(blocks), size, 1, generator=generator)

    def rows(self, blocks, batch):
        return batch.numel()

    def inner(self, blocks, batch):
        return (self.w[blocks, None] + batch).tanh().mean(1)

    def outer(self, blocks, u):
        return (u - 0.5).square().sum(1)
