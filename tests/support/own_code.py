"""Users' own models and problems, in the forms that they really take."""

import torch
from torch import nn
from toys import Toy


class Listed(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(64, outputs)), nn.Parameter(torch.zeros(outputs))
        self.weights = [self.weight]

    def forward(self, x):
        return x.flatten(1) @ self.weights[0] + self.bias


def model(shape, outputs, kind):
    if kind == "listed":
        return Listed(outputs)
    layer = nn.LazyLinear(outputs) if kind == "lazy" else nn.Linear(64, outputs, dtype=torch.float64)
    return nn.Sequential(nn.Flatten(), layer)


class Maximised(Toy):
    mode = "max"

    def evaluate(self, split):
        return {"val": -self.exact_objective()}[split]


class OwnGap(Toy):
    metric = "gap"

    def evaluate(self, split):
        return self.exact_objective() + 100 * (split == "test")


class FlatInner(Toy):
    def inner(self, blocks, batch):
        return super().inner(blocks, batch)[:, 0]


class Wordy(Toy):
    """Raises only on the checker's batches."""

    def inner(self, blocks, batch):
        if batch.shape[1] == 8:
            raise ValueError("no parameter")
        return super().inner(blocks, batch)


class NoSnapshots(Toy):
    full_pass = Toy.__base__.full_pass


BUILT = []


def sized(blocks, fewer=0):
    BUILT.append(blocks)
    problem = NoSnapshots()
    problem.num_blocks = blocks - fewer
    return problem


def on_data(data):
    return Toy()
