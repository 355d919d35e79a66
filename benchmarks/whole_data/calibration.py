"""A neural stochastic differential equation, fitted to 40 option prices of a Heston model."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from msvr.algorithms.objectives.statistics import StatisticsProblem

STEPS, DT = 8, 1 / 8
#: The steps at which options expire, and how far their strikes are from the money, in standard deviations.
EXPIRIES, MONEYNESS = torch.tensor([2, 4, 6, 8]), torch.linspace(-1.6, 1.2, 10)
ROOT_TIME = (EXPIRIES * DT).sqrt()[:, None]
STRIKES = (0.2 * ROOT_TIME * MONEYNESS).exp()
#: Dividing by this puts a price's error in points of implied volatility.
VEGA = ROOT_TIME * (-(MONEYNESS**2) / 2).exp() / math.sqrt(2 * math.pi) / 100


def _payoffs(log_prices: list[Tensor]) -> Tensor:
    at_expiry = torch.stack(log_prices, 1)[:, EXPIRIES - 1, None].exp()
    return ((MONEYNESS.sign() * (at_expiry - STRIKES)).relu() / VEGA).flatten(1)


def _heston(noise: Tensor) -> Tensor:
    x, variance, path = torch.zeros(len(noise)), torch.full((len(noise),), 0.04), []
    for first, second in (noise * DT**0.5).permute(1, 2, 0):
        volatility = variance.clamp_min(0).sqrt()
        x = x - volatility**2 * DT / 2 + volatility * first
        variance = variance + 1.5 * (0.05 - volatility**2) * DT + 0.4 * volatility * (0.51**0.5 * second - 0.7 * first)
        path.append(x)
    return _payoffs(path)


def _prices(model: Callable[[Tensor], Tensor], split: str) -> Tensor:
    """Average over paths that are the same for every model. The market's prices come from the test paths."""
    seed, chunks = (1, 8) if split == "val" else (2, 100)
    generator = torch.Generator().manual_seed(seed)
    return torch.stack([model(torch.randn(4000, STEPS, 2, generator=generator)).mean(0) for _ in range(chunks)]).mean(0)


@cache
def _market(split: str) -> Tensor:
    return _prices(_heston, split)


class Calibration(StatisticsProblem):
    """With `unbiased`, the one statistic is the U-statistic of the squared error, and the loss does nothing."""

    metric = "error"

    def __init__(self, unbiased: bool = False) -> None:
        super().__init__()
        self.unbiased, self.net = unbiased, nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 4))

    def payoffs(self, noise: Tensor) -> Tensor:
        x, state, path = torch.zeros(len(noise)), torch.zeros(len(noise)), []
        for step, (first, second) in enumerate((noise * DT**0.5).permute(1, 2, 0)):
            level, drift, *loads = self.net(torch.stack([5 * x, state, torch.full_like(x, step * DT)], 1)).unbind(1)
            volatility = 0.3 * nn.functional.softplus(level + state)
            x = x - volatility**2 * DT / 2 + volatility * first
            state = state + drift * DT + loads[0] * first + loads[1] * second
            path.append(x)
        return _payoffs(path)

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        return torch.randn(size, STEPS, 2, generator=generator)

    def statistics(self, batch: Tensor) -> Tensor:
        payoffs = self.payoffs(batch)
        if self.unbiased:
            return ((payoffs.mean(0) - _market("test")).square() - payoffs.var(0) / len(batch)).mean()
        return payoffs.mean(0)

    def loss(self, statistics: Tensor) -> Tensor:
        return statistics if self.unbiased else (statistics - _market("test")).square().mean()

    def evaluate(self, split: str) -> Tensor:
        """Return the root mean squared error. Both models see the same noise, so most of its effect cancels."""
        return (_prices(self.payoffs, split) - _market(split)).square().mean().sqrt()
