"""An encoder of USPS's digits, trained on the Barlow Twins loss (Zbontar et al., 2021)."""

from functools import cache

import torch
from torch import Tensor, nn

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.moments import mean_and_covariance, moments
from msvr.algorithms.objectives.statistics import StatisticsProblem
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig

OUTPUTS, MASKED, REDUNDANCY = 48, 0.2, 0.2


@cache
def _images(root: str) -> Tensor:
    return torch.tensor(load_dataset(DataConfig(name="usps", root=root)).train.x).flatten(1)


class BarlowTwins(StatisticsProblem):
    """The correlations between the outputs on two masked views of an image should form the identity matrix.

    It is judged by that loss on new views of the training images, since that is what an optimiser can lower.
    """

    rows_per_evaluation = 8192

    def __init__(self, root: str) -> None:
        super().__init__()
        self.images = _images(root)
        self.encoder = nn.Sequential(nn.Linear(256, 128), nn.GELU(), nn.Linear(128, OUTPUTS))

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        rows = self.images[torch.randint(len(self.images), (size,), generator=generator)]
        return rows * (torch.rand(2, *rows.shape, generator=generator) > MASKED)

    def statistics(self, batch: Tensor) -> Tensor:
        return moments(torch.cat(list(self.encoder(batch)), 1))

    def loss(self, statistics: Tensor) -> Tensor:
        _, covariance = mean_and_covariance(statistics)
        scale = covariance.diagonal().clamp_min(1e-8).rsqrt()
        correlation = (covariance * scale * scale[:, None])[:OUTPUTS, OUTPUTS:]
        same = correlation.diagonal()
        return (1 - same).square().sum() + REDUNDANCY * (correlation.square().sum() - same.square().sum())

    def evaluate(self, split: str) -> Tensor:
        draws = 8 if split == "test" else 1
        return self.loss(torch.stack([self.estimate(stream_seed(draw, split)) for draw in range(draws)]).mean(0))
