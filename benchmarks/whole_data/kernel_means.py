"""A generator of letter's rows, trained on the kernel means of its 26 classes.

It is a plain `Problem` that says nothing of its kind, so a study must tell that from its shape.
"""

from functools import cache

import pandas as pd
import torch
from torch import Tensor, nn

from msvr.algorithms import Problem

CLASSES, COLUMNS = 26, 16


def _fourier(rows: Tensor, frequencies: Tensor) -> Tensor:
    angles = rows @ frequencies
    return torch.cat([angles.cos(), angles.sin()], -1) / 16


@cache
def _real(file: str) -> tuple[Tensor, Tensor]:
    """Return 256 random frequencies, and each class's mean of their features."""
    table = pd.read_csv(file, header=None)
    x, y = torch.tensor(table.iloc[:, 1:].to_numpy("float32")), torch.tensor(pd.factorize(table[0])[0])
    x = (x - x.mean(0)) / x.std(0)
    frequencies = torch.randn(COLUMNS, 256, generator=torch.Generator().manual_seed(0)) / 2.5
    return frequencies, torch.stack([_fourier(x[y == label], frequencies).mean(0) for label in range(CLASSES)])


class KernelMeans(Problem):
    """With `unbiased`, g is the U-statistic of the squared distance, and f does nothing."""

    num_blocks, metric = CLASSES, "distance"

    def __init__(self, file: str, unbiased: bool = False) -> None:
        super().__init__()
        self.unbiased, (self.frequencies, self.target) = unbiased, _real(file)
        self.label, self.first = nn.Embedding(CLASSES, 128), nn.Linear(COLUMNS, 128)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, COLUMNS))

    def _features(self, blocks: Tensor, noise: Tensor) -> Tensor:
        return _fourier(self.rest(self.first(noise) + self.label(blocks)[:, None]), self.frequencies)

    def _u_statistic(self, blocks: Tensor, features: Tensor) -> Tensor:
        mean = features.mean(1)
        variance = 1 - mean.square().sum(1)  # every row of features has the length 1
        return (mean - self.target[blocks]).square().sum(1) - variance / (features.shape[1] - 1)

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Tensor:
        return torch.randn(len(blocks), size, COLUMNS, generator=generator)

    def inner(self, blocks: Tensor, batch: Tensor) -> Tensor:
        features = self._features(blocks, batch)
        return self._u_statistic(blocks, features)[:, None] if self.unbiased else features.mean(1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0] if self.unbiased else (u - self.target[blocks]).square().sum(1)

    def evaluate(self, split: str) -> Tensor:
        """Return 1,000 times the mean squared distance, without bias, on noise that no run has seen."""
        seed, size = (1, 500) if split == "val" else (2, 4000)
        generator, each = torch.Generator().manual_seed(seed), []
        for block in torch.arange(CLASSES)[:, None]:
            each.append(self._u_statistic(block, self._features(block, self.sample(block, size, generator))))
        return 1000 * torch.cat(each).mean()
